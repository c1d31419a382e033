//! A FlyteWorkflow's status, in Flyte's layout and with its numbers. What Berth adds is under the key `berth`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use crate::{
    compact_array::CompactArray,
    go_json::{is_default, null_as_default},
    graph::MAX_RUN_DEPTH,
    names::DYNAMIC_NODE,
    proto::{ExecutionError, execution_error},
};

#[derive(Debug, thiserror::Error)]
#[error("{0} is not a phase")]
pub struct UnknownPhase(u32);

/// An enum that is stored as the position of its variant.
macro_rules! numbered {
    ($name:ident: $first:ident, $($rest:ident),*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(into = "u32", try_from = "u32")]
        pub enum $name { #[default] $first, $($rest),* }

        impl From<$name> for u32 {
            fn from(value: $name) -> Self {
                value as Self
            }
        }

        impl TryFrom<u32> for $name {
            type Error = UnknownPhase;

            fn try_from(number: u32) -> Result<Self, UnknownPhase> {
                let all = [Self::$first, $(Self::$rest),*];
                all.get(number as usize).copied().ok_or(UnknownPhase(number))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&format!("{self:?}"))
            }
        }
    };
}

numbered!(Phase: Ready, Running, Succeeding, Success, Failing, Failed, Aborted, HandlingFailureNode);
numbered!(NodePhase: NotYetStarted, Queued, Running, Failing, Succeeding, Succeeded, Failed, Skipped, RetryableFailure,
    TimingOut, TimedOut, DynamicRunning, Recovered);
numbered!(TaskPhase: Undefined, NotReady, WaitingForResources, Queued, Initializing, Running, Success,
    RetryableFailure, PermanentFailure, WaitingForCache, Aborted);
numbered!(BranchPhase: Unevaluated, Success, Error);
// Sub-workflows, dynamic tasks, gates and maps share the first three numbers.
numbered!(InnerPhase: Undefined, Executing, Failing, Finalizing, Finalized);

impl Phase {
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Success | Self::Failed | Self::Aborted)
    }
}

impl NodePhase {
    pub fn has_outputs(self) -> bool {
        matches!(self, Self::Succeeded | Self::Recovered)
    }

    pub fn has_failed(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut)
    }

    pub fn is_terminal(self) -> bool {
        self.has_outputs() || self.has_failed() || self == Self::Skipped
    }
}

/// Boxed, since a map of one entry has room for eleven.
pub type Nodes = BTreeMap<String, Box<NodeStatus>>;

/// Of statuses within each other as they are written, since readers of JSON go only about 100 levels deep. Those
/// further down become entries of the top level, under their paths.
const WRITTEN_LEVELS: usize = 32;

fn write_nodes<S: Serializer>(nodes: &Nodes, serializer: S) -> Result<S::Ok, S::Error> {
    fn fits(nodes: &Nodes, levels: usize) -> bool {
        nodes.values().all(|status| levels > 0 && fits(&status.sub_node_status, levels - 1))
    }
    fn lift(nodes: &mut Nodes, prefix: &str, level: usize, lifted: &mut Nodes) {
        for (id, status) in nodes {
            let prefix = format!("{prefix}{id}/");
            lift(&mut status.sub_node_status, &prefix, level + 1, lifted);
            if level.is_multiple_of(WRITTEN_LEVELS) {
                let inner = std::mem::take(&mut status.sub_node_status);
                lifted.extend(inner.into_iter().map(|(id, status)| (format!("{prefix}{id}"), status)));
            }
        }
    }
    if fits(nodes, WRITTEN_LEVELS) {
        return nodes.serialize(serializer);
    }
    let (mut top, mut lifted) = (nodes.clone(), Nodes::new());
    lift(&mut top, "", 1, &mut lifted);
    serializer.collect_map(top.iter().chain(&lifted))
}

