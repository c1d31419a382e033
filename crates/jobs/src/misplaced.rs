//! Has a pod made again once its place has moved to another node, since a pod's node selector cannot change.

use berth_api::{
    kinds,
    pod::{Pod, names},
};
use berth_runtime::{ApiError, Change, Event, Priority};
use serde_json::json;

use crate::state::Jobs;

/// A Job counts a pod that is deleted with this as failed. Its own controller takes it off first too, when it suspends.
const JOB_TRACKING: &str = "batch.kubernetes.io/job-tracking";

const WHY: &str = "Its Workload no longer has a place for it on its node";

impl Jobs {
    pub(crate) async fn replace_pod(&self, pod: &Pod) -> Result<(), ApiError> {
        let meta = &pod.metadata;
        let write = |change| self.write_pod(meta, Some(change), Priority::Urgent);
        let event = match meta.controller() {
            None => {
                Event::warning("Misplaced", format!("{WHY}. Nothing would replace it, so delete it and create another"))
            }
            // A wrapper fails if one of its components is deleted, so it is asked to reset instead.
            Some(owner) if kinds::APP_WRAPPER.is(&owner.api_version, &owner.kind) => {
                if meta.annotations.contains_key(names::MISPLACED) {
                    return Ok(());
                }
                write(Change::merge(meta, json!({"metadata": {"annotations": {names::MISPLACED: "true"}}}))).await?;
                Event::normal("Misplaced", format!("{WHY}, so its AppWrapper is reset"))
            }
            Some(_) => {
                if meta.has_finalizer(JOB_TRACKING) {
                    write(Change::remove_finalizer(meta, JOB_TRACKING)).await?;
                }
                // No kubelet will report its end, and the next pod waits for that.
                let delete = if self.workloads.has_lost_node(pod) { Change::force_delete } else { Change::delete };
                write(delete(meta)).await?;
                Event::normal("Misplaced", format!("{WHY}, so it is deleted to be made again"))
            }
        };
        self.context.recorder.record(&kinds::POD, meta, &event);
        Ok(())
    }
}
