//! What people and scripts are shown. Amounts are in plain units: cores, bytes and devices.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::Serialize;

/// By resource.
pub(crate) type Amounts = BTreeMap<String, f64>;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    /// The kinds that the caller may not list across the cluster.
    pub(crate) hidden: Vec<String>,
    /// The root of each tree.
    pub(crate) quota: Vec<QuotaNode>,
    pub(crate) local_queues: Vec<LocalQueueRow>,
    pub(crate) nodes: Option<usize>,
    pub(crate) sick_nodes: Vec<SickNodeRow>,
    pub(crate) hardware: Vec<HardwareRow>,
    /// Largest first.
    pub(crate) outside: Vec<OutsidePod>,
}

/// A ClusterQueue, or a cohort with the sums of all that is below it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct QuotaNode {
    pub(crate) name: String,
    pub(crate) kind: &'static str,
    pub(crate) inactive: Option<String>,
    pub(crate) admitted: usize,
    pub(crate) waiting: usize,
    pub(crate) quotas: Vec<QuotaUse>,
    pub(crate) children: Vec<QuotaNode>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct QuotaUse {
    pub(crate) flavor: String,
    pub(crate) resource: String,
    pub(crate) nominal: f64,
    /// With what is borrowed.
    pub(crate) used: f64,
    pub(crate) borrowed: f64,
    pub(crate) lent: f64,
    /// What the slack queue does not lend because nodes are sick.
    pub(crate) withheld: f64,
    pub(crate) borrowing_limit: Option<f64>,
    pub(crate) lending_limit: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LocalQueueRow {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) cluster_queue: String,
    pub(crate) inactive: Option<String>,
    pub(crate) admitted: usize,
    pub(crate) waiting: usize,
    pub(crate) used: Amounts,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct SickNodeRow {
    pub(crate) name: String,
    pub(crate) problem: String,
    pub(crate) unusable: Amounts,
}

/// One resource of one flavor: all its quota, and what the flavor's nodes have.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct HardwareRow {
    pub(crate) flavor: String,
    pub(crate) resource: String,
    pub(crate) nodes: usize,
    pub(crate) quota: f64,
    pub(crate) allocatable: f64,
    /// On sick nodes.
    pub(crate) unusable: f64,
    /// Held on the other nodes by pods that are in no queue.
    pub(crate) outside: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct OutsidePod {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) node: String,
    pub(crate) requests: Amounts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) enum State {
    Running,
    /// It has quota, and not all its pods run.
    Starting,
    Stopping,
    /// It will go on by itself.
    Waiting,
    /// It will not go on until someone does something.
    Blocked,
    Held,
    Succeeded,
    Failed,
}

impl State {
    pub(crate) fn has_ended(self) -> bool {
        self >= Self::Succeeded
    }

    pub(crate) fn waits(self) -> bool {
        matches!(self, Self::Waiting | Self::Blocked | Self::Held)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A reason's name, for scripts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) enum Cause {
    QuotaFull,
    NeverFits,
    SickNodes,
    BehindHead,
    QuotaKept,
    PodsNotReadyElsewhere,
    QueueMissing,
    QueueStopped,
    QueueInactive,
    NamespaceNotSelected,
    UncoveredResource,
    NoMatchingFlavor,
    PriorityClassMissing,
    NoWorkload,
    Invalid,
    Gated,
    PendingCheck,
    Backoff,
    Preempted,
    Preempting,
    Evicted,
    OnHold,
    Deactivated,
    NotYetTried,
    NoPods,
    NoQuotaForPod,
    Unschedulable,
    ImagePull,
    ContainerError,
    UpstreamTask,
    Signal,
    /// The reason is in another program's words.
    Other,
}

/// One job of any kind. No field moves with the clock, so equal rows mean that nothing has changed.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Row {
    pub(crate) namespace: String,
    pub(crate) kind: String,
    pub(crate) name: String,
    pub(crate) queue: String,
    pub(crate) cluster_queue: String,
    pub(crate) submitter: Option<String>,
    pub(crate) priority: i32,
    pub(crate) state: State,
    pub(crate) cause: Option<Cause>,
    pub(crate) reason: String,
    /// From 1, in its ClusterQueue's line. Unknown unless the caller may read the Workloads of every namespace.
    pub(crate) position: Option<usize>,
    pub(crate) requests: Amounts,
    pub(crate) created: Timestamp,
    pub(crate) waiting_since: Option<Timestamp>,
    /// Before its admission.
    pub(crate) waited_seconds: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Why {
    #[serde(flatten)]
    pub(crate) row: Row,
    pub(crate) details: Vec<String>,
    /// What would change it.
    pub(crate) remedies: Vec<String>,
    /// A workflow's unfinished tasks.
    pub(crate) parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Part {
    pub(crate) name: String,
    pub(crate) state: State,
    pub(crate) cause: Option<Cause>,
    pub(crate) reason: String,
}
