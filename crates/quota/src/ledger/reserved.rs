//! A Workload that holds quota, cut down to what the scheduler needs.

use std::{cmp::Reverse, sync::Arc};

use berth_api::{
    Key, after,
    kueue::{RunTime, Workload, names::condition},
};
use jiff::Timestamp;

use super::{
    tree::View,
    usage::{FlavorResource, Names, Usage},
};
use crate::{
    placement::{Occupancy, Tenure},
    stay::Stay,
    summary_map::Summary,
};

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(crate) struct ReservedWorkload {
    pub(crate) key: Key,
    pub(crate) queue: Arc<str>,
    pub(crate) local_queue: Key,
    /// Empty if that is not known.
    pub(crate) user: Arc<str>,
    pub(crate) priority: i32,
    pub(crate) queued_at: Timestamp,
    /// Orders those that were queued within one second. Kept only while it waits.
    pub(crate) arrival: u64,
    pub(crate) reserved_at: Timestamp,
    /// When its admission checks had passed, or until then the same. Its run time counts from this.
    pub(crate) started_at: Timestamp,
    pub(crate) run_time: RunTime,
    pub(crate) usage: Usage,
    /// Assigned to it in no amount. Its job may yet add pods there.
    pub(crate) unused: Vec<FlavorResource>,
    pub(crate) opportunist_of: Option<Key>,
    /// It is opportunistic only because its queue had spent its budget.
    pub(crate) is_over_budget: bool,
    pub(crate) times_preempted: i32,
    pub(crate) phase: Phase,
    /// Always true of an opportunist, which is no gang and holds up no one.
    pub(crate) pods_ready: bool,
    /// It has been evicted or deleted, and holds its quota only until its pods stop.
    pub(crate) leaving: bool,
    /// It has been leaving for so long that no one should count on it.
    pub(crate) overstaying: bool,
    pub(crate) is_movable: bool,
    /// It is leaving only its nodes, and its quota is kept for it.
    pub(crate) moving: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// It still waits. This is what it would be if it were admitted.
    Nominated,
    /// Its admission has been decided but not yet seen on the API server.
    Assumed,
    QuotaReserved,
    Admitted,
}

impl ReservedWorkload {
    /// Usage comes from the admission alone, so a later change of LimitRange or policy cannot unbalance the ledger.
    pub(crate) fn of(workload: &Workload, queued_at: Timestamp, run_time: RunTime, names: &mut Names) -> Option<Self> {
        let admission = workload.reservation().filter(|_| !workload.is_finished())?;
        let (mut usage, mut unused) = (Usage::default(), Vec::new());
        for (flavor, resource, amount) in workload.charges() {
            match amount {
                0 => unused.push(names.intern(flavor, resource)),
                _ => usage.add(names.intern(flavor, resource), amount),
            }
        }
        let (conditions, opportunist_of) = (&workload.status.conditions, workload.opportunist_of());
        let reserved_at = workload.reserved_since()?;
        Some(Self {
            user: workload.submitter().unwrap_or_default().into(),
            key: workload.metadata.key(),
            queue: admission.cluster_queue.as_str().into(),
            local_queue: workload.local_queue(),
            priority: workload.priority(),
            queued_at,
            arrival: 0,
            reserved_at,
            started_at: workload.running_since().unwrap_or(reserved_at),
            run_time,
            usage,
            unused,
            phase: if workload.is_admitted() { Phase::Admitted } else { Phase::QuotaReserved },
            pods_ready: conditions.is_true(condition::PODS_READY) || opportunist_of.is_some(),
            opportunist_of,
            is_over_budget: false,
            times_preempted: workload.times_preempted(),
            leaving: workload.eviction().is_some() || workload.metadata.is_deleting(),
            overstaying: false,
            is_movable: workload.is_movable(),
            moving: false,
        })
    }

    pub(crate) fn seniority(&self) -> Seniority {
        Seniority::new(self.priority, self.queued_at)
    }

    pub(crate) fn limit_end(&self) -> Option<Timestamp> {
        self.run_time.limit.map(|limit| after(self.started_at, limit))
    }

    /// When its pods are sure to have stopped.
    pub(crate) fn gone_by(&self) -> Option<Timestamp> {
        self.limit_end().map(|end| after(end, self.run_time.grace))
    }

    /// That, or the earlier time that its owner states.
    pub(crate) fn expected_end(&self) -> Option<Timestamp> {
        self.run_time.expected.map(|expected| after(self.started_at, expected)).into_iter().chain(self.gone_by()).min()
    }

    /// What its pods need of other nodes that they go to now.
    pub(crate) fn occupancy(&self, now: Timestamp) -> Occupancy<'_> {
        let gives_way = self.is_movable || self.opportunist_of.is_some();
        let as_if_new = || Stay::of(&self.run_time, gives_way).needs_nodes_until(now);
        Occupancy {
            queue: &self.queue,
            from: now,
            until: self.gone_by().filter(|_| !gives_way).unwrap_or_else(as_if_new),
        }
    }

    pub(super) fn tenure(&self) -> Tenure {
        match (self.overstaying, self.leaving, &self.opportunist_of) {
            (false, true, _) => Tenure::Leaving,
            (false, false, Some(_)) => Tenure::Opportunistic,
            _ => Tenure::Staying,
        }
    }

    pub(super) fn views(&self) -> &'static [View] {
        match self.tenure() {
            Tenure::Leaving if !self.moving => &[View::Current],
            Tenure::Opportunistic => &[View::Current, View::WithOpportunistic],
            _ => &View::ALL,
        }
    }
}

/// Priority, then age. Each rule of preemption lets a Workload evict those whose seniority is below some ceiling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seniority {
    priority: i64,
    queued_at: Reverse<Timestamp>,
}

impl Seniority {
    pub(crate) const MIN: Self = Self { priority: i64::MIN, queued_at: Reverse(Timestamp::MAX) };
    pub(crate) const MAX: Self = Self { priority: i64::MAX, queued_at: Reverse(Timestamp::MIN) };

    pub(crate) fn new(priority: impl Into<i64>, queued_at: Timestamp) -> Self {
        Self { priority: priority.into(), queued_at: Reverse(queued_at) }
    }

    /// Only lower priorities are below this.
    pub(crate) fn least_of_its_priority(self) -> Self {
        Self::new(self.priority, Timestamp::MAX)
    }
}

/// The lowest.
impl Summary for Seniority {
    fn merge(&mut self, other: &Self) {
        *self = *other.min(self);
    }
}

/// The Workloads that hold quota in one queue, added up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) reserving: i32,
    pub(crate) admitted: i32,
    pub(crate) reserved: Usage,
    /// By those that are admitted.
    pub(crate) used: Usage,
}

impl Tally {
    pub(super) fn count(&mut self, workload: &ReservedWorkload, sign: i32) {
        self.reserving += sign;
        self.reserved.add_all(&workload.usage, sign.into());
        if workload.phase == Phase::Admitted {
            self.admitted += sign;
            self.used.add_all(&workload.usage, sign.into());
        }
    }
}
