//! One pass: wakes the lines that a change concerns, and serves them tree by tree.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use berth_api::{Key, LabelSelector};
use jiff::Timestamp;

use super::{Scheduler, Seat, Waiter, claims::Claim, line::Place};
use crate::{
    Cause,
    demand::{Demand, Obstacle},
    ledger::{Holder, NodeId, Queue, Slot},
    plan::{Assignment, Planner, Until},
};

#[derive(Debug, Default)]
pub struct Pass {
    /// The Workloads whose verdict may have changed, in the order of the decisions.
    pub touched: Vec<Key>,
    /// The Workloads that must be written, in any way, so that an earlier leader's admission of them fails.
    pub to_fence: Vec<Key>,
    /// Whether any Workload was tried.
    pub attempted: bool,
    pub admitted: usize,
    /// Whether any queue's report may have changed, and not only those of the touched Workloads.
    pub all_queues_changed: bool,
    /// When to make the next pass even if nothing changes.
    pub next: Option<Timestamp>,
}

impl Scheduler {
    /// Admits everything that fits, and starts the preemptions that are due.
    pub fn schedule(&mut self, now: Timestamp) -> Pass {
        let is_first = !std::mem::replace(&mut self.has_scheduled, true);
        let (sampled, redeclared) = (self.sample_usage(now), self.redeclared);
        self.wake_by_time(now, sampled);
        self.give_up_on_departures(now);
        self.restore_claims(now);

        let mut attempted = false;
        loop {
            self.settle_claims(now);
            let trees = self.wake_stirred();
            if trees.is_empty() {
                break;
            }
            attempted |= trees.iter().flatten().any(|queue| self.lines[queue].heads().next().is_some());
            for queues in trees {
                self.serve(&queues, now);
                self.fill(&queues, now);
            }
        }

        let to_fence = self.advance_fence();
        self.lines.retain(|_, line| {
            self.touched.append(&mut line.untold);
            !line.is_empty()
        });
        if is_first {
            self.touched.extend(self.workloads.keys().cloned());
        }
        self.irrevocable.clear();
        let alarms = self.lines.values().filter_map(|line| line.alarm);
        let timers = self.benched.first().into_iter().chain(self.departures.first()).map(|(due, _)| *due);
        let expiries = self.claims.values().map(Claim::expires).chain(timers);
        Pass {
            touched: std::mem::take(&mut self.touched),
            to_fence,
            attempted,
            admitted: std::mem::take(&mut self.unsent).len(),
            all_queues_changed: sampled || redeclared,
            next: alarms.chain(expiries).chain(self.next_sample).min(),
        }
    }

    fn wake_by_time(&mut self, now: Timestamp, sampled: bool) {
        while let Some((_, key)) = self.benched.first().filter(|(until, _)| *until <= now).cloned() {
            self.benched.pop_first();
            if self.waiter(&key).is_some_and(|waiter| matches!(waiter.seat, Seat::Benched(_))) {
                self.requeue(&key);
            }
        }
        for (name, line) in &mut self.lines {
            let rang = line.alarm.take_if(|alarm| *alarm <= now).is_some();
            if rang || self.redeclared {
                line.wake(|_| true);
            }
            // A new sample can put another Workload at the head of a strict line.
            if rang || self.redeclared || sampled {
                self.stirred.entry(name.clone()).or_default();
            }
        }
        if std::mem::take(&mut self.redeclared) {
            self.preemption_skips.clear();
        }
    }

    /// Wakes the classes that a change may have helped, and returns the lines to serve, a tree at a time.
    fn wake_stirred(&mut self) -> Vec<Vec<Arc<str>>> {
        let mut moved: BTreeMap<NodeId, BTreeSet<Slot>> = BTreeMap::new();
        let mut trees = Vec::new();
        for (name, slots) in std::mem::take(&mut self.stirred) {
            match self.ledger.queues.get(&name) {
                Some(queue) => moved.entry(self.ledger.tree.root(queue.node)).or_default().extend(slots),
                None if self.lines.contains_key(&name) => trees.push(vec![name]),
                None => {}
            }
        }
        // While admissions go one at a time, the trees take turns, so any change concerns them all.
        if self.policy.block_admission && !moved.is_empty() {
            for queue in self.ledger.queues.values() {
                moved.entry(self.ledger.tree.root(queue.node)).or_default();
            }
        }
        for (root, slots) in moved {
            let mut names = Vec::new();
            for queue in self.ledger.queues_around(root) {
                self.preemption_skips.remove(&queue.name);
                let Some(line) = self.lines.get_mut(&queue.name) else { continue };
                names.push(queue.name.clone());
                line.wake(|until| match until {
                    Until::Redeclared => false,
                    Until::Moved(wanted) => wanted.iter().any(|slot| slots.contains(slot)),
                    Until::AnyChange => true,
                });
            }
            trees.push(names);
        }
        if self.policy.block_admission && !trees.is_empty() { vec![trees.concat()] } else { trees }
    }

