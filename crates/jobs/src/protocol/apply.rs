//! Carries out the steps that touch only the Workload.

use berth_api::{
    Kind, Meta,
    kueue::{
        Workload,
        names::{RESOURCE_IN_USE, condition},
    },
};
use berth_runtime::{ApiError, Change, Event, Outcome, Priority};
use jiff::Timestamp;
use serde_json::json;

use super::{Request, WorkloadStep};
use crate::{Jobs, write_reclaimable, write_status};

impl Jobs {
    /// `job` is whom Events go to, if it still exists.
    pub(crate) async fn apply(
        &self,
        step: WorkloadStep,
        job: Option<(&Kind, &Meta, &Request)>,
        workload: Option<&Workload>,
    ) -> Outcome {
        let (writer, workloads) = (&self.context.writer, &self.stores.workloads);
        let tell =
            |event: Event| job.into_iter().for_each(|(kind, job, _)| self.context.recorder.record(kind, job, &event));
        match (step, workload.map(|workload| &workload.metadata)) {
            (WorkloadStep::Rest(until), _) => return Ok(until),
            (WorkloadStep::Blocked(event), _) => tell(event),
            (WorkloadStep::Create, _) => {
                if let Some((kind, job, request)) = job {
                    self.create(kind, job, request).await?;
                }
            }
            (WorkloadStep::Status(wanted, priority), _) => {
                write_status(writer, workloads, &wanted, priority).await?;
                if let Some(finished) = wanted.status.conditions.if_true(condition::FINISHED) {
                    let note = format!("Workload {}: {}. {}", wanted.metadata.name, finished.reason, finished.message);
                    tell(Event::normal("FinishedWorkload", note.trim_end()));
                }
            }
            (WorkloadStep::Update(patch), Some(seen)) => {
                writer.send(workloads, Change::merge(seen, patch), Priority::Routine).await?;
                tell(Event::normal("UpdatedWorkload", format!("Updated Workload {}", seen.name)));
            }
            (WorkloadStep::Reclaim(pods), Some(seen)) => write_reclaimable(writer, workloads, seen, &pods).await?,
            (WorkloadStep::DropFinalizer, Some(seen)) => {
                // Quota that a deleted Workload holds comes free with this write.
                let priority = if seen.is_deleting() { Priority::Urgent } else { Priority::Routine };
                writer.send(workloads, Change::remove_finalizer(seen, RESOURCE_IN_USE), priority).await?;
            }
            (WorkloadStep::Delete { why }, Some(seen)) => {
                writer.send(workloads, Change::delete(seen), Priority::Urgent).await?;
                tell(Event::normal("DeletedWorkload", format!("Deleted Workload {}. {why}", seen.name)));
            }
            (_, None) => {}
        }
        Ok(None)
    }

    async fn create(&self, kind: &Kind, job: &Meta, request: &Request) -> Result<(), ApiError> {
        let tell = |event: &Event| self.context.recorder.record(kind, job, event);
        let change =
            Change::create(request.metadata.key(), json!({"metadata": request.metadata, "spec": request.spec}));
        if let Err(error) = self.context.writer.send(&self.stores.workloads, change, Priority::Routine).await {
            if error.is_lasting() {
                tell(&Event::warning("ErrWorkloadCompose", error.to_string()));
            }
            return Err(error);
        }
        tell(&Event::normal("CreatedWorkload", format!("Created Workload {}", request.metadata.name)));
        let latency = Timestamp::now().duration_since(job.created()).as_secs_f64().max(0.0);
        let labels = [("job_kind", &*kind.name), ("replica_role", self.context.role().as_str())];
        self.creation_latency.observe(&labels, latency);
        self.advise(job, &request.spec.pod_sets).await?.iter().for_each(tell);
        Ok(())
    }
}
