use serde_json::{Value, json};

use super::*;
use crate::output::versioned;

const QUEUES: &str = include_str!("../../../../config/samples/simulate/queues.yaml");
const CHANGE: &str = include_str!("../../../../config/samples/simulate/reclaim.yaml");
const NODES: &str = include_str!("../../../../config/samples/simulate/nodes.yaml");
const POLICY: &str = include_str!("../../../../config/samples/simulate/policy.yaml");
const JOBS: &str = include_str!("../../../../config/samples/simulate/jobs.csv");

fn try_site(texts: &[&str]) -> anyhow::Result<Snapshot> {
    let read = texts.iter().map(|text| manifests::read(text)).collect::<anyhow::Result<Vec<_>>>()?;
    apply_manifests(Snapshot::default(), &read.into_iter().flatten().collect::<Vec<_>>())
}

fn site(texts: &[&str]) -> Snapshot {
    try_site(texts).unwrap()
}

fn simulate(site: &Snapshot, list: &[u8]) -> anyhow::Result<Value> {
    Ok(json!(outcome(
        site,
        &jobs::from_list(
            &text::decode_lossy(list)?,
            site,
            Some(date("2030-01-01")?).filter(|_| !list.ends_with(b"2030-01-01"))
        )?
        .0
    )))
}

#[test]
fn a_borrower_keeps_the_owner_waiting_until_the_owner_may_reclaim() {
    let list = b"queue,submit,duration,gpu\nvision,0,4h,16\nspeech,1h,1h,8\nspeech,0,1h,17\n";
    let figures = |outcome: &Value, queue: &str| {
        let queue = &outcome["queues"][queue];
        json!([queue["maxWaitSeconds"], queue["preemptions"], queue["utilization"]["nvidia.com/gpu"]])
    };
    // Vision runs from 0 to 4h, and speech from then to 5h.
    let before = simulate(&site(&[QUEUES]), list).unwrap();
    assert_eq!([figures(&before, "vision"), figures(&before, "speech")], [json!([0, 0, 1.6]), json!([10_800, 0, 0.2])]);
    let never = "Pod set main does not fit: it needs 17 nvidia.com/gpu, and flavor a100 can give at most 16";
    assert_eq!(before["neverStarted"], json!([{"name": "job-3", "reason": never}]));
    // Vision loses its first hour, waits for one, and runs from 2h to 6h.
    let after = simulate(&site(&[QUEUES, CHANGE]), list).unwrap();
    assert_eq!([figures(&after, "vision"), figures(&after, "speech")], [json!([3600, 1, 1.667]), json!([0, 0, 0.167])]);
    assert_eq!([&before["seconds"], &after["seconds"]], [18_000, 21_600]);
}

#[test]
fn a_guaranteed_run_time_ends_with_no_other_event() {
    let guarded = QUEUES.replacen(
        "metadata:\n  name: vision\nspec",
        "metadata:\n  name: vision\n  annotations: {berth.dev/guaranteed-run-time: 90m}\nspec",
        1,
    );
    let outcome =
        simulate(&site(&[&guarded, CHANGE]), b"queue,submit,duration,gpu\nvision,0,4h,16\nspeech,1h,1h,8").unwrap();
    // The scheduler adds a second, since the time of an admission is stored cut down to one.
    assert_eq!(outcome["queues"]["speech"]["maxWaitSeconds"], 1801);
}

#[test]
fn a_list_as_a_spreadsheet_saves_it_reads_as_a_clean_one() {
    let site = site(&[QUEUES]);
    let clean = "name,queue,submit,duration,pods,cpu,gpu\na,vision,0,1.5h,2,0.5,8\nb,speech/main,30m,5400,1,2,4\n";
    let saved = "\u{feff}Jobs of week 12;;;;;;;\r\n;;;;;;;\r\nName;QUEUE; Submit ;Duration;Pods;CPUs;GPU;\r\n\
                 a;Vision;0;1,5H;2,00;0,5;8;\r\n\r\n;;;;;;;\r\n\"b\";SPEECH/main;0:30:00;5 400;;2;4;\r\n";
    let utf16: Vec<_> = saved.replace(';', "\t").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let numbered = "#,name,queue,submit,duration,pods,cpu,gpu,contact\n1,a,vision,0,1.5h,2,0.5,8,ada\n\
                    # A comment\n2,b,speech/main,30m,5400,1,2,4,grace\n";
    let latin1: Vec<_> = clean.replace("\na,", "\ncafé,").chars().map(|c| u8::try_from(c).unwrap()).collect();
    for list in [saved.as_bytes(), &utf16, &latin1, numbered.as_bytes()] {
        assert_eq!(simulate(&site, list).unwrap(), simulate(&site, clean.as_bytes()).unwrap());
    }
}

