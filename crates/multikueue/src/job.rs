//! A job as MultiKueue sees it: its objects and its Workloads, on the manager and on a worker.
//!
//! Most jobs have one of each. A pod group has several objects, and a LeaderWorkerSet or a job with slices several Workloads.

use std::sync::Arc;

use berth_api::{
    Condition, Key, Kind, Meta, Object, RawJson, kinds,
    kueue::{
        DispatchedKind, PodSet, Workload,
        names::{annotation, condition},
    },
    pod::{names, replica},
};
use berth_runtime::ApiError;
use berth_workload::may_run;
use jiff::Timestamp;
use serde_json::json;

pub(crate) const EVENT_REASON: &str = "MultiKueue";

/// An object of any kind.
pub(crate) type JobObject = Object<RawJson, RawJson>;

/// On the copy of a Workload, which has no owner at first: the key of its job.
pub(crate) const JOB: &str = "berth.dev/multikueue-job";

/// Such as `team/Job.batch:train`.
fn key(namespace: &str, api_version: &str, kind: &str, name: &str) -> Key {
    Key::new(namespace, &format!("{kind}.{}:{name}", api_version.split_once('/').map_or("", |(group, _)| group)))
}

fn group_key(namespace: &str, group: &str) -> Key {
    key(namespace, "v1", "Pod", &format!("group:{group}"))
}

pub(crate) fn has_kind(job: &Key, kind: &Kind) -> bool {
    job.name().starts_with(key("", &kind.api_version, &kind.name, "").as_str())
}

pub(crate) fn key_of_object(kind: &Kind, object: &Meta) -> Key {
    match object.annotation(names::GROUP_NAME).or(object.label(names::GROUP_NAME)) {
        Some(group) if *kind == kinds::POD => group_key(&object.namespace, group),
        _ => key(&object.namespace, &kind.api_version, &kind.name, &object.name),
    }
}

/// One that has no job stands for itself.
pub(crate) fn key_of_workload(workload: &Workload) -> Key {
    let Meta { namespace, name, owner_references, .. } = &workload.metadata;
    match workload.job() {
        Some(job) => key(namespace, &job.api_version, &job.kind, &job.name),
        None if owner_references.iter().any(|owner| owner.kind == "Pod") => group_key(namespace, name),
        None => key(namespace, "", &kinds::WORKLOAD.name, name),
    }
}

pub(crate) fn key_of_copy(copy: &Workload) -> Key {
    copy.metadata.annotation(JOB).map_or_else(|| key_of_workload(copy), |job| Key::new(&copy.metadata.namespace, job))
}

/// A copy that Kueue has made does not always say which object it is of.
pub(crate) fn is_copy_of(copy: &Meta, original: &Meta) -> bool {
    copy.name == original.name && copy.annotation(annotation::ORIGIN_UID).is_none_or(|uid| uid == original.uid)
}

/// An earlier job of the same name may have left its Workload.
pub(crate) fn is_of(workload: &Workload, object: &JobObject) -> bool {
    workload.job().is_none_or(|job| job.uid == object.metadata.uid)
}

pub(crate) fn is_left_to_multikueue(kind: &DispatchedKind, object: &JobObject) -> bool {
    kind.managed_by.as_ref().is_none_or(|field| field.is_multikueue(&json!({"spec": object.spec})))
}

/// The pod sets that a worker is sent. The pods of a group that have succeeded do not run again.
pub(crate) fn remaining(workload: &Workload) -> Vec<PodSet> {
    let is_done = |pod_set: &&PodSet| pod_set.count > 0 && workload.needed(pod_set) == 0;
    let left = workload.spec.pod_sets.iter().filter(|pod_set| !is_done(pod_set));
    left.map(|pod_set| PodSet { count: workload.needed(pod_set), ..pod_set.clone() }).collect()
}

/// A job on the manager.
pub(crate) struct Job<'a> {
    pub(crate) key: Key,
    /// Nothing if it is of a kind that cannot be sent.
    pub(crate) kind: Option<&'a DispatchedKind>,
    /// Those that have not finished, in the order of [`position`].
    pub(crate) workloads: Vec<Arc<Workload>>,
    pub(crate) objects: Vec<Arc<JobObject>>,
}

/// The first of a job's Workloads chooses the worker for all.
pub(crate) fn position(workload: &Workload) -> impl Ord + use<> {
    let replica = workload.metadata.annotation(replica::WORKLOAD_INDEX).and_then(|index| index.parse::<u32>().ok());
    (replica, workload.metadata.created(), workload.metadata.key())
}

