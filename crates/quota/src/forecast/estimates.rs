//! When each Workload will start and end, if nothing more arrives and each runs for as long as is known of it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use berth_api::{
    Key,
    forecast::{Basis, Estimate, Unknown},
    kueue::PendingReason,
};
use jiff::{SignedDuration, Timestamp};

use super::replay::{AtOnce, Event, Replay, Run};
use crate::{Scheduler, cycle::Seen, ledger::QuotaNodeId};

/// For how long jobs of this similarity have run.
pub type History<'a> = &'a dyn Fn(u64) -> Option<SignedDuration>;

/// A copy of the scheduler, to be run on another thread.
pub struct Forecaster(Scheduler);

struct Row {
    uid: Arc<str>,
    tree: Option<QuotaNodeId>,
    /// Of its run's duration.
    basis: Option<Basis>,
    is_waiting: bool,
    estimate: Estimate,
}

struct Forecast<'a> {
    replay: Replay<'a>,
    /// In the order of the runs.
    rows: Vec<Row>,
    /// Those of the jobs that have ended so far, by tree. Nodes are shared, so `None` has those of all trees.
    bases: HashMap<Option<QuotaNodeId>, BTreeSet<Basis>>,
    waiting: usize,
}

impl Scheduler {
    pub fn forecaster(&self) -> Forecaster {
        Forecaster(self.unfenced_copy())
    }
}

impl Forecaster {
    /// By UID, for every Workload that waits or holds quota.
    pub fn run(
        self,
        now: Timestamp,
        history: History,
        has_time: &dyn Fn() -> bool,
    ) -> HashMap<Arc<str>, (Key, Estimate)> {
        let mut binder = AtOnce::default();
        let mut forecast = Forecast::new(self.0, now, history, has_time, &mut binder);
        let is_complete = forecast.play(now, has_time);

        let Forecast { replay: Replay { mut scheduler, runs, .. }, rows, waiting, .. } = forecast;
        let is_explained = is_complete && waiting > 0 && scheduler.explain(has_time);
        let entry = |(Row { uid, is_waiting, mut estimate, .. }, Run { key, .. })| {
            estimate.unknown =
                is_waiting.then(|| match scheduler.pending_reason(scheduler.head_before(&key).unwrap_or(&key)) {
                    _ if estimate.reason.as_ref().is_some_and(is_lasting) => Unknown::Blocked,
                    _ if !is_explained => Unknown::OutOfTime,
                    Some(reason) if is_lasting(&reason) => Unknown::Blocked,
                    _ => Unknown::NoRunTimes,
                });
            (uid, (key, estimate))
        };
        rows.into_iter().zip(runs).map(entry).collect()
    }
}

/// Whether neither time nor the end of other work would change it.
fn is_lasting(reason: &PendingReason) -> bool {
    use PendingReason::{BehindHead, BudgetSpent, NoFlavor, QuotaReservedForOther, Refused, WaitingForPodsReady};
    match reason {
        NoFlavor { .. } | PendingReason::UserLimit { .. } => reason.never_fits(),
        BehindHead | QuotaReservedForOther | WaitingForPodsReady | BudgetSpent { .. } | Refused { .. } => false,
        _ => true,
    }
}

/// What its owner states goes before what similar jobs did.
fn duration(seen: &Seen, history: History) -> Option<(SignedDuration, Basis)> {
    let stated = seen.run_time.expected.map(|expected| (expected, Basis::StatedRunTimes));
    stated.or_else(|| Some((history(seen.similarity)?, Basis::History)))
}

impl<'a> Forecast<'a> {
    fn new(
        mut scheduler: Scheduler,
        now: Timestamp,
        history: History,
        has_time: &dyn Fn() -> bool,
        binder: &'a mut AtOnce,
    ) -> Self {
        scheduler.forget_reasons();
        // A standby has decided nothing so far.
        scheduler.schedule(now, has_time);
        let positions: HashMap<_, _> = scheduler.positions().collect();

        let row = |(key, seen): (&Key, &Seen)| {
            let (duration, basis) = duration(seen, history).unzip();
            let (position, reason) = (positions.get(key).copied(), scheduler.pending_reason(key));
            let estimate =
                Estimate { position, reason, eviction: scheduler.coming_eviction(key), ..Estimate::default() };
            let (tree, is_waiting) = (scheduler.tree_of(key), scheduler.is_pending(key));
            (Row { uid: seen.uid.clone(), tree, basis, is_waiting, estimate }, Run::new(key.clone(), duration, now))
        };
        let mut all: Vec<_> = scheduler.all_seen().collect();
        all.sort_unstable_by_key(|(key, _)| *key);
        let (rows, runs): (Vec<_>, _) = all.into_iter().map(row).unzip();
        let waiting = rows.iter().filter(|row| row.is_waiting).count();
        Self { replay: Replay::new(scheduler, runs, binder, now), rows, bases: HashMap::new(), waiting }
    }

