//! A quick test of whether the nodes have the accelerators for a pod set. It makes the same allowance for kept nodes as a
//! plan does.

use super::planner::Planner;
use crate::{
    demand::PodSetDemand,
    ledger::{KeptNodes, Ledger},
    placement::{NodeId, NodeView, Resource},
};

/// What is free of each accelerator on each node, once all that gives way has left.
pub(crate) struct Spare {
    /// In the order of the nodes.
    free: Vec<Free>,
    /// For each Workload that nodes are kept for: positions in `free`, and how much it will take there.
    kept: Vec<Vec<(usize, i64)>>,
}

#[derive(Clone, Copy)]
struct Free {
    node: NodeId,
    resource: Resource,
    amount: i64,
}

impl Spare {
    pub(crate) fn of(ledger: &Ledger) -> Self {
        let free = ledger.nodes.free_accelerators(NodeView::Projected);
        let free: Vec<_> = free.map(|(node, resource, amount)| Free { node, resource, amount }).collect();
        let position = |node, resource| {
            let first = free.partition_point(|it| it.node < node);
            Some(first + free[first..].iter().take_while(|it| it.node == node).position(|it| it.resource == resource)?)
        };
        let takes = |kept: &KeptNodes| {
            let mut takes = Vec::new();
            for set in &kept.placement {
                for (_, resource, each) in ledger.nodes.accelerators_of(&set.shape) {
                    let on = |&(node, pods): &(_, i64)| Some((position(node, resource)?, each.saturating_mul(pods)));
                    takes.extend(set.places.iter().filter_map(on));
                }
            }
            takes
        };
        Self { kept: ledger.kept.values().map(takes).collect(), free }
    }
}

impl Planner<'_> {
    /// Whether it is sure to wait, however much quota comes free.
    pub(crate) fn lacks_accelerators<'s>(&self, spare: impl FnOnce() -> &'s Spare) -> bool {
        let (nodes, queue) = (&self.ledger.nodes, self.queue);
        let could_make_room = self.preemptor.is_some() || self.demand.is_movable || !self.ledger.movable.is_empty();
        if could_make_room || !queue.delayed_flavors.is_empty() {
            return false;
        }
        let lacks_in = |open: &[Free]| {
            let lacks = |pod_set: &PodSetDemand, (name, resource, each)| {
                let roomy = open.iter().filter(|it| it.amount >= each && it.resource == resource);
                roomy.fold(0, |pods, it| (it.amount / each).saturating_add(pods)) < i64::from(pod_set.fewest())
                    && queue.settings.spec.covers(name)
            };
            self.demand.pod_sets.iter().any(|set| nodes.accelerators_of(&set.shape).any(|wanted| lacks(set, wanted)))
        };
        let (spare, mut flavors) = (spare(), queue.groups.iter().flat_map(|group| &group.flavors));
        (lacks_in(&spare.free) || lacks_in(&self.less_kept(spare)))
            && flavors.all(|(name, _)| nodes.are_fixed(std::slice::from_ref(name)))
    }

    fn less_kept(&self, Spare { free, kept }: &Spare) -> Vec<Free> {
        let (mut open, all) = (free.clone(), kept.iter().zip(self.ledger.kept.values()));
        for (takes, _) in all.filter(|(takes, kept)| !takes.is_empty() && self.must_leave(kept)) {
            for &(at, amount) in takes {
                open[at].amount = open[at].amount.saturating_sub(amount);
            }
        }
        open
    }
}
