//! The scheduler's state. Each part keeps its own indexes, and the other files of this folder work on them together.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{Key, Labels};
use foldhash::HashSet;
use jiff::Timestamp;

use super::{
    heads::Heads, late::LateAdmissions, nominations::Nominations, reassignments::Reassignments, workloads::Workloads,
};
use crate::{
    Policy,
    ledger::{Ledger, LocalQueues},
    pending::Pending,
};

#[derive(Clone, Default)]
pub struct Scheduler {
    pub(super) policy: Policy,
    pub(super) ledger: Ledger,
    pub(super) local_queues: LocalQueues,
    pub(super) namespaces: BTreeMap<String, Labels>,
    pub(super) workloads: Workloads,
    pub(super) pending: Pending,
    pub(super) heads: Heads,
    pub(super) nominations: Nominations,
    pub(super) reassignments: Reassignments,
    pub(super) late: LateAdmissions,
    pub(super) timers: BTreeSet<(Timestamp, Timer)>,
    pub(super) progress: Progress,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// A Workload whose admission was refused may be tried again.
    Backoff(Key),
    /// An evicted Workload should have left.
    Departure(Key),
    /// The oldest Workload of this ClusterQueue reaches its maximum wait.
    Overdue(Key),
    /// Nodes are to be chosen for a Workload of this ClusterQueue.
    KeepNodes(Key),
    /// A Workload that has lost nodes has gone without others for long enough.
    NoRoom(Key),
    /// A Workload must leave the nodes of a Reservation.
    Window(Key),
}

/// The cycle that is under way, or the next.
#[derive(Clone, Default)]
pub(super) struct Progress {
    /// When the latest began. A standby makes none.
    pub(super) now: Option<Timestamp>,
    pub(super) cycle: Cycle,
    /// Its admissions. They are not sent until it ends, so they can be taken back.
    pub(super) unsent: HashSet<Key>,
    /// Those that may not be.
    pub(super) irrevocable: HashSet<Key>,
}

/// What one cycle did.
#[derive(Clone, Debug, Default)]
pub struct Cycle {
    /// The Workloads whose decision may have changed, in the order of the decisions.
    pub touched: Vec<Key>,
    /// The Workloads that must be written, in any way, so that an earlier leader's admission of them fails.
    pub to_fence: Vec<Key>,
    /// How many times a Workload was tried.
    pub attempts: usize,
    pub admitted: usize,
    /// Whether any queue's report may have changed, and not only those of the touched Workloads.
    pub all_queues_changed: bool,
    /// When to run the next even if nothing changes. That is at once if this one ran out of time.
    pub next: Option<Timestamp>,
}

impl Scheduler {
    pub fn new(policy: Policy) -> Self {
        let ledger = Ledger::new(&policy);
        Self { ledger, local_queues: LocalQueues::new(policy.usage_sharing.clone()), policy, ..Self::default() }
    }

    pub(super) fn now(&self) -> Timestamp {
        self.progress.now.unwrap_or_default()
    }

    /// A standby notes nothing, since its first cycle will explain every Workload anyway.
    pub(super) fn touch(&mut self, key: &Key) {
        if self.progress.now.is_some() {
            self.progress.cycle.touched.push(key.clone());
        }
    }

    pub(super) fn is_admission_blocked(&self) -> bool {
        self.policy.block_admission && !self.ledger.all_pods_ready()
    }
}
