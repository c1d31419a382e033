//! LeaderWorkerSets, whose StatefulSets have their real controller, and the kinds in a wrapper.

use serde_json::{Value, json};

use super::{LEADER_WORKER_SET as SET, TRAIN_JOB, await_pods, await_why, pod_sets};
use crate::{
    declared::{child_of, install, object},
    kit::{Team, With, await_eq, condition, pods, shared, workload},
};

const WRAPPER: &str = "workload.codeflare.dev/v1beta2/AppWrapper";

fn spec(replicas: u32) -> Value {
    let pods = pods("1", 0).with(json!({"spec": {"restartPolicy": "Always"}}));
    json!({"replicas": replicas, "leaderWorkerTemplate": {"size": 3, "leaderTemplate": pods, "workerTemplate": pods}})
}

/// As the operator makes it: that of the leaders for the set itself, or that of the workers for a leader pod.
fn add_stateful_set(team: &Team, owner: &Value) {
    let (set, name) = (team.get(SET, "llm"), &owner["metadata"]["name"]);
    let (role, replicas, start) = match owner["kind"] == "Pod" {
        true => ("workerTemplate", json!(2), 1),
        false => ("leaderTemplate", set["spec"]["replicas"].clone(), 0),
    };
    let labels = json!({"leaderworkerset.sigs.k8s.io/name": "llm", "of": name});
    let template = set["spec"]["leaderWorkerTemplate"][role].clone().with(json!({"metadata": {"labels": labels}}));
    let spec = json!({
        "replicas": replicas, "ordinals": {"start": start}, "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": labels}, "template": template,
    });
    team.create(child_of(
        owner,
        json!({"kind": "StatefulSet", "metadata": {"name": name, "labels": labels}, "spec": spec}),
    ));
}

#[test]
fn each_replica_of_a_leader_worker_set_is_admitted_and_evicted_by_itself() {
    let (api, cluster) = (&shared().api, shared().cluster);
    install(api, SET, None);
    let team = Team::new(api, "replicas", 4, json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    // It must not take the StatefulSets.
    team.add_default_queue();
    add_stateful_set(&team, &team.create(object(SET, "llm", &spec(1))));
    await_pods(&team, "llm-0");
    assert_eq!(pod_sets(&team.list("Workload")[0]), "leader=1 worker=2");
    add_stateful_set(&team, &team.get("Pod", "llm-0"));
    await_pods(&team, "llm-0 llm-0-1 llm-0-2");
    await_eq("True", || condition(&team.list("Workload")[0], "PodsReady")["status"].clone());

    let scale = |replicas: u32| {
        for kind in [SET, "StatefulSet"] {
            team.patch(kind, "llm", json!({"spec": {"replicas": replicas}}));
        }
    };
    scale(2);
    await_pods(&team, "llm-0 llm-0-1 llm-0-2 -llm-1");
    await_why(cluster, &team, "lws/llm", "Running 1 of 2 replicas");
    let larger = json!({"spec": {"leaderWorkerTemplate": {"size": 4}}});
    assert!(api.try_patch(SET, &team.key("llm"), &larger).refusal().contains("only while replicas is 0"));
    scale(1);
    await_eq(1, || team.list("Workload").len());

    let first = team.list("Workload")[0]["metadata"]["uid"].clone();
    team.create(workload("urgent", "4").with(json!({"spec": {"priority": 9}})));
    await_eq("True", || condition(&team.workload("urgent"), "Admitted")["status"].clone());
    await_pods(&team, "-llm-0");
    team.delete("Workload", "urgent");
    await_pods(&team, "llm-0");
    assert_eq!(team.list("Workload")[0]["metadata"]["uid"], first);
    team.delete(SET, "llm");
    await_eq([0; 2], || ["Pod", "Workload"].map(|kind| team.list(kind).len()));
}

#[test]
fn a_leader_worker_set_and_a_train_job_can_be_wrapped() {
    let api = &shared().api;
    [SET, TRAIN_JOB].iter().for_each(|kind| install(api, kind, None));
    let team = Team::new(api, "wrapped-kinds", 8, json!({}));
    team.add_default_queue();
    let wrap = |name: &str, kind: &str, spec: &Value, declared: Value| {
        let component = object(kind, name, spec).with(json!({"metadata": {"labels": null}}));
        team.create(object(WRAPPER, name, &json!({"components": [{"podSets": declared, "template": component}]})));
        await_eq(1, || team.list(kind).len());
        team.get(kind, name)
    };

    let declare =
        |role, replicas| json!({"path": format!("template.spec.leaderWorkerTemplate.{role}"), "replicas": replicas});
    let set = wrap("llm", SET, &spec(2), json!([declare("leaderTemplate", 2), declare("workerTemplate", 3)]));
    add_stateful_set(&team, &set);
    await_pods(&team, "llm-0 llm-1");
    ["llm-0", "llm-1"].iter().for_each(|leader| add_stateful_set(&team, &team.get("Pod", leader)));
    await_eq("True", || condition(&team.get(WRAPPER, "llm"), "PodsReady")["status"].clone());
    assert_eq!((team.states(), pod_sets(&team.workload("llm"))), ("llm=admitted".into(), "llm-0=2 llm-1=4".into()));

    let trainer = json!({"numNodes": 2, "resourcesPerNode": {"requests": {"cpu": "1"}}});
    let job = wrap("tune", TRAIN_JOB, &json!({"runtimeRef": {"name": "torch"}, "trainer": trainer}), json!([]));
    team.await_usage("8");
    let patch = &job["spec"]["runtimePatches"][0]["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"][0];
    let template = pods("1", 0).with(patch["template"]["spec"]["template"].clone());
    let nodes = json!({"kind": "Job", "metadata": {"name": "tune"}, "spec": {"parallelism": 2, "template": template}});
    team.create(child_of(&job, nodes));
    await_eq("True", || condition(&team.get(WRAPPER, "tune"), "PodsReady")["status"].clone());
    api.try_delete("Job", &team.key("tune"), "propagationPolicy=Background").ok();
    team.patch(TRAIN_JOB, "tune", json!({"status": {"conditions": [{"type": "Complete", "status": "True"}]}}));
    team.await_states("llm=admitted tune=finished");
}
