//! Puts one class to the planner.

use std::cmp::Reverse;

use berth_api::{LabelSelector, kueue::PendingReason};

use super::scheduler::Scheduler;
use crate::{
    assign::{Assignment, Backfill, Plan, Planner},
    demand::{Demand, Obstacle},
    ledger::{Binds, FlavorResource, Precedence, Queue, QuotaNodeId, Seniority, Trial, Usage, View},
    pending::{Class, Need, Overdue, Route, SortKey},
    preempt::{Ceilings, Preemptor},
    stay::Stay,
};

impl Scheduler {
    /// The queue that would take this demand, or why there is none.
    pub(super) fn open_queue(&self, demand: &Demand) -> Result<&Queue, PendingReason> {
        let local_name = || demand.local_queue.name().to_owned();
        let name = match self.local_queues.get(&demand.local_queue) {
            None => return Err(PendingReason::NoLocalQueue { name: local_name() }),
            Some(local) if local.stopped => return Err(PendingReason::LocalQueueStopped { name: local_name() }),
            Some(local) => &*local.cluster_queue,
        };
        let queue = self.ledger.queue(name).ok_or_else(|| PendingReason::NoClusterQueue { name: name.to_owned() })?;
        let selector = queue.settings.spec.namespace_selector.as_ref();
        let labels = self.namespaces.get(demand.local_queue.namespace());
        // A namespace that we have yet to see can be selected only by the selector that takes all.
        let is_selected = selector
            .is_some_and(|selector| labels.map_or(*selector == LabelSelector::default(), |l| selector.matches(l)));
        match (&queue.inactive, &demand.obstacle) {
            (Some(why), _) => Err(PendingReason::ClusterQueueInactive { name: name.to_owned(), why: why.clone() }),
            (_, Some(Obstacle::NotRequeued)) => Err(PendingReason::NotRequeued),
            (_, Some(Obstacle::Invalid(message))) => Err(PendingReason::Invalid { message: message.clone() }),
            (_, Some(Obstacle::Devices(pod_set, why))) => {
                Err(PendingReason::DevicesNotCharged { pod_set: pod_set.clone(), why: why.clone() })
            }
            _ if is_selected => self.refusal(demand).map_or(Ok(queue), Err),
            _ => Err(PendingReason::NamespaceNotSelected { cluster_queue: name.to_owned() }),
        }
    }

    pub(super) fn route(&self, demand: &Demand) -> Option<Route> {
        let queue = self.open_queue(demand).ok()?;
        let planner = self.plain_planner(queue, demand);
        let (fewest, whole) = (demand.fewest(), demand.counts());
        let footprints = planner.least_footprints(&fewest);
        let can_ever_fit = !footprints.is_empty() && planner.can_ever_fit(&fewest);
        let awaits = match () {
            () if whole != fewest && planner.can_ever_fit(&whole) => planner.least_footprints(&whole),
            () if can_ever_fit => footprints.clone(),
            () => Vec::new(),
        };
        Some(Route {
            queue: queue.id,
            root: self.ledger.tree.root(queue.id),
            lane: self.lane(queue, demand),
            need: Need::new(footprints, &self.ledger, queue.id),
            awaits,
            can_be_overdue: can_ever_fit && queue.settings.maximum_wait.is_some(),
        })
    }

