//! Each kind of job runs on a worker and not on the manager, and its status comes home.

use serde_json::{Value, json};

use super::site::{FILES, RUN, Site, running, worker_of};
use crate::{
    declared::{JOB_SET, child_of, job_set, object},
    kit::{With, await_eq, condition, elastic, job, metric, pods, sized, workload},
};

pub(super) const WRAPPER: &str = "workload.codeflare.dev/v1beta2/AppWrapper";
pub(super) const ELASTIC: &str = "inference.kubedl.io/v1alpha1/ElasticBatchJob";

pub(super) fn as_in_the_manual(site: &Site) {
    let [home, ..] = site.teams_named("research");
    await_eq("True", || condition(&home.get("LocalQueue", "main"), "Active")["status"].clone());
    site.cluster.kubectl(&["apply", "--filename", &format!("{FILES}/job.yaml")]).unwrap();
    await_eq("True", || condition(&home.get("Job", "hello"), "Complete")["status"].clone());
    home.await_states("hello=finished");
    site.await_no_copies("research", &["Job"]);
    let worker = worker_of(&home, "hello").as_str().unwrap().to_owned();
    assert_eq!((site.runs("research"), home.list("Pod")), (format!("hello@{worker}"), vec![]));
    let listed = site.berth("list -n research --finished");
    assert!(listed.contains(" CLUSTER ") && listed.contains(&format!(" {worker}")), "{listed}");
    let labels = [r#"cluster_queue="research""#, &format!(r#"cluster="{worker}""#)];
    assert_eq!(metric(&site.manager, "kueue_multikueue_workloads_admitted_total", &labels).to_string(), "1");
}

fn pod(name: &str, seconds: u32) -> Value {
    pods("1", seconds).with(json!({"kind": "Pod", "metadata": job(name, "1", 0)["metadata"]}))
}

/// One of the two pods of `group`.
pub(super) fn member(name: &str, seconds: u32) -> Value {
    let labels = json!({"kueue.x-k8s.io/pod-group-name": "group"});
    let annotations = json!({"kueue.x-k8s.io/pod-group-total-count": "2"});
    pod(name, seconds).with(json!({"metadata": {"labels": labels, "annotations": annotations}}))
}

/// One of each kind that ends by itself, with two pods where it can have them. The names are also those of the Workloads.
pub(super) fn ending_jobs() -> [(&'static str, Vec<Value>); 5] {
    let inner = job("inner", "1", 1).with(json!({"apiVersion": "batch/v1", "metadata": {"labels": null}}));
    let workers = json!({"elasticBatchReplicaSpecs": {"Worker": {"replicas": 2, "template": pods("1", 1)}}});
    [
        ("batch", vec![object(ELASTIC, "batch", &workers)]),
        ("group", vec![member("group-0", 1), member("group-1", 1)]),
        ("job", vec![job("job", "1", 1).with(sized(2))]),
        ("pod", vec![pod("pod", 1)]),
        ("wrapper", vec![object(WRAPPER, "wrapper", &json!({"components": [{"template": inner}]}))]),
    ]
}

/// Whether the object on the manager says that it has succeeded.
pub(super) fn has_succeeded(site: &Site, namespace: &str, manifest: &Value) -> bool {
    let [version, kind, name] =
        ["/apiVersion", "/kind", "/metadata/name"].map(|at| manifest.pointer(at).and_then(Value::as_str));
    let kind = version.into_iter().chain(kind).collect::<Vec<_>>().join("/");
    let object = site.api.get(&kind, &format!("{namespace}/{}", name.unwrap()));
    object["status"]["phase"] == "Succeeded"
        || ["Complete", "Succeeded"].iter().any(|it| condition(&object, it)["status"] == "True")
}

pub(super) fn each_runs_to_its_end(site: &Site) {
    let [home, ..] = site.teams("kinds", [20, 20, 0]);
    let manifests = ending_jobs().map(|(_, manifests)| manifests).concat();
    for manifest in &manifests {
        home.create(manifest.clone());
    }
    home.create(job("brief", "2", 1).with(json!({"spec": {"ttlSecondsAfterFinished": 0}})));
    let mut failing = job("failing", "1", 1).with(json!({"spec": {"backoffLimit": 0}}));
    failing["spec"]["template"]["spec"]["containers"][0]["command"] = json!(["false"]);
    home.create(failing);
    for manifest in &manifests {
        await_eq(true, || has_succeeded(site, "kinds", manifest));
    }
    await_eq("True", || condition(&home.get("Job", "failing"), "Failed")["status"].clone());
    await_eq(Value::Null, || home.get("Job", "brief"));
    site.await_no_copies("kinds", &["Job", WRAPPER, ELASTIC]);
    home.await_usage("0");
    let once = "batch@east brief@east failing@east group-0@east group-1@east job@east pod@east wrapper@east";
    assert_eq!(site.runs("kinds"), once);
    let here = home.list("Pod");
    assert!(here.len() == 3 && here.iter().all(|pod| pod["spec"]["nodeName"].is_null()), "{here:?}");
}

pub(super) fn services_follow_their_size(site: &Site) {
    let [home, _, west] = site.teams("services", [9, 0, 9]);
    for (kind, name) in [("StatefulSet", "set"), ("Deployment", "web")] {
        let template =
            pods("1", 0).with(json!({"metadata": {"labels": {"app": name}}, "spec": {"restartPolicy": "Always"}}));
        let spec = json!({"replicas": 2, "selector": {"matchLabels": {"app": name}}, "template": template});
        home.create(object(&format!("apps/v1/{kind}"), name, &spec));
    }
    await_eq([2, 2], || ["set", "web"].map(|name| running(&west, name).len()));
    await_eq(2, || home.get("Deployment", "web")["status"]["readyReplicas"].clone());
    home.patch("Deployment", "web", json!({"spec": {"replicas": 1}}));
    home.patch("StatefulSet", "set", json!({"spec": {"replicas": 0}}));
    await_eq([0, 1], || ["set", "web"].map(|name| running(&west, name).len()));
    home.await_usage("1");
    home.patch("StatefulSet", "set", json!({"spec": {"replicas": 3}}));
    await_eq(3, || running(&west, "set").len());
    assert!(home.list("Pod").iter().all(|pod| pod["spec"]["nodeName"].is_null()));
    home.delete("Deployment", "web");
    home.delete("StatefulSet", "set");
    site.await_no_copies("services", &["StatefulSet"]);
    home.await_usage("0");
}

/// The test plays the kind's controller, on the worker.
pub(super) fn declared(site: &Site) {
    let [home, east, _] = site.teams("declared", [9, 9, 0]);
    let original = home.create(object(JOB_SET, "set", &job_set()));
    assert_eq!(original["spec"]["managedBy"], "kueue.x-k8s.io/multikueue");
    await_eq(false, || east.get(JOB_SET, "set")["spec"]["suspend"].clone());
    let copy = east.get(JOB_SET, "set");
    assert_eq!(copy["spec"]["managedBy"], Value::Null);
    // What an operator makes may have its parent's labels, and one may ignore `managedBy`.
    let child = job("child", "1", 0)
        .with(json!({"metadata": {"labels": copy["metadata"]["labels"]}, "spec": {"suspend": true}}));
    east.create(child_of(&copy, child));
    let stray =
        home.create(child_of(&original, pods("1", 0).with(json!({"kind": "Pod", "metadata": {"name": "stray"}}))));
    assert!(stray["spec"]["schedulingGates"].is_array(), "{stray}");
    for status in
        [json!({"restarts": 1}), json!({"restarts": 1, "conditions": [{"type": "Completed", "status": "True"}]})]
    {
        assert!(east.get("Job", "child").is_object() && home.get("Pod", "stray")["spec"]["schedulingGates"].is_array());
        east.patch(JOB_SET, "set", json!({"status": status}));
        await_eq(status, || home.get(JOB_SET, "set")["status"].clone());
    }
    home.await_states("set=finished");
    site.await_no_copies("declared", &[JOB_SET]);
}

/// The test plays the kind's controller on both sides.
pub(super) fn external(site: &Site) {
    let [home, east, _] = site.teams("external", [1, 1, 0]);
    let original = home.create(object(RUN, "run", &json!({"managedBy": "kueue.x-k8s.io/multikueue", "suspend": true})));
    home.create(child_of(&original, workload("run-1", "1")));
    await_eq(json!({"suspend": true}), || east.get(RUN, "run")["spec"].clone());
    let copy = east.get(RUN, "run");
    assert_eq!(copy["metadata"]["annotations"]["kueue.x-k8s.io/prebuilt-workload-name"], "run-1");
    east.patch("Workload", "run-1", child_of(&copy, json!({})));
    east.patch(RUN, "run", json!({"status": {"phase": "Done"}}));
    await_eq("Done", || home.get(RUN, "run")["status"]["phase"].clone());
    east.finish("run-1");
    home.await_states("run=finished");
    site.await_no_copies("external", &[RUN]);
}

pub(super) fn slices(site: &Site) {
    let [home, east, _] = site.teams("slices", [9, 3, 0]);
    home.create(job("a", "1", 0).with(elastic()).with(sized(1)));
    await_eq(1, || running(&east, "a").len());
    let first = running(&east, "a").remove(0);
    for count in [3, 2] {
        home.patch("Job", "a", sized(count));
        await_eq(count as usize, || running(&east, "a").len());
        home.await_usage(&count.to_string());
        east.await_usage(&count.to_string());
    }
    assert!(running(&east, "a").contains(&first));
    assert_eq!(site.runs("slices"), "a@east");
    home.delete("Job", "a");
    site.await_no_copies("slices", &["Job"]);
}
