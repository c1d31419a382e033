//! Pods that are deleted, cut off or left running: no work is done twice, and nothing is left behind.

use anyhow::Result;
use berth_e2e::{BUSYBOX, Cluster, Level, Manager, SimulatedNode, SimulatedNodes};
use http::Method;
use serde_json::{Value, json};

use super::{FLY, FOREVER, await_end, await_running, config, in_queue, of_nodes, plant, site, task};
use crate::kit::{Api, Team, With, await_eq, condition};

fn container(name: &str, script: &str) -> Value {
    json!({"name": name, "image": BUSYBOX, "command": ["sh", "-c", script]})
}

/// A node whose pod has this spec, with the primary container `main`.
fn with_pod(spec: &Value) -> Value {
    task("true").with(json!({"podTemplate": {"pod_spec": spec, "primary_container_name": "main"}}))
}

fn names(team: &Team) -> String {
    team.list("Pod").iter().map(|pod| pod["metadata"]["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_task_on_a_node_that_is_cut_off_gives_back_its_quota_and_waits_for_its_pod() {
    let site = site();
    let team = Team::autoscaled(&site.api, "cut-off", "100m");
    site.api.create(&json!({"kind": "Node", "metadata": {"name": "cut-off"}, "spec": {"unschedulable": true}}));
    let spec =
        json!({"nodeName": "cut-off", "terminationGracePeriodSeconds": 1, "containers": [container("main", FOREVER)]});
    for name in ["dies", "evicted", "finishes"] {
        team.create(of_nodes(name, json!({"n0": with_pod(&spec)})).with(in_queue()));
        await_eq(2, || team.get(FLY, name)["status"]["nodeStatus"]["n0"]["phase"].clone());
        team.patch("Pod", &format!("{name}-n0-0"), json!({"status": {"phase": "Running"}}));
    }
    ["dies-n0-0", "finishes-n0-0"].iter().for_each(|pod| team.delete("Pod", pod));
    team.delete("Workload", team.workload("evicted")["metadata"]["name"].as_str().unwrap());
    team.await_states("dies=finished finishes=finished");
    assert_eq!(names(&team), "dies-n0-0 evicted-n0-0 finishes-n0-0");
    let message = team.get(FLY, "dies")["status"]["nodeStatus"]["n0"]["message"].to_string();
    assert!(message.contains("delete that node"), "{message}");

    plant(&site.store, &team, "finishes", "n0/data/0/outputs.pb", b"");
    for pod in ["dies-n0-0", "evicted-n0-0", "finishes-n0-0"] {
        site.api.try_delete("Pod", &team.key(pod), "gracePeriodSeconds=0").ok();
    }
    await_end(&team, "finishes", "Success");
    await_eq("dies-n0-1 evicted-n0-1", || names(&team));
}

#[test]
fn a_sidecar_is_stopped_and_its_pod_is_kept() {
    let site = site();
    let team = Team::new(&site.api, "sidecar", "100m", json!({}));
    let spec = json!({"containers": [container("main", "true"), container("proxy", FOREVER)]});
    team.create(of_nodes("w", json!({"n0": with_pod(&spec)})).with(in_queue()));
    await_eq(1, || team.get("Pod", "w-n0-0")["spec"]["activeDeadlineSeconds"].clone());
    // As a kubelet does.
    site.api.try_patch("Pod", "sidecar/w-n0-0", &json!({"status": {"phase": "Failed", "reason": "DeadlineExceeded"}}));
    await_end(&team, "w", "Success");
    assert_eq!(names(&team), "w-n0-0");
    assert_eq!(condition(&team.workload("w"), "Finished")["reason"], "Succeeded");
}

#[test]
fn a_workflow_gets_its_finalizer_before_its_first_pod() {
    let site = site();
    let team = Team::without_queues(&site.api, "bare");
    let created =
        team.create(of_nodes("w", json!({"n0": task(FOREVER)})).with(json!({"metadata": {"finalizers": null}})));
    await_running(&team, 1);
    let first_change = |collection: &str| {
        let since = created["metadata"]["resourceVersion"].as_str().unwrap();
        let url = format!("{collection}?watch=true&timeoutSeconds=1&resourceVersion={since}");
        let body = site.api.request(Method::GET, &url, "", &Value::Null).ok();
        let event = body["message"].as_str().map_or(body.clone(), |all| all.lines().next().unwrap().parse().unwrap());
        event["object"]["metadata"].clone()
    };
    let workflow = first_change("/apis/flyte.lyft.com/v1alpha1/namespaces/bare/flyteworkflows");
    let pod = first_change("/api/v1/namespaces/bare/pods");
    let version = |meta: &Value| meta["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
    assert!(workflow["finalizers"].is_array() && version(&workflow) < version(&pod), "{workflow} {pod}");

    // A pod that is orphaned is not held by its own finalizer.
    team.patch("Pod", "w-n0-0", json!({"metadata": {"ownerReferences": null}}));
    await_eq(Value::Null, || team.get("Pod", "w-n0-0")["metadata"]["finalizers"].clone());
    team.delete(FLY, "w");
}

#[test]
fn what_happens_while_the_manager_is_down_runs_nothing_twice() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let _nodes = SimulatedNodes::start(&cluster, [SimulatedNode::new("a")])?;
    let config = config(&cluster.scratch_path("store")).with(json!({"workers": 1, "pods": {"injectFinalizer": false}}));
    let mut manager = Manager::under_chart(&cluster, &["workflow"], &json!({"config": {"workflow": config}}))?;
    assert!(manager.log().contains("pods.injectFinalizer: has no effect"), "{}", manager.log());
    let api = Api::new(&cluster);
    let [team, turns] = ["team", "turns"].map(|name| Team::in_namespace(&api, name));
    let phase =
        |team: &Team, name| team.get(FLY, name)["status"]["nodeStatus"]["n0"]["TaskNodeStatus"]["phase"].clone();
    let (running, waiting_for_cache, succeeded) = (5, 9, json!({"status": {"phase": "Succeeded"}}));

    // The older of two workflows comes to the same cached task later, and a new manager looks at it first.
    let serial = json!({"tasks": {FOREVER: {"metadata": {"discoverable": true, "cacheSerializable": true}}}});
    let nodes = json!({"first": task("sleep 9999"), "n0": task(FOREVER)});
    turns.create(of_nodes("a", nodes).with(serial.clone()).with(json!({"spec": {"connections": {"first": ["n0"]}}})));
    await_running(&turns, 1);
    turns.create(of_nodes("b", json!({"n0": task(FOREVER)})).with(serial));
    team.create(of_nodes("w", json!({"n0": task(FOREVER)})));
    await_running(&turns, 2);
    await_running(&team, 1);
    [(&turns, "b"), (&team, "w")].iter().for_each(|(team, name)| await_eq(running, || phase(team, name)));

    manager.kill()?;
    turns.patch("Pod", "a-first-0", succeeded.clone());
    turns.patch(FLY, "b", json!({"metadata": {"labels": {"edited": "last"}}}));
    team.patch("Pod", "w-n0-0", succeeded.clone());
    team.delete("Pod", "w-n0-0");
    manager.restart()?;

    assert_eq!(await_end(&team, "w", "Success")["status"]["nodeStatus"]["n0"]["attempts"], Value::Null);
    await_eq("", || names(&team));
    await_eq(waiting_for_cache, || phase(&turns, "a"));
    turns.patch("Pod", "b-n0-0", succeeded);
    assert_eq!(await_end(&turns, "a", "Success")["status"]["nodeStatus"]["n0"]["cached"], true);
    manager.ensure_within_rights()
}
