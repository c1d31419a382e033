//! The waiting Workloads of one queue, in order, for the visibility API.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, OnceLock},
};

use berth_api::{
    Key, Meta,
    kueue::{Workload, visibility::PendingWorkload},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use tokio::{
    sync::Mutex,
    task::spawn_blocking,
    time::{Instant, sleep_until},
};

use crate::queueing::Queueing;

/// Each answer sorts a queue on the scheduler's thread. So answers take one part in this many of the time, at most.
const SHARE: u32 = 4;

/// Knows no queue until the controller has started.
#[derive(Default)]
pub struct Visibility {
    pub(crate) queueing: OnceLock<Arc<Queueing>>,
    next_answer: Arc<Mutex<Option<Instant>>>,
}

impl Visibility {
    /// `queue` is a LocalQueue if it has a namespace, and `page` counts within it. Nothing if it does not exist.
    pub async fn pending(&self, queue: Key, page: Range<usize>) -> Option<Vec<PendingWorkload>> {
        let this = self.queueing.get()?.clone();
        this.context.informers.loaded().await;
        let mut next_answer = self.next_answer.clone().lock_owned().await;
        sleep_until(next_answer.unwrap_or_else(Instant::now)).await;
        // In a task, since a caller that hangs up now must not skip the rest that is due.
        let answering = tokio::spawn(async move {
            let began = Instant::now();
            let answer = answer(this, queue, page).await;
            *next_answer = Some(began + began.elapsed() * SHARE);
            answer
        });
        answering.await.ok()?
    }
}

async fn answer(this: Arc<Queueing>, queue: Key, page: Range<usize>) -> Option<Vec<PendingWorkload>> {
    let cluster_queue = match queue.namespace() {
        "" => this.stores.cluster_queues.get(&queue)?.metadata.name.clone(),
        _ => this.stores.local_queues.get(&queue)?.spec.cluster_queue.clone(),
    };
    let waiting = this.scheduler.query(move |scheduler| Some(scheduler.waiting_in(&cluster_queue))).await?;
    let describe = move || {
        let positions = positions(&waiting, &queue).skip(page.start).take(page.len());
        positions.filter_map(|(key, positions)| Some(item(&*this.stores.workloads.get(key)?, positions))).collect()
    };
    spawn_blocking(describe).await.ok()
}

/// Those of `queue`, each with its position in the ClusterQueue and in its LocalQueue.
fn positions<'a>(waiting: &'a [(Key, Key)], queue: &Key) -> impl Iterator<Item = (&'a Key, (usize, usize))> {
    let mut ahead = HashMap::new();
    let is_asked_for = move |local_queue: &Key| queue.namespace().is_empty() || local_queue == queue;
    waiting.iter().enumerate().filter(move |(_, (_, local))| is_asked_for(local)).map(move |(i, (key, local))| {
        (key, (i, *ahead.entry(local).and_modify(|position| *position += 1).or_insert(0)))
    })
}

fn item(workload: &Workload, (position_in_cluster_queue, position_in_local_queue): (usize, usize)) -> PendingWorkload {
    let Meta { name, namespace, creation_timestamp, owner_references, .. } = workload.metadata.clone();
    let bare = |owner| OwnerReference { controller: None, block_owner_deletion: None, ..owner };
    let owner_references = owner_references.into_iter().map(bare).collect();
    PendingWorkload {
        metadata: Meta { name, namespace, creation_timestamp, owner_references, ..Meta::default() },
        priority: workload.priority(),
        local_queue_name: workload.spec.queue_name.clone(),
        position_in_cluster_queue,
        position_in_local_queue,
    }
}
