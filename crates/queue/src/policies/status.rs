//! Keeps the `Active` condition current.

use std::sync::Arc;

use berth_api::{
    Conditions, Findings, Key, Meta,
    kueue::{ClusterQueue, names::condition::ACTIVE},
    policy::{QueuePolicy, Reservation, validation},
};
use berth_runtime::{ApiError, Change, Controller, Outcome, Priority, RateLimit, Store, Watched};
use jiff::Timestamp;
use serde_json::json;

use super::faults::{Cluster, Fault};
use crate::queueing::Queueing;

/// There are few of either kind, so whatever bears on one wakes them all.
pub(crate) fn start(this: &Arc<Queueing>) {
    let (stores, policies, reservations) = (&this.stores, &this.policies.store, &this.reservations);
    let covered = |queue: &ClusterQueue| {
        queue.spec.resource_groups.iter().flat_map(|group| group.covered_resources.clone()).collect::<Vec<_>>()
    };
    Controller::new(&this.context, "queue-policy", RateLimit::workers(1))
        .of(policies)
        .related_when(policies, |policy: &QueuePolicy| policy.spec.cluster_queues.clone(), all_of(policies))
        .related_when(&stores.cluster_queues, covered, all_of(policies))
        .related_when(&stores.workload_classes, |_| (), all_of(policies))
        .related_when(&stores.pod_classes, |_| (), all_of(policies))
        .run(this.clone(), reconcile_policy);
    Controller::new(&this.context, "reservation", RateLimit::workers(1))
        .of(reservations)
        .related_when(reservations, |reservation: &Reservation| reservation.spec.clone(), all_of(reservations))
        .related_when(&stores.cluster_queues, |_| (), all_of(reservations))
        .related_when(&this.nodes, |node| node.metadata.labels.clone(), all_of(reservations))
        .run(this.clone(), reconcile_reservation);
}

fn all_of<K: Watched, Changed>(store: &Store<K>) -> impl Fn(&Changed) -> Vec<Key> + use<K, Changed> {
    let store = store.clone();
    move |_| store.each().map(|object| object.meta().key()).collect()
}

/// The status, the reason and the message of the condition.
type Active = (bool, &'static str, String);

/// An object may have been stored before its webhook was registered.
fn inactive(invalid: &Findings, faults: &[Fault]) -> Option<Active> {
    if !invalid.errors.is_empty() {
        return Some((false, "Invalid", invalid.errors.join("; ")));
    }
    let messages: Vec<_> = faults.iter().map(|fault| format!("{}: {}", fault.field, fault.message)).collect();
    Some((false, faults.first()?.reason, messages.join("; ")))
}

async fn reconcile_policy(this: Arc<Queueing>, key: Key) -> Outcome {
    let Some(policy) = this.policies.store.get(&key) else { return Ok(None) };
    let active = inactive(&validation::queue_policy(&policy), &Cluster::for_policies(&this).policy_faults(&policy));
    let active = active.unwrap_or((true, "Ready", "All its rules hold".into()));
    write(&this, &this.policies.store, &policy.metadata, &policy.status.conditions, active).await?;
    Ok(None)
}

async fn reconcile_reservation(this: Arc<Queueing>, key: Key) -> Outcome {
    let Some(reservation) = this.reservations.get(&key) else { return Ok(None) };
    let (now, start, end) = (Timestamp::now(), reservation.spec.start.0, reservation.spec.end.0);
    let faults = if now < end { Cluster::for_reservations(&this).reservation_faults(&reservation) } else { Vec::new() };
    let active = inactive(&validation::reservation(&reservation), &faults).unwrap_or_else(|| match () {
        () if now < start => (true, "Scheduled", format!("It starts at {start}")),
        () if now < end => (true, "Started", format!("It ends at {end}")),
        () => (false, "Ended", format!("It ended at {end}")),
    });
    write(&this, &this.reservations, &reservation.metadata, &reservation.status.conditions, active).await?;
    Ok([start, end].into_iter().find(|time| now < *time))
}

/// It leaves the rest of the status to `accounting`.
async fn write<K: Watched>(
    this: &Queueing,
    store: &Store<K>,
    meta: &Meta,
    stored: &Conditions,
    (holds, reason, message): Active,
) -> Result<(), ApiError> {
    let mut conditions = stored.clone();
    conditions.set(meta, ACTIVE, holds, reason, &message, Timestamp::now());
    if conditions != *stored {
        let change = Change::merge(meta, json!({"status": {"conditions": conditions}})).to_status();
        this.context.writer.send(store, change, Priority::Routine).await?;
    }
    Ok(())
}
