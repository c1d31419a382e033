//! When and how the status is written.

use berth_api::{Key, Meta, kinds};
use berth_flyte::{
    names::{FINALIZER, PARENT, label},
    status::{Failure, NodePhase, Nodes, Phase, Status},
};
use berth_runtime::{ApiError, Change, Event, Priority};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    FlyteWorkflow, Workflows,
    collector::{COMPLETED_TIME, foreign_finalizers},
    memo::Memo,
    plan::abandon,
};

const TOO_LARGE: &str = "WorkflowTooLarge";

/// How long a change may stay unwritten, so that those that follow it share the write. No work waits for it.
pub(crate) fn patience(stored: &Status, working: &Status) -> SignedDuration {
    fn outline(nodes: &Nodes, into: &mut Vec<(NodePhase, u32, usize)>) {
        for status in nodes.values() {
            into.push((status.phase, status.run(), status.message.len()));
            if status.array_node_status.is_none() {
                outline(&status.sub_node_status, into);
            }
        }
    }
    let [before, after] = [stored, working].map(|status| {
        let mut nodes = Vec::new();
        outline(&status.node_status, &mut nodes);
        nodes
    });
    let is_under_way = matches!(working.phase, Phase::Running | Phase::Succeeding);
    match () {
        () if (working.phase != stored.phase && !is_under_way) || working.failed_attempts != stored.failed_attempts => {
            SignedDuration::ZERO
        }
        // Only a map's items have moved on.
        () if before == after && working.phase == stored.phase => SignedDuration::from_secs(5),
        () if after.len() > 100 => SignedDuration::from_secs(2),
        () => SignedDuration::from_millis(500),
    }
}

/// The API server has a limit of its own, and passes on etcd's two as internal errors.
fn is_too_large(error: &ApiError) -> bool {
    let signs = ["request is too large", "larger than max"];
    error.code() == Some(413) || signs.iter().any(|sign| error.to_string().contains(sign))
}

/// `completes` takes the workflow out of the cache and lets it be deleted.
fn metadata(meta: &Meta, status: &Status, completes: bool, now: Timestamp) -> Value {
    // The list of field owners would be as large as the status, and is not kept up once it is empty.
    let mut metadata = json!({"managedFields": [{}]});
    let mut finalizers = foreign_finalizers(meta);
    if completes {
        let hour = status.stopped_at.unwrap_or(now).strftime(COMPLETED_TIME).to_string();
        metadata["labels"] = json!({label::TERMINATION_STATUS: label::TERMINATED, label::COMPLETED_TIME: hour});
    } else if meta.is_deleting() {
        return metadata;
    } else {
        finalizers.push(FINALIZER);
    }
    metadata["finalizers"] = json!(finalizers);
    metadata
}

impl Workflows {
    /// Writes the working status. Returns whether that is now the stored one.
    pub(crate) async fn persist(
        &self,
        object: &FlyteWorkflow,
        memo: &mut Memo,
        completes: bool,
    ) -> Result<bool, ApiError> {
        let (meta, now) = (&object.metadata, Timestamp::now());
        memo.working.last_updated_at = Some(now);
        let before = json!({"status": object.status.to_value()});
        let mut after = json!({"metadata": metadata(meta, &memo.working, completes, now), "status": memo.working});
        if memo.is_shedding {
            for field in ["spec", "tasks", "subWorkflows", "inputs"] {
                after[field] = Value::Null;
            }
        }
        let Some(change) = Change::edit(meta, &before, &after) else { return Ok(true) };
        match self.context.writer.send(&self.objects, change, Priority::Routine).await {
            Ok(written) => {
                if memo.working.phase.is_terminal() && !memo.stored.phase.is_terminal() {
                    self.announce(meta, &memo.working);
                }
                memo.note_written(written.as_deref());
                Ok(true)
            }
            Err(error) if is_too_large(&error) && !memo.is_shedding => {
                // If not even the bare verdict fits, the definition makes room for it.
                memo.is_shedding = memo.working.node_status.is_empty() && memo.working.berth.abandoned;
                (memo.working.node_status, memo.working.berth.outputs) = Default::default();
                memo.discard_unreported();
                let failure = Failure::system(TOO_LARGE, format!("the workflow no longer fits in one object: {error}"));
                abandon(&mut memo.working, failure, now);
                Ok(false)
            }
            Err(error) => {
                memo.doubted_version = Some(meta.version());
                Err(error)
            }
        }
    }

    fn announce(&self, meta: &Meta, status: &Status) {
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
