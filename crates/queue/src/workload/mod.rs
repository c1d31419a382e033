//! The life of a Workload, apart from the scheduler's decisions and its job's side of things.

mod plan;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use berth_api::{
    Key, kinds,
    kueue::{ClusterQueue, Workload, WorkloadStatus, names::RESOURCE_IN_USE},
    pod::Pod,
};
use berth_quota::Decision;
use berth_runtime::{Change, Controller, Event, Outcome, Priority, RateLimit, WorkQueue};
use berth_workload::{LivePods, write_status};
use jiff::Timestamp;

pub(crate) use self::plan::sync_pods_ready;
use self::plan::{Observed, Step, plan};
use crate::queueing::Queueing;

pub(crate) fn start(this: &Arc<Queueing>) -> WorkQueue {
    let (stores, workloads, by_queue) = (&this.stores, this.indexes.workloads_by_local_queue.clone(), this.clone());
    let bearing = |queue: &ClusterQueue| {
        (queue.spec.stop_policy, queue.spec.check_rules().to_vec(), queue.metadata.is_deleting())
    };
    let controller = Controller::new(&this.context, "workload", RateLimit::workers(8))
        .related(&stores.workloads, |workload| (!awaits_first_decision(workload)).then(|| workload.metadata.key()))
        .related_when(&stores.cluster_queues, bearing, move |queue| by_queue.workloads_of(&queue.metadata.name))
        .related_when(
            &stores.local_queues,
            |queue| queue.spec.clone(),
            move |queue| workloads.keys(queue.metadata.key()),
        )
        .related_when(&stores.pods, |pod| (pod.has_ended(), pod.metadata.is_deleting()), Pod::workload);
    let queue = controller.queue();
    controller.run(this.clone(), reconcile);
    queue
}

/// The scheduler's cycle wakes this loop for such a Workload if it has to wait.
fn awaits_first_decision(workload: &Workload) -> bool {
    workload.status == WorkloadStatus::default()
        && workload.spec.active
        && workload.gated_by().is_none()
        && !workload.metadata.is_deleting()
}

async fn reconcile(this: Arc<Queueing>, key: Key) -> Outcome {
    let (stores, now) = (&this.stores, Timestamp::now());
    let Some(workload) = stores.workloads.get(&key) else { return Ok(None) };
    let (seen, is_pending) = (workload.clone(), !workload.holds_quota() && !workload.is_finished());
    let decided =
        this.scheduler.query(move |it| Some((it.decision(&seen.metadata)?, it.requests(&seen.metadata.key()))));
    let waiting = match if is_pending { decided.await } else { None } {
        Some((Decision::Wait(reason), requests)) => Some((reason, requests)),
        // A write now would only make that more urgent one fail, and that one wakes us again.
        Some((Decision::Admit(_) | Decision::Nominate(_), _)) => return Ok(None),
        _ => None,
    };
    let local_queue = stores.local_queues.get(&workload.local_queue());
    let cluster_queue = this.cluster_queue_of(&workload).and_then(|name| stores.cluster_queues.named(&name));
    let is_ownerless = workload.metadata.owner_references.is_empty();
    let seen = Observed {
        workload: &workload,
        local_queue: local_queue.as_deref(),
        cluster_queue: cluster_queue.as_deref(),
        waiting,
        leading_since: *this.leading_since.get_or_init(|| now),
        pods: if is_ownerless { stores.live_pods(&key, now) } else { LivePods::None },
    };

    let (writer, meta) = (&this.context.writer, &workload.metadata);
    let (change, event) = match plan(&seen, &this.config, now) {
        Step::Requeue(until) => return Ok(until),
        Step::Status(wanted, event) => {
            let priority = if workload.holds_quota() { Priority::Urgent } else { Priority::Routine };
            write_status(writer, &stores.workloads, &wanted, priority).await?;
            (None, event)
        }
        Step::Patch(patch) => (Some(Change::merge(meta, patch)), None),
        Step::DropFinalizer => (Some(Change::remove_finalizer(meta, RESOURCE_IN_USE)), None),
        Step::Delete => {
            (Some(Change::delete(meta)), Some(Event::normal("Deleted", "It has been kept for its retention time")))
        }
    };
    if let Some(change) = change {
        writer.send(&stores.workloads, change, Priority::Routine).await?;
    }
    if let Some(event) = event {
        this.context.recorder.record(&kinds::WORKLOAD, meta, &event);
    }
    Ok(None)
}
