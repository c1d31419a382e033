//! Why a Workload waits, and why a queue admits nothing. This is a stored format: JSON in the message of a condition.
//!
//! A reason holds no figure that moves with usage, so a waiting Workload is written only when its reason changes.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Workload;
use crate::{
    GoDuration, Quantity,
    condition::MAX_MESSAGE,
    devices::DeviceError,
    kueue::names::{condition, reason},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "reason", rename_all_fields = "camelCase")]
pub enum PendingReason {
    NoLocalQueue {
        name: String,
    },
    LocalQueueStopped {
        name: String,
    },
    NoClusterQueue {
        name: String,
    },
    ClusterQueueInactive {
        name: String,
        why: InactiveReason,
    },
    NamespaceNotSelected {
        cluster_queue: String,
    },
    /// Its pods could not be created, or it asks for something that Berth does not do.
    Invalid {
        message: String,
    },
    DevicesNotCharged {
        pod_set: String,
        why: DeviceError,
    },
    /// It is in backoff or otherwise kept out of its queue, and its status already says why.
    NotRequeued,
    Uncovered {
        pod_set: String,
        resource: String,
    },
    NoFlavor {
        pod_set: String,
        flavors: Vec<FlavorReason>,
    },
    BehindHead,
    /// It would fit, but the quota is reserved for a Workload that goes first.
    QuotaReservedForOther,
    WaitingForPodsReady,
    /// It could preempt, but one of its gates is closed.
    PreemptionGated,
    /// Its submitter would hold more than a QueuePolicy allows one user.
    UserLimit {
        policy: String,
        /// Nothing for the number of jobs.
        resource: Option<String>,
        most: Quantity,
        /// Whether that is so even if the user held nothing else.
        is_too_large: bool,
    },
    RunTimeTooLong {
        policy: String,
        maximum: GoDuration,
    },
    BudgetSpent {
        cluster_queue: String,
        resource: String,
        until: Timestamp,
    },
    /// Its admission or its claim could not be written.
    Refused {
        message: String,
    },
}

/// Why one flavor will not do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "reason")]
pub enum FlavorReason {
    Taint {
        flavor: String,
        taint: String,
    },
    Affinity {
        flavor: String,
    },
    /// A job that grows keeps the flavors that it runs on.
    RunsElsewhere {
        flavor: String,
    },
    /// It lacks a level that the pod set names, or is not that of the rest of its group.
    Topology {
        flavor: String,
    },
    /// It would not fit even if nothing else ran.
    TooLarge {
        flavor: String,
        resource: String,
        request: Quantity,
        most: Quantity,
    },
    InUse {
        flavor: String,
        resource: String,
        request: Quantity,
    },
    /// Only for an opportunistic Workload.
    Awaited {
        flavor: String,
        resource: String,
    },
    /// The pods would have room on its nodes if other Workloads ended.
    NoRoomOnNodes {
        flavor: String,
    },
    /// There is room, and it is kept for a Workload that goes first.
    NodesKept {
        flavor: String,
    },
    /// It could still be running when a Reservation of the nodes starts.
    Reserved {
        flavor: String,
        reservation: String,
        start: Timestamp,
        end: Timestamp,
    },
    /// By the pod's selector, affinity, tolerations and volumes.
    NoNodeMatches {
        flavor: String,
    },
    /// One pod requests more than any matching node has.
    NodesTooSmall {
        flavor: String,
        resource: String,
        request: Quantity,
        most: Quantity,
    },
    /// The usable nodes would not hold the pods even if nothing else ran, or not within the topology that they require.
    TooFewNodes {
        flavor: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "reason")]
pub enum InactiveReason {
    Terminating,
    Stopped,
    FlavorNotFound {
        names: Vec<String>,
    },
    TopologyNotFound {
        names: Vec<String>,
    },
    AdmissionCheckNotFound {
        names: Vec<String>,
    },
    AdmissionCheckInactive {
        names: Vec<String>,
    },
    /// Nothing writes it, but it may be stored.
    AdmissionCheckUnsupported {
        check: String,
        feature: String,
    },
    MultipleMultiKueueChecks {
        names: Vec<String>,
    },
    MultiKueueCheckPerFlavor {
        name: String,
    },
    MultiKueueWithProvisioning {
        names: Vec<String>,
    },
    CohortCycle {
        cohort: String,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "formatVersion")]
enum Stored {
    #[serde(rename = "1")]
    V1(PendingReason),
}

impl Workload {
    pub fn pending_reason(&self) -> Option<PendingReason> {
        let stored = self.status.conditions.if_true(condition::PENDING_REASON)?;
        let Stored::V1(reason) = serde_json::from_str(&stored.message).ok()?;
        Some(reason)
    }

