//! Keeps the scheduler informed, on every replica.

use std::{collections::BTreeSet, sync::Arc};

use berth_api::{Key, kueue::Workload, pod::PodSpec};
use berth_quota::Scheduler;
use berth_runtime::{Store, Watched};
use parking_lot::Mutex;

use crate::queueing::Queueing;

pub(crate) fn start(this: &Arc<Queueing>) {
    let stores = &this.stores;
    follow(this, &stores.cluster_queues, |_, scheduler, key, queue| scheduler.set_cluster_queue(key.name(), queue));
    follow(this, &this.cohorts, |_, scheduler, key, cohort| scheduler.set_cohort(key.name(), cohort));
    follow(this, &stores.flavors, |_, scheduler, key, flavor| scheduler.set_flavor(key.name(), flavor));
    follow(this, &this.checks, |_, scheduler, key, check| scheduler.set_check(key.name(), check));
    follow(this, &stores.local_queues, |_, scheduler, key, queue| scheduler.set_local_queue(key, queue));
    follow(this, &stores.namespaces, |_, scheduler, key, namespace| {
        scheduler.set_namespace(key.name(), namespace.map(|namespace| &namespace.metadata.labels));
    });
    follow(this, &stores.workloads, set_workload);
    // These two change what waiting Workloads will be charged.
    recharge_on(this, &stores.limit_ranges);
    recharge_on(this, &stores.runtime_classes);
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

fn set_workload(this: &Queueing, scheduler: &mut Scheduler, key: &Key, workload: Option<&Workload>) {
    scheduler.set_workload(key, workload, &|spec: &PodSpec| this.stores.pod_defaults(key.namespace(), spec));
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
