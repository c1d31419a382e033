//! Random sites, driven through the real scheduler and held to the invariants by [`checker`].
//!
//! In a storm, writes are late, lost or refused, the scheduler's view lags, cycles run out of time, quota changes, the manager restarts,
//! and the admissions of a deposed leader land late.
//! In a calm, one Workload arrives at a time, so that each eviction can be traced to its cause.
//! Some sites have Nodes, which are cordoned, deleted and brought back. Some of those have run-time limits, a cap for each
//! user, and a Reservation.
//! `BERTH_SEEDS=A..B` chooses the seeds.

mod backfill;
mod checker;
mod forecast;
mod machines;
mod model;
mod outcome;
mod planted;
mod resources;
mod rules;

use std::collections::BTreeSet;

use berth_api::{
    Key, Meta,
    kueue::{PreemptionReason, Workload, names::label},
};
use fastrand::Rng;
use jiff::SignedDuration;

use self::{
    checker::Checker,
    machines::State,
    model::Model,
    outcome::{Outcome, require},
};
use super::site::Site;
use crate::Decision;

struct Run {
    rng: Rng,
    model: Model,
    site: Site,
    /// Changed on the server, and not yet seen by the scheduler.
    unseen: BTreeSet<Key>,
    /// Touched by a cycle, and not yet looked at.
    due: BTreeSet<Key>,
    /// Each is for one version of a Workload.
    in_flight: Vec<(Meta, Decision)>,
    /// The admissions of deposed leaders.
    late: Vec<(Meta, Decision)>,
    serial: usize,
    preemptions_traced: usize,
    log: Vec<String>,
}

#[test]
fn random_sites_keep_the_invariants() {
    simulate(false);
}

#[test]
fn random_sites_with_nodes_keep_the_invariants() {
    simulate(true);
}

