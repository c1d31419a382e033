//! Preemption under fair sharing: take from whoever has the highest share, for as long as that makes shares more even.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use super::{FAIR_SHARING, IN_CLUSTER_QUEUE, RECLAMATION, Victim, order, spare, within_policy};
use crate::{
    Strategy,
    ledger::{Holder, NodeId, Queue, Slot, Snapshot, Tree, Usage, View},
    plan::Planner,
};

/// The candidates of each queue, in the order in which they would go.
type Pools<'a> = BTreeMap<NodeId, VecDeque<&'a Arc<Holder>>>;

struct Search<'a> {
    tree: &'a Tree,
    me: NodeId,
    short: &'a [Slot],
}

/// When the preemptor's side must be within its own quota in order to reclaim.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owed {
    AtOnce,
    AfterOwnVictims,
}

impl Planner<'_> {
    pub(super) fn fair_victims(&self, usage: &Usage, short: &[Slot], strategies: &[Strategy]) -> Option<Vec<Victim>> {
        let search = Search { tree: &self.ledger.tree, me: self.queue.node, short };
        let pool = |queue: &Queue| {
            let claims = self.claims_to_take(queue, usage, short);
            (queue.node, claims.into_iter().chain(self.candidates(queue, short)).collect())
        };
        let pools: Pools = self.hunting_grounds(short).into_iter().map(pool).collect();
        let has_several_pools = pools.values().filter(|pool| !pool.is_empty()).count() > 1;
        let again = has_several_pools.then(|| pools.clone());
        search
            .run(pools, usage, strategies, Owed::AtOnce)
            .or_else(|| search.run(again?, usage, strategies, Owed::AfterOwnVictims))
    }

    /// Nothing runs on a claim yet, so taking it over stops no work, and needs no higher priority. One that is larger
    /// than the request is left alone, since some of its victims would have been evicted for nothing.
    fn claims_to_take(&self, queue: &Queue, usage: &Usage, short: &[Slot]) -> Vec<&Arc<Holder>> {
        if queue.node == self.queue.node {
            return Vec::new();
        }
        let (rules, me) = (self.queue.terms.spec.preemption, (self.demand.priority, self.queued_at));
        let mut claims = (self.open_claims)(&queue.name);
        claims.retain(|claim| {
            (claim.priority == me.0 || within_policy(rules, false, me, (claim.priority, claim.queued_at)))
                && short.iter().any(|&slot| claim.usage.get(slot) > 0)
                && short.iter().all(|&slot| claim.usage.get(slot) <= usage.get(slot))
        });
        claims.sort_unstable_by(|a, b| order(a).cmp(&order(b)));
        claims
    }
}

