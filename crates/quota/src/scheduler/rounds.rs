//! Serves the lines of one tree. In each round every line puts forward one Workload, and those go in a fair order.
//! Rounds go on until nothing more fits.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{
    Key,
    kueue::{QueueingStrategy, ReclaimWithinCohort},
};
use jiff::Timestamp;

use super::{Scheduler, line::Place};
use crate::{
    Cause,
    demand::Demand,
    ledger::{NodeId, Usage, View},
    plan::{Assignment, Fit, Plan, Planner, Until, within_policy},
};

pub(super) struct Contender {
    queue: Arc<str>,
    pub(super) node: NodeId,
    pub(super) place: Place,
    demand: Arc<Demand>,
    plan: Plan,
}

impl Contender {
    pub(super) fn assignment(&self) -> Option<&Assignment> {
        match &self.plan {
            Plan::Admit(assignment) | Plan::Preempt(assignment, _) => Some(assignment),
            Plan::Wait { hope, .. } => hope.as_ref(),
        }
    }
}

#[derive(Default)]
struct Round {
    /// Workloads past their maximum wait that do not fit yet. Quota that comes free gathers for them.
    overdue: Vec<Contender>,
    /// Quota that earlier contenders could not take yet, and that later ones must leave alone.
    booked: Vec<(NodeId, Usage)>,
    /// Whether the ledger has changed, which makes the later contenders' victims stale.
    committed: bool,
    parked: bool,
    passed_over: Vec<Contender>,
    blockers: BTreeMap<Arc<str>, (Key, Cause)>,
}

impl Scheduler {
    pub(super) fn serve(&mut self, served: &[Arc<str>], now: Timestamp) {
        let (mut queues, mut yielding) = (served.to_vec(), BTreeSet::new());
        let mut blockers = loop {
            let mut round = Round::default();
            let mut contenders = Vec::new();
            let mut unplaced = Vec::new();
            for queue in &queues {
                match self.overdue(queue, now) {
                    Some(due) if matches!(due.plan, Plan::Wait { .. }) || yielding.contains(&due.place.key) => {
                        round.overdue.push(due)
                    }
                    Some(due) => {
                        contenders.push(due);
                        continue;
                    }
                    None => {}
                }
                unplaced.push(queue);
            }
            contenders.extend(unplaced.into_iter().filter_map(|queue| self.head(queue, &mut round, now)));
            let in_play =
                |queue: &Arc<str>| contenders.iter().chain(&round.overdue).any(|contender| contender.queue == *queue);
            queues.retain(|queue| in_play(queue) || round.blockers.contains_key(queue));

            let mut contenders = super::order::Contenders::new(contenders);
            while let Some(contender) = contenders.next(&self.ledger.tree, self.policy.fair_sharing.is_some()) {
                self.commit(contender, &mut round, now);
            }
            if round.committed || round.parked {
                continue;
            }
            if round.passed_over.is_empty() {
                break round.blockers;
            }
            // Only the bookings of heads that cannot move are in their way, and another round would not change that.
            for Contender { queue, place, demand, .. } in std::mem::take(&mut round.passed_over) {
                self.hold_back(&queue, &place, &demand, (Cause::Yielding, Until::AnyChange), &mut round);
                round.parked |= yielding.insert(place.key);
            }
            if !round.parked {
                break round.blockers;
            }
        };
        for queue in served {
            if let Some(line) = self.lines.get_mut(queue) {
                line.set_blocker(blockers.remove(queue));
            }
        }
    }

    /// The Workload that has waited longest, if that is past the queue's maximum and it can ever fit.
    fn overdue(&mut self, name: &Arc<str>, now: Timestamp) -> Option<Contender> {
        let maximum = self.ledger.queues.get(name)?.terms.maximum_wait?;
        let firsts = self.lines.get(name)?.firsts().filter(|(.., parked)| *parked != Some(&Until::Redeclared));
        let mut firsts: Vec<_> = firsts.map(|(place, demand, _)| (place.clone(), demand.clone())).collect();
        firsts.sort_by(|(a, _), (b, _)| (a.queued_at, a.arrival, a).cmp(&(b.queued_at, b.arrival, b)));
        for (place, demand) in firsts {
            let due = place.queued_at.saturating_add(maximum).unwrap_or(Timestamp::MAX);
            if due > now {
                self.set_alarm(name, due);
                break;
            }
            if let Some(contender) = self.contender(name, place, demand, now).ok().filter(|c| c.assignment().is_some())
            {
                return Some(contender);
            }
        }
        None
    }

