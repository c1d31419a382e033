//! One cycle: brings the indexes up to date, then serves the trees that have changed, a Workload at a time.

use std::{cell::OnceCell, sync::Arc};

use berth_api::{
    Key, after,
    kueue::{PendingReason, ReclaimWithinCohort},
};
use foldhash::HashSet;
use jiff::Timestamp;

use super::{
    heads::{Head, Heads},
    nominations::expiry,
    scheduler::{Cycle, Scheduler, Timer},
    select::{Entry, Selection},
    workloads::PendingState,
};
use crate::{
    assign::{Plan, may_have_right_to},
    ledger::{Binds, Owner, QuotaNodeId, Reservation, Usage, View},
    pending::Position,
};

/// The most entries that one queue has in its cohort's order.
const MAX_ENTRIES: usize = 8;

impl Scheduler {
    /// Admits what fits, starts the preemptions that are due, and says why the rest wait. It makes some progress
    /// however little time it has, and the next cycle goes on where it stopped.
    pub fn schedule(&mut self, now: Timestamp, has_time: &dyn Fn() -> bool) -> Cycle {
        let is_done = self.decide(now, has_time) && self.explain(has_time);
        self.end_cycle(is_done)
    }

    /// Says whether nothing more can go.
    pub(super) fn decide(&mut self, now: Timestamp, has_time: &dyn Fn() -> bool) -> bool {
        self.progress.now = Some(now);
        self.heads.failures.clear();
        self.refresh();
        self.ledger.nodes.sweep();
        self.fire_timers(now);
        self.apply_policies();
        // No one is served until every class has its place in the order.
        while let Some(id) = self.pending.unrouted.pop_first() {
            let class = self.pending.class(id);
            self.ledger.changes.is_overdrawn |= class.nominated > 0;
            self.pending.set_route(id, self.route(&class.demand));
            self.check_cap(id);
            if !self.pending.unrouted.is_empty() && !has_time() {
                return false;
            }
        }
        self.restore_nominations();

        let mut has_stepped = false;
        loop {
            self.advance();
            let is_done = self.heads.dirty.is_empty() && self.heads.to_renew.is_empty() && self.has_advanced();
            if is_done || (has_stepped && !has_time()) {
                self.heads.is_new = false;
                return is_done && !self.ledger.declarations.have_changed;
            }
            match self.heads.next_renewal() {
                Some(queue) => self.keep_nodes(queue, true),
                None => self.step(has_time),
            }
            has_stepped = true;
        }
    }

    /// What goes before any admission. Each part can free nodes for the others, so it is repeated a few times.
    fn advance(&mut self) {
        for _ in 0..4 {
            self.observe_nodes();
            self.advance_reassignments();
            self.advance_nominations();
            self.observe_users();
            self.update_heads();
            self.review_inadmissible();
            self.end_backfill();
            if self.has_advanced() {
                return;
            }
        }
    }

    fn has_advanced(&self) -> bool {
        self.ledger.nodes.changes.is_empty() && !self.heads.may_end_backfill
    }

    pub(super) fn end_cycle(&mut self, is_done: bool) -> Cycle {
        self.advance_fence();
        let timers = [
            self.timers.first().map(|(due, _)| *due),
            self.nominations.by_age.first().map(|(since, _)| expiry(*since)),
            self.ledger.candidates.next_end(),
            self.local_queues.next_sample,
            self.ledger.nodes.next_look,
            self.ledger.nodes.next_window,
            self.ledger.policies.next_period(),
            self.ledger.next_sample,
            (!is_done).then(|| self.now()),
        ];
        self.progress.irrevocable.clear();
        let mut seen = HashSet::default();
        self.progress.cycle.touched.retain(|key| seen.insert(key.clone()));
        let admitted = std::mem::take(&mut self.progress.unsent).len();
        Cycle { admitted, next: timers.into_iter().flatten().min(), ..std::mem::take(&mut self.progress.cycle) }
    }

    /// Makes the reports reflect the latest declarations, nodes and pods. A cycle does so by itself.
    pub fn refresh(&mut self) {
        if !self.heads.is_new && self.ledger.rebuild() {
            self.pending.reroute_all();
            self.heads = Heads { is_new: self.progress.now.is_some(), ..Heads::default() };
            self.nominations.released_after.clear();
            self.progress.cycle.all_queues_changed = true;
        }
        self.observe_nodes();
    }

