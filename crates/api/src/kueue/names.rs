//! Strings that other programs rely on.

pub mod label {
    pub const QUEUE_NAME: &str = "kueue.x-k8s.io/queue-name";
    pub const PRIORITY_CLASS: &str = "kueue.x-k8s.io/priority-class";
    pub const MAX_EXEC_TIME_SECONDS: &str = "kueue.x-k8s.io/max-exec-time-seconds";
    /// Also read as an annotation, which wins.
    pub const PREBUILT_WORKLOAD_NAME: &str = "kueue.x-k8s.io/prebuilt-workload-name";
    pub const JOB_UID: &str = "kueue.x-k8s.io/job-uid";
    pub const POD_SET: &str = "kueue.x-k8s.io/podset";
    pub const LOCAL_QUEUE_NAME: &str = "kueue.x-k8s.io/local-queue-name";
    pub const CLUSTER_QUEUE_NAME: &str = "kueue.x-k8s.io/cluster-queue-name";
    pub const MANAGED: &str = "kueue.x-k8s.io/managed";
    /// On all that a MultiKueue manager makes on a worker: which manager that is.
    pub const MULTIKUEUE_ORIGIN: &str = "kueue.x-k8s.io/multikueue-origin";
    /// On the pods of such a job.
    pub const MULTIKUEUE_POD: &str = "kueue.x-k8s.io/multikueue-worker-workload-pod";

    pub const HOSTNAME: &str = "kubernetes.io/hostname";

    /// On a job and its Workload: `true` lets Berth restart it on other nodes, to make room for a larger one.
    pub const MOVABLE: &str = "berth.dev/movable";
    /// On a Workload that runs only on idle quota. Those of one namespace with one value count as one job.
    pub const OPPORTUNISTIC: &str = "berth.dev/opportunistic";
}

pub mod annotation {
    pub const WORKLOAD: &str = "kueue.x-k8s.io/workload";
    pub const ADMISSION_GATED_BY: &str = "kueue.x-k8s.io/admission-gated-by";
    pub const JOB_MIN_PARALLELISM: &str = "kueue.x-k8s.io/job-min-parallelism";
    pub const JOB_COMPLETIONS_EQUAL_PARALLELISM: &str = "kueue.x-k8s.io/job-completions-equal-parallelism";
    /// The start of those that set a parameter of the job's requests for nodes.
    pub const PROVISIONING_PARAMETER: &str = "provreq.kueue.x-k8s.io/";
    /// On a job and its Workloads: with `true`, it is resized as it runs.
    pub const ELASTIC_JOB: &str = "kueue.x-k8s.io/elastic-job";
    /// On the Workloads and pods of such a job: the name of its first Workload.
    pub const SLICE_NAME: &str = "kueue.x-k8s.io/workload-slice-name";
    /// On a larger slice: the `namespace/name` of the one that it replaces.
    pub const SLICE_REPLACEMENT_FOR: &str = "kueue.x-k8s.io/workload-slice-replacement-for";
    pub const STOPPING: &str = "kueue.x-k8s.io/stopping";
    /// On a copy that a MultiKueue manager has made: the UID of its original.
    pub const ORIGIN_UID: &str = "kueue.x-k8s.io/multikueue-origin-uid";

    /// On a ResourceFlavor: `Fixed` or `Autoscaled`, in place of what Berth would work out.
    pub const CAPACITY: &str = "berth.dev/capacity";
    /// On a ClusterQueue: how long its Workloads hold quota before they can be preempted.
    pub const GUARANTEED_RUN_TIME: &str = "berth.dev/guaranteed-run-time";
    /// On a ClusterQueue: how long a Workload waits before it stops being overtaken.
    pub const MAXIMUM_WAIT: &str = "berth.dev/maximum-wait";
    /// On a Workload: the flavors on which its pods last failed to start, separated by commas.
    pub const TIMED_OUT_FLAVORS: &str = "berth.dev/timed-out-flavors";
    /// On a Workload: what its pods request beyond their templates. See [`crate::PodRequests`].
    pub const POD_REQUESTS: &str = "berth.dev/pod-requests";
    /// On a child job: Berth suspended it because its parent was not admitted, and will resume it.
    pub const SUSPENDED_FOR_PARENT: &str = "berth.dev/suspended-for-parent";
    /// On a job and its Workload: who submitted it. Only Berth sets it.
    pub const SUBMITTER: &str = "berth.dev/submitter";
    /// On a CronJob or a workflow: the groups that its submitter had then, as a JSON list. Only Berth sets it.
    pub const SUBMITTER_GROUPS: &str = "berth.dev/submitter-groups";
    /// On a job and its Workload: how long its owner expects it to run, such as `90m`.
    pub const EXPECTED_RUN_TIME: &str = "berth.dev/expected-run-time";
    /// On a Workload: the deadline that its job's own controller enforces. Only Berth sets it.
    pub const ACTIVE_DEADLINE_SECONDS: &str = "berth.dev/active-deadline-seconds";
    /// On a job: `true` deactivates its Workload. On that Workload: the job did so, and may undo it.
    pub const HOLD: &str = "berth.dev/hold";
}

