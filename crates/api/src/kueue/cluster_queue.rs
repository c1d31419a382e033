use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{FairSharing, FairSharingStatus, ResourceGroup};
use crate::{
    Conditions, GoDuration, LabelSelector, Object, Quantity,
    schema::{Reference, default_empty, keyed_by_name},
};

pub type ClusterQueue = Object<ClusterQueueSpec, ClusterQueueStatus>;

impl ClusterQueue {
    /// The duration in one of the queue's `berth.dev/` annotations.
    pub fn duration(&self, annotation: &str) -> Result<Option<GoDuration>, crate::DurationError> {
        self.metadata.annotation(annotation).map(GoDuration::parse).transpose()
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterQueueSpec {
    /// The queue's quota. A resource or a flavor belongs to one group only.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub resource_groups: Vec<ResourceGroup>,
    /// Queues in one cohort borrow each other's unused quota. The cohort need not exist as an object.
    #[schemars(with = "Option<Reference>")]
    pub cohort_name: Option<String>,
    pub queueing_strategy: QueueingStrategy,
    /// The namespaces whose Workloads are admitted: all with `{}`, none if left out.
    pub namespace_selector: Option<LabelSelector>,
    #[schemars(transform = default_empty)]
    pub flavor_fungibility: FlavorFungibility,
    #[schemars(transform = default_empty)]
    pub preemption: Preemption,
    pub admission_checks_strategy: Option<AdmissionChecksStrategy>,
    pub stop_policy: StopPolicy,
    pub fair_sharing: Option<FairSharing>,
    pub admission_scope: Option<AdmissionScope>,
    /// Stored, but not acted on.
    pub concurrent_admission_policy: Option<crate::RawJson>,
}

impl ClusterQueueSpec {
    pub fn flavors(&self) -> impl Iterator<Item = &str> {
        self.resource_groups.iter().flat_map(|group| &group.flavors).map(|flavor| flavor.name.as_str())
    }

    pub fn covers(&self, resource: &str) -> bool {
        self.resource_groups.iter().any(|group| group.covered_resources.iter().any(|covered| covered == resource))
    }

    pub fn check_rules(&self) -> &[AdmissionCheckRule] {
        self.admission_checks_strategy.as_ref().map_or(&[], |strategy| &strategy.admission_checks)
    }

    pub fn orders_by_usage(&self) -> bool {
        self.admission_scope.is_some_and(|scope| scope.admission_mode == AdmissionMode::UsageBasedAdmissionFairSharing)
    }
}

/// Under StrictFIFO a Workload that does not fit holds up those behind it. Under BestEffortFIFO they go past it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum QueueingStrategy {
    StrictFIFO,
    #[default]
    BestEffortFIFO,
}

/// `Hold` stops admitting. `HoldAndDrain` also evicts what is admitted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StopPolicy {
    #[default]
    None,
    Hold,
    HoldAndDrain,
}

/// Whether to settle for a flavor that needs borrowing or preemption, or to look at the next.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FlavorFungibility {
    pub when_can_borrow: Search,
    pub when_can_preempt: Search,
    /// What to settle for when every flavor needs one or the other.
    pub preference: Option<Preference>,
}

impl Default for FlavorFungibility {
    fn default() -> Self {
        Self { when_can_borrow: Search::MayStopSearch, when_can_preempt: Search::TryNextFlavor, preference: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Search {
    MayStopSearch,
    TryNextFlavor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Preference {
    BorrowingOverPreemption,
    PreemptionOverBorrowing,
}

/// Whom a waiting Workload of this queue may evict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Preemption {
    /// Among the queue's own Workloads.
    pub within_cluster_queue: WithinClusterQueue,
    /// Among Workloads of other queues that are borrowing.
    pub reclaim_within_cohort: ReclaimWithinCohort,
    /// Among those of other queues, when the preemptor must borrow too. Not used under fair sharing.
    #[schemars(transform = default_empty)]
    pub borrow_within_cohort: BorrowWithinCohort,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WithinClusterQueue {
    #[default]
    Never,
    LowerPriority,
    LowerOrNewerEqualPriority,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReclaimWithinCohort {
    #[default]
    Never,
    LowerPriority,
    Any,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BorrowWithinCohort {
    pub policy: BorrowPolicy,
    /// Workloads above this priority are spared.
    pub max_priority_threshold: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BorrowPolicy {
    #[default]
    Never,
    LowerPriority,
}

/// The AdmissionChecks that a Workload must pass once it has quota.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionChecksStrategy {
    #[schemars(length(min = 1, max = 64), transform = keyed_by_name)]
    pub admission_checks: Vec<AdmissionCheckRule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionCheckRule {
    #[schemars(length(min = 1, max = 316))]
    pub name: String,
    /// The flavors that the check applies to; all if empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Reference>", length(max = 64), extend("x-kubernetes-list-type" = "set"))]
    pub on_flavors: Vec<String>,
}

/// Whether LocalQueues that have recently used less are served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionScope {
    pub admission_mode: AdmissionMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AdmissionMode {
    UsageBasedAdmissionFairSharing,
    NoAdmissionFairSharing,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueStatus<Sharing: Default> {
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// Workloads that wait for quota.
    pub pending_workloads: Option<i32>,
    /// Unfinished Workloads that hold quota.
    pub reserving_workloads: Option<i32>,
    /// Those of them that have also passed their AdmissionChecks.
    pub admitted_workloads: Option<i32>,
    /// The quota that Workloads hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(transform = keyed_by_name)]
    pub flavors_reservation: Vec<FlavorUsage>,
    /// The quota that admitted Workloads hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(transform = keyed_by_name)]
    pub flavors_usage: Vec<FlavorUsage>,
    pub fair_sharing: Option<Sharing>,
}

pub type ClusterQueueStatus = QueueStatus<FairSharingStatus>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FlavorUsage {
    pub name: String,
    #[schemars(transform = keyed_by_name)]
    pub resources: Vec<ResourceUsage>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceUsage {
    pub name: String,
    pub total: Option<Quantity>,
    /// The part of the total that is above the nominal quota.
    pub borrowed: Option<Quantity>,
}