fn read_nodes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Nodes, D::Error> {
    let (written, mut nodes): (Nodes, _) = (null_as_default(deserializer)?, Nodes::new());
    // A path comes after those that it starts with.
    for (path, status) in written {
        let mut steps: Vec<_> = path.split('/').collect();
        let id = steps.pop().unwrap_or_default();
        // A dynamic task takes two levels.
        let parent = steps.iter().try_fold(&mut nodes, |nodes, step| Some(&mut nodes.get_mut(*step)?.sub_node_status));
        let parent = parent.filter(|_| steps.len() <= 2 * (MAX_RUN_DEPTH + 1));
        let misplaced = || serde::de::Error::custom(format!("{} is too deep, or has no parent", shorten(&path, 200)));
        parent.ok_or_else(misplaced)?.insert(id.to_owned(), status);
    }
    Ok(nodes)
}

/// The path of the innermost node that failed in this way.
pub fn failed_node(nodes: &Nodes, failure: &Failure) -> Option<String> {
    if let Some(dynamic) = nodes.get(DYNAMIC_NODE) {
        return failed_node(&dynamic.sub_node_status, failure);
    }
    let (id, status) = nodes.iter().rfind(|(_, status)| status.error.as_ref() == Some(failure))?;
    Some(failed_node(&status.sub_node_status, failure).map_or_else(|| id.clone(), |inner| format!("{id}/{inner}")))
}

#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    String => #[serde(skip_serializing_if = "is_default")],
    u32 => #[serde(skip_serializing_if = "is_default")],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: Phase,
    pub started_at: Option<Timestamp>,
    pub stopped_at: Option<Timestamp>,
    pub last_updated_at: Option<Timestamp>,
    pub message: String,
    /// Only for people and other programs. The controller works its paths out anew.
    pub data_dir: String,
    pub output_ref: String,
    /// Reconciles in a row that a system error has ended.
    pub failed_attempts: u32,
    pub def_version: u32,
    pub error: Option<Failure>,
    #[serde(serialize_with = "write_nodes", deserialize_with = "read_nodes", skip_serializing_if = "is_default")]
    pub node_status: Nodes,
    #[serde(skip_serializing_if = "is_default")]
    pub berth: StatusExtension,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatusExtension {
    /// Of everything that is under a `berth` key.
    pub version: u32,
    /// The phase as a word, and the finished and all top-level nodes, for `kubectl get`.
    pub state: String,
    pub progress: String,
    /// The workflow ends without its failure node, since it cannot be run any further.
    pub abandoned: bool,
    /// The outputs as the text of plain JSON, if they are small. A merge patch could not carry a null inside them.
    pub outputs: String,
    /// Pods that were stopped for an eviction while the workflow was in backoff. Their tasks have yet to be relaunched.
    #[serde(rename = "yielded")]
    pub evicted_pods: BTreeSet<String>,
    pub flyteadmin: Reported,
    /// What is down, while the whole workflow waits for it.
    pub waiting_on: Option<Dependency>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Dependency {
    Flyteadmin,
    Store,
    StoreAccess,
    ApiServer,
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Flyteadmin => "flyteadmin",
            Self::Store => "the store",
            Self::StoreAccess => "access to the store",
            Self::ApiServer => "the API server",
        })
    }
}

/// What flyteadmin has been told, as far as that must be taken back when work is stopped.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reported {
    pub phase: Phase,
    /// The unique ids of the nodes that it takes to be under way.
    pub nodes: BTreeSet<String>,
    /// The names of the child executions that may be under way.
    pub children: BTreeSet<String>,
    /// The last number given to a task event that repeats a phase.
    pub revision: u32,
}

#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    pub phase: NodePhase,
    pub queued_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub stopped_at: Option<Timestamp>,
    /// When the current attempt began, moved on by the time that it has waited for quota.
    pub la_started_at: Option<Timestamp>,
    pub message: String,
    /// The attempts before the current one.
    pub attempts: u32,
    pub system_failures: u32,
    pub cached: bool,
    pub parent_node: String,
    pub error: Option<Failure>,
    pub sub_node_status: Nodes,
    #[serde(rename = "TaskNodeStatus")]
    pub task: Option<TaskStatus>,
    pub branch_status: Option<BranchStatus>,
    pub workflow_node_status: Option<InnerStatus>,
    pub dynamic_node_status: Option<DynamicStatus>,
    pub gate_node_status: Option<InnerStatus>,
    pub array_node_status: Option<Box<ArrayStatus>>,
    pub berth: NodeExtension,
}

