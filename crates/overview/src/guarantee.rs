//! Work that would preempt, if its victims were not within their guaranteed run time.

use std::collections::BTreeSet;

use berth_api::kueue::{ReclaimWithinCohort, WithinClusterQueue, Workload};
use jiff::Timestamp;

use crate::{
    finding::Finding,
    lookahead::{Guarded, run_time},
    model::Model,
    views::{Cause, State},
    words::{moment, some_of, span},
};

impl<'a> Model<'a> {
    /// `shortage` is what the Workload lacks.
    pub(crate) fn behind_guarantee(&self, workload: &Workload, shortage: Finding<'a>) -> Finding<'a> {
        let Some((victims, until)) = self.guarded(workload) else {
            let is_unknown = self.replay.guarded.is_none() && self.snapshot.estimate(workload).is_none();
            let hint = (is_unknown && shortage.state == State::Waiting).then(|| self.possible_guarantee(workload));
            return shortage.detail(hint.flatten());
        };
        let reason = format!("It would preempt {victims}, whose guaranteed run time lasts until {}", moment(until));
        let left = span(until.as_second() - self.now.as_second());
        Finding {
            details: [vec![shortage.reason], shortage.details].concat(),
            short_of: shortage.short_of,
            ..Finding::new(State::Waiting, Cause::GuaranteedRunTime, reason)
        }
        .remedy(format!("It preempts by itself in {left}, or starts sooner if enough running work ends"))
    }

    /// Whom it would preempt, and when. The manager tells only the time.
    fn guarded(&self, workload: &Workload) -> Option<(String, Timestamp)> {
        let Some(all) = &self.replay.guarded else {
            return Some(("other work".to_owned(), self.snapshot.estimate(workload)?.guaranteed_until?));
        };
        let Guarded { victims, until } = all.get(&workload.metadata.key())?;
        let names: BTreeSet<_> = victims.iter().map(|key| self.name_of(key, &workload.metadata.namespace)).collect();
        Some((some_of(names), *until))
    }

    /// For a caller who has no forecast, and may read the queues but not all the Workloads.
    fn possible_guarantee(&self, workload: &Workload) -> Option<String> {
        let own = self.snapshot.cluster_queue_of(workload);
        let rules = self.snapshot.cluster_queue(own)?.spec.preemption;
        let within = (rules.within_cluster_queue != WithinClusterQueue::Never).then_some(own);
        let around = self.replay.neighbours(own).filter(|_| rules.reclaim_within_cohort != ReclaimWithinCohort::Never);
        within.into_iter().chain(around).find_map(|queue| {
            let time = span(run_time(self.snapshot.cluster_queue(queue))?.as_secs());
            Some(format!(
                "Work in ClusterQueue {queue} has a guaranteed run time of {time}, and is not preempted sooner"
            ))
        })
    }
}
