//! Runs jobs through the real scheduler in virtual time. It plays the API server and the jobs' controllers, and
//! both answer at once.

use std::collections::{BTreeSet, HashMap};

use berth_api::{
    Key, LabelSelector,
    kueue::{
        Eviction, Workload,
        names::{condition, reason},
    },
};
use berth_overview::{Amounts, Snapshot};
use berth_quota::{Scheduler, Verdict};
use jiff::{SignedDuration, Timestamp};

pub(super) struct Job {
    /// Its creation time is when it is submitted.
    pub(super) workload: Workload,
    pub(super) duration: SignedDuration,
}

/// What became of one job.
#[derive(Default)]
pub(super) struct Fate {
    pub(super) queue: String,
    /// Over all its times in line.
    pub(super) waited: SignedDuration,
    pub(super) preemptions: usize,
    /// In unit-seconds, with the runs that were cut short.
    pub(super) used: Amounts,
    pub(super) ended: Option<Timestamp>,
    /// Why it was still waiting when nothing was left to happen.
    pub(super) stuck: Option<String>,
}

struct Actor {
    workload: Workload,
    duration: SignedDuration,
    /// When it last started or joined the line.
    since: Timestamp,
    fate: Fate,
}

struct Stage<'a> {
    site: &'a Snapshot,
    scheduler: Scheduler,
    actors: Vec<Actor>,
    by_key: HashMap<Key, usize>,
    ends: BTreeSet<(Timestamp, usize)>,
    version: u64,
}

/// A fate for each job, in their order. They must have different keys.
pub(super) fn run(site: &Snapshot, jobs: &[Job]) -> Vec<Fate> {
    let mut scheduler = site.scheduler();
    // The question is about quota, so every namespace is let in and every check passes.
    for (key, queue) in &site.cluster_queues {
        let mut queue = queue.as_ref().clone();
        (queue.spec.namespace_selector, queue.spec.admission_checks_strategy) = (Some(LabelSelector::default()), None);
        scheduler.set_cluster_queue(key.name(), Some(&queue));
    }
    let actor = |Job { workload, duration }: &Job| Actor {
        fate: Fate { queue: site.cluster_queue_of(workload).to_owned(), ..Fate::default() },
        since: workload.metadata.created(),
        workload: workload.clone(),
        duration: *duration,
    };
    let by_key = jobs.iter().map(|job| job.workload.metadata.key()).zip(0..).collect();
    let mut stage =
        Stage { site, scheduler, actors: jobs.iter().map(actor).collect(), by_key, ends: BTreeSet::new(), version: 0 };
    let mut arrivals: BTreeSet<_> = stage.actors.iter().map(|actor| actor.since).zip(0..).collect();

    // After its first pass the scheduler keeps equal times in the order of arrival.
    let mut alarm = arrivals.first().and_then(|(start, _)| stage.settle(*start));
    while let Some(event) = arrivals.first().into_iter().chain(stage.ends.first()).map(|(time, _)| *time).min() {
        let now = alarm.map_or(event, |alarm| alarm.min(event));
        while let Some((_, i)) = stage.ends.first().copied().filter(|(end, _)| *end <= now) {
            stage.stop(i, now);
            stage.actors[i].fate.ended = Some(now);
            stage
                .scheduler
                .set_workload(&stage.actors[i].workload.metadata.key(), None, &|_| berth_quota::PodDefaults::default());
        }
        while let Some((_, i)) = arrivals.first().copied().filter(|(arrival, _)| *arrival <= now) {
            arrivals.pop_first();
            stage.write(i);
        }
        alarm = stage.settle(now);
    }
    let fate = |Actor { workload, mut fate, .. }| {
        if let Some(Verdict::Wait(cause)) = stage.scheduler.verdict(&workload.metadata) {
            fate.stuck = Some(cause.to_string());
        }
        fate
    };
    stage.actors.into_iter().map(fate).collect()
}

impl Stage<'_> {
    /// Makes passes until one changes nothing, and returns when time alone could change something.
    fn settle(&mut self, now: Timestamp) -> Option<Timestamp> {
        loop {
            let (pass, before) = (self.scheduler.schedule(now), self.version);
            for key in &pass.touched {
                self.by_key.get(key).copied().into_iter().for_each(|i| self.obey(i, now));
            }
            if self.version == before {
                return pass.next.filter(|next| *next > now);
            }
        }
    }

    fn obey(&mut self, i: usize, now: Timestamp) {
        let actor = &mut self.actors[i];
        match self.scheduler.verdict(&actor.workload.metadata) {
            Some(Verdict::Admit(admission)) => {
                actor.workload.reserve(admission, &berth_api::kueue::ClusterQueueSpec::default(), now);
                actor.workload.set_pods_ready(true, now);
                actor.fate.waited += now.duration_since(std::mem::replace(&mut actor.since, now));
                self.ends.insert((actor.end(), i));
            }
            Some(Verdict::Claim(claim)) => actor.workload.record_claim(claim, now),
            Some(Verdict::Evict(preemption)) => {
                actor.fate.preemptions += 1;
                actor.workload.evict(&Eviction::new(reason::PREEMPTED, ""), now);
                actor.workload.set_condition(condition::PREEMPTED, true, preemption.reason, "", now);
                self.stop(i, now);
                self.actors[i].workload.release(now);
            }
            Some(Verdict::Wait(_)) | None => return,
        }
        self.write(i);
    }

    fn stop(&mut self, i: usize, now: Timestamp) {
        let actor = &mut self.actors[i];
        self.ends.remove(&(actor.end(), i));
        let ran = now.duration_since(std::mem::replace(&mut actor.since, now)).as_secs_f64();
        let assignments = actor.workload.reservation().into_iter().flat_map(|admission| &admission.pod_set_assignments);
        for (resource, amount) in assignments.flat_map(|assignment| &assignment.resource_usage) {
            *actor.fate.used.entry(resource.clone()).or_default() += amount.to_f64() * ran;
        }
    }

    fn write(&mut self, i: usize) {
        self.version += 1;
        self.actors[i].workload.metadata.resource_version = self.version.to_string();
        self.site.tell(&mut self.scheduler, &self.actors[i].workload);
    }
}

impl Actor {
    /// A job that was preempted starts from the beginning.
    fn end(&self) -> Timestamp {
        self.since.saturating_add(self.duration).unwrap_or(Timestamp::MAX)
    }
}
