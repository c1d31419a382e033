//! The gate's loop for Workloads whose job has no adapter: those of external frameworks, of deleted jobs that have
//! orphaned their pods, and of Berth's own kinds. A job that has one calls the gate from its own loop.

use std::sync::Arc;

use berth_api::{Key, kueue::Workload, pod::Pod};
use berth_runtime::{Controller, Outcome, RateLimit};
use berth_workload::LivePods;

use super::{
    JobState,
    membership::{is_distributed_task, is_run_by_berth},
};
use crate::state::Jobs;

pub(crate) fn start(jobs: &Arc<Jobs>) {
    let stopping_since = jobs.stopping_since.clone();
    jobs.stores.workloads.on_change(move |old, new| {
        if let (Some(gone), None) = (old, new) {
            stopping_since.lock().remove(&gone.metadata.key());
        }
    });
    let [by_workload, by_pod] = [jobs.clone(), jobs.clone()];
    Controller::new(&jobs.context, "pod-gate", RateLimit::workers(4))
        .related(&jobs.stores.workloads, move |workload| {
            let has_pods = || !by_workload.workloads.pods_of(&workload.metadata.key()).is_empty();
            (by_workload.job_without_adapter(workload).is_some() && has_pods()).then(|| workload.metadata.key())
        })
        .related_when(&jobs.stores.pods, LivePods::stage, move |pod: &Pod| {
            let workload =
                by_pod.stores.workloads.get(&by_pod.stores.members.workload_of(pod).filter(|_| !pod.is_managed())?)?;
            by_pod.job_without_adapter(&workload).map(|_| workload.metadata.key())
        })
        .run(jobs.clone(), Jobs::reconcile_gate);
}

impl Jobs {
    fn job_without_adapter(&self, workload: &Workload) -> Option<JobState> {
        match workload.metadata.controller() {
            None if workload.metadata.owner_references.is_empty() => Some(JobState::Gone),
            None => None,
            Some(owner) if owner.kind == "Pod" || self.scope.kind_of(owner).is_some() => None,
            Some(_) if is_distributed_task(workload) => Some(JobState::DistributedTask),
            Some(owner) if is_run_by_berth(owner) => Some(JobState::RunByBerth),
            Some(_) => Some(JobState::Active),
        }
    }

    async fn reconcile_gate(self: Arc<Self>, key: Key) -> Outcome {
        let Some(workload) = self.stores.workloads.get(&key) else { return Ok(None) };
        let Some(job) = self.job_without_adapter(&workload) else { return Ok(None) };
        self.gate_pods(&workload, job, &mut self.usage(&key, Some(&workload))).await.outcome(None)
    }
}
