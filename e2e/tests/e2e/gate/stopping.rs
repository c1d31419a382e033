//! Quota comes back even if a job's own controller never stops its pods.

use serde_json::json;

use super::{ELASTIC, MPI_JOB, await_counts, pod_of, run_workers, started, team};
use crate::{
    declared::{RAY_CLUSTER, RAY_JOB, child_of, install, object},
    kit::{With, await_eq, condition, job, pods, workload},
};

/// One test, since each of these takes the whole grace period.
#[test]
fn pods_that_nothing_else_stops_are_deleted_after_a_grace_period() {
    let urgent = || workload("urgent", "2").with(json!({"spec": {"priority": 9}}));

    let (left_alone, orphaned) = (team("gate-left-alone", 2), team("gate-orphaned", 2));
    // The garbage collector takes up to 30 s to hear of a new kind, and cannot orphan a Workload before that.
    let gone = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "gone", "uid": "none"}});
    orphaned.create(child_of(&gone, workload("dangling", "1")));
    orphaned.await_states("");
    for team in [&left_alone, &orphaned] {
        team.create(job("a", "2", 0));
        await_counts(team, [1, 0]);
        team.api.try_delete("Job", &team.key("a"), "propagationPolicy=Orphan").ok();
        await_eq(true, || team.list("Workload")[0]["metadata"]["ownerReferences"].is_null());
    }
    orphaned.create(urgent());
    let elastic = team("gate-orphaned-elastic", 4);
    let spec = json!({"elasticBatchReplicaSpecs": {"Worker": {"replicas": 4, "template": pods("1", 0)}}});
    elastic.create(object(ELASTIC, "a", &spec));
    await_counts(&elastic, [4, 0]);
    elastic.api.try_delete(ELASTIC, &elastic.key("a"), "propagationPolicy=Orphan").ok();

    let ended = team("gate-ended", 2);
    run_workers(&ended, MPI_JOB, 2);
    ended.patch(MPI_JOB, "job", json!({"status": {"conditions": [{"type": "Succeeded", "status": "True"}]}}));

    // KubeRay ignores the suspend flag of a RayJob that waits for its submission.
    let deaf = team("gate-deaf", 2);
    [RAY_JOB, RAY_CLUSTER].into_iter().for_each(|kind| install(deaf.api, kind, None));
    let spec =
        json!({"rayClusterSpec": {"headGroupSpec": {"template": pods("1", 0)}}, "shutdownAfterJobFinishes": true});
    deaf.create(object(RAY_JOB, "ray", &spec));
    await_eq(false, || deaf.get(RAY_JOB, "ray")["spec"]["suspend"].clone());
    let parent = deaf.patch(RAY_JOB, "ray", json!({"status": {"jobDeploymentStatus": "Waiting"}}));
    let cluster = deaf.create(child_of(&parent, object(RAY_CLUSTER, "child", &parent["spec"]["rayClusterSpec"])));
    let head = || pod_of(&cluster, &cluster["spec"]["headGroupSpec"]["template"], "head");
    deaf.create(head());
    await_counts(&deaf, [1, 0]);
    deaf.create(urgent());
    deaf.await_states("ray=evicted urgent=waiting");
    assert_eq!([&deaf, &ended].map(|team| started(team).len()), [1, 2]);

    ended.await_states("job=finished");
    assert_eq!(condition(&ended.workload("job"), "Finished")["reason"], "Succeeded");
    ended.await_event("Pod", "w0", "Stopped");
    await_eq(true, || orphaned.states().ends_with("=finished urgent=admitted"));
    deaf.await_states("ray=waiting urgent=admitted");
    assert_eq!([&ended, &orphaned, &deaf, &left_alone].map(|team| started(team).len()), [0, 0, 0, 1]);
    assert_eq!(started(&elastic).len(), 4);
    elastic.await_usage("4");

    await_eq(true, || deaf.get(RAY_CLUSTER, "child")["spec"]["suspend"].clone());
    await_eq(0, || deaf.list("Pod").len());
    deaf.create(head());
    deaf.await_states("ray=waiting urgent=admitted");
    await_counts(&deaf, [0, 1]);
    deaf.delete("Workload", "urgent");
    await_eq(false, || deaf.get(RAY_CLUSTER, "child")["spec"]["suspend"].clone());
    await_counts(&deaf, [1, 0]);
}

#[test]
fn the_job_that_cleans_up_after_a_deleted_cluster_runs_whether_or_not_that_was_admitted() {
    for (name, cpu, states) in
        [("gate-clean-admitted", "2", "ray=admitted"), ("gate-clean-waiting", "9", "ray=waiting")]
    {
        let team = team(name, 2);
        [RAY_JOB, RAY_CLUSTER].into_iter().for_each(|kind| install(team.api, kind, None));
        let cluster = json!({"headGroupSpec": {"template": pods(cpu, 0)}});
        let parent =
            team.create(object(RAY_JOB, "ray", &json!({"rayClusterSpec": cluster, "shutdownAfterJobFinishes": true})));
        team.await_states(states);
        let held = json!({"metadata": {"finalizers": ["example.com/clean-up"]}});
        let cluster = team.create(child_of(&parent, object(RAY_CLUSTER, "child", &cluster).with(held)));
        team.delete(RAY_CLUSTER, "child");
        let clean_up = job("clean-up", "1", 1).with(json!({"metadata": {"labels": null}}));
        team.create(child_of(&cluster, clean_up));
        await_eq("True", || condition(&team.get("Job", "clean-up"), "Complete")["status"].clone());
        assert_eq!(team.list("Pod")[0]["metadata"]["labels"]["kueue.x-k8s.io/cluster-queue-name"], name);
    }
}