impl Search<'_> {
    fn run(&self, mut pools: Pools, usage: &Usage, strategies: &[Strategy], owed: Owed) -> Option<Vec<Victim>> {
        let (tree, me) = (self.tree, self.me);
        // Shares are compared as they would be with the preemptor admitted.
        let mut snapshot = tree.snapshot();
        snapshot.add(me, usage);
        let debtors: BTreeSet<_> = pools.keys().copied().filter(|&node| self.is_owed_by(node)).collect();
        let fits = || {
            let mut without = tree.snapshot();
            without.remove(me, usage);
            tree.fits(me, usage, View::Settled)
        };

        let mut victims = Vec::new();
        for &strategy in strategies {
            let mut passed_over = Pools::new();
            while let Some(node) = self.richest(tree.root(me), &pools) {
                let holder = pools.get_mut(&node)?.pop_front()?;
                let reason = if node == me {
                    IN_CLUSTER_QUEUE
                } else if debtors.contains(&node) || (owed == Owed::AfterOwnVictims && self.is_owed_by(node)) {
                    RECLAMATION
                } else if self.evens_out(strategy, node, holder) {
                    FAIR_SHARING
                } else {
                    passed_over.entry(node).or_default().push_back(holder);
                    continue;
                };
                snapshot.remove(node, &holder.usage);
                victims.push(Victim { holder: holder.clone(), node, reason });
                if fits() {
                    self.spare_and_stay_owed(&mut victims, &mut snapshot, fits);
                    return self.all_justified(&victims, strategies).then_some(victims);
                }
            }
            pools = passed_over;
        }
        None
    }

    /// No victim is spared if the preemptor's side would then borrow what it reclaims.
    fn spare_and_stay_owed(&self, victims: &mut Vec<Victim>, snapshot: &mut Snapshot, fits: impl Fn() -> bool) {
        loop {
            let (before, reclaimed) = (victims.len(), victims.iter().filter(|victim| victim.reason == RECLAMATION));
            let debtors: BTreeSet<_> = reclaimed.map(|victim| victim.node).collect();
            spare(victims, snapshot, || fits() && debtors.iter().all(|&node| self.is_owed_by(node)));
            if victims.len() == before {
                return;
            }
        }
    }

    /// Whether all that is short is within the quota of the preemptor's queue, or of a cohort that `node` is not in.
    fn is_owed_by(&self, node: NodeId) -> bool {
        let common = self.tree.node(self.tree.fork(self.me, node).0).parent;
        let my_side = self.tree.path(self.me).take_while(|&above| Some(above) != common);
        self.short.iter().all(|&slot| my_side.clone().any(|owner| !self.tree.borrows(owner, slot, 0)))
    }

    /// Goes down from `node` by the highest share, to a queue that has a candidate left.
    fn richest(&self, node: NodeId, pools: &Pools) -> Option<NodeId> {
        let tree = self.tree;
        if tree.node(node).is_queue {
            let borrows = node == self.me || tree.borrows_any(node, self.short.iter().copied());
            return (borrows && pools.get(&node).is_some_and(|pool| !pool.is_empty())).then_some(node);
        }
        let choices = tree.node(node).children.iter().filter_map(|&child| {
            let (queue, share) = (self.richest(child, pools)?, tree.share(child, View::Settled));
            let first = pools.get(&queue)?.front()?;
            // A high share of other flavors gives no one a right to what a cohort owns.
            let borrows = !share.is_zero() && tree.borrows_any(child, self.short.iter().copied());
            let may_lose = borrows || tree.path(self.me).any(|mine| mine == child);
            may_lose.then_some(((Reverse(share), child == queue, queue == self.me, order(first)), queue))
        });
        choices.min_by(|a, b| a.0.cmp(&b.0)).map(|(_, queue)| queue)
    }

    /// Compares the two sides of the common cohort. The victim's side must be strictly ahead to begin with, whatever
    /// the strategy: two sides with equal shares would otherwise evict each other for ever.
    fn evens_out(&self, strategy: Strategy, node: NodeId, holder: &Holder) -> bool {
        let (mine, theirs) = self.tree.fork(self.me, node);
        let share = |side| self.tree.share(side, View::Settled);
        let ahead_before = share(mine) < share(theirs);
        let mut without = self.tree.snapshot();
        without.remove(node, &holder.usage);
        ahead_before && (strategy == Strategy::LessThanInitialShare || share(mine) <= share(theirs))
    }

    /// Sparing a victim on the preemptor's own side raises its share, and can undo the case against the others.
    /// So the case is made again, against each in turn, with only the final victims gone.
    fn all_justified(&self, victims: &[Victim], strategies: &[Strategy]) -> bool {
        let mut replay = self.tree.snapshot();
        let for_fairness = || victims.iter().filter(|victim| victim.reason == FAIR_SHARING);
        for_fairness().for_each(|victim| replay.add(victim.node, &victim.holder.usage));
        for_fairness().all(|Victim { holder, node, .. }| {
            let justified = strategies.iter().any(|&strategy| self.evens_out(strategy, *node, holder));
            replay.remove(*node, &holder.usage);
            justified
        })
    }
}