    /// The queue that would take this demand, or why there is none.
    pub(super) fn open_queue(&self, name: &str, demand: &Demand) -> Result<&Queue, Cause> {
        let local_name = || demand.local_queue.name().to_owned();
        match self.locals.get(&demand.local_queue) {
            None => return Err(Cause::NoLocalQueue(local_name())),
            Some(local) if local.stopped => return Err(Cause::LocalQueueStopped(local_name())),
            Some(_) => {}
        }
        let queue = self.ledger.queues.get(name).ok_or_else(|| Cause::NoClusterQueue(name.to_owned()))?;
        let selector = queue.terms.spec.namespace_selector.as_ref();
        let labels = self.namespaces.get(demand.local_queue.namespace());
        // A namespace that we have yet to see can be selected only by the selector that takes all.
        let selected = selector
            .is_some_and(|selector| labels.map_or(*selector == LabelSelector::default(), |l| selector.matches(l)));
        match (&queue.inactive, &demand.obstacle) {
            (Some(why), _) => Err(Cause::ClusterQueueInactive(name.to_owned(), why.clone())),
            (_, Some(Obstacle::NotRequeued)) => Err(Cause::NotRequeued),
            (_, Some(Obstacle::Invalid(why))) => Err(Cause::Invalid(why.clone())),
            _ if selected => Ok(queue),
            _ => Err(Cause::NamespaceNotSelected(name.to_owned())),
        }
    }

    pub(super) fn planner<'a>(
        &'a self,
        queue: &str,
        demand: &'a Demand,
        place: &Place,
        now: Timestamp,
    ) -> Result<Planner<'a>, Cause> {
        let arrived = (place.queued_at, place.arrival);
        Ok(Planner {
            ledger: &self.ledger,
            policy: &self.policy,
            queue: self.open_queue(queue, demand)?,
            demand,
            queued_at: place.queued_at,
            may_preempt: demand.may_preempt,
            awaited: &[],
            recent_usage: Box::new(|local_queue| self.recent_usage(local_queue)),
            open_claims: Box::new(move |queue| self.open_claims(queue, demand, arrived)),
            now,
            alarm: &self.spared_until,
            last_search: Cell::default(),
        })
    }

    pub(super) fn is_admission_blocked(&self) -> bool {
        self.policy.block_admission && !self.ledger.all_pods_ready()
    }

    /// What a waiter would be if it were admitted now.
    pub(super) fn as_holder(
        &self,
        key: &Key,
        queue: &Arc<str>,
        assignment: &Assignment,
        now: Timestamp,
    ) -> Option<Holder> {
        let Waiter { demand, place, .. } = self.waiter(key)?;
        Some(Holder {
            key: key.clone(),
            queue: queue.clone(),
            local_queue: demand.local_queue.clone(),
            priority: demand.priority,
            queued_at: place.queued_at,
            reserved_at: now,
            usage: assignment.usage.clone(),
            unused: assignment.unused(),
            admitted: false,
            pods_ready: demand.opportunist_of.is_some(),
            opportunist_of: demand.opportunist_of.clone(),
            leaving: false,
            overstaying: false,
            times_preempted: demand.times_preempted,
            assumed: true,
        })
    }

    pub(super) fn admit(&mut self, key: &Key, queue: &Arc<str>, assignment: &Assignment, now: Timestamp) {
        self.unseat(key);
        let Some(holder) = self.as_holder(key, queue, assignment, now) else { return };
        self.charge_entry(&holder.local_queue, &assignment.usage, 1.0);
        self.ledger.assume(holder);
        // A new holder is also a new candidate for preemption.
        self.stir(queue, Some(&assignment.usage));
        self.unsent.insert(key.clone());
        self.seat(key, Seat::Assumed { assignment: Box::new(assignment.clone()), in_doubt: false });
    }
}
