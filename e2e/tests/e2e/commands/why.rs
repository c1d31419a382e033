//! `berth why` for each cause. The user of one namespace must be given the same cause, in fewer words.

use berth_e2e::{BUSYBOX, Cluster, Level, Run, berth_binary};
use serde_json::{Value, json};

use super::{SUBMITTER, User};
use crate::{
    declared::{JOB_SET, child_of, install, object},
    kit::{
        Api, Team, With, autoscaled_flavor, await_eq, cluster_queue, condition, job, manager, pods, quota, shared,
        workload,
    },
};

/// Waits for the cause, and checks that the answer has each of the phrases.
#[track_caller]
pub(super) fn says(user: &User, target: &str, cause: &str, phrases: &[&str]) -> Value {
    let mut why = Value::Null;
    await_eq(cause, || {
        why = user.json(&format!("why {target}"));
        why["cause"].clone()
    });
    let text = why.to_string();
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no {phrase:?} in {why:#}"));
    why
}

pub(super) fn users<'a>(cluster: &'a Cluster, team: &Team) -> [User<'a>; 2] {
    [User::admin(cluster, team), User::tenant(cluster, team)]
}

fn in_queue(queue: &str) -> Value {
    json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": queue}}})
}

/// A ClusterQueue, and a LocalQueue of the same name that leads to it.
fn add_queue(team: &Team, name: &str, spec: Value) {
    team.api.create(&cluster_queue(name, 2.into()).with(Value::from_iter([("spec", spec)])));
    team.create(json!({"kind": "LocalQueue", "metadata": {"name": name}, "spec": {"clusterQueue": name}}));
}

