//! Faults that Flyte's users have met, and objects that are wrong.

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use super::{
    FLY, FOREVER, await_end, await_running, berth, call, field, in_queue, live_pods, map, of_nodes, plant, site, task,
    workflow,
};
use crate::kit::{Team, With, await_eq, metric};

#[test]
fn a_workflow_that_outgrows_its_object_fails_and_leaves_nothing_running() {
    let site = site();
    let team = Team::without_queues(&site.api, "large");
    let a_day = field(9, field(3, field(1, [8, 0x80, 0xa3, 5])));
    // The first is refused by the API server, and the second by etcd.
    for (name, gates, sign) in [("server", 9500, "Request entity too large"), ("etcd", 4500, "etcdserver")] {
        let nodes = (0..gates).flat_map(|gate| field(1, [field(1, format!("{gate:0200}")), a_day.clone()].concat()));
        plant(&site.store, &team, name, "n0/data/0/futures.pb", &nodes.collect::<Vec<_>>());
        team.create(of_nodes(name, json!({"n0": task("true"), "n1": task(FOREVER)})));
        let object = await_end(&team, name, "Failed WorkflowTooLarge");
        assert!(object["status"]["message"].as_str().unwrap().contains(sign), "{}", object["status"]);
    }
    let version = || team.get(FLY, "server")["metadata"]["resourceVersion"].clone();
    let before = version();
    team.create(of_nodes("next", json!({"n0": task("true")})));
    await_end(&team, "next", "Success");
    assert_eq!(version(), before);
    site.manager.ensure_within_rights().unwrap();
}

#[test]
fn no_pod_or_quota_outlives_a_failed_sub_workflow_or_an_aborted_map() {
    let site = site();
    let team = Team::new(&site.api, "outlive", "300m", json!({}));
    let inner = json!({"nodes": {"long": task(FOREVER), "bad": task("sleep 1")}});
    plant(
        &site.store,
        &team,
        "sub",
        "n0/data/0/bad/0/error.pb",
        &field(1, [field(1, "Boom"), field(2, "no")].concat()),
    );
    team.create(
        workflow("sub", json!({"spec": {"nodes": {"n0": call("s")}}, "subWorkflows": {"s": inner}})).with(in_queue()),
    );
    assert_eq!(await_end(&team, "sub", "Failed Boom")["status"]["message"], "node n0/bad: no");
    assert_eq!(team.states(), "sub=finished sub=finished");

    team.create(of_nodes("wide", json!({"n0": map(FOREVER, 50)})).with(in_queue()));
    assert_eq!(await_running(&team, 30)[0]["metadata"]["finalizers"], json!(["flyte.org/finalizer-k8s"]));
    assert_eq!(berth(site.cluster, &team, &["abort", "wide", "--wait"]).unwrap(), "wide is aborted\n");
    assert_eq!((team.get(FLY, "wide"), team.list("Pod").len()), (Value::Null, 1));
    assert_eq!(team.states(), "sub=finished sub=finished");
    await_eq(0, || team.cluster_queue()["status"]["reservingWorkloads"].clone());
    site.manager.ensure_within_rights().unwrap();
}

