use serde_json::json;

use super::{SUBMITTER, User, cron_job, deployment, lone_pod, submitter, submitters};
use crate::{
    appwrapper::{in_queue, wrapper},
    kit::{Team, With, await_eq, job, pods, shared, workload},
};

#[test]
fn the_submitter_passes_to_what_controllers_make_and_cannot_be_forged() {
    let team = Team::new(&shared().api, "submitters", 10, json!({}));
    let (ada, grace) = (User::new(&team, "ada"), User::new(&team, "grace"));
    let forged = json!({"metadata": {"annotations": {SUBMITTER: "alan"}}});
    let in_template = json!({"spec": {"jobTemplate": forged}});
    let nightly = ada.create(cron_job("nightly", &job("", "1", 0)).with(forged.clone()).with(in_template));
    let server = ada.create(deployment("server").with(json!({"spec": {"template": forged}})));
    ada.create(lone_pod("lone").with(forged.clone()));
    ada.create(workload("by-hand", "1").with(forged.clone()));
    for prefix in ["job-nightly", "pod-server", "pod-lone", "by-hand"] {
        await_eq(json!([ada.name]), || submitters(&team, prefix));
    }
    let inner = job("inner", "1", 0).with(json!({"apiVersion": "batch/v1", "metadata": {"labels": null}}));
    ada.create(wrapper("wrapped", &[inner]).with(in_queue()));
    await_eq(json!([ada.name]), || submitters(&team, "appwrapper-wrapped"));
    let workers = json!({"Worker": {"replicas": 2, "template": pods("1", 0)}});
    let spec = json!({"elasticBatchReplicaSpecs": workers, "schedulingPolicy": {"minAvailable": 1}});
    let kind = json!({"apiVersion": "inference.kubedl.io/v1alpha1", "kind": "ElasticBatchJob"});
    ada.create(kind.with(json!({"metadata": {"name": "shards"}, "spec": spec})).with(in_queue()));
    await_eq(json!([ada.name, ada.name]), || submitters(&team, "elasticbatchjob-shards"));
    for (kind, name) in [("Workload", "by-hand"), ("batch/v1/CronJob", "nightly"), ("Deployment", "server")] {
        for edit in [&forged, &json!({"metadata": {"annotations": {SUBMITTER: null}}})] {
            assert_eq!(submitter(&grace.patch(kind, name, edit).ok()), ada.name, "{kind}");
        }
    }

    let owned_by = |owner: &serde_json::Value| {
        let reference = json!({
            "apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": true,
            "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
        });
        json!({"metadata": {"ownerReferences": [reference], "annotations": {SUBMITTER: ada.name}}})
    };
    let replicas = deployment("replicas").with(json!({"kind": "ReplicaSet", "spec": {"template": {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "main"}}}}}));
    for child in [job("child", "1", 0).with(owned_by(&nightly)), replicas.with(owned_by(&server))] {
        assert_eq!(submitter(&grace.dry_run(child).ok()), grace.name);
    }

    // Whoever changes what it runs answers for it from then on.
    let other = json!({"spec": {"concurrencyPolicy": "Replace", "jobTemplate": {"spec": {"backoffLimit": 1}}}});
    assert_eq!(submitter(&grace.patch("batch/v1/CronJob", "nightly", &other).ok()), grace.name);
    await_eq(true, || team.list("Job").iter().any(|job| submitter(job) == grace.name));
    team.delete("batch/v1/CronJob", "nightly");
}
