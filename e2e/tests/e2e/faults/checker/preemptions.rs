//! Invariant 3: an eviction is needed by its preemptor, and that preemptor gets the room.
//!
//! Berth decides on what it last saw, and writes its decisions in any order. Each rule allows for that, and no more.

use std::collections::HashMap;

use super::{Breach, Checker, wait::Wait};
use crate::faults::facts::{Standing, Workload};

fn is_staying(workload: &Workload) -> bool {
    workload.standing == Standing::Admitted
}

fn is_unfinished(workload: &Workload) -> bool {
    workload.standing != Standing::Finished
}

impl Checker {
    /// The preemptor whose victims have made enough room. Among several, one may be given another's first.
    pub(super) fn owed_room(&self) -> Option<Workload> {
        let has_victims = |each: &Workload| self.waits.get(&each.uid).is_some_and(|wait| wait.freed > 0);
        let mut preemptors = self.workloads.values().filter(|it| it.standing == Standing::Claiming || has_victims(it));
        let only = preemptors.next().filter(|_| preemptors.next().is_none())?;
        (has_victims(only) && self.has_room_for(only, is_staying)).then(|| only.clone())
    }

    /// `owed` is from before the admission.
    pub(super) fn on_admission(&mut self, admitted: &Workload, owed: Option<&Workload>) {
        self.admissions += 1;
        let is_robbed = |other: &&Workload| {
            other.uid != admitted.uid
                && !self.has_room_for(other, is_staying)
                && self.has_room_for(other, |each| is_staying(each) && each.uid != admitted.uid)
        };
        let is_sure = |other: &&Workload| {
            self.waits.get(&other.uid).is_some_and(|wait| wait.has_been_given_room && !wait.has_had_rival)
        };
        let robbed: Vec<_> = self.workloads.values().filter(is_sure).filter(is_robbed).cloned().collect();
        if let Some(wait) = owed.filter(is_robbed).and_then(|owed| self.waits.get_mut(&owed.uid)) {
            wait.overtaken_by = Some(admitted.name.clone());
        }
        for Workload { queue, name, .. } in robbed {
            self.report(&queue, Breach::RoomWentElsewhere, &format!("{} took the room of {name}", admitted.name));
        }
    }

    pub(super) fn on_claim(&mut self, old: &Workload, new: &Workload) {
        if !new.waits() {
            return;
        }
        let wait = self.waits.entry(new.uid.clone()).or_default();
        if new.demand > old.demand {
            wait.has_been_given_room = false;
        }
        for victim in new.victims.difference(&old.victims) {
            wait.pending_victims.insert(victim.clone());
            self.named_victims.insert((new.uid.clone(), victim.clone()));
        }
    }

    pub(super) fn on_eviction(&mut self, victim: &Workload) {
        self.evictions += 1;
        let Some(uid) = &victim.preemptor else {
            if !self.has_lost_a_node(&victim.uid) {
                self.report(&victim.queue, Breach::NeedlessEviction, &format!("{} was not preempted", victim.name));
            }
            return;
        };
        // A Workload that holds quota makes no claim for the node that replaces a lost one.
        if victim.is_opportunistic && self.has_lost_a_node(uid) {
            return;
        }
        if !self.named_victims.contains(&(uid.clone(), victim.uid.clone())) {
            let what = format!("no claim of its preemptor names {}", victim.name);
            self.report(&victim.queue, Breach::NeedlessEviction, &what);
        }
        // The write may have been on its way when the preemptor was deleted, or got room by other means.
        let Some((preemptor, wait)) = self.workloads.get(uid).cloned().zip(self.waits.get(uid)) else { return };
        let is_at_home = victim.queue == preemptor.queue;
        let outranks = victim.is_opportunistic || !is_at_home || victim.priority < preemptor.priority;
        let given = if is_at_home { wait.freed_at_home } else { wait.freed };
        let fault = match () {
            () if !outranks => Some("does not outrank it"),
            // Those that ask for GPUs have ample quota, so the rules below do not apply to them.
            () if preemptor.gpus > 0 => {
                (!self.have_had_a_node_in_common(uid, &victim.uid)).then_some("has claimed none of its nodes")
            }
            () if !wait.has_lacked_room => Some("had room"),
            () if given >= preemptor.demand => Some("had been given all that it asks for"),
            () if wait.has_had_rival => None,
            () if wait.has_been_given_room => Some("had been given room by its earlier victims"),
            () if self.could_spare(victim, &preemptor, wait) => Some("has room with its other victims gone"),
            () => None,
        };
        if let Some(wait) = self.waits.get_mut(uid) {
            wait.freed += victim.demand;
            wait.freed_at_home += if is_at_home { victim.demand } else { 0 };
        }
        if let Some(fault) = fault {
            let what = format!("{} was evicted for {}, which {fault}", victim.name, preemptor.name);
            self.report(&preemptor.queue, Breach::NeedlessEviction, &what);
        }
    }

