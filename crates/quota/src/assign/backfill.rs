//! How the owner of kept room takes it back from movable Workloads.

use super::{plan::Plan, planner::Planner};
use crate::{
    placement::NodeView,
    preempt::{Victim, reprieve},
};

impl Planner<'_> {
    /// A preemption of those candidates that are in its way, if that is all that it takes. The first are spared first.
    pub(crate) fn plan_without(&self, candidates: &[Victim]) -> Option<Plan> {
        let mut projected = self.projected.clone();
        candidates.iter().for_each(|victim| projected.remove(victim.queue, &victim.workload.usage));
        let (me, planner) = (self.queue.id, Planner { projected, ..self.clone() });
        let counts = [self.demand.counts(), self.demand.fewest()];
        let within_cap = counts.iter().filter(|counts| self.broken_cap(counts).is_none());
        within_cap.flat_map(|counts| planner.assignments_to_keep(counts)).find_map(|assignment| {
            let mut quota = planner.projected.clone().with(me, &assignment.usage);
            let mut nodes = self.node_trial(NodeView::Projected, &assignment.usage);
            candidates.iter().for_each(|victim| drop(nodes.remove(&victim.workload.key)));
            let placement =
                nodes.place(&self.asks(&assignment).ok().filter(|_| quota.covers(me, &assignment.usage))?)?;
            let (wanted, mut victims) = (self.ledger.nodes.wanted(&placement), candidates.to_vec());
            victims.reverse();
            reprieve(&mut victims, &mut quota, |victim, quota| {
                quota.covers(me, &assignment.usage) && nodes.spare(&victim.workload.key, &wanted)
            });
            // One that would borrow could be evicted by a victim of its own tree in turn.
            let is_safe = |victim: &Victim| {
                let tree = &self.ledger.tree;
                let borrows = || assignment.usage.keys().any(|fr| quota.borrows(me, fr, 0));
                victim.queue == me || tree.root(victim.queue) != tree.root(me) || !borrows()
            };
            (!victims.is_empty() && victims.iter().all(is_safe))
                .then(|| Plan::Preempt(assignment.clone().on(placement), victims))
        })
    }
}