#[test]
fn a_wrong_list_is_refused_with_its_line_and_cause() {
    let cases = [
        ("name,cpu\na,1", "it has no header row with the columns queue and duration"),
        ("queue,duration\n", "it lists no jobs"),
        ("queue,duration\n\n\nvison,1h", "line 4: there is no queue vison; did you mean vision?"),
        ("queue,duration\nmain,1h", "line 2: the queue main could be any of speech/main and vision/main"),
        ("queue,duration,cpu\nvision,1h,0,5", "line 2 has 4 cells, and the header has 3; put quotes"),
        ("queue,duration,memroy\nvision,1h,1Gi", "there is no column \"memroy\"; did you mean memory?"),
        ("queue,duration,gpu,gpus\nvision,1h,1,1", "two columns give the nvidia.com/gpu"),
        ("queue,duration\nvision,", "line 2: it has no duration"),
        ("queue,duration,priority\nvision,1h,urgnet", "line 2: the priority \"urgnet\" is not a priority class; did"),
        ("queue,duration,limit\nvision,1h,0", "line 2: the limit \"0\" is under a second; leave the cell empty"),
        ("queue,duration,Time limit\nvision,1h,1:30", "line 2: the limit \"1:30\" could be hours or minutes"),
        ("queue,duration,submit\nvision,1h,2030-02-02", "it has dates of its own, so leave out --start"),
        ("queue,duration,submit\nvision,1h,47514.25\nvision,1h,47515.5", "the column submit could be seconds, or a"),
        ("queue,duration,movable\nvision,1h,maybe", "line 2: the movable \"maybe\" is not yes or no"),
        ("queue,duration,topology\nvision,1h,rack", "line 2: the topology \"rack\" is not a level of any Topology"),
        ("queue,duration,submit\nvision,1h,5\nvision,1h,2030-01-01", "line 3: some jobs are submitted at a date"),
    ];
    for (list, want) in cases {
        let error = format!("{:#}", simulate(&site(&[QUEUES]), list.as_bytes()).unwrap_err());
        assert!(error.starts_with(want), "{list:?}: {error}");
    }
}

#[test]
fn a_manifest_that_the_api_server_would_refuse_is_refused() {
    let cases = [
        ("cohortName", "cohortname", "ClusterQueue vision: spec.cohortname: unknown field"),
        ("nominalQuota: 8}", "nominalQuota: 8, lendLimit: 2}", "resources[2].lendLimit: unknown field"),
        ("nominalQuota: 8}", "nominalQuota: -8}", "must not be negative"),
        ("kind: ClusterQueue", "kind: Clusterqueue", "there is no such kind; did you mean ClusterQueue?"),
    ];
    for (right, wrong, want) in cases {
        let error = format!("{:#}", try_site(&[&QUEUES.replace(right, wrong)]).err().unwrap());
        assert!(error.contains(want), "{wrong}: {error}");
    }
    let old = QUEUES.replace("v1beta2", "v1beta1").replace("cohortName", "cohort");
    assert_eq!(
        simulate(&site(&[&old]), JOBS.as_bytes()).unwrap(),
        simulate(&site(&[QUEUES]), JOBS.as_bytes()).unwrap()
    );
}

/// Nodes of 8 GPUs, each in the rack that is given.
fn nodes(racks: &[u32]) -> String {
    let node = |(i, rack)| {
        let metadata = format!("{{name: n{i}, labels: {{example.com/rack: {rack}}}}}");
        format!("---\nkind: Node\nmetadata: {metadata}\nstatus: {{allocatable: {{nvidia.com/gpu: 8}}}}\n")
    };
    racks.iter().enumerate().map(node).collect()
}

fn waits_by_size(outcome: &Value) -> Vec<Value> {
    let sizes = outcome["sizes"].as_array().unwrap().iter();
    sizes.map(|size| json!([size["mostAccelerators"], size["maxWaitSeconds"], size["moves"]])).collect()
}

#[test]
fn a_large_job_waits_for_a_whole_node_unless_work_can_be_moved() {
    // The jobs of 5 GPUs leave one of 3 on each node.
    let list = |movable| {
        let rows =
            format!("vision,0,1h,2,5,\nvision,1m,4h,1,3,{movable}\nvision,2m,4h,1,3,{movable}\nspeech,2h,1h,1,8,");
        format!("queue,submit,duration,pods,gpu,movable\n{rows}")
    };
    let run = |texts: &[&str], movable| simulate(&site(texts), list(movable).as_bytes()).unwrap();
    let two = nodes(&[1, 1]);
    assert_eq!(waits_by_size(&run(&[QUEUES], "no")), [json!([3, 0, 0]), json!([10, 0, 0])]);
    let fixed = run(&[QUEUES, &two], "no");
    assert_eq!(waits_by_size(&fixed), [json!([3, 0, 0]), json!([10, 7260, 0])]);
    // 42 GPU-hours, of 16 GPUs for 5h1m.
    let busy = json!({"flavor": "a100", "resource": "nvidia.com/gpu", "capacity": "Fixed", "nodes": 2, "total": 16.0, "busy": 0.523});
    assert_eq!(fixed["accelerators"], json!([busy]));
    assert_eq!(waits_by_size(&run(&[QUEUES, &two], "Yes")), [json!([3, 0, 1]), json!([10, 0, 0])]);
}

