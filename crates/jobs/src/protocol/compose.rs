//! The Workload that a job asks for, and the grants that an admitted Workload gives it.

use std::fmt::Write;

use berth_api::{
    Key, Kind, Labels, Meta, kinds,
    kueue::{
        PodSet, PodSetAssignment, PodSetUpdate, PriorityClassRef, ResourceFlavor, Workload, WorkloadPriorityClass,
        WorkloadSpec,
        names::{RESOURCE_IN_USE, annotation, label},
    },
    pod::{PodTemplate, PriorityClass},
    syntax,
};
use berth_runtime::{Context, Controller, Source, Store};
use serde_json::Value;
use sha1::{Digest, Sha1};

use super::{Grant, template};

/// The Workload that a job should have.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Request {
    pub(crate) metadata: Meta,
    pub(crate) spec: WorkloadSpec,
    /// Why it cannot be made yet. One that exists already lives on.
    pub(crate) obstacle: Option<String>,
    /// Whether the job names a Workload that someone else makes.
    pub(crate) prebuilt: bool,
}

/// The name that Kueue would choose, so that either finds the other's Workloads.
pub(crate) fn workload_name(kind: &Kind, job: &Meta) -> String {
    let digest = Sha1::digest(format!("{}\n{}\n{}\n{}", kind.name, kind.group(), job.name, job.uid));
    let stem = format!("{}-{}", kind.name.to_lowercase(), job.name);
    format!("{}-{}", stem[..stem.floor_char_boundary(247)].trim_end_matches('.'), &hex(&digest)[..5])
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}

pub(crate) fn prebuilt_name(job: &Meta) -> Option<&str> {
    job.annotation(label::PREBUILT_WORKLOAD_NAME).or(job.label(label::PREBUILT_WORKLOAD_NAME))
}

/// The name of the Workload that a job has, or will have.
pub(crate) fn requested_name(kind: &Kind, job: &Meta) -> String {
    prebuilt_name(job).map_or_else(|| workload_name(kind, job), str::to_owned)
}

pub(crate) fn max_execution_time(job: &Meta) -> Result<Option<i32>, String> {
    let key = label::MAX_EXEC_TIME_SECONDS;
    let Some(text) = job.label(key) else { return Ok(None) };
    let seconds = text.parse().ok().filter(|&seconds| seconds > 0);
    seconds.map(Some).ok_or_else(|| format!("metadata.labels[{key}]: {text:?} is not a positive whole number"))
}

/// Makes jobs' Workloads, and reads what an admission gives their pods.
pub struct Composer {
    flavors: Store<ResourceFlavor>,
    workload_classes: Store<WorkloadPriorityClass>,
    pod_classes: Store<PriorityClass>,
    copied_labels: Vec<String>,
}

impl Composer {
    /// The queue's kinds need not be installed, since a job that names no queue runs without them.
    pub fn watch(context: &Context, copied_labels: &[String]) -> Self {
        Self {
            flavors: context.watch(Source::optional(kinds::RESOURCE_FLAVOR)),
            workload_classes: context.watch(Source::optional(kinds::WORKLOAD_PRIORITY_CLASS)),
            pod_classes: context.watch(kinds::PRIORITY_CLASS),
            copied_labels: copied_labels.to_vec(),
        }
    }

    /// For a controller that makes its own pods: its job's Workload, and why that cannot be created yet.
    pub fn workload(
        &self,
        kind: &Kind,
        job: &Meta,
        pod_sets: Vec<PodSet>,
        pod_class: &str,
    ) -> (Workload, Option<String>) {
        // Only the jobs that `edits` follows can be resumed by the annotation, so only they are held by it.
        let mut job = job.clone();
        job.annotations.remove(annotation::HOLD);
        let Request { metadata, spec, obstacle, .. } = self.request(kind, &job, pod_sets, pod_class);
        (
            Workload { metadata: Meta { name: workload_name(kind, &job), ..metadata }, spec, ..Workload::default() },
            obstacle,
        )
    }

    /// Ties a pod to an admitted Workload, and to the nodes of its flavors.
    pub fn inject(&self, workload: &Workload, pod_set: &str, pod: &mut Value) -> Result<(), String> {
        let grant = self.grants(workload)?.into_iter().find(|grant| grant.update.name == pod_set);
        template::inject(pod, &grant.ok_or_else(|| format!("pod set {pod_set} is not admitted"))?.update)
    }

    /// Makes passes for these keys when a priority class comes or goes, since a Workload may be waiting for one.
    pub fn on_new_class(
        &self,
        controller: Controller,
        keys: impl Fn() -> Vec<Key> + Clone + Send + Sync + 'static,
    ) -> Controller {
        let same = keys.clone();
        controller.related_when(&self.workload_classes, |_| (), move |_| keys()).related_when(
            &self.pod_classes,
            |_| (),
            move |_| same(),
        )
    }

    pub(crate) fn request(&self, kind: &Kind, job: &Meta, pod_sets: Vec<PodSet>, pod_class: &str) -> Request {
        let copied = self.copied_labels.iter().map(String::as_str);
        let mut labels = pick(&job.labels, copied);
        labels.insert(label::JOB_UID.to_owned(), job.uid.clone());
        let (priority, time_limit) = (priority(self, job, pod_class, &pod_sets), max_execution_time(job));
        let obstacle = priority.as_ref().err().or(time_limit.as_ref().err()).cloned();
        let (class, priority) = priority.unwrap_or_default().unzip();
        let hold = (job.annotation(annotation::HOLD) == Some("true")).then_some(annotation::HOLD);
        Request {
            metadata: Meta {
                name: requested_name(kind, job),
                namespace: job.namespace.clone(),
                labels,
                annotations: pick(&job.annotations, [annotation::ADMISSION_GATED_BY].into_iter().chain(hold)),
                finalizers: vec![RESOURCE_IN_USE.to_owned()],
                owner_references: vec![job.as_controller(kind)],
                ..Meta::default()
            },
            spec: WorkloadSpec {
                pod_sets,
                queue_name: job.label(label::QUEUE_NAME).unwrap_or_default().to_owned(),
                priority: Some(priority.unwrap_or(0)),
                priority_class_ref: class,
                active: hold.is_none(),
                maximum_execution_time_seconds: time_limit.unwrap_or_default(),
                ..WorkloadSpec::default()
            },
            obstacle,
            prebuilt: prebuilt_name(job).is_some(),
        }
    }

