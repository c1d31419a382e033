//! The gate's part in the pod webhooks.

use berth_api::{
    Findings, Key, Meta,
    json::{self, TypeError},
    kueue::names::{annotation, label},
    pod::{Pod, PodSpec, PodTemplate, Toleration, names},
};
use berth_workload::{PodSetInfo, template::add_gates};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::state::Jobs;

/// Ties a new pod to its Workload, and gates it. `first_slice` is nothing unless that is a slice.
pub(crate) fn attach(
    pod: &mut Value,
    workload: &str,
    first_slice: Option<&str>,
    cleans_up: bool,
) -> Result<(), TypeError> {
    let annotations = json::object(pod, &["metadata", "annotations"])?;
    annotations.insert(annotation::WORKLOAD.into(), workload.into());
    annotations.remove(annotation::SLICE_NAME);
    annotations.extend(first_slice.map(|name| (annotation::SLICE_NAME.into(), name.into())));
    annotations.remove(names::CLEANS_UP);
    annotations.extend(cleans_up.then(|| (names::CLEANS_UP.into(), "true".into())));
    let labels = json::object(pod, &["metadata", "labels"])?;
    labels.remove(label::MANAGED);
    // With this label, its gate cannot be lifted while the manager is down.
    labels.entry(label::POD_SET).or_insert("".into());
    add_gates(pod, &[names::QUOTA_GATE])?;
    unbind(pod)
}

/// A gated pod cannot have a `nodeName`, so it is sent to that node as a DaemonSet's pods are.
fn unbind(pod: &mut Value) -> Result<(), TypeError> {
    let node = json::object(pod, &["spec"])?.remove("nodeName");
    let Some(node) = node.filter(|node| node.as_str().is_some_and(|name| !name.is_empty())) else { return Ok(()) };
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    let terms = json::list(pod, &["spec", "affinity", "nodeAffinity", required, "nodeSelectorTerms"])?;
    if terms.is_empty() {
        terms.push(json!({}));
    }
    for term in terms {
        json::list(term, &["matchFields"])?.push(json!({"key": "metadata.name", "operator": "In", "values": [node]}));
    }
    // A pod with a `nodeName` is not kept off its node by these.
    json::list(pod, &["spec", "tolerations"])?.push(json!({"operator": "Exists", "effect": "NoSchedule"}));
    Ok(())
}

fn marks(pod: &Meta) -> [Option<&str>; 3] {
    [pod.annotation(annotation::WORKLOAD), pod.annotation(annotation::SLICE_NAME), pod.label(label::POD_SET)]
}

impl Jobs {
    /// A child may keep the template of an earlier admission, as an MPIJob's launcher does. What that admission's
    /// flavors and checks added is taken off its pods, since the gate can only add to a pod.
    pub(crate) fn drop_earlier_flavors(&self, meta: &Meta, pod: &mut Value, workload: &str) {
        let Some(workload) = self.stores.workloads.get(&Key::new(&meta.namespace, workload)) else { return };
        if meta.controller().map(|it| &it.uid) == workload.metadata.controller().map(|it| &it.uid) {
            return;
        }
        let templates = workload.spec.pod_sets.iter().filter_map(|set| set.template.read::<PodTemplate>().ok());
        let (mut labels, mut tolerations): (Vec<_>, Vec<_>) =
            templates.map(|template| (template.spec.node_selector, template.spec.tolerations)).unzip();
        for PodSetInfo { update, .. } in self.workloads.pod_set_infos(&workload).unwrap_or_default() {
            labels.push(update.node_selector);
            tolerations.push(update.tolerations);
        }
        let from_checks = workload.status.admission_checks.iter().flat_map(|check| &check.pod_set_updates);
        for update in from_checks.filter(|update| meta.label(label::POD_SET) == Some(&update.name)) {
            for (field, wanted) in
                [("/metadata/annotations", &update.annotations), ("/spec/nodeSelector", &update.node_selector)]
            {
                if let Some(present) = pod.pointer_mut(field).and_then(Value::as_object_mut) {
                    present.retain(|key, value| wanted.get(key).is_none_or(|wanted| value == wanted));
                }
            }
        }
        let flavors = self.stores.flavors.all();
        if let Some(selector) = pod.pointer_mut("/spec/nodeSelector").and_then(Value::as_object_mut) {
            selector.retain(|key, value| {
                labels.iter().any(|wanted| wanted.get(key).map(String::as_str) == value.as_str())
                    || !flavors.iter().any(|flavor| flavor.spec.node_labels.contains_key(key))
            });
        }
        if let Some(present) = pod.pointer_mut("/spec/tolerations").and_then(Value::as_array_mut) {
            present.retain(|each| {
                let Ok(each) = Toleration::deserialize(each) else { return true };
                tolerations.iter().any(|wanted| wanted.contains(&each))
                    || !flavors.iter().any(|flavor| flavor.spec.tolerations.contains(&each))
            });
        }
    }

    /// Refuses the edits by which a pod would leave its Workload, join another, or outgrow its place.
    pub(crate) fn check_pod_update(&self, pod: &Pod, old: &Pod, findings: &mut Findings) {
        let workload = self.stores.members.workload_of(old);
        if workload.is_none() && pod.workload().is_none() {
            return;
        }
        // A job's pod that passed for one that is queued by itself would be left to nobody.
        if pod.is_managed() && !old.is_managed() {
            findings.refuse(format_args!("metadata.labels[{}]", label::MANAGED), "cannot change");
        }
        if marks(&pod.metadata) != marks(&old.metadata) {
            let (workload, slice, pod_set) = (annotation::WORKLOAD, annotation::SLICE_NAME, label::POD_SET);
            findings.refuse(
                "metadata",
                format_args!("the annotations {workload} and {slice}, and the label {pod_set} cannot change"),
            );
        }
        if old.has_gate(names::QUOTA_GATE) && !pod.has_gate(names::QUOTA_GATE) {
            findings.refuse("spec.schedulingGates", format_args!("only Berth lifts {}", names::QUOTA_GATE));
        }

        let (Ok(spec), Ok(was)) = (pod.spec.read::<PodSpec>(), old.spec.read::<PodSpec>()) else { return };
        let is_resized = (&spec.containers, &spec.init_containers, &spec.resources)
            != (&was.containers, &was.init_containers, &was.resources);
        // One that waits is measured when it starts.
        let Some(workload) = workload.filter(|_| is_resized && !old.is_gated()) else { return };
        let Some(workload) = self.stores.workloads.get(&workload) else { return };
        let places = self.places(&workload);
        let pod_set = old.metadata.label(label::POD_SET).unwrap_or("main");
        let before = places.excess(pod_set, &was).unwrap_or_default();
        match places.excess(pod_set, &spec) {
            Ok(excess) if excess.iter().all(|(resource, amount)| before.get(resource) >= Some(amount)) => {}
            Ok(excess) => {
                findings.refuse("spec", format_args!("the resized pod {}", places.describe(pod_set, &excess)))
            }
            Err(cause) => findings.refuse("spec", cause),
        }
    }
}
