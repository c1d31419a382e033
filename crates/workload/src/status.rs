//! Writing a Workload's status as the field manager that other controllers expect.

use berth_api::{
    Meta, Truth,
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
    let apply = |workload: &Workload| {
        let body = json!({"status": workload.admission_status()});
        writer.send(workloads, Change::apply(&wanted.metadata, manager::ADMISSION, body).to_status(), priority)
    };
    let applied = match (apply(wanted).await, workloads.get(&wanted.metadata.key())) {
        // Leaving out an entry of which another manager owns a part would leave that part behind, which is invalid.
        (Err(error), Some(seen)) if error.code() == Some(422) => {
            apply(&keeping_entries(wanted, &seen).ok_or(error)?).await
        }
        (result, _) => result,
    };
    let Some(stored) = applied? else { return Ok(()) };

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

/// `wanted` with the checks and conditions that it drops from `seen`, if there are any.
fn keeping_entries(wanted: &Workload, seen: &Workload) -> Option<Workload> {
    let mut kept = wanted.clone();
    let is_dropped = |name: &String| wanted.status.admission_checks.iter().all(|check| check.name != *name);
    kept.status
        .admission_checks
        .extend(seen.status.admission_checks.iter().filter(|check| is_dropped(&check.name)).cloned());
    for old in seen.status.conditions.iter().filter(|old| wanted.status.conditions.get(&old.r#type).is_none()) {
        kept.set_condition(&old.r#type, old.status == Truth::True, &old.reason, &old.message, old.since());
    }
    (kept != *wanted).then_some(kept)
}

/// Says how many pods of each set no longer need quota.
pub(crate) async fn write_reclaimable(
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
