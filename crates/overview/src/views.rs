//! What people and scripts are shown. Amounts are in plain units: cores, bytes and devices.

use std::{collections::BTreeMap, fmt};

use berth_api::{
    forecast::{Basis, Unknown},
    kueue::Capacity,
    policy::WhenSpent,
};
use jiff::Timestamp;
use serde::Serialize;

/// By resource.
pub type Amounts = BTreeMap<String, f64>;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The kinds that the caller may not list across the cluster.
    pub hidden: Vec<String>,
    /// The root of each tree.
    pub quota: Vec<QuotaNode>,
    pub local_queues: Vec<LocalQueueRow>,
    pub nodes: Option<usize>,
    pub sick_nodes: Vec<SickNodeRow>,
    pub hardware: Vec<HardwareRow>,
    pub flavors: Vec<FlavorRow>,
    /// Largest first.
    pub outside: Vec<OutsidePod>,
    pub budgets: Vec<BudgetRow>,
    pub reservations: Vec<ReservationRow>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<WorkerRow>,
}

/// A cluster that MultiKueue sends work to. The counts are of the Workloads that the caller may read.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WorkerRow {
    pub name: String,
    pub connected: bool,
    pub since: Option<Timestamp>,
    pub running: usize,
    pub offered: usize,
    pub problem: Option<String>,
}

/// One resource of one ClusterQueue's budget, in resource-hours. Use is unknown until it has been counted.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BudgetRow {
    pub cluster_queue: String,
    pub resource: String,
    pub hours: f64,
    pub used: Option<f64>,
    pub left: Option<f64>,
    pub as_of: Option<Timestamp>,
    pub period_end: Option<Timestamp>,
    pub when_spent: WhenSpent,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReservationRow {
    pub name: String,
    pub start: Timestamp,
    pub end: Timestamp,
    pub nodes: Option<usize>,
    /// Who may run there meanwhile.
    pub cluster_queues: Vec<String>,
}

