//! What the controller reads and writes in the metadata of workflows, pods and Workloads.

use berth_api::{Key, Meta, kinds, kueue::names::label as kueue, pod::names::WORKFLOW};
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
/// On the pods that an operator makes for a task: the name of its object, and the UID of the workflow.
pub(crate) const JOB: &str = "berth.dev/job";
pub(crate) const WORKFLOW_UID: &str = "berth.dev/workflow-uid";
/// On such a pod: it ends by itself, perhaps after its object has succeeded.
pub(crate) const AWAITED: &str = "berth.dev/awaited";
/// On such a pod: the others carry on if it is lost.
pub(crate) const REPLACEABLE: &str = "berth.dev/replaceable";

/// The labels by which a task asks for quota. They go on its Workload, or its pods would be queued a second time.
pub(crate) const QUEUE_LABELS: [&str; 3] = [kueue::QUEUE_NAME, kueue::PRIORITY_CLASS, kueue::MAX_EXEC_TIME_SECONDS];

/// The format of the label `completed-time`.
pub(crate) const COMPLETED_TIME: &str = "%Y-%m-%d.%H";

/// Nothing is left to do for such a workflow but to save its history.
pub(crate) fn has_completed(workflow: &Meta) -> bool {
    workflow.label(label::TERMINATION_STATUS) == Some(label::TERMINATED)
}

pub(crate) fn owner(child: &Meta) -> Option<Key> {
    child.controller_key(&kinds::FLYTE_WORKFLOW)
}

/// The name of the object for which an operator made this pod.
pub(crate) fn job_of(pod: &Meta) -> Option<&str> {
    pod.annotation(JOB).filter(|_| owner(pod).is_none())
}

/// A pod that was orphaned still has its finalizer, and is known by its label. So is one that an operator made.
pub(crate) fn workflow_of(pod: &Meta) -> Option<Key> {
    let labelled = pod.label(WORKFLOW).filter(|_| pod.controller().is_none() || job_of(pod).is_some());
    owner(pod).or_else(|| labelled.map(|name| Key::new(&pod.namespace, name)))
}

/// The finalizers that are not Flyte's.
pub(crate) fn foreign_finalizers(meta: &Meta) -> Vec<&str> {
    meta.finalizers.iter().map(String::as_str).filter(|name| ![FINALIZER, OLD_FINALIZER].contains(name)).collect()
}