    fn fire_timers(&mut self, now: Timestamp) {
        self.ledger.advance(now);
        self.ledger.sample_past_shares();
        if self.local_queues.sample(&self.ledger, now) {
            // That can put another Workload at the head of a strict queue.
            self.pending.changed.extend(self.pending.queues.keys());
            self.progress.cycle.all_queues_changed = true;
        }
        while self.timers.first().is_some_and(|(due, _)| *due <= now)
            && let Some((_, timer)) = self.timers.pop_first()
        {
            match timer {
                Timer::Backoff(key) if matches!(self.workloads.state(&key), Some(PendingState::Backoff(_))) => {
                    self.set_state(&key, PendingState::Queued);
                }
                Timer::Backoff(_) => {}
                Timer::Departure(key) => self.ledger.update(&key, |workload| workload.overstaying = true),
                Timer::KeepNodes(queue) => self.ledger.queue_id(queue.name()).into_iter().for_each(|id| self.renew(id)),
                Timer::Window(key) => self.review_windows(&key),
                Timer::NoRoom(key) => drop(self.reassignments.due.insert(key)),
                Timer::Overdue(queue) => self.pending.changed.extend(self.ledger.queue_id(queue.name())),
            }
        }
    }

    fn update_heads(&mut self) {
        let is_blocked = self.is_admission_blocked();
        if std::mem::replace(&mut self.heads.was_blocked, is_blocked) && !is_blocked {
            for &queue in self.pending.queues.keys() {
                self.heads.mark_dirty(self.ledger.tree.root(queue));
            }
        }
        self.ledger.changes.queues.append(&mut self.pending.changed);
        if !self.ledger.changes.queues.is_empty() {
            self.heads.starts.take();
            self.heads.may_end_backfill = true;
            self.plan_renewals();
        }
        while let Some(queue) = self.ledger.changes.queues.pop_first() {
            self.heads.mark_dirty(self.ledger.tree.root(queue));
            let old = self.heads.queues.remove(&queue).unwrap_or_default();
            let new = self.head_of(queue, &old);
            if old.reservation != new.reservation {
                old.reservation.iter().for_each(|reservation| self.ledger.reserve(reservation, -1));
                new.reservation.iter().for_each(|reservation| self.ledger.reserve(reservation, 1));
            }
            let timer = |due| (due, Timer::Overdue(Key::cluster(&self.ledger.queues[queue].name)));
            old.timer.map(|due| self.timers.remove(&timer(due)));
            self.timers.extend(new.timer.map(timer));
            if old.strict != new.strict {
                old.strict.iter().chain(&new.strict).for_each(|(_, class)| self.pending.explain_again(*class));
            }
            match new.overdue {
                Some(_) => self.heads.overdue.insert(queue),
                None => self.heads.overdue.remove(&queue),
            };
            self.heads.queues.insert(queue, new);
            self.heads.unordered.insert(queue);
            self.keep_nodes(queue, false);
        }
    }

    fn head_of(&self, id: QuotaNodeId, old: &Head) -> Head {
        let (queue, mut head) = (&self.ledger.queues[id], Head { turn: old.turn, ..Head::default() });
        let Some(pending) = self.pending.queues.get(&id) else { return head };
        // A preemptor keeps its place at the head of a strict queue until it is admitted.
        if queue.is_strict() && self.nominations.oldest_in(&queue.name).is_none() {
            head.strict = pending.matching(&self.lane_use(id), |_| true).next().map(|(position, _)| position.clone());
        }
        if let Some((oldest, maximum)) = pending.oldest().zip(queue.settings.maximum_wait) {
            let due = after(oldest.0.queued_at, maximum);
            if due <= self.now() {
                head.overdue = Some(oldest.1);
                (head.reservation, head.owner) = self.reservation_for(id, oldest, Some(due)).unzip();
                return head;
            }
            head.timer = Some(due);
        }
        // Quota that it could reclaim from anyone may as well be lent meanwhile.
        let rules = queue.settings.spec.preemption;
        if queue.settings.spec.cohort_name.is_some() && rules.reclaim_within_cohort != ReclaimWithinCohort::Any {
            (head.reservation, head.owner) =
                head.strict.as_ref().and_then(|it| self.reservation_for(id, it, None)).unzip();
        }
        head
    }

    /// An overdue Workload keeps all that it needs. A strict head keeps what it has a right to.
    fn reservation_for(
        &self,
        id: QuotaNodeId,
        (first, class): &Position,
        overdue_since: Option<Timestamp>,
    ) -> Option<(Reservation, Owner)> {
        let (queue, projected) = (&self.ledger.queues[id], self.ledger.trial(View::Projected));
        let (planner, is_overdue) = (self.planner(self.pending.class(*class), first)?, overdue_since.is_some());
        let needed = planner.footprint_to_keep()?;
        let by_right = needed.iter().filter(|&(fr, amount)| may_have_right_to(&self.ledger, queue, fr, amount));
        let by_right: Usage =
            by_right.map(|(fr, amount)| (fr, amount.min(projected.below_limit(id, fr).max(0)))).collect();
        let precedence = self.precedence(id, first, &needed, is_overdue);
        let owner = planner.as_owner(overdue_since.unwrap_or(first.queued_at), precedence.borrows);
        let nominee = self.nominee(&first.key, id, if is_overdue { needed } else { by_right }, first.queued_at)?;
        Some((Reservation { owner: Arc::new(nominee), binds: Binds::Later(precedence) }, owner))
    }

