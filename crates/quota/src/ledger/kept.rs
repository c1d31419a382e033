//! When the owner of kept room could start, and whom it could evict then.

use std::collections::BTreeSet;

use berth_api::Key;
use jiff::Timestamp;

use super::{
    accounts::Ledger,
    reservation::{KeptNodes, Owner},
    reserved::{ReservedWorkload, Seniority},
    tree::{QuotaNodeId, View},
    trial::Trial,
};
use crate::placement::{NodeId, Placed, Tenure};

impl Owner {
    /// Whether it could evict a movable Workload for good. A borrower could be evicted by that one in turn.
    pub(crate) fn may_evict_backfill(&self, ledger: &Ledger, queue: QuotaNodeId, seniority: Seniority) -> bool {
        let shares_quota = queue != self.queue && ledger.tree.root(queue) == ledger.tree.root(self.queue);
        self.may_preempt && seniority < self.seniority && !(self.borrows && shares_quota)
    }

    /// Whether a Workload in its room is movable backfill, which it may evict once it can start.
    pub(crate) fn takes_back(&self, ledger: &Ledger, workload: &ReservedWorkload) -> bool {
        workload.is_movable
            && self.since.as_second() <= workload.reserved_at.as_second()
            && ledger.candidate(&workload.key).is_some()
            && ledger
                .queue_id(&workload.queue)
                .is_some_and(|it| self.may_evict_backfill(ledger, it, workload.seniority()))
    }
}

impl Ledger {
    /// Until when the owner can count on a Workload to stay. Nothing if it may go at any moment, as by an eviction.
    pub(crate) fn in_the_way_until(&self, workload: &ReservedWorkload, owner: &Owner) -> Option<Timestamp> {
        let queue = self.queue_id(&workload.queue)?;
        let ceiling = match self.tree.root(queue) == self.tree.root(owner.queue) {
            true if queue == owner.queue => owner.ceilings.0,
            true => owner.ceilings.1,
            false => Seniority::MIN,
        };
        let may_go = workload.leaving || workload.opportunist_of.is_some() || workload.is_movable;
        workload.expected_end().filter(|_| !may_go && workload.seniority() >= ceiling)
    }

    pub(crate) fn start_on_nodes(&self, placement: &[Placed], owner: &Owner) -> Timestamp {
        let end = |key: &Key| self.in_the_way_until(self.workload(key)?, owner);
        self.nodes.free_from(placement, &end).unwrap_or(Timestamp::MIN)
    }

    /// For those that have any of these nodes. Says whether a start is now later, which leaves more time for backfill.
    pub(crate) fn update_kept_starts(&mut self, changed: &BTreeSet<NodeId>) -> bool {
        let start = |kept: &KeptNodes| match kept.nodes().any(|id| changed.contains(&id)) {
            true => self.start_on_nodes(&kept.placement, &kept.owner),
            false => kept.start,
        };
        let starts: Vec<_> = self.kept.values().map(start).collect();
        let updated = self.kept.values_mut().zip(starts);
        updated.fold(false, |is_later, (kept, start)| (std::mem::replace(&mut kept.start, start) < start) | is_later)
    }

    /// The projected quota without these Workloads.
    pub(crate) fn once_gone<'a>(&self, keys: impl IntoIterator<Item = &'a Key>) -> Trial<'_> {
        let mut then = self.trial(View::Projected);
        for workload in keys.into_iter().filter_map(|key| self.workload(key)) {
            if let Some(queue) = self.queue_id(&workload.queue) {
                then.remove(queue, &workload.usage);
            }
        }
        then
    }

    /// Whether its start is still to come, and it would have the quota then.
    pub(crate) fn is_on_course(&self, kept: &KeptNodes) -> bool {
        let has_ended =
            |key: &&Key| self.workload(key).and_then(|it| it.expected_end()).is_none_or(|end| end <= kept.start);
        let leaving = self.nodes.sharing(&kept.placement, Tenure::Staying).into_iter().filter(has_ended);
        kept.start > self.now && self.once_gone(leaving).fits(kept.owner.queue, &kept.usage)
    }
}