    /// The first Workload of a line that the queue would take at all.
    fn head(&mut self, name: &Arc<str>, round: &mut Round, now: Timestamp) -> Option<Contender> {
        loop {
            let (line, queue) = (self.lines.get(name)?, self.ledger.queues.get(name));
            let (place, demand) = if queue.is_some_and(|queue| queue.terms.spec.orders_by_usage()) {
                line.heads().min_by(|a, b| {
                    self.recent_usage(&a.1.local_queue).total_cmp(&self.recent_usage(&b.1.local_queue))
                })?
            } else {
                line.heads().next()?
            };
            let (place, demand) = (place.clone(), demand.clone());
            match self.contender(name, place.clone(), demand.clone(), now) {
                Err(cause) => {
                    self.lines.get_mut(name)?.park(&demand, cause, Until::Redeclared);
                }
                // A preemptor keeps its place at the head of a strict line until it is admitted.
                Ok(_) if self.is_strict(name) && self.claims.values().any(|claim| claim.queue == *name) => {
                    round.blockers.insert(name.clone(), (place.key, Cause::BehindHead));
                    return None;
                }
                Ok(contender) => return Some(self.around_overdue(contender, round, now)),
            }
        }
    }

    fn contender(
        &mut self,
        queue: &Arc<str>,
        place: Place,
        demand: Arc<Demand>,
        now: Timestamp,
    ) -> Result<Contender, Cause> {
        let (node, plan) =
            self.planner(queue, &demand, &place, now).map(|planner| (planner.queue.node, planner.plan()))?;
        if let Some(alarm) = self.spared_until.take() {
            self.set_alarm(queue, alarm);
        }
        Ok(Contender { queue: queue.clone(), node, place, demand, plan })
    }

