//! Finds the holders whose eviction makes room for a request.
//!
//! The search works on the settled view. Workloads that are leaving anyway are gone from it, so they are never
//! evicted twice, and quota promised to another preemptor is taken.

mod classical;
mod fair;
mod opportunists;

use std::{cmp::Reverse, sync::Arc};

use berth_api::kueue::{Preemption, ReclaimWithinCohort, WithinClusterQueue};
use jiff::Timestamp;

pub(crate) use self::opportunists::opportunists_in_the_way;
use super::Planner;
use crate::ledger::{Holder, NodeId, Queue, Slot, Snapshot, Usage, View};

#[derive(Clone, Debug)]
pub(crate) struct Victim {
    pub(crate) holder: Arc<Holder>,
    pub(crate) node: NodeId,
    /// The reason of its `Preempted` condition.
    pub(crate) reason: &'static str,
}

/// Priority, ownership and shares can disagree about which of some Workloads should run, and each would have them
/// evict one another in turn. So between two that have both been preempted this often, only the one that is ahead by
/// priority and age may evict the other. That order is fixed, so no sequence of evictions can go round for ever.
pub(crate) const OFTEN: i32 = 3;

const IN_CLUSTER_QUEUE: &str = "InClusterQueue";
const RECLAMATION: &str = "InCohortReclamation";
const RECLAIM_WHILE_BORROWING: &str = "InCohortReclaimWhileBorrowing";
const FAIR_SHARING: &str = "InCohortFairSharing";

/// Whether a queue's rules let one Workload evict another. Each is a priority and the time that it was queued.
pub(crate) fn within_policy(
    rules: Preemption,
    same_queue: bool,
    preemptor: (i32, Timestamp),
    other: (i32, Timestamp),
) -> bool {
    let lower = other.0 < preemptor.0;
    if same_queue {
        match rules.within_cluster_queue {
            WithinClusterQueue::Never => false,
            WithinClusterQueue::LowerPriority => lower,
            WithinClusterQueue::LowerOrNewerEqualPriority => lower || (other.0 == preemptor.0 && other.1 > preemptor.1),
        }
    } else {
        match rules.reclaim_within_cohort {
            ReclaimWithinCohort::Never => false,
            ReclaimWithinCohort::LowerPriority => lower,
            ReclaimWithinCohort::Any => true,
        }
    }
}

/// Among equals, the lowest priority goes first, and then the one that has had least time to get work done.
fn order(holder: &Holder) -> impl Ord {
    (holder.priority, Reverse(holder.reserved_at), Reverse(holder.queued_at), Reverse(&holder.key))
}

