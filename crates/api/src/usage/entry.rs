//! The record of one Workload.

use std::ops::Range;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    String => #[serde(skip_serializing_if = "String::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub namespace: String,
    /// The index of the shard that it stays in. Nothing for the first.
    pub shard: Option<i32>,
    pub workload: String,
    pub uid: String,
    /// These three are of its job, which may have other Workloads too. With no job, they are its own.
    pub kind: String,
    pub name: String,
    pub job_uid: String,
    pub user: String,
    /// The ClusterQueue that last admitted it, or else the one that it waited in.
    pub queue: String,
    pub similarity: u64,
    pub created: i64,
    /// When its present or last admission began. Nothing while it waits.
    pub admitted: Option<i64>,
    pub runs: Vec<Run>,
    pub admissions: u32,
    /// The time in line before each of those.
    pub waited_seconds: i64,
    pub evictions: u32,
    /// The reason of the last.
    pub eviction: String,
    /// Whether it has a finalizer that only Berth removes, and so cannot go while no manager runs.
    pub is_protected: bool,
    /// It can be known before the pods have stopped.
    pub outcome: Option<Outcome>,
    pub message: String,
    /// Once this is set, the entry does not change.
    pub ended: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Succeeded,
    Failed,
    Deleted,
    Unknown,
}

/// Pods of one pod set that began to hold quota together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Run {
    pub queue: String,
    pub pod_set: String,
    pub per_pod: Vec<Charge>,
    pub pods: i32,
    pub start: i64,
    /// A time, and how many of the pods stopped then.
    pub stops: Vec<(i64, i32)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    pub flavor: String,
    pub resource: String,
    pub amount: f64,
}

/// An amount that was held for a time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Use<'a> {
    pub queue: &'a str,
    pub flavor: &'a str,
    pub resource: &'a str,
    pub amount: f64,
    pub from: i64,
    pub until: i64,
}

impl Use<'_> {
    pub fn unit_seconds(&self) -> f64 {
        self.amount * SignedDuration::from_secs(self.until - self.from).as_secs_f64()
    }

    /// Its parts, cut at each multiple of `step`.
    pub fn split(self, step: i64) -> impl Iterator<Item = Self> {
        let part = move |n: i64| Self { from: self.from.max(n * step), until: self.until.min((n + 1) * step), ..self };
        (self.from.div_euclid(step)..=(self.until - 1).div_euclid(step)).map(part)
    }
}

impl Run {
    /// How many of its pods still hold quota.
    pub fn running(&self) -> i32 {
        self.pods - self.stops.iter().map(|(_, pods)| pods).sum::<i32>()
    }

    /// Like `stops`, with those that still run as if they stopped `now`.
    fn stops_by(&self, now: i64) -> impl Iterator<Item = (i64, i32)> {
        self.stops.iter().copied().chain([(now, self.running())]).filter(|(_, pods)| *pods > 0)
    }
}

impl Entry {
    /// What it held within a window. Pods that still run count until `now`.
    pub fn uses(&self, window: &Range<i64>, now: i64) -> impl Iterator<Item = Use<'_>> + use<'_> {
        let Range { start, end } = *window;
        let stops = self.runs.iter().flat_map(move |run| run.stops_by(now).map(move |stop| (run, stop)));
        let uses = stops.flat_map(move |(run, (stopped, pods))| {
            run.per_pod.iter().map(move |Charge { flavor, resource, amount }| Use {
                queue: &run.queue,
                flavor,
                resource,
                amount: amount * f64::from(pods),
                from: run.start.max(start),
                until: stopped.min(end),
            })
        });
        uses.filter(|it| it.from < it.until)
    }

    /// For how long any of its pods held quota.
    pub fn run_seconds(&self, now: i64) -> i64 {
        let span = |run: &Run| Some((run.start, run.stops_by(now).map(|(at, _)| at).max()?));
        let mut spans: Vec<_> = self.runs.iter().filter_map(span).collect();
        spans.sort_unstable();
        let (mut total, mut covered) = (0, i64::MIN);
        for (start, end) in spans {
            total += (end - start.max(covered)).max(0);
            covered = covered.max(end);
        }
        total
    }

    /// How many pods of a pod set still hold quota.
    pub fn running(&self, pod_set: &str) -> i32 {
        self.runs.iter().filter(|run| run.pod_set == pod_set).map(Run::running).sum()
    }

    /// Stops up to so many pods of a pod set.
    pub fn stop(&mut self, pod_set: &str, mut pods: i32, at: i64) {
        for run in self.runs.iter_mut().filter(|run| run.pod_set == pod_set) {
            let (stopped, at) = (pods.min(run.running()), at.max(run.start));
            match run.stops.last_mut() {
                _ if stopped <= 0 => continue,
                Some((last, count)) if *last == at => *count += stopped,
                _ => run.stops.push((at, stopped)),
            }
            pods -= stopped;
        }
    }

    pub fn stop_all(&mut self, at: i64) {
        for run in self.runs.iter_mut().filter(|run| run.running() > 0) {
            run.stops.push((at.max(run.start), run.running()));
        }
    }

    /// `outcome` counts unless one is known already.
    pub fn end(&mut self, outcome: Outcome, at: i64) {
        self.stop_all(at);
        self.outcome.get_or_insert(outcome);
        let stops = self.runs.iter().flat_map(|run| &run.stops).map(|(at, _)| *at);
        self.ended = stops.chain([at, self.created]).max();
    }
}
