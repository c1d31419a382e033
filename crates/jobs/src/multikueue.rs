//! What differs for a job that is left to MultiKueue, and for the copy of such a job on a worker.

use std::sync::Arc;

use berth_api::{
    Meta,
    kueue::{Workload, is_copy, names::MULTIKUEUE},
};
use berth_runtime::ApiError;
use berth_workload::{Lifecycle, LivePods, prebuilt_name};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    controller::JobKind,
    job::{Job, JobError, State},
};

impl JobKind {
    pub(crate) fn is_dispatched(&self, job: &Value) -> bool {
        self.adapter.managed_by().is_some_and(|field| field.is_multikueue(job))
    }

    /// Such a job gets no pods from its own controller, and would hold its quota for nothing unless it is sent out.
    pub(crate) fn check_manager(&self, meta: &Meta, job: &Value) -> Result<(), JobError> {
        let is_named = [&job["spec"], &job["spec"]["runPolicy"]].iter().any(|it| it["managedBy"] == MULTIKUEUE);
        match self.adapter.managed_by() {
            None if is_named => Err(JobError::KindNotDispatched),
            Some(field) if field.is_multikueue(job) && self.jobs.dispatching.applies_to(meta) == Some(false) => {
                Err(JobError::QueueNotDispatched { path: field.path })
            }
            _ => Ok(()),
        }
    }

    /// Reads a job whose status is that of its copy. Its Workload, and not that status, tells whether the copy still runs.
    pub(crate) fn read_dispatched(&self, meta: &Meta, object: &Value, mut job: Job) -> Result<Job, JobError> {
        if job.state == State::Suspended && job.ending.is_none() {
            self.check_manager(meta, object)?;
        }
        job.active = false;
        // Its next copy would start from the beginning.
        job.roles.iter_mut().for_each(|role| role.needed = role.pod_set.count);
        Ok(job)
    }

    /// The pod sets of some kinds are read from a child, which their controller makes only on the worker. It is foreseen
    /// until the job has quota.
    pub(crate) async fn read_foreseen(
        &self,
        meta: &Meta,
        job: &mut Value,
        owned: Option<&Workload>,
    ) -> Result<Result<Job, JobError>, ApiError> {
        if let Some((kind, key)) =
            self.adapter.template_of_child(job).filter(|_| !owned.is_some_and(Workload::holds_quota))
        {
            let template: Option<Value> = self.jobs.context.api.get(&kind, &key).await?;
            if let Some(child) = template.and_then(|template| self.adapter.foresee_child(job, &template)) {
                job["children"] = json!([child]);
            }
        }
        Ok(self.read(meta, job).map(|job| match owned.filter(|_| job.roles.is_empty()) {
            Some(workload) => job.with_roles_of(workload),
            None => job,
        }))
    }

    /// Makes a copy the owner of the larger slice that its manager has sent. Says whether there was one.
    pub(crate) async fn adopt_slice(&self, job: &Meta, own: &[Arc<Workload>]) -> Result<bool, ApiError> {
        let Some(base) = own.iter().find(|it| is_copy(job) && Some(&*it.metadata.name) == prebuilt_name(job)) else {
            return Ok(false);
        };
        let slices = self.jobs.stores.members.slices_of(&base.pods_key());
        let is_sent = |it: &&Arc<Workload>| it.metadata.owner_references.is_empty() && it.replaces(base);
        let Some(workload) = slices.iter().find(is_sent) else { return Ok(false) };
        let request = self.jobs.workloads.request(self.adapter.kind(), job, Vec::new(), "");
        let step = Lifecycle { workload, pods: LivePods::None, now: Timestamp::now() }.adopt(&request);
        self.jobs.apply(step, None).await.map(|_| true)
    }
}
