//! Lets work use room that is kept for later, if it will be gone by the time that the room's owner could start.
//!
//! That time is worked out from the limits and stated run times of those in the owner's way. One that has neither could
//! end at any moment, so it is taken to end now. Movable work needs no limit, and is evicted when the owner can start.

use std::sync::Arc;

use berth_api::{Key, kueue::PreemptionReason};
use jiff::Timestamp;

use super::{heads::Head, scheduler::Scheduler};
use crate::{
    assign::{Backfill, Plan},
    ledger::{QuotaNodeId, ReservedWorkload},
    pending::{Class, SortKey},
    placement::Tenure,
    preempt::Victim,
    stay::Stay,
};

/// How many members of a class are tried in order, before only the shortest are.
const MAX_TRIES: usize = 8;

impl Scheduler {
    /// The plan for the first of an ordinary class, or for a shorter one behind it if only that can go.
    pub(super) fn plan<'a>(&self, class: &'a Class, may_claim: bool) -> Option<(&'a SortKey, Plan)> {
        let (first, &stay) = class.members.first()?;
        let plan = self.plan_with_backfill(class, first, stay, may_claim)?;
        let is_strict = self.ledger.queues[class.route.as_ref()?.queue].is_strict();
        let shorter = (plan.waits_for_kept_room() && !is_strict).then(|| self.plan_shorter(class, first, stay));
        shorter.flatten().or(Some((first, plan)))
    }

    fn plan_shorter<'a>(&self, class: &'a Class, first: &SortKey, stay: Stay) -> Option<(&'a SortKey, Plan)> {
        let admit = |member, stay| {
            self.plan_with_backfill(class, member, stay, false).filter(|plan| matches!(plan, Plan::Admit(_)))
        };
        let shortest = *class.members.summary().filter(|shortest| shortest.is_shorter_than(stay))?;
        admit(first, shortest)?;
        let (mut failed, mut last) = (vec![stay], class.members.first()?.0);
        while failed.len() <= 2 * MAX_TRIES {
            let may_do = |stay: &Stay| {
                failed.iter().all(|failed| stay.is_shorter_than(*failed))
                    && (failed.len() <= MAX_TRIES || stay.reaches(shortest))
            };
            let (member, &stay) = class.members.matching(Some(last), may_do).next()?;
            if let Some(plan) = admit(member, stay) {
                return Some((member, plan));
            }
            failed.push(stay);
            last = member;
        }
        None
    }

    /// Only an admission may backfill, since it is not known when a preemptor starts.
    fn plan_with_backfill(&self, class: &Class, member: &SortKey, stay: Stay, may_claim: bool) -> Option<Plan> {
        let (queue, demand) = (&self.ledger.queues[class.route.as_ref()?.queue], &class.demand);
        let plan =
            |backfill| Some(self.plan_member(self.planner_of(class, member, stay, backfill)?, member, may_claim));
        // A limit counts from when the checks have passed.
        let is_in_time = stay.is_limited() && queue.settings.spec.check_rules().is_empty();
        let gone_by = if is_in_time { stay.gone_by(self.now()) } else { Timestamp::MAX };
        let best = match plan(Backfill { gone_by, is_evictable: false })? {
            Plan::Preempt(..) if is_in_time && self.ledger.keeps_room() => plan(Backfill::NONE)?,
            other => other,
        };
        if best.waits_for_kept_room()
            && demand.is_movable
            && queue.settings.guaranteed_run_time.is_none()
            && let Some(admission @ Plan::Admit(_)) = plan(Backfill { gone_by, is_evictable: true })
        {
            return Some(admission);
        }
        Some(best)
    }

    /// When the Workload that a queue keeps quota for could have all of it.
    pub(super) fn start_of_reservation(&self, queue: QuotaNodeId) -> Timestamp {
        let work_out = || {
            let (ledger, head) = (&self.ledger, self.heads.queues.get(&queue)?);
            let (wanted, owner) = (&head.reservation.as_ref()?.owner.usage, head.owner.as_ref()?);
            let mut then = ledger.idle_trial();
            ledger.by_latest_end().find_map(|workload| {
                let end = ledger.in_the_way_until(workload, owner)?;
                then.add(ledger.queue_id(&workload.queue)?, &workload.usage);
                (!then.fits(queue, wanted)).then_some(end)
            })
        };
        *self.heads.starts.borrow_mut().entry(queue).or_insert_with(|| work_out().unwrap_or(Timestamp::MIN))
    }

    /// Has each owner of kept room that could start but for movable backfill evict that.
    pub(super) fn end_backfill(&mut self) {
        if !std::mem::take(&mut self.heads.may_end_backfill) || self.ledger.movable.is_empty() {
            return;
        }
        let overdue = self.heads.overdue.iter().filter_map(|queue| self.heads.queues.get(queue)?.reservation.as_ref());
        let owners = overdue.map(|reservation| &reservation.owner.key).chain(self.ledger.kept.keys());
        for key in owners.cloned().collect::<Vec<_>>() {
            if let Some((queue, Plan::Preempt(assignment, victims))) = self.plan_over_backfill(&key) {
                self.nominate(&key, queue, (assignment, victims), self.nominations.next_start(self.now()));
                // The others are tried once this has been taken in.
                self.heads.may_end_backfill = true;
                return;
            }
        }
    }

    fn plan_over_backfill(&self, key: &Key) -> Option<(QuotaNodeId, Plan)> {
        let pending = self.workloads.queued(key)?;
        let planner = self.planner(self.pending.class(pending.class), &pending.sort_key)?;
        let victim = |workload: &Arc<ReservedWorkload>| {
            Some(Victim::new(workload, self.ledger.queue_id(&workload.queue)?, PreemptionReason::Backfill))
        };
        let victims: Vec<_> = self.movable_backfill(key, planner.queue.id).filter_map(victim).collect();
        let plan = (!victims.is_empty()).then(|| planner.plan_without(&victims))??;
        self.leaves_reservations_alone(&planner, &pending.sort_key, &plan).then_some((planner.queue.id, plan))
    }

    /// The movable Workloads that have started in the room that is kept for this one, the latest last.
    fn movable_backfill(&self, key: &Key, queue: QuotaNodeId) -> impl Iterator<Item = &Arc<ReservedWorkload>> {
        let (ledger, head) = (&self.ledger, self.heads.queues.get(&queue).filter(|head| head.overdue.is_some()));
        let is_mine = |head: &&Head| head.reservation.as_ref().is_some_and(|it| it.owner.key == *key);
        let (of_quota, kept) = (head.filter(is_mine).and_then(|head| head.owner.as_ref()), ledger.kept.get(key));
        let on_kept = kept.map(|kept| ledger.nodes.sharing(&kept.placement, Tenure::Staying)).unwrap_or_default();
        let since = of_quota.into_iter().chain(kept.map(|kept| &kept.owner)).map(|owner| owner.since).min();
        ledger.movable_since(since.unwrap_or(Timestamp::MAX)).filter(move |it| {
            of_quota.is_some_and(|owner| owner.takes_back(ledger, it) && it.queue == ledger.queues[queue].name)
                || kept.is_some_and(|kept| kept.owner.takes_back(ledger, it) && on_kept.contains(&it.key))
        })
    }
}
