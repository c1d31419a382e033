//! The way to the scheduler, which has a thread of its own.

use std::{
    collections::BTreeMap,
    sync::{Arc, mpsc},
};

use berth_api::Key;
use berth_quota::{CohortReport, LocalQueueReport, QueueReport, Scheduler};
use parking_lot::RwLock;
use tokio::sync::oneshot;

pub(crate) struct SchedulerHandle {
    inbox: mpsc::Sender<Message>,
    snapshot: RwLock<Arc<Snapshot>>,
}

pub(crate) enum Message {
    Update(Box<dyn FnOnce(&mut Scheduler) + Send>),
    Query(Query),
    /// This replica leads, and has sent all that is stored.
    Lead,
}

pub(crate) type Query = Box<dyn FnOnce(&Scheduler) + Send>;

/// The scheduler's reports, for those that must never wait for it.
#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) cluster_queues: BTreeMap<String, QueueReport>,
    pub(crate) local_queues: BTreeMap<Key, LocalQueueReport>,
    pub(crate) cohorts: BTreeMap<String, CohortReport>,
}

impl Snapshot {
    pub(crate) fn of(scheduler: &Scheduler) -> Self {
        let cluster_queue = |name: &str| Some((name.to_owned(), scheduler.cluster_queue(name)?));
        let local_queue = |key: &Key| Some((key.clone(), scheduler.local_queue(key)?));
        Self {
            cluster_queues: scheduler.cluster_queues().filter_map(cluster_queue).collect(),
            local_queues: scheduler.local_queues().filter_map(local_queue).collect(),
            cohorts: scheduler.cohorts(),
        }
    }

    /// A ClusterQueue's cohort, and each above that.
    pub(crate) fn cohorts_above(&self, cluster_queue: &str) -> &[String] {
        self.cluster_queues.get(cluster_queue).map_or(&[], |report| &report.cohorts)
    }
}

impl SchedulerHandle {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Message>) {
        let (inbox, messages) = mpsc::channel();
        (Self { inbox, snapshot: RwLock::default() }, messages)
    }

    /// The process ends if the thread does, so a message that cannot be sent needs no answer.
    pub(crate) fn send(&self, message: Message) {
        let _ = self.inbox.send(message);
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Scheduler) + Send + 'static) {
        self.send(Message::Update(Box::new(change)));
    }

    /// Waits for the end of a cycle. The scheduler has then taken in every update that was sent before.
    pub(crate) async fn query<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Scheduler) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        self.send(Message::Query(Box::new(move |scheduler| drop(answer.send(read(scheduler))))));
        answered.await.ok()?
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.read().clone()
    }

    /// Returns the one that it replaces.
    pub(crate) fn publish(&self, snapshot: Snapshot) -> Arc<Snapshot> {
        std::mem::replace(&mut self.snapshot.write(), Arc::new(snapshot))
    }
}
