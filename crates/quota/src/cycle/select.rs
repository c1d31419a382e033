//! Finds the Workload of a tree that goes next. Each queue puts forward its first that can be admitted or can
//! preempt, and at each cohort the child with the best standing wins.

use std::collections::HashSet;

use super::scheduler::Scheduler;
use crate::{
    assign::Plan,
    ledger::{QuotaNodeId, View},
    pending::{ClassId, Need, Position, Rank},
};

pub(super) struct Entry {
    pub(super) rank: Rank,
    pub(super) plan: Plan,
}

/// What one selection found out on its way.
pub(super) struct Selection<'a> {
    has_time: &'a dyn Fn() -> bool,
    /// It ran out of time, so its entry may not be the best.
    pub(super) is_cut_short: bool,
    pub(super) attempts: usize,
    /// The classes that were tried in vain, each with its queue.
    pub(super) failed: Vec<(QuotaNodeId, Position)>,
    /// The queues that were looked at in vain.
    pub(super) passed_over: Vec<QuotaNodeId>,
    /// Those of them that would have preempted.
    pub(super) skipped: Vec<QuotaNodeId>,
}

impl<'a> Selection<'a> {
    pub(super) fn new(has_time: &'a dyn Fn() -> bool) -> Self {
        let (is_cut_short, attempts, failed, passed_over, skipped) = Default::default();
        Self { has_time, is_cut_short, attempts, failed, passed_over, skipped }
    }

    pub(super) fn better(&mut self, best: Option<Entry>, other: Option<Entry>) -> Option<Entry> {
        let (winner, loser) = match (best, other) {
            (Some(best), Some(other)) if other.rank < best.rank => (other, best),
            (Some(best), Some(other)) => (best, other),
            (best, other) => return best.or(other),
        };
        self.passed_over.push(loser.rank.queue);
        self.skipped.extend(matches!(loser.plan, Plan::Preempt(..)).then_some(loser.rank.queue));
        Some(winner)
    }
}

impl Scheduler {
    /// The best entry at or below a node.
    pub(super) fn select(&self, id: QuotaNodeId, selection: &mut Selection) -> Option<Entry> {
        let node = self.ledger.tree.node(id);
        if node.is_queue {
            return self.head(id, selection);
        }
        let (mut best, mut seen) = (None, HashSet::new());
        for &cohort in &node.cohorts {
            let mut entry = self.select(cohort, selection);
            if let Some(Entry { rank, plan }) = &mut entry
                && let Some(assignment) = plan.assignment()
            {
                let projected = self.ledger.trial(View::Projected);
                rank.standing = projected.standing(rank.queue, &assignment.usage, cohort, self.ledger.is_fair);
            }
            best = selection.better(best, entry);
        }
        for bound in self.heads.order.candidates(&self.ledger, id) {
            if selection.is_cut_short || best.as_ref().is_some_and(|best| best.rank <= *bound) {
                break;
            }
            if seen.insert(bound.queue) {
                let entry = self.head(bound.queue, selection);
                selection.passed_over.extend(entry.is_none().then_some(bound.queue));
                best = selection.better(best, entry);
            }
            // No later entry can beat one that is as good as its bound.
            if best.as_ref().is_some_and(|best| best.rank <= *bound) {
                break;
            }
        }
        best
    }

    /// An overdue Workload goes before the rest of its queue. In a strict queue, no other but the first may go.
    fn head(&self, id: QuotaNodeId, selection: &mut Selection) -> Option<Entry> {
        let (queue, head, pending) =
            (&self.ledger.queues[id], self.heads.queues.get(&id)?, self.pending.queues.get(&id)?);
        let attempt = |class: ClassId, need: &Need, selection: &mut Selection| {
            selection.attempts += 1;
            let class = self.pending.class(class);
            let plan = self.plan(class, need.could_evict(&self.ledger, queue))?;
            let standing = self.ledger.standing(id, &plan.assignment()?.usage);
            Some(Entry { rank: Rank::new(&self.ledger, id, standing, head.turn, class.members.first()?.clone()), plan })
        };
        let may_go = |entry: &Entry| !(self.is_admission_blocked() && matches!(entry.plan, Plan::Admit(_)));

        if let Some((class, need)) = head.overdue.map(|class| (class, self.pending.class(class).need()))
            && need.could_be_met(&self.ledger, queue, None)
            && let Some(entry) = attempt(class, &need, selection)
        {
            return Some(entry).filter(may_go);
        }
        let overdue = self.overdue(id);
        let could_be_met = |need: &Need| need.could_be_met(&self.ledger, queue, overdue);
        let is_allowed = |(position, _): &(&Position, _)| !queue.is_strict() || head.strict.as_ref() == Some(position);
        for (position, need) in pending.matching(&self.local_queues, could_be_met).take_while(is_allowed) {
            if let Some(entry) = attempt(position.1, need, selection) {
                return Some(entry).filter(may_go);
            }
            selection.failed.push((id, position.clone()));
            selection.is_cut_short |= !(selection.has_time)();
            if selection.is_cut_short {
                break;
            }
        }
        None
    }
}
