use std::sync::Arc;

use berth_api::{kueue::Workload, pod::Pod};
use berth_runtime::{Histograms, Indexer, Store};

use super::parents::Set;
use crate::state::Jobs;

/// What the controllers and webhooks of pods share.
pub(super) struct Pods {
    pub(super) jobs: Arc<Jobs>,
    /// Those that are queued, if the framework is on.
    pub(super) sets: Option<Store<Set>>,
    pub(super) deployments: Option<Store<Set>>,
    pub(super) leader_worker_sets: Option<Store<Set>>,
    pub(super) by_group: Indexer<Pod>,
    /// Lone pods by the prebuilt Workload that they name.
    pub(super) by_prebuilt: Indexer<Pod>,
    pub(super) by_deployment: Indexer<Pod>,
    pub(super) by_set: Indexer<Pod>,
    pub(super) by_leader_worker_set: Indexer<Pod>,
    /// By the UID of a StatefulSet or LeaderWorkerSet that owns them.
    pub(super) workloads_by_set: Indexer<Workload>,
    pub(super) gate_removal: Histograms,
}
