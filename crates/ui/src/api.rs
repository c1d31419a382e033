//! What the page asks for.

use std::collections::BTreeMap;

use berth_api::Key;
use berth_overview::{POD_GROUP, Snapshot, execution::Report};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{cache::Views, graph, jobs, nodes, query::Query, quota};

const WORKFLOW: &str = "FlyteWorkflow";

/// Nothing for an unknown path.
pub(crate) fn answer(views: &mut Views, path: &str, query: &Query) -> Option<Value> {
    let (kind, key) = (query.text("kind"), Key::new(query.text("namespace"), query.text("name")));
    Some(match path.strip_prefix("api/")? {
        "summary" => summary(views),
        "quota" => quota::queues(views),
        "nodes" => nodes::health(views, query),
        "racks" => views.nodes.as_ref().map_or(Value::Null, |all| nodes::racks(all, query)),
        "jobs" => jobs::list(&views.rows, query),
        "timeline" => jobs::timeline(views, query),
        "budgets" => json!(views.status.budgets),
        "why" => match views.why(kind, &key) {
            Some(why) => json!(why),
            None => missing(&views.snapshot, kind, &key),
        },
        "workflow" => workflow(views, &key, query),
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
        "waiting": views.rows.iter().filter(|row| row.is_waiting).count(),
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

fn workflow(views: &mut Views, key: &Key, query: &Query) -> Value {
    let report = views.snapshot.workflows.get(key).map(|object| Report::of(object, Timestamp::now()));
    match (report, views.why(WORKFLOW, key)) {
        (Some(Ok(report)), Some(why)) => {
            let mut level = graph::level(&report, &why.parts, query.text("path"), query.number("step").unwrap_or(0));
            level["state"] = json!(why.row.state);
            level
        }
        (Some(Err(cause)), _) => json!({"problem": cause.to_string()}),
        _ => missing(&views.snapshot, WORKFLOW, key),
    }
}

/// A job that was not found is said not to exist only if it could have been seen.
fn missing(snapshot: &Snapshot, kind: &str, key: &Key) -> Value {
    let (listed, namespace) = (if kind == POD_GROUP { "Pod" } else { kind }, key.namespace());
    let problem = match snapshot.limits.get(listed) {
        Some(Some(only)) if only != namespace => format!(
            "You may not list {listed}s across the cluster, so this page reads those of the namespace {only} and not of {namespace}."
        ),
        Some(None) => format!("You may not list {listed}s, so this page cannot tell whether {key} exists."),
        _ => format!("There is no {kind} {key}."),
    };
    json!({"problem": problem})
}
