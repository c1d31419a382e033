//! Ray's autoscaler. The test plays it, and KubeRay.

use serde_json::{Value, json};

use super::{await_counts, pod_of, started, team, uids};
use crate::{
    declared::{RAY_CLUSTER, RAY_JOB, child_of, install, object},
    kit::{With, await_eq, elastic, pods},
};

#[test]
fn a_ray_job_is_charged_for_what_its_autoscaler_makes_of_its_cluster() {
    let team = team("gate-autoscaled", 5);
    [RAY_JOB, RAY_CLUSTER].into_iter().for_each(|kind| install(team.api, kind, None));
    let cluster = json!({
        "enableInTreeAutoscaling": true, "autoscalerOptions": {"resources": {"requests": {"cpu": "1"}}},
        "headGroupSpec": {"template": pods("1", 0)},
        "workerGroupSpecs": [
            {"groupName": "a", "replicas": 1, "template": pods("1", 0)},
            {"groupName": "b", "replicas": 0, "template": pods("1", 0)},
        ],
    });
    let spec = json!({"rayClusterSpec": cluster, "shutdownAfterJobFinishes": true});
    let created = team.create(object(RAY_JOB, "job", &spec).with(elastic()));
    let gates = &created["spec"]["rayClusterSpec"]["workerGroupSpecs"][1]["template"]["spec"]["schedulingGates"];
    assert_eq!(*gates, json!([{"name": "kueue.x-k8s.io/elastic-job"}]));
    await_eq(false, || team.get(RAY_JOB, "job")["spec"]["suspend"].clone());
    team.await_usage("3");

    let job = team.get(RAY_JOB, "job");
    let cluster =
        team.create(child_of(&job, object(RAY_CLUSTER, "cluster", &job["spec"]["rayClusterSpec"]).with(elastic())));
    let groups = &cluster["spec"]["workerGroupSpecs"];
    let add = |group: usize, name: &str| team.create(pod_of(&cluster, &groups[group]["template"], name));
    let scale = |replicas: [u32; 2]| {
        let scaled: Value = [0, 1].map(|i| groups[i].clone().with(json!({"replicas": replicas[i]}))).into();
        team.patch(RAY_CLUSTER, "cluster", json!({"spec": {"workerGroupSpecs": scaled}}));
    };
    let head = team.create(pod_of(&cluster, &cluster["spec"]["headGroupSpec"]["template"], "0-head"));
    add(0, "a0");
    await_counts(&team, [2, 0]);

    scale([3, 0]);
    team.await_slices("1+1+0=WorkloadSliceReplaced 1+3+0=admitted");
    ["a1", "a2"].into_iter().for_each(|name| drop(add(0, name)));
    await_counts(&team, [4, 0]);
    team.await_usage("5");

    // One group can grow only with the quota of the other's pods, once those have stopped.
    scale([1, 2]);
    ["b0", "b1"].into_iter().for_each(|name| drop(add(1, name)));
    team.await_slices("1+1+0=WorkloadSliceReplaced 1+3+0=admitted 1+3+2=waiting");
    await_counts(&team, [4, 2]);
    ["a1", "a2"].into_iter().for_each(|name| team.delete("Pod", name));
    await_eq(["0-head", "a0", "b0", "b1"], || {
        started(&team).iter().map(|pod| pod["metadata"]["name"].clone()).collect::<Vec<_>>()
    });
    team.await_usage("5");
    assert_eq!(uids(&started(&team)[..1]), uids(&[head]));
    assert_eq!(team.get(RAY_JOB, "job")["metadata"]["generation"], job["metadata"]["generation"]);
    assert_eq!(team.get(RAY_CLUSTER, "cluster")["spec"]["suspend"], Value::Null);

    // Larger pods are no growth. The job stops, and begins again with one slice of the size in its own spec.
    team.patch(RAY_JOB, "job", json!({"spec": {"rayClusterSpec": {"headGroupSpec": {"template": pods("2", 0)}}}}));
    await_eq(true, || team.get(RAY_JOB, "job")["spec"]["suspend"].clone());
    team.delete(RAY_CLUSTER, "cluster");
    ["0-head", "a0", "b0", "b1"].into_iter().for_each(|name| drop(team.api.try_delete("Pod", &team.key(name), "")));
    team.await_slices("1+1+0=admitted");
    team.await_usage("4");
}