#[test]
fn an_abort_takes_a_dynamic_tasks_pending_pods_and_queue_entries_with_it() {
    let site = site();
    let team = Team::autoscaled(&site.api, "pending", "10m");
    // Of the two children one waits for quota, and the other for a node that there is not.
    let id = field(1, field(4, "child"));
    let child = [id.clone(), field(2, "container"), field(3, field(12, "nowhere")), field(6, field(1, "any"))].concat();
    let [a, b] = ["dn0", "dn1"].map(|node| field(1, [field(1, node), field(6, &id)].concat()));
    let futures = [a, b, field(4, child)].concat();
    plant(&site.store, &team, "dyn", "n0/data/0/futures.pb", &futures);
    let spec = json!({"nodeSelector": {"pool": "later"}, "containers": [{"name": "default", "image": "none"}]});
    team.create(json!({"kind": "PodTemplate", "metadata": {"name": "nowhere"}, "template": {"spec": spec}}));
    team.create(of_nodes("dyn", json!({"n0": task("true")})).with(in_queue()));
    team.await_states("dyn=admitted dyn=finished dyn=waiting");
    await_eq(true, || {
        let tree = berth(site.cluster, &team, &["get", "dyn"]).unwrap();
        tree.contains("nodes are available") && tree.contains("Waiting for quota: ")
    });

    team.delete(FLY, "dyn");
    await_eq(Value::Null, || team.get(FLY, "dyn"));
    assert_eq!((live_pods(&team), team.list("Workload")), (vec![], vec![]));
    site.api.patch("Node", "a", &json!({"metadata": {"labels": {"pool": "later"}}}));
    team.create(of_nodes("next", json!({"n0": task("true")})).with(in_queue()));
    await_end(&team, "next", "Success");
    assert_eq!((live_pods(&team), team.states()), (vec![], "next=finished".into()));
    site.manager.ensure_within_rights().unwrap();
}

#[test]
fn a_sub_workflow_follows_its_own_failure_policy() {
    let site = site();
    let team = Team::without_queues(&site.api, "policy");
    let nodes = json!({"a": task("true"), "b": task("sleep 2"), "c": task("sleep 2"), "d": task("sleep 2")});
    let inner = json!({"nodes": nodes, "onFailurePolicy": "FAIL_AFTER_EXECUTABLE_NODES_COMPLETE"});
    plant(&site.store, &team, "w", "n0/data/0/a/0/error.pb", &field(1, field(1, "Boom")));
    team.create(workflow("w", json!({"spec": {"nodes": {"n0": call("s")}}, "subWorkflows": {"s": inner}})));
    let status = &await_end(&team, "w", "Failed Boom")["status"]["nodeStatus"]["n0"];
    assert_eq!(["a", "b", "c", "d"].map(|id| &status["subNodeStatus"][id]["phase"]), [6, 5, 5, 5]);
}

#[test]
fn a_map_that_fills_the_parallelism_hides_no_finished_task() {
    let site = site();
    let team = Team::without_queues(&site.api, "hidden");
    let nodes = json!({"a": task("sleep 1"), "m": map(FOREVER, 30)});
    team.create(of_nodes("w", nodes).with(json!({"executionConfig": {"MaxParallelism": 25}})));
    await_eq(5, || team.get(FLY, "w")["status"]["nodeStatus"]["a"]["phase"].clone());
    await_eq(25, || team.get(FLY, "w")["status"]["nodeStatus"]["m"]["berth"]["slots"].clone());
    assert_eq!(await_running(&team, 25).len(), 25);
    assert!(metric(&site.manager, "berth_workflows", &["project=\"p\"", "domain=\"d\""]) >= 1.0);
    assert!(metric(&site.manager, "berth_workflow_census_duration_seconds_count", &[]) >= 1.0);
    team.delete(FLY, "w");
}

