//! Writing a Workload's status as the field manager that other controllers expect.

use berth_api::{
    Meta,
    kueue::{ReclaimablePods, Workload, WorkloadStatus, names::manager},
};
use berth_runtime::{ApiError, Change, Priority, Store, Writer};
use serde_json::json;

/// Stores `wanted`, an edited copy of a cached Workload, unless the Workload has changed since.
pub async fn write_status(
    writer: &Writer,
    workloads: &Store<Workload>,
    wanted: &Workload,
    priority: Priority,
) -> Result<(), ApiError> {
    let applied = wanted.admission_status();
    let change = Change::apply(&wanted.metadata, manager::ADMISSION, json!({"status": applied})).to_status();
    let Some(stored) = writer.send(workloads, change, priority).await? else { return Ok(()) };

    // An apply removes only what no other manager owns. What is left over is taken out by name.
    let mut conditions = stored.status.conditions.clone();
    conditions.retain(|condition| wanted.status.conditions.get(&condition.r#type).is_some());
    let cleaned = WorkloadStatus { conditions, ..wanted.status.clone() };
    if cleaned != stored.status
        && let Some(change) =
            Change::edit(&stored.metadata, &json!({"status": stored.status}), &json!({"status": cleaned}))
    {
        writer.send(workloads, change.to_status(), priority).await?;
    }
    Ok(())
}

/// Says how many pods of each set no longer need quota.
pub async fn write_reclaimable(
    writer: &Writer,
    workloads: &Store<Workload>,
    seen: &Meta,
    pods: &[ReclaimablePods],
) -> Result<(), ApiError> {
    let body = json!({"status": {"reclaimablePods": pods}});
    let change = Change::apply(seen, manager::RECLAIMABLE_PODS, body.clone()).to_status();
    let stored = writer.send(workloads, change, Priority::Urgent).await?;
    // An entry that another manager wrote outlives the apply.
    if let Some(stored) = stored.filter(|stored| stored.status.reclaimable_pods.len() > pods.len()) {
        writer.send(workloads, Change::merge(&stored.metadata, body).to_status(), Priority::Urgent).await?;
    }
    Ok(())
}
