//! A namespace's objects, saved and created again with new UIDs.

use serde_json::{Value, json};

use super::{await_counts, name, started, team};
use crate::{
    appwrapper::{WRAPPER, await_ready, in_queue, summary, wrapper},
    kit::{Team, With, await_eq, job, pods},
    pods::parent,
};

/// What a backup tool keeps of an object.
fn restorable(object: Value, kind: &str) -> Value {
    let (version, kind) = kind.rsplit_once('/').unwrap();
    let dropped = ["uid", "resourceVersion", "creationTimestamp", "managedFields", "ownerReferences"];
    let metadata: Value = dropped.into_iter().map(|field| (field, Value::Null)).collect();
    let object = object.with(json!({"apiVersion": version, "kind": kind, "metadata": metadata, "status": null}));
    let generated = json!({"labels": {"controller-uid": null, "batch.kubernetes.io/controller-uid": null}});
    match kind {
        "Pod" => object.with(json!({"spec": {"nodeName": null}})),
        "Job" => {
            object.with(json!({"metadata": generated, "spec": {"selector": null, "template": {"metadata": generated}}}))
        }
        _ => object,
    }
}

fn cpus_started(team: &Team) -> usize {
    let cpus =
        |pod: &Value| pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].as_str()?.parse::<usize>().ok();
    started(team).iter().filter_map(cpus).sum()
}

#[test]
fn restored_work_is_queued_again_and_all_that_runs_is_charged() {
    let (saved, restored) = (team("gate-saved", 9), team("gate-restored", 9));
    let inner = job("inner", "2", 0).with(json!({"apiVersion": "batch/v1", "metadata": {"labels": null}}));
    let data = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "data"}});
    saved.create(job("job", "2", 0));
    saved.create(wrapper("wrapper", &[data, inner]).with(in_queue()));
    saved.create(parent("StatefulSet", "db", 2));
    saved.create(pods("1", 0).with(json!({"kind": "Pod", "metadata": job("lone", "1", 0)["metadata"]})));
    await_counts(&saved, [5, 0]);
    saved.patch("ConfigMap", "data", json!({"data": {"written": "as it ran"}}));

    let kinds =
        ["v1/ConfigMap", "v1/Pod", "batch/v1/Job", "apps/v1/StatefulSet", "kueue.x-k8s.io/v1beta2/Workload", WRAPPER];
    for kind in kinds {
        for object in saved.list(kind).into_iter().filter(|object| name(object) != "kube-root-ca.crt") {
            let object = restorable(object, kind).with(json!({"metadata": {"namespace": restored.name}}));
            // The tool passes over what exists, as the Workload that a group's pods have just asked for does.
            let reply = restored.api.post(&object, "");
            assert!([201, 409].contains(&reply.code), "{reply:?}");
        }
    }
    // The copies of the Jobs' pods belong to nothing now, and queue by themselves until they are deleted.
    for copy in restored
        .list("Pod")
        .iter()
        .filter(|pod| saved.get("Pod", name(pod))["metadata"]["labels"]["job-name"].is_string())
    {
        assert_eq!(copy["metadata"]["labels"]["kueue.x-k8s.io/managed"], "true");
        assert!(cpus_started(&restored) <= 9);
        restored.api.try_delete("Pod", &restored.key(name(copy)), "");
    }
    await_ready(&restored, "wrapper");
    await_counts(&restored, [5, 0]);
    restored.await_usage("7");
    await_eq(7, || cpus_started(&restored));
    assert_eq!(summary(&restored, "wrapper"), "Running");
    assert_eq!(restored.get("ConfigMap", "data")["data"]["written"], "as it ran");
    restored.delete(WRAPPER, "wrapper");
    await_eq(Value::Null, || restored.get("ConfigMap", "data"));
}
