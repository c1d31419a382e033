//! Writes the Workloads that an earlier leader may be admitting, so that those admissions fail if they arrive late.

use std::sync::Arc;

use berth_api::Key;
use berth_quota::Urgency;
use berth_runtime::{Change, Controller, Outcome, Priority, RateLimit, WorkQueue};
use jiff::Timestamp;
use serde_json::json;

use crate::queueing::Queueing;

/// Nothing reads it. A write must change something, or the Workload keeps its version.
const FENCED_AT: &str = "berth.dev/fenced-at";

pub(crate) fn start(this: &Arc<Queueing>) -> WorkQueue {
    let controller = Controller::new(&this.context, "fence", RateLimit::workers(8));
    let queue = controller.queue();
    controller.run(this.clone(), reconcile);
    queue
}

async fn reconcile(this: Arc<Queueing>, key: Key) -> Outcome {
    let Some(workload) = this.stores.workloads.get(&key) else { return Ok(None) };
    let seen = workload.clone();
    let priority = match this.scheduler.query(move |scheduler| scheduler.needs_fence(&seen.metadata)).await {
        Some(Urgency::BeforeAnyAdmission) => Priority::Urgent,
        Some(Urgency::Background) => Priority::Routine,
        None => return Ok(None),
    };
    let change = Change::merge(&workload.metadata, json!({"metadata": {"annotations": {FENCED_AT: Timestamp::now()}}}));
    let written = this.context.writer.send(&this.stores.workloads, change, priority).await;
    // A webhook that is down shows as a 500, so that counts too.
    if written.as_ref().is_err_and(|error| error.is_permanent() || error.code() == Some(500)) {
        this.scheduler.update(move |scheduler| scheduler.fence_refused(&key));
    }
    written.map(|_| None)
}
