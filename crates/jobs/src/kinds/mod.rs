//! The kinds of job that have a suspend flag. An adapter says how to read and change one; it makes no decisions.

mod appwrapper;
mod batch;
mod declared;

use std::sync::Arc;

use berth_api::{Findings, Kind, Object, RawJson, kueue::PodSet};
use berth_runtime::Source;
use serde_json::{Value, json};

pub(crate) use self::declared::Declaration;
use self::declared::{Declared, SHIPPED};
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

    /// Labels the metrics of its loop.
    fn name(&self) -> String {
        self.kind().name.to_lowercase()
    }

    fn source(&self) -> Source;

    /// An error names the field that is missing or wrong.
    fn read(&self, object: &Value) -> Result<Job, String>;

    /// Why this job is not queued, whatever its labels say.
    fn exemption(&self, _object: &JobObject) -> Option<&str> {
        None
    }

    /// Whether its webhook refuses every edit to the pods.
    fn is_immutable(&self) -> bool {
        false
    }

    /// Sets the suspend flag and nothing else.
    fn set_suspend(&self, object: &mut Value, suspend: bool) -> Result<(), String>;

    fn suspend(&self, object: &mut Value) -> Result<(), String> {
        self.set_suspend(object, true)
    }

    /// Gives the pods of a child the `podset` label, with which they are refused while the manager is down. It is for
    /// a kind that is made before its parent has started, and so has no marks to copy.
    fn label_pods(&self, _object: &mut Value) -> Result<(), String> {
        Ok(())
    }

    /// Adds each grant to its pod set, and clears the suspend flag.
    fn start(&self, object: &mut Value, grants: &[Grant]) -> Result<(), String>;

    /// Whether a running job still carries its grants. `kubectl apply` replaces lists, and drops what they had gained.
    fn has_grants(&self, _object: &Value, _grants: &[Grant]) -> bool {
        true
    }

    /// Takes the next step towards a job that is suspended and has its `original` pod sets back.
    /// One step changes either the status or the rest, since they are written apart.
    fn stop(&self, object: &mut Value, original: &[PodSet]) -> Result<(), String>;

    /// The kind's own rules for a queued job.
    fn check(&self, _object: &Value, _old: Option<&Value>, _findings: &mut Findings) {}
}

/// A job that is left to MultiKueue gets no pods from its own controller, and would hold its quota for nothing.
pub(crate) fn check_manager(job: &Value) -> Result<(), String> {
    let holders = [("spec", &job["spec"]), ("spec.runPolicy", &job["spec"]["runPolicy"])];
    match holders.into_iter().find(|(_, holder)| holder["managedBy"] == "kueue.x-k8s.io/multikueue") {
        Some((field, _)) => Err(format!("{field}.managedBy: Berth has no MultiKueue, so nothing would run the job")),
        None => Ok(()),
    }
}

/// Names in `integrations.frameworks` that Kueue knows and Berth ships no adapter for.
pub(crate) const KUEUE_ONLY: &[&str] = &[
    "kubeflow.org/jaxjob",
    "kubeflow.org/paddlejob",
    "kubeflow.org/tfjob",
    "kubeflow.org/xgboostjob",
    "leaderworkerset.x-k8s.io/leaderworkerset",
    "ray.io/rayservice",
    "sparkoperator.k8s.io/sparkapplication",
    "trainer.kubeflow.org/trainjob",
];

/// A kind's name in `integrations.frameworks`.
pub(crate) fn framework(kind: &Kind) -> String {
    format!("{}/{}", kind.group(), kind.name.to_lowercase())
}

/// The adapters that are written as code, which no declaration can replace.
pub(crate) fn built_in() -> Vec<Arc<dyn Adapter>> {
    vec![Arc::new(batch::BatchJob), Arc::new(appwrapper::Wrapper)]
}

/// An administrator's declaration takes the place of the shipped one for its kind.
fn all(integrations: &Integrations) -> Vec<Arc<dyn Adapter>> {
    let shipped = SHIPPED.iter().filter(|shipped| !integrations.declares(&shipped.kind()));
    let declared = shipped.chain(&integrations.declarations).map(|each| Arc::new(Declared::new(each)) as _);
    built_in().into_iter().chain(declared).collect()
}

/// Every name that `integrations.frameworks` may list.
pub(crate) fn frameworks(integrations: &Integrations) -> Vec<String> {
    let adapters = all(integrations).into_iter().map(|adapter| framework(adapter.kind()));
    adapters.chain(crate::pods::FRAMEWORKS.map(str::to_owned)).collect()
}

pub(crate) fn enabled(integrations: &Integrations) -> Vec<Arc<dyn Adapter>> {
    let is_on = |kind: &Kind| integrations.enables(&framework(kind)) || integrations.declares(kind);
    all(integrations).into_iter().filter(|adapter| is_on(adapter.kind())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_kind_of_job_may_be_left_to_multikueue() {
        let by = |name: &str| json!({"managedBy": name});
        for (spec, want) in [
            (by("kueue.x-k8s.io/multikueue"), Some("spec.managedBy")),
            (json!({"runPolicy": by("kueue.x-k8s.io/multikueue")}), Some("spec.runPolicy.managedBy")),
            (by("example.com/other"), None),
            (json!({}), None),
        ] {
            let refusal = check_manager(&json!({"spec": spec})).err();
            assert_eq!(refusal.as_deref().and_then(|cause| cause.split(':').next()), want, "{spec}");
        }
    }
}
