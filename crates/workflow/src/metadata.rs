//! What the controller reads and writes in the metadata of workflows, pods and Workloads.

use berth_api::{Key, Meta, kinds, pod::names::WORKFLOW};
use berth_flyte::names::{FINALIZER, OLD_FINALIZER, label};

/// On a pod whose primary container has ended: when its sidecars were told to stop.
pub(crate) const STOP_REQUESTED: &str = "berth.dev/stop-requested";
/// On a pod that has a grace period of its own, since the cache does not keep that part of a spec.
pub(crate) const GRACE_SECONDS: &str = "berth.dev/grace-seconds";
/// On the pods and Workloads of a task with `cache_serialize`: the cache key that it holds the reservation of.
pub(crate) const CACHE_KEY: &str = "berth.dev/cache-key";
/// On the pod of a raw container.
pub(crate) const RAW_CONTAINER: &str = "berth.dev/raw-container";
/// On such a pod, once its primary container has ended: what the container `UPLOADER` waits for.
pub(crate) const EXIT_CODE: &str = "berth.dev/exit-code";
pub(crate) const UPLOADER: &str = "berth-upload";

/// The format of the label `completed-time`.
pub(crate) const COMPLETED_TIME: &str = "%Y-%m-%d.%H";

/// Nothing is left to do for such a workflow but to save its history.
pub(crate) fn has_completed(workflow: &Meta) -> bool {
    workflow.label(label::TERMINATION_STATUS) == Some(label::TERMINATED)
}

pub(crate) fn owner(child: &Meta) -> Option<Key> {
    child.controller_key(&kinds::FLYTE_WORKFLOW)
}

/// A pod that was orphaned still has its finalizer, and is known by its label.
pub(crate) fn workflow_of(pod: &Meta) -> Option<Key> {
    let labelled = pod.label(WORKFLOW).filter(|_| pod.controller().is_none());
    owner(pod).or_else(|| labelled.map(|name| Key::new(&pod.namespace, name)))
}

/// The finalizers that are not Flyte's.
pub(crate) fn foreign_finalizers(meta: &Meta) -> Vec<&str> {
    meta.finalizers.iter().map(String::as_str).filter(|name| ![FINALIZER, OLD_FINALIZER].contains(name)).collect()
}
