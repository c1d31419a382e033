//! An execution as people and scripts see it.

use berth_api::FlyteWorkflow;
use berth_flyte::{
    ReadError, WorkflowExt,
    graph::{Branch, Definition, Graph, MAX_DEPTH, MAX_RUN_DEPTH, NodeKind},
    names::{DYNAMIC_NODE, END_NODE, START_NODE},
    status::{Failure, NodePhase, NodeStatus, Nodes, Phase, WaitingOn, cut, failed_node, shorten},
};
use jiff::{SignedDuration, Timestamp};
use serde::{Serialize, Serializer};
use serde_json::Value;

/// What `-o json` prints.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    version: u32,
    name: String,
    namespace: String,
    #[serde(serialize_with = "as_word")]
    pub phase: Phase,
    pub seconds: Option<f64>,
    message: String,
    error: Option<Failure>,
    /// Null until it has succeeded, and if they are too large to be in the object.
    pub outputs: Value,
    output_ref: String,
    /// Each is followed by those within it.
    pub nodes: Vec<Row>,
    /// The path of the node that the error comes from.
    #[serde(skip)]
    failed_node: Option<String>,
}

#[derive(Serialize)]
pub struct Row {
    pub path: String,
    pub name: String,
    #[serde(serialize_with = "as_word")]
    phase: NodePhase,
    seconds: Option<f64>,
    attempts: u32,
    relaunches: u32,
    cached: bool,
    message: String,
    error: Option<Failure>,
    items: Option<Items>,
    #[serde(skip)]
    depth: usize,
    #[serde(skip)]
    is_waiting: bool,
    #[serde(skip)]
    waiting_on: Option<WaitingOn>,
    /// The ids of the nodes beside it that it comes after.
    #[serde(skip)]
    pub needs: Vec<String>,
}

#[derive(Default, Serialize)]
struct Items {
    total: usize,
    queued: usize,
    running: usize,
    succeeded: usize,
    failed: usize,
    /// Because the map had ended.
    stopped: usize,
}

fn as_word<S: Serializer>(phase: &impl std::fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(phase)
}

fn seconds(start: Option<Timestamp>, stop: Option<Timestamp>, now: Timestamp) -> Option<f64> {
    Some(stop.unwrap_or(now).duration_since(start?).as_secs_f64().max(0.0))
}

fn rounded(seconds: Option<f64>) -> String {
    let whole = seconds.and_then(|seconds| SignedDuration::try_from_secs_f64(seconds.round()).ok());
    whole.map(|whole| format!("{whole:#}").replace(' ', "")).unwrap_or_default()
}

fn items(status: &NodeStatus) -> Option<Items> {
    let phases = &status.array_node_status.as_ref()?.subphase;
    let mut items = Items { total: phases.count(), ..Items::default() };
    for index in 0..items.total.min(1_000_000) {
        match NodePhase::try_from(phases.get(index)).unwrap_or_default() {
            NodePhase::NotYetStarted | NodePhase::Queued => items.queued += 1,
            phase if phase.has_outputs() => items.succeeded += 1,
            phase if phase.is_terminal() => items.failed += 1,
            _ => items.running += 1,
        }
    }
    items.stopped = status.array_node_status.as_ref()?.berth.stopped.min(items.failed);
    items.failed -= items.stopped;
    Some(items)
}

/// A branch also comes after what its cases need.
fn needs(graph: &Graph, id: &str, depth: usize) -> Vec<String> {
    let Some(node) = graph.node(id).filter(|_| depth <= MAX_DEPTH) else { return Vec::new() };
    let cases = node.branch.iter().flat_map(Branch::children).flat_map(|case| needs(graph, case, depth + 1));
    node.needs.iter().cloned().chain(cases).collect()
}

struct Walk<'a> {
    definition: &'a Definition,
    now: Timestamp,
    rows: Vec<Row>,
}

