//! Work that should be queued is queued or refused, whoever labels it and whether or not a manager answers.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::Result;
use axum::{Json, Router};
use axum_server::tls_rustls::RustlsConfig;
use berth_e2e::{Cluster, Level, Manager, ManagerOptions};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::helm;
use crate::{
    appwrapper::{self, wrapper},
    declared::{JOB_SET, install, job_set, object},
    kit::{Api, Team, With, await_eq, job, manager, pods},
};

const QUEUE: &str = "kueue.x-k8s.io/queue-name";
const TF_JOB: &str = "kubeflow.org/v1/TFJob";

fn unlabelled(object: Value) -> Value {
    object.with(json!({"metadata": {"labels": null}}))
}

fn pod(name: &str) -> Value {
    object("v1/Pod", name, &pods("1", 0)["spec"])
}

/// A Deployment, or one of its like, whose pods have these labels too.
fn replicated(kind: &str, labels: &Value) -> Value {
    let labels = labels.clone().with(json!({"app": "a"}));
    let template = pods("1", 0).with(json!({"metadata": {"labels": labels}, "spec": {"restartPolicy": null}}));
    object(&format!("apps/v1/{kind}"), "a", &json!({"selector": {"matchLabels": {"app": "a"}}, "template": template}))
}

fn cron_job(labels: &Value) -> Value {
    let template = json!({"metadata": {"labels": labels}, "spec": {"template": pods("1", 0)}});
    object("batch/v1/CronJob", "a", &json!({"schedule": "0 0 * * *", "jobTemplate": template}))
}

fn owned_by(kind: &str, child: Value) -> Value {
    let (version, kind) = kind.rsplit_once('/').unwrap();
    let owner = json!({"apiVersion": version, "kind": kind, "name": "a", "uid": "a", "controller": true});
    child.with(json!({"metadata": {"ownerReferences": [owner]}}))
}

/// The status of a dry run of each, with no label.
fn codes<const N: usize>(team: &Team, objects: [Value; N]) -> [u16; N] {
    objects.map(|object| team.dry_run(unlabelled(object)).code)
}

pub(super) fn closed_namespaces(api: &Api) -> Value {
    let configuration = api.get("MutatingWebhookConfiguration", "berth");
    let closed = super::items(&configuration["webhooks"]).find(|webhook| webhook["name"] == "closed.berth.dev");
    let requirements = closed.and_then(|closed| closed["namespaceSelector"]["matchExpressions"].as_array());
    requirements.and_then(|all| all.last()).map_or(Value::Null, |last| last["values"].clone())
}

#[test]
fn namespaces_that_queue_jobs_without_a_label_are_closed_while_berth_is_down() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    helm(&cluster, "install", &json!({}), &[])?;
    let config = Some("queue: {manageJobsWithoutQueueName: true}".to_owned());
    let mut behind_service =
        Manager::start(&cluster, ManagerOptions { config, skip_install: true, ..ManagerOptions::default() })?;
    let all_but = json!(["kube-system", "berth-system"]);
    await_eq(all_but.clone(), || closed_namespaces(&api));
    behind_service.terminate()?;
    // An upgrade whose pods never start must not open them. The second is how Helm 3 upgrades.
    for flag in ["--server-side=true", "--server-side=false"] {
        let mistaken =
            json!({"fairSharng": {}, "integrations": {"externalFrameworks": [format!("A.v1.a{}", flag.len())]}});
        helm(&cluster, "upgrade", &json!({"config": {"queue": mistaken}}), &[flag])?;
        assert_eq!(closed_namespaces(&api), all_but, "{flag}");
    }

    let start = |config: &str| {
        let port = berth_e2e::free_port()?;
        let args = vec![format!("--webhook-url=https://127.0.0.1:{port}")];
        let options = ManagerOptions { config: Some(config.into()), args, ..ManagerOptions::default() };
        let manager =
            Manager::start(&cluster, ManagerOptions { skip_install: true, webhook_port: Some(port), ..options })?;
        berth_e2e::chart::await_webhooks(&cluster, &berth_e2e::chart::render(&json!({}))?)?;
        anyhow::Ok(manager)
    };
    let mut running = start("")?;
    let [open, closed, reopened] = ["open", "closed", "reopened"].map(|name| Team::new(&api, name, 1, json!({})));
    closed.add_local_queue("default");
    reopened.add_local_queue("default");
    await_eq(json!(["closed", "reopened"]), || closed_namespaces(&api));
    reopened.delete("LocalQueue", "default");
    await_eq(json!(["closed"]), || closed_namespaces(&api));
    assert_eq!(closed.dry_run(unlabelled(job("a", "1", 0))).ok()["spec"]["suspend"], true);
    running.kill()?;

    let work = || [job("a", "1", 0), pod("a"), replicated("Deployment", &json!({}))];
    await_eq([[201; 3], [500; 3], [201; 3]], || [&open, &closed, &reopened].map(|team| codes(team, work())));
    let harmless = [owned_by("batch/v1/Job", pod("a")), json!({"kind": "ConfigMap", "metadata": {"name": "a"}})];
    assert_eq!(codes(&closed, harmless), [201; 2]);

    api.patch("Namespace", "reopened", &json!({"metadata": {"labels": {"managed": "yes"}}}));
    let selector = "managedJobsNamespaceSelector: {matchLabels: {managed: 'yes'}}";
    let mut running = start(&format!("queue: {{manageJobsWithoutQueueName: true, {selector}}}"))?;
    await_eq(json!(["yes"]), || closed_namespaces(&api));
    reopened.create(unlabelled(job("waiting", "1", 0)));
    running.kill()?;
    await_eq([[201; 3], [201; 3], [500; 3]], || [&open, &closed, &reopened].map(|team| codes(team, work())));
    assert_eq!(api.try_patch("Job", "reopened/waiting", &json!({"spec": {"suspend": false}})).code, 500);
    Ok(())
}

