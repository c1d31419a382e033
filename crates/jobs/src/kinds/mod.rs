//! The kinds of job that have a suspend flag. An adapter says how to read and change one; it makes no decisions.

mod batch;

use std::sync::Arc;

use berth_api::{Findings, Kind, Object, RawJson, kueue::PodSet};
use berth_runtime::Source;
use serde_json::{Value, json};

use crate::{
    Integrations,
    protocol::{Grant, Job},
};

/// A job of any kind, as it is cached.
pub(crate) type JobObject = Object<RawJson, RawJson>;

/// The JSON that adapters work on.
pub(crate) fn to_value(object: &JobObject) -> Value {
    json!({"metadata": object.metadata, "spec": object.spec.to_value(), "status": object.status.to_value()})
}

pub(crate) trait Adapter: Send + Sync {
    fn kind(&self) -> &Kind;

    fn source(&self) -> Source;

    /// An error names the field that is missing or wrong.
    fn read(&self, object: &Value) -> Result<Job, String>;

    /// Sets the suspend flag and nothing else.
    fn suspend(&self, object: &mut Value) -> Result<(), String>;

    /// Adds each grant to its pod set, and clears the suspend flag.
    fn start(&self, object: &mut Value, grants: &[Grant]) -> Result<(), String>;

    /// Takes the next step towards a job that is suspended and has its `original` pod sets back.
    /// One step changes either the status or the rest, since they are written apart.
    fn stop(&self, object: &mut Value, original: &[PodSet]) -> Result<(), String>;

    /// The kind's own rules for a queued job.
    fn check(&self, _object: &Value, _old: Option<&Value>, _findings: &mut Findings) {}
}

/// Names in `integrations.frameworks` that Kueue knows and Berth does not.
pub(crate) const KUEUE_ONLY: [&str; 17] = [
    "pod",
    "deployment",
    "statefulset",
    "jobset.x-k8s.io/jobset",
    "ray.io/rayjob",
    "ray.io/raycluster",
    "kubeflow.org/pytorchjob",
    "kubeflow.org/mpijob",
    "kubeflow.org/jaxjob",
    "kubeflow.org/paddlejob",
    "kubeflow.org/tfjob",
    "kubeflow.org/xgboostjob",
    "leaderworkerset.x-k8s.io/leaderworkerset",
    "ray.io/rayservice",
    "sparkoperator.k8s.io/sparkapplication",
    "trainer.kubeflow.org/trainjob",
    "workload.codeflare.dev/appwrapper",
];

/// Every name that `integrations.frameworks` may list.
pub(crate) fn frameworks(_integrations: &Integrations) -> Vec<String> {
    vec![batch::FRAMEWORK.to_owned()]
}

pub(crate) fn enabled(integrations: &Integrations) -> Vec<Arc<dyn Adapter>> {
    let batch: Arc<dyn Adapter> = Arc::new(batch::BatchJob);
    integrations.enables(batch::FRAMEWORK).then_some(batch).into_iter().collect()
}