    /// What each pod set gets from its flavors and checks, in the order of the spec. Empty without a reservation.
    pub(crate) fn grants(&self, workload: &Workload) -> Result<Vec<Grant>, String> {
        let Some(admission) = workload.reservation() else { return Ok(Vec::new()) };
        let grant = |pod_set: &PodSet| {
            let assignment = admission.pod_set_assignments.iter().find(|assignment| assignment.name == pod_set.name);
            let assignment = assignment.ok_or_else(|| format!("the admission lacks pod set {}", pod_set.name))?;
            let mut update = marks(workload, &admission.cluster_queue, assignment);
            for name in assignment.flavors.values() {
                let flavor = self.flavors.get(&Key::cluster(name));
                let flavor = &flavor.ok_or_else(|| format!("ResourceFlavor {name} no longer exists"))?.spec;
                merge(&mut update.node_selector, &flavor.node_labels)?;
                update.tolerations.extend(flavor.tolerations.iter().cloned());
            }
            let from_checks = workload.status.admission_checks.iter().flat_map(|check| &check.pod_set_updates);
            for added in from_checks.filter(|added| added.name == pod_set.name) {
                merge(&mut update.labels, &added.labels)?;
                merge(&mut update.annotations, &added.annotations)?;
                merge(&mut update.node_selector, &added.node_selector)?;
                update.tolerations.extend(added.tolerations.iter().cloned());
            }
            Ok(Grant { update, count: assignment.count.unwrap_or(pod_set.count) })
        };
        workload.spec.pod_sets.iter().map(grant).collect()
    }
}

/// The labels and the annotation that tie a pod to its Workload and queues.
fn marks(workload: &Workload, cluster_queue: &str, assignment: &PodSetAssignment) -> PodSetUpdate {
    let labels = [
        (label::POD_SET, assignment.name.as_str()),
        (label::LOCAL_QUEUE_NAME, &workload.spec.queue_name),
        (label::CLUSTER_QUEUE_NAME, cluster_queue),
    ];
    let labels = labels.into_iter().filter(|(_, value)| syntax::label_value(value).is_ok());
    PodSetUpdate {
        name: assignment.name.clone(),
        labels: labels.map(|(key, value)| (key.to_owned(), value.to_owned())).collect(),
        annotations: Labels::from([(annotation::WORKLOAD.to_owned(), workload.metadata.name.clone())]),
        ..PodSetUpdate::default()
    }
}

fn merge(into: &mut Labels, more: &Labels) -> Result<(), String> {
    for (key, value) in more {
        if let Some(other) = into.insert(key.clone(), value.clone()).filter(|other| other != value) {
            return Err(format!("its flavors and checks give {key} two values, {other:?} and {value:?}"));
        }
    }
    Ok(())
}

fn pick<'a>(from: &Labels, keys: impl IntoIterator<Item = &'a str>) -> Labels {
    keys.into_iter().filter_map(|key| Some((key.to_owned(), from.get(key)?.clone()))).collect()
}

/// From the job's label, else from `pod_class` or the first pod set that names one, else from the global default.
fn priority(
    stores: &Composer,
    job: &Meta,
    pod_class: &str,
    pod_sets: &[PodSet],
) -> Result<Option<(PriorityClassRef, i32)>, String> {
    if let Some(name) = job.label(label::PRIORITY_CLASS) {
        let class = stores
            .workload_classes
            .named(name)
            .ok_or_else(|| format!("WorkloadPriorityClass {name:?} does not exist"))?;
        return Ok(Some((PriorityClassRef::new(&kinds::WORKLOAD_PRIORITY_CLASS, name), class.value)));
    }
    let templates = pod_sets.iter().filter_map(|pod_set| pod_set.template.read::<PodTemplate>().ok());
    let named = templates.map(|template| template.spec.priority_class_name);
    let class = match [pod_class.to_owned()].into_iter().chain(named).find(|name| !name.is_empty()) {
        Some(name) => {
            Some(stores.pod_classes.named(&name).ok_or_else(|| format!("PriorityClass {name:?} does not exist"))?)
        }
        None => {
            stores.pod_classes.all().into_iter().filter(|class| class.global_default).min_by_key(|class| class.value)
        }
    };
    Ok(class.map(|class| (PriorityClassRef::new(&kinds::PRIORITY_CLASS, &class.metadata.name), class.value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workloads_get_the_names_that_kueue_gives_them() {
        let job = |name: &str| Meta {
            name: name.into(),
            uid: "00000000-0000-0000-0000-000000000001".into(),
            ..Meta::default()
        };
        assert_eq!(workload_name(&kinds::JOB, &job("sample")), "job-sample-17ca4");
        assert_eq!(workload_name(&kinds::JOB, &job(&"a".repeat(253))).len(), 253);
        assert_eq!(syntax::dns_subdomain(&workload_name(&kinds::JOB, &job(&format!("{}.b", "a".repeat(242))))), Ok(()));
    }
}