#[test]
fn items_get_their_tasks_retries_and_a_branchs_child_waits_for_its_own_inputs() {
    let site = site();
    let team = Team::without_queues(&site.api, "details");
    let recoverable = field(1, [field(1, "Flaky"), vec![3 << 3, 1]].concat());
    for (item, attempt) in (0..2).flat_map(|item| (0..20).map(move |attempt| (item, attempt))) {
        plant(&site.store, &team, "items", &format!("n0/data/0/{item}/{attempt}/error.pb"), &recoverable);
    }
    let items = map("true", 2).with(json!({"array": {"MinSuccessRatio": 0.5}}));
    let retries = json!({"tasks": {"true": {"metadata": {"retries": {"retries": 11}}}}});
    team.create(of_nodes("items", json!({"n0": items})).with(retries));

    let one = json!({"primitive": {"integer": "1"}});
    let case = json!({"condition": {"comparison": {"leftValue": one, "rightValue": one}}, "then": "n1-n0"});
    let from_gate = json!({"inputBindings": [{"var": "x", "binding": {"promise": {"nodeId": "n0", "var": "o0"}}}]});
    let signal = json!({"signalId": "x", "type": {"simple": "INTEGER"}, "outputVariableName": "o0"});
    team.create(of_nodes(
        "branch",
        json!({
            "n0": {"kind": "gate", "gate": {"kind": "signal", "signal": signal}},
            "n1": {"kind": "branch", "branch": {"if": case}},
            "n1-n0": task("sleep {{.inputs.x}}").with(from_gate),
        }),
    ));
    await_eq("n1-n0", || team.get(FLY, "branch")["status"]["nodeStatus"]["n1"]["branchStatus"]["finalNodeId"].clone());
    assert_eq!(team.get(FLY, "branch")["status"]["nodeStatus"]["n1-n0"], Value::Null);
    let signal = |id, value| berth(site.cluster, &team, &["signal", "branch", id, value]);
    assert!(signal("x", "soon").unwrap_err().contains("signal x: \"soon\" is not of type integer"));
    assert!(signal("y", "0").unwrap_err().contains("branch has no signal y; it has [\"x\"]"));
    signal("x", "0").unwrap();
    await_end(&team, "branch", "Success");
    assert_eq!(team.get("Pod", "branch-n1-0-n1-n0-0")["spec"]["containers"][0]["command"][2], "sleep 0");

    await_end(&team, "items", "Failed RetriesExhausted|Flaky");
    assert_eq!(team.list("Pod").len(), 2 * 12 + 1);
}

#[test]
fn a_wrong_or_hostile_object_fails_with_its_cause_and_disturbs_no_other() {
    let site = site();
    let team = Team::without_queues(&site.api, "wrong");
    let secret = site.store.join("secret.pb");
    fs::write(&secret, "").unwrap();
    let link = plant(&site.store, &team, "link", "n0/data/0/outputs.pb", b"");
    fs::remove_file(&link).and_then(|()| symlink(&secret, &link)).unwrap();
    let folder = plant(&site.store, &team, "folder", "n0", b"");
    fs::remove_file(&folder).and_then(|()| symlink(&site.store, &folder)).unwrap();

    let outside = format!("file://{}/wrong/../secret.pb", site.store.display());
    let cases = [
        ("shape", json!({"spec": {"nodes": [1]}}), "BadSpecification", "spec.nodes: invalid type"),
        (
            "cycle",
            json!({"spec": {"edges": {"upstream": {"n0": ["n0"]}}}}),
            "BadSpecification",
            "n0 is part of a cycle",
        ),
        ("status", json!({"status": "done"}), "BadStatus", "invalid type"),
        ("dask", json!({"tasks": {"true": {"type": "dask"}}}), "UnsupportedTaskType", "of type \"dask\""),
        ("image", json!({"tasks": {"true": {"container": {"image": null}}}}), "BadTaskFormat", "image: Required value"),
        ("uri", json!({"offloadedInputs": outside}), "StorageRefused", "outside this namespace's part"),
        ("link", json!({}), "StorageRefused", "symbolic link"),
        ("folder", json!({}), "StorageRefused", "symbolic link"),
    ];
    for (name, fault, ..) in &cases {
        team.create(of_nodes(name, json!({"n0": task("true")})).with(fault.clone()));
    }
    // It is run as if it said nothing of where its data is, and it loses Flyte's older finalizer too.
    let forged = json!({"status": {"dataDir": site.store}, "metadata": {"finalizers": ["flyte-finalizer"]}});
    team.create(of_nodes("fine", json!({"n0": task("true")})).with(forged));
    for (name, _, code, cause) in cases {
        let message = await_end(&team, name, &format!("Failed {code}"))["status"]["message"].take();
        assert!(message.as_str().unwrap().contains(cause), "{name}: {message}");
    }
    await_end(&team, "fine", "Success");
    assert!(!site.store.join("data").exists() && !site.store.join("n0").exists());
    let table = site.cluster.kubectl(&["get", "fly", "fine", "--namespace=wrong", "--no-headers"]).unwrap().stdout;
    assert_eq!(table.split_whitespace().take(3).collect::<Vec<_>>(), ["fine", "Success", "1/1"]);
}