    /// A queue has one entry for all its classes, until that has led the scheduler to it in vain.
    fn order_queue(&mut self, id: QuotaNodeId) {
        let (queue, head) = (&self.ledger.queues[id], &self.heads.queues[&id]);
        let needs = match self.pending.queues.get(&id).filter(|_| queue.settings.spec.cohort_name.is_some()) {
            None => Vec::new(),
            Some(_) if queue.is_strict() => {
                let mut classes: Vec<_> = head.strict.iter().map(|(_, class)| *class).chain(head.overdue).collect();
                classes.dedup();
                let classes = classes.into_iter().map(|class| self.pending.class(class));
                classes.filter_map(|class| Some((class.members.first_key()?.clone(), class.need()))).collect()
            }
            Some(pending) => pending.needs(if head.is_itemized { MAX_ENTRIES } else { 0 }),
        };
        self.heads.order.set(&self.ledger, queue, head.turn, needs);
    }

    /// Serves one Workload, or ends the round of a tree.
    fn step(&mut self, has_time: &dyn Fn() -> bool) {
        while let Some(queue) = self.heads.unordered.pop_first() {
            self.order_queue(queue);
        }
        // While admissions go one at a time, the trees compete for each.
        let roots: Vec<_> = match self.policy.block_admission {
            true => self.heads.dirty.keys().copied().collect(),
            false => self.heads.next_trees(),
        };
        let mut selection = Selection::new(has_time);
        let mut best = self.select_among(&roots, &mut selection);
        // A preemptor would count on quota that is being released, so those ahead of it get to claim that first.
        if let Some(Entry { rank, plan: Plan::Preempt(assignment, _) }) = &best {
            let free = |view, fr| self.ledger.trial(view).free(rank.queue, fr);
            if assignment.usage.keys().any(|fr| free(View::Projected, fr) > free(View::Current, fr).max(0)) {
                selection.all_may_claim = true;
                best = self.select_among(&roots, &mut selection);
            }
        }
        // Nodes may now be kept for one that was tried, and the best must leave those alone.
        let mut is_undecided = selection.is_cut_short;
        for (_, class, _) in
            selection.failed.iter().filter(|(.., why)| why.as_ref().is_some_and(PendingReason::lacks_nodes))
        {
            is_undecided |= self.pending.set_lacks_nodes(*class, true);
        }
        self.learn_from(selection);
        match best {
            _ if is_undecided => {}
            Some(entry) => self.commit(entry),
            None => roots.into_iter().for_each(|root| self.end_round(root, has_time)),
        }
    }

    fn learn_from(&mut self, selection: Selection) {
        self.progress.cycle.attempts += selection.attempts;
        for (queue, class, reason) in selection.failed {
            self.heads.failures.extend(reason.map(|reason| (class, reason)));
            self.pending.set_tried(class, true);
            self.heads.blocked.insert(self.ledger.tree.root(queue));
            let round = self.heads.dirty.entry(self.ledger.tree.root(queue)).or_default();
            round.tried.push(class);
            round.served.insert(queue);
        }
        for queue in selection.skipped {
            self.heads.queues.entry(queue).or_default().preemption_skips += 1;
        }
        for queue in selection.passed_over {
            if !std::mem::replace(&mut self.heads.queues.entry(queue).or_default().is_itemized, true) {
                self.heads.unordered.insert(queue);
            }
        }
    }

    fn commit(&mut self, Entry { rank, plan }: Entry) {
        let (key, queue) = (&rank.key.key, rank.queue);
        self.heads.queues.entry(queue).or_default().turn += 1;
        self.heads.dirty.entry(self.ledger.tree.root(queue)).or_default().served.insert(queue);
        match plan {
            Plan::Admit(assignment) => self.admit(key, queue, assignment),
            Plan::Preempt(assignment, victims) => {
                self.nominate(key, queue, (assignment, victims), self.nominations.next_start(self.now()));
            }
            Plan::Wait(_) => {}
        }
    }

    fn end_round(&mut self, root: QuotaNodeId, has_time: &dyn Fn() -> bool) {
        let Some(round) = self.heads.dirty.remove(&root) else { return };
        self.set_aside_or_reset(round.tried, &OnceCell::new());
        for queue in round.served {
            self.heads.queues.entry(queue).or_default().turn = 0;
            self.heads.unordered.insert(queue);
        }
        self.pending.reasons.changed.insert(root);
        match round.must_retry {
            true => self.heads.mark_dirty(root),
            false => self.admit_opportunists(root, has_time),
        }
    }
}
