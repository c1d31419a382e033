//! Puts one class to the planner.

use std::cmp::Reverse;

use berth_api::{LabelSelector, kueue::PendingReason};

use super::scheduler::Scheduler;
use crate::{
    assign::{Plan, Planner},
    demand::{Demand, Obstacle},
    ledger::{Binds, FlavorResource, Lane, Precedence, Queue, QuotaNodeId, Trial, Usage, View},
    pending::{Class, Overdue, Route, SortKey},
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
            footprints,
            awaits,
            can_be_overdue: can_ever_fit && queue.settings.maximum_wait.is_some(),
        })
    }

    /// One that evicts no one.
    pub(super) fn plain_planner<'a>(&'a self, queue: &'a Queue, demand: &'a Demand) -> Planner<'a> {
        // Opportunistic Workloads give way only to ordinary ones.
        let view = if demand.opportunist_of.is_some() { View::WithOpportunistic } else { View::Projected };
        let (ledger, policy) = (&self.ledger, &self.policy);
        Planner { ledger, policy, queue, demand, preemptor: None, projected: ledger.trial(view), awaited: &[] }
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
        Some(Planner { preemptor, ..self.plain_planner(queue, demand) })
    }

    /// The plan for the first of an ordinary class. It leaves alone what is reserved for those that go before it.
    pub(super) fn plan(&self, class: &Class, could_evict: bool) -> Option<Plan> {
        let first = class.members.first()?;
        let planner = self.planner(class, first)?;
        let (me, plan) = (planner.queue.id, planner.plan(could_evict));
        let (usage, victims) = match &plan {
            Plan::Wait(_) => return Some(plan),
            Plan::Admit(assignment) => (&assignment.usage, &[][..]),
            Plan::Preempt(assignment, victims) => (&assignment.usage, &victims[..]),
        };
        let reserved_for_other = Plan::Wait(PendingReason::QuotaReservedForOther);
        if self.takes_over_too_soon(victims) {
            return Some(reserved_for_other);
        }

        let own = self.heads.queues.get(&me).and_then(|head| head.reservation.as_ref());
        let precedence = match own.filter(|own| own.owner.key == first.key).map(|own| &own.binds) {
            Some(Binds::Later(precedence)) => precedence.clone(),
            _ => Precedence { borrows: true, ..self.precedence(me, first, usage, false) },
        };
        let may_evict = |overdue| planner.preemptor.as_ref().is_some_and(|it| overdue < it.ceilings.own_queue);
        let is_overdue = own.is_some_and(|own| own.owner.key == first.key);
        let overdue = self.overdue(me).filter(|(seniority, _)| !is_overdue && !may_evict(*seniority));

        let mut trial = planner.projected.clone();
        victims.iter().for_each(|victim| trial.remove(victim.queue, &victim.workload.usage));
        let borrowed: Vec<_> = usage.keys().filter(|_| trial.borrow_level(me, usage) > 0).collect();
        if self.with_reservations(trial, me, overdue, &precedence, borrowed).fits(me, usage) {
            return Some(plan);
        }
        // Another flavor may still have room.
        let every_flavor = planner.queue.flavor_resources();
        let projected = self.with_reservations(planner.projected.clone(), me, overdue, &precedence, every_flavor);
        let elsewhere = Planner { preemptor: None, projected, ..planner }.plan(false);
        Some(if elsewhere.assignment().is_some() { elsewhere } else { reserved_for_other })
    }

    /// Adds the reservation of the queue's own overdue Workload, and those of other queues that go first.
    fn with_reservations<'a>(
        &self,
        mut trial: Trial<'a>,
        me: QuotaNodeId,
        overdue: Option<Overdue>,
        precedence: &Precedence,
        borrowed: impl IntoIterator<Item = FlavorResource>,
    ) -> Trial<'a> {
        if let Some((_, usage)) = overdue {
            trial.add(me, usage);
        }
        for fr in borrowed {
            let earlier = self.ledger.reserved_before(self.ledger.tree.root(me), fr, precedence);
            for (queue, amount) in earlier.filter(|(queue, _)| *queue != me) {
                if trial.free(me, fr) <= 0 {
                    break;
                }
                trial.change(queue, fr, amount);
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
