//! A Job that is resized as it runs.

use berth_e2e::{Run, berth_binary};
use serde_json::{Value, json};

use super::{GPU, assert_nothing_evicted, foreign_pod, gpu_job, priority, running, site, team};
use crate::kit::{With, await_eq, condition, elastic, metric, sized};

#[test]
fn a_job_grows_and_shrinks_and_its_pods_stay_where_they_are() {
    let (site, name) = (site(), "slices");
    let (_nodes, team) = (site.pool(name, 3), team(&site.api, &[name], 24));
    let job = gpu_job("train", 4).with(elastic()).with(sized(2));
    let annotated =
        |key: &str, value: &str| json!({"metadata": {"annotations": {format!("kueue.x-k8s.io/{key}"): value}}});
    let racked = json!({"spec": {"template": annotated("podset-required-topology", "rack")}});
    for other in [annotated("job-min-parallelism", "1"), racked] {
        assert!(team.dry_run(job.clone().with(other)).refusal().contains("elastic-job]: cannot go with"));
    }
    team.create(foreign_pod("foreign", 8, "slices-2"));
    site.await_gpus("free", name, 16);
    team.create(job);
    let await_pods = |count| await_eq(count, || running(&team).get("train").map_or(0, Vec::len));
    let uids = || team.list("Pod").iter().map(|pod| pod["metadata"]["uid"].clone()).collect::<Vec<Value>>();
    await_pods(2);
    let first = uids();
    let refusal = team.api.try_patch("Job", &team.key("train"), &annotated("elastic-job", "false")).refusal();
    assert!(refusal.contains("cannot change once the job is queued"), "{refusal}");

    team.patch("Job", "train", sized(3));
    await_pods(3);
    team.await_slices("2=WorkloadSliceReplaced 3=admitted");
    site.await_gpus("free", name, 4);

    // It has the quota for five pods, and not the nodes.
    team.patch("Job", "train", sized(5));
    team.await_slices("2=WorkloadSliceReplaced 3=admitted 5=waiting");
    let mut why = site.cluster.command(berth_binary().unwrap());
    why.env("KUBECONFIG", site.cluster.kubeconfig()).args(["why", "job/train", "-n", name, "-o", "json"]);
    let why: Value = serde_json::from_str(&why.run().unwrap().stdout).unwrap();
    assert_eq!(json!([why["state"], why["cause"], why["requests"][GPU]]), json!(["Running", "NoRoomOnNodes", 20.0]));
    let admitted = |it: &Value| it["spec"]["podSets"][0]["count"] == 3;
    let readiness = || condition(&team.list("Workload").into_iter().find(admitted).unwrap(), "PodsReady");
    await_eq("True", || readiness()["status"].clone());
    team.delete("Pod", "foreign");
    await_pods(5);
    site.await_gpus("free", name, 4);

    team.patch("Job", "train", sized(7));
    team.await_slices("2=WorkloadSliceReplaced 3=WorkloadSliceReplaced 5=admitted 7=waiting");
    team.patch("Job", "train", sized(2));
    team.await_slices("2=WorkloadSliceReplaced 2=admitted 3=WorkloadSliceReplaced 7=OutOfSync");
    site.await_gpus("free", name, 16);
    await_eq(first[1..].to_vec(), uids);
    assert_nothing_evicted(&team);
    let replaced = metric(&site.manager, "kueue_replaced_workload_slices_total", &["cluster_queue=\"slices\""]);
    assert_eq!(replaced.to_string(), "2");

    // After an eviction it comes back whole, at the size that it has by then.
    team.create(gpu_job("urgent", 8).with(sized(3)).with(priority(team.api, 5)));
    await_eq(3, || running(&team).get("urgent").map_or(0, Vec::len));
    team.patch("Job", "train", sized(4));
    team.delete("Job", "urgent");
    await_pods(4);
    team.await_slices("2=WorkloadSliceReplaced 3=WorkloadSliceReplaced 4=admitted 7=OutOfSync");
    team.delete("Job", "train");
    team.await_slices("");
}
