//! Keeps the scheduler informed, on every replica, and runs its passes on the leader.

use std::{sync::Arc, time::Instant};

use berth_api::{Key, kueue::Workload, pod::PodSpec};
use berth_quota::{Scheduler, Verdict};
use berth_runtime::{Role, Store, Watched, WorkQueue};
use jiff::Timestamp;

use crate::{Queueing, status::StatusQueues};

/// The loops that write what a pass decided.
pub(crate) struct Loops {
    pub(crate) decisions: WorkQueue,
    pub(crate) fence: WorkQueue,
    pub(crate) workloads: WorkQueue,
    pub(crate) status: StatusQueues,
}

pub(crate) fn feed(this: &Arc<Queueing>) {
    let stores = &this.stores;
    follow(this, &stores.cluster_queues, |_, scheduler, key, queue| scheduler.set_cluster_queue(key.name(), queue));
    follow(this, &this.cohorts, |_, scheduler, key, cohort| scheduler.set_cohort(key.name(), cohort));
    follow(this, &stores.flavors, |_, scheduler, key, flavor| scheduler.set_flavor(key.name(), flavor));
    follow(this, &this.checks, |_, scheduler, key, check| scheduler.set_check(key.name(), check));
    follow(this, &stores.local_queues, |_, scheduler, key, queue| scheduler.set_local_queue(key, queue));
    follow(this, &stores.namespaces, |_, scheduler, key, namespace| {
        scheduler.set_namespace(key.name(), namespace.map(|namespace| &namespace.metadata.labels));
    });
    follow(this, &stores.workloads, Queueing::tell_of_workload);
    // These two change what waiting Workloads will be charged. They change seldom, so a scan will do.
    follow(this, &stores.limit_ranges, |this, scheduler, key, _| this.recharge(scheduler, Some(key.namespace())));
    follow(this, &stores.runtime_classes, |this, scheduler, _, _| this.recharge(scheduler, None));
}

/// The object is read from its store under the lock, so the scheduler never goes back to an older version.
fn follow<K: Watched>(this: &Arc<Queueing>, store: &Store<K>, tell: fn(&Queueing, &mut Scheduler, &Key, Option<&K>)) {
    let (this, source) = (this.clone(), store.clone());
    store.on_change(move |old, new| {
        let Some(key) = new.or(old).map(|object| object.meta().key()) else { return };
        let mut scheduler = this.scheduler.lock();
        tell(&this, &mut scheduler, &key, source.get(&key).as_deref());
        this.changed.notify_one();
    });
}

impl Queueing {
    fn tell_of_workload(&self, scheduler: &mut Scheduler, key: &Key, workload: Option<&Workload>) {
        let defaults = |spec: &PodSpec| self.stores.pod_defaults(key.namespace(), spec);
        scheduler.set_workload(key, workload, &defaults);
    }

    fn recharge(&self, scheduler: &mut Scheduler, namespace: Option<&str>) {
        for key in scheduler.waiters(namespace) {
            self.tell_of_workload(scheduler, &key, self.stores.workloads.get(&key).as_deref());
        }
    }

    /// The Workloads that name a ClusterQueue's LocalQueues, or hold its quota.
    pub(crate) fn workloads_of(&self, cluster_queue: &str) -> Vec<Key> {
        let local_queues = self.indexes.local_queues_by_cluster_queue.keys(cluster_queue);
        let queued = local_queues.iter().flat_map(|queue| self.indexes.workloads_by_local_queue.keys(queue));
        queued.chain(self.indexes.workloads_by_reservation.keys(cluster_queue)).collect()
    }

    /// Makes one pass, and returns when the next is due at the latest.
    fn schedule(&self, loops: &Loops) -> Option<Timestamp> {
        let (began, mut scheduler) = (Instant::now(), self.scheduler.lock());
        let pass = scheduler.schedule(Timestamp::now());
        for key in pass.to_fence {
            loops.fence.add(key);
        }
        for key in pass.touched {
            let Some(workload) = self.stores.workloads.get(&key) else { continue };
            match scheduler.verdict(&workload.metadata) {
                Some(Verdict::Wait(_)) => loops.workloads.add(key),
                Some(_) => loops.decisions.add(key),
                None => {}
            }
            loops.status.refresh(self, &workload);
        }
        drop(scheduler);
        if pass.all_queues_changed {
            loops.status.refresh_all(self);
        }
        if pass.attempted {
            self.totals.attempt(self.context.role(), pass.admitted > 0, began.elapsed());
        }
        pass.next
    }
}

pub(crate) fn start(this: &Arc<Queueing>, loops: Loops) {
    let this = this.clone();
    this.context.tasks.clone().spawn("scheduler", async move {
        this.context.leading().await;
        if this.context.role() != Role::Standalone {
            this.scheduler.lock().expect_late_admissions();
        }
        loop {
            let changed = this.changed.notified();
            match this.schedule(&loops) {
                Some(due) => drop(tokio::time::timeout(berth_runtime::until(due), changed).await),
                None => changed.await,
            }
        }
    });
}
