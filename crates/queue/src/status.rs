//! The status of ClusterQueues, LocalQueues and Cohorts. Under load each is written at most once a second.

use std::{sync::Arc, time::Duration};

use berth_api::{
    Amount, Key, Quantity,
    kueue::{
        ClusterQueue, ClusterQueueStatus, CohortStatus, Consumption, FairSharingStatus, FlavorUsage, InactiveReason,
        LocalQueue, LocalQueueStatus, LocalSharingStatus, QueueStatus, ResourceUsage, StopPolicy, names::condition,
    },
};
use berth_quota::{Counts, LocalQueueReport, QueueReport, QuotaRow};
use berth_runtime::{Change, Controller, Outcome, Priority, RateLimit, Store, SubQueue, Watched, WorkQueue};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Serialize;
use serde_json::json;

use crate::{finalizers, queueing::Queueing};

#[derive(Clone)]
pub(crate) struct StatusQueues {
    cluster_queues: WorkQueue,
    local_queues: WorkQueue,
    cohorts: WorkQueue,
}

pub(crate) fn start(this: &Arc<Queueing>) -> StatusQueues {
    // One write at a time, so these slow down with a busy API server and leave it to the Workloads.
    let limit = RateLimit {
        sub_queue: SubQueue::Batch { interval: Duration::from_secs(1), size: 250 },
        ..RateLimit::workers(1)
    };
    let controller = |name| Controller::new(&this.context, name, limit);
    let (stores, for_workloads, for_queues) = (&this.stores, this.clone(), this.clone());

    // Their own changes go through the batch too, or each status write would wake the next.
    let cluster_queues = controller("cluster-queue")
        .related(&stores.cluster_queues, |queue| [queue.metadata.key()])
        .related(&stores.local_queues, |queue| [Key::cluster(&queue.spec.cluster_queue)])
        .related(&stores.workloads, move |workload| {
            for_workloads.cluster_queue_of(workload).map(|name| Key::cluster(&name))
        });
    let local_queues = controller("local-queue")
        .related(&stores.local_queues, |queue| [queue.metadata.key()])
        .related(&stores.workloads, |workload| [workload.local_queue()]);
    let cohorts = controller("cohort")
        .related(&this.cohorts, |cohort| [cohort.metadata.key()])
        .related(&stores.cluster_queues, move |queue| {
            for_queues.cohorts_above(queue).into_iter().map(|name| Key::cluster(&name))
        });

    let queues = StatusQueues {
        cluster_queues: cluster_queues.queue(),
        local_queues: local_queues.queue(),
        cohorts: cohorts.queue(),
    };
    cluster_queues.run(this.clone(), reconcile_cluster_queue);
    local_queues.run(this.clone(), reconcile_local_queue);
    cohorts.run(this.clone(), reconcile_cohort);
    queues
}

impl StatusQueues {
    pub(crate) fn refresh(&self, local_queue: &Key, cluster_queue: &str) {
        self.local_queues.add_for_child(local_queue.clone());
        self.cluster_queues.add_for_child(Key::cluster(cluster_queue));
    }

    pub(crate) fn refresh_all(&self, this: &Queueing) {
        fn add_all<K: Watched>(queue: &WorkQueue, store: &Store<K>) {
            store.all().iter().for_each(|object| queue.add_for_child(object.meta().key()));
        }
        add_all(&self.cluster_queues, &this.stores.cluster_queues);
        add_all(&self.local_queues, &this.stores.local_queues);
        add_all(&self.cohorts, &this.cohorts);
    }
}

impl Queueing {
    async fn update_status<K: Watched, S: PartialEq + Serialize>(
        &self,
        store: &Store<K>,
        object: &K,
        old: &S,
        new: &S,
    ) -> Outcome {
        if old != new
            && let Some(change) = Change::edit(object.meta(), &json!({"status": old}), &json!({"status": new}))
        {
            self.context.writer.send(store, change.to_status(), Priority::Routine).await?;
        }
        Ok(None)
    }
}

async fn reconcile_cluster_queue(this: Arc<Queueing>, key: Key) -> Outcome {
    let store = &this.stores.cluster_queues;
    let queue = store.get(&key);
    let report = this.scheduler.query(move |scheduler| scheduler.cluster_queue(key.name())).await;
    let Some((queue, report)) = queue.zip(report) else { return Ok(None) };
    // Only once the scheduler knows of the deletion is it sure to admit nothing more.
    let in_use = report.counts.reserving > 0 || report.inactive != Some(InactiveReason::Terminating);
    if let Some(change) = finalizers::plan(&queue.metadata, in_use) {
        return this.context.writer.send(store, change, Priority::Routine).await.map(|_| None);
    }
    this.update_status(store, &queue, &queue.status, &cluster_queue_status(&queue, &report, Timestamp::now())).await
}

