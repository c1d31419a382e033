//! Nodes that are lost under pinned pods.

use serde_json::{Value, json};

use super::{ELASTIC, HOST, JOB_INDEX, Pool, RACK, elastic, flow, gang, node_of, on_gpu, service, site, wrapped_pod};
use crate::{
    appwrapper::{WRAPPER, summary},
    kit::{With, await_eq, condition, job},
    workflow::FLY,
};

/// Waits until this many pods run, none of them on these nodes.
#[track_caller]
fn await_moved(pool: &Pool, count: usize, from: &[String]) {
    let stays = |pod: &&Value| from.iter().all(|node| node != node_of(pod));
    await_eq([count; 2], || {
        let pods = pool.running("");
        [pods.len(), pods.iter().filter(stays).count()]
    });
}

#[track_caller]
fn assert_never_evicted(pool: &Pool, jobs: &[&str]) {
    for job in jobs {
        let workload = pool.team.workload(job);
        assert!(workload.is_object() && condition(&workload, "Evicted").is_null(), "{job}: {}", workload["status"]);
    }
}

#[test]
fn of_several_nodes_lost_at_once_only_their_pods_are_replaced_in_the_same_rack() {
    // The other rack's nodes would fit the lost pods more tightly.
    let pool = Pool::new("several", Some("racks"), "a1=2 a2=2 a3=2 a4=2 a5=2 a6=2 b1=2 b2=2");
    pool.team.create(gang("j", 6, &[("required-topology", RACK)]));
    let before = pool.await_nodes("j", 6);
    let uid = |index: &str| {
        let pod = pool.running("j").into_iter().find(|pod| pod["metadata"]["labels"][JOB_INDEX] == index);
        pod.unwrap()["metadata"]["uid"].take()
    };
    let (kept, lost) = (["2", "3"].map(uid), [before[0].clone(), before[4].clone()]);
    pool.team.api.delete("Node", &pool.node(&lost[0]));
    pool.sicken(&lost[1]);

    await_moved(&pool, 6, &lost);
    let mut after = pool.await_nodes("j", 6);
    assert!(after.iter().all(|node| node.starts_with('a')), "{after:?}");
    after.sort();
    assert_eq!((after, ["2", "3"].map(uid)), (pool.places("j", 0), kept));
    assert_never_evicted(&pool, &["j"]);
    assert_eq!(pool.team.get("Job", "j")["status"]["failed"], Value::Null);
}

#[test]
fn a_job_with_no_room_left_in_its_rack_starts_again_in_another_and_spends_no_retry() {
    let pool = Pool::new("no-room", Some("racks"), "a1=1 a2=1 b1=1 b2=2");
    pool.team.create(gang("j", 2, &[("required-topology", RACK)]));
    let before = pool.await_nodes("j", 2);
    assert_eq!(before, ["a1", "a2"]);
    pool.sicken("a1");
    await_moved(&pool, 2, &before);
    let evictions = &pool.team.workload("j")["status"]["schedulingStats"]["evictions"];
    assert_eq!(json!([evictions[0]["reason"], evictions[0]["count"]]), json!(["NodeFailures", 1]));
    assert_eq!(pool.team.get("Job", "j")["status"]["failed"], Value::Null);
}

#[test]
fn every_kind_that_can_restart_leaves_a_sick_node_with_its_quota_and_its_retries() {
    let pool = Pool::new("sick", None, "a1=7 a2=8");
    let team = &pool.team;
    for object in
        [elastic("elastic", 2, 2), flow("flow"), wrapped_pod("wrapper"), service("apps/v1/StatefulSet", "db", 2)]
    {
        team.create(object);
    }
    assert_eq!(pool.await_nodes("", 6), ["a1"; 6]);
    pool.sicken("a1");
    await_moved(&pool, 6, &["a1".into()]);
    assert_eq!(pool.await_nodes("", 6), ["a2"; 6]);
    assert_never_evicted(&pool, &["elastic", "flow", "wrapper"]);
    await_eq("Running", || summary(team, "wrapper"));
    let task = &team.get(FLY, "flow")["status"]["nodeStatus"]["n0"];
    let spent = [&task["attempts"], &task["systemFailures"], &team.get(ELASTIC, "elastic")["status"]["retries"]];
    assert_eq!(json!(spent), json!([null, null, null]));
    site().manager.ensure_within_rights().unwrap();
}

#[test]
fn a_pod_that_waits_for_a_node_that_is_then_cordoned_is_replaced_unless_it_is_bare() {
    let pool = Pool::new("cordoned", None, "a1=6 a2=8");
    let team = &pool.team;
    // A gate of the test's own keeps each pod from being bound once it is pinned.
    let held = json!({"spec": {"schedulingGates": [{"name": "example.com/held"}]}});
    let mut wrapper = wrapped_pod("wrapper");
    wrapper["spec"]["components"][0]["template"]["spec"]["schedulingGates"] = held["spec"]["schedulingGates"].clone();
    let workers = json!({"spec": {"elasticBatchReplicaSpecs": {"Worker": {"template": held}}}});
    let group = json!({
        "labels": {"kueue.x-k8s.io/pod-group-name": "bare"}, "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"},
    });
    let bare = |name| {
        let pod = json!({"kind": "Pod", "metadata": job(name, "1", 0)["metadata"].clone().with(group.clone())});
        on_gpu(&[]).with(pod).with(held.clone())
    };
    let job = gang("job", 1, &[]).with(json!({"spec": {"template": held}}));
    for object in [job, wrapper, elastic("elastic", 1, 1).with(workers), bare("bare-0"), bare("bare-1")] {
        team.create(object);
    }
    let pins = || {
        let pods = team.list("Pod");
        let pins = pods.iter().map(|pod| pod["spec"]["nodeSelector"][HOST].as_str().unwrap_or("-"));
        pins.collect::<Vec<_>>().join(" ").replace("cordoned-", "")
    };
    await_eq("a1 a1 a1 a1 a1", pins);
    pool.patch_node("a1", &json!({"spec": {"unschedulable": true}}));
    await_eq("a1 a1 a2 a2 a2", pins);
    team.await_event("Pod", "bare-0", "Misplaced");
    assert_never_evicted(&pool, &["job", "wrapper", "elastic"]);
    let spent =
        [&team.get("Job", "job")["status"]["failed"], &team.get(WRAPPER, "wrapper")["status"]["resettingCount"]];
    assert_eq!(json!(spent), json!([null, null]));
}

#[test]
fn a_task_whose_node_is_deleted_is_relaunched_under_the_same_admission() {
    let pool = Pool::new("deleted", None, "a1=1 a2=2");
    let team = &pool.team;
    team.create(flow("flow"));
    assert_eq!(pool.await_nodes("", 1), ["a1"]);
    team.api.delete("Node", &pool.node("a1"));
    let task = || team.get(FLY, "flow")["status"]["nodeStatus"]["n0"].take();
    await_eq(1, || task()["berth"]["relaunches"].take());
    // As the garbage collector of pods does, a minute later.
    team.api.try_delete("Pod", &team.key("flow-n0-0"), "gracePeriodSeconds=0");
    await_moved(&pool, 1, &["a1".into()]);
    assert_never_evicted(&pool, &["flow"]);
    assert_eq!(json!([task()["attempts"], task()["systemFailures"]]), json!([null, null]));
}