impl Job<'_> {
    pub(crate) fn is(&self, kind: &Kind) -> bool {
        self.kind.is_some_and(|own| own.kind == *kind)
    }

    pub(crate) fn has_ended(&self, object: &JobObject) -> bool {
        self.is(&kinds::POD) && matches!(object.status.to_value()["phase"].as_str(), Some("Succeeded" | "Failed"))
    }

    /// Whether a part of it was admitted before its queue had the check.
    pub(crate) fn runs_here(&self) -> bool {
        self.workloads.iter().any(|workload| may_run(workload) && workload.worker().is_none())
    }

    pub(crate) fn worker(&self) -> Option<&str> {
        self.workloads.iter().find_map(|workload| workload.worker())
    }
}

/// What the status of a Workload on the manager asks of one worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Task {
    Nothing,
    /// To queue a copy of the Workload, with no job.
    Queue,
    Run,
    Stop,
}

impl Task {
    pub(crate) fn of(workload: &Workload, worker: &str) -> Self {
        let is_nominated = workload.status.nominated_cluster_names.iter().any(|name| name == worker);
        match workload.worker() {
            Some(name) if name == worker && may_run(workload) && workload.spec.active => Self::Run,
            Some(name) if name == worker => Self::Stop,
            None if is_nominated && awaits_worker(workload) => Self::Queue,
            _ => Self::Nothing,
        }
    }
}

/// One that was admitted before its queue had the check runs on where it is.
pub(crate) fn awaits_worker(workload: &Workload) -> bool {
    workload.holds_quota()
        && workload.spec.active
        && workload.eviction().is_none()
        && !workload.is_admitted()
        && !workload.metadata.is_deleting()
}

/// The last copy of a job that a worker did not take.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) error: ApiError,
    pub(crate) at: Timestamp,
}

impl Failure {
    /// Whether the worker has said no to this very job, and is not just in trouble.
    pub(crate) fn is_refusal(&self) -> bool {
        self.error.is_permanent() || self.error.is_stale()
    }
}

/// What one worker has of a job.
#[derive(Clone, Debug, Default)]
pub(crate) struct Copies {
    pub(crate) workloads: Vec<Arc<Workload>>,
    pub(crate) objects: Vec<Arc<JobObject>>,
    pub(crate) failure: Option<Failure>,
    /// Why it does not let the manager edit or delete them.
    pub(crate) refusal: Option<ApiError>,
}

impl Copies {
    pub(crate) fn workload(&self, original: &Workload) -> Option<&Workload> {
        self.workloads.iter().map(Arc::as_ref).find(|copy| is_copy_of(&copy.metadata, &original.metadata))
    }

    pub(crate) fn object(&self, original: &Meta) -> Option<&JobObject> {
        self.objects.iter().map(Arc::as_ref).find(|copy| is_copy_of(&copy.metadata, original))
    }

    /// The condition with which its job has ended here, unless another worker has taken over since.
    pub(crate) fn result(&self, job: &Job, original: &Workload, worker: &str) -> Option<&Condition> {
        let copy = self.workload(original).filter(|_| original.worker().is_none_or(|name| name == worker))?;
        // A pod that is evicted or deleted fails too.
        let has_failed =
            |pod: &Arc<JobObject>| pod.status.to_value()["phase"] == "Failed" && !pod.metadata.is_deleting();
        copy.status.conditions.if_true(condition::FINISHED).filter(|end| match end.reason.as_str() {
            _ if original.metadata.is_deleting() => false,
            "Succeeded" => true,
            "Failed" => !job.is(&kinds::POD) || self.objects.iter().any(has_failed),
            _ => false,
        })
    }

    /// The copy that competes for a Workload that has no worker yet. Any other is left from an earlier admission.
    pub(crate) fn offer(&self, job: &Job, original: &Workload) -> Option<&Workload> {
        self.workload(original).filter(|copy| {
            let has_had_job = !copy.metadata.owner_references.is_empty() && job.worker().is_none();
            let counts = |pod_sets: &[PodSet]| pod_sets.iter().map(|pod_set| pod_set.count).collect::<Vec<_>>();
            let is_same = copy.spec.queue_name == original.spec.queue_name
                && counts(&copy.spec.pod_sets) == counts(&remaining(original));
            let is_over = copy.is_finished() || copy.metadata.is_deleting() || copy.eviction().is_some();
            is_same && copy.spec.active && !has_had_job && !is_over
        })
    }
}
