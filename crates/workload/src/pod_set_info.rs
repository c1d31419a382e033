//! What an admission gives the pods of each pod set.

use std::sync::Arc;

use berth_api::{
    Labels, Requirement,
    kueue::{
        PodSet, PodSetAssignment, PodSetUpdate, ResourceFlavor, Workload, is_copy,
        names::{annotation, label, topology},
    },
    pod::{Pod, names::TOPOLOGY_GATE},
    syntax,
};
use serde_json::{Value, json};

use crate::{InjectError, template};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodSetInfo {
    /// From its flavors and checks, with the labels and the annotation that tie a pod to its Workload.
    pub update: PodSetUpdate,
    /// How many pods are admitted.
    pub count: i32,
    /// Whether it is pinned on a flavor that has a Topology. Its template then gets the gate and the annotation that
    /// Kueue would give it, so that Kueue can pin the job's later pods.
    pub has_topology: bool,
    /// What keeps a pod that is not pinned to a node off those of Reservations. Templates do not get it.
    pub unreserved: Vec<Requirement>,
}

impl PodSetInfo {
    /// One for each pod set, in the order of the spec. Empty without a reservation.
    pub(crate) fn all(
        workload: &Workload,
        unreserved: &[Requirement],
        flavor: impl Fn(&str) -> Option<Arc<ResourceFlavor>>,
    ) -> Result<Vec<Self>, InjectError> {
        let Some(admission) = workload.reservation() else { return Ok(Vec::new()) };
        let info = |pod_set: &PodSet| {
            let assignment = admission.pod_set_assignments.iter().find(|assignment| assignment.name == pod_set.name);
            let assignment = assignment.ok_or_else(|| InjectError::AssignmentNotFound(pod_set.name.clone()))?;
            let mut update = marks(workload, &admission.cluster_queue, assignment);
            let mut has_topology = false;
            for name in assignment.flavors.values() {
                let flavor = &flavor(name).ok_or_else(|| InjectError::FlavorNotFound(name.clone()))?.spec;
                merge(&mut update.node_selector, &flavor.node_labels)?;
                update.tolerations.extend(flavor.tolerations.iter().cloned());
                has_topology |= flavor.topology_name.is_some() && assignment.topology_assignment.is_some();
            }
            if has_topology && !pod_set.template.get().contains(topology::PREFIX) && !pod_set.asked().names_a_level() {
                update.annotations.insert(topology::UNCONSTRAINED.into(), "true".into());
            }
            let from_checks = workload.status.admission_checks.iter().flat_map(|check| &check.pod_set_updates);
            for added in from_checks.filter(|added| added.name == pod_set.name) {
                merge(&mut update.labels, &added.labels)?;
                merge(&mut update.annotations, &added.annotations)?;
                merge(&mut update.node_selector, &added.node_selector)?;
                update.tolerations.extend(added.tolerations.iter().cloned());
            }
            let count = assignment.count.unwrap_or(pod_set.count);
            Ok(Self { update, count, has_topology, unreserved: unreserved.to_vec() })
        };
        workload.spec.pod_sets.iter().map(info).collect()
    }

    /// Adds it to a pod template, in place of the marks of any earlier start.
    pub fn inject(&self, pods: &mut Value) -> Result<(), InjectError> {
        self.inject_pod(pods)?;
        if self.has_topology {
            template::add_gates(pods, &[TOPOLOGY_GATE])?;
        }
        Ok(())
    }

    pub(crate) fn inject_pod(&self, pod: &mut Value) -> Result<(), InjectError> {
        template::unmark(pod);
        template::add(pod, &self.update)
    }
}

/// A pod's JSON without these gates. Those of others stay.
pub fn without_gates(pod: &Pod, gates: &[&str]) -> Value {
    let mut pod = json!({"metadata": pod.metadata, "spec": pod.spec});
    if let Some(present) = pod.pointer_mut("/spec/schedulingGates").and_then(Value::as_array_mut) {
        present.retain(|gate| !gates.iter().any(|name| gate["name"] == *name));
    }
    pod
}

/// The labels and the annotation that tie a pod to its Workload and queues.
fn marks(workload: &Workload, cluster_queue: &str, assignment: &PodSetAssignment) -> PodSetUpdate {
    let labels = [
        (label::POD_SET, assignment.name.as_str()),
        (label::LOCAL_QUEUE_NAME, &workload.spec.queue_name),
        (label::CLUSTER_QUEUE_NAME, cluster_queue),
    ];
    let of_copy = is_copy(&workload.metadata).then_some((label::MULTIKUEUE_POD, "true"));
    let labels = labels.into_iter().chain(of_copy).filter(|(_, value)| syntax::label_value(value).is_ok());
    let (meta, first) = (&workload.metadata, workload.metadata.annotation(annotation::SLICE_NAME));
    let names =
        [(annotation::WORKLOAD, meta.name.as_str())].into_iter().chain(first.map(|it| (annotation::SLICE_NAME, it)));
    PodSetUpdate {
        name: assignment.name.clone(),
        labels: labels.map(|(key, value)| (key.to_owned(), value.to_owned())).collect(),
        annotations: names.map(|(key, name)| (key.to_owned(), name.to_owned())).collect(),
        ..PodSetUpdate::default()
    }
}

fn merge(into: &mut Labels, more: &Labels) -> Result<(), InjectError> {
    for (key, value) in more {
        if let Some(first) = into.insert(key.clone(), value.clone()).filter(|first| first != value) {
            return Err(InjectError::Ambiguous { key: key.clone(), first, second: value.clone() });
        }
    }
    Ok(())
}
