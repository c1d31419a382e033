//! Plays the API server and the jobs' controllers, which both answer at once. The evicted leave together, once nothing
//! else is left to write.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use berth_api::{
    Key, after,
    kueue::{PendingReason, PreemptionReason},
};
use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};

use super::budgets::Budgets;
use crate::{Scheduler, cycle::Effect, ledger::ReservedWorkload};

/// With nothing running that will end, so many timers are followed in a row, and after them so many deadlines. Neither
/// need ever run out: past shares are sampled for ever, and a budget of 0 is spent in every period.
const MAX_IDLE_EVENTS: usize = 1000;

/// What became of one job.
#[derive(Default)]
pub struct JobResult {
    /// Over all its times in the queue, until its pods ran.
    pub waited: SignedDuration,
    pub preemptions: usize,
    /// How often it was restarted elsewhere to clear nodes. These are not among its preemptions.
    pub moves: usize,
    pub reservation_evictions: usize,
    /// When its pods ran, with the runs that were cut short.
    pub runs: Vec<Range<Timestamp>>,
    /// In unit-seconds by flavor and resource, over those runs.
    pub used: BTreeMap<(String, String), f64>,
    pub ended: Option<Timestamp>,
    /// Whether it was its limit that ended it.
    pub timed_out: bool,
    /// Why it was still waiting when nothing was left to happen.
    pub stuck: Option<PendingReason>,
}

/// Stands in for kube-scheduler. It knows each job by its index.
pub trait Binder {
    fn admitted(&mut self, job: usize);
    /// The job's pods are gone, whether or not they ran.
    fn stopped(&mut self, job: usize);
    /// The jobs whose last pod has been bound since the last call.
    fn bind(&mut self) -> Vec<usize>;
    /// The scheduler has decided all that it can since these jobs arrived.
    fn arrived(&mut self, _jobs: &[usize], _scheduler: &Scheduler, _now: Timestamp) {}
}

/// Every admitted pod finds a node.
#[derive(Default)]
pub(super) struct AtOnce(Vec<usize>);

impl Binder for AtOnce {
    fn admitted(&mut self, job: usize) {
        self.0.push(job);
    }

    fn stopped(&mut self, job: usize) {
        self.0.retain(|admitted| *admitted != job);
    }

    fn bind(&mut self) -> Vec<usize> {
        std::mem::take(&mut self.0)
    }
}

pub(super) struct Run {
    pub(super) key: Key,
    /// A job that was evicted starts from the beginning. Nothing if only its limit would end it.
    pub(super) duration: Option<SignedDuration>,
    /// When it last started or was queued.
    pub(super) since: Timestamp,
    pub(super) is_running: bool,
    /// Nothing unless it runs and will end.
    pub(super) end: Option<Timestamp>,
    pub(super) result: JobResult,
}

impl Run {
    pub(super) fn new(key: Key, duration: Option<SignedDuration>, since: Timestamp) -> Self {
        Self { key, duration, since, is_running: false, end: None, result: JobResult::default() }
    }
}

/// What happened to a job, by its index.
pub(super) enum Event {
    Started(usize),
    Ended(usize),
    Preempts(usize),
}

pub(super) struct Replay<'a> {
    pub(super) scheduler: Scheduler,
    pub(super) binder: &'a mut dyn Binder,
    pub(super) runs: Vec<Run>,
    /// Since the last [`Self::advance`] began.
    pub(super) events: Vec<Event>,
    by_key: HashMap<Key, usize>,
    ends: BTreeSet<(Timestamp, usize)>,
    /// Each with whether it was preempted.
    evicted: BTreeMap<usize, bool>,
    budgets: Budgets,
    /// When time alone could next change something.
    timer: Option<Timestamp>,
    idle_events: usize,
}

impl<'a> Replay<'a> {
    pub(super) fn new(scheduler: Scheduler, runs: Vec<Run>, binder: &'a mut dyn Binder, start: Timestamp) -> Self {
        let by_key = runs.iter().map(|run| run.key.clone()).zip(0..).collect();
        let (budgets, (ends, evicted, events)) = (Budgets::new(&scheduler, start), Default::default());
        Self { scheduler, binder, runs, events, by_key, ends, evicted, budgets, timer: None, idle_events: 0 }
    }

