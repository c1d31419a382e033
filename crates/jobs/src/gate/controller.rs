//! The gate's loop for Workloads whose job has no adapter: those of external frameworks, of deleted jobs that have
//! orphaned their pods, and of Berth's own kinds. A job that has one calls the gate from its own loop.

use std::sync::Arc;

use berth_api::{Key, kueue::Workload, pod::Pod};
use berth_runtime::{Controller, Index, LivePods, Outcome, Pace};

use super::{JobState, membership::is_run_by_berth};
use crate::Jobs;

pub(crate) fn start(jobs: &Arc<Jobs>) {
    let [by_workload, by_pod] = [jobs.clone(), jobs.clone()];
    Controller::new(&jobs.context, "pod-gate", Pace::workers(4))
        .related(&jobs.stores.workloads, move |workload| {
            let has_pods = || !by_workload.stores.pods.keys_by(&Index::Workload(workload.metadata.key())).is_empty();
            (by_workload.job_without_adapter(workload).is_some() && has_pods()).then(|| workload.metadata.key())
        })
        .related_when(&jobs.stores.pods, LivePods::stage, move |pod: &Pod| {
            let workload = by_pod.stores.workloads.get(&LivePods::workload(pod).filter(|_| !pod.is_managed())?)?;
            by_pod.job_without_adapter(&workload).map(|_| workload.metadata.key())
        })
        .run(jobs.clone(), Jobs::gate_pass);
}

impl Jobs {
    fn job_without_adapter(&self, workload: &Workload) -> Option<JobState> {
        match workload.metadata.controller() {
            None if workload.metadata.owner_references.is_empty() => Some(JobState::Gone),
            None => None,
            Some(owner) if owner.kind == "Pod" || self.scope.parent_kind(owner).is_some() => None,
            Some(owner) if is_run_by_berth(owner) => Some(JobState::RunByBerth),
            Some(_) => Some(JobState::Active),
        }
    }

    async fn gate_pass(self: Arc<Self>, key: Key) -> Outcome {
        let Some(workload) = self.stores.workloads.get(&key) else { return Ok(None) };
        let Some(job) = self.job_without_adapter(&workload) else { return Ok(None) };
        self.gate_pods(&workload, job).await.outcome(None)
    }
}