/// The annotations by which a pod, or its template, asks for a placement.
pub mod topology {
    pub const PREFIX: &str = "kueue.x-k8s.io/podset-";
    pub const REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";
    pub const PREFERRED: &str = "kueue.x-k8s.io/podset-preferred-topology";
    pub const UNCONSTRAINED: &str = "kueue.x-k8s.io/podset-unconstrained-topology";
    pub const SLICE_LEVEL: &str = "kueue.x-k8s.io/podset-slice-required-topology";
    pub const SLICE_SIZE: &str = "kueue.x-k8s.io/podset-slice-size";
    pub const SLICE_CONSTRAINTS: &str = "kueue.x-k8s.io/podset-slice-required-topology-constraints";
    pub const GROUP_NAME: &str = "kueue.x-k8s.io/podset-group-name";
    pub const REQUESTS: [&str; 7] =
        [REQUIRED, PREFERRED, UNCONSTRAINED, SLICE_LEVEL, SLICE_SIZE, SLICE_CONSTRAINTS, GROUP_NAME];

    /// The index of the pod that has the first rank.
    pub const INDEX_OFFSET: &str = "kueue.x-k8s.io/pod-index-offset";
}

pub mod condition {
    pub const ACTIVE: &str = "Active";
    pub const QUOTA_RESERVED: &str = "QuotaReserved";
    pub const ADMITTED: &str = "Admitted";
    pub const EVICTED: &str = "Evicted";
    pub const PREEMPTED: &str = "Preempted";
    pub const REQUEUED: &str = "Requeued";
    pub const PODS_READY: &str = "PodsReady";
    pub const DEACTIVATION_TARGET: &str = "DeactivationTarget";
    pub const FINISHED: &str = "Finished";
    pub const WAITING_FOR_REPLACEMENT_PODS: &str = "WaitingForReplacementPods";
    /// It would preempt if its gates were open.
    pub const BLOCKED_ON_PREEMPTION_GATES: &str = "BlockedOnPreemptionGates";
    /// On a Workload that is offered to worker clusters: what each has answered, as data.
    pub const DISPATCH: &str = "berth.dev/Dispatch";
    /// On a preemptor: the quota that its victims free is kept for it.
    pub const QUOTA_CLAIMED: &str = "berth.dev/QuotaClaimed";
    /// A claim that is too long for one message goes on in the next of these.
    pub const QUOTA_CLAIMED_PARTS: [&str; 4] =
        [QUOTA_CLAIMED, "berth.dev/QuotaClaimed2", "berth.dev/QuotaClaimed3", "berth.dev/QuotaClaimed4"];
    /// On a waiting Workload: the message of `QuotaReserved`, as data.
    pub const PENDING_REASON: &str = "berth.dev/PendingReason";
    /// On a victim: the message of `Preempted`, as data.
    pub const PREEMPTED_BY: &str = "berth.dev/PreemptedBy";
    /// On a Workload that holds quota: the limit that its QueuePolicy gave it, as data.
    pub const RUN_TIME_LIMIT: &str = "berth.dev/RunTimeLimit";
    /// On a slice that took over from another: its time is that of the admission with which the job started.
    pub const RUNNING_SINCE: &str = "berth.dev/RunningSince";
}

/// The reasons that code branches on. Those that are only written stand where they are written.
pub mod reason {
    pub const PENDING: &str = "Pending";
    pub const INADMISSIBLE: &str = "Inadmissible";
    pub const ON_HOLD: &str = "OnHold";
    pub const PREEMPTED: &str = "Preempted";
    pub const PODS_READY_TIMEOUT: &str = "PodsReadyTimeout";
    pub const ADMISSION_CHECK: &str = "AdmissionCheck";
    pub const CLUSTER_QUEUE_STOPPED: &str = "ClusterQueueStopped";
    pub const LOCAL_QUEUE_STOPPED: &str = "LocalQueueStopped";
    pub const DEACTIVATED: &str = "Deactivated";
    pub const NODE_FAILURES: &str = "NodeFailures";
    pub const RESERVATION: &str = "Reservation";
    pub const PODS_TOO_LARGE: &str = "PodsTooLarge";
    pub const WAIT_FOR_START: &str = "WaitForStart";
    pub const WAIT_FOR_RECOVERY: &str = "WaitForRecovery";
    pub const OWNER_NOT_FOUND: &str = "OwnerNotFound";
    pub const OUT_OF_SYNC: &str = "OutOfSync";
    pub const SLICE_REPLACED: &str = "WorkloadSliceReplaced";
}

/// Field managers. Other controllers release quota by applying as [`manager::ADMISSION`] without `admission`,
/// which works only if that manager is the one that set it.
pub mod manager {
    pub const ADMISSION: &str = "kueue-admission";
    pub const RECLAIMABLE_PODS: &str = "kueue-reclaimable-pods";
}

/// The finalizer of ClusterQueues, flavors, AdmissionChecks and the Workloads made for jobs.
pub const RESOURCE_IN_USE: &str = "kueue.x-k8s.io/resource-in-use";

/// MultiKueue's name as the controller of a check, in a job's `managedBy`, and as a preemption gate.
pub const MULTIKUEUE: &str = "kueue.x-k8s.io/multikueue";

/// The LocalQueue that takes a namespace's jobs when they name none.
pub const DEFAULT_LOCAL_QUEUE: &str = "default";
