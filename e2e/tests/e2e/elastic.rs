//! ElasticBatchJobs.

use std::collections::BTreeSet;

use berth_e2e::{Cluster, Level, Manager, ManagerOptions, SimulatedNode, SimulatedNodes, require_root};
use serde_json::{Value, json};

use crate::kit::{Api, Team, With, await_eq, condition, job, manager, metric, pods, shared};

const KIND: &str = "inference.kubedl.io/v1alpha1/ElasticBatchJob";

/// The job `j`. Its workers ask for a tenth of a CPU.
fn elastic(replicas: i32, script: &str) -> Value {
    let mut template = pods("100m", 0).with(json!({"spec": {"restartPolicy": null}}));
    template["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
    json!({
        "apiVersion": "inference.kubedl.io/v1alpha1", "kind": "ElasticBatchJob", "metadata": {"name": "j"},
        "spec": {"elasticBatchReplicaSpecs": {"Worker": {"replicas": replicas, "template": template}}},
    })
}

fn queued(minimum: impl Into<Value>) -> Value {
    let labels = json!({"kueue.x-k8s.io/queue-name": "main"});
    json!({"metadata": {"labels": labels}, "spec": {"schedulingPolicy": {"minAvailable": minimum.into()}}})
}

fn with_master(job: Value) -> Value {
    let master = elastic(1, "sleep infinity")["spec"]["elasticBatchReplicaSpecs"]["Worker"].take();
    job.with(json!({"spec": {"elasticBatchReplicaSpecs": {"AIMaster": master}}}))
}

fn status(team: &Team) -> Value {
    team.get(KIND, "j")["status"].take()
}

fn state(job: &Value) -> Value {
    job["status"]["conditions"]
        .as_array()
        .and_then(|all| all.last())
        .map(|last| last["type"].clone())
        .unwrap_or_default()
}

#[track_caller]
fn await_state(team: &Team, want: &str) {
    await_eq(want, || state(&team.get(KIND, "j")));
}

/// The UID of each pod of `j` that runs and is not being deleted, by name.
fn running(team: &Team) -> Vec<(String, String)> {
    let is_up = |pod: &Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
    let text = |pod: &Value, field: &str| pod["metadata"][field].as_str().unwrap().to_owned();
    let pods = team.list("Pod").into_iter().filter(is_up);
    pods.map(|pod| (text(&pod, "name"), text(&pod, "uid"))).filter(|(name, _)| name.starts_with("j-")).collect()
}

#[track_caller]
fn await_running(team: &Team, count: usize) -> BTreeSet<(String, String)> {
    await_eq(count, || running(team).len());
    running(team).into_iter().collect()
}

fn end_pod(team: &Team, name: &str) {
    team.patch("Pod", name, json!({"status": {"phase": "Succeeded"}}));
}

#[test]
fn with_real_pods_workers_give_way_to_a_job_grow_back_and_finish_each_shard_once() -> anyhow::Result<()> {
    require_root!();
    let cluster = Cluster::start(Level::Node)?;
    let (api, manager) = (Api::new(&cluster), Manager::under_chart(&cluster, &["queue", "elastic-batch"], &json!({}))?);
    let team = Team::new(&api, "team", "600m", json!({}));
    let folder = cluster.scratch_path("shards");
    std::fs::create_dir(&folder)?;
    let script =
        "trap 'exit 143' TERM; until [ -e /out/go ]; do sleep 0.2; done; echo $WORKER_INDEX/$WORKER_COUNT >>/out/done";
    let mut shards = elastic(12, script).with(queued(2));
    let spec = &mut shards["spec"]["elasticBatchReplicaSpecs"]["Worker"]["template"]["spec"];
    spec["volumes"] = json!([{"name": "out", "hostPath": {"path": folder}}]);
    spec["containers"][0]["volumeMounts"] = json!([{"name": "out", "mountPath": "/out"}]);
    team.create(shards);
    let before = await_running(&team, 6);

    team.create(job("ordinary", "300m", 0));
    await_eq(1, || team.get("Job", "ordinary")["status"]["ready"].clone());
    assert!(await_running(&team, 3).is_subset(&before));
    team.delete("Job", "ordinary");
    assert_eq!(await_running(&team, 6).intersection(&before).count(), 3);

    std::fs::write(folder.join("go"), "")?;
    await_state(&team, "Succeeded");
    let mut done: Vec<_> = std::fs::read_to_string(folder.join("done"))?.lines().map(str::to_owned).collect();
    done.sort_by_key(|line| (line.len(), line.clone()));
    assert_eq!(done, (0..12).map(|i| format!("{i}/12")).collect::<Vec<_>>());
    let status = status(&team);
    assert_eq!(json!([status["replicaStatuses"], status["retries"]]), json!([{"Worker": {"succeeded": 12}}, null]));
    team.await_states("j=finished");
    assert_eq!(
        ["kueue_preempted_workloads_total", "kubedl_jobs_successful"]
            .map(|name| metric(&manager, name, &[]))
            .as_slice(),
        [3.0, 1.0]
    );
    manager.ensure_within_rights()
}

#[test]
fn the_aimaster_starts_alone_on_the_gangs_quota_and_releases_the_workers() {
    let team = Team::new(&shared().api, "elastic-master", "400m", json!({}));
    team.create(with_master(elastic(3, "sleep infinity")).with(queued(Value::Null)));
    assert_eq!(await_running(&team, 1).first().unwrap().0, "j-aimaster-0");
    await_eq("None", || team.get("Service", "j-aimaster-0")["spec"]["clusterIP"].clone());
    await_eq("400m", || team.cluster_queue()["status"]["flavorsUsage"][0]["resources"][0]["total"].clone());
    assert_eq!(team.list("Pod").len(), 1);

    team.patch(KIND, "j", json!({"metadata": {"annotations": {"aimaster": "ready"}}}));
    await_running(&team, 4);
    await_eq("True", || condition(&team.workload("j"), "PodsReady")["status"].clone());
    assert_eq!(team.list("Workload").len(), 1);

    team.api.try_delete(KIND, &team.key("j"), "propagationPolicy=Foreground").ok();
    await_eq([0; 4], || [KIND, "Pod", "Workload", "Service"].map(|kind| team.list(kind).len()));
}

#[test]
fn in_the_default_queue_kubectl_scale_and_suspend_change_the_pace() {
    let (cluster, team) = (shared().cluster, Team::new(&shared().api, "elastic-scale", "500m", json!({})));
    team.add_default_queue();
    team.create(elastic(8, "sleep infinity").with(queued(1)).with(json!({"metadata": {"labels": null}})));
    await_running(&team, 5);
    assert_eq!(
        team.get(KIND, "j/scale")["status"]["selector"],
        "group-name=inference.kubedl.io,job-name=j,replica-type=worker"
    );
    cluster.kubectl(&["scale", "elasticbatchjob/j", "--replicas=2", "--namespace", &team.name]).unwrap();
    await_eq((2, 2), || (running(&team).len(), team.list("Workload").len()));
    await_eq(2, || team.get(KIND, "j/scale")["status"]["replicas"].clone());

    team.patch(KIND, "j", json!({"spec": {"suspend": true}}));
    await_eq([0, 0], || ["Pod", "Workload"].map(|kind| team.list(kind).len()));
    await_state(&team, "Suspended");
    team.patch(KIND, "j", json!({"spec": {"suspend": false}}));
    await_running(&team, 2);
}

#[test]
fn two_jobs_share_the_idle_quota() {
    let team = Team::new(&shared().api, "elastic-share", "200m", json!({}));
    for name in ["j", "j-other"] {
        team.create(elastic(8, "sleep infinity").with(queued(1)).with(json!({"metadata": {"name": name}})));
    }
    await_eq((2, 14), || (running(&team).len(), team.states().matches("waiting").count()));
    let quota = crate::kit::quota(&[("default", "800m".into())]);
    team.api.patch("ClusterQueue", &team.name, &json!({"spec": {"resourceGroups": quota}}));
    assert_eq!(await_running(&team, 8).iter().filter(|(name, _)| name.starts_with("j-other")).count(), 4);
}

#[test]
fn the_deadline_fails_a_quiet_job_and_the_ttl_then_deletes_it() {
    let team = Team::without_queues(&shared().api, "elastic-deadline");
    let limits = json!({"activeDeadlineSeconds": 5, "ttlSecondsAfterFinished": 5, "cleanPodPolicy": "All"});
    let kept = json!({"finalizers": ["example.com/test"]});
    team.create(elastic(2, "sleep infinity").with(json!({"metadata": kept, "spec": limits})));
    await_state(&team, "Failed");
    let ended = status(&team)["completionTime"].take();
    await_eq(true, || team.get(KIND, "j")["metadata"]["deletionTimestamp"].is_string());
    let (job, time) =
        (team.get(KIND, "j"), |time: &Value| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second());
    assert_eq!(job["status"]["completionTime"], ended);
    assert!(
        time(&ended) - time(&job["status"]["startTime"]) >= 5
            && time(&job["metadata"]["deletionTimestamp"]) - time(&ended) >= 5
    );
    await_eq(0, || team.list("Pod").len());
}

#[test]
fn a_schedule_makes_runs_and_the_template_runs_nothing() {
    let team = Team::without_queues(&shared().api, "elastic-cron");
    let policy = json!({"schedule": "@every 1s", "concurrencyPolicy": "Forbid", "historyLimit": 1});
    team.create(elastic(1, "true").with(json!({"spec": {"cronPolicy": policy}})));
    let runs = || team.list(KIND).into_iter().filter(|run| run["metadata"]["labels"]["kubedl.io/cron-name"] == "j");
    let mut succeeded = BTreeSet::new();
    await_eq(true, || {
        succeeded.extend(runs().filter(|run| state(run) == "Succeeded").map(|run| run["metadata"]["name"].to_string()));
        succeeded.len() > 1
    });
    team.patch(KIND, "j", json!({"spec": {"cronPolicy": {"suspend": true}}}));
    await_eq(["Succeeded"], || runs().map(|run| state(&run)).collect::<Vec<_>>());
    assert_eq!(team.get("Pod", "j-worker-0"), Value::Null);
}

/// These need a manager of their own to stop. It runs with no queue controller and none of its CRDs.
#[test]
fn results_and_retries_survive_a_restart_and_bad_jobs_harm_no_other() -> anyhow::Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let (api, mut manager) = (Api::new(&cluster), Manager::under_chart(&cluster, &["elastic-batch"], &json!({}))?);
    let _nodes = SimulatedNodes::start(&cluster, [SimulatedNode::new("node")])?;
    let [retried, forgetful, careless] =
        ["retried", "forgetful", "careless"].map(|name| Team::in_namespace(&api, name));

    let replicas = |specs: Value| {
        elastic(1, "true").with(json!({"spec": Value::from_iter([("elasticBatchReplicaSpecs", specs)])}))
    };
    let bad = [
        (replicas(json!({"AIMaster": {}})), "[AIMaster].template.spec.containers"),
        (replicas(json!({"Worker": {"replicas": -1}})), "[Worker].replicas"),
        (replicas(json!({"Chief": {}})), "[Chief]"),
    ];
    bad.iter().for_each(|(job, field)| assert!(careless.dry_run(job.clone()).refusal().contains(field), "{field}"));

    forgetful.create(elastic(3, "sleep infinity"));
    await_running(&forgetful, 3);
    end_pod(&forgetful, "j-worker-0");
    forgetful.delete("Pod", "j-worker-0");
    retried.create(elastic(1, "exit 137").with(json!({"spec": {"backoffLimit": 2}})));
    await_eq(true, || status(&retried)["retries"].is_number());
    manager.ensure_within_rights()?;

    manager.kill()?;
    end_pod(&forgetful, "j-worker-1");
    forgetful.delete("Pod", "j-worker-1");
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let mut hooks = api.get(kind, "berth")["webhooks"].take();
        hooks[0]["failurePolicy"] = "Ignore".into();
        api.patch(kind, "berth", &json!({"webhooks": hooks}));
    }
    for (i, (job, _)) in bad.iter().enumerate() {
        let job = job.clone().with(json!({"metadata": {"name": format!("bad-{i}"), "namespace": "careless"}}));
        await_eq(201, || api.post(&job, "").code);
    }
    careless.create(elastic(1, "true"));
    manager.restart()?;

    await_eq(json!(["0-1", 1]), || json!([status(&forgetful)["succeededIndexes"], forgetful.list("Pod").len()]));
    end_pod(&forgetful, "j-worker-2");
    await_state(&forgetful, "Succeeded");
    await_state(&retried, "Failed");
    assert_eq!(
        json!([status(&retried)["retries"], status(&retried)["replicaStatuses"]]),
        json!([2, {"Worker": {"failed": 3}}])
    );
    await_state(&careless, "Succeeded");
    for (i, (_, field)) in bad.iter().enumerate() {
        let why = || condition(&careless.get(KIND, &format!("bad-{i}")), "Failed")["message"].to_string();
        await_eq(true, || why().contains(field));
    }
    manager.ensure_within_rights()
}

