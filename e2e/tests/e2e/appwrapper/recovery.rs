//! Wrappers on clusters where something is missing, late or restarted.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    path::PathBuf,
    sync::{
        Arc, RwLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager, ManagerOptions, Process, SimulatedNode, SimulatedNodes, free_port, until};
use serde_json::{Value, json};

use super::{
    QUEUE, TRACKING, WRAPPER, admission::invalid, await_condition, await_ready, await_summary, cause, delete_and_await,
    in_queue, job, names, object, running, summary, tuned, wrapper,
};
use crate::kit::{Api, Team, With, await_eq, condition, manager};

/// A way to the API server on which the events of Job watches wait while `gate` is locked.
fn relay(cluster: &Cluster, gate: &Arc<RwLock<()>>) -> Result<(Process, PathBuf)> {
    let (port, listener, gate) = (free_port()?, TcpListener::bind("127.0.0.1:0")?, gate.clone());
    let proxy = cluster.spawn("proxy", cluster.command("kubectl").args(["proxy", &format!("--port={port}")]))?;
    until("the proxy", || Ok(TcpStream::connect(("127.0.0.1", port))?))?;
    let kubeconfig = json!({
        "current-context": "relay",
        "contexts": [{"name": "relay", "context": {"cluster": "relay"}}],
        "clusters": [{"name": "relay", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
    });
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { return };
            let (is_job_watch, gate) = (Arc::new(AtomicBool::new(false)), gate.clone());
            let noted = is_job_watch.clone();
            pipe(&client, &server, move |request| {
                noted.store(
                    request.starts_with("GET /apis/batch/v1/jobs?") && request.contains("watch=true"),
                    Ordering::SeqCst,
                );
            });
            pipe(&server, &client, move |answer| {
                if is_job_watch.load(Ordering::SeqCst) && !answer.starts_with("HTTP/") {
                    drop(gate.read());
                }
            });
        }
    });
    Ok((proxy, cluster.write_file("relay.json", &kubeconfig.to_string())?))
}

fn pipe(from: &TcpStream, to: &TcpStream, before: impl Fn(&str) + Send + 'static) {
    let (mut from, mut to, mut buffer) = (from.try_clone().unwrap(), to.try_clone().unwrap(), vec![0; 1 << 16]);
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            before(&String::from_utf8_lossy(&buffer[..length]));
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}

#[test]
fn a_component_is_missing_only_when_the_server_says_so() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let _nodes = SimulatedNodes::start(&cluster, [SimulatedNode::new("node")])?;
    let gate = Arc::default();
    let (_proxy, kubeconfig) = relay(&cluster, &gate)?;
    let args = vec!["--controllers=appwrapper".into()];
    let mut manager =
        Manager::start(&cluster, ManagerOptions { kubeconfig: Some(kubeconfig), args, ..ManagerOptions::default() })?;
    let api = Api::new(&cluster);
    let team = Team { api: &api, name: "default".into() };

    let late = gate.write().unwrap();
    team.create(wrapper("late", &[job("late", "sleep infinity")]));
    await_ready(&team, "late");
    team.create(wrapper("restarted", &[job("restarted", "sleep infinity")]));
    await_eq(false, || team.get("Job", "restarted").is_null());
    manager.kill()?;
    // Without its label the Job is in no cache at all.
    team.patch("Job", "late", json!({"metadata": {"labels": {TRACKING: null}}}));
    drop(late);
    manager.restart()?;
    await_ready(&team, "restarted");
    team.patch(
        WRAPPER,
        "late",
        json!({"status": {"phase": "Running", "conditions": conditions_but(&team, "late", "PodsReady")}}),
    );
    await_ready(&team, "late");
    assert_eq!(["late", "restarted"].map(|name| summary(&team, name)), ["Running"; 2]);
    assert_eq!(names(&team, "Job"), ["late", "restarted"]);

    team.delete("Job", "restarted");
    await_summary(&team, "restarted", "Failed MissingComponent");
    Ok(())
}

