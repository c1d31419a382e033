//! What waits to go into the history.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use berth_api::Key;
use berth_runtime::WorkQueue;
use berth_store::Path;
use parking_lot::Mutex;

/// Of the logs that wait for the store.
const MAX_HELD_BYTES: usize = 64 << 20;
/// The controller is busy while it writes this many statuses a second.
const BUSY_WRITES: usize = 10;

#[derive(Default)]
struct Logs {
    by_path: BTreeMap<(Key, Path), Arc<[u8]>>,
    bytes: usize,
}

/// How far the saving of one workflow has got.
#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) uid: String,
    pub(crate) has_record: bool,
    /// The pods whose logs have been dealt with.
    pub(crate) done: HashSet<String>,
    /// Those whose kubelet has not answered, and is not asked again.
    pub(crate) silent_nodes: HashSet<String>,
    pub(crate) has_gaps: bool,
}

pub(crate) struct Unsaved {
    /// Between two turns. A reconcile takes its workflow's out, and puts it back.
    pub(crate) progress: Mutex<HashMap<Key, Progress>>,
    queue: WorkQueue,
    /// Of pods that have been deleted since.
    logs: Mutex<Logs>,
    last_writes: Mutex<VecDeque<Instant>>,
}

impl Unsaved {
    pub(crate) fn new(queue: WorkQueue) -> Self {
        Self { queue, progress: Mutex::default(), logs: Mutex::default(), last_writes: Mutex::default() }
    }

    /// Returns whether there was room for it.
    pub(crate) fn hold_log(&self, workflow: Key, path: Path, log: Vec<u8>) -> bool {
        let mut logs = self.logs.lock();
        if logs.bytes + log.len() > MAX_HELD_BYTES {
            return false;
        }
        logs.bytes += log.len();
        logs.bytes -= logs.by_path.insert((workflow.clone(), path), log.into()).map_or(0, |earlier| earlier.len());
        self.queue.add(workflow);
        true
    }

    pub(crate) fn logs_of(&self, workflow: &Key) -> Vec<(Path, Arc<[u8]>)> {
        let logs = self.logs.lock();
        let own = logs.by_path.iter().filter(|((key, _), _)| key == workflow);
        own.map(|((_, path), log)| (path.clone(), log.clone())).collect()
    }

    pub(crate) fn drop_log(&self, workflow: Key, path: Path) {
        let mut logs = self.logs.lock();
        logs.bytes -= logs.by_path.remove(&(workflow, path)).map_or(0, |log| log.len());
    }

    pub(crate) fn note_status_write(&self) {
        let mut writes = self.last_writes.lock();
        writes.push_front(Instant::now());
        writes.truncate(BUSY_WRITES);
    }

    pub(crate) fn is_controller_busy(&self) -> bool {
        self.last_writes.lock().get(BUSY_WRITES - 1).is_some_and(|write| write.elapsed() < Duration::from_secs(1))
    }
}
