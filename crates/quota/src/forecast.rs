//! Runs jobs through the real scheduler in virtual time. It plays the API server and the jobs' controllers, and both
//! answer at once.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Range,
};

use berth_api::{
    Key,
    kueue::{ClusterQueueSpec, Eviction, PendingReason, PreemptedBy, PreemptionReason, Workload, names::reason},
    pod::PodSpec,
};
use jiff::{SignedDuration, Timestamp};

use crate::{Decision, PodDefaults, Scheduler};

pub struct Job {
    /// Its creation time is when it is submitted.
    pub workload: Workload,
    pub duration: SignedDuration,
}

/// What became of one job.
#[derive(Default)]
pub struct JobResult {
    /// Over all its times in the queue, until its pods ran.
    pub waited: SignedDuration,
    pub preemptions: usize,
    /// How often it was restarted elsewhere to clear nodes. These are not among its preemptions.
    pub moves: usize,
    /// When its pods ran, with the runs that were cut short.
    pub runs: Vec<Range<Timestamp>>,
    /// In unit-seconds by flavor and resource, over those runs.
    pub used: BTreeMap<(String, String), f64>,
    pub ended: Option<Timestamp>,
    /// Why it was still waiting when nothing was left to happen.
    pub stuck: Option<PendingReason>,
}

/// What the API server would add to a pod in this namespace.
pub type Defaults<'a> = &'a dyn Fn(&str, &PodSpec) -> PodDefaults;

/// Stands in for kube-scheduler. It knows each job by its index.
pub trait Binder {
    fn admitted(&mut self, job: usize);
    /// The job's pods are gone, whether or not they ran.
    fn stopped(&mut self, job: usize);
    /// The jobs whose last pod has been bound since the last call.
    fn bind(&mut self) -> Vec<usize>;
}

/// Every admitted pod finds a node.
#[derive(Default)]
struct AtOnce(Vec<usize>);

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

struct Run {
    workload: Workload,
    duration: SignedDuration,
    /// When it last started or was queued.
    since: Timestamp,
    result: JobResult,
}

struct Replay<'a> {
    scheduler: Scheduler,
    defaults: Defaults<'a>,
    binder: &'a mut dyn Binder,
    runs: Vec<Run>,
    by_key: HashMap<Key, usize>,
    ends: BTreeSet<(Timestamp, usize)>,
    version: u64,
}

/// A result for each job, in their order. They must have different keys, and the scheduler must know their queues.
pub fn replay(scheduler: Scheduler, jobs: &[Job], defaults: Defaults) -> Vec<JobResult> {
    replay_with(scheduler, jobs, defaults, &mut AtOnce::default())
}

/// The same, where an admitted job holds its quota and does not run until `binder` says so.
pub fn replay_with(scheduler: Scheduler, jobs: &[Job], defaults: Defaults, binder: &mut dyn Binder) -> Vec<JobResult> {
    let run = |Job { workload, duration }: &Job| Run {
        workload: workload.clone(),
        duration: *duration,
        since: workload.metadata.created(),
        result: JobResult::default(),
    };
    let by_key = jobs.iter().map(|job| job.workload.metadata.key()).zip(0..).collect();
    let runs = jobs.iter().map(run).collect();
    let mut replay = Replay { scheduler, defaults, binder, runs, by_key, ends: BTreeSet::new(), version: 0 };
    let mut arrivals: BTreeSet<_> = replay.runs.iter().map(|run| run.since).zip(0..).collect();

    // After its first cycle the scheduler keeps equal times in the order of arrival.
    let mut timer = arrivals.first().and_then(|(start, _)| replay.settle(*start));
    while let Some(event) = arrivals.first().into_iter().chain(replay.ends.first()).map(|(time, _)| *time).min() {
        let now = timer.map_or(event, |timer| timer.min(event));
        while let Some((_, i)) = replay.ends.first().copied().filter(|(end, _)| *end <= now) {
            replay.stop(i, now);
            replay.runs[i].result.ended = Some(now);
            replay.scheduler.set_workload(&replay.runs[i].workload.metadata.key(), None, &|_| PodDefaults::default());
        }
        while let Some((_, i)) = arrivals.first().copied().filter(|(arrival, _)| *arrival <= now) {
            arrivals.pop_first();
            replay.write(i);
        }
        timer = replay.settle(now);
    }

    replay.scheduler.explain(&|| true);
    let result = |Run { workload, result, .. }| match replay.scheduler.decision(&workload.metadata) {
        Some(Decision::Wait(reason)) => JobResult { stuck: Some(reason), ..result },
        _ => result,
    };
    replay.runs.into_iter().map(result).collect()
}