    /// Nothing if nothing is left to happen.
    pub(super) fn next_event(&mut self, arrival: Option<Timestamp>) -> Option<Timestamp> {
        let sure = self.ends.first().map(|(end, _)| *end).into_iter().chain(arrival).min();
        self.idle_events = if sure.is_some() { 0 } else { self.idle_events + 1 };
        let last =
            sure.or_else(|| self.scheduler.next_deadline().filter(|_| self.idle_events < 2 * MAX_IDLE_EVENTS))?;
        let timer = self.timer.filter(|_| self.idle_events < MAX_IDLE_EVENTS);
        [Some(last), timer, self.budgets.next_change(&self.scheduler)].into_iter().flatten().min()
    }

    /// Lets time pass, and ends the jobs whose time has come.
    pub(super) fn advance(&mut self, now: Timestamp) {
        self.events.clear();
        self.budgets.advance(&mut self.scheduler, now);
        while let Some((_, i)) = self.ends.first().copied().filter(|(end, _)| *end <= now) {
            let run = &mut self.runs[i];
            run.result.timed_out = run.duration.is_none_or(|duration| now != after(run.since, duration));
            run.result.ended = Some(now);
            self.stop(i, now);
            self.scheduler.finish(&self.runs[i].key);
            self.events.push(Event::Ended(i));
        }
    }

    /// Runs cycles until one changes nothing. Says false if the time ran out first.
    pub(super) fn settle(&mut self, now: Timestamp, has_time: &dyn Fn() -> bool) -> bool {
        loop {
            let (cycle, is_done) = self.scheduler.replay_cycle(now, has_time);
            if !is_done && !has_time() {
                return false;
            }
            let mut has_changed = !is_done;
            for key in &cycle.touched {
                has_changed |= self.by_key.get(key).copied().is_some_and(|i| self.carry_out(i));
            }
            for i in self.binder.bind() {
                self.start(i, now, now);
            }
            if has_changed {
                continue;
            }
            if self.evicted.is_empty() {
                self.timer = cycle.next.filter(|next| *next > now);
                return true;
            }
            for (i, was_preempted) in std::mem::take(&mut self.evicted) {
                self.stop(i, now);
                self.scheduler.requeue(&self.runs[i].key, was_preempted, now);
            }
        }
    }

    /// Says whether there was anything to do.
    pub(super) fn carry_out(&mut self, i: usize) -> bool {
        let effect = (!self.evicted.contains_key(&i)).then(|| self.scheduler.carry_out(&self.runs[i].key));
        let Some(effect) = effect.flatten() else { return false };
        let result = &mut self.runs[i].result;
        match effect {
            Effect::Admitted => self.binder.admitted(i),
            Effect::Nominated { has_victims } => self.events.extend(has_victims.then_some(Event::Preempts(i))),
            Effect::Preempted(PreemptionReason::Defragmentation) => result.moves += 1,
            Effect::Preempted(_) => result.preemptions += 1,
            Effect::EvictedForReservation => result.reservation_evictions += 1,
            Effect::Evicted => {}
        }
        self.evicted.extend(effect.is_eviction().then_some((i, matches!(effect, Effect::Preempted(_)))));
        true
    }

    /// One that has already run for longer than its duration goes on until its limit.
    pub(super) fn start(&mut self, i: usize, at: Timestamp, now: Timestamp) {
        let run = &mut self.runs[i];
        run.result.waited += at.duration_since(std::mem::replace(&mut run.since, at));
        let by_itself = run.duration.map(|duration| after(at, duration)).filter(|end| *end >= now);
        let by_limit = self.scheduler.holder(&run.key).and_then(ReservedWorkload::limit_end).map(|end| end.max(now));
        (run.is_running, run.end) = (true, by_itself.into_iter().chain(by_limit).min());
        self.ends.extend(run.end.map(|end| (end, i)));
        self.events.push(Event::Started(i));
    }

    fn stop(&mut self, i: usize, now: Timestamp) {
        self.binder.stopped(i);
        let run = &mut self.runs[i];
        if !std::mem::take(&mut run.is_running) {
            return;
        }
        if let Some(end) = run.end.take() {
            self.ends.remove(&(end, i));
        }
        let start = std::mem::replace(&mut run.since, now);
        run.result.runs.push(start..now);
        for (flavor, resource, units) in self.scheduler.units_held(&run.key) {
            let used = run.result.used.entry((flavor.to_owned(), resource.to_owned())).or_default();
            *used += units * now.duration_since(start).as_secs_f64();
        }
    }
}
