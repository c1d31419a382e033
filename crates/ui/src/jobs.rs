//! Chooses, orders and pages jobs.

use std::cmp::Reverse;

use berth_overview::{Row, short_kind};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    cache::Views,
    paging::{PAGE, page},
    query::Query,
};

/// What a search looks in. It has each way in which the commands and kubectl name a job.
fn words(row: &Row) -> String {
    let [submitter, cluster] = [&row.submitter, &row.cluster].map(|it| it.as_deref().unwrap_or_default());
    let Row { namespace, name, kind, queue, cluster_queue, reason, .. } = row;
    let names = format!("{namespace}/{name} {kind}/{name} {kind}s/{name} {}/{name}", short_kind(kind));
    format!("{names} {namespace}/{queue} {cluster_queue} {cluster} {submitter} {reason}")
}

pub(crate) fn list(rows: &[Row], query: &Query) -> Value {
    let (only_waiting, node) = (query.text("state") == "InLine", query.text("node"));
    let is_chosen = |row: &&Row| {
        query.allows("kind", &row.kind)
            && query.allows("queue", &row.cluster_queue)
            && (if only_waiting { row.is_waiting } else { query.allows("state", &row.state.to_string()) })
            && (node.is_empty() || row.sick_nodes.iter().any(|its| its == node))
            && query.finds(|| words(row))
    };
    let mut chosen: Vec<_> = rows.iter().filter(is_chosen).collect();
    if only_waiting {
        // The head of every line comes before the second of any.
        chosen.sort_by_key(|row| (row.position.unwrap_or(usize::MAX), row.waiting_since.unwrap_or(Timestamp::MAX)));
    } else if query.text("order") == "newest" {
        chosen.sort_by_key(|row| (row.state.has_ended(), Reverse(row.created)));
    }
    page(&chosen, query.number("from"), query.number("size").unwrap_or(PAGE).clamp(1, PAGE))
}

/// What runs, by its end, and then what is expected, by its start.
pub(crate) fn timeline(views: &Views, query: &Query) -> Value {
    let open = views.rows.iter().filter(|row| !row.state.has_ended() && query.finds(|| words(row)));
    // One that has quota and waits for an admission check has neither started nor an expected start.
    let has_time = |row: &&Row| match row.started {
        Some(_) => row.is_admitted,
        None => row.expectation.expected_start.is_some(),
    };
    let mut shown: Vec<_> = open.clone().filter(has_time).collect();
    shown.sort_by_key(|row| match row.started {
        Some(_) => (false, row.expectation.expected_end.unwrap_or(Timestamp::MAX)),
        None => (true, row.expectation.expected_start.unwrap_or(Timestamp::MAX)),
    });
    let waiting = open.filter(|row| row.is_waiting);
    json!({
        "reservations": views.status.reservations.iter().take(PAGE).collect::<Vec<_>>(),
        "jobs": page(&shown, query.number("from"), PAGE),
        "waiting": waiting.clone().count(),
        "withoutEstimate": waiting.filter(|row| row.expectation.expected_start.is_none()).count(),
    })
}