fn simulate(has_nodes: bool) {
    let (seeds, mut evictions, mut traced) = (outcome::seeds(150), 0, 0);
    let mut faults = Vec::new();
    for seed in seeds.clone() {
        // For a panic in the scheduler, which names no seed.
        println!("running seed {seed}");
        let mut run = Run::new(seed, has_nodes);
        if let Err(fault) = run.calm().and_then(|()| run.storm()).and_then(|()| run.calm()) {
            let story = faults.is_empty().then(|| format!("{:#?}\n{}\n", run.model, run.log.join("\n")));
            faults.push(format!("{}seed {seed}: {fault}", story.unwrap_or_default()));
        }
        (evictions, traced) = (evictions + run.site.evictions.len(), traced + run.preemptions_traced);
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    println!("{evictions} evictions, and {traced} preemptions traced");
    assert!(seeds.count() < 100 || (evictions > 500 && traced > 100), "the sites are too quiet to prove much");
}

impl Run {
    fn new(seed: u64, has_nodes: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let model = Model::random(&mut rng);
        let model = if has_nodes { model.with_machines(&mut rng) } else { model };
        let (unseen, due, in_flight, late, log) = Default::default();
        Self { site: model.site(), rng, model, unseen, due, in_flight, late, serial: 0, preemptions_traced: 0, log }
    }

    fn checker(&self) -> Checker<'_> {
        Checker { model: &self.model, workloads: self.site.workloads.values().collect(), now: self.site.now }
    }

    fn calm(&mut self) -> Outcome {
        for _ in 0..12 {
            let (arrival, restarts) = (self.arrive(), self.rng.u32(..4) == 0);
            self.flush(restarts)?;
            let (before, victims) = (self.site.workloads.clone(), self.site.evicted());
            let by_arrival = |victim| before[victim].eviction().unwrap().message == arrival.name();
            let claims = before.values().filter_map(Workload::nomination);
            if claims.count() == 1 && !victims.is_empty() && victims.iter().all(by_arrival) {
                while self.site.workloads[&arrival].nomination() == before[&arrival].nomination()
                    && let Some(victim) = self.rng.choice(self.site.evicted())
                {
                    self.release(&victim);
                    self.flush(restarts)?;
                }
                let preemptor = &self.site.workloads[&arrival];
                require(preemptor.reservation().is_some(), || format!("{arrival} did not get what it preempted for"))?;
                Checker { workloads: before.values().collect(), ..self.checker() }
                    .victims_were_needed(preemptor, preemptor.reservation().unwrap())?;
                self.preemptions_traced += 1;
                self.moved_work_comes_back(&victims, restarts)?;
            }
            if self.rng.u32(..4) == 0 {
                self.depart();
            }
            self.come_to_rest()?;
        }
        Ok(())
    }

    /// Its new nodes are kept only in memory, so a restart leaves it to the queue.
    fn moved_work_comes_back(&self, victims: &[Key], restarts: bool) -> Outcome {
        for moved in victims.iter().map(|key| &self.site.workloads[key]).filter(|_| !restarts) {
            let was_moved = moved.preempted_by().is_some_and(|by| by.reason == PreemptionReason::Defragmentation);
            let is_overdrawn = self.model.nodes.iter().any(|node| node.has_changed);
            let has_room = moved.holds_quota() || moved.nomination().is_some();
            require(!was_moved || has_room || is_overdrawn, || {
                format!("{} was moved to nowhere", moved.metadata.name)
            })?;
        }
        Ok(())
    }

    fn storm(&mut self) -> Outcome {
        for _ in 0..400 {
            match self.rng.u32(..100) {
                0..2 if !self.model.machines.0.is_empty() => self.change_machine(),
                0..8 => drop(self.arrive()),
                8..13 => self.depart(),
                13..20 => self.rng.choice(self.site.evicted()).into_iter().for_each(|victim| self.release(&victim)),
                20..45 => self.rng.choice(self.unseen.clone()).into_iter().for_each(|key| self.see(&key)),
                45..60 => drop(self.cycle(usize::MAX)),
                60..70 => drop(self.cycle(self.serial % 4)),
                70..88 => self.deliver()?,
                88 => self.depose(),
                89 => self.deliver_late()?,
                90..96 => self.fail_a_write(),
                96..98 => self.site.now += SignedDuration::from_secs(self.rng.i64(1..20)),
                98 => self.restart(),
                _ => self.change_quota()?,
            }
        }
        self.deliver_all_late()?;
        // Long enough for refused admissions to be tried again.
        self.site.now += SignedDuration::from_secs(60);
        self.come_to_rest()
    }

    /// With fixed input the evictions end. A new scheduler then finds nothing to admit or evict, which shows that
    /// the old one missed no wake-up.
    fn come_to_rest(&mut self) -> Outcome {
        self.flush(false)?;
        // Long enough for a Workload that has lost nodes to be evicted.
        self.wait(if self.model.machines.0.is_empty() { 0 } else { 11 })?;
        self.checker().rest()?;
        for (i, queue) in self.model.nodes.iter().enumerate().filter(|(_, node)| node.rules.is_some()) {
            let (reported, stored) = (self.site.reserved(&queue.name), self.checker().reserved(i));
            require(reported == stored, || format!("{} reports {reported}, and holds {stored}", queue.name))?;
        }
        if self.rng.u32(..4) > 0 {
            return Ok(());
        }
        // Kept nodes are chosen again within two minutes of a change, and at once by a new scheduler.
        for round in 0.. {
            if !self.site.scheduler.will_renew_kept_nodes() {
                break;
            }
            require(round < 10, || "kept nodes are chosen again for ever".to_owned())?;
            self.wait(120)?;
        }
        let before = self.site.holders();
        self.restart();
        self.flush(false)?;
        let after = self.site.holders();
        require(after == before, || format!("a restart at rest turned\n{before}\ninto\n{after}"))
    }

    /// Lets time pass, and then releases the evicted until there are none.
    fn wait(&mut self, seconds: i64) -> Outcome {
        let limit = self.site.evictions.len() + 200;
        self.site.now += SignedDuration::from_secs(seconds);
        self.flush(false)?;
        while let Some(victim) = self.rng.choice(self.site.evicted()) {
            require(self.site.evictions.len() <= limit, || "the evictions do not end".to_owned())?;
            self.release(&victim);
            self.flush(false)?;
        }
        Ok(())
    }

    /// Lets every write land, in any order, until there are no more.
    fn flush(&mut self, restart_after_each_write: bool) -> Outcome {
        for _ in 0..5000 {
            std::mem::take(&mut self.unseen).iter().for_each(|key| self.see(key));
            let is_done = self.cycle(usize::MAX);
            if is_done && self.in_flight.is_empty() && self.due.is_empty() && self.unseen.is_empty() {
                return Ok(());
            }
            let decided =
                |run: &Self| (run.site.holders(), run.site.workloads.values().filter_map(Workload::nomination).count());
            let before = restart_after_each_write.then(|| decided(self));
            self.deliver()?;
            if before.is_some_and(|before| before != decided(self)) {
                self.restart();
            }
        }
        require(false, || "the writes do not end".to_owned())
    }
}