#[test]
fn a_required_rack_is_named_by_the_end_of_its_label() {
    let topology = "apiVersion: kueue.x-k8s.io/v1beta2\nkind: Topology\nmetadata: {name: racks}\n\
                    spec: {levels: [{nodeLabel: example.com/rack}, {nodeLabel: kubernetes.io/hostname}]}";
    let flavor = "apiVersion: kueue.x-k8s.io/v1beta2\nkind: ResourceFlavor\nmetadata: {name: a100}\n\
                  spec: {topologyName: racks, nodeLabels: {pool: gpu}}";
    for (column, racks, finished) in
        [("topology", [1, 1], 1), ("topology", [1, 2], 0), ("Preferred topology", [1, 2], 1)]
    {
        let nodes = nodes(&racks).replace("labels: {", "labels: {pool: gpu, ");
        let list = format!("queue,duration,pods,gpu,{column}\nvision,1h,2,8,Rack");
        let outcome = simulate(&site(&[QUEUES, topology, flavor, &nodes]), list.as_bytes()).unwrap();
        assert_eq!(outcome["queues"]["vision"]["finished"], finished, "{column} {racks:?}: {outcome:#}");
    }

    let warnings = |texts: &[&str]| policies::without_effect(&site(texts), &[], 3600);
    assert_eq!(
        warnings(&[QUEUES, topology, flavor]),
        ["flavor a100 has a Topology, so nothing runs on it without Nodes; give some with -f"]
    );
    assert!(warnings(&[QUEUES, topology, flavor, &nodes(&[1])]).is_empty());
}

#[test]
fn the_flavors_of_a_queue_are_reported_apart() {
    let second = "nominalQuota: 8}\n    - name: h100\n      resources:\n      - {name: cpu, nominalQuota: 1}\n      \
                  - {name: memory, nominalQuota: 1Gi}\n      - {name: nvidia.com/gpu, nominalQuota: 8}";
    let flavor = "apiVersion: kueue.x-k8s.io/v1beta2\nkind: ResourceFlavor\nmetadata: {name: h100}";
    let site = site(&[&QUEUES.replacen("nominalQuota: 8}", second, 1), flavor]);
    let (jobs, _) = jobs::from_list("queue,duration,gpu\nvision,1h,4", &site, None).unwrap();
    let report = Report { result: outcome(&site, &jobs), compared: None };
    let shares = &json!(report)["result"]["queues"]["vision"]["utilizationByFlavor"];
    assert_eq!([&shares["a100"]["nvidia.com/gpu"], &shares["h100"]["nvidia.com/gpu"]], [0.5, 0.0]);
    let mut page = crate::terminal::Page::default();
    draw::report(&mut page, &report, false);
    assert!(page.render(false).contains("a100 nvidia.com/gpu USED  h100 nvidia.com/gpu USED"));
}

#[test]
fn nodes_read_alike_as_typed_and_as_listed_and_wrong_ones_are_refused() {
    let listed = |name, ready| {
        let room = json!({"cpu": "96", "memory": "768Gi", "nvidia.com/gpu": "8", "pods": "110"});
        let metadata = json!({"name": name, "uid": name, "labels": {"kubernetes.io/hostname": name}});
        let status = json!({"allocatable": room, "conditions": [{"type": "Ready", "status": ready}], "images": []});
        json!({"metadata": metadata, "status": status})
    };
    let list = json!({"kind": "NodeList", "items": [listed("gpu-1", "True"), listed("gpu-2", "True")]});
    let run = |nodes: &str| simulate(&site(&[QUEUES, nodes]), JOBS.as_bytes()).unwrap();
    assert_eq!(run(&list.to_string()), run(NODES));
    assert_eq!(run(&NODES.replace("allocatable", "capacity")), run(NODES));
    let one_down = json!({"kind": "NodeList", "items": [listed("gpu-1", "True"), listed("gpu-2", "Unknown")]});
    assert_eq!(run(&one_down.to_string())["accelerators"][0]["total"], 8.0);

    let cases = [
        ("status:", "spec:", "Node gpu-1: it has no resources; list them under status.allocatable"),
        ("768Gi", "768 GB", "\"768 GB\" is not a quantity"),
        ("kind: Node", "kind: Node.", "there is no such kind; did you mean Node?"),
        ("kind: Node", "kind: node", "there is no such kind; did you mean Node?"),
        (
            "metadata:\n",
            "metadata:\n  labels: {kubernetes.io/hostname: gpu}\n",
            "the Nodes gpu-1 and gpu-2 have the same",
        ),
    ];
    for (right, wrong, want) in cases {
        let error = format!("{:#}", try_site(&[&NODES.replace(right, wrong)]).err().unwrap());
        assert!(error.contains(want), "{wrong}: {error}");
    }
}