#[test]
fn it_tells_not_yet_from_never_and_names_who_is_ahead_and_who_preempted() {
    let rules = json!({"preemption": {"withinClusterQueue": "LowerPriority"}});
    let team = Team::new(&shared().api, "why-line", 4, rules);
    let [admin, ada] = users(shared().cluster, &team);
    team.create(job("holder", "3", 0));
    team.await_states("holder=admitted");
    team.create(job("never", "5", 0));
    team.create(workload("ahead", "2").with(json!({"spec": {"priority": 0}})));
    team.await_states("ahead=waiting holder=admitted never=waiting");
    // Stored times have whole seconds, and within one only the manager knows the order.
    let earlier =
        team.workload("ahead")["metadata"]["creationTimestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    await_eq(true, || jiff::Timestamp::now().as_second() > earlier.as_second());
    team.create(job("later", "2", 0));
    team.await_states("ahead=waiting holder=admitted later=waiting never=waiting");

    let figures = "It needs 2 CPUs; ClusterQueue why-line has 1 of its 4 free";
    says(
        &admin,
        "job/later",
        "QuotaFull",
        &[figures, "second in line, behind workload/ahead", "used by job/holder (3 CPUs)"],
    );
    says(&ada, "later", "QuotaFull", &["It needs 2 CPUs; ClusterQueue why-line has less than that free", "job/holder"]);
    for user in [&admin, &ada] {
        says(user, "job/never", "NeverFits", &["it needs 5 CPUs; ClusterQueue why-line can give at most 4", "Blocked"]);
    }

    team.api.patch("ClusterQueue", "why-line", &json!({"spec": {"queueingStrategy": "StrictFIFO"}}));
    await_eq(true, || condition(&team.workload("later"), "QuotaReserved")["message"].to_string().contains("behind"));
    says(&admin, "job/later", "BehindHead", &["third in line", "The line is blocked by"]);
    says(
        &ada,
        "job/later",
        "BehindHead",
        &["It is behind earlier work, and ClusterQueue why-line admits strictly in order"],
    );

    let other = Team::in_namespace(team.api, "why-rival");
    other.create(json!({"kind": "LocalQueue", "metadata": {"name": "main"}, "spec": {"clusterQueue": "why-line"}}));
    other.create(workload("secret", "4").with(json!({"spec": {"priority": 9}})));
    other.await_states("secret=admitted");
    says(
        &admin,
        "job/holder",
        "Preempted",
        &["It was preempted by workload/secret in why-rival (submitted by admin), and waits again"],
    );
    let hers = says(&ada, "job/holder", "Preempted", &["by work of another namespace, in ClusterQueue why-line"]);
    assert!(!hers.to_string().contains("secret"), "{hers:#}");
}

#[test]
fn it_names_each_mistake_in_a_job_or_its_queue() {
    let team = Team::new(&shared().api, "why-wrong", 4, json!({}));
    let flavor = json!({"kind": "ResourceFlavor", "metadata": {"name": "why-spot"}});
    team.api.create(&flavor.with(json!({"spec": {"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]}})));
    add_queue(&team, "why-stopped", json!({"stopPolicy": "Hold"}));
    add_queue(&team, "why-closed", json!({"namespaceSelector": {"matchLabels": {"team": "other"}}}));
    add_queue(&team, "why-tainted", json!({"resourceGroups": quota(&[("why-spot", 2.into())])}));
    team.api.create(&autoscaled_flavor("why-growing"));
    add_queue(&team, "why-growing", json!({"resourceGroups": quota(&[("why-growing", 2.into())])}));
    let nowhere = json!({"spec": {"template": {"spec": {"nodeSelector": {"pool": "gone"}}}}});
    let container = |fields: Value| {
        let container = json!({"name": "main", "image": BUSYBOX}).with(fields);
        json!({"spec": {"template": {"spec": {"containers": [container]}}}})
    };
    let cases = [
        (in_queue("mian"), "QueueMissing", "Namespace why-wrong has no LocalQueue mian; did you mean main?"),
        (in_queue("why-stopped"), "QueueStopped", "Its ClusterQueue why-stopped is on hold"),
        (
            in_queue("why-closed"),
            "NamespaceNotSelected",
            "ClusterQueue why-closed does not take work from namespace why-wrong",
        ),
        (
            in_queue("why-tainted"),
            "NoMatchingFlavor",
            "flavor why-spot, whose taint spot:NoSchedule it does not tolerate",
        ),
        (
            json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": "why-none"}}}),
            "PriorityClassMissing",
            "It names the WorkloadPriorityClass why-none, which does not exist",
        ),
        (
            container(json!({"resources": {"requests": {"memory": "1Gi"}}})),
            "UncoveredResource",
            "It requests memory, for which ClusterQueue why-wrong has no quota",
        ),
        (
            in_queue("why-growing").with(nowhere.clone()),
            "Unschedulable",
            "It has its quota, but no node can take pod job-6-",
        ),
        (nowhere, "NoNodeFits", "No node of flavor default matches its node selector"),
    ];
    for (i, (patch, ..)) in cases.iter().enumerate() {
        team.create(job(&format!("job-{i}"), "1", 0).with(patch.clone()));
    }
    let [admin, ada] = users(shared().cluster, &team);
    for (i, (_, cause, reason)) in cases.iter().enumerate() {
        for user in [&ada, &admin] {
            says(user, &format!("job/job-{i}"), cause, &[reason]);
        }
    }
    let pod = team.list("Pod")[0]["metadata"]["name"].as_str().unwrap().to_owned();
    let text = admin.berth(&format!("why pod/{pod}")).unwrap();
    assert!(text.contains("is part of job/job-6") && text.contains("No node is labelled pool=gone."), "{text}");
}

#[test]
fn it_follows_a_check_to_a_backoff_and_shows_its_message_as_text() {
    let api = &shared().api;
    api.create(&json!({"kind": "AdmissionCheck", "metadata": {"name": "why-check"}, "spec": {"controllerName": "example.com/gate"}}));
    let now = jiff::Timestamp::now();
    let active =
        json!({"type": "Active", "status": "True", "reason": "Active", "message": "", "lastTransitionTime": now});
    api.patch("AdmissionCheck", "why-check", &json!({"status": {"conditions": [active]}}));
    let team = Team::new(
        api,
        "why-checked",
        1,
        json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "why-check"}]}}),
    );
    let [admin, ada] = users(shared().cluster, &team);
    team.create(job("it", "1", 0));
    team.await_states("it=reserved");
    let report = |state: &str| {
        let check = json!({"name": "why-check", "state": state, "message": "no\x1b[2J\u{9b} room", "lastTransitionTime": now, "requeueAfterSeconds": 7170});
        team.patch_workload("it", json!({"status": {"admissionChecks": [check]}}));
    };

    report("Pending");
    says(&admin, "job/it", "PendingCheck", &["waits for the admission check why-check", "example.com/gate"]);
    says(&ada, "job/it", "PendingCheck", &["waits for the admission check why-check"]);
    let text = ada.berth("why job/it").unwrap();
    assert!(text.contains(r"Check why-check says: no\u001b[2J\u009b room."), "{text}");
    let yaml = ada.berth("why job/it -o yaml").unwrap();
    let read: Value = serde_saphyr::from_str(&yaml).unwrap();
    assert!(
        !yaml.contains(['\x1b', '\u{9b}']) && read["details"][0] == "Check why-check says: no\x1b[2J\u{9b} room",
        "{yaml}"
    );

    report("Retry");
    for user in [&admin, &ada] {
        says(user, "job/it", "Backoff", &["is backing off until", "joins its queue again by itself in 1h5"]);
    }
}

/// These need a manager with a slack queue and a store, and nodes that no other test uses.
#[test]
fn it_sees_through_to_sick_nodes_and_upstream_tasks() -> anyhow::Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let bare = cluster.command(berth_binary()?).arg("status").capture()?;
    assert!(!bare.status.success() && bare.stderr.starts_with(b"berth: Berth is not installed: "), "{bare:?}");

    let store = cluster.scratch_path("store");
    std::fs::create_dir(&store)?;
    let storage = json!({"url": format!("file://{}", store.display()), "volume": {"hostPath": {"path": store}}});
    let queue = json!({"resources": {"excludeResourcePrefixes": ["memory"]}});
    let config = json!({"queue": queue, "slackQueue": {"name": "slack"}, "workflow": {"storage": storage}});
    let (api, _manager) = (Api::new(&cluster), manager(&cluster, &config.to_string()));
    let [team, _] =
        [("team", 1), ("slack", 4)].map(|(name, cpu)| Team::new(&api, name, cpu, json!({"cohortName": "all"})));
    let [admin, ada] = users(&cluster, &team);
    api.create(&json!({"kind": "Node", "metadata": {"name": "worn"}, "spec": {"unschedulable": true}}));
    api.patch("Node", "worn", &json!({"status": {"allocatable": {"cpu": "4"}, "capacity": {"cpu": "4"}}}));
    await_eq(true, || api.get("ClusterQueue", "slack")["metadata"]["annotations"]["berth.dev/slack"].is_string());

    team.create(workload("borrower", "3"));
    team.await_states("borrower=waiting");
    says(
        &admin,
        "borrower",
        "SickNodes",
        &["can give at most 1, because the slack queue does not lend 4 CPUs while 1 node is sick", "worn ("],
    );
    says(&ada, "borrower", "NeverFits", &["as the quotas stand", "less while nodes are sick"]);
    let status = admin.berth("status").unwrap();
    assert!(
        status.contains("ClusterQueue slack does not lend 4 CPUs") && status.contains("quota is 5 above"),
        "{status}"
    );

    let requests = json!({"requests": [{"name": "CPU", "value": "9"}], "limits": [{"name": "CPU", "value": "9"}]});
    let task =
        json!({"id": {"name": "step"}, "type": "container", "container": {"image": BUSYBOX, "resources": requests}});
    let node = |name: &str| json!({"name": name, "kind": "task", "task": "step"});
    let edges = json!({"downstream": {"n0": ["n1"]}, "upstream": {"n1": ["n0"]}});
    let spec = json!({"nodes": {"n0": node("prepare"), "n1": node("train")}, "edges": edges});
    let flow = json!({"apiVersion": "flyte.lyft.com/v1alpha1", "kind": "FlyteWorkflow", "spec": spec, "tasks": {"step": task}});
    let metadata = json!({"name": "flow", "annotations": {SUBMITTER: "grace"}});
    let flow = flow.with(json!({"metadata": metadata, "executionId": {"project": "p", "domain": "d", "name": "flow"}}));
    ada.kubectl(&["create", "--validate=false", "-f", "-"], &flow.with(in_queue("main")))?;
    for user in [&ada, &admin] {
        let why = says(user, "workflow/flow", "NeverFits", &["Task n0: it can never fit"]);
        let waits = json!({"name": "n1 (train)", "state": "Waiting", "cause": "UpstreamTask", "reason": "It waits for n0 (prepare), which is blocked"});
        assert_eq!((&why["parts"][1], &why["submitter"]), (&waits, &json!("system:serviceaccount:team:ada")));
    }
    Ok(())
}