impl Replay<'_> {
    /// Runs cycles until one changes nothing, and returns when time alone could change something.
    fn settle(&mut self, now: Timestamp) -> Option<Timestamp> {
        loop {
            self.scheduler.decide(now, &|| true);
            let (cycle, before) = (self.scheduler.end_cycle(true), self.version);
            for key in &cycle.touched {
                if let Some(&i) = self.by_key.get(key) {
                    self.apply(i, now);
                }
            }
            for i in self.binder.bind() {
                self.start(i, now);
            }
            if self.version == before {
                return cycle.next.filter(|next| *next > now);
            }
        }
    }

    fn apply(&mut self, i: usize, now: Timestamp) {
        let run = &mut self.runs[i];
        match self.scheduler.decision(&run.workload.metadata) {
            Some(Decision::Admit(admission)) => {
                run.workload.reserve(admission, &ClusterQueueSpec::default(), now);
                run.workload.set_pods_ready(true, now);
                self.binder.admitted(i);
            }
            Some(Decision::Nominate(nomination)) => {
                if let Err(error) = run.workload.nominate(nomination, now) {
                    self.scheduler.write_refused(&run.workload.metadata, error.to_string(), now);
                }
            }
            Some(Decision::Evict(preemption)) => {
                match preemption.reason {
                    PreemptionReason::Defragmentation => run.result.moves += 1,
                    _ => run.result.preemptions += 1,
                }
                let by = PreemptedBy { reason: preemption.reason, ..PreemptedBy::default() };
                run.workload.preempt(by, "", now);
                self.stop(i, now);
                self.runs[i].workload.release(now);
            }
            Some(Decision::Reassign(admission)) => run.workload.status.admission = Some(admission),
            Some(Decision::EvictForLostNodes(_)) => {
                run.workload.evict(&Eviction::new(reason::NODE_FAILURES, ""), now);
                self.stop(i, now);
                self.runs[i].workload.release(now);
            }
            Some(Decision::Wait(_)) | None => return,
        }
        self.write(i);
    }

    fn start(&mut self, i: usize, now: Timestamp) {
        let run = &mut self.runs[i];
        run.result.waited += now.duration_since(std::mem::replace(&mut run.since, now));
        self.ends.insert((run.end(), i));
    }

    fn stop(&mut self, i: usize, now: Timestamp) {
        self.binder.stopped(i);
        let run = &mut self.runs[i];
        let has_started = self.ends.remove(&(run.end(), i));
        if !has_started {
            return;
        }
        let start = std::mem::replace(&mut run.since, now);
        run.result.runs.push(start..now);
        for assignment in run.workload.reservation().iter().flat_map(|admission| &admission.pod_set_assignments) {
            for (resource, amount) in &assignment.resource_usage {
                let flavor = assignment.flavors.get(resource).cloned().unwrap_or_default();
                let used = amount.to_f64() * now.duration_since(start).as_secs_f64();
                *run.result.used.entry((flavor, resource.clone())).or_default() += used;
            }
        }
    }

    fn write(&mut self, i: usize) {
        self.version += 1;
        let workload = &mut self.runs[i].workload;
        workload.metadata.resource_version = self.version.to_string();
        let defaults = |spec: &PodSpec| (self.defaults)(&workload.metadata.namespace, spec);
        self.scheduler.set_workload(&workload.metadata.key(), Some(workload), &defaults);
    }
}

impl Run {
    /// A job that was preempted starts from the beginning.
    fn end(&self) -> Timestamp {
        self.since.saturating_add(self.duration).unwrap_or(Timestamp::MAX)
    }
}
