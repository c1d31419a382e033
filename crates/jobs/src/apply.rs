//! Writes to Workloads and pods, with the Events that tell a job's owner of them.

use berth_api::{Kind, Meta, event::COMPOSE_FAILED, kinds, kueue::names::condition};
use berth_runtime::{ApiError, Change, Event, Outcome, Priority};
use berth_workload::Step;
use jiff::Timestamp;

use crate::state::Jobs;

impl Jobs {
    /// `job` is whom Events go to, if it still exists.
    pub(crate) async fn apply(&self, step: Step, job: Option<(&Kind, &Meta)>) -> Outcome {
        let (written, recorder) = (self.workloads.apply(&step).await, &self.context.recorder);
        if let Some((kind, job)) = job {
            match (&written, &step) {
                (Err(error), Step::Create(_)) => recorder.record_refusal(kind, job, COMPOSE_FAILED, error),
                (Ok(()), _) if let Some(event) = event(&step) => recorder.record(kind, job, &event),
                _ => {}
            }
            if let (Ok(()), Step::Create(workload)) = (&written, &step) {
                let latency = Timestamp::now().duration_since(job.created()).as_secs_f64().max(0.0);
                let labels = [("job_kind", &*kind.name), ("replica_role", self.context.role().as_str())];
                self.creation_latency.observe(&labels, latency);
                for advice in self.advise(job, &workload.spec.pod_sets).await? {
                    recorder.record(kind, job, &advice);
                }
            }
        }
        written.map(|()| if let Step::Wait(until) = step { until } else { None })
    }

    pub(crate) async fn write_pod(
        &self,
        pod: &Meta,
        change: Option<Change>,
        priority: Priority,
    ) -> Result<(), ApiError> {
        let Some(change) = change else { return Ok(()) };
        let written = self.workloads.write_pod(change, priority).await;
        written.inspect_err(|error| self.context.recorder.record_refusal(&kinds::POD, pod, "FailedUpdate", error))
    }
}

fn event(step: &Step) -> Option<Event> {
    let name = step.target().map_or("", |workload| &workload.name);
    Some(match step {
        Step::Blocked(event) => event.clone(),
        Step::Create(_) => Event::normal("CreatedWorkload", format!("Created Workload {name}")),
        Step::Update(..) => Event::normal("UpdatedWorkload", format!("Updated Workload {name}")),
        Step::SetStatus(wanted, _) => {
            let finished = wanted.status.conditions.if_true(condition::FINISHED)?;
            let note = format!("Workload {name}: {}. {}", finished.reason, finished.message);
            Event::normal("FinishedWorkload", note.trim_end())
        }
        Step::Delete(_, why) => Event::normal("DeletedWorkload", format!("Deleted Workload {name}. {why}")),
        Step::Discard(_) => {
            Event::normal("DeletedWorkload", format!("Deleted Workload {name}, which no longer matches the pods"))
        }
        Step::Wait(_) | Step::Reclaim(..) | Step::RemoveFinalizer(_) => return None,
    })
}