    /// Records why it waits, as a sentence and as data, in one status.
    pub fn wait_for(&mut self, why: &PendingReason, now: Timestamp) {
        self.clear_nomination();
        self.set_unreserved(why.condition_reason(), &why.to_string(), now);
        let blocked = condition::BLOCKED_ON_PREEMPTION_GATES;
        match why {
            PendingReason::PreemptionGated => {
                self.set_condition(blocked, true, "PreemptionGated", &why.to_string(), now);
            }
            _ => self.status.conditions.remove(blocked),
        }
        let mut shortened = std::iter::successors(Some(why.clone()), PendingReason::halved)
            .filter_map(|why| serde_json::to_string(&Stored::V1(why)).ok());
        match shortened.find(|data| data.len() <= MAX_MESSAGE) {
            Some(data) => self.set_condition(condition::PENDING_REASON, true, why.condition_reason(), &data, now),
            None => self.status.conditions.remove(condition::PENDING_REASON),
        }
    }
}

impl PendingReason {
    /// The reason of the `QuotaReserved` condition.
    pub fn condition_reason(&self) -> &'static str {
        match self {
            Self::NoLocalQueue { .. }
            | Self::LocalQueueStopped { .. }
            | Self::NoClusterQueue { .. }
            | Self::DevicesNotCharged { .. }
            | Self::ClusterQueueInactive { .. } => reason::INADMISSIBLE,
            Self::WaitingForPodsReady => "Waiting",
            _ => reason::PENDING,
        }
    }

    /// Whether no flavor would take it even if nothing else ran.
    pub fn never_fits(&self) -> bool {
        match self {
            Self::NoFlavor { flavors, .. } => !flavors.iter().any(FlavorReason::is_temporary),
            Self::UserLimit { is_too_large, .. } => *is_too_large,
            other => matches!(other, Self::Uncovered { .. }),
        }
    }

    /// Whether it waits for room on the nodes of some flavor.
    pub fn lacks_nodes(&self) -> bool {
        matches!(self, Self::NoFlavor { flavors, .. } if flavors.iter().any(FlavorReason::is_of_room))
    }

    /// Whether everything that this says is still so under `latest`.
    pub fn still_holds(&self, latest: &Self) -> bool {
        match (self, latest) {
            (Self::NoFlavor { pod_set, flavors }, Self::NoFlavor { pod_set: same, flavors: now }) => {
                pod_set == same
                    && self.never_fits() == latest.never_fits()
                    && self.lacks_nodes() == latest.lacks_nodes()
                    && flavors.iter().all(|it| it.follows_from(now))
            }
            _ => self == latest,
        }
    }

    /// Leaves out that quota is in use on the flavors whose nodes lack room as well.
    pub fn keep_to_nodes(&mut self) {
        let Self::NoFlavor { flavors, .. } = self else { return };
        let all = flavors.clone();
        let lacks_room = |flavor: &String| all.contains(&FlavorReason::NoRoomOnNodes { flavor: flavor.clone() });
        flavors.retain(|reason| !matches!(reason, FlavorReason::InUse { flavor, .. } if lacks_room(flavor)));
    }

    /// Whether it might go if it were shorter.
    pub fn is_for_kept_room(&self) -> bool {
        let is_kept = |it: &_| matches!(it, FlavorReason::NodesKept { .. } | FlavorReason::Reserved { .. });
        match self {
            Self::NoFlavor { flavors, .. } => flavors.iter().any(is_kept),
            other => *other == Self::QuotaReservedForOther,
        }
    }

    /// Half of the flavors' reasons, for a list that is too long to store. Whether it can ever fit stays true.
    fn halved(&self) -> Option<Self> {
        let Self::NoFlavor { pod_set, flavors } = self else { return None };
        let mut flavors = flavors.clone();
        flavors.sort_by_key(|reason| !reason.is_temporary());
        flavors.truncate(flavors.len() / 2);
        (!flavors.is_empty()).then(|| Self::NoFlavor { pod_set: pod_set.clone(), flavors })
    }
}

impl FlavorReason {
    /// Room that is kept for another is no room either. Otherwise each release would have every waiter written twice.
    fn follows_from(&self, reasons: &[Self]) -> bool {
        reasons.contains(self)
            || matches!(self, Self::NoRoomOnNodes { flavor } if reasons.contains(&Self::NodesKept { flavor: flavor.clone() }))
    }

    fn is_temporary(&self) -> bool {
        self.is_of_room() || matches!(self, Self::InUse { .. } | Self::Awaited { .. })
    }

    fn is_of_room(&self) -> bool {
        matches!(self, Self::NoRoomOnNodes { .. } | Self::NodesKept { .. } | Self::Reserved { .. })
    }
}

