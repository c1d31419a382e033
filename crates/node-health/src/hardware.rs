//! How much hardware each flavor has, to hold against its quota.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use berth_api::{Amount, Quantity, kinds, kueue::ResourceFlavor};
use berth_nodes::Node;
use berth_runtime::{Context, Source, Store};
use parking_lot::Mutex;

const NODES: (&str, &str) = ("berth_flavor_nodes", "Nodes that have the flavor's labels.");
const ALLOCATABLE: (&str, &str) = ("berth_flavor_allocatable", "What those nodes offer, whether sick or well.");

#[derive(Default)]
struct Pool {
    flavor: String,
    nodes: usize,
    offer: BTreeMap<String, Amount>,
}

/// A scrape counts the nodes again only if more than heartbeats have happened since the last.
pub(crate) fn start(context: &Context, nodes: &Store<Node>) {
    let flavors: Store<ResourceFlavor> = context.watch(Source::optional(kinds::RESOURCE_FLAVOR));
    let is_outdated = Arc::new(AtomicBool::new(true));
    let (by_flavor, by_node) = (is_outdated.clone(), is_outdated.clone());
    flavors.on_change(move |_, _| by_flavor.store(true, Relaxed));
    nodes.on_change(move |old, new| {
        let differ =
            |(old, new): (&Node, &Node)| old.metadata.labels != new.metadata.labels || old.offer() != new.offer();
        if old.zip(new).is_none_or(differ) {
            by_node.store(true, Relaxed);
        }
    });
    let (nodes, pools) = (nodes.clone(), Mutex::new(Vec::new()));
    context.metrics.gauges(move |gauges| {
        let mut pools = pools.lock();
        if is_outdated.swap(false, Relaxed) {
            *pools = count(&flavors.all(), nodes.each());
        }
        for Pool { flavor, nodes, offer } in &*pools {
            gauges.count(NODES, &[("flavor", flavor)], *nodes);
            for (resource, &sum) in offer {
                let labels = [("flavor", &**flavor), ("resource", resource)];
                gauges.set(ALLOCATABLE, &labels, Quantity::of(resource, sum).to_f64());
            }
        }
    });
}

fn count(flavors: &[Arc<ResourceFlavor>], nodes: impl IntoIterator<Item = Arc<Node>>) -> Vec<Pool> {
    let empty = |flavor: &Arc<ResourceFlavor>| Pool { flavor: flavor.metadata.name.clone(), ..Pool::default() };
    let mut pools: Vec<_> = flavors.iter().map(empty).collect();
    for node in nodes {
        for (flavor, pool) in flavors.iter().zip(&mut pools) {
            if flavor.spec.node_labels.iter().all(|(key, value)| node.metadata.label(key) == Some(value)) {
                pool.nodes += 1;
                for (resource, amount) in node.offer() {
                    let sum = pool.offer.entry(resource.to_owned()).or_default();
                    *sum = sum.saturating_add(amount);
                }
            }
        }
    }
    pools
}
