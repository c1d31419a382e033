//! The queues. They count jobs, as every other view does, and not the Workloads that `berth status` counts.

use std::{collections::HashMap, hash::Hash};

use berth_overview::{QuotaNode, Row};
use serde_json::{Value, json};

use crate::cache::Views;

/// The admitted and the waiting jobs of each queue.
fn tally<'a, Queue: Hash + Eq>(rows: &'a [Row], queue: fn(&'a Row) -> Queue) -> HashMap<Queue, (usize, usize)> {
    let mut counts = HashMap::<_, (usize, usize)>::new();
    for row in rows {
        let (admitted, waiting) = counts.entry(queue(row)).or_default();
        *admitted += usize::from(row.is_admitted);
        *waiting += usize::from(row.is_waiting);
    }
    counts
}

fn recount(node: &mut QuotaNode, counts: &HashMap<&str, (usize, usize)>) {
    let own = counts.get(node.name.as_str()).filter(|_| node.kind == "ClusterQueue");
    (node.admitted, node.waiting) = own.copied().unwrap_or_default();
    for child in &mut node.children {
        recount(child, counts);
        node.admitted += child.admitted;
        node.waiting += child.waiting;
    }
}

pub(crate) fn queues(views: &Views) -> Value {
    let (mut tree, mut local_queues) = (views.status.quota.clone(), Vec::new());
    // With part of the jobs hidden, only the queues' own counts of Workloads cover the tree.
    let counts_jobs = tree.is_empty() || views.has_all_jobs();
    if tree.is_empty() {
        let counts = tally(&views.rows, |row| (row.namespace.as_str(), row.queue.as_str()));
        let shown = views.status.local_queues.iter();
        local_queues
            .extend(shown.filter(|it| views.namespace.as_ref().is_none_or(|only| *only == it.namespace)).cloned());
        for queue in &mut local_queues {
            let own = counts.get(&(queue.namespace.as_str(), queue.name.as_str())).copied();
            (queue.admitted, queue.waiting) = own.unwrap_or_default();
        }
    } else if counts_jobs {
        let counts = tally(&views.rows, |row| row.cluster_queue.as_str());
        tree.iter_mut().for_each(|root| recount(root, &counts));
    }
    let in_queues: usize = tree.iter().map(|it| it.waiting).chain(local_queues.iter().map(|it| it.waiting)).sum();
    let waiting = views.rows.iter().filter(|row| row.is_waiting).count();
    let warnings = views
        .status
        .hardware
        .iter()
        .filter_map(|row| Some(json!({"flavor": row.flavor, "resource": row.resource, "warning": row.warning()?})));
    json!({
        "tree": tree,
        "localQueues": local_queues,
        "countsJobs": counts_jobs,
        "waitingElsewhere": if counts_jobs { waiting.saturating_sub(in_queues) } else { 0 },
        "warnings": warnings.collect::<Value>(),
    })
}
