//! Replays a list of jobs from an empty site.

use std::collections::BTreeSet;

use berth_api::{kueue::Workload, pod::PodSpec};
use jiff::SignedDuration;

use super::replay::{AtOnce, Binder, JobResult, Replay, Run};
use crate::{PodDefaults, Scheduler};

pub struct Job {
    /// Its creation time is when it is submitted.
    pub workload: Workload,
    pub duration: SignedDuration,
}

/// What the API server would add to a pod in this namespace.
pub type Defaults<'a> = &'a dyn Fn(&str, &PodSpec) -> PodDefaults;

/// A result for each job, in their order. They must have different keys, and the scheduler must know their queues.
pub fn replay(scheduler: Scheduler, jobs: &[Job], defaults: Defaults) -> Vec<JobResult> {
    replay_with(scheduler, jobs, defaults, &mut AtOnce::default())
}

/// The same, where an admitted job holds its quota and does not run until `binder` says so.
pub fn replay_with(scheduler: Scheduler, jobs: &[Job], defaults: Defaults, binder: &mut dyn Binder) -> Vec<JobResult> {
    let run = |Job { workload, duration }: &Job| {
        Run::new(workload.metadata.key(), Some(*duration), workload.metadata.created())
    };
    let runs: Vec<_> = jobs.iter().map(run).collect();
    let mut arrivals: BTreeSet<_> = runs.iter().map(|run| run.since).zip(0..).collect();
    let Some(&(start, _)) = arrivals.first() else { return Vec::new() };
    let mut replay = Replay::new(scheduler, runs, binder, start);

    // After its first cycle the scheduler keeps equal times in the order of arrival.
    replay.settle(start, &|| true);
    while let Some(now) = replay.next_event(arrivals.first().map(|(arrival, _)| *arrival)) {
        replay.advance(now);
        let arrived: Vec<usize> = arrivals.extract_if(..=(now, usize::MAX), |_| true).map(|(_, i)| i).collect();
        for Job { workload, .. } in arrived.iter().map(|&i| &jobs[i]) {
            let defaults = |spec: &PodSpec| defaults(&workload.metadata.namespace, spec);
            replay.scheduler.set_workload(&workload.metadata.key(), Some(workload), &defaults);
        }
        replay.settle(now, &|| true);
        replay.binder.arrived(&arrived, &replay.scheduler, now);
    }

    replay.scheduler.explain(&|| true);
    let result = |Run { key, result, .. }| JobResult { stuck: replay.scheduler.pending_reason(&key), ..result };
    replay.runs.into_iter().map(result).collect()
}
