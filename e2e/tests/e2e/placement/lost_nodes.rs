//! Nodes that are drained, turn sick, or refuse the pods that they were given.

use serde_json::{Value, json};

use super::{
    assert_nothing_evicted, await_reason, await_running, evictions, foreign_pod, gpu_job, gpu_pods, gpu_wrapper,
    node_of, priority, run, running, site, team,
};
use crate::{
    appwrapper::{await_ready, in_queue, summary},
    kit::{Team, With, await_eq, job},
};

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// As `kubectl drain` does.
fn drain(team: &Team, nodes: &[String]) {
    for node in nodes {
        team.api.patch("Node", node, &json!({"spec": {"unschedulable": true}}));
    }
    for pod in team.list("Pod").iter().filter(|pod| nodes.iter().any(|node| pod["spec"]["nodeName"] == *node)) {
        team.delete("Pod", name_of(pod));
    }
}

#[test]
fn with_a_rack_drained_no_more_is_held_than_is_usable_and_an_urgent_job_runs() {
    let (_nodes, team) = (site().pool("drained", 4), team(&site().api, &["drained"], 32));
    let jobs = [("a", 2), ("b", 1), ("c", 0), ("d", 0)];
    let nodes = jobs.map(|(name, value)| run(&team, gpu_job(name, 8).with(priority(team.api, value))));
    drain(&team, &nodes[2..]);
    team.await_states("a=admitted b=admitted c=waiting d=waiting");
    team.await_event("Workload", name_of(&team.workload("c")), "EvictedDueToNodeFailures");

    assert_eq!(run(&team, gpu_job("urgent", 8).with(priority(team.api, 9))), nodes[1]);
    team.await_states("a=admitted b=waiting c=waiting d=waiting urgent=admitted");
    team.api.patch("Node", &nodes[2], &json!({"spec": {"unschedulable": false}}));
    await_running(&team, "a b urgent");
    assert_eq!(evictions(&team), ["b:Preempted", "c:NodeFailures", "d:NodeFailures"]);
}

#[test]
fn a_wrapper_that_must_leave_a_sick_node_takes_one_from_opportunistic_workers() {
    let (_nodes, team) = (site().pool("sick", 3), team(&site().api, &["sick"], 24));
    let sick = run(&team, gpu_wrapper("train", 8).with(priority(team.api, 9)));
    await_ready(&team, "train");
    let workers = json!({"Worker": {"replicas": 4, "template": gpu_pods("workers", 4)}});
    let elastic = json!({
        "apiVersion": "inference.kubedl.io/v1alpha1", "kind": "ElasticBatchJob", "metadata": {"name": "workers"},
        "spec": {"elasticBatchReplicaSpecs": workers, "schedulingPolicy": {"minAvailable": 1}},
    });
    team.create(elastic.with(in_queue()));
    await_eq(4, || running(&team).get("workers").map_or(0, Vec::len));
    let before = team.list("Pod");

    team.api.patch("Node", &sick, &json!({"metadata": {"labels": {"autopilot.ibm.com/gpuhealth": "EVICT"}}}));
    await_eq(true, || running(&team).get("train").is_some_and(|nodes| !nodes.contains(&sick)));
    await_eq("Running", || summary(&team, "train"));
    let (taken, after) = (node_of(&team, "train"), team.list("Pod"));
    let elsewhere = |pods: &[Value]| -> Vec<Value> {
        let stays = |pod: &&Value| pod["spec"]["nodeName"] != sick && pod["spec"]["nodeName"] != taken;
        pods.iter().filter(stays).map(|pod| pod["metadata"]["uid"].clone()).collect()
    };
    assert_eq!((elsewhere(&before).len(), elsewhere(&after)), (2, elsewhere(&before)));
    assert_eq!(team.workload("train")["status"]["schedulingStats"], Value::Null);
}

/// Two cases, which share their wait of 30 seconds.
#[test]
fn a_pod_that_stays_unschedulable_gets_another_node_or_gives_its_quota_back() {
    let (_nodes, pinned) = (site().pool("refused", 2), team(&site().api, &["refused"], 16));
    // Berth packs the job beside this pod, and does not know that the pod keeps it away.
    let term = json!({"labelSelector": {"matchLabels": {"app": "job"}}, "topologyKey": "kubernetes.io/hostname"});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    pinned.create(foreign_pod("loner", 4, "refused-0").with(json!({"spec": {"affinity": affinity}})));
    site().await_gpus("free", "refused", 12);
    pinned.create(gpu_job("job", 4));

    let (_nodes, unpinned) = (site().pool("robbed", 1), team(&site().api, &["robbed"], 8));
    let held =
        json!({"metadata": {"labels": {"app": "job"}}, "spec": {"schedulingGates": [{"name": "example.com/hold"}]}});
    unpinned.create(job("job", "32", 0).with(json!({"spec": {"template": held}})));
    await_eq(json!([{"name": "example.com/hold"}]), || {
        unpinned.list("Pod").pop().unwrap_or_default()["spec"]["schedulingGates"].clone()
    });
    let pod = unpinned.list("Pod").remove(0);
    unpinned.create(foreign_pod("robber", 1, "robbed-0"));
    unpinned.patch("Pod", name_of(&pod), json!({"spec": {"schedulingGates": null}}));

    assert_eq!(node_of(&pinned, "job"), "refused-1");
    let workload = pinned.workload("job");
    pinned.await_event("Workload", name_of(&workload), "Reassigned");
    assert_eq!(workload["status"]["unhealthyNodes"], Value::Null);
    assert_nothing_evicted(&pinned);
    await_reason(&unpinned, "job", "NoRoomOnNodes");
    assert_eq!(evictions(&unpinned), ["job:NodeFailures"]);
}
