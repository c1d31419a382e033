//! The marks of the Events that `berth why` reads.

/// A reason: the job's Workload cannot be made.
pub const COMPOSE_FAILED: &str = "ErrWorkloadCompose";
/// The action of such an Event, when the job's priority class does not exist.
pub const FIND_PRIORITY_CLASS: &str = "FindPriorityClass";
/// A reason: the pod has no place in its pod set, and stays gated.
pub const NO_QUOTA_FOR_POD: &str = "NoQuotaForPod";
