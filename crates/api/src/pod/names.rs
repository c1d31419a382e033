//! The labels, annotations and gates of queued pods.

pub const ADMISSION_GATE: &str = "kueue.x-k8s.io/admission";
/// Both are set and lifted together, since Berth does not place by topology.
pub const GATES: [&str; 2] = [ADMISSION_GATE, "kueue.x-k8s.io/topology"];
/// On the pods of a queued job, until their pod set has a free place.
pub const QUOTA_GATE: &str = "berth.dev/quota";
/// On such a pod: an owner of it is being deleted, so it may start while the job is stopping.
pub const CLEANS_UP: &str = "berth.dev/cleans-up";
pub const FINALIZER: &str = "kueue.x-k8s.io/managed";

/// A label, or an annotation, which wins.
pub const GROUP_NAME: &str = "kueue.x-k8s.io/pod-group-name";
/// A label. The rest are annotations.
pub const GROUP_POD_INDEX: &str = "kueue.x-k8s.io/pod-group-pod-index";
pub const GROUP_TOTAL_COUNT: &str = "kueue.x-k8s.io/pod-group-total-count";
pub const GROUP_FAST_ADMISSION: &str = "kueue.x-k8s.io/pod-group-fast-admission";
pub const GROUP_SERVING: &str = "kueue.x-k8s.io/pod-group-serving";
pub const RETRIABLE_IN_GROUP: &str = "kueue.x-k8s.io/retriable-in-group";
pub const ROLE_HASH: &str = "kueue.x-k8s.io/role-hash";
pub const SUSPENDING_PARENT: &str = "kueue.x-k8s.io/pod-suspending-parent";
/// On a group's Workload.
pub const IS_GROUP_WORKLOAD: &str = "kueue.x-k8s.io/is-group-workload";

/// A label of the pods that a FlyteWorkflow makes: its name.
pub const WORKFLOW: &str = "berth.dev/workflow";
