//! When and how the status is written.

use berth_api::{FlyteWorkflow, Key, Meta, kinds};
use berth_flyte::{
    names::{FINALIZER, PARENT, label},
    status::{Failure, NodePhase, Nodes, Phase, Status},
};
use berth_runtime::{ApiError, Change, Event, Priority};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    controller::Workflows,
    metadata::{COMPLETED_TIME, foreign_finalizers},
    plan::abandon,
    state::WorkflowState,
};

const TOO_LARGE: &str = "WorkflowTooLarge";

/// How long a change may stay unwritten, so that those that follow it share the write. No work waits for it.
pub(crate) fn write_delay(stored: &Status, working: &Status) -> SignedDuration {
    fn summarize(nodes: &Nodes, into: &mut Vec<(NodePhase, u32, usize)>) {
        for status in nodes.values() {
            into.push((status.phase, status.run(), status.message.len()));
            if status.array_node_status.is_none() {
                summarize(&status.sub_node_status, into);
            }
        }
    }
    let [before, after] = [stored, working].map(|status| {
        let mut nodes = Vec::new();
        summarize(&status.node_status, &mut nodes);
        nodes
    });
    let is_under_way = matches!(working.phase, Phase::Running | Phase::Succeeding);
    if (working.phase != stored.phase && !is_under_way) || working.failed_attempts != stored.failed_attempts {
        SignedDuration::ZERO
    } else if before == after && working.phase == stored.phase {
        // Only a map's items have moved on.
        SignedDuration::from_secs(5)
    } else if after.len() > 100 {
        SignedDuration::from_secs(2)
    } else {
        SignedDuration::from_millis(500)
    }
}

/// The API server has a limit of its own. It passes on etcd's two as internal errors that only their text tells apart.
fn is_too_large(error: &ApiError) -> bool {
    let signs = ["request is too large", "larger than max"];
    match error {
        ApiError::Unanswered { cause, .. } => signs.iter().any(|sign| cause.contains(sign)),
        _ => error.code() == Some(413),
    }
}

/// `completes` hands the workflow over to the history, which takes the finalizer off.
fn metadata(meta: &Meta, status: &Status, completes: bool, now: Timestamp) -> Value {
    // The list of field owners would be as large as the status, and is not kept up once it is empty.
    let mut metadata = json!({"managedFields": [{}]});
    if completes {
        let hour = status.stopped_at.unwrap_or(now).strftime(COMPLETED_TIME).to_string();
        metadata["labels"] = json!({label::TERMINATION_STATUS: label::TERMINATED, label::COMPLETED_TIME: hour});
    }
    if !meta.is_deleting() {
        metadata["finalizers"] = foreign_finalizers(meta).into_iter().chain([FINALIZER]).collect();
    }
    metadata
}

impl Workflows {
    /// Writes the working status. Returns whether that is now the stored one.
    pub(crate) async fn persist(
        &self,
        object: &FlyteWorkflow,
        state: &mut WorkflowState,
        completes: bool,
    ) -> Result<bool, ApiError> {
        let (meta, now) = (&object.metadata, Timestamp::now());
        if completes {
            self.notifier.record_end(meta, &state.working).await?;
        }
        state.working.last_updated_at = Some(now);
        let before = json!({"status": object.status.to_value()});
        let mut after = json!({"metadata": metadata(meta, &state.working, completes, now), "status": state.working});
        if state.drops_definition {
            for field in ["spec", "tasks", "subWorkflows", "inputs"] {
                after[field] = Value::Null;
            }
        }
        let Some(change) = Change::edit(meta, &before, &after) else { return Ok(true) };
        match self.context.writer.send(&self.objects, change, Priority::Routine).await {
            Ok(written) => {
                self.unsaved.note_status_write();
                if state.working.phase.is_terminal() && !state.stored.phase.is_terminal() {
                    self.record_completion(meta, &state.working);
                }
                state.note_written(written.as_deref());
                Ok(true)
            }
            Err(error) if is_too_large(&error) && !state.drops_definition => {
                // If not even the bare error fits, the definition makes room for it.
                state.drops_definition = state.working.node_status.is_empty() && state.working.berth.abandoned;
                (state.working.node_status, state.working.berth.outputs) = Default::default();
                state.discard_pending_events();
                let failure = Failure::system(TOO_LARGE, format!("the workflow no longer fits in one object: {error}"));
                abandon(&mut state.working, failure, now);
                Ok(false)
            }
            Err(error) => {
                state.failed_write_version = Some(meta.version());
                Err(error)
            }
        }
    }

    fn record_completion(&self, meta: &Meta, status: &Status) {
        let phase = status.phase.to_string();
        if let Some((admin, parent)) = self.admin.as_ref().zip(meta.annotation(PARENT)) {
            admin.wake_parent(Key::new(&meta.namespace, parent), &meta.name);
        }
        self.metrics.completed.inc(&[("phase", &phase)]);
        let event = match status.phase {
            Phase::Failed => Event::warning(phase, &status.message),
            Phase::Aborted => Event::normal(phase, &status.message),
            _ => Event::normal(phase, "The workflow has succeeded"),
        };
        self.context.recorder.record(&kinds::FLYTE_WORKFLOW, meta, &event);
    }
}
