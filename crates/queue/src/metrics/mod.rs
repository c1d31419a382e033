//! Metrics under Kueue's names and labels, so that its dashboards and alerts keep working.

mod gauges;
mod milestones;
mod totals;

use std::sync::Arc;

pub(crate) use self::totals::Totals;
use crate::Queueing;

pub(crate) fn start(this: &Arc<Queueing>) {
    let [scraped, for_workloads, for_cluster_queues, for_local_queues] = [(); 4].map(|()| this.clone());
    this.context.metrics.gauges(move |gauges| gauges::report(&scraped, gauges));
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
