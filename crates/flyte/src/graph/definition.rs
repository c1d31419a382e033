use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize, Serializer};

use super::error::GraphError;
use crate::{
    go_json::{is_default, null_as_default},
    launch_plan::PlanSettings,
    proto::{
        Alias, ApproveCondition, Binding, BooleanExpression, ExtendedResources, Identifier, K8sPod, SignalCondition,
        SleepCondition, TaskTemplate, VariableMap,
    },
};

pub(crate) const RUN_TO_COMPLETION: &str = "FAIL_AFTER_EXECUTABLE_NODES_COMPLETE";

/// A workflow with everything that it refers to. Its keys are opaque. It can run only after [`Self::prepare`].
#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Definition {
    pub spec: Graph,
    /// Boxed, as the nodes are, since even a map of one entry makes room for eleven.
    pub tasks: BTreeMap<String, Box<TaskTemplate>>,
    pub sub_workflows: BTreeMap<String, Graph>,
}

#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Graph {
    pub id: String,
    pub nodes: BTreeMap<String, Box<Node>>,
    pub(crate) edges: Edges,
    /// What older objects have in place of `edges.downstream`.
    pub(crate) connections: Links,
    pub outputs: VariableMap,
    pub output_bindings: Vec<Binding>,
    pub on_failure: Option<Box<Node>>,
    pub(crate) on_failure_policy: String,
    /// The nodes that no branch holds, each after those that it needs.
    #[serde(skip)]
    pub order: Vec<String>,
}

impl Graph {
    /// Whether nodes that do not depend on a failed one still run.
    pub fn runs_to_completion(&self) -> bool {
        self.on_failure_policy == RUN_TO_COMPLETION
    }

    /// With the failure node.
    pub fn node(&self, id: &str) -> Option<&Node> {
        self.on_failure.as_ref().filter(|node| node.id == id).or_else(|| self.nodes.get(id)).map(AsRef::as_ref)
    }
}

type Links = BTreeMap<String, Vec<String>>;

#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Edges {
    pub(crate) downstream: Links,
    pub(crate) upstream: Links,
}

#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Node {
    pub id: String,
    pub name: String,
    pub(crate) kind: String,
    pub(crate) task: String,
    pub branch: Option<Branch>,
    pub(crate) workflow: Option<Call>,
    pub(crate) gate: Option<Gate>,
    pub(crate) array: Option<Box<Array>>,
    pub input_bindings: Vec<Binding>,
    pub output_alias: Vec<Alias>,
    pub retry: Retry,
    /// For one attempt.
    pub execution_deadline: Deadline,
    /// For all attempts.
    pub active_deadline: Deadline,
    pub interruptible: Option<bool>,
    pub container_image: String,
    pub resources: Requirements,
    pub extended_resources: Option<ExtendedResources>,
    pub pod_template: Option<K8sPod>,
    /// The nodes that must have succeeded before it starts, other than the start node.
    #[serde(skip)]
    pub needs: Vec<String>,
}

impl Node {
    /// If it calls a launch plan of the package, what that plan sets.
    pub fn plan_settings(&self) -> Option<&PlanSettings> {
        self.workflow.as_ref()?.plan.as_deref()
    }
}

