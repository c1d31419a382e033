//! What the page asks for. Jobs are chosen and paged here, so the browser's work does not grow with their number.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use berth_api::Key;
use berth_overview::{Row, State, execution::Report};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{cache::Views, graph, paging::bounds};

const PAGE: usize = 50;

type Query = HashMap<String, String>;

fn text<'a>(query: &'a Query, name: &str) -> &'a str {
    query.get(name).map_or("", String::as_str)
}

fn number(query: &Query, name: &str) -> Option<usize> {
    query.get(name)?.parse().ok()
}

/// Nothing for an unknown path, and null for an object that does not exist.
pub(crate) fn answer(views: &mut Views, path: &str, query: &Query) -> Option<Value> {
    let key = Key::new(text(query, "namespace"), text(query, "name"));
    Some(match path.strip_prefix("api/")? {
        "summary" => summary(views),
        "quota" if views.status.quota.is_empty() => json!({"tree": [], "localQueues": views.status.local_queues}),
        "quota" => json!({"tree": views.status.quota, "localQueues": []}),
        "nodes" => {
            let (status, from) = (&views.status, number(query, "from").unwrap_or(0));
            let (sick, outside) = (page(&status.sick_nodes, from, PAGE), page(&status.outside, 0, PAGE));
            json!({"count": status.nodes, "sick": sick, "hardware": status.hardware, "outside": outside})
        }
        "accelerators" => views.nodes.as_ref().map_or(Value::Null, |all| {
            let nodes: Vec<_> = all.nodes.iter().filter(|node| !node.accelerators.is_empty()).collect();
            json!({"flavors": all.accelerators, "nodes": page(&nodes, number(query, "from").unwrap_or(0), PAGE)})
        }),
        "jobs" => jobs(&views.rows, query),
        "timeline" => timeline(views, query),
        "budgets" => json!(views.status.budgets),
        "why" => json!(views.why(text(query, "kind"), &key)),
        "workflow" => match views.snapshot.workflows.get(&key).map(|object| Report::of(object, Timestamp::now())) {
            Some(Ok(report)) => graph::level(&report, text(query, "path"), number(query, "step").unwrap_or(0)),
            Some(Err(cause)) => json!({"problem": cause.to_string()}),
            None => Value::Null,
        },
        _ => return None,
    })
}

fn summary(views: &Views) -> Value {
    let mut states = BTreeMap::<_, usize>::new();
    for row in &views.rows {
        *states.entry(row.state.to_string()).or_default() += 1;
    }
    json!({
        "states": states,
        "nodes": views.status.nodes,
        "sickNodes": views.status.sick_nodes.len(),
        "workers": views.status.workers,
        "hidden": views.status.hidden,
        "namespace": views.namespace,
        "settings": views.snapshot.settings.problem(),
        "noForecast": views.snapshot.forecast.as_ref().and_then(|forecast| forecast.as_ref().err()),
        "stale": views.snapshot.stale,
    })
}

fn page<T: Serialize>(all: &[T], from: usize, size: usize) -> Value {
    let shown = bounds(all.len(), from, size);
    json!({"total": all.len(), "from": shown.start, "size": size, "rows": all[shown]})
}

/// `find` is in lower case.
fn has_words(row: &Row, find: &str) -> bool {
    let [submitter, cluster] = [&row.submitter, &row.cluster].map(|it| it.as_deref().unwrap_or_default());
    let Row { namespace, name, kind, queue, cluster_queue, reason, .. } = row;
    find.is_empty() || {
        let all =
            format!("{namespace}/{name} {kind} {queue} {cluster_queue} {cluster} {submitter} {reason}").to_lowercase();
        find.split_whitespace().all(|word| all.contains(word))
    }
}

/// What runs, by its end, and then what is expected, by its start.
fn timeline(views: &Views, query: &Query) -> Value {
    let find = text(query, "find").to_lowercase();
    let open = views.rows.iter().filter(|row| !row.state.has_ended() && has_words(row, &find));
    let (mut shown, rest): (Vec<_>, Vec<_>) =
        open.partition(|row| row.started.or(row.expectation.expected_start).is_some());
    shown.sort_by_key(|row| match row.started {
        Some(_) => (false, row.expectation.expected_end.unwrap_or(Timestamp::MAX)),
        None => (true, row.expectation.expected_start.unwrap_or(Timestamp::MAX)),
    });
    json!({
        "reservations": views.status.reservations.iter().take(PAGE).collect::<Vec<_>>(),
        "jobs": page(&shown, number(query, "from").unwrap_or(0), PAGE),
        "withoutEstimate": rest.iter().filter(|row| matches!(row.state, State::Waiting | State::Blocked)).count(),
    })
}

fn jobs(rows: &[Row], query: &Query) -> Value {
    let allows = |name, value: &str| query.get(name).is_none_or(|list| list.split(',').any(|each| each == value));
    let find = text(query, "find").to_lowercase();
    // A running job is in line too while one of its tasks or workers is.
    let only_pending = text(query, "state") == "InLine";
    let is_pending = |row: &Row| row.position.is_some() || matches!(row.state, State::Waiting | State::Blocked);
    let is_chosen = |row: &&Row| {
        allows("kind", &row.kind)
            && allows("queue", &row.cluster_queue)
            && (if only_pending { is_pending(row) } else { allows("state", &row.state.to_string()) })
            && has_words(row, &find)
    };
    let mut chosen: Vec<_> = rows.iter().filter(is_chosen).collect();
    if only_pending {
        // The head of every line comes before the second of any.
        chosen.sort_by_key(|row| (row.position.unwrap_or(usize::MAX), row.waiting_since.unwrap_or(Timestamp::MAX)));
    } else if text(query, "order") == "newest" {
        chosen.sort_by_key(|row| (row.state.has_ended(), Reverse(row.created)));
    }
    page(&chosen, number(query, "from").unwrap_or(0), number(query, "size").unwrap_or(PAGE).clamp(1, PAGE))
}
