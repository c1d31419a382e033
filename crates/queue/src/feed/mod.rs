//! Keeps the scheduler informed, on every replica.

mod autoscaler;
mod devices;
mod objects;
pub(crate) mod usage;

use std::{collections::BTreeSet, sync::Arc};

use berth_api::Key;
use berth_nodes::HealthPolicy;
use berth_quota::{PodInfo, Scheduler};
use berth_runtime::{Store, Watched};
use parking_lot::Mutex;

use self::objects::{node_info, set_workload};
use crate::queueing::Queueing;

pub(crate) fn start(this: &Arc<Queueing>, health: HealthPolicy) {
    let stores = &this.stores;
    follow(this, &stores.cluster_queues, |_, scheduler, key, queue| scheduler.set_cluster_queue(key.name(), queue));
    follow(this, &this.cohorts, |_, scheduler, key, cohort| scheduler.set_cohort(key.name(), cohort));
    follow(this, &stores.flavors, |_, scheduler, key, flavor| scheduler.set_flavor(key.name(), flavor));
    follow(this, &this.topologies, |_, scheduler, key, topology| scheduler.set_topology(key.name(), topology));
    follow(this, &this.checks, |_, scheduler, key, check| scheduler.set_check(key.name(), check));
    follow(this, &stores.local_queues, |_, scheduler, key, queue| scheduler.set_local_queue(key, queue));
    follow(this, &this.policies.store, |_, scheduler, key, policy| scheduler.set_queue_policy(key.name(), policy));
    follow(this, &this.reservations, |_, scheduler, key, it| scheduler.set_reservation(key.name(), it));
    follow(this, &stores.namespaces, |_, scheduler, key, namespace| {
        scheduler.set_namespace(key.name(), namespace.map(|namespace| &namespace.metadata.labels));
    });
    follow(this, &stores.workloads, set_workload);
    // These two change what waiting Workloads will be charged.
    recharge_on(this, &stores.limit_ranges);
    recharge_on(this, &stores.runtime_classes);
    let health = Arc::new(health);
    follow_nodes(this, health.clone());
    match &this.devices {
        Some(devices) => devices::follow(this, devices, health),
        None => follow_pods(this),
    }
    follow_volumes(this);
    autoscaler::follow(this);
}

/// The object is read from its store on the scheduler's thread, so that never goes back to an older version.
fn follow<K: Watched>(this: &Arc<Queueing>, store: &Store<K>, set: fn(&Queueing, &mut Scheduler, &Key, Option<&K>)) {
    let (this, source) = (this.clone(), store.clone());
    store.on_change(move |old, new| {
        let Some(key) = new.or(old).map(|object| object.meta().key()) else { return };
        let (shared, source) = (this.clone(), source.clone());
        this.scheduler.update(move |scheduler| set(&shared, scheduler, &key, source.get(&key).as_deref()));
    });
}

/// Most changes to a Node are heartbeats, which are not sent.
fn follow_nodes(this: &Arc<Queueing>, health: Arc<HealthPolicy>) {
    let (this, nodes) = (this.clone(), this.nodes.clone());
    nodes.pack_unless(|_| false);
    nodes.on_change(move |old, new| {
        let has_changed = old.zip(new).is_none_or(|(old, new)| old.info(&health) != new.info(&health));
        let Some(key) = new.or(old).filter(|_| has_changed).map(|node| node.metadata.key()) else { return };
        let (shared, health) = (this.clone(), health.clone());
        this.scheduler.update(move |it| {
            it.set_node(key.name(), shared.nodes.get(&key).map(|node| node_info(&shared, &node, &health)))
        });
    });
}

fn follow_pods(this: &Arc<Queueing>) {
    let shared = this.clone();
    this.stores.pods.on_digest(PodInfo::of, move |key, pod| {
        let key = key.clone();
        shared.scheduler.update(move |scheduler| scheduler.set_pod(&key, pod));
    });
}

/// A claim that binds, or goes, changes where the pods that use it can run.
fn follow_volumes(this: &Arc<Queueing>) {
    let (for_claims, for_volumes) = (this.clone(), this.clone());
    this.storage.claims.on_change(move |old, new| {
        if let Some(claim) = new.or(old).filter(|_| old.map(|it| &it.spec) != new.map(|it| &it.spec)) {
            recharge_users_of(&for_claims, &claim.metadata.key());
        }
    });
    this.storage.volumes.on_change(move |old, new| {
        if let Some(volume) = new.or(old).filter(|_| old.map(|it| &it.spec) != new.map(|it| &it.spec)) {
            for claim in for_volumes.storage.claims_by_volume.keys(&volume.metadata.name) {
                recharge_users_of(&for_volumes, &claim);
            }
        }
    });
}

fn recharge_users_of(this: &Arc<Queueing>, claim: &Key) {
    for key in this.indexes.workloads_by_claim.keys(claim) {
        let shared = this.clone();
        this.scheduler.update(move |it| set_workload(&shared, it, &key, shared.stores.workloads.get(&key).as_deref()));
    }
}

/// Each recharge looks at every Workload, so changes that come together share one.
fn recharge_on<K: Watched>(this: &Arc<Queueing>, store: &Store<K>) {
    let (this, changed) = (this.clone(), Arc::<Mutex<BTreeSet<String>>>::default());
    store.on_change(move |old, new| {
        changed.lock().extend(new.or(old).map(|object| object.meta().namespace.clone()));
        let (shared, changed) = (this.clone(), changed.clone());
        this.scheduler.update(move |scheduler| {
            let namespaces = std::mem::take(&mut *changed.lock());
            if namespaces.is_empty() {
                return;
            }
            // An object with no namespace bears on them all.
            let is_affected = |key: &&Key| namespaces.contains("") || namespaces.contains(key.namespace());
            for key in scheduler.pending_workloads().filter(is_affected).cloned().collect::<Vec<_>>() {
                set_workload(&shared, scheduler, &key, shared.stores.workloads.get(&key).as_deref());
            }
        });
    });
}
