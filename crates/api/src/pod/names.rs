//! The labels, annotations and gates of queued pods.

pub const ADMISSION_GATE: &str = "kueue.x-k8s.io/admission";
/// On a pod until it is pinned. Kueue lifts it in a write of its own, and Berth along with its other gate.
pub const TOPOLOGY_GATE: &str = "kueue.x-k8s.io/topology";
/// In the templates of a job that is resized as it runs. Berth lifts it along with its own gate.
pub const ELASTIC_GATE: &str = "kueue.x-k8s.io/elastic-job";
/// Those of a pod that is queued by itself.
pub const GATES: [&str; 2] = [ADMISSION_GATE, TOPOLOGY_GATE];
/// On the pods of a queued job, until their pod set has a free place.
pub const QUOTA_GATE: &str = "berth.dev/quota";
/// On such a pod: an owner of it is being deleted, so it may start while the job is stopping.
pub const CLEANS_UP: &str = "berth.dev/cleans-up";
/// On a pod of a pinned pod set: it has constraints of its own, so it started without a pin.
pub const UNPINNED: &str = "berth.dev/unpinned";
/// On a pod that is a component of an AppWrapper: its place has moved to another node, so it must be made again.
pub const MISPLACED: &str = "berth.dev/misplaced";
pub const FINALIZER: &str = "kueue.x-k8s.io/managed";

/// A label, or an annotation, which wins.
pub const GROUP_NAME: &str = "kueue.x-k8s.io/pod-group-name";
/// A label. The rest are annotations.
pub const GROUP_POD_INDEX: &str = "kueue.x-k8s.io/pod-group-pod-index";
/// The key of the label from which a new pod gets that one.
pub const GROUP_POD_INDEX_LABEL: &str = "kueue.x-k8s.io/pod-group-pod-index-label";
pub const GROUP_TOTAL_COUNT: &str = "kueue.x-k8s.io/pod-group-total-count";
pub const GROUP_FAST_ADMISSION: &str = "kueue.x-k8s.io/pod-group-fast-admission";
pub const GROUP_SERVING: &str = "kueue.x-k8s.io/pod-group-serving";
pub const RETRIABLE_IN_GROUP: &str = "kueue.x-k8s.io/retriable-in-group";
pub const ROLE_HASH: &str = "kueue.x-k8s.io/role-hash";
pub const SUSPENDING_PARENT: &str = "kueue.x-k8s.io/pod-suspending-parent";
/// On a group's Workload.
pub const IS_GROUP_WORKLOAD: &str = "kueue.x-k8s.io/is-group-workload";

/// The labels that number the pods of a Job, of a StatefulSet, and of one role of a Kubeflow job.
pub const JOB_INDEX: &str = "batch.kubernetes.io/job-completion-index";
pub const STATEFUL_SET_INDEX: &str = "apps.kubernetes.io/pod-index";
pub const REPLICA_INDEX: &str = "training.kubeflow.org/replica-index";

/// A label of the pods that a FlyteWorkflow makes: its name.
pub const WORKFLOW: &str = "berth.dev/workflow";
