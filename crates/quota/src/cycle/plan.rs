//! Puts one class to the planner.

use std::cmp::Reverse;

use berth_api::{LabelSelector, kueue::PendingReason};

use super::scheduler::Scheduler;
use crate::{
    assign::{Assignment, Plan, Planner},
    demand::{Demand, Obstacle},
    ledger::{Binds, FlavorResource, Lane, Precedence, Queue, QuotaNodeId, Seniority, Trial, Usage, View},
    pending::{Class, Need, Overdue, Route, SortKey},
    preempt::{Ceilings, Preemptor},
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
            _ if is_selected => Ok(queue),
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
        let by_usage = queue.settings.spec.orders_by_usage();
        Some(Route {
            queue: queue.id,
            root: self.ledger.tree.root(queue.id),
            lane: if by_usage { Lane::LocalQueue(demand.local_queue.clone()) } else { Lane::Shared },
            need: Need::new(footprints, &self.ledger, queue.id),
            awaits,
            can_be_overdue: can_ever_fit && queue.settings.maximum_wait.is_some(),
        })
    }

    /// One that evicts no one.
    pub(super) fn plain_planner<'a>(&'a self, queue: &'a Queue, demand: &'a Demand) -> Planner<'a> {
        // Opportunistic Workloads give way only to ordinary ones.
        let view = if demand.opportunist_of.is_some() { View::WithOpportunistic } else { View::Projected };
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
        }
    }

    pub(super) fn planner<'a>(&'a self, class: &'a Class, member: &SortKey) -> Option<Planner<'a>> {
        let (queue, demand) = (&self.ledger.queues[class.route.as_ref()?.queue], &*class.demand);
        let seniority = member.seniority();
        let ceilings =
            Ceilings::of(queue.settings.spec.preemption, demand.may_preempt.then_some(seniority), self.ledger.is_fair);
        let preemptor = ceilings.allow_any().then_some(Preemptor {
            ledger: &self.ledger,
            local_queues: &self.local_queues,
            strategies: self.policy.fair_sharing.as_deref(),
            queue,
            ceilings,
            seniority,
            arrived: (member.queued_at, member.arrival),
            times_preempted: demand.times_preempted,
        });
        // An opportunistic Workload may use kept nodes, since it gives way.
        let seniority = if demand.opportunist_of.is_some() { Seniority::MAX } else { seniority };
        Some(Planner { preemptor, seniority, lacked_nodes: class.lacks_nodes, ..self.plain_planner(queue, demand) })
    }

    /// The plan for the first of an ordinary class. It leaves alone what is reserved for those that go before it.
    pub(super) fn plan(&self, class: &Class, may_claim: bool) -> Option<Plan> {
        let first = class.members.first()?;
        let planner = self.planner(class, first)?;
        let (me, plan) = (planner.queue.id, planner.plan(may_claim));
        let Some(assignment) = plan.assignment() else { return Some(plan) };

        let own = self.heads.queues.get(&me).and_then(|head| head.reservation.as_ref());
        let own = own.filter(|own| own.owner.key == first.key);
        let precedence = match own.map(|own| &own.binds) {
            Some(Binds::Later(precedence)) => precedence.clone(),
            _ => Precedence { borrows: true, ..self.precedence(me, first, &assignment.usage, false) },
        };
        let may_evict = |overdue| planner.preemptor.as_ref().is_some_and(|it| overdue < it.ceilings.own_queue);
        let overdue = self.overdue(me).filter(|(seniority, _)| own.is_none() && !may_evict(*seniority));
        let is_allowed = |plan: &Plan| {
            let (Some(Assignment { usage, .. }), victims) = (plan.assignment(), plan.victims()) else { return false };
            let mut trial = self.ledger.trial(View::Projected);
            let leaving = victims.iter().filter(|victim| victim.destination.is_empty());
            leaving.for_each(|victim| trial.remove(victim.queue, &victim.workload.usage));
            !self.takes_over_too_soon(victims)
                && self.with_reservations(trial, me, overdue, &precedence, usage.keys()).fits(me, usage)
        };
        if is_allowed(&plan) {
            return Some(plan);
        }
        // A smaller part of it may fit now, or another flavor may still have room.
        if may_claim {
            return self.plan(class, false);
        }
        let every_flavor = planner.queue.flavor_resources();
        let projected = self.with_reservations(planner.projected.clone(), me, overdue, &precedence, every_flavor);
        let elsewhere = Planner { projected, ..planner }.plan(false);
        Some(if is_allowed(&elsewhere) { elsewhere } else { Plan::Wait(PendingReason::QuotaReservedForOther) })
    }

    /// Adds the reservation of the queue's own overdue Workload, and those of other queues that go first. The latter
    /// take nothing of the queue's own quota.
    fn with_reservations<'a>(
        &self,
        mut trial: Trial<'a>,
        me: QuotaNodeId,
        overdue: Option<Overdue>,
        precedence: &Precedence,
        frs: impl Iterator<Item = FlavorResource>,
    ) -> Trial<'a> {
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
