//! What a plan is made from, and what it holds.

use std::collections::{BTreeMap, HashSet};

use berth_api::{
    Finding, Meta, after,
    elastic::{ElasticBatchJob, JobStatus, Role},
    kueue::Workload,
};
use berth_runtime::Event;
use berth_workload::Request;
use jiff::{SignedDuration, Timestamp};

use crate::{git_sync::StoredPasswordError, member::Member};

pub(crate) struct Observed<'a> {
    pub(crate) job: &'a ElasticBatchJob,
    /// Why its spec cannot be run.
    pub(crate) errors: Vec<Finding>,
    /// It keeps a Workload from being made. One that exists already lives on.
    pub(crate) password: Option<StoredPasswordError>,
    /// The Workload of the gang, if the job names a queue, with a pod set for each role. The plan fills in the counts.
    pub(crate) request: Option<Request>,
    pub(crate) pods: Vec<Member<'a>>,
    pub(crate) workloads: Vec<&'a Workload>,
    /// Those that were admitted on a flavor that no longer exists, so that no pod can be made under them.
    pub(crate) flavorless: HashSet<&'a str>,
    pub(crate) has_service: bool,
    pub(crate) is_elastic: bool,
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
    RemoveFinalizers(&'a Meta),
    Adopt(&'a Meta),
    /// Charges a running worker to another Workload.
    Transfer(&'a Meta, &'a Workload),
    CreateService,
    Workload(berth_workload::Step),
    DeleteJob,
}

/// A plan as it is being worked out.
pub(super) struct Planner<'a> {
    pub(super) seen: &'a Observed<'a>,
    pub(super) job: &'a ElasticBatchJob,
    pub(super) plan: Plan<'a>,
    /// The pods that this plan deletes, by name.
    pub(super) stopping: HashSet<&'a str>,
    pub(super) now: Timestamp,
}

impl Planner<'_> {
    /// Whether so many seconds have passed. If not, the job is woken when they have.
    pub(super) fn has_elapsed(&mut self, seconds: i64, since: Timestamp) -> bool {
        let due = after(since, SignedDuration::from_secs(seconds));
        if due > self.now {
            self.wake_at(due);
        }
        due <= self.now
    }

    pub(super) fn wake_at(&mut self, time: Timestamp) {
        self.plan.wake = Some(self.plan.wake.map_or(time, |wake| wake.min(time)));
    }

    pub(super) fn has_ended(&self) -> bool {
        self.plan.status.has_ended()
    }

    /// How many of a role's indexes have yet to succeed.
    pub(super) fn unfinished(&self, role: Role) -> u32 {
        let (status, replicas) = (&self.plan.status, self.job.spec.replicas(role));
        match role {
            _ if self.has_ended() => 0,
            Role::Master => replicas.saturating_sub(status.of(role).succeeded),
            Role::Worker => replicas - status.succeeded_indexes.count_below(replicas),
        }
    }
}

pub(super) fn count(items: impl Iterator) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}
