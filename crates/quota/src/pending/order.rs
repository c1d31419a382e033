//! The queues of each cohort that have work waiting, in the order in which they are served.

use berth_api::kueue::ReclaimWithinCohort;
use foldhash::HashMap;

use super::{
    need::{CohortNeed, Need},
    queue::SortKey,
};
use crate::{
    ledger::{Ledger, Queue, QuotaNodeId, Standing},
    summary_map::SummaryMap,
};

/// The lowest goes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    /// The turn again, where that counts for more than the standing.
    round: u32,
    pub(crate) standing: Standing,
    /// How many of its Workloads the queue has had served since its tree was last at rest.
    turn: u32,
    pub(crate) key: SortKey,
    pub(crate) queue: QuotaNodeId,
}

impl Rank {
    pub(crate) fn new(ledger: &Ledger, queue: QuotaNodeId, standing: Standing, turn: u32, key: SortKey) -> Self {
        // A borrower that took its turn before a Workload that can reclaim would only be evicted by it.
        let reclaim = ledger.queues[queue].settings.spec.preemption.reclaim_within_cohort;
        let would_reclaim = standing.borrow_level == 0 && reclaim == ReclaimWithinCohort::Any;
        Self { round: if ledger.is_fair || would_reclaim { 0 } else { turn }, standing, turn, key, queue }
    }
}

#[derive(Clone, Default)]
pub(crate) struct QueueOrder {
    /// A Workload that could go has an entry whose need could be met, and whose rank is no worse than its own.
    cohorts: HashMap<QuotaNodeId, SummaryMap<Rank, CohortNeed>>,
    /// Each queue's part of `cohorts`.
    entries: HashMap<QuotaNodeId, Vec<(Rank, CohortNeed)>>,
}

impl QueueOrder {
    /// Replaces a queue's entries. It must be called whenever the queue's usage or its classes change.
    pub(crate) fn set(&mut self, ledger: &Ledger, queue: &Queue, turn: u32, needs: Vec<(SortKey, Need)>) {
        let Some(parent) = ledger.tree.node(queue.id).parent else { return };
        let (cohort, entries) = (self.cohorts.entry(parent).or_default(), self.entries.entry(queue.id).or_default());
        let entry = |(key, need): (_, Need)| {
            let (standing, need) = need.of_cohort(ledger, queue)?;
            Some((Rank::new(ledger, queue.id, standing, turn, key), need))
        };
        let old = std::mem::replace(entries, needs.into_iter().filter_map(entry).collect());
        for (rank, _) in old.iter().filter(|it| !entries.contains(it)) {
            cohort.remove(rank);
        }
        for (rank, need) in entries.iter().filter(|it| !old.contains(it)) {
            cohort.insert(rank.clone(), need.clone());
        }
    }

    /// The entries of a cohort whose need could be met, best first.
    pub(crate) fn candidates<'a>(
        &'a self,
        ledger: &'a Ledger,
        cohort: QuotaNodeId,
        all_may_claim: bool,
    ) -> impl Iterator<Item = &'a Rank> {
        let entries = self.cohorts.get(&cohort).into_iter();
        entries
            .flat_map(move |all| all.matching(None, move |need| need.could_be_met(ledger, cohort, all_may_claim)))
            .map(|(rank, _)| rank)
    }
}
