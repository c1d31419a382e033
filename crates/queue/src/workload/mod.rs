//! The life of a Workload, apart from the scheduler's decisions and its job's side of things.

mod plan;
#[cfg(test)]
mod tests;
mod unschedulable;

use std::{collections::HashMap, sync::Arc};

use berth_api::{
    Key, kinds,
    kueue::{ClusterQueue, Workload, WorkloadStatus, names::RESOURCE_IN_USE},
    pod::Pod,
};
use berth_quota::Decision;
use berth_runtime::{Change, Controller, Event, Indexer, Outcome, PodDetail, Priority, RateLimit, WorkQueue};
use berth_workload::{LivePods, write_status};
use jiff::Timestamp;
use parking_lot::Mutex;

pub(crate) use self::plan::sync_pods_ready;
use self::{
    plan::{Observed, Step, plan},
    unschedulable::{Unschedulable, UnschedulablePod, is_unschedulable},
};
use crate::queueing::Queueing;

/// Both are by Workload.
struct UnschedulablePods {
    now: Indexer<Pod>,
    at_last_look: Mutex<HashMap<Key, Vec<UnschedulablePod>>>,
}

pub(crate) fn start(this: &Arc<Queueing>) -> WorkQueue {
    let (stores, workloads, by_queue) = (&this.stores, this.indexes.workloads_by_local_queue.clone(), this.clone());
    let bearing = |queue: &ClusterQueue| {
        (queue.spec.stop_policy, queue.spec.check_rules().to_vec(), queue.metadata.is_deleting())
    };
    let members = stores.members.clone();
    let controller = Controller::new(&this.context, "workload", RateLimit::workers(8))
        .related(&stores.workloads, |workload| workload.base_key().filter(|_| workload.is_admitted()))
        .related(&stores.workloads, |workload| (!awaits_first_decision(workload)).then(|| workload.metadata.key()))
        .related_when(&stores.cluster_queues, bearing, move |queue| by_queue.workloads_of(&queue.metadata.name))
        .related_when(
            &stores.local_queues,
            |queue| queue.spec.clone(),
            move |queue| workloads.keys(queue.metadata.key()),
        )
        .related_when(
            &stores.pods,
            |pod| (pod.has_ended(), pod.metadata.is_deleting(), is_unschedulable(pod)),
            move |pod| members.workload_of(pod),
        );
    let queue = controller.queue();
    let workload_of = |pod: &Pod| is_unschedulable(pod).then(|| pod.workload()).flatten();
    stores.pods.keep(move |pod| workload_of(pod).map_or(PodDetail::Nothing, |_| PodDetail::Size));
    let now = stores.pods.index("unschedulable", workload_of);
    let pods = Arc::new(UnschedulablePods { now, at_last_look: Mutex::default() });
    controller.run(this.clone(), move |this, key| reconcile(this, pods.clone(), key));
    queue
}

/// The scheduler's cycle wakes this loop for such a Workload if it has to wait.
fn awaits_first_decision(workload: &Workload) -> bool {
    workload.status == WorkloadStatus::default()
        && workload.spec.active
        && workload.gated_by().is_none()
        && !workload.metadata.is_deleting()
}

impl UnschedulablePods {
    async fn observe(
        &self,
        this: &Queueing,
        workload: &Workload,
        earlier: &[UnschedulablePod],
        now: Timestamp,
    ) -> Option<Unschedulable> {
        let key = workload.metadata.key();
        let pods = self.now.get(workload.pods_key()).into_iter().filter(|_| workload.is_admitted());
        let pods: Vec<_> = pods.filter_map(|pod| UnschedulablePod::of(&pod, workload, earlier, now)).collect();
        if !pods.is_empty() {
            self.at_last_look.lock().insert(key.clone(), pods.clone());
        } else if workload.status.unhealthy_nodes.is_empty() {
            return None;
        }
        let lacks_nodes =
            this.scheduler.query(move |it| it.decision_kind(&key).is_none().then(|| it.lacks_nodes(&key)));
        Some(Unschedulable { pods, lacks_nodes: lacks_nodes.await? })
    }
}

async fn reconcile(this: Arc<Queueing>, unschedulable: Arc<UnschedulablePods>, key: Key) -> Outcome {
    let (stores, now) = (&this.stores, Timestamp::now());
    let earlier = unschedulable.at_last_look.lock().remove(&key).unwrap_or_default();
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
    let slices = stores.members.slices_of(&key);
    let seen = Observed {
        workload: &workload,
        successor: slices.iter().map(Arc::as_ref).find(|other| other.is_admitted() && other.replaces(&workload)),
        local_queue: local_queue.as_deref(),
        cluster_queue: cluster_queue.as_deref(),
        waiting,
        leading_since: *this.leading_since.get_or_init(|| now),
        pods: if is_ownerless { stores.live_pods(&key, now) } else { LivePods::None },
        unschedulable: unschedulable.observe(&this, &workload, &earlier, now).await,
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
    match event {
        Some(event) if is_pending => this.context.recorder.record_routine(&kinds::WORKLOAD, meta, &event),
        Some(event) => this.context.recorder.record(&kinds::WORKLOAD, meta, &event),
        None => {}
    }
    Ok(None)
}
