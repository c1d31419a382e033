//! What the API server lets through while no replica answers, and what is left behind once Berth is gone.

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager, Run, berth_binary};
use http::Method;
use serde_json::{Value, json};

use crate::{
    kit::{Api, Team, With, await_eq, pods},
    takeover::{KUEUE_LEASE, hold},
};

const POD_SET: &str = "kueue.x-k8s.io/podset";

fn pod(name: &str, labels: Value) -> Value {
    let metadata = Value::from_iter([("name", name.into()), ("labels", labels)]);
    pods("1", 0).with(json!({"kind": "Pod", "metadata": metadata}))
}

/// A pod of a running job that waits for a place, made in the way of the manager so that no webhook reviews it.
fn gated_pod(berth: &Api, name: &str) {
    let gates = json!([{"name": "berth.dev/quota"}, {"name": "example.com/other"}]);
    let more = json!({"apiVersion": "v1", "metadata": {"finalizers": ["example.com/tracking"]}, "spec": {"schedulingGates": gates}});
    let pod = pod(name, json!({POD_SET: "main"})).with(more);
    berth.request(Method::POST, "/api/v1/namespaces/team/pods?fieldValidation=Ignore", "application/json", &pod).ok();
}

#[test]
fn the_pods_of_running_jobs_fail_closed_and_are_ungated_for_kueue_or_an_uninstall() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let values = json!({"config": {"queue": {"integrations": {"frameworks": ["batch/job"]}}}});
    // `elastic-batch` is on for its right to create pods.
    let mut manager = Manager::under_chart(&cluster, &["queue", "elastic-batch"], &values)?;
    let (api, berth) = (Api::new(&cluster), Api::with(&cluster, &cluster.kubeconfig_for("berth-system", "berth")?));
    let team = Team::new(&api, "team", 1, json!({}));
    team.create(pod("plain", json!({})));
    team.dry_run(pod("covered", json!({POD_SET: "main"}))).ok();
    manager.kill()?;

    gated_pod(&berth, "covered");
    assert_eq!(team.dry_run(pod("new", json!({POD_SET: "main"}))).code, 500);
    assert_eq!(team.dry_run(pod("new", json!({}))).code, 201);
    let owner = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": "a"}]);
    let edits = [
        (json!({"metadata": {"finalizers": null, "labels": {"a": "b"}, "annotations": {"a": "b"}}}), 200),
        (json!({"metadata": {"ownerReferences": owner}}), 200),
        (json!({"metadata": {"labels": {POD_SET: "other"}}}), 500),
        (json!({"metadata": {"labels": {POD_SET: null}}}), 500),
        (json!({"metadata": {"annotations": {"kueue.x-k8s.io/workload": "other"}}}), 500),
        (json!({"spec": {"schedulingGates": null}}), 500),
    ];
    for (edit, want) in edits {
        let reply = api.try_patch("Pod", "team/covered", &edit);
        assert_eq!(reply.code, want, "{edit}: {}", reply.body["message"]);
    }
    let larger = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "30"}}}]}});
    for (name, want) in [("plain", 200), ("covered", 500)] {
        let url = format!("/api/v1/namespaces/team/pods/{name}/resize");
        assert_eq!(api.request(Method::PATCH, &url, "application/strategic-merge-patch+json", &larger).code, want);
    }

    let gates = |name| team.get("Pod", name)["spec"]["schedulingGates"].take();
    api.create(&json!({"kind": "Namespace", "metadata": {"name": "kueue-system"}}));
    hold(&api, KUEUE_LEASE, "manager", 3600);
    manager.restart()?;
    await_eq(json!([{"name": "example.com/other"}]), || gates("covered"));
    assert_eq!(team.dry_run(pod("new", json!({POD_SET: "main"}))).ok()["spec"]["schedulingGates"], Value::Null);
    manager.ensure_within_rights()?;
    manager.kill()?;

    gated_pod(&berth, "last");
    cluster.command(berth_binary()?).arg("uninstall").run()?;
    assert_eq!(gates("last"), json!([{"name": "example.com/other"}]));

    // As after `queue` is switched off, when the other controllers' webhooks must stay.
    let _others = Manager::under_chart(&cluster, &["elastic-batch"], &json!({}))?;
    gated_pod(&berth, "left");
    cluster.command(berth_binary()?).args(["uninstall", "--only-gates"]).run()?;
    assert_eq!(gates("left"), json!([{"name": "example.com/other"}]));
    assert!(api.get("MutatingWebhookConfiguration", "berth").is_object());
    Ok(())
}