impl InactiveReason {
    /// The reason of the `Active` condition.
    pub fn condition_reason(&self) -> &'static str {
        match self {
            Self::Terminating => "Terminating",
            Self::Stopped => "Stopped",
            Self::FlavorNotFound { .. } => "FlavorNotFound",
            Self::TopologyNotFound { .. } => "TopologyNotFound",
            Self::AdmissionCheckNotFound { .. } => "AdmissionCheckNotFound",
            Self::AdmissionCheckInactive { .. } | Self::AdmissionCheckUnsupported { .. } => "AdmissionCheckInactive",
            Self::MultipleMultiKueueChecks { .. } => "MultipleMultiKueueAdmissionChecks",
            Self::MultiKueueCheckPerFlavor { .. } => "MultiKueueAdmissionCheckAppliedPerFlavor",
            Self::MultiKueueWithProvisioning { .. } => "MultiKueueWithProvisioningRequest",
            Self::CohortCycle { .. } => "CohortCycle",
        }
    }
}

impl fmt::Display for PendingReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoLocalQueue { name } if name.is_empty() => write!(f, "It names no LocalQueue"),
            Self::NoLocalQueue { name } => write!(f, "LocalQueue {name} does not exist"),
            Self::LocalQueueStopped { name } => write!(f, "LocalQueue {name} is stopped"),
            Self::NoClusterQueue { name } => write!(f, "ClusterQueue {name} does not exist"),
            Self::ClusterQueueInactive { name, why } => write!(f, "ClusterQueue {name} is inactive. {why}"),
            Self::NamespaceNotSelected { cluster_queue } => {
                write!(f, "The namespaceSelector of ClusterQueue {cluster_queue} leaves out this namespace")
            }
            Self::Invalid { message } => f.write_str(message),
            Self::DevicesNotCharged { pod_set, why } => write!(f, "Pod set {pod_set} cannot be charged. {why}"),
            Self::NotRequeued => write!(f, "It has not been queued again since its eviction"),
            Self::Uncovered { pod_set, resource } => {
                write!(f, "Pod set {pod_set} requests {resource}, for which the ClusterQueue has no quota")
            }
            Self::NoFlavor { pod_set, flavors } => {
                write!(f, "Pod set {pod_set} does not fit")?;
                let separators = std::iter::once(": ").chain(std::iter::repeat("; "));
                separators.zip(flavors).try_for_each(|(separator, reason)| write!(f, "{separator}{reason}"))
            }
            Self::BehindHead => write!(f, "It waits behind an earlier Workload of its ClusterQueue"),
            Self::QuotaReservedForOther => write!(f, "The unused quota is kept for a Workload that goes first"),
            Self::WaitingForPodsReady => write!(f, "It waits until the pods of every admitted Workload are ready"),
            Self::PreemptionGated => write!(f, "It would have to preempt, and one of its preemption gates is closed"),
            Self::UserLimit { policy, resource, most, is_too_large } => {
                let what = resource.as_deref().unwrap_or("running jobs");
                let subject = if *is_too_large { "It alone is" } else { "With its submitter's other work it would be" };
                write!(f, "{subject} more than the {most} {what} that QueuePolicy {policy} allows one user")
            }
            Self::RunTimeTooLong { policy, maximum } => {
                write!(f, "Its run-time limit is above the maximum of {maximum} that QueuePolicy {policy} sets")
            }
            Self::BudgetSpent { cluster_queue, resource, until } => {
                write!(
                    f,
                    "ClusterQueue {cluster_queue} has spent its budget of {resource}, and admits nothing until {until}"
                )
            }
            Self::Refused { message } => write!(f, "Its admission was refused and will be tried again: {message}"),
        }
    }
}

