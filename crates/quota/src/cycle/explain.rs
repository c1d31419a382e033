//! Says why each class waits. This comes after the decisions, so a Workload that is admitted is never written twice.

use std::cell::OnceCell;

use berth_api::kueue::PendingReason;

use super::scheduler::Scheduler;
use crate::{
    assign::{Backfill, Plan},
    demand::Demand,
    pending::{Class, ClassId, Explanation},
};

impl Scheduler {
    /// Says whether every reason is now true.
    pub(crate) fn explain(&mut self, has_time: &dyn Fn() -> bool) -> bool {
        while let Some(id) = self.pending.to_recheck.pop_first() {
            self.recheck(id);
            if !has_time() {
                return false;
            }
        }
        self.pending.reasons.check(&self.ledger, |id| self.pending.inadmissible.contains_key(id));
        while let Some(id) = self.pending.reasons.next_invalid().filter(|_| self.pending.changed.is_empty()) {
            let Some(explanation) = self.explanation(id) else {
                self.pending.changed.extend(self.pending.class(id).route.as_ref().map(|route| route.queue));
                break;
            };
            if matches!(explanation.reason, PendingReason::NoFlavor { .. }) && !explanation.reason.lacks_nodes() {
                self.pending.set_lacks_nodes(id, false);
            }
            let news = self.pending.explain(id, explanation, &self.ledger);
            self.progress.cycle.touched.extend(news);
            self.progress.cycle.attempts += 1;
            if !has_time() {
                break;
            }
        }
        self.pending.reasons.next_invalid().is_none() && self.pending.changed.is_empty()
    }

    /// Whether the nodes could ever hold it may have changed.
    fn recheck(&mut self, id: ClassId) {
        let class = self.pending.class(id);
        let route = self.route(&class.demand);
        match route.as_ref().map(|it| &it.awaits) == class.route.as_ref().map(|it| &it.awaits) {
            true => self.pending.explain_again(id),
            false => self.pending.set_route(id, route),
        }
    }

    /// Nothing if it can go after all. The search on nodes is greedy, so even a loss of room can lead it to victims.
    fn explanation(&self, id: ClassId) -> Option<Explanation> {
        let (class, of_all) = (self.pending.class(id), |reason| Some(Explanation { reason, head: None }));
        let queue = match self.open_queue(&class.demand) {
            Ok(queue) => queue,
            Err(reason) => return of_all(reason),
        };
        if let Some(cap) = &class.cap {
            return of_all(PendingReason::clone(cap));
        }
        let plan = || {
            let (known, anew) = (self.heads.failures.get(&id), || self.plan(class, false).map(|(_, plan)| plan));
            debug_assert!(known.is_none_or(|known| matches!(anew(), Some(Plan::Wait(reason)) if reason == *known)));
            known.cloned().map(Plan::Wait).or_else(anew)
        };
        let strict_head = self.heads.queues.get(&queue.id).and_then(|head| head.strict.as_ref());
        let (plan, head) = match strict_head {
            _ if class.demand.is_opportunistic() => (self.plan_opportunist(class, &OnceCell::new()), None),
            _ if !queue.is_strict() => (plan(), None),
            Some((first, head)) if *head == id => (plan(), Some(first.key.clone())),
            _ => return of_all(PendingReason::BehindHead),
        };
        let (overdue, is_for_nodes) =
            (self.overdue(queue.id), self.ledger.nodes.matter() && !self.is_admission_blocked());
        let reason = match plan {
            Some(Plan::Wait(_)) if self.is_held_by_gates(class) => PendingReason::PreemptionGated,
            Some(Plan::Wait(reason)) => reason,
            _ if is_for_nodes && class.need().could_be_met(&self.ledger, queue, overdue, false) => return None,
            // Victims on nodes would free that quota, but it has no right to evict for quota.
            _ if is_for_nodes && overdue.is_some() => PendingReason::QuotaReservedForOther,
            _ => {
                debug_assert!(self.is_admission_blocked(), "the scheduler passed over {plan:?} for {:?}", class.demand);
                PendingReason::WaitingForPodsReady
            }
        };
        Some(Explanation { reason, head })
    }

    /// Whether it would evict someone if its preemption gates were open.
    fn is_held_by_gates(&self, class: &Class) -> bool {
        if class.demand.has_open_preemption_gates || class.demand.is_opportunistic() {
            return false;
        }
        let open = Demand { has_open_preemption_gates: true, ..Demand::clone(&class.demand) };
        class.members.first().is_some_and(|(first, &stay)| {
            let planner = self.planner_for((class, &open), first, stay, Backfill::NONE);
            planner.is_some_and(|planner| !self.plan_member(planner, first, true).victims().is_empty())
        })
    }
}
