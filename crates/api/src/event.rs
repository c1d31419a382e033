//! The marks of the Events that `berth why` reads.

/// A reason: the job's Workload cannot be made.
pub const COMPOSE_FAILED: &str = "ErrWorkloadCompose";
/// The action of such an Event, when the job's priority class does not exist.
pub const FIND_PRIORITY_CLASS: &str = "FindPriorityClass";
/// The actions of the warning `Stopped` about a pod that is deleted because its Workload was preempted, or was
/// otherwise evicted.
pub const PREEMPT_POD: &str = "PreemptPod";
pub const EVICT_POD: &str = "EvictPod";
/// A reason: the pod has no place in its pod set, and stays gated.
pub const NO_QUOTA_FOR_POD: &str = "NoQuotaForPod";
