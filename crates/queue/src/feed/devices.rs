//! Keeps the inventory of devices, away from the scheduler's thread, and tells the scheduler what that changes.

use std::sync::Arc;

use berth_api::{Key, devices::ResourceClaim};
use berth_devices::{Inventory, Matches};
use berth_nodes::HealthPolicy;
use berth_quota::Scheduler;
use berth_runtime::{Store, Watched};
use tokio::{
    sync::Notify,
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::objects::{node_info, set_workload};
use crate::{
    devices::{Devices, digest},
    queueing::Queueing,
};

#[derive(Clone)]
struct Feed {
    this: Arc<Queueing>,
    devices: Arc<Devices>,
    health: Arc<HealthPolicy>,
}

/// It follows the pods too.
pub(super) fn follow(this: &Arc<Queueing>, devices: &Arc<Devices>, health: Arc<HealthPolicy>) {
    let feed = Feed { this: this.clone(), devices: devices.clone(), health };
    let (for_pods, for_claims) = (feed.clone(), feed.clone());
    this.stores.pods.on_digest(digest, move |key, pod| {
        let (mut pods, key) = (for_pods.devices.pods.lock(), key.clone());
        if let Some((pod, true)) = pod {
            pods.insert(key.clone(), pod);
            for_pods.send_pod(key);
        } else {
            pods.remove(&key);
            for_pods.this.scheduler.update(move |scheduler| scheduler.set_pod(&key, pod.map(|(pod, _)| pod)));
        }
    });
    devices.claims.on_change(move |old, new| {
        [old, new].into_iter().flatten().filter_map(ResourceClaim::pod).for_each(|pod| for_claims.send_pod(pod));
    });

    let changed = Arc::new(Notify::new());
    notify_on(&devices.classes, &changed);
    notify_on(&devices.slices, &changed);
    notify_on(&devices.templates, &changed);
    let mut preparing = Some(this.context.prepare());
    this.context.tasks.spawn("inventory of devices", async move {
        feed.this.context.informers.loaded().await;
        let mut matches = Matches::default();
        loop {
            let (began, feed) = (Instant::now(), feed.clone());
            let Ok(kept) = spawn_blocking(move || feed.renew(matches)).await else { return };
            matches = kept;
            drop(preparing.take());
            // Changes that come in a stream then take half of one core at most.
            sleep(began.elapsed()).await;
            changed.notified().await;
        }
    });
}

fn notify_on<K: Watched>(store: &Store<K>, changed: &Arc<Notify>) {
    let changed = changed.clone();
    store.on_change(move |_, _| changed.notify_one());
}

impl Feed {
    fn send_pod(&self, key: Key) {
        let feed = self.clone();
        self.this.scheduler.update(move |scheduler| feed.set_pod(scheduler, &key));
    }

    fn set_pod(&self, scheduler: &mut Scheduler, key: &Key) {
        if let Some(pod) = self.devices.pod(key, &self.this.inventory.get()) {
            scheduler.set_pod(key, Some(pod));
        }
    }

    fn renew(self, mut matches: Matches) -> Matches {
        let Self { this, devices, .. } = self.clone();
        let new = Arc::new(Inventory::new(
            this.config.device_class_mappings().unwrap_or_default(),
            &devices.objects(),
            &mut matches,
        ));
        let old = this.inventory.replace(new.clone());
        if !new.has_same_nodes(&old) {
            this.scheduler.update(move |scheduler| self.set_nodes_and_pods(scheduler));
        }
        let workloads: Vec<_> = match new.changed_templates(&old) {
            Some(templates) => templates.iter().flat_map(|key| devices.workloads_by_template.keys(key)).collect(),
            None => this.stores.workloads.each().map(|workload| workload.metadata.key()).collect(),
        };
        for key in workloads {
            let shared = this.clone();
            this.scheduler
                .update(move |it| set_workload(&shared, it, &key, shared.stores.workloads.get(&key).as_deref()));
        }
        matches
    }

    /// At once, so that no cycle sees a node's devices without the pods that hold them.
    fn set_nodes_and_pods(&self, scheduler: &mut Scheduler) {
        for node in self.this.nodes.each() {
            scheduler.set_node(&node.metadata.name, Some(node_info(&self.this, &node, &self.health)));
        }
        let pods: Vec<_> = self.devices.pods.lock().keys().cloned().collect();
        pods.iter().for_each(|key| self.set_pod(scheduler, key));
    }
}