#[test]
fn a_worker_leaves_a_sick_node_with_no_retry() {
    let cluster = Cluster::start(Level::Control).unwrap();
    let (api, _manager) = (Api::new(&cluster), manager(&cluster, "queue: {}"));
    let node = |name| SimulatedNode::new(name).allocatable("nvidia.com/gpu", "1");
    let _nodes = SimulatedNodes::start(&cluster, [node("a"), node("b")]).unwrap();
    let (team, mut job) = (Team::without_queues(&api, "team"), elastic(1, "sleep infinity"));
    job["spec"]["elasticBatchReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]["resources"]["limits"] =
        json!({"nvidia.com/gpu": 1});
    team.create(job.with(json!({"spec": {"backoffLimit": 0}})));
    await_running(&team, 1);
    let node = || team.get("Pod", "j-worker-0")["spec"]["nodeName"].take();
    let sick = node();
    api.patch(
        "Node",
        sick.as_str().unwrap(),
        &json!({"metadata": {"labels": {"autopilot.ibm.com/gpuhealth": "EVICT"}}}),
    );
    await_eq(if sick == "a" { "b" } else { "a" }, node);
    await_running(&team, 1);
    assert_eq!(json!([state(&team.get(KIND, "j")), status(&team)["retries"]]), json!(["Running", null]));
}

/// `BERTH_SHARDS` sets the size.
#[test]
fn many_shards_finish_with_a_small_status_and_few_waiting_workloads() {
    let shards: i32 = std::env::var("BERTH_SHARDS").map_or(200, |count| count.parse().unwrap());
    let cluster = Cluster::start(Level::Control).unwrap();
    let (api, _manager) = (Api::new(&cluster), Manager::start(&cluster, ManagerOptions::default()).unwrap());
    let _nodes = SimulatedNodes::start(&cluster, [SimulatedNode::new("node")]).unwrap();
    let (team, mut job) = (Team::new(&api, "team", 5, json!({})), elastic(shards, "sleep 1").with(queued(10)));
    job["spec"]["elasticBatchReplicaSpecs"]["Worker"]["template"]["spec"]["nodeName"] = "node".into();
    team.create(job);

    let (mut done, mut most_waiting, mut largest) = (0, 0, 0);
    while done < shards {
        let before = done;
        await_eq(true, || {
            let (status, states) = (status(&team), team.states());
            most_waiting = most_waiting.max(states.matches("=waiting").count() + states.matches("=new").count());
            largest = largest.max(status.to_string().len());
            done = serde_json::from_value(status["replicaStatuses"]["Worker"]["succeeded"].clone()).unwrap_or(0);
            done > before
        });
    }
    await_state(&team, "Succeeded");
    team.await_states("j=finished");
    println!("at most {most_waiting} Workloads waited, and the status reached {largest} bytes");
    assert!(most_waiting <= 32 && largest < 10_000, "{most_waiting} waited; {largest} bytes");
    assert_eq!(team.list("Pod").len().to_string(), shards.to_string());
}

#[test]
fn a_shard_on_a_node_that_is_cut_off_gives_back_its_quota_and_waits_for_its_pod() {
    let (api, team) = (&shared().api, Team::autoscaled(&shared().api, "elastic-cut-off", "200m"));
    api.create(&json!({"kind": "Node", "metadata": {"name": "elastic-cut-off"}, "spec": {"unschedulable": true}}));
    let mut job = elastic(2, "sleep infinity").with(queued(1));
    let spec = &mut job["spec"]["elasticBatchReplicaSpecs"]["Worker"]["template"]["spec"];
    (spec["nodeName"], spec["terminationGracePeriodSeconds"]) = (json!("elastic-cut-off"), json!(1));
    team.create(job);
    await_eq(2, || team.list("Pod").len());
    let uid = || team.get("Pod", "j-worker-1")["metadata"]["uid"].clone();
    let first = uid();
    team.delete("Pod", "j-worker-1");
    await_eq(true, || status(&team).to_string().contains("Pod j-worker-1 may still run"));
    team.await_states("j=admitted");
    assert_eq!(uid(), first);

    api.try_delete("Pod", &team.key("j-worker-1"), "gracePeriodSeconds=0").ok();
    await_eq(true, || ![Value::Null, first.clone()].contains(&uid()));
}

#[test]
fn the_password_of_git_sync_comes_from_a_secret() {
    let team = Team::without_queues(&shared().api, "elastic-git");
    let syncing = |config: Value| {
        let config = json!({"source": "https://example.com/model.git"}).with(config).to_string();
        elastic(1, "true").with(json!({"metadata": {"annotations": {"kubedl.io/git-sync-config": config}}}))
    };
    let in_the_clear = [
        json!({"password": "hunter2"}),
        json!({"source": "https://me:hunter2@example.com/model.git"}),
        json!({"envs": [{"name": "GIT_SYNC_PASSWORD", "value": "hunter2"}]}),
    ];
    for config in in_the_clear {
        let refusal = team.dry_run(syncing(config)).refusal();
        assert!(refusal.contains("passwordSecret") && !refusal.contains("hunter2"), "{refusal}");
    }
    let secret = json!({"name": "git", "key": "token"});
    team.create(syncing(json!({"user": "me", "passwordSecret": secret})));
    await_eq(1, || team.list("Pod").len());
    let env = team.get("Pod", "j-worker-0")["spec"]["initContainers"][0]["env"].take();
    let want = json!({"name": "GIT_SYNC_PASSWORD", "valueFrom": {"secretKeyRef": secret}});
    assert!(env.as_array().unwrap().contains(&want), "{env}");
    team.delete(KIND, "j");
}
