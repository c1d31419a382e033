//! A quick test of whether any node has the accelerators for one more pod. It makes the same allowance for kept nodes as
//! a plan does.

use super::planner::Planner;
use crate::{
    demand::PodSetDemand,
    ledger::{KeptNodes, Ledger},
    placement::NodeView,
};

/// What is free of each accelerator on each node, once all that gives way has left.
pub(crate) struct Spare<'a>(Vec<Free<'a>>);

struct Free<'a> {
    resource: &'a str,
    amount: i64,
    /// Those that have this node, and how much each will take there.
    kept: Vec<(&'a KeptNodes, i64)>,
}

impl<'a> Spare<'a> {
    pub(crate) fn of(ledger: &'a Ledger) -> Self {
        let free = |(node, resource, amount)| {
            let wanted = |kept: &KeptNodes| kept.placement.iter().map(|set| set.amount_on(node, resource)).sum();
            let kept = ledger.kept.values().map(|kept| (kept, wanted(kept))).filter(|(_, amount)| *amount > 0);
            Free { resource, amount, kept: kept.collect() }
        };
        Self(ledger.nodes.free_accelerators(NodeView::Projected).map(free).collect())
    }
}

impl Planner<'_> {
    /// Whether it is sure to wait, however much quota comes free.
    pub(crate) fn lacks_accelerators(&self, Spare(spare): &Spare) -> bool {
        let (nodes, queue) = (&self.ledger.nodes, self.queue);
        let could_make_room = self.preemptor.is_some() || self.demand.is_movable || !self.ledger.movable.is_empty();
        let mut flavors = queue.groups.iter().flat_map(|group| &group.flavors);
        let open = |free: &Free| {
            let binding = free.kept.iter().filter(|(kept, _)| self.must_leave(kept));
            binding.fold(free.amount, |open, (_, amount)| open.saturating_sub(*amount))
        };
        let lacks = |pod_set: &PodSetDemand| {
            nodes.accelerators_of(&pod_set.shape).any(|(resource, amount)| {
                !spare.iter().any(|free| free.amount >= amount && free.resource == resource && open(free) >= amount)
                    && queue.settings.spec.covers(resource)
            })
        };
        !could_make_room
            && queue.delayed_flavors.is_empty()
            && self.demand.pod_sets.iter().filter(|pod_set| pod_set.fewest() > 0).any(lacks)
            && flavors.all(|(name, _)| nodes.are_fixed(std::slice::from_ref(name)))
    }
}
