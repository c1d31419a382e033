//! Tasks under quota, and on sick nodes.

use serde_json::{Value, json};

use super::{FLY, FOREVER, await_end, await_running, in_queue, map, of_nodes, site, task, workflow};
use crate::kit::{Team, With, await_eq, condition, workload};

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

#[test]
fn a_task_starts_only_once_admitted_and_neither_waiting_nor_preemption_spends_anything() {
    let site = site();
    let team = Team::new(&site.api, "queued", "10m", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    let rival = || workload("rival", "10m").with(json!({"spec": {"priority": 9}}));
    team.create(rival());
    team.await_states("rival=admitted");
    let timed = task("true").with(json!({"executionDeadline": "4s", "activeDeadline": "4s"}));
    let spec = json!({"nodes": {"n0": timed, "n1": task(FOREVER)}, "edges": {"upstream": {"n1": ["n0"]}}});
    team.create(workflow("w", json!({"spec": spec})).with(in_queue()));
    let pause = json!({"kind": "gate", "gate": {"kind": "sleep", "sleep": {"duration": "5s"}}});
    team.create(of_nodes("clock", json!({"n0": pause})));
    await_end(&team, "clock", "Success");
    assert_eq!((team.states(), team.list("Pod")), ("rival=admitted w=waiting".into(), vec![]));
    let stated = team.workload("w")["metadata"]["annotations"].take();
    assert_eq!([&stated["berth.dev/submitter"], &stated["berth.dev/active-deadline-seconds"]], ["admin", "4"]);

    team.delete("Workload", "rival");
    await_eq("Running", || team.get("Pod", "w-n1-0")["status"]["phase"].clone());
    team.await_states("w=admitted w=finished");
    let first = team.get("Pod", "w-n1-0");
    let admitted = first["metadata"]["annotations"]["kueue.x-k8s.io/workload"].as_str().unwrap();
    await_eq("True", || condition(&team.get("Workload", admitted), "PodsReady")["status"].clone());
    for run in 1..=4 {
        team.create(rival());
        team.await_states("rival=admitted w=finished w=waiting");
        await_running(&team, 0);
        team.delete("Workload", "rival");
        assert_eq!(name(&await_running(&team, 1)[0]), format!("w-n1-{run}"));
    }
    await_eq(4, || team.get(FLY, "w")["status"]["nodeStatus"]["n1"]["berth"]["relaunches"].clone());
    let status = &team.get(FLY, "w")["status"]["nodeStatus"]["n1"];
    assert!(status["attempts"].is_null() && status["systemFailures"].is_null(), "{status}");

    // A pod that someone else deletes does spend a retry, and the next attempt has a Workload of its own.
    team.delete("Pod", "w-n1-4");
    await_eq(1, || team.get(FLY, "w")["status"]["nodeStatus"]["n1"]["systemFailures"].clone());
    team.await_states("w=admitted w=finished w=finished");

    // Nor does quota stay held for a workflow that is removed by force.
    team.delete(FLY, "w");
    site.api.try_patch(FLY, "queued/w", &json!({"metadata": {"finalizers": null}}));
    await_eq(0, || team.cluster_queue()["status"]["reservingWorkloads"].clone());
    site.manager.ensure_within_rights().unwrap();
}

#[test]
fn a_task_has_only_the_priority_classes_that_its_workflows_submitter_may_use() {
    let (api, policies) = (&site().api, "berth.dev/v1alpha1/QueuePolicy");
    let team = Team::new(api, "task-classes", 1, json!({}));
    for class in ["open-to-admins", "closed"] {
        api.create(&json!({"kind": "WorkloadPriorityClass", "metadata": {"name": class}, "value": 1}));
    }
    let rules = json!([{"name": "open-to-admins", "groups": ["system:masters"]}, {"name": "closed", "users": ["ada"]}]);
    let policy = json!({"apiVersion": "berth.dev/v1alpha1", "kind": "QueuePolicy", "metadata": {"name": team.name}});
    api.create(&policy.with(json!({"spec": {"clusterQueues": [team.name], "priorityClasses": rules}})));
    await_eq("Ready", || condition(&api.get(policies, &team.name), "Active")["reason"].clone());

    for class in ["open-to-admins", "closed"] {
        let metadata = json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": class}}});
        let tasks = json!({"tasks": {"true": {"metadata": metadata}}});
        team.create(of_nodes(class, json!({"n0": task("true")})).with(tasks).with(in_queue()));
    }
    await_end(&team, "open-to-admins", "Success");
    await_eq("Failed", || team.get(FLY, "closed")["status"]["berth"]["state"].clone());
    let status = team.get(FLY, "closed")["status"].to_string();
    assert!(status.contains("QueuePolicy task-classes does not let"), "{status}");
}

#[test]
fn a_task_leaves_a_sick_node_without_spending_a_retry() {
    let site = site();
    let team = Team::without_queues(&site.api, "sick");
    let on_gpu = task(FOREVER).with(json!({"resources": {"limits": {"nvidia.com/gpu": "1"}}}));
    team.create(of_nodes("w", json!({"n0": on_gpu})));
    let node = await_running(&team, 1)[0]["spec"]["nodeName"].take();
    let verdict = json!({"metadata": {"labels": {"autopilot.ibm.com/gpuhealth": "EVICT"}}});
    site.api.patch("Node", node.as_str().unwrap(), &verdict);
    await_eq("Running", || team.get("Pod", "w-n0-1")["status"]["phase"].clone());
    assert_ne!(await_running(&team, 1)[0]["spec"]["nodeName"], node);
    let status = &team.get(FLY, "w")["status"]["nodeStatus"]["n0"];
    assert!(status["berth"]["relaunches"] == 1 && status["attempts"].is_null(), "{status}");
    team.delete(FLY, "w");
}

#[test]
fn the_object_is_written_at_most_twice_for_a_task_and_far_less_for_a_map() {
    let site = site();
    let team = Team::new(&site.api, "writes", "100m", json!({}));
    let nodes = json!({"a": task("sleep 1"), "b": task("sleep 1"), "c": task("sleep 1")});
    let chain = json!({"spec": {"nodes": nodes, "connections": {"a": ["b"], "b": ["c"]}}});
    for (object, most) in [(workflow("chain", chain), 2 * 3), (of_nodes("wide", json!({"n0": map("true", 60)})), 20)] {
        let created = team.create(object.with(in_queue()));
        // With no status subresource, every write is a generation.
        let writes = await_end(&team, name(&created), "Success")["metadata"]["generation"].as_u64().unwrap() - 1;
        assert!(writes <= most, "{}: {writes} writes", name(&created));
    }
    assert_eq!((team.list("Pod").len(), team.list("Workload").len()), (63, 63));
}
