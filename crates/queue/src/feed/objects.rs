//! What the scheduler is told of a Workload and of a Node, which depends on other objects too.

use berth_api::{Key, kueue::Workload, pod::PodSpec};
use berth_nodes::{HealthPolicy, Node};
use berth_quota::{NodeInfo, PodDefaults, Scheduler};

use crate::queueing::Queueing;

pub(super) fn set_workload(this: &Queueing, scheduler: &mut Scheduler, key: &Key, workload: Option<&Workload>) {
    let inventory = this.inventory.get();
    // One that holds quota is read only once, so it waits for the first inventory, which then sends them all.
    if this.devices.is_some() && !inventory.is_configured() {
        return;
    }
    let defaults = |spec: &PodSpec| PodDefaults {
        volumes: this.storage.volumes_of(key.namespace(), spec),
        devices: inventory.of_pod(key.namespace(), spec),
        ..this.stores.pod_defaults(key.namespace(), spec)
    };
    // The news of the slice that took its quota over may be further back in line.
    let past = workload.filter(|it| it.is_past_slice());
    for successor in past.iter().flat_map(|it| this.stores.members.slices_of(&it.pods_key())) {
        scheduler.set_workload(&successor.metadata.key(), Some(&successor), &defaults);
    }
    scheduler.set_workload(key, workload, &defaults);
}

pub(super) fn node_info(this: &Queueing, node: &Node, health: &HealthPolicy) -> NodeInfo {
    let mut info = node.info(health);
    this.inventory.get().add_to_node(&node.metadata.name, &mut info.labels, &mut info.allocatable);
    info
}
