//! Sick nodes with their jobs, and what is free by rack.

use std::collections::{BTreeMap, HashMap};

use berth_overview::{HardwareRow, NodeRow, Nodes, SickNodeRow};
use serde_json::{Value, json};

use crate::{
    cache::Views,
    paging::{PAGE, page},
    query::Query,
};

/// Of one sick node. The list of jobs has the rest.
const MOST_JOBS: usize = 4;

pub(crate) fn health(views: &Views, query: &Query) -> Value {
    let mut jobs = HashMap::<&str, Vec<_>>::new();
    for row in &views.rows {
        for node in &row.sick_nodes {
            jobs.entry(node).or_default().push(json!({"kind": row.kind, "namespace": row.namespace, "name": row.name}));
        }
    }
    let with_jobs = |node: &SickNodeRow| {
        let mut row = json!(node);
        row["jobs"] = page(jobs.get(node.name.as_str()).map_or(&[][..], Vec::as_slice), None, MOST_JOBS);
        row
    };
    let with_warning = |hardware: &HardwareRow| {
        let mut row = json!(hardware);
        row["warning"] = json!(hardware.warning());
        row
    };
    let status = &views.status;
    let sick = status.sick_nodes.iter().filter(|node| query.finds(|| node.name.clone()));
    json!({
        "count": status.nodes,
        "sickCount": status.sick_nodes.len(),
        "sick": page(&sick.map(with_jobs).collect::<Vec<_>>(), query.number("from"), PAGE),
        "hardware": status.hardware.iter().map(with_warning).collect::<Value>(),
        "outside": page(&status.outside, None, PAGE),
    })
}

/// The nodes that have accelerators, or all if none has. A rack's sums cover all of it, whichever nodes are shown.
pub(crate) fn racks(Nodes { accelerators, nodes }: &Nodes, query: &Query) -> Value {
    let shows_all = nodes.iter().all(|node| node.accelerators.is_empty());
    let shown = nodes.iter().filter(|node| shows_all || !node.accelerators.is_empty());
    // What is free, and what there is.
    let mut racks = BTreeMap::<&str, BTreeMap<&str, [f64; 2]>>::new();
    for (rack, node) in shown.clone().filter_map(|node| Some((node.rack.as_deref()?, node))) {
        for resource in node.accelerators.iter().map(String::as_str).chain(shows_all.then_some("cpu")) {
            let [free, all] = racks.entry(rack).or_default().entry(resource).or_default();
            *free += node.free.get(resource).unwrap_or(&0.0);
            *all += node.allocatable.get(resource).unwrap_or(&0.0);
        }
    }
    let words = |node: &NodeRow| {
        format!("{} {} {}", node.name, node.rack.as_deref().unwrap_or_default(), node.flavors.join(" "))
    };
    let found: Vec<_> = shown.filter(|node| query.finds(|| words(node))).collect();
    json!({"flavors": accelerators, "racks": racks, "nodes": page(&found, query.number("from"), PAGE)})
}