/// A ClusterQueue, or a cohort with the sums of all that is below it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct QuotaNode {
    pub name: String,
    pub kind: &'static str,
    pub inactive: Option<String>,
    pub admitted: usize,
    pub waiting: usize,
    pub quotas: Vec<QuotaUse>,
    pub children: Vec<QuotaNode>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaUse {
    pub flavor: String,
    pub resource: String,
    pub nominal: f64,
    /// With what is borrowed.
    pub used: f64,
    pub borrowed: f64,
    pub lent: f64,
    /// What the slack queue does not lend because nodes are sick.
    pub withheld: f64,
    pub borrowing_limit: Option<f64>,
    pub lending_limit: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LocalQueueRow {
    pub namespace: String,
    pub name: String,
    pub cluster_queue: String,
    pub inactive: Option<String>,
    pub admitted: usize,
    pub waiting: usize,
    pub used: Amounts,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SickNodeRow {
    pub name: String,
    pub problem: String,
    pub unusable: Amounts,
}

/// One resource of one flavor: all its quota, and what the flavor's nodes have.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HardwareRow {
    pub flavor: String,
    pub resource: String,
    pub nodes: usize,
    pub quota: f64,
    pub allocatable: f64,
    /// On sick nodes.
    pub unusable: f64,
    /// Held on the other nodes by pods that are in no queue.
    pub outside: f64,
}

/// Whether admission to a flavor needs room on its nodes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FlavorRow {
    pub name: String,
    pub capacity: Capacity,
    pub why: String,
    /// The nodes that have its labels, and lack that of a level of its Topology.
    pub left_out: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Nodes {
    pub accelerators: Vec<AcceleratorRow>,
    /// By rack, and then by name.
    pub nodes: Vec<NodeRow>,
}

/// One kind of accelerator on the nodes of one flavor.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AcceleratorRow {
    pub flavor: String,
    pub resource: String,
    pub capacity: Capacity,
    pub total: f64,
    /// On nodes that take new pods.
    pub usable: f64,
    pub free: f64,
    /// Free, on nodes that are partly used.
    pub stranded: f64,
    /// The most that one pod could have now, on a node that is not kept for waiting work.
    pub largest_pod: f64,
    /// How many such pods would fit.
    pub largest_pods: usize,
    /// How many of those would fit in one rack. Nothing if no node is in one.
    pub largest_pods_in_a_rack: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRow {
    pub name: String,
    pub rack: Option<String>,
    pub flavors: Vec<String>,
    pub problem: Option<String>,
    /// Which of its resources are accelerators.
    pub accelerators: Vec<String>,
    pub allocatable: Amounts,
    /// What a new pod could have.
    pub free: Amounts,
    pub work: Vec<NodeWork>,
    /// The waiting jobs that it is kept for.
    pub kept_for: Vec<NodeWork>,
    /// Those that have not ended, soonest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reservations: Vec<ReservationRow>,
}

/// A job, or a pod of no job, with what it takes of one node.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct NodeWork {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub queued: bool,
    pub requests: Amounts,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OutsidePod {
    pub namespace: String,
    pub name: String,
    pub node: String,
    pub requests: Amounts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum State {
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
    pub fn has_ended(self) -> bool {
        self >= Self::Succeeded
    }

    pub fn waits(self) -> bool {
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
pub enum Cause {
    QuotaFull,
    NeverFits,
    NoRoomOnNodes,
    NodesKept,
    NoNodeFits,
    Reserved,
    UserLimit,
    RunTimeTooLong,
    BudgetSpent,
    GuaranteedRunTime,
    SickNodes,
    BehindHead,
    QuotaKept,
    PodsNotReadyElsewhere,
    QueueMissing,
    QueueStopped,
    QueueInactive,
    NamespaceNotSelected,
    UncoveredResource,
    DevicesNotCharged,
    NoMatchingFlavor,
    PriorityClassMissing,
    NoWorkload,
    Invalid,
    Gated,
    PendingCheck,
    NoWorker,
    WorkerLost,
    Backoff,
    Preempted,
    Preempting,
    Moved,
    NodesLost,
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

/// One job of any kind. No field but the forecast moves with the clock, so equal rows mean that nothing has changed.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub queue: String,
    pub cluster_queue: String,
    /// The worker cluster that it was sent to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    pub submitter: Option<String>,
    pub priority: i32,
    pub state: State,
    pub cause: Option<Cause>,
    pub reason: String,
    /// From 1, in its ClusterQueue's line. It takes a forecast, or the Workloads of every namespace.
    pub position: Option<usize>,
    pub requests: Amounts,
    pub created: Timestamp,
    pub waiting_since: Option<Timestamp>,
    /// Before its admission.
    pub waited_seconds: Option<i64>,
    /// When it got the quota that it holds.
    pub started: Option<Timestamp>,
    #[serde(flatten)]
    pub expectation: Expectation,
    /// Those that have a pod of it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sick_nodes: Vec<String>,
    /// Whether any of its Workloads is admitted.
    #[serde(skip)]
    pub is_admitted: bool,
    /// Whether it is waiting or blocked, or runs while a task or a part that it needs has yet to be admitted.
    #[serde(skip)]
    pub is_waiting: bool,
}

/// What the manager's forecast says of a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Expectation {
    pub expected_start: Option<Timestamp>,
    pub expected_end: Option<Timestamp>,
    /// The kinds of run time that its start rests on, or once it runs, its end.
    pub basis: Vec<Basis>,
    /// Why it has no expected start.
    pub no_estimate: Option<Unknown>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Why {
    #[serde(flatten)]
    pub row: Row,
    pub details: Vec<String>,
    /// What would change it.
    pub remedies: Vec<String>,
    /// A workflow's unfinished nodes, and then those within them that have a Workload and a reason.
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Part {
    /// The ids of the nodes that it is within, and its own, joined by slashes.
    #[serde(skip)]
    pub path: String,
    pub name: String,
    pub state: State,
    pub cause: Option<Cause>,
    pub reason: String,
}