impl NodeStatus {
    /// The number in the names of the current pod and output folder.
    pub fn run(&self) -> u32 {
        self.attempts.saturating_add(self.berth.relaunches)
    }
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeExtension {
    /// Pods that were given up through no fault of the task's, and spent no attempt.
    pub relaunches: u32,
    /// How much of the workflow's parallelism it takes up.
    pub slots: u32,
    /// Set while it waits for quota, which stops its clocks.
    pub waiting_since: Option<Timestamp>,
    /// What does not count against its active deadline.
    #[serde(rename = "excusedMillis")]
    pub paused_millis: i64,
    /// Set on a gate that is not open yet.
    pub waiting_on: Option<WaitingOn>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WaitingOn {
    Signal { id: String },
    Sleep,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskStatus {
    pub phase: TaskPhase,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BranchStatus {
    pub phase: BranchPhase,
    pub final_node_id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InnerStatus {
    pub phase: InnerPhase,
    #[serde(serialize_with = "as_go_struct", skip_serializing_if = "Option::is_none")]
    pub execution_error: Option<Failure>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DynamicStatus {
    pub phase: InnerPhase,
    pub error: Option<Failure>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ArrayStatus {
    pub phase: InnerPhase,
    /// The first item's failure.
    #[serde(serialize_with = "as_go_struct", skip_serializing_if = "Option::is_none")]
    pub execution_error: Option<Failure>,
    pub subphase: CompactArray,
    pub subtphase: CompactArray,
    pub subattempts: CompactArray,
    pub subsysfailures: CompactArray,
    pub berth: ArrayExtension,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ArrayExtension {
    pub relaunches: CompactArray,
    /// The items that were stopped when the map ended. Their phase is `Failed`, as Flyte has no other for that.
    #[serde(skip_serializing_if = "is_default")]
    pub stopped: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    pub code: String,
    pub message: String,
    pub kind: ErrorKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum ErrorKind {
    #[default]
    User = 1,
    System = 2,
}

impl<'de> Deserialize<'de> for ErrorKind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer)
            .map(|kind| if kind == "SYSTEM" || kind == 2 { Self::System } else { Self::User })
    }
}

#[expect(clippy::ref_option, reason = "serde passes the field")]
fn as_go_struct<S: Serializer>(failure: &Option<Failure>, serializer: S) -> Result<S::Ok, S::Error> {
    let fields = |it: &Failure| json!({"code": it.code, "message": it.message, "kind": it.kind as u32});
    failure.as_ref().map(fields).serialize(serializer)
}

impl Failure {
    pub fn user(code: &str, message: impl fmt::Display) -> Self {
        Self { code: shorten(code, 128), message: shorten(&message.to_string(), 2048), kind: ErrorKind::User }
    }

    pub fn system(code: &str, message: impl fmt::Display) -> Self {
        Self { kind: ErrorKind::System, ..Self::user(code, message) }
    }

    /// The line that says most: the exception's own, with which a traceback of any other form ends.
    pub fn cause(&self) -> &str {
        let has_text = |line: &&str| !line.trim().is_empty();
        let line = match self.message.split_once(EXCEPTION) {
            Some((_, exception)) => exception.lines().find(has_text),
            None => self.message.lines().rfind(has_text),
        };
        line.unwrap_or_default().trim()
    }
}

impl From<&Failure> for ExecutionError {
    fn from(Failure { code, message, kind }: &Failure) -> Self {
        Self { code: code.clone(), message: message.clone(), kind: *kind as i32 }
    }
}

impl From<&ExecutionError> for Failure {
    fn from(error: &ExecutionError) -> Self {
        (if error.kind() == execution_error::ErrorKind::System { Self::system } else { Self::user })(
            &error.code,
            &error.message,
        )
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

/// What flytekit writes between a traceback and the exception's type and text.
const EXCEPTION: &str = "\nMessage:\n\n";

/// Without flytekit's traceback.
pub fn exception(text: &str) -> &str {
    text.split_once(EXCEPTION).map_or(text, |(_, exception)| exception.trim())
}

/// Cuts out the middle, since a traceback has its cause at the end. An exception of flytekit's keeps its start too.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.split_once(EXCEPTION).filter(|_| text.len() > limit && limit >= 64) {
        None => cut(text, limit / 4, limit),
        Some((trace, exception)) => {
            let exception = cut(exception, limit / 3, limit / 2);
            let rest = limit - exception.len() - EXCEPTION.len();
            format!("{}{EXCEPTION}{exception}", cut(trace, rest / 2, rest))
        }
    }
}

/// Keeps `head` bytes, and as much of the end as fits.
pub fn cut(text: &str, head: usize, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let tail = limit.saturating_sub(head + 5);
    format!("{} ... {}", &text[..text.floor_char_boundary(head)], &text[text.ceil_char_boundary(text.len() - tail)..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_message_keeps_the_exceptions_own_line() {
        let details = "\n    a layer does not fit".repeat(200);
        let trace = format!("    File \"train.py\", line 1\n{details}\n").repeat(3);
        let failure =
            Failure::user("USER:Error", format!("Trace:\n\n{trace}\nMessage:\n\n    ValueError: bad shape{details}"));
        assert!(failure.message.len() <= 2048 && failure.message.starts_with("Trace:"));
        assert_eq!(failure.cause(), "ValueError: bad shape");
        for limit in [1024, 240] {
            let again = shorten(&format!("Node n0: {failure}"), limit);
            assert!(again.len() <= limit && again.contains("ValueError: bad shape\n"), "{again}");
        }
    }

    #[test]
    fn a_status_of_version_1_is_read_and_written_unchanged() {
        let stored: Value = serde_json::from_str(include_str!("../fixtures/status-v1.json")).unwrap();
        let status: Status = serde_json::from_value(stored.clone()).unwrap();
        let array = status.node_status["n1"].array_node_status.as_ref().unwrap();
        assert_eq!((status.phase, status.node_status["n0"].run()), (Phase::Running, 3));
        assert_eq!([0, 1].map(|item| array.subphase.get(item)), [NodePhase::Queued, NodePhase::Failed].map(u32::from));
        assert_eq!(array.berth.relaunches.get(0), 1);
        assert_eq!(json!(status), stored);
    }

    #[test]
    fn deep_statuses_are_written_under_their_paths() {
        let nested = |levels| {
            let within = |inner, _| {
                Nodes::from([("n".into(), Box::new(NodeStatus { sub_node_status: inner, ..<_>::default() }))])
            };
            Status { node_status: (0..levels).fold(Nodes::new(), within), ..Status::default() }
        };
        for (levels, entries) in [(32, 1), (33, 2), (100, 4)] {
            let written = json!(nested(levels));
            assert_eq!(written["nodeStatus"].as_object().unwrap().len(), entries);
            assert!(serde_json::from_str::<Status>(&written.to_string()).unwrap() == nested(levels));
        }
        let endless: Value = (1..500).map(|levels| (vec!["n"; levels].join("/"), json!({}))).collect();
        for nodes in [json!({"a/b": {}}), endless] {
            let error = serde_json::from_value::<Status>(json!({"nodeStatus": nodes})).unwrap_err();
            assert!(error.to_string().ends_with("is too deep, or has no parent"), "{error}");
        }
    }

    #[test]
    fn a_long_text_keeps_both_ends() {
        assert_eq!(shorten("short", 20), "short");
        assert_eq!(shorten(&format!("start{}the cause", "é".repeat(99)), 20), "start ... the cause");
    }
}
