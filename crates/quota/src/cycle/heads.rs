//! How far the scheduler has come in each tree and queue.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use berth_api::kueue::PendingReason;
use foldhash::HashMap;
use jiff::Timestamp;

use crate::{
    ledger::{Owner, QuotaNodeId, Reservation},
    pending::{ClassId, Position, QueueOrder},
};

/// All of it is void once the trees are built anew.
#[derive(Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(super) struct Heads {
    pub(super) order: QueueOrder,
    /// The queues whose entries in the order are out of date.
    pub(super) unordered: BTreeSet<QuotaNodeId>,
    pub(super) queues: HashMap<QuotaNodeId, Head>,
    /// The trees that have changed and are yet to be served to the end.
    pub(super) dirty: BTreeMap<QuotaNodeId, Round>,
    /// The trees in which something was tried in vain. Room on nodes may help them, whatever tree it comes from.
    pub(super) blocked: BTreeSet<QuotaNodeId>,
    /// Why each class was tried in vain, if nothing has changed since.
    pub(super) failures: HashMap<ClassId, PendingReason>,
    /// The queues that have a Workload past its maximum wait.
    pub(super) overdue: BTreeSet<QuotaNodeId>,
    /// The starts of the queues' reservations, as far as backfill has asked for them since the last change.
    pub(super) starts: RefCell<HashMap<QuotaNodeId, Timestamp>>,
    /// Whether anything has changed since the owners of kept room were last tried against movable backfill.
    pub(super) may_end_backfill: bool,
    /// Whether room may have come free since the inadmissible classes were last looked at.
    pub(super) may_be_admissible: bool,
    /// By queue.
    pub(super) keeping: BTreeMap<QuotaNodeId, Keeping>,
    /// Those of them since whose choice nothing has changed, so that they have no timer.
    pub(super) unchanged: BTreeSet<QuotaNodeId>,
    /// The queues whose kept nodes are to be chosen again.
    pub(super) to_renew: BTreeSet<(Renewal, QuotaNodeId)>,
    /// The tree that was served last, so that trees take turns.
    pub(super) last: QuotaNodeId,
    pub(super) was_blocked: bool,
    /// No cycle has served these trees yet. They are not built anew until one has, or a stream of changes to the
    /// declarations would stop all admissions.
    pub(super) is_new: bool,
}

#[derive(Clone, Default)]
pub(super) struct Head {
    /// The first class of a strict queue, unless a preemptor is still ahead of that.
    pub(super) strict: Option<Position>,
    pub(super) overdue: Option<ClassId>,
    /// For the overdue class, or else for the head of a strict queue.
    pub(super) reservation: Option<Reservation>,
    /// Of that reservation.
    pub(super) owner: Option<Owner>,
    /// The time of its overdue timer.
    pub(super) timer: Option<Timestamp>,
    pub(super) turn: u32,
    /// Whether its entries in the order are those of single classes.
    pub(super) is_itemized: bool,
    pub(super) preemption_skips: usize,
}

/// For which of a queue's Workloads nodes are kept.
#[derive(Clone)]
pub(super) struct Keeping {
    /// Those that were tried, in order.
    pub(super) waiters: Vec<Position>,
    /// Whether nodes were found for the last of them.
    pub(super) has_owner: bool,
    /// Their start when they were chosen. No others come free sooner, until a Workload ends before its time.
    pub(super) best_start: Option<Timestamp>,
    /// They are not chosen again before this.
    pub(super) until: Timestamp,
}

impl Keeping {
    /// A change behind the Workload that the nodes are kept for does not matter.
    pub(super) fn stands_for(&self, waiters: &[Position]) -> bool {
        if self.has_owner { waiters.starts_with(&self.waiters) } else { waiters == self.waiters }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Renewal {
    /// Before anyone is served, or a node that has just come free would be filled again. Few queues have kept nodes.
    First,
    /// Once all have been served.
    Last,
}

/// The serving of one tree, from a change until nothing more can go.
#[derive(Clone, Default)]
pub(super) struct Round {
    /// The queues that have had a turn, or a class tried in vain.
    pub(super) served: BTreeSet<QuotaNodeId>,
    /// The classes that were tried in vain.
    pub(super) tried: Vec<ClassId>,
    /// Whether the tree has changed since then.
    pub(super) must_retry: bool,
    /// Whether it competes with other trees for room on nodes.
    pub(super) is_for_nodes: bool,
}

impl Heads {
    pub(super) fn mark_dirty(&mut self, root: QuotaNodeId) {
        self.failures.clear();
        let round = self.dirty.entry(root).or_default();
        round.must_retry |= !round.tried.is_empty();
    }

    pub(super) fn next_renewal(&mut self) -> Option<QuotaNodeId> {
        self.to_renew.first().filter(|(when, _)| *when == Renewal::First || self.dirty.is_empty())?;
        self.to_renew.pop_first().map(|(_, queue)| queue)
    }

    pub(super) fn wake_blocked(&mut self) {
        std::mem::take(&mut self.blocked).into_iter().for_each(|root| self.wake(root));
        self.may_be_admissible = true;
    }

    pub(super) fn wake(&mut self, root: QuotaNodeId) {
        self.mark_dirty(root);
        self.dirty.entry(root).or_default().is_for_nodes = true;
    }

    /// The tree whose turn it is, with those that it competes with.
    pub(super) fn next_trees(&mut self) -> Vec<QuotaNodeId> {
        let Some((&root, round)) = self.dirty.range(self.last + 1..).chain(&self.dirty).next() else {
            return Vec::new();
        };
        self.last = root;
        match round.is_for_nodes {
            true => self.dirty.iter().filter(|(_, round)| round.is_for_nodes).map(|(&root, _)| root).collect(),
            false => vec![root],
        }
    }
}