impl Planner<'_> {
    /// Whether this Workload could evict anyone at all.
    pub(super) fn preempts(&self) -> bool {
        let rules = self.queue.terms.spec.preemption;
        self.may_preempt
            && (rules.within_cluster_queue != WithinClusterQueue::Never
                || rules.reclaim_within_cohort != ReclaimWithinCohort::Never)
    }

    /// A set that makes room for `usage` and from which no one can be spared.
    pub(super) fn victims(&self, usage: &Usage) -> Option<Vec<Victim>> {
        if !self.preempts() {
            return None;
        }
        let is_short = |&(slot, amount): &_| !self.ledger.tree.has_room(self.queue.node, slot, amount, View::Settled);
        let short: Vec<_> = usage.iter().filter(is_short).map(|(slot, _)| slot).collect();
        let victims = match &self.policy.fair_sharing {
            Some(strategies) => self.fair_victims(usage, &short, strategies),
            None => self.classical_victims(usage, &short),
        };
        victims.filter(|victims| !self.would_be_undone(usage, victims))
    }

    /// Whether a borrower would take so much from another queue that a victim could at once reclaim it.
    fn would_be_undone(&self, usage: &Usage, victims: &[Victim]) -> bool {
        let (tree, me) = (&self.ledger.tree, (self.demand.priority, self.queued_at));
        let mut after = tree.snapshot();
        after.add(self.queue.node, usage);
        victims.iter().for_each(|victim| after.remove(victim.node, &victim.holder.usage));
        let reclaims = |Victim { holder, node, .. }: &Victim| {
            let may_evict_me = |queue: &Queue| {
                within_policy(queue.terms.spec.preemption, false, (holder.priority, holder.queued_at), me)
            };
            let (_, their_side) = tree.fork(self.queue.node, *node);
            let is_theirs = |(slot, amount)| {
                let owner = tree.lowest_holder(*node, slot, amount);
                owner.is_some_and(|owner| tree.path(owner).any(|above| above == their_side))
            };
            self.ledger.queues.get(&holder.queue).is_some_and(may_evict_me) && holder.usage.iter().all(is_theirs)
        };
        victims.iter().filter(|victim| [RECLAIM_WHILE_BORROWING, FAIR_SHARING].contains(&victim.reason)).any(reclaims)
    }

    /// This queue, and the active ones in its tree that borrow what is short.
    fn hunting_grounds(&self, short: &[Slot]) -> Vec<&Queue> {
        if self.queue.terms.spec.preemption.reclaim_within_cohort == ReclaimWithinCohort::Never {
            return vec![self.queue];
        }
        let borrows =
            |queue: &Queue| queue.inactive.is_none() && self.ledger.tree.borrows_any(queue.node, short.iter().copied());
        self.ledger
            .queues_around(self.queue.node)
            .filter(|queue| queue.node == self.queue.node || borrows(queue))
            .collect()
    }

    /// The holders of one queue that the rules allow it to evict, in the order in which they would go.
    fn candidates(&self, queue: &Queue, short: &[Slot]) -> Vec<&Arc<Holder>> {
        let (rules, me) = (self.queue.terms.spec.preemption, (self.demand.priority, self.queued_at));
        let may_go = |holder: &&Arc<Holder>| {
            !holder.leaving
                && holder.opportunist_of.is_none()
                && within_policy(rules, queue.node == self.queue.node, me, (holder.priority, holder.queued_at))
                && short.iter().any(|&slot| holder.usage.get(slot) > 0)
                && (holder.times_preempted.min(self.demand.times_preempted) < OFTEN
                    || (holder.priority, Reverse(holder.queued_at)) < (me.0, Reverse(me.1)))
                && !self.is_guaranteed(queue, holder)
        };
        let mut candidates: Vec<_> = self.ledger.holders_of(&queue.name).filter(may_go).collect();
        candidates.sort_unstable_by(|a, b| order(a).cmp(&order(b)));
        if queue.terms.spec.orders_by_usage() {
            // The bits of a float that is not negative sort as the float does.
            candidates.sort_by_cached_key(|holder| Reverse((self.recent_usage)(&holder.local_queue).to_bits()));
        }
        candidates
    }

    fn is_guaranteed(&self, queue: &Queue, holder: &Holder) -> bool {
        let Some(run_time) = queue.terms.guaranteed_run_time.filter(jiff::SignedDuration::is_positive) else {
            return false;
        };
        // The time counts from when the reservation is written. It is stored cut down to the second, so one is added.
        let end = if holder.assumed { self.now } else { holder.reserved_at }.as_second().saturating_add(1);
        let end = Timestamp::from_second(end).and_then(|start| start.checked_add(run_time)).unwrap_or(Timestamp::MAX);
        if end > self.now {
            self.alarm.update(|alarm| Some(alarm.map_or(end, |alarm| alarm.min(end))));
        }
        end > self.now
    }
}

/// Gives quota back to each victim, the last chosen first, for as long as the request still fits.
fn spare(victims: &mut Vec<Victim>, snapshot: &mut Snapshot, fits: impl Fn() -> bool) {
    victims.reverse();
    victims.retain(|victim| {
        snapshot.add(victim.node, &victim.holder.usage);
        let needed = !fits();
        if needed {
            snapshot.remove(victim.node, &victim.holder.usage);
        }
        needed
    });
    victims.reverse();
}