#[test]
fn it_explains_a_pod_that_waits_for_a_place_in_its_pod_set() {
    let team = Team::new(&shared().api, "why-gate", 4, json!({}));
    let users = users(shared().cluster, &team);
    install(team.api, JOB_SET, None);
    let one = json!({"replicatedJobs": [{"name": "workers", "template": {"spec": {"template": pods("1", 0)}}}]});
    team.create(object(JOB_SET, "set", &one));
    await_eq(false, || team.get(JOB_SET, "set")["spec"]["suspend"].take());
    let set = team.get(JOB_SET, "set");
    let add_pod = |name: &str, cpu: &str| {
        let template = set["spec"]["replicatedJobs"][0]["template"]["spec"]["template"].clone();
        let pod = template.with(pods(cpu, 0)).with(json!({"kind": "Pod", "metadata": {"name": name}}));
        team.create(child_of(&set, pod));
    };

    add_pod("large", "3");
    for user in &users {
        says(user, "pod/large", "NoQuotaForPod", &["pod large asks for 3 CPUs, and pod set workers has 1 CPU"]);
    }
    team.delete("Pod", "large");
    add_pod("first", "1");
    await_eq("Running", || team.get("Pod", "first")["status"]["phase"].take());
    add_pod("extra", "1");
    for user in &users {
        let why = says(user, "pod/extra", "NoQuotaForPod", &["1 pod waits behind the gate", "pod set workers is full"]);
        assert_eq!(json!([why["state"], why["requests"]["cpu"]]), json!(["Running", 1.0]));
    }
}
