//! Strings that other programs rely on.

pub const CONTROLLER: &str = "workload.codeflare.dev/appwrapper-controller";
pub const FINALIZER: &str = "workload.codeflare.dev/finalizer";
/// The prefix of the annotations of a wrapper and of its pod sets.
pub const ANNOTATION_PREFIX: &str = "workload.codeflare.dev.appwrapper/";
/// On a wrapper: the UID that it had when it first ran. Another than its own shows that it was restored from a backup.
pub const FIRST_UID: &str = "berth.dev/first-uid";

pub mod label {
    /// On components and their pods: the wrapper's name.
    pub const APP_WRAPPER: &str = "workload.codeflare.dev/appwrapper";
    /// On the same: `UID.INDEX`, which tells one component from another, and from those of an earlier wrapper of the same name.
    pub const COMPONENT: &str = "berth.dev/appwrapper-component";
    pub const USER: &str = "workload.codeflare.dev/user";
    pub const USER_ID: &str = "workload.codeflare.dev/userid";
}

pub mod condition {
    pub const QUOTA_RESERVED: &str = "QuotaReserved";
    /// Also on each component.
    pub const RESOURCES_DEPLOYED: &str = "ResourcesDeployed";
    pub const PODS_READY: &str = "PodsReady";
    pub const UNHEALTHY: &str = "Unhealthy";
    pub const DELETING_RESOURCES: &str = "DeletingResources";
    /// From a move off a sick node until the new pods have nodes.
    pub const MOVING: &str = "berth.dev/Moving";
    /// From the forced deletes until the teardown is over.
    pub const DELETION_FORCED: &str = "berth.dev/DeletionForced";
    /// On a component whose work is done.
    pub const COMPLETED: &str = "berth.dev/Completed";
}
