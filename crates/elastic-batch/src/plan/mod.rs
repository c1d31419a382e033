//! What to do for one job. The status is written first and the steps follow, so that a pod is never deleted or let
//! go before its result is stored.

mod failover;
mod pods;
mod progress;
mod quota;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::{BTreeMap, HashSet};

use berth_api::{
    Meta,
    elastic::{ElasticBatchJob, JobStatus, Role},
    kueue::{ReclaimablePods, Workload},
};
use berth_runtime::Event;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

pub(crate) use self::failover::restart_request;
use crate::member::Member;

pub(crate) struct Observed<'a> {
    pub(crate) job: &'a ElasticBatchJob,
    /// Why its spec cannot be run.
    pub(crate) fault: Option<String>,
    /// Only for a job that names a queue.
    pub(crate) request: Option<Request>,
    pub(crate) pods: Vec<Member<'a>>,
    pub(crate) workloads: Vec<&'a Workload>,
    /// Those that were admitted on a flavor that no longer exists, so that no pod can be made under them.
    pub(crate) flavorless: HashSet<&'a str>,
    pub(crate) has_service: bool,
    pub(crate) is_elastic: bool,
}

pub(crate) struct Request {
    /// The Workload of the gang, with a pod set for each role. The plan fills in the counts.
    pub(crate) gang: Workload,
    /// Why it cannot be made yet. One that exists already lives on.
    pub(crate) obstacle: Option<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Plan<'a> {
    pub(crate) status: JobStatus,
    /// None depends on another.
    pub(crate) steps: Vec<Step<'a>>,
    /// Set on the job once its pods have been deleted.
    pub(crate) annotations: BTreeMap<&'static str, String>,
    pub(crate) events: Vec<Event>,
    pub(crate) wake: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Step<'a> {
    CreatePod {
        role: Role,
        index: u32,
        under: Option<&'a Workload>,
    },
    DeletePod(&'a Meta),
    /// Removes the finalizers.
    LetGo(&'a Meta),
    Adopt(&'a Meta),
    /// Charges a running worker to another Workload.
    Transfer(&'a Meta, &'a Workload),
    CreateService,
    CreateWorkload(Box<Workload>),
    /// A merge patch.
    EditWorkload(&'a Meta, Value),
    WorkloadStatus(Box<Workload>),
    Reclaim(&'a Meta, Vec<ReclaimablePods>),
    /// Removes the finalizer, and keeps the Workload as a record.
    ReleaseWorkload(&'a Meta),
    /// Removes the finalizer, and deletes it.
    DiscardWorkload(&'a Meta),
    DeleteJob,
}

/// A plan as it is being worked out.
struct Draft<'a> {
    seen: &'a Observed<'a>,
    job: &'a ElasticBatchJob,
    plan: Plan<'a>,
    /// The pods that this plan deletes, by name.
    stopping: HashSet<&'a str>,
    now: Timestamp,
}

pub(crate) fn plan<'a>(seen: &'a Observed<'a>, now: Timestamp) -> Plan<'a> {
    let plan = Plan { status: seen.job.status.clone(), ..Plan::default() };
    let mut draft = Draft { seen, job: seen.job, plan, stopping: HashSet::new(), now };
    draft.record_results();
    let leave = draft.leave_to_run();
    draft.keep_time(&leave);
    draft.follow_monitor();
    draft.stop_pods(&leave);
    draft.start_pods(&leave);
    draft.report(&leave);
    draft.expire();
    draft.plan
}

/// Winds up after a job that is gone or going. Its pods can outlive it, and their quota stays held until they stop.
pub(crate) fn retire<'a>(pods: &[Member<'a>], workloads: &[&'a Workload]) -> Plan<'a> {
    let live = || pods.iter().filter(|pod| pod.is_live());
    let in_use: HashSet<_> = live().filter_map(Member::workload).collect();
    let unused = workloads.iter().filter(|workload| !in_use.contains(workload.metadata.name.as_str()));
    let let_go = pods.iter().filter(|pod| pod.is_tracked()).map(|pod| Step::LetGo(pod.meta));
    // A finalizer can keep the job, and so its pods, for ever. They must still give way.
    let coverage = quota::Coverage::of(workloads);
    let evicted = live().filter(|pod| !pod.meta.is_deleting() && coverage.over(pod) == Some(false));
    Plan {
        steps: let_go
            .chain(evicted.map(|pod| Step::DeletePod(pod.meta)))
            .chain(unused.filter_map(|workload| quota::discard(workload)))
            .collect(),
        wake: live().filter_map(|pod| pod.life.deadline()).min(),
        ..Plan::default()
    }
}

impl Draft<'_> {
    /// Whether so many seconds have passed. If not, the job is woken when they have.
    fn has_passed(&mut self, seconds: i64, since: Timestamp) -> bool {
        let due = since.checked_add(SignedDuration::from_secs(seconds)).unwrap_or(Timestamp::MAX);
        if due > self.now {
            self.wake_at(due);
        }
        due <= self.now
    }

    fn wake_at(&mut self, time: Timestamp) {
        self.plan.wake = Some(self.plan.wake.map_or(time, |wake| wake.min(time)));
    }

    fn has_ended(&self) -> bool {
        self.plan.status.has_ended()
    }

    /// How many of a role's indexes have yet to succeed.
    fn unfinished(&self, role: Role) -> u32 {
        let (status, replicas) = (&self.plan.status, self.job.spec.replicas(role));
        match role {
            _ if self.has_ended() => 0,
            Role::Master => replicas.saturating_sub(status.of(role).succeeded),
            Role::Worker => replicas - status.succeeded_indexes.count_below(replicas),
        }
    }
}

fn count(items: impl Iterator) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}
