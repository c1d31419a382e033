use super::{JobSpec, JobStatus, names};
use crate::{Key, Kind, Meta, Object};

pub const KIND: Kind = Kind::new("inference.kubedl.io/v1alpha1", "ElasticBatchJob", "elasticbatchjobs");

pub type ElasticBatchJob = Object<JobSpec, JobStatus>;

/// The job that a pod belongs to. An orphan is known by its labels.
pub fn job_of(pod: &Meta) -> Option<Key> {
    let name = pod.label(names::label::JOB_NAME).filter(|_| pod.label(names::label::GROUP_NAME) == Some(KIND.group()));
    pod.controller_key(&KIND).or_else(|| Some(Key::new(&pod.namespace, name?)))
}
