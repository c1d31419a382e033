//! Strings that other programs rely on.

pub mod label {
    pub const GROUP_NAME: &str = "group-name";
    pub const JOB_NAME: &str = "job-name";
    pub const JOB_ROLE: &str = "job-role";
    pub const REPLICA_TYPE: &str = "replica-type";
    pub const REPLICA_INDEX: &str = "replica-index";
    pub const CRON_NAME: &str = "kubedl.io/cron-name";
}

pub mod annotation {
    /// The AIMaster sets it to `ready` to release the workers.
    pub const AIMASTER: &str = "aimaster";
    pub const ERROR_MONITORING: &str = "pai.ai/enable-error-monitoring";
    pub const RESTART_PODS: &str = "kubedl.io/immediately-restart-pod";
    pub const START_WORKERS: &str = "kubedl.io/immediately-start-worker";
    pub const LAST_FAILOVER: &str = "kubedl.io/last-failover-timestamp";
    pub const GIT_SYNC: &str = "kubedl.io/git-sync-config";
    pub const NETWORK_MODE: &str = "kubedl.io/network-mode";
    /// On a pod: how often its index had failed when it was made. It keeps a failure from being counted twice.
    pub const ATTEMPT: &str = "berth.dev/attempt";
    /// On a copy that a MultiKueue manager has made: the status of its original, which it goes on from.
    pub const INITIAL_STATUS: &str = "berth.dev/initial-status";
    /// On a pod, since other containers may be injected beside it.
    pub const MAIN_CONTAINER: &str = "berth.dev/main-container";
}

/// On a pod, until its result is in the job's status.
pub const TRACKING_FINALIZER: &str = "berth.dev/result-tracking";
pub const PROTECTOR_FINALIZER: &str = "kubedl.io/preempt-protector";
pub const MAIN_CONTAINER: &str = "elasticbatch";
