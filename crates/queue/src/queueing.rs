//! What this controller's loops share.

use std::sync::{Arc, OnceLock};

use berth_api::{
    Key,
    kueue::{AdmissionCheck, ClusterQueue, Cohort, Topology, Workload},
    policy::Reservation,
};
use berth_nodes::Node;
use berth_runtime::{Context, Store};
use berth_workload::{Policies, SharedInventory, Stores};
use jiff::Timestamp;

use crate::{
    Config, devices::Devices, feed::usage::History, indexes::Indexes, metrics::Totals, scheduler::SchedulerHandle,
    turnover::Turnover, volumes::Storage,
};

pub(crate) struct Queueing {
    pub(crate) context: Context,
    pub(crate) config: Config,
    pub(crate) stores: Stores,
    pub(crate) indexes: Indexes,
    pub(crate) cohorts: Store<Cohort>,
    pub(crate) checks: Store<AdmissionCheck>,
    pub(crate) topologies: Store<Topology>,
    pub(crate) policies: Policies,
    pub(crate) reservations: Store<Reservation>,
    pub(crate) nodes: Store<Node>,
    pub(crate) has_accounting: bool,
    pub(crate) storage: Storage,
    /// Nothing unless the site has mappings.
    pub(crate) devices: Option<Arc<Devices>>,
    pub(crate) inventory: SharedInventory,
    pub(crate) scheduler: SchedulerHandle,
    /// When this replica first looked at a Workload as the leader.
    pub(crate) leading_since: OnceLock<Timestamp>,
    pub(crate) totals: Totals,
    pub(crate) history: Arc<History>,
    pub(crate) turnover: Arc<Turnover>,
}

impl Queueing {
    /// Where it holds quota, or else where it waits.
    pub(crate) fn cluster_queue_of(&self, workload: &Workload) -> Option<String> {
        let reserved_in = workload.reservation().map(|admission| admission.cluster_queue.clone());
        reserved_in.or_else(|| Some(self.stores.local_queues.get(&workload.local_queue())?.spec.cluster_queue.clone()))
    }

    /// A ClusterQueue's cohort, and each above that.
    pub(crate) fn cohorts_above(&self, queue: &ClusterQueue) -> Vec<String> {
        let (mut names, mut next) = (Vec::new(), queue.spec.cohort_name.clone());
        // Cohorts can be each other's parents.
        while let Some(name) = next.take().filter(|name| !names.contains(name)) {
            next = self.cohorts.named(&name).and_then(|cohort| cohort.spec.parent_name.clone());
            names.push(name);
        }
        names
    }

    /// The Workloads that name a ClusterQueue's LocalQueues, or hold its quota.
    pub(crate) fn workloads_of(&self, cluster_queue: &str) -> Vec<Key> {
        let local_queues = self.indexes.local_queues_by_cluster_queue.keys(cluster_queue);
        let queued = local_queues.iter().flat_map(|queue| self.indexes.workloads_by_local_queue.keys(queue));
        queued.chain(self.indexes.workloads_by_reservation.keys(cluster_queue)).collect()
    }
}