impl Walk<'_> {
    /// The graph is not known for a dynamic task or an offloaded workflow, and then the statuses are all there is.
    fn graph(&mut self, graph: Option<&Graph>, nodes: &Nodes, parent: &str, depth: usize) {
        let known = graph.iter().flat_map(|graph| &graph.order);
        let is_extra = |id: &String, status: &NodeStatus| {
            let is_placed = graph.is_some_and(|graph| graph.nodes.contains_key(id)) || !status.parent_node.is_empty();
            !is_placed && ![START_NODE, END_NODE].contains(&id.as_str())
        };
        let mut extra: Vec<_> = nodes.iter().filter(|(id, status)| is_extra(id, status)).map(|(id, _)| id).collect();
        extra.sort_by_key(|id| (id.len(), *id));
        for id in known.chain(extra) {
            self.node(graph, nodes, id, parent, depth);
        }
    }

    fn node(&mut self, graph: Option<&Graph>, nodes: &Nodes, id: &str, parent: &str, depth: usize) {
        let (unstarted, node) = (Box::default(), graph.and_then(|graph| graph.node(id)));
        let (status, path) = (nodes.get(id).unwrap_or(&unstarted), format!("{parent}{id}"));
        self.rows.push(Row {
            path: path.clone(),
            name: node.map(|node| node.name.clone()).unwrap_or_default(),
            phase: status.phase,
            seconds: seconds(status.started_at, status.stopped_at, self.now),
            attempts: status.attempts.saturating_add(status.started_at.is_some().into()),
            relaunches: status.berth.relaunches,
            cached: status.cached,
            message: status.message.clone(),
            error: status.error.clone(),
            items: items(status),
            depth,
            is_waiting: status.phase == NodePhase::Queued || items(status).is_some_and(|items| items.queued > 0),
            waiting_on: status.berth.waiting_on.clone(),
            needs: graph.map(|graph| needs(graph, id, 0)).unwrap_or_default(),
        });
        let (within, inner) = (format!("{path}/"), &status.sub_node_status);
        let chosen = status.branch_status.as_ref().and_then(|branch| branch.final_node_id.as_ref());
        if let Some(child) = chosen.filter(|_| depth <= MAX_RUN_DEPTH) {
            self.node(graph, nodes, child, &within, depth + 1);
        } else if let Some(dynamic) = inner.get(DYNAMIC_NODE) {
            self.graph(None, &dynamic.sub_node_status, &within, depth + 1);
        } else if !inner.is_empty() {
            let work = node.and_then(|node| self.definition.kind_of(node).ok());
            let graph = if let Some(NodeKind::SubWorkflow(graph)) = work { Some(graph) } else { None };
            self.graph(graph, inner, &within, depth + 1);
        }
    }
}

impl Row {
    pub fn id(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn parent(&self) -> &str {
        self.path.rsplit_once('/').map_or("", |(parent, _)| parent)
    }

    /// Its id, indented by its depth, and its name, phase, duration and detail.
    pub fn cells(&self) -> [String; 5] {
        let id = "  ".repeat(self.depth) + self.id();
        [id, shorten(&self.name, 40), self.phase.to_string(), rounded(self.seconds), self.detail()]
    }

    pub fn has_begun(&self) -> bool {
        self.phase != NodePhase::NotYetStarted
    }

    pub fn detail(&self) -> String {
        shorten(&self.detail_with(&self.message), 240).replace(char::is_control, " ")
    }

    /// In full, and with other words in place of the controller's message.
    pub fn detail_with(&self, message: &str) -> String {
        let mut parts = Vec::new();
        if let Some(Items { total, running, succeeded, failed, stopped, .. }) = self.items {
            parts.push(format!("{succeeded}/{total} items"));
            let others = [(running, "running"), (failed, "failed"), (stopped, "stopped")];
            let others = others.into_iter().filter(|(count, _)| *count > 0);
            parts.extend(others.map(|(count, state)| format!("{count} {state}")));
        }
        parts.extend(self.cached.then(|| "cached".to_owned()));
        parts.extend((self.attempts > 1).then(|| format!("attempt {}", self.attempts)));
        parts.extend((self.relaunches > 0).then(|| format!("relaunches: {}", self.relaunches)));
        parts.extend((!message.is_empty()).then(|| message.to_owned()));
        parts.extend(self.error.iter().map(|error| format!("{}: {}", error.code, cut(error.cause(), 100, 140))));
        parts.join(", ")
    }
}

impl Report {
    pub fn of(object: &FlyteWorkflow, now: Timestamp) -> Result<Self, ReadError> {
        let (status, definition) = (object.status()?, object.definition().unwrap_or_default());
        let mut walk = Walk { definition: &definition, now, rows: Vec::new() };
        walk.graph(Some(&definition.spec), &status.node_status, "", 0);
        Ok(Self {
            version: 1,
            failed_node: status.error.as_ref().and_then(|error| failed_node(&status.node_status, error)),
            name: object.metadata.name.clone(),
            namespace: object.metadata.namespace.clone(),
            phase: status.phase,
            seconds: seconds(status.started_at, status.stopped_at, now),
            message: status.message,
            error: status.error,
            outputs: serde_json::from_str(&status.berth.outputs).unwrap_or_default(),
            output_ref: status.output_ref,
            nodes: walk.rows,
        })
    }

