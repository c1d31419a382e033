//! Metrics under Kueue's names and labels, so that its dashboards and alerts keep working, and a few of Berth's own.

mod capacity;
mod census;
mod gauges;
mod meter;
mod milestones;
mod outlook;
mod totals;

use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use self::totals::Totals;
use self::{census::Census, gauges::Snapshot};
use crate::queueing::Queueing;

pub(crate) fn start(this: &Arc<Queueing>) {
    let [scraped, for_workloads, for_cluster_queues, for_local_queues] = [(); 4].map(|()| this.clone());
    let census = Arc::new(Mutex::new(Census::default()));
    let counted = census.clone();
    this.stores.workloads.on_change(move |old, new| counted.lock().change(old, new));
    let latest = Mutex::new(Snapshot::default());
    this.context.metrics.gauges(move |gauges| {
        let mut snapshot = latest.lock();
        // If the scheduler is slow to answer, old figures serve better than none.
        if let Some(fresh) = scraped.scheduler.query_blocking(Snapshot::of) {
            *snapshot = fresh;
        }
        let tallies = census.lock().tallies(|key| scraped.stores.local_queues.get(key));
        gauges::report(&scraped, &snapshot, &tallies, gauges);
    });
    meter::start(this);
    this.stores.workloads.on_change(move |old, new| {
        if let Some((old, new)) = old.zip(new).filter(|(old, new)| old.metadata.uid == new.metadata.uid)
            && for_workloads.context.is_leading()
        {
            milestones::record(&for_workloads, old, new);
        }
    });
    this.stores.cluster_queues.on_change(move |old, new| {
        if let (Some(queue), None) = (old, new) {
            for_cluster_queues.totals.forget_cluster_queue(&queue.metadata.name);
        }
    });
    this.stores.local_queues.on_change(move |old, new| {
        if let (Some(queue), None) = (old, new) {
            for_local_queues.totals.forget_local_queue(&queue.metadata.key());
        }
    });
}

#[cfg(test)]
mod tests {
    use berth_api::kueue::Workload;
    use jiff::Timestamp;
    use serde_json::{Value, json};

    /// Made at second 0. Each condition is its type, status, reason and second.
    pub(super) fn workload(conditions: &[(&str, bool, &str, i64)]) -> Workload {
        let condition = |&(r#type, holds, reason, second): &(&str, bool, &str, i64)| {
            let (status, time) = (if holds { "True" } else { "False" }, Timestamp::from_second(second).unwrap());
            json!({"type": r#type, "status": status, "reason": reason, "message": "", "lastTransitionTime": time})
        };
        let workload = json!({
            "metadata": {"namespace": "team", "creationTimestamp": Timestamp::UNIX_EPOCH},
            "spec": {"queueName": "None"},
            "status": {"admission": {"clusterQueue": "shared"}, "conditions": conditions.iter().map(condition).collect::<Value>()},
        });
        berth_api::decode(&workload.to_string()).unwrap()
    }
}
