//! Whom the queues' rules let a Workload evict.

use std::sync::Arc;

use berth_api::{
    Key,
    kueue::{BorrowPolicy, Preemption, PreemptionReason, ReclaimWithinCohort, WithinClusterQueue},
};
use jiff::Timestamp;

use crate::{
    Strategy,
    ledger::{
        FlavorResource, Ledger, LocalQueues, Phase, Queue, QuotaNodeId, ReservedWorkload, Seniority, Trial, Usage,
    },
    placement::Placed,
};

/// Priority, ownership and shares can disagree about which of some Workloads should run, and each would have them
/// evict one another in turn. So between two that have both been preempted this often, only the one that is ahead by
/// priority and age may evict the other. That order is fixed, so no sequence of evictions can go round for ever.
pub(crate) const OFTEN: i32 = 3;

#[derive(Clone, Debug)]
pub(crate) struct Victim {
    pub(crate) workload: Arc<ReservedWorkload>,
    pub(crate) queue: QuotaNodeId,
    pub(crate) reason: PreemptionReason,
    /// Empty unless it is moved. It then keeps its quota.
    pub(crate) destination: Vec<Placed>,
}

impl Victim {
    pub(crate) fn new(workload: &Arc<ReservedWorkload>, queue: QuotaNodeId, reason: PreemptionReason) -> Self {
        Self { workload: workload.clone(), queue, reason, destination: Vec::new() }
    }
}

/// A Workload may evict those whose seniority is below these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ceilings {
    pub(crate) own_queue: Seniority,
    /// For those that borrow what it owns.
    pub(crate) reclaim: Seniority,
    /// For other borrowers, while it borrows too.
    pub(crate) while_borrowing: Seniority,
}

impl Ceilings {
    /// `preemptor` is nothing for a Workload that may not preempt.
    pub(crate) fn of(rules: Preemption, preemptor: Option<Seniority>, is_fair: bool) -> Self {
        let never = Seniority::MIN;
        let Some(preemptor) = preemptor else {
            return Self { own_queue: never, reclaim: never, while_borrowing: never };
        };
        let lower_priority = preemptor.least_of_its_priority();
        let own_queue = match rules.within_cluster_queue {
            WithinClusterQueue::Never => never,
            WithinClusterQueue::LowerPriority => lower_priority,
            WithinClusterQueue::LowerOrNewerEqualPriority => preemptor,
        };
        let reclaim = match rules.reclaim_within_cohort {
            ReclaimWithinCohort::Never => never,
            ReclaimWithinCohort::LowerPriority => lower_priority,
            ReclaimWithinCohort::Any => Seniority::MAX,
        };
        let above = |threshold: i32| Seniority::new(i64::from(threshold) + 1, Timestamp::MAX);
        let threshold = rules.borrow_within_cohort.max_priority_threshold.map_or(Seniority::MAX, above);
        let while_borrowing = match rules.borrow_within_cohort.policy {
            _ if is_fair => reclaim,
            BorrowPolicy::Never => never,
            BorrowPolicy::LowerPriority => reclaim.min(lower_priority).min(threshold),
        };
        Self { own_queue, reclaim, while_borrowing }
    }

    pub(crate) fn allow_any(self) -> bool {
        self.own_queue.max(self.reclaim) > Seniority::MIN
    }
}

/// A waiting Workload, as the search for victims sees it.
#[derive(Clone, Copy)]
pub(crate) struct Preemptor<'a> {
    pub(crate) ledger: &'a Ledger,
    pub(crate) local_queues: &'a LocalQueues,
    /// Nothing without fair sharing.
    pub(crate) strategies: Option<&'a [Strategy]>,
    pub(crate) queue: &'a Queue,
    pub(crate) ceilings: Ceilings,
    pub(crate) seniority: Seniority,
    pub(crate) arrived: (Timestamp, u64),
    pub(crate) times_preempted: i32,
    /// The slice that it would replace.
    pub(crate) base: Option<&'a Key>,
}

impl Preemptor<'_> {
    /// What the ceilings leave open. `usage` is what it asks for, and `short` the part that has no room.
    pub(super) fn may_evict(&self, other: &ReservedWorkload, usage: &Usage, short: &[FlavorResource]) -> bool {
        if self.base == Some(&other.key) {
            return false;
        }
        if other.phase != Phase::Nominated {
            return other.times_preempted.min(self.times_preempted) < OFTEN || other.seniority() < self.seniority;
        }
        // Only a later arrival takes a nomination over, and never a victim, so none changes hands for ever. One that is
        // larger than the request is left alone, since some of its victims would have been evicted for nothing.
        other.queue != self.queue.name
            && self.times_preempted == 0
            && (other.queued_at, other.arrival) < self.arrived
            && short.iter().all(|&fr| other.usage.get(fr) <= usage.get(fr))
    }

    /// Whether a victim could reclaim its quota from the preemptor at once. `after` has the preemption done.
    pub(super) fn would_be_undone_by(&self, Victim { workload, queue, .. }: &Victim, after: &Trial) -> bool {
        let (tree, rules) = (&self.ledger.tree, self.ledger.queues[*queue].settings.spec.preemption);
        let (_, their_side) = tree.fork(self.queue.id, *queue);
        let is_theirs = |(fr, amount)| after.owner(*queue, fr, amount).is_some_and(|it| tree.is_within(it, their_side));
        self.seniority < Ceilings::of(rules, Some(workload.seniority()), false).reclaim
            && workload.usage.iter().all(is_theirs)
    }
}

/// Gives quota back to each victim, the last chosen first, if the preemptor `can_spare` it in the trial that results.
pub(crate) fn reprieve(
    victims: &mut Vec<Victim>,
    trial: &mut Trial,
    mut can_spare: impl FnMut(&Victim, &Trial) -> bool,
) {
    victims.reverse();
    victims.retain(|victim| {
        trial.add(victim.queue, &victim.workload.usage);
        let is_needed = !can_spare(victim, trial);
        if is_needed {
            trial.remove(victim.queue, &victim.workload.usage);
        }
        is_needed
    });
    victims.reverse();
}
