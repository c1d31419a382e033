//! Keeps a flavor, a Topology, a check or a ClusterQueue from going away while it is in use.

use std::sync::Arc;

use berth_api::{
    Key, Meta,
    kueue::{ClusterQueue, ResourceFlavor, Workload, names::RESOURCE_IN_USE},
};
use berth_runtime::{Change, Controller, Outcome, Priority, RateLimit, Store, Watched};

use crate::queueing::Queueing;

pub(crate) fn start(this: &Arc<Queueing>) {
    let flavors = |queue: &ClusterQueue| queue.spec.flavors().map(Key::cluster).collect::<Vec<_>>();
    let store = this.stores.flavors.clone();
    let being_deleted = move |_: &Workload| {
        store.each().filter(|flavor| flavor.metadata.is_deleting()).map(|flavor| flavor.metadata.key())
    };
    Controller::new(&this.context, "resource-flavor", RateLimit::workers(2))
        .of(&this.stores.flavors)
        .related_when(&this.stores.cluster_queues, flavors, flavors)
        .related(&this.stores.workloads, being_deleted)
        .run(this.clone(), reconcile_flavor);

    let topology = |flavor: &ResourceFlavor| flavor.spec.topology_name.as_deref().map(Key::cluster);
    Controller::new(&this.context, "topology", RateLimit::workers(2))
        .of(&this.topologies)
        .related_when(&this.stores.flavors, topology, topology)
        .run(this.clone(), reconcile_topology);

    let checks =
        |queue: &ClusterQueue| queue.spec.check_rules().iter().map(|rule| Key::cluster(&rule.name)).collect::<Vec<_>>();
    Controller::new(&this.context, "admission-check", RateLimit::workers(2))
        .of(&this.checks)
        .related_when(&this.stores.cluster_queues, checks, checks)
        .run(this.clone(), reconcile_check);
}

/// A job needs its flavor's labels and tolerations for every pod that it makes, also once no queue names the flavor.
async fn reconcile_flavor(this: Arc<Queueing>, key: Key) -> Outcome {
    let name = key.name().to_owned();
    let is_deleting = this.stores.flavors.get(&key).is_some_and(|flavor| flavor.metadata.is_deleting());
    let in_use = !is_deleting || this.scheduler.query(move |it| Some(it.uses_flavor(&name))).await != Some(false);
    guard(&this, &this.stores.flavors, &key, in_use).await
}

async fn reconcile_topology(this: Arc<Queueing>, key: Key) -> Outcome {
    let in_use = this.stores.flavors.each().any(|flavor| flavor.spec.topology_name.as_deref() == Some(key.name()));
    guard(&this, &this.topologies, &key, in_use).await
}

async fn reconcile_check(this: Arc<Queueing>, key: Key) -> Outcome {
    let in_use = !this.indexes.cluster_queues_by_check.keys(key.name()).is_empty();
    guard(&this, &this.checks, &key, in_use).await
}

async fn guard<K: Watched>(this: &Queueing, store: &Store<K>, key: &Key, in_use: bool) -> Outcome {
    if let Some(change) = store.get(key).and_then(|object| plan(object.meta(), in_use)) {
        this.context.writer.send(store, change, Priority::Routine).await?;
    }
    Ok(None)
}

pub(crate) fn plan(object: &Meta, in_use: bool) -> Option<Change> {
    match (object.is_deleting(), object.has_finalizer(RESOURCE_IN_USE)) {
        (false, false) => Some(Change::add_finalizer(object, RESOURCE_IN_USE)),
        (true, true) if !in_use => Some(Change::remove_finalizer(object, RESOURCE_IN_USE)),
        _ => None,
    }
}