    pub fn awaits(&self, signal: &str) -> bool {
        self.nodes.iter().any(|row| matches!(&row.waiting_on, Some(WaitingOn::Signal { id }) if id == signal))
    }

    pub fn waits_for_quota(&self) -> bool {
        self.nodes.iter().any(|row| row.is_waiting)
    }

    /// `path` may be that of a map's item.
    pub fn explain_wait(&mut self, path: &str, why: &str) {
        let is_its = |row: &&mut Row| row.is_waiting && format!("{path}/").starts_with(&format!("{}/", row.path));
        if let Some(row) = self.nodes.iter_mut().rfind(is_its) {
            row.message = format!("Waiting for quota: {why}");
        }
    }

    /// A line for each node that has begun, by its path, and one for a system error.
    pub fn progress(&self) -> Vec<(String, String)> {
        let begun = self.nodes.iter().filter(|row| row.has_begun());
        let line =
            |row: &Row| format!("{:<10} {:<20} {:<10} {}", row.path, shorten(&row.name, 32), row.phase, row.detail());
        let outage =
            Some((String::new(), self.message.clone())).filter(|_| self.error.is_none() && !self.message.is_empty());
        begun.map(|row| (row.path.clone(), line(row).trim_end().to_owned())).chain(outage).collect()
    }

    pub fn heading(&self) -> String {
        format!("{}  {}  {}", self.name, self.phase, rounded(self.seconds)).trim_end().to_owned()
    }

    /// The outputs or the error, after an empty line.
    pub fn result(&self) -> String {
        let lines = match (&self.error, &self.outputs) {
            (Some(error), _) => {
                vec![
                    self.failed_node.as_ref().map_or_else(|| error.to_string(), |node| format!("node {node}: {error}")),
                ]
            }
            (None, Value::Object(outputs)) => outputs.iter().map(|(name, value)| format!("{name} = {value}")).collect(),
            _ if self.output_ref.is_empty() => {
                Vec::from_iter(Some(self.message.clone()).filter(|text| !text.is_empty()))
            }
            _ => vec![format!(
                "The outputs are over 64 KiB, and are only at {}; get --store shows them",
                self.output_ref
            )],
        };
        if lines.is_empty() { String::new() } else { format!("\n{}\n", lines.join("\n")) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_execution_is_shown_as_a_tree_and_as_json_of_version_1() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let error = json!({"code": "USER:Error", "message": "Traceback\nValueError: no\n", "kind": "USER"});
        let failed = json!({"phase": 6, "startedAt": at(1), "stoppedAt": at(62), "attempts": 1, "error": error});
        let sleep = |name: &str| json!({"name": name, "kind": "gate", "gate": {"sleep": {}}});
        let mut object = json!({
            "metadata": {"name": "abc", "namespace": "team"},
            "spec": {"nodes": {"n0": {"kind": "workflow", "workflow": {"subWorkflowRef": "s"}}, "n1": sleep("later")}},
            "subWorkflows": {"s": {"nodes": {"n0": sleep("inner")}}},
            "status": {
                "phase": 5, "startedAt": at(0), "stoppedAt": at(63), "message": "node n0/n0: no", "error": error,
                "nodeStatus": {"n0": {"phase": 6, "subNodeStatus": {"n0": failed}}},
            },
        });
        let report = Report::of(&berth_api::decode(&object.to_string()).unwrap(), at(99)).unwrap();
        let want = [
            ["n0", "", "Failed", "", ""],
            ["  n0", "inner", "Failed", "1m1s", "attempt 2, USER:Error: ValueError: no"],
            ["n1", "later", "NotYetStarted", "", ""],
        ];
        assert_eq!(report.heading(), "abc  Failed  1m3s");
        assert_eq!(report.nodes.iter().map(Row::cells).collect::<Vec<_>>(), want);

        let fixture: Value = serde_json::from_str(include_str!("../../berth/fixtures/execution-v1.json")).unwrap();
        assert_eq!(json!(report), fixture);

        object["status"]["nodeStatus"]["n0"]["error"] = error;
        let report = Report::of(&berth_api::decode(&object.to_string()).unwrap(), at(99)).unwrap();
        assert!(report.result().starts_with("\nnode n0/n0: USER:Error: Traceback"));
    }
}
