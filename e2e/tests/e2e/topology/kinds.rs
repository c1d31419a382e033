//! Every kind of job, on a flavor that has no Topology.

use serde_json::{Value, json};

use super::{ELASTIC, Pool, elastic, flow, gang, on_gpu, service, site, text, wrapped_pod};
use crate::{
    appwrapper::WRAPPER,
    kit::{With, await_eq, job},
    workflow::FLY,
};

const MOVABLE: &str = "berth.dev/movable";

fn pod(name: &str) -> Value {
    on_gpu(&[]).with(json!({"kind": "Pod", "metadata": job(name, "1", 0)["metadata"]}))
}

#[test]
fn pods_of_every_kind_are_pinned_and_only_what_can_restart_is_movable() {
    let pool = Pool::new("kinds", None, "a1=4 a2=4 a3=4 a4=4 b1=4 b2=4");
    let team = &pool.team;
    let grouped = |rank: &str| {
        let labels = json!({"kueue.x-k8s.io/pod-group-name": "group", "rank": rank});
        let annotations =
            json!({"kueue.x-k8s.io/pod-group-total-count": "2", "kueue.x-k8s.io/pod-group-pod-index-label": "rank"});
        pod(&format!("group-{rank}")).with(json!({"metadata": {"labels": labels, "annotations": annotations}}))
    };
    let restartable = [
        ("Job", gang("job", 2, &[])),
        ("Deployment", service("apps/v1/Deployment", "web", 2)),
        ("StatefulSet", service("apps/v1/StatefulSet", "db", 2)),
        (WRAPPER, wrapped_pod("wrapper")),
        (ELASTIC, elastic("elastic", 3, 2)),
        (FLY, flow("flow")),
    ];
    let movable = |value: Value| json!({"metadata": {"labels": {MOVABLE: value}}});
    for object in restartable.iter().map(|(_, object)| object.clone()).chain([pod("lone"), grouped("1"), grouped("0")])
    {
        team.create(object.with(movable("true".into())));
    }

    // kube-scheduler on its own would spread these 14 pods over all six nodes.
    let mut nodes = pool.await_nodes("", 14);
    nodes.sort();
    nodes.dedup();
    assert_eq!(nodes.len(), 4, "{nodes:?}");
    assert_eq!(team.get("Pod", "group-1")["metadata"]["labels"]["kueue.x-k8s.io/pod-group-pod-index"], "1");
    assert!(team.get("Job", "job")["spec"]["template"]["spec"]["schedulingGates"].is_null());

    let movable_owners = || {
        let workloads = team.list("Workload");
        let labelled = workloads.iter().filter(|workload| workload["metadata"]["labels"][MOVABLE] == "true");
        let owner = |workload: &Value| {
            text(&workload["metadata"]["ownerReferences"][0]["name"]).split('-').next().unwrap().to_owned()
        };
        let mut owners: Vec<_> = labelled.map(owner).collect();
        owners.sort();
        owners.join(" ")
    };
    let (all, uids) = ("db elastic flow job web web wrapper", || {
        pool.running("").iter().map(|pod| pod["metadata"]["uid"].clone()).collect::<Vec<_>>()
    });
    let before = uids();
    assert_eq!(movable_owners(), all);
    for (value, want) in [(Value::Null, ""), ("true".into(), all)] {
        for (kind, object) in &restartable {
            team.patch(kind, text(&object["metadata"]["name"]), movable(value.clone()));
        }
        await_eq(want, movable_owners);
    }
    assert_eq!(uids(), before);
    site().manager.ensure_within_rights().unwrap();
}