/// What a node does.
#[derive(Clone, Copy, Debug)]
pub enum NodeKind<'a> {
    /// The key of the task, and the task.
    Task(&'a str, &'a TaskTemplate),
    Branch(&'a Branch),
    SubWorkflow(&'a Graph),
    LaunchPlan(&'a Identifier),
    Sleep(&'a SleepCondition),
    Approve(&'a ApproveCondition),
    Signal(&'a SignalCondition),
    Array(&'a Array),
}

impl Definition {
    pub fn kind_of<'a>(&'a self, node: &'a Node) -> Result<NodeKind<'a>, GraphError> {
        let (call, gate) = (node.workflow.as_ref(), node.gate.as_ref());
        let found = match node.kind.as_str() {
            "task" => {
                let task = self.tasks.get(&node.task).ok_or_else(|| GraphError::NoTask(node.task.clone()))?;
                Some(NodeKind::Task(&node.task, task))
            }
            "branch" => node.branch.as_ref().map(NodeKind::Branch),
            "array" => node.array.as_deref().map(NodeKind::Array),
            "workflow" => match call.and_then(|call| call.sub_workflow_ref.as_ref()) {
                Some(key) => {
                    let graph = self.sub_workflows.get(key).ok_or_else(|| GraphError::NoSubWorkflow(key.clone()))?;
                    Some(NodeKind::SubWorkflow(graph))
                }
                None => call.and_then(|call| call.launch_plan_ref_id.as_ref()).map(NodeKind::LaunchPlan),
            },
            "gate" => gate.and_then(|Gate { sleep, approve, signal, .. }| {
                let waits = approve.as_ref().map(NodeKind::Approve).or(signal.as_ref().map(NodeKind::Signal));
                sleep.as_ref().map(NodeKind::Sleep).or(waits)
            }),
            kind => return Err(GraphError::UnknownKind(kind.to_owned())),
        };
        found.ok_or_else(|| GraphError::Incomplete(node.kind.clone()))
    }

    /// Every node of every graph, with the nodes inside maps.
    pub fn all_nodes(&self) -> impl Iterator<Item = &Node> {
        let graphs = std::iter::once(&self.spec).chain(self.sub_workflows.values());
        let nodes = graphs.flat_map(|graph| graph.nodes.values().chain(&graph.on_failure)).map(AsRef::as_ref);
        nodes.flat_map(|node| std::iter::successors(Some(node), |node| node.array.as_ref().map(|array| &array.node)))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Retry {
    pub min_attempts: Option<u32>,
}

/// Written as Go writes a duration. Zero means none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Deadline(pub(crate) SignedDuration);

impl Deadline {
    pub fn get(self) -> Option<SignedDuration> {
        self.0.is_positive().then_some(self.0)
    }
}

impl Serialize for Deadline {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}s", self.0.as_secs_f64()))
    }
}

#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Requirements {
    pub requests: BTreeMap<String, String>,
    pub limits: BTreeMap<String, String>,
}

#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Branch {
    pub(crate) r#if: Case,
    pub(crate) else_if: Vec<Case>,
    pub r#else: Option<String>,
    pub else_fail: Option<crate::proto::Error>,
}

impl Branch {
    pub fn cases(&self) -> impl Iterator<Item = &Case> {
        std::iter::once(&self.r#if).chain(&self.else_if)
    }

    pub fn children(&self) -> impl Iterator<Item = &String> {
        self.cases().map(|case| &case.then).chain(&self.r#else)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub condition: BooleanExpression,
    pub then: String,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Call {
    pub(crate) sub_workflow_ref: Option<String>,
    pub(crate) launch_plan_ref_id: Option<Identifier>,
    /// Of the launch plan that the sub-workflow stands for.
    #[serde(rename = "berth")]
    pub(crate) plan: Option<Box<PlanSettings>>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Gate {
    pub(crate) kind: String,
    pub(crate) approve: Option<ApproveCondition>,
    pub(crate) signal: Option<SignalCondition>,
    pub(crate) sleep: Option<SleepCondition>,
}

#[serde_with::apply(_ => #[serde(deserialize_with = "null_as_default", skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Array {
    #[serde(rename = "SubNodeSpec")]
    pub node: Node,
    pub parallelism: Option<u32>,
    pub(crate) min_successes: Option<u32>,
    pub(crate) min_success_ratio: Option<f64>,
    pub bound_inputs: Vec<String>,
    /// Whether the remaining items still run once too many have failed.
    pub run_all_sub_nodes: bool,
}

impl Array {
    pub fn maps_a_task(&self) -> bool {
        self.node.kind == "task"
    }

    /// How many of `size` items must succeed.
    pub fn required(&self, size: usize) -> usize {
        #[expect(clippy::cast_possible_truncation, clippy::cast_precision_loss, clippy::cast_sign_loss)]
        // Without the margin, 0.07 of 100 would round up to 8.
        let share = |ratio: f64| (ratio.clamp(0.0, 1.0) * size as f64 - 1e-9).ceil() as usize;
        self.min_successes.map(|count| count as usize).or(self.min_success_ratio.map(share)).unwrap_or(size)
    }
}
