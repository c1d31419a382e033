//! Preemption without fair sharing: first those who borrow what belongs to the preemptor's side of the tree, then
//! other borrowers, then its own queue.

use std::sync::Arc;

use berth_api::kueue::BorrowPolicy;

use super::{IN_CLUSTER_QUEUE, RECLAIM_WHILE_BORROWING, RECLAMATION, Victim, order, spare};
use crate::{
    ledger::{Holder, NodeId, Slot, Usage, View},
    plan::Planner,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ground {
    /// The request is within the quota of the preemptor's side of their common cohort.
    Owed,
    Borrowed,
    OwnQueue,
}

struct Candidate<'a> {
    ground: Ground,
    holder: &'a Arc<Holder>,
    node: NodeId,
    /// The top of its side of the common cohort.
    side: NodeId,
}

impl Planner<'_> {
    pub(super) fn classical_victims(&self, usage: &Usage, short: &[Slot]) -> Option<Vec<Victim>> {
        let (tree, me) = (&self.ledger.tree, self.queue.node);
        let candidates = self.classical_candidates(usage, short);
        let has = |ground| candidates.iter().any(|candidate| candidate.ground == ground);
        let never_while_borrowing = self.queue.terms.spec.preemption.borrow_within_cohort.policy == BorrowPolicy::Never;
        let has_unused_quota = short.iter().all(|&slot| !tree.borrows(me, slot, 1));

        // Staying within its own quota lets it evict any borrower, but may cost more of its own Workloads.
        let attempts: &[bool] =
            if !(has(Ground::Owed) || has(Ground::Borrowed)) || (never_while_borrowing && !has_unused_quota) {
                &[true]
            } else if never_while_borrowing && !has(Ground::Owed) {
                &[false, true]
            } else {
                &[true, false]
            };
        attempts.iter().find_map(|&may_borrow| self.evict_in_order(&candidates, usage, short, may_borrow))
    }

    fn classical_candidates(&self, usage: &Usage, short: &[Slot]) -> Vec<Candidate<'_>> {
        let (tree, me) = (&self.ledger.tree, self.queue.node);
        let mut candidates = Vec::new();
        for queue in self.hunting_grounds(short) {
            let (my_side, side) = tree.fork(me, queue.node);
            let held_on_my_side = |(slot, amount)| {
                let holder = tree.lowest_holder(me, slot, amount);
                holder.is_some_and(|holder| tree.path(holder).any(|above| above == my_side))
            };
            let ground = match queue.node == me {
                true => Ground::OwnQueue,
                false if !self.side_borrows(queue.node, side, short) => continue,
                false if usage.iter().all(held_on_my_side) => Ground::Owed,
                false => Ground::Borrowed,
            };
            let node = queue.node;
            candidates.extend(self.candidates(queue, short).into_iter().map(|holder| Candidate {
                ground,
                holder,
                node,
                side,
            }));
        }
        // The sort is stable, which keeps the own queue in the order that it came in.
        candidates.sort_by(|a, b| match (a.ground, b.ground) {
            (Ground::OwnQueue, _) | (_, Ground::OwnQueue) => a.ground.cmp(&b.ground),
            _ => (a.ground, order(a.holder)).cmp(&(b.ground, order(b.holder))),
        });
        candidates
    }

    /// Whether a queue, and each cohort above it up to `side`, is over its own quota.
    fn side_borrows(&self, queue: NodeId, side: NodeId, short: &[Slot]) -> bool {
        let tree = &self.ledger.tree;
        let mut below_common = tree.path(queue).take_while(|&node| Some(node) != tree.node(side).parent);
        below_common.all(|node| tree.borrows_any(node, short.iter().copied()))
    }

    fn evict_in_order(
        &self,
        candidates: &[Candidate],
        usage: &Usage,
        short: &[Slot],
        may_borrow: bool,
    ) -> Option<Vec<Victim>> {
        let (tree, me) = (&self.ledger.tree, self.queue.node);
        let while_borrowing = self.queue.terms.spec.preemption.borrow_within_cohort;
        let fits = || {
            tree.fits(me, usage, View::Settled)
                && (may_borrow || !usage.iter().any(|(slot, amount)| tree.borrows(me, slot, amount)))
        };
        let (mut snapshot, mut victims) = (tree.snapshot(), Vec::new());
        for &Candidate { ground, holder, node, side } in candidates {
            let outranked = while_borrowing.policy == BorrowPolicy::LowerPriority
                && holder.priority < self.demand.priority
                && while_borrowing.max_priority_threshold.is_none_or(|most| holder.priority <= most);
            let reason = match ground {
                Ground::OwnQueue => IN_CLUSTER_QUEUE,
                _ if !self.side_borrows(node, side, short) => continue,
                Ground::Borrowed if outranked => RECLAIM_WHILE_BORROWING,
                Ground::Borrowed if may_borrow => continue,
                Ground::Owed | Ground::Borrowed => RECLAMATION,
            };
            snapshot.remove(node, &holder.usage);
            victims.push(Victim { holder: holder.clone(), node, reason });
            if fits() {
                spare(&mut victims, &mut snapshot, fits);
                return Some(victims);
            }
        }
        None
    }
}
