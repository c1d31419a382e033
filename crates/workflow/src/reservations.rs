//! Who may fill a cache entry, for tasks with `cache_serialize`.
//!
//! It is kept in memory. A new manager works it out from the annotations of pods and Workloads  as it starts.

use std::collections::{HashMap, HashSet};

use berth_api::Key;
use berth_runtime::WorkQueue;
use parking_lot::Mutex;

pub(crate) struct Reservations {
    queue: WorkQueue,
    /// By namespace and cache key.
    entries: Mutex<HashMap<Key, Entry>>,
}

struct Entry {
    workflow: Key,
    node: String,
    waiting: HashSet<Key>,
}

impl Reservations {
    pub(crate) fn new(queue: WorkQueue) -> Self {
        Self { queue, entries: Mutex::default() }
    }

    /// A workflow that is refused gets a reconcile when the entry comes free.
    pub(crate) fn reserve(&self, workflow: &Key, cache_key: &str, node: &str) -> bool {
        let new = || Entry { workflow: workflow.clone(), node: node.to_owned(), waiting: HashSet::new() };
        let mut entries = self.entries.lock();
        let entry = entries.entry(Key::new(workflow.namespace(), cache_key)).or_insert_with(new);
        let is_held = entry.workflow == *workflow && entry.node == node;
        entry.waiting.extend((!is_held).then(|| workflow.clone()));
        is_held
    }

    /// Frees the workflow's entries, other than those of these cache keys and nodes.
    pub(crate) fn release(&self, workflow: &Key, kept: &HashSet<(String, String)>) {
        let is_free = |key: &Key, entry: &mut Entry| {
            entry.workflow == *workflow && !kept.contains(&(key.name().to_owned(), entry.node.clone()))
        };
        let freed: Vec<_> = self.entries.lock().extract_if(is_free).collect();
        for workflow in freed.into_iter().flat_map(|(_, entry)| entry.waiting) {
            self.queue.add(workflow);
        }
    }
}
