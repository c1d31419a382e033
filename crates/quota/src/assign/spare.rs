//! A quick test of whether the nodes have the accelerators for a pod set. It makes the same allowance for kept nodes as a
//! plan does.

use std::cell::LazyCell;

use super::planner::{Backfill, Planner};
use crate::{
    demand::PodSetDemand,
    ledger::{KeptNodes, Ledger, Seniority},
    placement::{NodeId, NodeView, Resource},
    stay::Stay,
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

/// The pods of a Workload that no node has the accelerators for, with all that it takes to test that again.
#[derive(Clone, Copy)]
pub(crate) struct Shortage {
    pods: i64,
    resource: Resource,
    each: i64,
    seniority: Seniority,
    stay: Stay,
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

    /// What is free but for the nodes that a Workload must leave for others.
    fn less_kept(&self, ledger: &Ledger, Shortage { seniority, stay, .. }: &Shortage) -> Vec<Free> {
        let backfill = LazyCell::new(|| Backfill { gone_by: stay.gone_by(ledger.now), is_evictable: false });
        let must_leave = |kept: &KeptNodes| *seniority < kept.owner.seniority && !backfill.ends_by(|| kept.start);
        let (mut open, all) = (self.free.clone(), self.kept.iter().zip(ledger.kept.values()));
        for (takes, _) in all.filter(|(takes, kept)| !takes.is_empty() && must_leave(kept)) {
            for &(at, amount) in takes {
                open[at].amount = open[at].amount.saturating_sub(amount);
            }
        }
        open
    }
}

impl Shortage {
    /// Whether the Workload is still sure to wait. Any Workload could make room by moving a movable one.
    pub(crate) fn persists<'s>(&self, ledger: &Ledger, spare: impl FnOnce() -> &'s Spare) -> bool {
        let lacks_in = |open: &[Free]| {
            let roomy = open.iter().filter(|it| it.amount >= self.each && it.resource == self.resource);
            roomy.fold(0, |pods, it| (it.amount / self.each).saturating_add(pods)) < self.pods
        };
        ledger.movable.is_empty() && {
            let spare = spare();
            lacks_in(&spare.free) || lacks_in(&spare.less_kept(ledger, self))
        }
    }
}

impl Planner<'_> {
    /// What makes it sure to wait, however much quota comes free.
    pub(crate) fn shortage<'s>(&self, spare: impl Fn() -> &'s Spare) -> Option<Shortage> {
        let Self { ledger, queue, demand, seniority, stay, .. } = *self;
        if self.preemptor.is_some() || demand.is_movable || !queue.delayed_flavors.is_empty() {
            return None;
        }
        let shortage = |pod_set: &PodSetDemand| {
            ledger.nodes.accelerators_of(&pod_set.shape).find_map(|(name, resource, each)| {
                let shortage = Shortage { pods: pod_set.fewest().into(), resource, each, seniority, stay };
                (shortage.persists(ledger, &spare) && queue.settings.spec.covers(name)).then_some(shortage)
            })
        };
        let mut flavors = queue.groups.iter().flat_map(|group| &group.flavors);
        let found = demand.pod_sets.iter().find_map(shortage)?;
        flavors.all(|(name, _)| ledger.nodes.are_fixed(std::slice::from_ref(name))).then_some(found)
    }
}
