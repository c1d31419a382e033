//! The invariants on nodes, for pods that ask for GPUs.

use super::{Breach, Checker};
use crate::faults::facts::{Pod, Workload};

impl Checker {
    fn live_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values().map(|(pod, _)| pod).filter(|pod| pod.is_live)
    }

    pub(super) fn is_lost(&self, node: &str) -> bool {
        self.nodes.get(node).is_some_and(|node| node.is_lost)
    }

    /// The GPUs of its live pods, and of its places that have no pod yet.
    fn booked(&self, node: &str) -> i64 {
        let pods = || self.live_pods().filter(|pod| pod.node == node);
        let unfilled = |workload: &Workload| {
            let own = pods().filter(|pod| pod.queue == workload.queue && pod.workload == workload.name);
            (workload.needs_of(node) - own.map(|pod| pod.gpus).sum::<i64>()).max(0)
        };
        let holders = self.workloads.values().filter(|each| each.holds_quota() && each.places.contains_key(node));
        pods().map(|pod| pod.gpus).chain(holders.map(unfilled)).sum()
    }

    /// The GPUs that are left on each node that takes new pods.
    fn free(&self) -> impl Iterator<Item = (&String, i64)> {
        let usable = self.nodes.iter().filter(|(_, node)| node.gpus > 0 && !node.is_lost);
        usable.map(|(name, node)| (name, node.gpus - self.booked(name)))
    }

    pub(super) fn has_nodes_for(&self, workload: &Workload) -> bool {
        let usable = |free: i64| free.max(0) - free.max(0) % workload.gpus_per_pod;
        workload.gpus == 0 || self.free().map(|(_, free)| usable(free)).sum::<i64>() >= workload.gpus
    }

    /// After any change in this namespace.
    pub(super) fn check_nodes(&mut self, namespace: &str) {
        let is_here =
            |node: &str| self.workloads.values().any(|it| it.queue == namespace && it.places.contains_key(node));
        let overbooked = self.free().find(|(node, free)| *free < 0 && is_here(node));
        if let Some(what) = overbooked.map(|(node, free)| format!("{node} lacks {} GPUs", -free)) {
            self.report(namespace, Breach::NodeBookedTwice, &what);
        }
        // A wrapper leaves a node by beginning again, as it does after an eviction.
        let moving = self.pods.values().filter(|(pod, _)| pod.is_wrapped && self.is_lost(&pod.node));
        for run in moving.map(|(pod, _)| pod.run.clone()).collect::<Vec<_>>() {
            self.evicted_at.insert(run, self.now);
        }
    }

    /// For a cluster at rest. All its flavors are fixed.
    pub(super) fn check_pods_are_scheduled(&mut self) {
        for Pod { queue, name, .. } in self.live_pods().filter(|pod| pod.is_unschedulable).cloned().collect::<Vec<_>>()
        {
            self.report(&queue, Breach::LeftUnschedulable, &format!("{name} has no node"));
        }
    }

    pub(super) fn note_nodes(&mut self, workload: &Workload) {
        let nodes = workload.places.keys().chain(&workload.claimed_nodes).cloned();
        self.nodes_of.entry(workload.uid.clone()).or_default().extend(nodes);
    }

    pub(super) fn has_lost_a_node(&self, uid: &str) -> bool {
        self.nodes_of.get(uid).is_some_and(|nodes| nodes.iter().any(|node| self.is_lost(node)))
    }

    pub(super) fn have_had_a_node_in_common(&self, a: &str, b: &str) -> bool {
        self.nodes_of.get(a).zip(self.nodes_of.get(b)).is_some_and(|(a, b)| !a.is_disjoint(b))
    }
}
