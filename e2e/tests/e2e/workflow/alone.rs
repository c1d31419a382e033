//! The controller by itself under the chart's rights, with no queues in the cluster, and stopped and started.

use std::fs;

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager, SimulatedNode, SimulatedNodes, chart, check_metrics};
use serde_json::{Value, json};

use super::{FLY, FOREVER, await_end, await_running, berth, config, in_queue, live_pods, of_nodes, task};
use crate::kit::{Api, Team, With, await_eq, metric};

#[test]
fn the_chart_makes_the_administrator_choose_a_store_and_mounts_it() -> Result<()> {
    let on = |storage: Value| json!({"controllers": {"workflow": {"enabled": true}}, "config": {"workflow": {"storage": storage}}});
    let volume = json!({"url": "file:///data/berth", "volume": {"persistentVolumeClaim": {"claimName": "berth"}}});
    let cases = [
        (on(json!({})), "choose a store"),
        (on(json!({"url": "file:///data"})), "a file:// store needs one"),
        (on(volume.clone()).with(json!({"controllers": null})), "has no effect without controllers.workflow.enabled"),
    ];
    for (values, want) in cases {
        let refusal = chart::render(&values).unwrap_err().to_string();
        assert!(refusal.contains(want), "{refusal}");
    }
    let objects = chart::render(&on(volume).with(json!({"envFrom": [{"secretRef": {"name": "keys"}}]})))?;
    let pod = &chart::find(&objects, "Deployment", "berth")["spec"]["template"]["spec"];
    assert!(
        pod["volumes"]
            .as_array()
            .unwrap()
            .contains(&json!({"name": "store", "persistentVolumeClaim": {"claimName": "berth"}}))
    );
    assert!(
        pod["containers"][0]["volumeMounts"]
            .as_array()
            .unwrap()
            .contains(&json!({"name": "store", "mountPath": "/data/berth"}))
    );
    assert_eq!(pod["containers"][0]["envFrom"][0]["secretRef"]["name"], "keys");
    Ok(())
}

#[test]
fn alone_it_aborts_after_a_restart_waits_out_outages_and_collects_garbage() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let _nodes = SimulatedNodes::start(&cluster, [SimulatedNode::new("a")])?;
    let store = cluster.scratch_path("store");
    let queue = json!({"type": "batch", "batchingInterval": "100ms", "rateLimiter": {"baseDelay": "400ms"}});
    let config = config(&store).with(json!({"maxWorkflowRetries": 3, "maxStreakLength": 1, "queue": queue}));
    let mut manager = Manager::under_chart(&cluster, &["workflow"], &json!({"config": {"workflow": config}}))?;
    let api = Api::new(&cluster);
    api.create(&json!({"kind": "Namespace", "metadata": {"name": "team"}}));
    let team = Team { api: &api, name: "team".into() };
    await_eq(true, || team.get("ServiceAccount", "default").is_object());
    let one = |name: &str, script: &str| of_nodes(name, json!({"n0": task(script)}));

    team.create(one("running", FOREVER));
    await_running(&team, 1);
    manager.ensure_within_rights()?;
    manager.kill()?;
    team.create(one("unseen", FOREVER));
    ["running", "unseen"].iter().for_each(|name| team.delete(FLY, name));
    let completed =
        |key: &str, value: String| json!({"metadata": {"labels": {"termination-status": "terminated", key: value}}});
    let now = jiff::Timestamp::now();
    team.create(one("old", "true").with(completed("completed-time", "2020-01-01.00".into())));
    team.create(one("recent", "true").with(completed("completed-time", now.strftime("%Y-%m-%d.%H").to_string())));
    manager.restart()?;
    await_eq(1, || team.list(FLY).len());
    assert!(team.get(FLY, "recent").is_object() && live_pods(&team).is_empty());
    assert_eq!(team.get("Pod", "unseen-n0-0"), Value::Null);
    // Also the one that had expired before any manager saved it.
    let listed = berth(&cluster, &team, &["list", &format!("--store=file://{}", store.display())]).unwrap();
    assert!(["old", "running", "unseen"].iter().all(|name| listed.contains(&format!("\n{name} "))), "{listed}");
    ["running", "unseen"].iter().for_each(|name| team.await_event("FlyteWorkflow", name, "Aborted"));
    assert!((metric(&manager, "berth_workflows_completed_total", &["Aborted"]) - 2.0).abs() < 0.5);

    team.create(one("queued", "true").with(in_queue()));
    let message = await_end(&team, "queued", "Failed BadTaskFormat")["status"]["message"].take();
    assert!(message.as_str().unwrap().contains("the cluster has no queues"), "{message}");

    // A ResourceQuota that is full holds a task back, and one that is too small fails it.
    team.create(json!({"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {"requests.cpu": "10m"}}}));
    await_eq(true, || team.get("ResourceQuota", "q")["status"]["used"].is_object());
    team.create(of_nodes("turns", json!({"a": task("sleep 1"), "b": task("sleep 1")})));
    team.create(of_nodes("huge", json!({"n0": task("true").with(json!({"resources": {"requests": {"cpu": "1"}}}))})));
    await_end(&team, "huge", "Failed ResourceRequestsExceedLimits");
    await_end(&team, "turns", "Success");

    let away = cluster.scratch_path("away");
    fs::rename(&store, &away)?;
    team.create(one("patient", "true"));
    await_eq(true, || team.get(FLY, "patient")["status"]["message"].to_string().contains("the store is unavailable"));
    await_eq(true, || metric(&manager, "berth_workflow_system_errors_total", &[]) > 4.0);
    fs::rename(&away, &store)?;
    assert_eq!(await_end(&team, "patient", "Success")["status"]["failedAttempts"], Value::Null);

    // A webhook that does not answer makes the API server fail every pod.
    let rule = json!({"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]});
    let webhook = json!({
        "name": "down.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
        "clientConfig": {"url": format!("https://127.0.0.1:{}", berth_e2e::free_port()?)},
    });
    api.create(&json!({"kind": "ValidatingWebhookConfiguration", "metadata": {"name": "down"}, "webhooks": [webhook]}));
    let probe =
        json!({"kind": "Pod", "metadata": {"name": "probe"}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    await_eq(500, || team.dry_run(probe.clone()).code);
    let errors = metric(&manager, "berth_workflow_system_errors_total", &[]);
    team.create(one("hooked", "true"));
    await_eq(true, || metric(&manager, "berth_workflow_system_errors_total", &[]) > errors + 4.0);
    api.delete("ValidatingWebhookConfiguration", "down");
    await_end(&team, "hooked", "Success");

    await_eq(true, || metric(&manager, "berth_cached_objects", &["FlyteWorkflow"]) == 0.0);
    check_metrics(&manager.metrics()?)?;
    manager.ensure_within_rights()
}
