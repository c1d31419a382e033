//! No tenant uses another's queue, or more than was admitted.

use serde_json::{Value, json};

use super::{
    ELASTIC, JOB_SET, QUEUE, Tenant, WORKFLOW, elastic, every_kind, inner_job, job_set, replicated, task, workers,
    workflow, wrapped,
};
use crate::{
    appwrapper::WRAPPER,
    kit::{With, await_eq, job, pods, workload},
};

fn child_of(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    let reference =
        json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true});
    json!({"metadata": {"ownerReferences": [reference]}})
}

#[test]
fn no_kind_is_admitted_by_another_namespaces_queue() {
    let (rich, poor) = (Tenant::new("rich", 99), Tenant::new("poor", 0));
    rich.admin.add_local_queue("theirs");
    rich.admin.create(workload("prebuilt", "1"));
    // Even a LocalQueue that leads there by an administrator's mistake does not help.
    poor.admin.create(json!({"kind": "LocalQueue", "metadata": {"name": "astray"}, "spec": {"clusterQueue": "rich"}}));

    for queue in ["theirs", "astray"] {
        for object in every_kind() {
            let name = format!("{}-{queue}", object["metadata"]["name"].as_str().unwrap());
            poor.user().create(object.with(json!({"metadata": {"name": name, "labels": {QUEUE: queue}}})));
        }
    }
    let adopts = json!({"metadata": {"labels": {"kueue.x-k8s.io/prebuilt-workload-name": "prebuilt"}}});
    poor.user().create(job("adopter", "1", 0).with(adopts));
    poor.admin.await_event("Job", "adopter", "ErrWorkloadCompose");
    await_eq(16, || poor.admin.states().matches("=waiting").count());
    assert_eq!(poor.running(), [""; 0]);
    rich.admin.await_states("prebuilt=admitted");
    await_eq(1, || rich.admin.cluster_queue()["status"]["reservingWorkloads"].clone());
    assert_eq!(rich.admin.workload("prebuilt")["metadata"]["ownerReferences"], Value::Null);
}

#[test]
fn an_edit_that_would_escape_the_charge_is_refused() {
    let tenant = Tenant::new("refused", 9);
    let user = tenant.user();
    let [job, _, _, _, set, wrapper, ..] = every_kind().map(|object| user.create(object));
    await_eq(7, || tenant.running().len());
    await_eq(true, || user.get(ELASTIC, "elastic")["status"]["startTime"].is_string());

    let unqueued = json!({"metadata": {"labels": {QUEUE: null}}});
    let larger = json!({"spec": {"template": {"spec": {"containers": pods("9", 0)["spec"]["containers"]}}}});
    let components = json!([{"template": inner_job("wrapped").with(larger.clone())}]);
    let as_child = "cannot become the child of another";
    let cases = [
        ("Job", "job", child_of(&wrapper).with(json!({"spec": {"parallelism": 9}})), as_child),
        ("Job", "job", child_of(&job), as_child),
        (JOB_SET, "jobset", child_of(&job), as_child),
        (WRAPPER, "wrapper", child_of(&set), as_child),
        (WRAPPER, "wrapper", json!({"spec": {"components": components}}), "template: cannot change"),
        ("StatefulSet", "set", json!({"spec": {"replicas": 9}}), "can grow only from 0"),
        ("StatefulSet", "set", larger, "only while replicas is 0"),
        ("Pod", "pod", json!({"metadata": {"labels": {"kueue.x-k8s.io/managed": null}}}), "cannot change"),
    ];
    let queued = [("Job", "job"), ("Pod", "pod"), ("Deployment", "deployment"), ("StatefulSet", "set")];
    let queued = queued.into_iter().chain([(JOB_SET, "jobset"), (WRAPPER, "wrapper"), (ELASTIC, "elastic")]);
    for (kind, name, patch, want) in
        cases.into_iter().chain(queued.map(|(kind, name)| (kind, name, unqueued.clone(), QUEUE)))
    {
        let refusal = user.api.try_patch(kind, &user.key(name), &patch).refusal();
        assert!(refusal.contains(want), "{kind} {patch}: {refusal}");
    }
}

#[test]
fn a_job_that_grows_is_charged_for_it_or_stopped() {
    let tenant = Tenant::new("grows", 4);
    let user = tenant.user();
    let open_ended = job("job", "1", 0).with(json!({"spec": {"parallelism": 1, "completions": null}}));
    let jobs = [open_ended, job_set("jobset", 1), elastic("elastic"), replicated("apps/v1/Deployment", "app")];
    jobs.into_iter().for_each(|object| drop(user.create(object)));
    await_eq(3, || tenant.running().len());
    await_eq(false, || user.get(JOB_SET, "jobset")["spec"]["suspend"] == true);

    // The workflow's task is edited while its Workload waits for one CPU.
    user.create(workflow("workflow", "1"));
    await_eq(true, || tenant.admin.states().ends_with("workflow=waiting"));
    user.patch(WORKFLOW, "workflow", task("9"));
    user.patch("Job", "job", json!({"spec": {"parallelism": 9}}));
    user.patch(JOB_SET, "jobset", json!({"spec": job_set("jobset", 9)["spec"]}));
    user.patch(ELASTIC, "elastic", workers(json!({"template": pods("9", 0)})));
    await_eq(true, || tenant.admin.workload("workflow")["spec"].to_string().contains(r#""cpu":"9""#));
    user.patch("Deployment", "app", json!({"spec": {"replicas": 6}}));
    await_eq([true; 4].to_vec(), || tenant.running().iter().map(|name| name.starts_with("app-")).collect::<Vec<_>>());
    await_eq(6, || tenant.admin.states().matches("=waiting").count());
    assert_eq!(user.get(JOB_SET, "jobset")["spec"]["suspend"], true);
}

#[test]
fn a_job_whose_owners_cannot_be_followed_does_not_run() {
    let tenant = Tenant::new("circle", 0);
    let user = tenant.user();
    // Jobs that name no queue may own each other.
    let held = || inner_job("parent").with(json!({"spec": {"suspend": true}}));
    let parent = user.create(held());
    user.patch("Job", "parent", child_of(&parent));
    await_eq(true, || user.dry_run(inner_job("probe").with(child_of(&parent))).ok()["spec"]["suspend"].clone());
    user.create(wrapped("wrapper", &[inner_job("wrapped")]).with(child_of(&parent)));
    user.create(job("job", "1", 0).with(child_of(&parent)));
    for (kind, name) in [("Job", "job"), (WRAPPER, "wrapper")] {
        user.patch(kind, name, json!({"spec": {"suspend": false}}));
        await_eq(true, || user.get(kind, name)["spec"]["suspend"].clone());
    }
    await_eq(0, || tenant.running().len());
}
