//! Keeps a flavor, a check or a ClusterQueue from going away while it is in use.

use std::sync::Arc;

use berth_api::{
    Key, Meta,
    kueue::{ClusterQueue, names::RESOURCE_IN_USE},
};
use berth_runtime::{Change, Controller, Index, Outcome, Pace, Priority, Store, Watched};

use crate::Queueing;

pub(crate) fn start(this: &Arc<Queueing>) {
    let flavors = |queue: &ClusterQueue| queue.spec.flavors().map(Key::cluster).collect();
    let checks = |queue: &ClusterQueue| queue.spec.check_rules().iter().map(|rule| Key::cluster(&rule.name)).collect();
    guard_while_named(this, "resource-flavor", &this.stores.flavors, flavors, Index::Flavor);
    guard_while_named(this, "admission-check", &this.checks, checks, Index::AdmissionCheck);
}

fn guard_while_named<K: Watched>(
    this: &Arc<Queueing>,
    name: &str,
    store: &Store<K>,
    named_by: fn(&ClusterQueue) -> Vec<Key>,
    index: fn(String) -> Index,
) {
    let guarded = store.clone();
    let pass = move |this: Arc<Queueing>, key: Key| {
        let store = guarded.clone();
        async move {
            let in_use = !this.stores.cluster_queues.keys_by(&index(key.name().to_owned())).is_empty();
            if let Some(change) = store.get(&key).and_then(|object| plan(object.meta(), in_use)) {
                this.context.writer.send(&store, change, Priority::Routine).await?;
            }
            Outcome::Ok(None)
        }
    };
    Controller::new(&this.context, name, Pace::workers(2))
        .of(store)
        .related_when(&this.stores.cluster_queues, named_by, named_by)
        .run(this.clone(), pass);
}

pub(crate) fn plan(object: &Meta, in_use: bool) -> Option<Change> {
    match (object.is_deleting(), object.has_finalizer(RESOURCE_IN_USE)) {
        (false, false) => Some(Change::add_finalizer(object, RESOURCE_IN_USE)),
        (true, true) if !in_use => Some(Change::remove_finalizer(object, RESOURCE_IN_USE)),
        _ => None,
    }
}