fn conditions_but(team: &Team, name: &str, r#type: &str) -> Vec<Value> {
    let mut conditions = team.get(WRAPPER, name)["status"]["conditions"].as_array().unwrap().clone();
    conditions.retain(|condition| condition["type"] != r#type);
    conditions
}

/// Installs a CRD that no controller serves, and returns its name.
fn define(api: &Api, kind: &str) -> String {
    let [group, version, kind] = kind.split('/').collect::<Vec<_>>()[..] else { panic!("{kind}") };
    let (plural, schema) =
        (kind.to_lowercase() + "s", json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
    let version = json!({"name": version, "served": true, "storage": true, "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
    let name = format!("{plural}.{group}");
    api.create(&json!({"kind": "CustomResourceDefinition", "metadata": {"name": name}, "spec": spec}));
    await_eq("True", || condition(&api.get("CustomResourceDefinition", &name), "Established")["status"].clone());
    name
}

#[test]
fn kinds_of_other_operators_come_report_and_go() -> Result<()> {
    const PYTORCH: &str = "kubeflow.org/v1/PyTorchJob";
    const JOB_SET: &str = "jobset.x-k8s.io/v1alpha2/JobSet";
    let cluster = Cluster::start(Level::Api)?;
    let config = "appwrapper: {defaultQueueName: main, maxPodSets: 9}";
    let (api, _manager) = (Api::new(&cluster), manager(&cluster, config));
    let team = Team::new(&api, "team", 1, json!({}));
    let pods = json!({"template": running("true")});
    let pytorch = |name| wrapper(name, &[object(PYTORCH, name, json!({"pytorchReplicaSpecs": {"Master": pods}}))]);

    assert!(team.dry_run(pytorch("early")).warnings[0].contains("does not serve kubeflow.org/v1 PyTorchJob"));
    assert_eq!(team.create(pytorch("early"))["spec"]["suspend"], true);
    await_summary(&team, "early", "Failed CreateFailed");
    team.await_states("early=finished");
    delete_and_await(&team, "early");

    let crd = define(&api, PYTORCH);
    team.create(pytorch("cut-off"));
    await_summary(&team, "cut-off", "Running");
    api.delete("CustomResourceDefinition", &crd);
    await_condition(&team, "cut-off", "QuotaReserved", "False Failed");
    delete_and_await(&team, "cut-off");

    define(&api, JOB_SET);
    let jobs = vec![json!({"name": "jobs", "template": {"spec": pods}}); 9];
    team.create(wrapper("set", &[object(JOB_SET, "set", json!({"replicatedJobs": jobs}))]));
    let report = |r#type: &str| json!({"status": {"conditions": [{"type": r#type, "status": "True"}]}});
    await_summary(&team, "set", "Running");
    team.patch(JOB_SET, "set", report("Failed"));
    await_summary(&team, "set", "Running 1");
    team.patch(JOB_SET, "set", report("Completed"));
    await_summary(&team, "set", "Succeeded 1");
    team.await_states("cut-off=finished early=finished set=finished");
    Ok(())
}

#[test]
fn wrappers_that_were_stored_before_the_webhook_are_checked_or_taken_over() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    let mut manager = manager(&cluster, "");
    let team = Team::new(&api, "team", 1, json!({}));
    manager.kill()?;
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        api.delete(kind, "berth");
    }
    await_eq(201, || team.dry_run(invalid().remove(0).0).code);
    invalid().into_iter().for_each(|(wrapper, _)| drop(team.create(wrapper)));
    team.create(wrapper("unsuspended", &[job("unsuspended", "true")]).with(in_queue()));
    run_as_another_controller_would(&team);

    manager.restart()?;
    for (wrapper, want) in invalid() {
        let name = wrapper["metadata"]["name"].as_str().unwrap();
        await_summary(&team, name, "Failed CreateFailed");
        assert!(cause(&team, name).contains(want), "{want}: {}", cause(&team, name));
        delete_and_await(&team, name);
    }
    team.await_states("unsuspended=admitted");
    await_eq("main", || {
        team.get("Job", "unsuspended")["spec"]["template"]["metadata"]["labels"]["kueue.x-k8s.io/local-queue-name"]
            .clone()
    });
    assert_eq!(names(&team, "Job"), ["unsuspended"]);
    await_summary(&team, "inherited", "Succeeded");
    Ok(())
}

/// Leaves a running wrapper whose pod has a name that the server chose, and has succeeded.
fn run_as_another_controller_would(team: &Team) {
    let pod = object("v1/Pod", "", running("true")["spec"].clone())
        .with(json!({"metadata": {"name": null, "generateName": "old-"}}));
    let uid = team.create(wrapper("inherited", std::slice::from_ref(&pod)))["metadata"]["uid"].clone();
    let owner = json!({"apiVersion": "workload.codeflare.dev/v1beta2", "kind": "AppWrapper", "name": "inherited", "uid": uid, "controller": true});
    let pod =
        team.create(pod.with(json!({"metadata": {"labels": {TRACKING: "inherited"}, "ownerReferences": [owner]}})));
    let name = pod["metadata"]["name"].as_str().unwrap();
    team.patch("Pod", name, json!({"status": {"phase": "Succeeded"}}));
    let holds = |r#type| json!({"type": r#type, "status": "True", "reason": "Resuming", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let component = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "podSets": [{"path": "template"}]});
    let status = json!({"phase": "Running", "conditions": [holds("QuotaReserved"), holds("ResourcesDeployed")], "componentStatus": [component]});
    team.patch(WRAPPER, "inherited", json!({"status": status}));
}

#[test]
fn alone_and_with_the_charts_rights_it_runs_added_kinds_and_leaves_queueing_to_others() -> Result<()> {
    const RENDER: &str = "example.com/v1/Render";
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    define(&api, RENDER);
    let kinds = json!([{"apiVersion": "example.com/v1", "kind": "Render", "plural": "renders"}]);
    let values = json!({"config": {"appwrapper": {"wrappableKinds": kinds, "schedulerName": "gang"}}});
    let manager = Manager::under_chart(&cluster, &["appwrapper"], &values)?;
    assert_eq!(api.get("CustomResourceDefinition", "workloads.kueue.x-k8s.io"), Value::Null);
    let team = Team { api: &api, name: "default".into() };
    team.create(json!({"kind": "ServiceAccount", "metadata": {"name": "default"}}));

    let objects = [
        object(RENDER, "render", json!({"frames": [running("true")]})),
        object("v1/Pod", "pod", running("true")["spec"].clone()),
    ];
    let mut wrapper =
        wrapper("a", &objects).with(in_queue()).with(tuned(&[("forcefulDeletionGracePeriodDuration", "0s")]));
    wrapper["spec"]["components"][0]["podSets"] = json!([{"path": "template.spec.frames[0]", "replicas": 2}]);
    let created = team.create(wrapper.with(json!({"spec": {"suspend": true}})));
    assert_eq!(created["metadata"]["labels"][QUEUE], "main");
    await_summary(&team, "a", "Suspended");

    // What Kueue writes when it admits.
    let mut components = created["spec"]["components"].clone();
    components[0]["podSetInfos"] = json!([{"nodeSelector": {"pool": "spot"}}]);
    team.patch(WRAPPER, "a", json!({"spec": {"suspend": false, "components": components}}));
    await_summary(&team, "a", "Running");
    let frame = team.get(RENDER, "render")["spec"]["frames"][0].clone();
    assert_eq!(
        [
            &frame["spec"]["nodeSelector"]["pool"],
            &frame["spec"]["schedulerName"],
            &frame["metadata"]["labels"][TRACKING]
        ],
        ["spot", "gang", "a"]
    );

    team.delete(RENDER, "render");
    await_summary(&team, "a", "Failed MissingComponent");
    team.await_event("AppWrapper", "a", "Unhealthy");
    delete_and_await(&team, "a");
    assert_eq!(team.list("Pod").len(), 0);
    manager.ensure_within_rights()
}