fn policy(rules: &str) -> String {
    format!(
        "apiVersion: berth.dev/v1alpha1\nkind: QueuePolicy\nmetadata: {{name: p}}\nspec: {{clusterQueues: [vision], {rules}}}"
    )
}

#[test]
fn a_policy_caps_each_user_limits_run_times_and_keeps_a_budget() {
    let list = b"queue,submit,duration,gpu,user\nvision,0,2h,8,ada\nvision,0,2h,8,ada\nvision,1m,2h,8,grace";
    let cases = [
        ("runTime: {}", [[0, 0], [7140, 0]]),
        ("perUser: {runningJobs: 1}", [[7200, 0], [0, 0]]),
        ("runTime: {default: 1h}", [[0, 2], [3540, 1]]),
        ("budget: {period: Day, resourceHours: {nvidia.com/gpu: 20}}", [[0, 0], [86_340, 0]]),
    ];
    for (rules, want) in cases {
        let users = simulate(&site(&[QUEUES, &policy(rules)]), list).unwrap()["users"].take();
        let figures = ["ada", "grace"].map(|user| ["maxWaitSeconds", "timedOut"].map(|it| users[user][it].clone()));
        assert_eq!(figures, want, "{rules}");
    }
    assert_eq!(
        simulate(&site(&[QUEUES]), list).unwrap()["users"]["ada"]["resourceHours"],
        json!({"nvidia.com/gpu": 32.0})
    );
}

#[test]
fn only_work_that_ends_in_time_starts_before_a_maintenance_window() {
    let window = "apiVersion: berth.dev/v1alpha1\nkind: Reservation\nmetadata: {name: firmware}\n\
                  spec: {start: 2030-01-01T02:00:00Z, end: 2030-01-01T03:00:00Z, nodeSelector: {}}";
    let site = site(&[QUEUES, &nodes(&[1]), window]);
    let list =
        "queue,duration,gpu,user,Time Limit\nvision,1h,1,short,90m\nvision,1h,1,long,3h\nvision,1h,1,none,UNLIMITED";
    let users = simulate(&site, list.as_bytes()).unwrap()["users"].take();
    assert_eq!(["short", "long", "none"].map(|user| users[user]["maxWaitSeconds"].clone()), [0, 10_800, 10_800]);

    let (jobs, _) = jobs::from_list(list, &site, date("2031-01-01").ok()).unwrap();
    assert!(policies::without_effect(&site, &jobs, 3600)[0].starts_with("Reservation firmware lies outside the run"));
}

#[test]
fn a_wrong_policy_or_reservation_is_refused_with_its_cause() {
    let cases = [
        ("[vision]", "[vison]", "QueuePolicy vision: there is no ClusterQueue vison; did you mean vision?"),
        ("perUser", "peruser", "spec.peruser: unknown field"),
        ("{nvidia.com/gpu: 8}", "{gpu: 8}", "none of its queues has quota for gpu"),
        ("kind: QueuePolicy", "kind: QueuePolicies", "there is no such kind; did you mean QueuePolicy?"),
        ("T14:00", "T11:00", "is not after the start"),
        ("gpu-2", "gpu-9", "Reservation firmware: its nodeSelector matches no Node"),
    ];
    for (right, wrong, want) in cases {
        let error = format!("{:#}", try_site(&[QUEUES, NODES, &POLICY.replace(right, wrong)]).err().unwrap());
        assert!(error.contains(want), "{wrong}: {error}");
    }
    let twice = try_site(&[QUEUES, NODES, POLICY, &policy("runTime: {}")]).err().unwrap();
    assert!(twice.to_string().contains("QueuePolicy p also names ClusterQueue vision"), "{twice}");
}

#[test]
fn the_sample_gives_the_json_of_version_1() {
    let (before, after) = (site(&[QUEUES]), site(&[QUEUES, CHANGE]));
    let (jobs, _) = jobs::from_list(JOBS, &before, None).unwrap();
    let report = Report { result: outcome(&before, &jobs), compared: Some(outcome(&after, &jobs)) };
    crate::tests::assert_fixture("simulation-v1.json", &json!(versioned(report)));
}