    /// One that evicts no one.
    pub(super) fn plain_planner<'a>(&'a self, queue: &'a Queue, demand: &'a Demand) -> Planner<'a> {
        // Opportunistic Workloads give way only to ordinary ones.
        let view = if demand.is_opportunistic() { View::WithOpportunistic } else { View::Projected };
        let (ledger, policy) = (&self.ledger, &self.policy);
        Planner {
            ledger,
            policy,
            queue,
            demand,
            preemptor: None,
            projected: ledger.trial(view),
            awaited: &[],
            seniority: Seniority::MAX,
            lacked_nodes: false,
            stay: Stay::ENDLESS,
            backfill: Backfill::NONE,
        }
    }

    /// One that leaves alone all room that is kept for others.
    pub(super) fn planner<'a>(&'a self, class: &'a Class, member: &SortKey) -> Option<Planner<'a>> {
        self.planner_of(class, member, self.workloads.pending(&member.key)?.stay, Backfill::NONE)
    }

    pub(super) fn planner_of<'a>(
        &'a self,
        class: &'a Class,
        member: &SortKey,
        stay: Stay,
        backfill: Backfill,
    ) -> Option<Planner<'a>> {
        self.planner_for((class, &class.demand), member, stay, backfill)
    }

    /// The same, as if the class had this demand.
    pub(super) fn planner_for<'a>(
        &'a self,
        (class, demand): (&'a Class, &'a Demand),
        member: &SortKey,
        stay: Stay,
        backfill: Backfill,
    ) -> Option<Planner<'a>> {
        let queue = &self.ledger.queues[class.route.as_ref()?.queue];
        let seniority = member.seniority();
        let ceilings = Ceilings::of(
            queue.settings.spec.preemption,
            demand.may_preempt().then_some(seniority),
            self.ledger.is_fair,
        );
        let preemptor = ceilings.allow_any().then_some(Preemptor {
            ledger: &self.ledger,
            local_queues: &self.local_queues,
            strategies: self.policy.fair_sharing.as_deref(),
            queue,
            ceilings,
            seniority,
            arrived: (member.queued_at, member.arrival),
            times_preempted: demand.times_preempted,
            base: demand.base(),
        });
        // An opportunistic Workload may use kept nodes, since it gives way.
        let seniority = if demand.is_opportunistic() { Seniority::MAX } else { seniority };
        let lacked_nodes = class.lacks_nodes;
        Some(Planner { preemptor, seniority, lacked_nodes, stay, backfill, ..self.plain_planner(queue, demand) })
    }

    /// The plan for an ordinary Workload. It leaves alone what is reserved for those that go before it.
    pub(super) fn plan_member(&self, planner: Planner, member: &SortKey, may_claim: bool) -> Plan {
        let plan = planner.plan(may_claim);
        let Some(assignment) = plan.assignment() else { return plan };
        if self.leaves_reservations_alone(&planner, member, &plan) {
            return plan;
        }
        // A smaller part of it may fit now, or another flavor may still have room.
        if may_claim {
            return self.plan_member(planner, member, false);
        }
        let (every_flavor, usage) = (planner.queue.flavor_resources(), &assignment.usage);
        let projected = self.with_reservations(planner.projected.clone(), (&planner, member), usage, every_flavor);
        match (Planner { projected, ..planner.clone() }).plan(false) {
            elsewhere if self.leaves_reservations_alone(&planner, member, &elsewhere) => elsewhere,
            _ => Plan::Wait(PendingReason::QuotaReservedForOther),
        }
    }

    pub(super) fn leaves_reservations_alone(&self, planner: &Planner, member: &SortKey, plan: &Plan) -> bool {
        let (Some(Assignment { usage, .. }), victims) = (plan.assignment(), plan.victims()) else { return false };
        let mut trial = self.ledger.trial(View::Projected);
        let leaving = victims.iter().filter(|victim| victim.destination.is_empty());
        leaving.for_each(|victim| trial.remove(victim.queue, &victim.workload.usage));
        !self.takes_over_too_soon(victims)
            && self.with_reservations(trial, (planner, member), usage, usage.keys()).fits(planner.queue.id, usage)
    }

    /// Adds the reservation of the queue's own overdue Workload, and those of other queues that go first, unless it may
    /// backfill them. The latter take nothing of the queue's own quota.
    fn with_reservations<'a>(
        &self,
        mut trial: Trial<'a>,
        (planner, member): (&Planner, &SortKey),
        usage: &Usage,
        frs: impl Iterator<Item = FlavorResource>,
    ) -> Trial<'a> {
        if !self.ledger.keeps_room() {
            return trial;
        }
        let (me, head) = (planner.queue.id, self.heads.queues.get(&planner.queue.id));
        let own = head.and_then(|head| head.reservation.as_ref()).filter(|own| own.owner.key == member.key);
        let precedence = &match own.map(|own| &own.binds) {
            Some(Binds::Later(precedence)) => precedence.clone(),
            _ => Precedence { borrows: true, ..self.precedence(me, member, usage, false) },
        };
        let may_evict = |overdue| planner.preemptor.as_ref().is_some_and(|it| overdue < it.ceilings.own_queue);
        let may_backfill = |owner| planner.may_backfill(owner, || self.start_of_reservation(me));
        let overdue = self.overdue(me).filter(|(seniority, _)| {
            own.is_none() && !may_evict(*seniority) && !head.and_then(|it| it.owner.as_ref()).is_some_and(may_backfill)
        });
        if let Some((_, usage)) = overdue {
            trial.add(me, usage);
        }
        for fr in frs {
            let own = (self.ledger.tree.quota(me, fr).subtree - trial.used(me, fr)).max(0);
            let earlier = self.ledger.reserved_before(self.ledger.tree.root(me), fr, precedence);
            for (queue, amount) in earlier.filter(|(queue, _)| *queue != me) {
                if trial.free(me, fr) <= own {
                    break;
                }
                if planner.backfill.ends_by(|| self.start_of_reservation(queue)) {
                    continue;
                }
                trial.change(queue, fr, amount);
                trial.change(queue, fr, (trial.free(me, fr) - own).min(0));
            }
        }
        trial
    }

    pub(super) fn overdue(&self, queue: QuotaNodeId) -> Option<Overdue<'_>> {
        let reservation = self.heads.queues.get(&queue).filter(|head| head.overdue.is_some())?.reservation.as_ref()?;
        Some((reservation.owner.seniority(), &reservation.owner.usage))
    }

    pub(super) fn precedence(
        &self,
        queue: QuotaNodeId,
        first: &SortKey,
        usage: &Usage,
        is_overdue: bool,
    ) -> Precedence {
        let standing = self.ledger.standing(queue, usage);
        Precedence {
            borrows: standing.borrow_level > 0,
            is_overdue: Reverse(is_overdue),
            standing,
            seniority: Reverse(first.seniority()),
            key: first.key.clone(),
        }
    }
}
