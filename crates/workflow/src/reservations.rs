//! Who may fill a cache entry, for tasks whose runs with equal inputs take turns.
//!
//! It is kept in memory. A new manager works it out from the annotations of pods and Workloads before its first pass.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use berth_api::Key;
use berth_runtime::WorkQueue;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::{NODE_ANNOTATION, Workflows, object::CACHE_KEY};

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

    /// A workflow that is refused gets a pass when the entry comes free.
    pub(crate) fn claim(&self, workflow: &Key, cache_key: &str, node: &str) -> bool {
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
        freed.into_iter().flat_map(|(_, entry)| entry.waiting).for_each(|key| self.queue.add(key));
    }
}

impl Workflows {
    /// The newest pod or Workload of a cache key has the turn. If it is done with it, its workflow's pass frees it.
    pub(crate) fn restore_reservations(&self) {
        let mut claims = Vec::new();
        for object in self.objects.all() {
            let workflow = object.metadata.key();
            let children = self.children(&workflow, &object.metadata.uid, Timestamp::now()).0;
            let pods = children.pods.values().map(|pod| &pod.metadata);
            for child in pods.chain(children.workloads.values().map(|workload| &workload.metadata)) {
                if let Some((key, node)) = child.annotation(CACHE_KEY).zip(child.annotation(NODE_ANNOTATION)) {
                    let rank = Reverse((children.is_busy(node), child.created()));
                    claims.push((rank, workflow.clone(), key.to_owned(), node.to_owned()));
                }
            }
        }
        claims.sort_by_key(|(rank, ..)| *rank);
        for (_, workflow, key, node) in claims {
            self.reservations.claim(&workflow, &key, &node);
        }
    }
}
