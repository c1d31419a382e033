use super::{JobSpec, JobStatus, names};
use crate::{Key, Kind, Meta, Object, kueue::is_copy};

pub const KIND: Kind = Kind::new("inference.kubedl.io/v1alpha1", "ElasticBatchJob", "elasticbatchjobs");

pub type ElasticBatchJob = Object<JobSpec, JobStatus>;

impl ElasticBatchJob {
    /// A copy on a worker cluster goes on from the status that its original had.
    pub fn known_status(&self) -> JobStatus {
        let is_new_copy = is_copy(&self.metadata) && self.status == JobStatus::default();
        let initial = self.metadata.annotation(names::annotation::INITIAL_STATUS).filter(|_| is_new_copy);
        initial.and_then(|json| crate::decode(json).ok()).unwrap_or_else(|| self.status.clone())
    }
}

/// The job that a pod belongs to. An orphan is known by its labels.
pub fn job_of(pod: &Meta) -> Option<Key> {
    let name = pod.label(names::label::JOB_NAME).filter(|_| pod.label(names::label::GROUP_NAME) == Some(KIND.group()));
    pod.controller_key(&KIND).or_else(|| Some(Key::new(&pod.namespace, name?)))
}