/// The single events.
impl Run {
    fn arrive(&mut self) -> Key {
        self.serial += 1;
        let (name, spec) = self.model.workload(&mut self.rng, self.serial);
        self.log.push(format!("{name} arrives: {spec}"));
        let key = self.site.create(&name, &spec);
        if self.model.has_opportunists && self.rng.u32(..3) == 0 {
            self.log.push(format!("{key} is opportunistic"));
            self.site.make_opportunistic(&key, if self.rng.bool() { "one" } else { "two" });
        }
        if !self.model.machines.0.is_empty() && self.rng.u32(..3) == 0 {
            self.log.push(format!("{key} is movable"));
            self.site
                .edit(&key, |workload, _| drop(workload.metadata.labels.insert(label::MOVABLE.into(), "true".into())));
        }
        self.unseen.insert(key.clone());
        key
    }

    fn change_machine(&mut self) {
        let machines = &mut self.model.machines.0;
        let i = self.rng.usize(..machines.len());
        machines[i].state = [State::Ready, State::Ready, State::Cordoned, State::Deleted][self.rng.usize(..4)];
        self.log.push(format!("{} is {:?}", machines[i].name, machines[i].state));
        machines[i].declare(&mut self.site);
    }

    fn depart(&mut self) {
        let live: Vec<_> = self.site.workloads.iter().filter(|(_, each)| !each.is_finished()).collect();
        let Some(key) = self.rng.choice(live).map(|(key, _)| key.clone()) else { return };
        self.log.push(format!("{key} departs"));
        if self.rng.bool() {
            self.site.edit(&key, |workload, now| workload.finish("Succeeded", "", now));
        } else {
            self.site.workloads.remove(&key);
        }
        self.unseen.insert(key);
    }

    fn release(&mut self, victim: &Key) {
        self.log.push(format!("{victim} is released"));
        self.site.edit(victim, Workload::release);
        self.unseen.insert(victim.clone());
    }

    fn see(&mut self, key: &Key) {
        self.unseen.remove(key);
        self.site.tell(key);
    }

    /// A cycle, and a write for each decision. A Workload that has changed unseen gets none until it is touched again.
    /// Says whether the scheduler has finished.
    fn cycle(&mut self, steps: usize) -> bool {
        let cycle = self.site.cycle_for(steps);
        self.due.extend(cycle.touched);
        for key in cycle.to_fence {
            if self.site.workloads.get(&key).is_some_and(|it| self.site.scheduler.needs_fence(&it.metadata).is_some()) {
                self.site.edit(&key, |_, _| {});
                self.unseen.insert(key);
            }
        }
        for key in std::mem::take(&mut self.due) {
            let Some(Workload { metadata, .. }) = self.site.workloads.get(&key) else { continue };
            if self.in_flight.iter().any(|(sent, _)| sent.key() == key) {
                self.due.insert(key);
            } else if let Some(decision) = self.site.scheduler.decision(metadata) {
                self.in_flight.push((metadata.clone(), decision));
            }
        }
        cycle.next.is_none_or(|next| next > self.site.now)
    }