    /// Whether the other victims of the claim would do, without making the preemptor borrow for this one's sake.
    fn could_spare(&self, victim: &Workload, preemptor: &Workload, wait: &Wait) -> bool {
        let stays = |each: &&Workload| each.uid == victim.uid || !preemptor.victims.contains(&each.uid);
        let used = |queue: &str| -> i64 {
            wait.neighbours.values().filter(|each| each.queue == queue).filter(stays).map(|each| each.demand).sum()
        };
        let home = &preemptor.queue;
        let would_borrow = victim.queue == *home && self.queues.get(home).is_some_and(|it| used(home) > it.nominal);
        preemptor.victims.contains(&victim.uid) && self.is_within_limits(home, used) && !would_borrow
    }

    fn share_quota(&self, a: &str, b: &str) -> bool {
        let cohort = |name| self.queues.get(name).and_then(|queue| queue.cohort.as_ref());
        a == b || (cohort(a).is_some() && cohort(a) == cohort(b))
    }

    /// Whether it waits, and there is anyone whom it might evict.
    fn could_preempt(&self, waiter: &Workload) -> bool {
        let nominal = |queue: &str| self.queues.get(queue).map_or(0, |queue| queue.nominal);
        let may_go = |other: &Workload| match other.queue == waiter.queue {
            _ if other.is_opportunistic => true,
            true => other.priority < waiter.priority,
            false => {
                waiter.demand <= nominal(&waiter.queue)
                    && self.demand_in(&other.queue, is_unfinished) > nominal(&other.queue)
            }
        };
        let mut near =
            self.workloads.values().filter(|it| is_unfinished(it) && self.share_quota(&it.queue, &waiter.queue));
        waiter.waits() && !waiter.is_opportunistic && near.any(may_go)
    }

    /// After any change to a Workload.
    pub(super) fn update_waits(&mut self) {
        let mut earlier = std::mem::take(&mut self.waits);
        let preemptors: Vec<_> = self.workloads.values().filter(|each| self.could_preempt(each)).collect();
        let mut waits = HashMap::new();
        for waiter in self.workloads.values().filter(|each| each.waits()) {
            let mut wait = earlier.remove(&waiter.uid).unwrap_or_default();
            let is_near = |other: &Workload| self.share_quota(&other.queue, &waiter.queue);
            for other in
                self.workloads.values().filter(|it| is_unfinished(it)).chain(&self.vanished).filter(|it| is_near(it))
            {
                let known = wait.neighbours.entry(other.uid.clone()).or_insert_with(|| other.clone());
                known.demand = known.demand.max(other.demand);
            }
            wait.has_lacked_room |= !self.has_room_for(waiter, is_unfinished);
            wait.has_had_rival |= preemptors.iter().any(|other| other.uid != waiter.uid && is_near(other));
            wait.pending_victims.retain(|uid| self.workloads.get(uid).is_some_and(|it| is_staying(it) || it.waits()));
            wait.has_been_given_room |= waiter.standing == Standing::Claiming
                && wait.pending_victims.is_empty()
                && self.has_room_for(waiter, is_staying);
            waits.insert(waiter.uid.clone(), wait);
        }
        self.waits = waits;
    }
}
