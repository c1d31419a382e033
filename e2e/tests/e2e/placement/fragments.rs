//! Free GPUs are of no use to a job unless they are together.

use jiff::Timestamp;
use serde_json::json;

use super::{
    KEEP_NODES_AFTER, assert_nothing_evicted, await_reason, await_running, evictions, foreign_pod, gpu_job, gpu_pod,
    gpu_pods, gpu_wrapper, node_of, run, running, site, team,
};
use crate::{
    appwrapper::await_summary,
    kit::{With, await_eq, condition},
};

#[test]
fn notebooks_share_a_node_and_leave_the_others_whole_for_large_jobs() {
    let (_nodes, team) = (site().pool("notebooks", 4), team(&site().api, &["notebooks"], 64));
    let notebooks = ["n1", "n2", "n3", "n4"];
    for name in notebooks {
        team.create(gpu_pod(name, 1));
    }
    let shared = node_of(&team, "n1");
    assert_eq!(notebooks.map(|name| node_of(&team, name)), [shared.as_str(); 4]);
    for large in [gpu_pod("bare", 8), gpu_wrapper("wrapped", 8), gpu_job("job", 8)] {
        team.create(large);
    }
    await_running(&team, "bare job n1 n2 n3 n4 wrapped");

    // These have the quota, and are neither started nor harmed while no node has room.
    team.create(gpu_pod("late-bare", 8));
    await_reason(&team, "late-bare", "NoRoomOnNodes");
    team.create(gpu_wrapper("late-wrapped", 8));
    await_reason(&team, "late-wrapped", "NoRoomOnNodes");
    notebooks.into_iter().for_each(|name| team.delete("Pod", name));
    assert_eq!(node_of(&team, "late-bare"), shared);
    team.delete("Job", "job");
    await_running(&team, "bare late-bare late-wrapped wrapped");
    await_summary(&team, "late-wrapped", "Running");
    assert_nothing_evicted(&team);
}

#[test]
fn pods_of_no_queue_count_and_a_job_takes_the_flavor_that_has_a_whole_node() {
    let _nodes = [site().pool("broken", 2), site().pool("idle", 1)];
    let team = team(&site().api, &["broken", "idle"], 16);
    team.create(foreign_pod("x", 1, "broken-0"));
    team.create(foreign_pod("y", 1, "broken-1"));
    for (state, gpus) in [("usable", 16), ("free", 14), ("stranded", 14), ("most_free_on_a_node", 7)] {
        site().await_gpus(state, "broken", gpus);
    }
    assert_eq!(run(&team, gpu_job("first", 8)), "idle-0");

    team.create(gpu_job("second", 8));
    await_reason(&team, "second", "NoRoomOnNodes");
    team.patch("Pod", "y", json!({"status": {"phase": "Succeeded"}}));
    assert_eq!(node_of(&team, "second"), "broken-1");
    site().await_gpus("stranded", "broken", 7);
    assert_nothing_evicted(&team);
}

#[test]
fn a_node_is_kept_for_a_large_job_that_has_waited_long() {
    let (_nodes, team) = (site().pool("kept", 2), team(&site().api, &["kept"], 64));
    let nodes = ["a", "b", "c", "d"].map(|name| run(&team, gpu_job(name, 4)));
    assert_eq!([&nodes[0], &nodes[2]], [&nodes[1], &nodes[3]]);
    team.create(gpu_job("large", 8));
    await_reason(&team, "large", "NoRoomOnNodes");
    let overdue = Timestamp::now() + KEEP_NODES_AFTER;
    await_eq(true, || Timestamp::now() > overdue);

    ["a", "c"].into_iter().for_each(|name| team.delete("Job", name));
    let open = run(&team, gpu_job("small", 4));
    team.create(gpu_job("smaller", 1));
    await_reason(&team, "smaller", "NodesKept");
    let (last, stays) = if open == nodes[0] { ("d", "b") } else { ("b", "d") };
    team.delete("Job", last);
    await_running(&team, &format!("{stays} large small"));
    assert_nothing_evicted(&team);
}

#[test]
fn movable_work_is_moved_once_to_clear_a_node() {
    let (_nodes, team) = (site().pool("moves", 2), team(&site().api, &["moves"], 64));
    let cleared = run(&team, gpu_job("filler", 6));
    let movable = gpu_job("movable", 2).with(json!({"metadata": {"labels": {"berth.dev/movable": "true"}}}));
    assert_eq!(run(&team, movable), cleared);
    let other = run(&team, gpu_job("fixed", 1));
    team.delete("Job", "filler");

    assert_eq!(run(&team, gpu_job("large", 8)), cleared);
    await_running(&team, "fixed large movable");
    assert_eq!(running(&team)["movable"], [other]);
    assert_eq!(evictions(&team), ["movable:Preempted"]);
    let said = condition(&team.workload("movable"), "Preempted")["message"].to_string();
    assert!(said.contains("due to defragmentation"), "{said}");
}

#[test]
fn a_job_is_given_only_a_node_that_its_volume_can_be_used_from() {
    let (_nodes, team) = (site().pool("volumes", 2), team(&site().api, &["volumes"], 64));
    team.create(foreign_pod("x", 8, "volumes-0"));
    team.create(foreign_pod("y", 8, "volumes-1"));
    site().await_gpus("free", "volumes", 0);
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let template = gpu_pods("reader", 8).with(json!({"spec": {"volumes": volumes}}));
    team.create(gpu_job("reader", 8).with(json!({"spec": {"template": template}})));
    await_reason(&team, "reader", "NoRoomOnNodes");

    // The claim binds while the job waits.
    let (size, modes) = (json!({"storage": "1Gi"}), ["ReadWriteOnce"]);
    let term =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["volumes-1"]}]});
    let affinity = json!({"required": {"nodeSelectorTerms": [term]}});
    let spec = json!({"capacity": size, "accessModes": modes, "local": {"path": "/data"}, "nodeAffinity": affinity});
    team.api.create(&json!({"kind": "PersistentVolume", "metadata": {"name": "volumes"}, "spec": spec}));
    let spec = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": "volumes"});
    team.create(json!({"kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}));
    await_eq(1.0, || crate::kit::metric(&site().manager, "berth_cached_objects", &["\"PersistentVolumeClaim\""]));

    team.delete("Pod", "x");
    site().await_gpus("free", "volumes", 8);
    assert_eq!(team.states(), "reader=waiting");
    team.delete("Pod", "y");
    assert_eq!(node_of(&team, "reader"), "volumes-1");
    assert_nothing_evicted(&team);
}
