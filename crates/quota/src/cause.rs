//! Why a Workload waits, and why a queue admits nothing.
//!
//! The words hold no figure that moves with usage, so a waiting Workload is written only when the cause changes.

use std::fmt;

use berth_api::{Quantity, kueue::names::reason};

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    NoLocalQueue(String),
    LocalQueueStopped(String),
    NoClusterQueue(String),
    ClusterQueueInactive(String, Inactive),
    NamespaceNotSelected(String),
    /// Its pods could not be created, or it asks for something that Berth does not do.
    Invalid(String),
    /// It is backing off or otherwise held out of the line, and its status already says why.
    NotRequeued,
    Uncovered {
        pod_set: String,
        resource: String,
    },
    NoFlavor {
        pod_set: String,
        misfits: Vec<Misfit>,
    },
    BehindHead,
    /// It would fit, but the quota is being kept for a Workload that goes first.
    Yielding,
    AwaitingPodsReady,
    /// The API server refused its admission.
    Refused(String),
}

/// Why one flavor will not do.
#[derive(Clone, Debug, PartialEq)]
pub enum Misfit {
    Taint {
        flavor: String,
        taint: String,
    },
    Affinity {
        flavor: String,
    },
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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Inactive {
    Terminating,
    Stopped,
    FlavorNotFound(Vec<String>),
    AdmissionCheckNotFound(Vec<String>),
    AdmissionCheckInactive(Vec<String>),
    AdmissionCheckUnsupported { check: String, feature: &'static str },
    CohortCycle(String),
}

impl Cause {
    /// The reason of the `QuotaReserved` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoLocalQueue(_)
            | Self::LocalQueueStopped(_)
            | Self::NoClusterQueue(_)
            | Self::ClusterQueueInactive(..) => reason::INADMISSIBLE,
            Self::AwaitingPodsReady => "Waiting",
            _ => reason::PENDING,
        }
    }

    /// Whether no flavor would take it even if nothing else ran.
    pub fn never_fits(&self) -> bool {
        let passes = |misfit: &Misfit| matches!(misfit, Misfit::InUse { .. } | Misfit::Awaited { .. });
        match self {
            Self::NoFlavor { misfits, .. } => !misfits.iter().any(passes),
            other => matches!(other, Self::Uncovered { .. }),
        }
    }

    /// Whether everything that this says is still so under `latest`.
    pub(crate) fn still_holds(&self, latest: &Self) -> bool {
        match (self, latest) {
            (Self::NoFlavor { pod_set, misfits }, Self::NoFlavor { pod_set: same, misfits: now }) => {
                pod_set == same
                    && self.never_fits() == latest.never_fits()
                    && misfits.iter().all(|misfit| now.contains(misfit))
            }
            _ => self == latest,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoLocalQueue(name) if name.is_empty() => write!(f, "It names no LocalQueue"),
            Self::NoLocalQueue(name) => write!(f, "LocalQueue {name} does not exist"),
            Self::LocalQueueStopped(name) => write!(f, "LocalQueue {name} is stopped"),
            Self::NoClusterQueue(name) => write!(f, "ClusterQueue {name} does not exist"),
            Self::ClusterQueueInactive(name, why) => write!(f, "ClusterQueue {name} is inactive. {why}"),
            Self::NamespaceNotSelected(name) => {
                write!(f, "The namespaceSelector of ClusterQueue {name} leaves out this namespace")
            }
            Self::Invalid(why) => f.write_str(why),
            Self::NotRequeued => write!(f, "It has not been queued again since its eviction"),
            Self::Uncovered { pod_set, resource } => {
                write!(f, "Pod set {pod_set} requests {resource}, for which the ClusterQueue has no quota")
            }
            Self::NoFlavor { pod_set, misfits } => {
                write!(f, "Pod set {pod_set} does not fit")?;
                let separators = std::iter::once(": ").chain(std::iter::repeat("; "));
                separators.zip(misfits).try_for_each(|(separator, misfit)| write!(f, "{separator}{misfit}"))
            }
            Self::BehindHead => write!(f, "It waits behind an earlier Workload of its ClusterQueue"),
            Self::Yielding => write!(f, "The unused quota is kept for a Workload that goes first"),
            Self::AwaitingPodsReady => write!(f, "It waits until the pods of every admitted Workload are ready"),
            Self::Refused(why) => write!(f, "Its admission was refused and will be tried again: {why}"),
        }
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Taint { flavor, taint } => write!(f, "flavor {flavor} has the untolerated taint {taint}"),
            Self::Affinity { flavor } => write!(f, "flavor {flavor} does not match its node selector or affinity"),
            Self::Topology { flavor } => {
                write!(f, "flavor {flavor} needs topology-aware placement, which Berth does not do")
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
        }
    }
}

impl Inactive {
    /// The reason of the `Active` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Terminating => "Terminating",
            Self::Stopped => "Stopped",
            Self::FlavorNotFound(_) => "FlavorNotFound",
            Self::AdmissionCheckNotFound(_) => "AdmissionCheckNotFound",
            Self::AdmissionCheckInactive(_) | Self::AdmissionCheckUnsupported { .. } => "AdmissionCheckInactive",
            Self::CohortCycle(_) => "CohortCycle",
        }
    }
}

impl fmt::Display for Inactive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Terminating => write!(f, "It is being deleted"),
            Self::Stopped => write!(f, "It is stopped"),
            Self::FlavorNotFound(names) => {
                write!(f, "It names ResourceFlavors that do not exist: {}", names.join(", "))
            }
            Self::AdmissionCheckNotFound(names) => {
                write!(f, "It names AdmissionChecks that do not exist: {}", names.join(", "))
            }
            Self::AdmissionCheckInactive(names) => {
                write!(f, "It names AdmissionChecks that are not active: {}", names.join(", "))
            }
            Self::AdmissionCheckUnsupported { check, feature } => {
                write!(f, "Its AdmissionCheck {check} needs {feature}, which Berth does not run")
            }
            Self::CohortCycle(name) => write!(f, "The parents of its cohort {name} form a cycle"),
        }
    }
}
