//! A Workload follows its job's progress and edits, and stops no more than it must.

use serde_json::{Value, json};

use super::{PYTORCH_JOB, await_counts, name, run_workers, slow_to_stop, started, team, uids};
use crate::{
    kit::{Team, With, await_eq, condition, job},
    pods::parent,
};

const QUEUE: &str = "kueue.x-k8s.io/queue-name";
const PRIORITY: &str = "kueue.x-k8s.io/priority-class";

fn indexed(count: u32) -> Value {
    job("a", "1", 0).with(json!({"spec": {"completionMode": "Indexed", "completions": count, "parallelism": count}}))
}

fn indexes(team: &Team) -> Vec<String> {
    started(team).iter().map(|pod| name(pod).split('-').nth(1).unwrap().to_owned()).collect()
}

fn end_index(team: &Team, index: u32, phase: &str) {
    let pod = started(team).into_iter().find(|pod| name(pod).starts_with(&format!("a-{index}-"))).unwrap();
    team.patch("Pod", name(&pod), json!({"status": {"phase": phase}}));
}

#[test]
fn an_indexed_job_that_is_drained_halfway_runs_its_other_indexes() {
    let team = team("gate-indexes", 4);
    let annotations =
        json!({"kueue.x-k8s.io/job-min-parallelism": "2", "kueue.x-k8s.io/job-completions-equal-parallelism": "true"});
    team.create(indexed(4).with(json!({"metadata": {"annotations": annotations}})));
    await_counts(&team, [4, 0]);
    [0, 1].into_iter().for_each(|index| end_index(&team, index, "Succeeded"));
    team.await_usage("2");
    for (policy, state) in [("HoldAndDrain", "a=waiting"), ("None", "a=admitted")] {
        team.api.patch("ClusterQueue", &team.name, &json!({"spec": {"stopPolicy": policy}}));
        team.await_states(state);
    }
    await_eq(["2", "3"], || indexes(&team));
    assert_eq!(team.get("Job", "a")["spec"]["completions"], 4);
}

#[test]
fn an_indexed_job_that_has_given_up_an_index_is_ready() {
    let team = team("gate-lost-index", 2);
    team.create(indexed(2).with(json!({"spec": {"backoffLimitPerIndex": 0}})));
    await_counts(&team, [2, 0]);
    end_index(&team, 0, "Failed");
    team.await_usage("1");
    await_eq("True", || condition(&team.workload("a"), "PodsReady")["status"].clone());
}

#[test]
fn a_job_that_is_scaled_down_runs_on_and_gives_back_the_quota_of_the_pods_that_have_stopped() {
    let team = team("gate-scaled-down", 3);
    run_workers(&team, PYTORCH_JOB, 3);
    let (workload, pods) = (team.workload("job"), started(&team));
    team.patch(PYTORCH_JOB, "job", json!({"spec": {"pytorchReplicaSpecs": {"Worker": {"replicas": 2}}}}));
    team.delete("Pod", "w2");
    team.await_usage("2");
    assert_eq!(team.workload("job")["metadata"]["uid"], workload["metadata"]["uid"]);
    assert_eq!(uids(&started(&team)), uids(&pods[..2]));
    assert!(!team.events("PyTorchJob", "job").contains(&"Stopped".to_owned()));
}

#[test]
fn a_stateful_set_that_grows_while_its_old_pods_stop_gets_all_its_pods() {
    let team = team("gate-regrown", 4);
    let template = slow_to_stop(3).with(json!({"spec": {"restartPolicy": "Always"}}));
    team.create(parent("StatefulSet", "db", 2).with(json!({"spec": {"template": template}})));
    await_counts(&team, [2, 0]);
    for replicas in [0, 3] {
        team.patch("StatefulSet", "db", json!({"spec": {"replicas": replicas}}));
    }
    await_counts(&team, [3, 0]);
    team.await_usage("3");
}

#[test]
fn a_stateful_set_that_changes_queue_as_it_warms_up_is_charged_to_the_new_one() {
    let (team, other) = (team("gate-moved", 2), team("gate-moved-to", 2));
    team.create(json!({"kind": "LocalQueue", "metadata": {"name": "other"}, "spec": {"clusterQueue": other.name}}));
    let mut set = parent("StatefulSet", "db", 2);
    set["spec"]["template"]["spec"]["containers"][0]["readinessProbe"] = json!({"exec": {"command": ["false"]}});
    team.create(set);
    await_counts(&team, [1, 0]);
    team.patch("StatefulSet", "db", json!({"metadata": {"labels": {QUEUE: "other"}}}));
    other.await_usage("2");
    team.await_usage("0");
    await_counts(&team, [1, 0]);
}

#[test]
fn a_stateful_set_that_is_made_again_over_its_orphans_keeps_their_workload() {
    let team = team("gate-remade", 4);
    team.create(parent("StatefulSet", "db", 2));
    await_counts(&team, [2, 0]);
    let (workload, pods) = (team.list("Workload").remove(0), started(&team));
    team.api.try_delete("StatefulSet", &team.key("db"), "propagationPolicy=Orphan").ok();
    await_eq(Value::Null, || team.get("StatefulSet", "db"));
    let set = team.create(parent("StatefulSet", "db", 2));
    await_eq(2, || team.get("StatefulSet", "db")["status"]["readyReplicas"].clone());
    team.delete("Pod", "db-1");
    await_eq(true, || started(&team).get(1).is_some_and(|new| new["metadata"]["uid"] != pods[1]["metadata"]["uid"]));
    let workloads = team.list("Workload");
    assert_eq!(uids(&workloads), uids(&[workload]));
    assert_eq!(workloads[0]["metadata"]["ownerReferences"][0]["uid"], set["metadata"]["uid"]);
    assert_eq!(uids(&started(&team)[..1]), uids(&pods[..1]));
}

#[test]
fn a_new_priority_class_restarts_no_pod_of_a_stateful_set_or_a_deployment() {
    let team = team("gate-priority", 9);
    for (class, value) in [("gate-low", 1), ("gate-high", 2)] {
        team.api.create(&json!({"kind": "WorkloadPriorityClass", "metadata": {"name": class}, "value": value}));
    }
    let (kinds, class) = (["StatefulSet", "Deployment"], |name| json!({"metadata": {"labels": {PRIORITY: name}}}));
    let priorities = || team.list("Workload").iter().map(|it| it["spec"]["priority"].clone()).collect::<Vec<_>>();
    let created = kinds.map(|kind| team.create(parent(kind, &kind.to_lowercase(), 1).with(class("gate-low"))));
    await_counts(&team, [2, 0]);
    for (kind, created) in kinds.into_iter().zip(created) {
        let changed = team.patch(kind, &kind.to_lowercase(), class("gate-high"));
        assert_eq!(changed["spec"]["template"], created["spec"]["template"]);
    }
    await_eq([2, 2], priorities);
    team.patch("Deployment", "deployment", json!({"spec": {"replicas": 2}}));
    await_eq([2, 2, 2], priorities);
}
