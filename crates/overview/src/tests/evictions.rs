//! What is said of work that was evicted, or has failed.

use berth_api::kueue::{Admission, ClusterQueueSpec, Eviction, PreemptedBy, PreemptionReason};

use super::*;

fn preempt(workload: &mut Workload, reason: PreemptionReason) {
    let by = PreemptedBy { uid: "Workload-urgent".into(), name: None, cluster_queue: "a".into(), reason };
    workload.preempt(by, "Preempted", now());
}

/// A full queue.
fn site() -> Site {
    Site::new().gpus("a", 8).running("a/urgent", 8)
}

#[test]
fn a_move_and_a_loss_of_nodes_are_told_at_each_stage() {
    let moved: fn(&mut Workload) = |workload| preempt(workload, PreemptionReason::Defragmentation);
    let lost: fn(&mut Workload) =
        |workload| workload.evict(&Eviction::new("NodeFailures", "Node n1 has failed"), now());
    let urgent = "job/urgent (submitted by ada)";
    let cases = [
        (
            moved,
            Cause::Moved,
            format!("moved off its nodes to make room for {urgent}"),
            "Earlier it was moved to make room",
        ),
        (lost, Cause::NodesLost, "evicted for lost nodes".to_owned(), "It has been evicted for lost nodes 1 time"),
    ];
    for (evict, cause, fate, past) in cases {
        let why = |workload: &Workload| site().job("a/it", 1, &json!({"status": workload.status})).why("a/it");
        let admit =
            |workload: &mut Workload| workload.reserve(Admission::default(), &ClusterQueueSpec::default(), now());
        let mut workload = Workload::default();
        admit(&mut workload);
        evict(&mut workload);
        let Row { cause: stopping, reason, .. } = why(&workload).row;
        assert_eq!((stopping, reason), (Some(cause), format!("It is being {fate}")));
        workload.release(now());
        let Row { cause: waiting, reason, .. } = why(&workload).row;
        assert_eq!((waiting, reason), (Some(cause), format!("It was {fate}, and waits again")));
        admit(&mut workload);
        assert!(why(&workload).details.iter().any(|detail| detail.starts_with(past)), "{:?}", why(&workload));
    }
}

#[test]
fn a_failed_wrapper_gives_its_cause() {
    let unhealthy = json!({"type": "Unhealthy", "status": "True", "reason": "FoundFailedPods", "message": "Pod p has failed", "lastTransitionTime": now()});
    let status = json!({"phase": "Failed", "resettingCount": 3, "conditions": [unhealthy]});
    let site = site().put("AppWrapper", "a/it", &json!({"status": status}));
    let why = Model::new(&site.0, now()).why("AppWrapper", &Key::new("a", "it")).unwrap();
    assert_eq!((why.row.state, why.row.reason.as_str()), (State::Failed, "FoundFailedPods: Pod p has failed"));
    assert_eq!(why.details, ["It had started over 3 times"]);
}

fn owned_by(kind: &str, name: &str) -> Value {
    json!([{"apiVersion": "v1", "kind": kind, "name": name, "uid": format!("{kind}-{name}"), "controller": true}])
}

fn stopped(pod: &str) -> Value {
    let about = json!({"namespace": "a", "name": pod, "uid": format!("Pod-{pod}")});
    json!({"involvedObject": about, "reason": "Stopped", "action": "PreemptPod", "message": "Preempted for another"})
}

#[test]
fn a_bare_pod_is_known_to_have_been_preempted_after_it_has_gone() {
    let mut evicted = Workload::default();
    preempt(&mut evicted, PreemptionReason::InClusterQueue);
    let workload = json!({"metadata": {"ownerReferences": owned_by("Pod", "it")}, "status": evicted.status});
    let pod = |phase| json!({"metadata": {"deletionTimestamp": now()}, "status": {"phase": phase}});
    let with_workload = || site().put("Workload", "a/pod-it", &workload);
    let by_urgent = "preempted by job/urgent (submitted by ada)";
    let cases = [
        (with_workload().pod("a/it", 1, &pod("Running")), State::Stopping, format!("It is being {by_urgent}")),
        (with_workload().pod("a/it", 1, &pod("Succeeded")), State::Failed, format!("It was {by_urgent}")),
        (with_workload(), State::Failed, format!("It was {by_urgent}")),
        (site().put("Event", "a/it.1", &stopped("it")), State::Failed, "It was preempted".to_owned()),
    ];
    for (site, state, reason) in cases {
        let row = Model::new(&site.0, now()).why("Pod", &Key::new("a", "it")).unwrap().row;
        assert_eq!((row.state, row.cause, row.reason), (state, Some(Cause::Preempted), reason));
    }
}

#[test]
fn a_deployments_new_pod_is_said_to_replace_one_that_was_preempted() {
    let metadata =
        json!({"labels": {"pod-template-hash": "5d8"}, "ownerReferences": owned_by("ReplicaSet", "web-5d8")});
    let template = json!({"spec": {"containers": [{"resources": {"requests": {GPU: 1}}}]}});
    let workload = json!({
        "metadata": {"ownerReferences": owned_by("Pod", "web-5d8-newer")},
        "spec": {"queueName": "main", "podSets": [{"template": template}]},
    });
    let site = site().put("Deployment", "a/web", &json!({})).pod("a/web-5d8-newer", 1, &json!({"metadata": metadata}));
    let site = site.put("Event", "a/web.1", &stopped("web-5d8-older")).put("Workload", "a/pod-web", &workload);
    for (kind, name) in [("Deployment", "web"), ("Pod", "web-5d8-older"), ("Pod", "web-5d8-newer")] {
        let why = Model::new(&site.0, now()).why(kind, &Key::new("a", name)).unwrap();
        let reason = "Its pod web-5d8-older was preempted and deleted, and the replacement waits";
        assert_eq!((why.row.cause, why.row.reason.as_str()), (Some(Cause::Preempted), reason));
        assert!(why.details[0].starts_with("It needs 1 GPU"), "{why:?}");
    }
}
