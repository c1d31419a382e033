//! Finds the Workload of a tree that goes next. Each queue puts forward its first that can be admitted or can
//! preempt, and at each cohort the child with the best standing wins.

use std::cell::OnceCell;

use berth_api::kueue::PendingReason;
use foldhash::HashSet;

use super::scheduler::Scheduler;
use crate::{
    assign::{Plan, Spare},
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
    /// Whether quota that is being released is open to every Workload, and not only to those that could preempt.
    pub(super) all_may_claim: bool,
    /// It ran out of time, so its entry may not be the best.
    pub(super) is_cut_short: bool,
    pub(super) attempts: usize,
    /// The classes that were tried in vain, each with its queue, and the reason if it took a plan to tell.
    pub(super) failed: Vec<(QuotaNodeId, ClassId, Option<PendingReason>)>,
    /// The queues that were looked at in vain.
    pub(super) passed_over: Vec<QuotaNodeId>,
    /// Those of them that would have preempted.
    pub(super) skipped: Vec<QuotaNodeId>,
    spare: OnceCell<Spare>,
}

impl<'a> Selection<'a> {
    pub(super) fn new(has_time: &'a dyn Fn() -> bool) -> Self {
        let (all_may_claim, is_cut_short, attempts, failed, passed_over, skipped, spare) = Default::default();
        Self { has_time, all_may_claim, is_cut_short, attempts, failed, passed_over, skipped, spare }
    }

    fn better(&mut self, best: Option<Entry>, other: Option<Entry>) -> Option<Entry> {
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
    pub(super) fn select_among(&self, roots: &[QuotaNodeId], selection: &mut Selection) -> Option<Entry> {
        roots.iter().fold(None, |best, &root| {
            let entry = self.select(root, selection);
            selection.better(best, entry)
        })
    }

    /// The best entry at or below a node.
    fn select(&self, id: QuotaNodeId, selection: &mut Selection) -> Option<Entry> {
        let node = self.ledger.tree.node(id);
        if node.is_queue {
            return self.head(id, selection);
        }
        let (mut best, mut seen) = (None, HashSet::default());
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
        for bound in self.heads.order.candidates(&self.ledger, id, selection.all_may_claim) {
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
        let (all_may_claim, kept) = (selection.all_may_claim, self.overdue(id));
        let overdue = head.overdue.map(|class| (class, self.pending.class(class).need()));
        let overdue = overdue.iter().filter(|(_, need)| need.could_be_met(&self.ledger, queue, None, all_may_claim));
        let could_be_met = |need: &Need| need.could_be_met(&self.ledger, queue, kept, all_may_claim);
        let is_allowed = |(position, _): &(&Position, _)| !queue.is_strict() || head.strict.as_ref() == Some(position);
        let lane_use = self.lane_use(id);
        let in_order = pending.matching(&lane_use, could_be_met).take_while(is_allowed);

        // A short Workload from further back in its class, which an earlier one of another class may still beat.
        let mut backfill: Option<Entry> = None;
        for (class, need) in overdue.map(|(class, need)| (*class, need)).chain(in_order.map(|(at, need)| (at.1, need)))
        {
            let first = self.pending.class(class).members.first_key()?;
            if backfill.as_ref().is_some_and(|best| best.rank.key < *first) {
                break;
            }
            let planned = if self.shortage(class, &selection.spare).is_some() {
                None
            } else {
                selection.attempts += 1;
                Some(self.plan(self.pending.class(class), all_may_claim || need.could_evict(&self.ledger, queue))?)
            };
            match planned {
                None => selection.failed.push((id, class, None)),
                Some((_, Plan::Wait(reason))) => selection.failed.push((id, class, Some(reason))),
                Some((member, plan)) => {
                    if self.is_admission_blocked() && matches!(plan, Plan::Admit(_)) {
                        return None;
                    }
                    let standing = self.ledger.standing(id, &plan.assignment()?.usage);
                    let entry = Entry { rank: Rank::new(&self.ledger, id, standing, head.turn, member.clone()), plan };
                    if member == first {
                        return Some(entry);
                    }
                    backfill = backfill.filter(|best| best.rank.key < *member).or(Some(entry));
                    continue;
                }
            }
            selection.is_cut_short |= !(selection.has_time)();
            if selection.is_cut_short {
                break;
            }
        }
        backfill
    }
}
