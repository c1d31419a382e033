use std::sync::Arc;

use berth_api::{
    Findings, Key, Kind, Object, RawJson,
    kueue::{ManagedBy, PodSet},
};
use berth_runtime::Source;
use berth_workload::PodSetInfo;
use serde_json::{Value, json};

use crate::job::{Job, JobError};

/// A job of any kind, as it is cached.
pub(crate) type JobObject = Object<RawJson, RawJson>;

/// The JSON that adapters work on.
pub(crate) fn to_value(object: &JobObject) -> Value {
    json!({"metadata": object.metadata, "spec": object.spec.to_value(), "status": object.status.to_value()})
}

/// The same with its children, oldest first, for an adapter that has a [`Adapter::child`].
pub(crate) fn with_children(object: &JobObject, children: &[Arc<JobObject>]) -> Value {
    let mut job = to_value(object);
    job["children"] = children.iter().map(|child| to_value(child)).collect();
    job
}

pub(super) fn children(job: &Value) -> impl Iterator<Item = &Value> {
    job["children"].as_array().into_iter().flatten()
}

/// For a kind whose flag is `spec.suspend`.
pub(crate) fn is_suspended(object: &JobObject) -> bool {
    object.spec.to_value()["suspend"] == true
}

pub(crate) trait Adapter: Send + Sync {
    fn kind(&self) -> &Kind;

    /// Labels the metrics of its loop.
    fn name(&self) -> String {
        self.kind().name.to_lowercase()
    }

    fn source(&self) -> Source;

    /// The adapter for the objects that its controller makes, if its pod sets are read from those.
    fn child(&self) -> Option<&dyn Adapter> {
        None
    }

    /// The object from which its controller makes that child.
    fn template_of_child(&self, _object: &Value) -> Option<(Kind, Key)> {
        None
    }

    /// The child that its controller would make from that.
    fn foresee_child(&self, _object: &Value, _template: &Value) -> Option<Value> {
        None
    }

    /// Nothing if MultiKueue cannot send its jobs to a worker.
    fn managed_by(&self) -> Option<ManagedBy> {
        None
    }

    fn read(&self, object: &Value) -> Result<Job, JobError>;

    /// Why this job is not queued, whatever its labels say.
    fn exemption(&self, _object: &JobObject) -> Option<&str> {
        None
    }

    /// Whether its webhook refuses every edit to the pods.
    fn is_immutable(&self) -> bool {
        false
    }

    /// Whether its controller adds and removes pods as the job runs, so that it can have workload slices.
    fn is_resizable(&self) -> bool {
        false
    }

    /// The kind of the children that are resized in the job's place, and have its pod sets.
    fn resized_child(&self) -> Option<&str> {
        None
    }

    /// Adds a scheduling gate to each pod template, for a kind that is resizable.
    fn gate_templates(&self, _object: &mut Value, _gate: &str) -> Result<(), JobError> {
        Ok(())
    }

    /// Sets the suspend flag and nothing else.
    fn set_suspend(&self, object: &mut Value, suspend: bool) -> Result<(), JobError>;

    fn suspend(&self, object: &mut Value) -> Result<(), JobError> {
        self.set_suspend(object, true)
    }

    /// Adds what a queued job must have whether or not it runs. The webhook of a kind with a [`Self::child`] puts it
    /// back on every write.
    fn prepare(&self, _object: &mut Value) -> Result<(), JobError> {
        Ok(())
    }

    /// Gives the pods of a child the `podset` label, with which they are refused while the manager is down. It is for
    /// a kind that is made before its parent has started, and so has no marks to copy.
    fn label_pods(&self, _object: &mut Value) -> Result<(), JobError> {
        Ok(())
    }

    /// Adds each pod set info to its pod set, and clears the suspend flag.
    fn start(&self, object: &mut Value, infos: &[PodSetInfo]) -> Result<(), JobError>;

    /// Whether a running job still carries its pod set infos. `kubectl apply` replaces lists, and drops what they had gained.
    fn has_infos(&self, _object: &Value, _grants: &[PodSetInfo]) -> bool {
        true
    }

    /// Takes the next step towards a job that is suspended and has its `original` pod sets back.
    /// One step changes either the status or the rest, since they are written apart.
    fn stop(&self, object: &mut Value, original: &[PodSet]) -> Result<(), JobError>;

    /// The kind's own rules for a queued job.
    fn check(&self, _object: &Value, _old: Option<&Value>, _findings: &mut Findings) {}
}

/// A kind's name in `integrations.frameworks`.
pub(crate) fn framework(kind: &Kind) -> String {
    format!("{}/{}", kind.group(), kind.name.to_lowercase())
}
