//! What the decisions about a job are made from.

use std::collections::BTreeMap;

use berth_api::{
    after,
    kueue::{AdmissionCheckState, CheckState, Workload},
};
use jiff::Timestamp;

use crate::{
    Config,
    job::{Copies, Job},
};

pub(crate) struct Observed<'a> {
    pub(crate) job: &'a Job<'a>,
    /// Each MultiKueueCluster.
    pub(crate) workers: BTreeMap<String, WorkerView>,
    /// Each MultiKueue check, with the clusters that it lists.
    pub(crate) checks: BTreeMap<String, Vec<String>>,
    pub(crate) config: &'a Config,
    pub(crate) now: Timestamp,
}

#[derive(Clone, Debug)]
pub(crate) struct WorkerView {
    pub(crate) reach: Reach,
    /// It gets no new job.
    pub(crate) is_deleting: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Reach {
    Connected {
        since: Timestamp,
        copies: Copies,
    },
    /// With the stored time of its loss. There is none until a first try has failed.
    Disconnected {
        since: Option<Timestamp>,
    },
}

impl Observed<'_> {
    pub(crate) fn copies(&self, worker: &str) -> Option<&Copies> {
        match &self.workers.get(worker)?.reach {
            Reach::Connected { copies, .. } => Some(copies),
            Reach::Disconnected { .. } => None,
        }
    }

    /// As every worker is just after the manager's start, which says nothing about it.
    pub(crate) fn is_connecting(&self, worker: &str) -> bool {
        self.workers.get(worker).is_some_and(|view| matches!(view.reach, Reach::Disconnected { since: None }))
    }

    /// When the manager stops waiting for a worker that it cannot reach.
    pub(crate) fn lost_at(&self, worker: &str) -> Option<Timestamp> {
        match self.workers.get(worker)?.reach {
            Reach::Disconnected { since } => Some(after(since?, self.config.worker_lost_timeout.0)),
            Reach::Connected { .. } => None,
        }
    }

    /// Its MultiKueue check, and the clusters of that.
    pub(crate) fn check_of<'w>(&self, workload: &'w Workload) -> Option<(&'w AdmissionCheckState, &[String])> {
        workload
            .status
            .admission_checks
            .iter()
            .find_map(|check| Some((check, self.checks.get(&check.name)?.as_slice())))
    }

    /// Does nothing to one whose queue has lost the check.
    pub(crate) fn answer(
        &self,
        workload: &mut Workload,
        state: CheckState,
        message: &str,
        requeue_after_seconds: Option<i32>,
    ) {
        if let Some(check) = workload.status.admission_checks.iter_mut().find(|it| self.checks.contains_key(&it.name)) {
            check.answer(state, message, self.now);
            check.requeue_after_seconds = requeue_after_seconds;
        }
    }

    /// In seconds: 10 at first, and twice as long each time, up to 10 minutes.
    pub(crate) fn backoff(&self, workload: &Workload) -> i32 {
        let retries = self.check_of(workload).and_then(|(check, _)| check.retry_count).unwrap_or(0);
        (10 << retries.clamp(0, 6)).min(600)
    }
}