async fn reconcile_local_queue(this: Arc<Queueing>, key: Key) -> Outcome {
    let Some(queue) = this.stores.local_queues.get(&key) else { return Ok(None) };
    let Some(report) = this.scheduler.query(move |scheduler| scheduler.local_queue(&key)).await else {
        return Ok(None);
    };
    let status = local_queue_status(&queue, &report, Timestamp::now());
    this.update_status(&this.stores.local_queues, &queue, &queue.status, &status).await
}

async fn reconcile_cohort(this: Arc<Queueing>, key: Key) -> Outcome {
    let Some(cohort) = this.cohorts.get(&key) else { return Ok(None) };
    let share = this.scheduler.query(move |scheduler| scheduler.cohort_share(key.name())).await;
    let status = CohortStatus { fair_sharing: share.map(fair_sharing_status) };
    this.update_status(&this.cohorts, &cohort, &cohort.status, &status).await
}

#[expect(clippy::cast_possible_truncation, reason = "the cast saturates, as a borrower of weight 0 needs")]
fn fair_sharing_status(share: f64) -> FairSharingStatus {
    FairSharingStatus { weighted_share: share.ceil() as i64 }
}

fn cluster_queue_status(queue: &ClusterQueue, report: &QueueReport, now: Timestamp) -> ClusterQueueStatus {
    let in_cohort = queue.spec.cohort_name.is_some();
    let borrowed = |row: &QuotaRow, total: Amount| Some(if in_cohort { (total - row.nominal).max(0) } else { 0 });
    let mut status = queue_status(&queue.status, report.counts, &report.rows, borrowed);
    status.fair_sharing = report.share.map(fair_sharing_status);
    let (reason, message) = report
        .inactive
        .as_ref()
        .map_or(("Ready", "It admits Workloads".into()), |why| (why.condition_reason(), why.to_string()));
    status.conditions.set(&queue.metadata, condition::ACTIVE, report.inactive.is_none(), reason, &message, now);
    status
}

#[expect(clippy::cast_possible_truncation, reason = "the casts saturate, and the figures are for display")]
fn local_queue_status(queue: &LocalQueue, report: &LocalQueueReport, now: Timestamp) -> LocalQueueStatus {
    let mut status = queue_status(&queue.status, report.counts, &report.rows, |_, _| None);
    status.fair_sharing = report.consumed.as_ref().map(|(consumed, sampled_at)| {
        let quantity =
            |(name, units): (&String, &f64)| (name.clone(), Quantity::from_millis((units * 1000.0).round() as Amount));
        let last_update = Time(Timestamp::from_second(sampled_at.as_second()).unwrap_or(*sampled_at));
        let consumption = Consumption { consumed_resources: consumed.iter().map(quantity).collect(), last_update };
        LocalSharingStatus { weighted_share: 0, admission_fair_sharing_status: Some(consumption) }
    });
    let name = &queue.spec.cluster_queue;
    let (reason, message) = match &report.cluster_queue {
        _ if queue.spec.stop_policy != StopPolicy::None => ("Stopped", "It is stopped".to_owned()),
        None => ("ClusterQueueDoesNotExist", format!("ClusterQueue {name} does not exist")),
        Some(Err(why)) => ("ClusterQueueIsInactive", format!("ClusterQueue {name} is inactive. {why}")),
        Some(Ok(())) => ("Ready", format!("It takes Workloads to ClusterQueue {name}")),
    };
    status.conditions.set(&queue.metadata, condition::ACTIVE, reason == "Ready", reason, &message, now);
    status
}

fn queue_status<S: Default>(
    old: &QueueStatus<S>,
    counts: Counts,
    rows: &[QuotaRow],
    borrowed: impl Fn(&QuotaRow, Amount) -> Option<Amount>,
) -> QueueStatus<S> {
    let by_flavor = |total: fn(&QuotaRow) -> Amount| {
        let resource = |row: &QuotaRow| {
            let quantity = |amount| Quantity::of(&row.resource, amount);
            ResourceUsage {
                name: row.resource.clone(),
                total: Some(quantity(total(row))),
                borrowed: borrowed(row, total(row)).map(quantity),
            }
        };
        let flavor = |rows: &[QuotaRow]| FlavorUsage {
            name: rows[0].flavor.clone(),
            resources: rows.iter().map(resource).collect(),
        };
        rows.chunk_by(|a, b| a.flavor == b.flavor).map(flavor).collect()
    };
    QueueStatus {
        conditions: old.conditions.clone(),
        pending_workloads: (counts.active + counts.inadmissible).try_into().ok(),
        reserving_workloads: Some(counts.reserving),
        admitted_workloads: Some(counts.admitted),
        flavors_reservation: by_flavor(|row| row.reserved),
        flavors_usage: by_flavor(|row| row.used),
        fair_sharing: None,
    }
}