impl fmt::Display for FlavorReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Taint { flavor, taint } => write!(f, "flavor {flavor} has the untolerated taint {taint}"),
            Self::Affinity { flavor } => write!(f, "flavor {flavor} does not match its node selector or affinity"),
            Self::RunsElsewhere { flavor } => write!(f, "flavor {flavor} is not the one that its job runs on"),
            Self::Topology { flavor } => {
                write!(f, "flavor {flavor} does not have the topology that it asks for")
            }
            Self::TooLarge { flavor, resource, request, most } => {
                write!(f, "it needs {request} {resource}, and flavor {flavor} can give at most {most}")
            }
            Self::InUse { flavor, resource, request } => {
                write!(f, "it needs {request} {resource}, and flavor {flavor} has insufficient unused quota")
            }
            Self::Awaited { flavor, resource } => {
                write!(f, "an ordinary Workload waits for the unused {resource} of flavor {flavor}")
            }
            Self::NoRoomOnNodes { flavor } => write!(f, "the nodes of flavor {flavor} have no room for its pods"),
            Self::NodesKept { flavor } => {
                write!(f, "the free nodes of flavor {flavor} are kept for a Workload that goes first")
            }
            Self::Reserved { flavor, reservation, start, end } => {
                write!(f, "Reservation {reservation} has nodes of flavor {flavor} from {start} to {end}, ")?;
                write!(f, "and it is not sure to have ended by then")
            }
            Self::NoNodeMatches { flavor } => {
                write!(f, "no node of flavor {flavor} matches its node selector, affinity, tolerations and volumes")
            }
            Self::NodesTooSmall { flavor, resource, request, most } => {
                write!(f, "a pod needs {request} {resource}, and no node of flavor {flavor} can give more than {most}")
            }
            Self::TooFewNodes { flavor } => {
                write!(f, "the usable nodes of flavor {flavor} would not hold its pods even if nothing else ran")
            }
        }
    }
}

impl fmt::Display for InactiveReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Terminating => write!(f, "It is being deleted"),
            Self::Stopped => write!(f, "It is stopped"),
            Self::FlavorNotFound { names } => {
                write!(f, "It names ResourceFlavors that do not exist: {}", names.join(", "))
            }
            Self::TopologyNotFound { names } => {
                write!(f, "Its ResourceFlavors name Topologies that do not exist: {}", names.join(", "))
            }
            Self::AdmissionCheckNotFound { names } => {
                write!(f, "It names AdmissionChecks that do not exist: {}", names.join(", "))
            }
            Self::AdmissionCheckInactive { names } => {
                write!(f, "It names AdmissionChecks that are not active: {}", names.join(", "))
            }
            Self::AdmissionCheckUnsupported { check, feature } => {
                write!(f, "Its AdmissionCheck {check} needs {feature}, which Berth does not run")
            }
            Self::MultipleMultiKueueChecks { names } => {
                write!(f, "It has more than one MultiKueue check: {}", names.join(", "))
            }
            Self::MultiKueueCheckPerFlavor { name } => write!(f, "Its MultiKueue check {name} must be for all flavors"),
            Self::MultiKueueWithProvisioning { names } => {
                write!(f, "It has a MultiKueue check, so these belong on the workers: {}", names.join(", "))
            }
            Self::CohortCycle { cohort } => write!(f, "The parents of its cohort {cohort} form a cycle"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(why: &PendingReason) -> Workload {
        let mut workload = Workload::default();
        workload.wait_for(why, Timestamp::UNIX_EPOCH);
        workload
    }

    fn in_use() -> FlavorReason {
        FlavorReason::InUse { flavor: "f".into(), resource: "memory".into(), request: "1Gi".parse().unwrap() }
    }

    #[test]
    fn the_stored_format_is_written_and_read() {
        let cases = [
            (PendingReason::BehindHead, r#""BehindHead"}"#),
            (
                PendingReason::ClusterQueueInactive { name: "a".into(), why: InactiveReason::Stopped },
                r#""ClusterQueueInactive","name":"a","why":{"reason":"Stopped"}}"#,
            ),
            (
                PendingReason::NoFlavor { pod_set: "main".into(), flavors: vec![in_use()] },
                r#""NoFlavor","podSet":"main","flavors":[{"reason":"InUse","flavor":"f","resource":"memory","request":"1Gi"}]}"#,
            ),
        ];
        for (why, json) in cases {
            let workload = stored(&why);
            let message = &workload.status.conditions.get(condition::PENDING_REASON).unwrap().message;
            assert_eq!(*message, format!(r#"{{"formatVersion":"1","reason":{json}"#));
            assert_eq!(workload.pending_reason(), Some(why));
        }
    }

    #[test]
    fn a_list_too_long_to_store_is_cut_and_still_says_that_it_may_fit() {
        let flavors = (0..1000).map(|i| FlavorReason::Affinity { flavor: format!("{i:063}") }).chain([in_use()]);
        let workload = stored(&PendingReason::NoFlavor { pod_set: "main".into(), flavors: flavors.collect() });
        assert!(!workload.pending_reason().unwrap().never_fits());
    }

    #[test]
    fn the_same_reason_later_changes_nothing_and_any_other_wait_removes_it() {
        let mut workload = stored(&PendingReason::BehindHead);
        workload.wait_for(&PendingReason::BehindHead, Timestamp::MAX);
        assert_eq!(workload, stored(&PendingReason::BehindHead));
        workload.wait(reason::ON_HOLD, "", Timestamp::MAX);
        assert_eq!(workload.pending_reason(), None);
    }
}
