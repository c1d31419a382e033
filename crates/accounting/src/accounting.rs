//! What this controller's tasks share.

use std::{sync::OnceLock, time::Instant};

use berth_api::{
    Object, kinds,
    kueue::{LocalQueue, Workload},
};
use berth_runtime::{Context, Source, Store};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    Config,
    observe::Site,
    tracker::{SHARD_SIZE, Tracker},
};

pub(crate) struct Accounting {
    pub(crate) context: Context,
    pub(crate) config: Config,
    pub(crate) workloads: Store<Workload>,
    pub(crate) namespaces: Store<Object>,
    local_queues: Store<LocalQueue>,
    has_queue: bool,
    /// Set once this replica leads and has read the records.
    pub(crate) tracker: OnceLock<Mutex<Tracker>>,
    /// Nothing while everything is written.
    pub(crate) behind_since: Mutex<Option<Instant>>,
    pub(crate) changed: Notify,
    /// So much has changed that it is written before the interval is over.
    pub(crate) backlog: Notify,
}

impl Accounting {
    pub(crate) fn watch(context: &Context, config: Config, has_queue: bool) -> Self {
        let workloads: Store<Workload> = context.watch(Source::optional(kinds::WORKLOAD));
        workloads.pack_unless(Workload::holds_quota);
        Self {
            namespaces: context.watch(Source::metadata(kinds::NAMESPACE)),
            local_queues: context.watch(Source::optional(kinds::LOCAL_QUEUE)),
            context: context.clone(),
            tracker: OnceLock::new(),
            behind_since: Mutex::new(Some(Instant::now())),
            changed: Notify::new(),
            backlog: Notify::new(),
            config,
            workloads,
            has_queue,
        }
    }

    pub(crate) fn note_change(&self, tracker: &Tracker) {
        self.behind_since.lock().get_or_insert_with(Instant::now);
        self.changed.notify_one();
        if tracker.unwritten() > 2 * SHARD_SIZE {
            self.backlog.notify_waiters();
        }
    }

    pub(crate) fn has_unended(&self) -> bool {
        self.tracker.get().is_some_and(|tracker| tracker.lock().unended().next().is_some())
    }
}

impl Site for Accounting {
    fn cluster_queue_of(&self, workload: &Workload) -> Option<String> {
        Some(self.local_queues.get(&workload.local_queue())?.spec.cluster_queue.clone())
    }

    fn removes_finalizers(&self) -> bool {
        self.has_queue
    }
}