#[test]
fn the_queue_label_is_refused_on_what_would_run_free_and_on_nothing_else() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    let (train_job, external) = ("trainer.kubeflow.org/v1alpha1/TrainJob", "example.com/v1/Own");
    let (monitor, group) = ("monitoring.coreos.com/v1/PodMonitor", "example.com/v1/Group");
    let (pipeline_run, custom_run) = ("tekton.dev/v1/PipelineRun", "tekton.dev/v1beta1/CustomRun");
    for kind in [TF_JOB, train_job, JOB_SET, external, monitor, group, pipeline_run, custom_run] {
        install(&api, kind, None);
    }
    let team = Team::in_namespace(&api, "team");
    let custom = |kind| object(kind, "a", &json!({}));
    team.create(
        object(TF_JOB, "stored", &json!({"runPolicy": {"suspend": true}}))
            .with(json!({"metadata": {"finalizers": ["example.com/a"]}})),
    );
    team.create(unlabelled(object(TF_JOB, "plain", &json!({}))));
    let integrations =
        json!({"frameworks": ["batch/job", "pod", "deployment"], "externalFrameworks": ["Own.v1.example.com"]});
    let values = json!({"config": {"queue": {"integrations": integrations}}});
    let mut manager = Manager::under_chart(&cluster, &["queue"], &values)?;

    let (none, queued) = (json!({}), json!({QUEUE: "main"}));
    let refused = [
        (cron_job(&none), "spec.jobTemplate.metadata.labels"),
        (replicated("DaemonSet", &none), "spec.template.metadata.labels"),
        (replicated("StatefulSet", &none), "does not queue a StatefulSet"),
        (custom(TF_JOB), "does not queue a TFJob"),
        (custom(custom_run), "does not queue a CustomRun"),
        (custom(train_job), "externalFrameworks"),
        (object(JOB_SET, "a", &job_set()), "does not queue a JobSet"),
        (owned_by("v1/Pod", custom(TF_JOB)), "does not queue a TFJob"),
        (owned_by(group, custom(TF_JOB)), "does not queue a TFJob"),
    ];
    let harmless = [
        object("v1/Service", "a", &json!({"ports": [{"port": 80}]})),
        json!({"kind": "ConfigMap", "metadata": {"name": "a", "labels": queued}}),
        object("policy/v1/PodDisruptionBudget", "a", &none),
        custom(monitor),
        custom(external),
        custom(pipeline_run),
        cron_job(&queued),
        replicated("ReplicaSet", &queued),
        owned_by("apps/v1/Deployment", replicated("ReplicaSet", &none)),
        owned_by("batch/v1/Job", custom(group)),
        owned_by(external, object(JOB_SET, "a", &job_set())),
        custom(group).with(json!({"metadata": {"labels": {"kueue.x-k8s.io/podset": "main"}}})),
    ];
    for is_up in [true, false] {
        for (object, words) in &refused {
            let refusal = team.dry_run(object.clone()).refusal();
            assert!(refusal.contains(if is_up { words } else { "unqueued.berth.dev" }), "{object}: {refusal}");
        }
        for object in &harmless {
            let reply = team.dry_run(object.clone());
            assert_eq!(reply.code, 201, "{object}: {}", reply.body["message"]);
        }
        api.try_patch(TF_JOB, "team/plain", &json!({"metadata": {"labels": queued}})).refusal();
        api.try_patch(TF_JOB, "team/stored", &json!({"spec": {"runPolicy": {"suspend": false}}})).refusal();
        team.patch(TF_JOB, "stored", json!({"metadata": {"annotations": {"edited": is_up.to_string()}}}));
        if is_up {
            manager.ensure_within_rights()?;
            manager.kill()?;
        }
    }
    team.delete(TF_JOB, "stored");
    team.patch(TF_JOB, "stored", json!({"metadata": {"finalizers": null}}));
    assert_eq!(team.get(TF_JOB, "stored"), Value::Null);
    Ok(())
}

