//! Preemption under fair sharing: take from whoever has the highest share, for as long as that makes shares more even.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use super::{FAIR_SHARING, IN_CLUSTER_QUEUE, RECLAMATION, Victim, order, spare};
use crate::{
    Strategy,
    ledger::{Holder, NodeId, Queue, Slot, Tree, Usage, View},
    plan::Planner,
};

/// The candidates of each queue, in the order in which they would go.
type Pools<'a> = BTreeMap<NodeId, VecDeque<&'a Arc<Holder>>>;

struct Search<'a> {
    tree: &'a Tree,
    me: NodeId,
    short: &'a [Slot],
}

impl Planner<'_> {
    pub(super) fn fair_victims(&self, usage: &Usage, short: &[Slot], strategies: &[Strategy]) -> Option<Vec<Victim>> {
        let (tree, me) = (&self.ledger.tree, self.queue.node);
        let search = Search { tree, me, short };
        let pool = |queue: &Queue| (queue.node, self.candidates(queue, short).into());
        let mut pools: Pools = self.hunting_grounds(short).into_iter().map(pool).collect();

        // Shares are compared as they would be with the preemptor admitted.
        let mut snapshot = tree.snapshot();
        snapshot.add(me, usage);
        let within_own_quota = !tree.borrows_any(me, short.iter().copied());
        let fits = || {
            let mut without = tree.snapshot();
            without.remove(me, usage);
            tree.fits(me, usage, View::Settled)
        };

        let mut victims = Vec::new();
        for &strategy in strategies {
            let mut passed_over = Pools::new();
            while let Some(node) = search.richest(tree.root(me), &pools) {
                let holder = pools.get_mut(&node)?.pop_front()?;
                let reason = if node == me {
                    IN_CLUSTER_QUEUE
                } else if within_own_quota {
                    RECLAMATION
                } else if search.evens_out(strategy, node, holder) {
                    FAIR_SHARING
                } else {
                    passed_over.entry(node).or_default().push_back(holder);
                    continue;
                };
                snapshot.remove(node, &holder.usage);
                victims.push(Victim { holder: holder.clone(), node, reason });
                if fits() {
                    spare(&mut victims, &mut snapshot, fits);
                    return search.all_justified(&victims, strategies).then_some(victims);
                }
            }
            pools = passed_over;
        }
        None
    }
}

impl Search<'_> {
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
            let may_lose = !share.is_zero() || tree.path(self.me).any(|mine| mine == child);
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
