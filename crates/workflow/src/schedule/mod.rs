//! Starts one run for each tick of a WorkflowSchedule.
//!
//! A tick is two writes: the run is created under a name that follows from the tick, and then the schedule's status
//! moves past it. Between the two the run is held: it neither starts nor loses its finalizer. So a manager that takes
//! over finds either the tick on record or its run still there.

mod plan;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use berth_api::{
    FlyteWorkflow, Key, Meta, kinds,
    workflow::{ScheduleStatus, WorkflowSchedule},
};
use berth_flyte::{names::label, schedule::SCHEDULE_LABEL};
use berth_runtime::{
    Change, Context, Controller, Counters, Event, Indexer, Outcome, Priority, RateLimit, Source, Store,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use self::plan::{Start, State, plan, unrecorded_tick};

/// As many as the writer has writes in flight, since many schedules share a minute.
const WORKERS: usize = 16;
const AFTER_REFUSAL: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Schedules {
    context: Context,
    pub(crate) store: Store<WorkflowSchedule>,
    workflows: Store<FlyteWorkflow>,
    pub(crate) runs: Indexer<FlyteWorkflow>,
    ticks: Counters,
}

fn schedule_of(run: &Meta) -> Option<Key> {
    let has_ended = run.label(label::TERMINATION_STATUS) == Some(label::TERMINATED);
    run.label(SCHEDULE_LABEL).filter(|_| !has_ended).map(|name| Key::new(&run.namespace, name))
}

impl Schedules {
    pub(crate) fn start(context: &Context, workflows: &Store<FlyteWorkflow>) -> Self {
        let schedules = Self {
            store: context.watch(Source::optional(kinds::WORKFLOW_SCHEDULE)),
            runs: workflows.index("schedule", |run| schedule_of(&run.metadata)),
            ticks: context.metrics.counters("berth_workflow_schedule_ticks", "What became of the ticks of schedules."),
            workflows: workflows.clone(),
            context: context.clone(),
        };
        Controller::new(context, "schedule", RateLimit::workers(WORKERS))
            .of(&schedules.store)
            .related_when(workflows, |run| schedule_of(&run.metadata), |run| schedule_of(&run.metadata))
            .run(Arc::new(schedules.clone()), |schedules, key| async move { schedules.reconcile(&key).await });
        schedules
    }

    /// Whether this run must wait for its schedule to record its tick.
    pub(crate) fn holds(&self, run: &Meta) -> bool {
        let schedule = schedule_of(run).and_then(|key| self.store.get(&key));
        schedule.is_some_and(|schedule| unrecorded_tick(&schedule, run, Timestamp::now()).is_some())
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(schedule) = self.store.get(key) else { return Ok(None) };
        let (meta, writer, now) = (&schedule.metadata, &self.context.writer, Timestamp::now());
        let runs = self.runs.get(key);
        let mut step = plan(&schedule, &runs.iter().map(|run| &run.metadata).collect::<Vec<_>>(), now);

        for run in &step.abort {
            writer.send(&self.workflows, Change::delete(run), Priority::Urgent).await?;
        }
        if let Some(Start { key, run, status }) = step.start.take() {
            match writer.send(&self.workflows, Change::create(key, run), Priority::Urgent).await {
                Err(error) if error.is_permanent() => {
                    self.ticks.inc(&[("result", "refused")]);
                    (step.state, step.wake) = (State::Refused(error.to_string()), now.checked_add(AFTER_REFUSAL).ok());
                }
                Err(error) if error.code() != Some(409) => return Err(error),
                // A run of this name is this tick's, whoever made it.
                _ => {
                    self.ticks.inc(&[("result", "started")]);
                    (step.wake, step.status) = (status.next_schedule_time, status);
                }
            }
        }

        let (state, mut status) = (step.state, step.status);
        let is_active = state == State::Scheduled;
        status.conditions.set(meta, ScheduleStatus::ACTIVE, is_active, state.reason(), state.message(), now);
        if let Some(change) = Change::edit(meta, &json!({"status": schedule.status}), &json!({"status": status})) {
            writer.send(&self.store, change.to_status(), Priority::Urgent).await?;
        }
        let warn =
            |reason, note| self.context.recorder.record(&kinds::WORKFLOW_SCHEDULE, meta, &Event::warning(reason, note));
        if let State::Invalid(cause) | State::Refused(cause) = &state {
            warn(state.reason(), cause.clone());
        }
        for skipped in step.skipped {
            self.ticks.inc(&[("result", "skipped")]);
            warn("Skipped", skipped.to_string());
        }
        Ok(step.wake)
    }
}
