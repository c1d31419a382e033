//! Work that would preempt, if its victims were not within their guaranteed run time.

use std::collections::BTreeSet;

use berth_api::kueue::{ReclaimWithinCohort, WithinClusterQueue, Workload};

use crate::{
    finding::Finding,
    lookahead::{Guarded, run_time},
    model::Model,
    views::{Cause, State},
    words::{some_of, span},
};

impl<'a> Model<'a> {
    /// `shortage` is what the Workload lacks.
    pub(crate) fn behind_guarantee(&self, workload: &Workload, shortage: Finding<'a>) -> Finding<'a> {
        let Some(all) = &self.replay.guarded else {
            let hint = self.possible_guarantee(workload).filter(|_| shortage.state == State::Waiting);
            return shortage.detail(hint);
        };
        let Some(Guarded { victims, until }) = all.get(&workload.metadata.key()) else { return shortage };
        let names: BTreeSet<_> = victims.iter().map(|key| self.name_of(key, &workload.metadata.namespace)).collect();
        let reason = format!(
            "It would preempt {}, whose guaranteed run time lasts until {}",
            some_of(names),
            until.strftime("%F %T UTC")
        );
        let left = span(until.as_second() - self.now.as_second());
        Finding {
            details: [vec![shortage.reason], shortage.details].concat(),
            short_of: shortage.short_of,
            ..Finding::new(State::Waiting, Cause::GuaranteedRunTime, reason)
        }
        .remedy(format!("It preempts by itself in {left}, or starts sooner if enough running work ends"))
    }

    /// For a caller who may read the queues, and not all the Workloads.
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