    /// Says whether it got to the end.
    fn play(&mut self, mut now: Timestamp, has_time: &dyn Fn() -> bool) -> bool {
        self.take_up(now);
        let mut ends_guarantees = false;
        loop {
            if !self.replay.settle(now, has_time) {
                return false;
            }
            self.note_events(now, ends_guarantees);
            let Some(next) = self.replay.next_event(None).filter(|_| self.waiting > 0) else { return true };
            if !has_time() {
                return false;
            }
            (now, ends_guarantees) = (next, self.replay.scheduler.next_guarantee_end() == Some(next));
            self.replay.advance(now);
        }
    }

    /// Starts the runs of those that hold quota, and carries out what has been decided.
    fn take_up(&mut self, now: Timestamp) {
        self.replay.advance(now);
        for i in 0..self.rows.len() {
            let (scheduler, key) = (&mut self.replay.scheduler, &self.replay.runs[i].key);
            match scheduler.holder(key).filter(|_| !self.rows[i].is_waiting).map(|it| it.started_at) {
                Some(_) if scheduler.is_evicted(key) => {
                    scheduler.requeue(key, false, now);
                    self.rows[i].is_waiting = scheduler.is_pending(key);
                    self.waiting += usize::from(self.rows[i].is_waiting);
                }
                Some(started_at) => self.replay.start(i, started_at, now),
                None => {}
            }
        }
        self.note_events(now, false);
        for i in 0..self.rows.len() {
            self.replay.carry_out(i);
        }
    }

    fn note_events(&mut self, now: Timestamp, ends_guarantees: bool) {
        let follows_an_end = self.replay.events.iter().any(|event| matches!(event, Event::Ended(_)));
        for event in std::mem::take(&mut self.replay.events) {
            match event {
                Event::Ended(i) => {
                    let row = &self.rows[i];
                    let basis = row.basis.filter(|_| !self.replay.runs[i].result.timed_out).unwrap_or(Basis::Limits);
                    for tree in [row.tree, None] {
                        self.bases.entry(tree).or_default().insert(basis);
                    }
                }
                Event::Preempts(i) if ends_guarantees && self.rows[i].is_waiting => {
                    self.rows[i].estimate.guaranteed_until = Some(now);
                }
                Event::Preempts(_) => {}
                Event::Started(i) => self.note_start(i, now, follows_an_end),
            }
        }
    }

    /// Only the first start counts, since a later one would follow an eviction that may never come.
    fn note_start(&mut self, i: usize, now: Timestamp, follows_an_end: bool) {
        let (Row { tree, basis, is_waiting, estimate, .. }, run) = (&mut self.rows[i], &self.replay.runs[i]);
        if std::mem::take(is_waiting) {
            self.waiting -= 1;
            (estimate.expected_start, estimate.expected_end) = (Some(now), run.end);
            let of_other_trees = self.bases.get(&None).filter(|_| follows_an_end);
            estimate.basis = self.bases.get(tree).or(of_other_trees).cloned().unwrap_or_default();
        } else if run.result.runs.is_empty() {
            let by_itself = run.duration.and_then(|duration| run.since.checked_add(duration).ok());
            let basis = basis.filter(|_| by_itself == run.end).unwrap_or(Basis::Limits);
            estimate.eviction.take_if(|eviction| run.end.is_some_and(|end| end <= eviction.at));
            let end = run.end.filter(|_| estimate.eviction.is_none());
            (estimate.expected_end, estimate.basis) = (end, end.map(|_| basis).into_iter().collect());
        }
    }
}
