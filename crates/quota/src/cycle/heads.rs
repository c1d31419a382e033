//! How far the scheduler has come in each tree and queue.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;

use crate::{
    ledger::{QuotaNodeId, Reservation},
    pending::{ClassId, Position, QueueOrder},
};

/// All of it is void once the trees are built anew.
#[derive(Default)]
pub(super) struct Heads {
    pub(super) order: QueueOrder,
    pub(super) queues: HashMap<QuotaNodeId, Head>,
    /// The trees that have changed and are yet to be served to the end.
    pub(super) dirty: BTreeMap<QuotaNodeId, Round>,
    /// The tree that was served last, so that trees take turns.
    pub(super) last: QuotaNodeId,
    pub(super) was_blocked: bool,
    /// No cycle has served these trees yet. They are not built anew until one has, or a stream of changes to the
    /// declarations would stop all admissions.
    pub(super) is_new: bool,
}

#[derive(Default)]
pub(super) struct Head {
    /// The first class of a strict queue, unless a preemptor is still ahead of that.
    pub(super) strict: Option<Position>,
    pub(super) overdue: Option<ClassId>,
    /// For the overdue class, or else for the head of a strict queue.
    pub(super) reservation: Option<Reservation>,
    /// The time of its overdue timer.
    pub(super) timer: Option<Timestamp>,
    pub(super) turn: u32,
    /// Whether its entries in the order are those of single classes.
    pub(super) is_itemized: bool,
    pub(super) preemption_skips: usize,
}

/// The serving of one tree, from a change until nothing more can go.
#[derive(Default)]
pub(super) struct Round {
    /// The queues that have had a turn, or a class tried in vain.
    pub(super) served: BTreeSet<QuotaNodeId>,
    /// The classes that were tried in vain.
    pub(super) tried: Vec<ClassId>,
    /// Whether the tree has changed since then.
    pub(super) must_retry: bool,
}

impl Heads {
    pub(super) fn mark_dirty(&mut self, root: QuotaNodeId) {
        let round = self.dirty.entry(root).or_default();
        round.must_retry |= !round.tried.is_empty();
    }

    pub(super) fn next_tree(&mut self) -> Option<QuotaNodeId> {
        self.last = *self.dirty.range(self.last + 1..).chain(&self.dirty).next()?.0;
        Some(self.last)
    }
}