    /// What is gathering for overdue Workloads that this one may not overtake. It may if it could evict them anyway,
    /// or if it is of another queue and stays within that queue's own quota.
    fn gathered<'a>(&self, contender: &Contender, round: &'a Round) -> Vec<(NodeId, &'a Usage)> {
        let Some((queue, assignment)) = self.ledger.queues.get(&contender.queue).zip(contender.assignment()) else {
            return Vec::new();
        };
        let rank = |contender: &Contender| (contender.demand.priority, contender.place.queued_at);
        let goes_first = |due: &&Contender| match due.node == contender.node {
            true => !within_policy(queue.terms.spec.preemption, true, rank(contender), rank(due)),
            false => assignment.borrow_level > 0,
        };
        round.overdue.iter().filter(goes_first).filter_map(|due| Some((due.node, &due.assignment()?.usage))).collect()
    }

    /// Plans again as if the overdue Workloads ran already, since another flavor may still have room.
    fn around_overdue(&self, contender: Contender, round: &Round, now: Timestamp) -> Contender {
        let gathered = self.gathered(&contender, round);
        let overlaps =
            |plan: &Assignment| gathered.iter().any(|(_, usage)| usage.slots().any(|slot| plan.usage.get(slot) > 0));
        if matches!(contender.plan, Plan::Wait { .. }) || !contender.assignment().is_some_and(overlaps) {
            return contender;
        }
        let mut snapshot = self.ledger.tree.snapshot();
        gathered.iter().for_each(|(node, usage)| snapshot.add(*node, usage));
        let planner = self.planner(&contender.queue, &contender.demand, &contender.place, now);
        let plan = match planner.map(|planner| Planner { may_preempt: false, ..planner }.plan()) {
            Ok(workable @ (Plan::Admit(_) | Plan::Preempt(..))) => workable,
            _ => Plan::Wait { cause: Cause::Yielding, until: Until::AnyChange, hope: None },
        };
        Contender { plan, ..contender }
    }

    fn commit(&mut self, contender: Contender, round: &mut Round, now: Timestamp) {
        let still_fits = self.still_fits(&contender, round);
        let Contender { queue, node, place, demand, plan } = contender;
        match plan {
            Plan::Admit(_) if still_fits && self.is_admission_blocked() => {
                round.blockers.insert(queue, (place.key, Cause::AwaitingPodsReady));
            }
            Plan::Admit(assignment) if still_fits => {
                self.admit(&place.key, &queue, &assignment, now);
                round.committed = true;
            }
            // A claim is taken over only once its evictions are seen, since they may land whatever becomes of it.
            Plan::Preempt(_, victims)
                if victims.iter().any(|it| self.pending_victims(&it.holder.key).next().is_some()) =>
            {
                self.hold_back(&queue, &place, &demand, (Cause::Yielding, Until::AnyChange), round);
            }
            Plan::Preempt(assignment, victims) if still_fits && !round.committed => {
                self.claim(&place.key, &queue, assignment, victims, self.claim_time(now));
                self.settle_claims(now);
                round.committed = true;
            }
            Plan::Wait { cause, until, hope } => {
                round.booked.extend(hope.and_then(|hope| self.booking(&queue, &hope)).map(|usage| (node, usage)));
                self.hold_back(&queue, &place, &demand, (cause, until), round);
            }
            plan => {
                if let Plan::Preempt(assignment, _) = &plan {
                    *self.preemption_skips.entry(queue.clone()).or_default() += 1;
                    round.booked.push((node, assignment.usage.clone()));
                }
                round.passed_over.push(Contender { queue, node, place, demand, plan });
            }
        }
    }

    /// Whether a plan made at the start of the round holds after what has been committed and booked since.
    fn still_fits(&self, contender: &Contender, round: &Round) -> bool {
        let (tree, node) = (&self.ledger.tree, contender.node);
        let mut snapshot = tree.snapshot();
        round.booked.iter().for_each(|(node, usage)| snapshot.add(*node, usage));
        match &contender.plan {
            Plan::Admit(Assignment { usage, .. }) => {
                if !round.overdue.is_empty() && round.committed {
                    self.gathered(contender, round).into_iter().for_each(|(node, usage)| snapshot.add(node, usage));
                }
                View::ALL.into_iter().all(|view| tree.fits(node, usage, view))
            }
            Plan::Preempt(Assignment { usage, .. }, victims) => {
                victims.iter().for_each(|victim| snapshot.remove(victim.node, &victim.holder.usage));
                tree.fits(node, usage, View::Settled)
            }
            Plan::Wait { .. } => false,
        }
    }

    /// What a waiting head keeps from those after it in the round: quota that it has a right to and could not get
    /// back by preemption once it was lent.
    fn booking(&self, name: &str, hope: &Assignment) -> Option<Usage> {
        let queue = self.ledger.queues.get(name)?;
        let can_take_back = queue.terms.spec.preemption.reclaim_within_cohort == ReclaimWithinCohort::Any;
        let capped = |(slot, amount): (_, berth_api::Amount)| {
            let quota = self.ledger.tree.quota(queue.node, slot);
            let above_nominal = if hope.borrow_level == 0 { Some(0) } else { quota.borrowing_limit };
            (
                slot,
                above_nominal
                    .map_or(amount, |above| amount.min(quota.nominal + above - quota.used(View::Settled)).max(0)),
            )
        };
        (hope.fit > Fit::InUse && !can_take_back).then(|| hope.usage.iter().map(capped).collect())
    }

    /// A head that cannot go holds up a strict line. In any other it stands aside.
    fn hold_back(
        &mut self,
        queue: &Arc<str>,
        place: &Place,
        demand: &Arc<Demand>,
        (cause, until): (Cause, Until),
        round: &mut Round,
    ) {
        if self.is_strict(queue) {
            round.blockers.insert(queue.clone(), (place.key.clone(), cause));
        } else if let Some(line) = self.lines.get_mut(queue) {
            round.parked |= line.park(demand, cause, until);
        }
    }

    pub(super) fn is_strict(&self, queue: &str) -> bool {
        self.ledger
            .queues
            .get(queue)
            .is_some_and(|queue| queue.terms.spec.queueing_strategy == QueueingStrategy::StrictFIFO)
    }

    fn set_alarm(&mut self, queue: &str, at: Timestamp) {
        if let Some(line) = self.lines.get_mut(queue) {
            line.alarm = Some(line.alarm.map_or(at, |alarm| alarm.min(at)));
        }
    }
}
