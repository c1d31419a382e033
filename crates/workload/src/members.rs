//! Finds a Workload's pods, and a pod's Workload. The pods of a job that has slices all name its first, and belong to its
//! current one, so growing costs no write to a pod that runs.

use std::{collections::BTreeSet, sync::Arc};

use berth_api::{
    Key,
    kueue::{Workload, current_slice},
    pod::Pod,
};
use berth_runtime::{Indexer, PodDetail, Store};

#[derive(Clone)]
pub struct Members {
    pods: Indexer<Pod>,
    /// Those that are not past, by their own key and by the one that their pods carry.
    slices: Indexer<Workload>,
}

impl Members {
    /// Also asks of the caches what every reader of Workloads needs.
    pub(crate) fn register(workloads: &Store<Workload>, pods: &Store<Pod>) -> Self {
        // Hardware bounds how many hold quota, but not how many wait or have finished.
        workloads.pack_unless(Workload::holds_quota);
        pods.keep(|pod| pod.workload().map_or(PodDetail::Nothing, |_| PodDetail::Size));
        let keys = |workload: &Workload| match workload.is_slice() && !workload.is_past_slice() {
            true => BTreeSet::from([workload.metadata.key(), workload.pods_key()]),
            false => BTreeSet::new(),
        };
        Self { pods: pods.index("workload", Pod::workload), slices: workloads.index("slices", keys) }
    }

    /// All of its job's that are not past. Empty for a Workload that is no slice.
    pub fn slices_of(&self, workload: &Key) -> Vec<Arc<Workload>> {
        self.slices.get(workload).first().map(|any| self.slices.get(any.pods_key())).unwrap_or_default()
    }

    pub fn pods_of(&self, workload: &Key) -> Vec<Arc<Pod>> {
        match current_slice(&self.slices_of(workload)) {
            None => self.pods.get(workload),
            Some(current) if current.metadata.key() == *workload => self.pods.get(current.pods_key()),
            Some(_) => Vec::new(),
        }
    }

    pub fn workload_of(&self, pod: &Pod) -> Option<Key> {
        let named = pod.workload()?;
        Some(current_slice(&self.slices.get(&named)).map_or(named, |current| current.metadata.key()))
    }
}
