//! Carries a changed WorkloadPriorityClass value to the Workloads that refer to it.

use std::sync::Arc;

use berth_api::Key;
use berth_runtime::{Change, Controller, Outcome, Priority, RateLimit};
use serde_json::json;

use crate::queueing::Queueing;

/// It wakes for the class alone, so a priority that was edited on one Workload stays until the class changes.
pub(crate) fn start(this: &Arc<Queueing>) {
    Controller::new(&this.context, "priority-class", RateLimit::workers(1))
        .of(&this.stores.workload_classes)
        .run(this.clone(), reconcile);
}

async fn reconcile(this: Arc<Queueing>, key: Key) -> Outcome {
    let Some(class) = this.stores.workload_classes.get(&key) else { return Ok(None) };
    let (workloads, mut outcome) = (&this.stores.workloads, Ok(None));
    for key in this.indexes.workloads_by_priority_class.keys(&class.metadata.name) {
        if let Some(workload) = workloads.get(&key).filter(|workload| workload.priority() != class.value) {
            let change = Change::merge(&workload.metadata, json!({"spec": {"priority": class.value}}));
            if let Err(error) = this.context.writer.send(workloads, change, Priority::Routine).await {
                outcome = Err(error);
            }
        }
    }
    outcome
}
