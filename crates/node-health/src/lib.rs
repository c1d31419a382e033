//! The `node-health` controller: follows Nodes and keeps the health table. It writes nothing to the cluster.

mod hardware;

use std::collections::HashMap;

use berth_api::kinds;
use berth_nodes::{Devices, Health, Node};
use berth_runtime::{Context, Gauges, Store};
use parking_lot::Mutex;

const EFFECT: (&str, &str) = ("berth_node_resource_health", "1 for each resource that a node's labels flag.");
const OUTAGE: (&str, &str) = ("berth_node_outage", "1 for each node that is cordoned, not ready or unreachable.");
const SICK: (&str, &str) = ("berth_sick_nodes", "Nodes with a flagged resource or an outage.");

/// Every replica keeps the table, and does so as the watch delivers, so it is current as soon as the caches are.
pub fn start(context: &Context, health: &Health) {
    if !health.policy().monitor_nodes {
        return tracing::info!("node-health stays idle: nodeHealth.monitorNodes is false");
    }
    let changes = context.metrics.counters("berth_node_health_changes", "Changes to the node health table.");
    let nodes: Store<Node> = context.watch(kinds::NODE);
    nodes.pack_unless(|_| false);
    hardware::start(context, &nodes);
    let (table, writer, devices) = (health.clone(), health.writer(), Mutex::new(HashMap::<String, Devices>::new()));
    nodes.clone().on_change(move |old, new| {
        let Some(name) = new.or(old).map(|node| &node.metadata.name) else { return };
        // Held throughout, since calls can overlap.
        let mut devices = devices.lock();
        let state = if let Some(node) = nodes.named(name).filter(|node| !node.metadata.is_deleting()) {
            let devices = devices.entry(name.clone()).or_default();
            devices.count(&node);
            node.assess(table.policy(), devices)
        } else {
            devices.remove(name);
            None
        };
        let (effects, outage) = state.as_ref().map(|sick| (sick.effects.clone(), sick.outage)).unwrap_or_default();
        if writer.set(name, state) {
            changes.inc(&[]);
            tracing::info!(node = name, ?effects, ?outage, "a node's health changed");
        }
    });
    let health = health.clone();
    context.metrics.gauges(move |gauges| report(&health, gauges));
}

fn report(health: &Health, gauges: &mut Gauges) {
    let sick = health.sick_nodes();
    gauges.count(SICK, &[], sick.len());
    for (node, state) in &sick {
        for (resource, effect) in &state.effects {
            gauges.count(EFFECT, &[("node", node), ("resource", resource), ("effect", &format!("{effect:?}"))], 1);
        }
        if let Some(outage) = state.outage {
            gauges.count(OUTAGE, &[("node", node), ("reason", &format!("{outage:?}"))], 1);
        }
    }
}