    fn take_write(&mut self) -> Option<(Meta, Decision)> {
        self.rng.choice(0..self.in_flight.len()).map(|i| self.in_flight.swap_remove(i))
    }

    fn deliver(&mut self) -> Outcome {
        let Some((meta, decision)) = self.take_write() else { return Ok(()) };
        self.land(&meta, &decision)
    }

    fn land(&mut self, meta: &Meta, decision: &Decision) -> Outcome {
        let key = meta.key();
        let Some(stored) = self.site.workloads.get(&key).filter(|stored| stored.metadata == *meta) else {
            return Ok(());
        };
        let checked = match decision {
            Decision::Admit(admission) => self.checker().admission(stored, admission),
            Decision::Evict(by) => {
                let preemptor = self.site.workloads.get(&by.preemptor);
                preemptor.map_or(Ok(()), |preemptor| self.checker().eviction(stored, preemptor, by.reason))
            }
            Decision::Reassign(admission) => {
                self.model.machines.admission(&self.checker().workloads, stored, admission)
            }
            Decision::EvictForReservation(_) => self.model.time.eviction(stored, self.site.now),
            Decision::Nominate(_) | Decision::Wait(_) | Decision::EvictForLostNodes(_) => Ok(()),
        };
        if self.site.write(&key, decision) {
            self.log.push(format!("{key} at {}: {decision:?}", self.site.now));
            self.unseen.insert(key.clone());
        }
        checked
    }

    /// A write is refused, or goes unanswered and may land later. Either way it is tried again.
    fn fail_a_write(&mut self) {
        let Some((meta, decision)) = self.take_write() else { return };
        self.due.insert(meta.key());
        if !matches!(decision, Decision::Admit(_)) {
            return;
        }
        self.log.push(format!("the admission of {} fails", meta.name));
        if self.rng.bool() {
            self.site.scheduler.write_refused(&meta, "refused".into(), self.site.now);
        } else {
            self.site.scheduler.admission_unanswered(&meta);
            self.in_flight.extend(self.rng.bool().then_some((meta, decision)));
        }
    }

    fn restart(&mut self) {
        self.log.push("restart".to_owned());
        (self.unseen, self.due, self.in_flight) = Default::default();
        self.site.restart();
        if !self.late.is_empty() {
            self.site.scheduler.expect_late_admissions();
        }
    }

    /// A restart after which the old leader's admissions may still land, at any time.
    fn depose(&mut self) {
        let sent = std::mem::take(&mut self.in_flight).into_iter();
        self.late.extend(sent.filter(|(_, decision)| matches!(decision, Decision::Admit(_) | Decision::Reassign(_))));
        self.restart();
    }

    fn deliver_all_late(&mut self) -> Outcome {
        self.flush(false)?;
        (0..self.late.len()).try_for_each(|_| self.deliver_late())
    }

    fn deliver_late(&mut self) -> Outcome {
        let Some(i) = self.rng.choice(0..self.late.len()) else { return Ok(()) };
        let (meta, decision) = self.late.swap_remove(i);
        self.log.push(format!("a late admission of {} arrives", meta.name));
        self.land(&meta, &decision)
    }

    /// An admission that was decided under the old quota may rightly land under the new, so those land first.
    fn change_quota(&mut self) -> Outcome {
        self.deliver_all_late()?;
        self.flush(false)?;
        let i = self.rng.usize(..self.model.nodes.len());
        let node = &mut self.model.nodes[i];
        (node.limits, node.has_changed) = (model::limits(&mut self.rng, node.parent.is_some()), true);
        self.log.push(format!("{} now has {:?}", node.name, node.limits));
        self.model.declare(&self.model.nodes[i], &mut self.site);
        Ok(())
    }
}
