//! Keeps the scheduler informed, on every replica.

use std::sync::Arc;

use berth_api::{Key, kueue::Workload, pod::PodSpec};
use berth_quota::Scheduler;
use berth_runtime::{Store, Watched};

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
    follow(this, &stores.limit_ranges, |this, scheduler, key, _| recharge(this, scheduler, Some(key.namespace())));
    follow(this, &stores.runtime_classes, |this, scheduler, _, _| recharge(this, scheduler, None));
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

fn recharge(this: &Queueing, scheduler: &mut Scheduler, namespace: Option<&str>) {
    for key in scheduler.pending_workloads(namespace) {
        set_workload(this, scheduler, &key, this.stores.workloads.get(&key).as_deref());
    }
}