#[test]
fn an_upgrade_whose_pods_do_not_start_lets_no_labelled_job_run_free() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    let _old_replica = Manager::under_chart(&cluster, &["queue"], &json!({}))?;
    let team = Team::new(&api, "team", 1, json!({}));
    install(&api, JOB_SET, None);
    let mut misdeclared = super::rendering::declaration();
    json_patch::merge(
        &mut misdeclared,
        &json!({"apiVersion": "jobset.x-k8s.io/v9", "kind": "JobSet", "plural": "jobsets"}),
    );
    let integrations = json!({"frameworks": ["pod"], "declarations": [misdeclared]});
    let values = json!({"config": {"queue": {"fairSharng": {}, "integrations": integrations}}});
    let mut objects = berth_e2e::chart::render(&berth_e2e::chart::with_only(&["queue"], &values)?)?;
    objects.retain(|object| super::CONFIGURATIONS.iter().any(|kind| object["kind"] == *kind));
    // The manager of this test is not behind the Service.
    let config = super::client_configs(&api).swap_remove(0);
    let server = config["url"].as_str().unwrap().rsplit_once('/').unwrap().0;
    for mut configuration in objects {
        for webhook in configuration["webhooks"].as_array_mut().unwrap() {
            let url = format!("{server}{}", webhook["clientConfig"]["service"]["path"].as_str().unwrap());
            webhook["clientConfig"] = json!({"url": url, "caBundle": config["caBundle"]});
        }
        api.patch(configuration["kind"].as_str().unwrap(), "berth", &json!({"webhooks": configuration["webhooks"]}));
    }
    for object in [job("a", "1", 0), object(JOB_SET, "a", &job_set())] {
        await_eq(true, || team.dry_run(object.clone()).body["message"].to_string().contains("Berth does not queue"));
    }
    Ok(())
}

/// Registers a webhook that sorts after Berth's, and gives each new object the queue label.
fn label_last(api: &Api) -> Result<Runtime> {
    let label = async |Json(review): Json<Value>| {
        let labels = review["request"]["object"]["metadata"]["labels"].clone().with(json!({QUEUE: "main"}));
        let patch = json!([{"op": "add", "path": "/metadata/labels", "value": labels}]).to_string();
        let response = json!({
            "uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": ByteString(patch.into()),
        });
        Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    };
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let (certificate, key) = (identity.cert.pem().into_bytes(), identity.signing_key.serialize_pem().into_bytes());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    let config =
        json!({"url": format!("https://{}", listener.local_addr()?), "caBundle": ByteString(certificate.clone())});
    let tls = runtime.block_on(RustlsConfig::from_pem(certificate, key))?;
    let routes = Router::new().fallback(label).into_make_service();
    runtime.spawn(async move { axum_server::from_tcp_rustls(listener, tls)?.serve(routes).await });
    let resources = ["pods", "jobs", "deployments", "statefulsets", "jobsets", "appwrappers"];
    api.create(&json!({"kind": "MutatingWebhookConfiguration", "metadata": {"name": "zz-late"}, "webhooks": [{
        "name": "late.example.com", "clientConfig": config, "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": resources, "operations": ["CREATE"]}],
    }]}));
    Ok(runtime)
}

#[test]
fn a_label_from_a_later_webhook_queues_every_kind() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    install(&api, JOB_SET, None);
    let _manager = manager(&cluster, "");
    let team = Team::new(&api, "team", 0, json!({}));
    let _webhook = label_last(&api)?;
    await_eq("main", || team.dry_run(unlabelled(pod("a"))).body["metadata"]["labels"][QUEUE].take());

    let gate = ("/spec/schedulingGates/0/name", json!("kueue.x-k8s.io/admission"));
    let suspended = ("/spec/suspend", json!(true));
    let marked = ("/spec/template/metadata/labels/kueue.x-k8s.io~1queue-name", json!("main"));
    let cases = [
        (pod("pod"), &gate),
        (job("job", "1", 0), &suspended),
        (object(JOB_SET, "set", &job_set()), &suspended),
        (wrapper("app", &[appwrapper::job("app", "sleep infinity")]), &suspended),
        (replicated("Deployment", &json!({})), &marked),
        (replicated("StatefulSet", &json!({})), &marked),
    ];
    for (object, (field, want)) in cases {
        let stored = team.create(unlabelled(object));
        assert_eq!(stored.pointer(field), Some(want), "{stored}");
        assert_eq!(stored["metadata"]["annotations"]["berth.dev/submitter"], "admin", "{stored}");
    }
    await_eq([true; 4], || ["pod", "job", "set", "app"].map(|name| team.states().contains(&format!("{name}=waiting"))));
    Ok(())
}
