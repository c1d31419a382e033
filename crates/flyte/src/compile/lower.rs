//! Turns nested nodes into flat graphs with edges, and collects what they refer to.

use std::collections::BTreeSet;

use prost::Message;

use super::{entities::Entities, error::CompileError};
use crate::{
    graph::{
        Array, Branch, Call, Case, Deadline, Definition, Gate, Graph, GraphError, MAX_DEPTH, Node, RUN_TO_COMPLETION,
        Requirements,
    },
    launch_plan::PlanSettings,
    names::{END_NODE, START_NODE},
    proto::{
        self, ArrayNode, Binding, BindingData, IfElseBlock, Literal, NodeMetadata, Resources, TaskNode, Variables,
        WorkflowNode, WorkflowTemplate, array_node, binding_data::Value as Data, gate_node::Condition, if_else_block,
        node::Target, node_metadata as overrides, parameter::Behavior, task_node, workflow_metadata::OnFailurePolicy,
        workflow_node::Reference,
    },
};

pub(super) struct Lowering<'a> {
    entities: &'a Entities,
    /// Whether Flyte's own compiler has already added the start and the end, and named the branches' children.
    is_compiled: bool,
    definition: Definition,
    depth: usize,
    /// Each node may need a copy of its task, so a small graph can come to a great deal.
    task_bytes: usize,
}

impl<'a> Lowering<'a> {
    pub(super) fn new(entities: &'a Entities, is_compiled: bool) -> Self {
        Self { entities, is_compiled, definition: Definition::default(), depth: 0, task_bytes: 0 }
    }

    pub(super) fn definition(mut self, workflow: &WorkflowTemplate) -> Result<Definition, CompileError> {
        let spec = self.graph(workflow)?;
        Ok(Definition { spec, ..self.definition })
    }

    fn graph(&mut self, workflow: &WorkflowTemplate) -> Result<Graph, CompileError> {
        let id = self.entities.filled(workflow.id.as_ref());
        let mut graph = Graph {
            id: format!("{}:{}:{}", id.project, id.domain, id.name),
            output_bindings: workflow.outputs.iter().map(with_start_node).collect(),
            ..Graph::default()
        };
        if workflow.metadata.is_some_and(|metadata| metadata.on_failure() != OnFailurePolicy::FailImmediately) {
            RUN_TO_COMPLETION.clone_into(&mut graph.on_failure_policy);
        }
        graph.outputs.variables = workflow.interface.as_ref().map(|both| both.outputs().clone()).unwrap_or_default();
        strip(&mut graph.outputs.variables);
        for (id, kind, input_bindings) in
            [(START_NODE, "start", Vec::new()), (END_NODE, "end", graph.output_bindings.clone())]
        {
            let node = Node { id: id.into(), kind: kind.into(), input_bindings, ..Node::default() };
            graph.nodes.insert(id.into(), node.into());
        }

        let within = |cause| CompileError::InWorkflow(id.name.clone(), Box::new(cause));
        let is_own = |node: &&proto::Node| !self.is_compiled || ![START_NODE, END_NODE].contains(&node.id.as_str());
        let nodes: Vec<_> = workflow.nodes.iter().filter(is_own).collect();
        for node in &nodes {
            self.add(&mut graph, node, node.id.clone()).map_err(within)?;
        }
        if let Some(handler) = &workflow.failure_node {
            self.add(&mut graph, handler, handler.id.clone()).map_err(within)?;
            graph.on_failure = graph.nodes.remove(&handler.id);
        }
        link(&mut graph, &nodes);
        Ok(graph)
    }

    fn add(&mut self, graph: &mut Graph, source: &proto::Node, id: String) -> Result<(), CompileError> {
        let node =
            self.node(graph, source, id.clone()).map_err(|cause| CompileError::InNode(id.clone(), cause.into()))?;
        let promised = node.input_bindings.iter().flat_map(Binding::promises).map(|promise| &promise.node_id);
        let upstream: BTreeSet<_> = source.upstream_node_ids.iter().chain(promised).cloned().collect();
        graph.edges.upstream.insert(id.clone(), upstream.into_iter().filter(|id| !id.is_empty()).collect());
        graph.nodes.insert(id, node.into()).map_or(Ok(()), |other| Err(CompileError::DuplicateId(other.id)))
    }

    fn node(&mut self, graph: &mut Graph, source: &proto::Node, id: String) -> Result<Node, CompileError> {
        if self.depth > MAX_DEPTH {
            return Err(GraphError::TooDeep.into());
        }
        let metadata = source.metadata.clone().unwrap_or_default();
        let mut node = Node {
            id,
            name: metadata.name.clone(),
            input_bindings: source.inputs.iter().map(with_start_node).collect(),
            output_alias: source.output_aliases.clone(),
            interruptible: metadata.interruptible_value.map(|overrides::InterruptibleValue::Interruptible(is)| is),
            ..Node::default()
        };
        limit(&mut node, metadata.retries.map_or(0, |strategy| strategy.retries), metadata.timeout.as_ref());
        self.depth += 1;
        let kind = match source.target.as_ref().ok_or(CompileError::UnknownKind)? {
            Target::TaskNode(task) => self.task(&mut node, task, &metadata).map(|()| "task"),
            Target::WorkflowNode(call) => self.call(&mut node, call).map(|()| "workflow"),
            Target::ArrayNode(array) => self.array(graph, &mut node, array).map(|()| "array"),
            Target::GateNode(gate) => lower_gate(&mut node, gate.condition.clone()).map(|()| "gate"),
            Target::BranchNode(branch) => {
                let block = branch.if_else.as_ref().ok_or(CompileError::EmptyBranch)?;
                self.branch(graph, &mut node, block).map(|()| "branch")
            }
        };
        self.depth -= 1;
        Ok(Node { kind: kind?.to_owned(), ..node })
    }

    fn task(&mut self, node: &mut Node, source: &TaskNode, own: &NodeMetadata) -> Result<(), CompileError> {
        let id = source.reference.as_ref().map(|task_node::Reference::ReferenceId(id)| id);
        node.task = self.entities.key("TASK", id);
        let unknown = || GraphError::NoTask(self.entities.filled(id).name);
        let mut task = self.entities.tasks.get(&node.task).ok_or_else(unknown)?.clone();
        self.task_bytes += task.encoded_len();
        if self.task_bytes > 128 << 20 {
            return Err(CompileError::TasksTooLarge);
        }
        task.id = Some(self.entities.filled(id));
        let interface = task.interface.get_or_insert_default();
        interface.inputs.iter_mut().chain(&mut interface.outputs).for_each(|map| strip(&mut map.variables));
        bind_optional(node, task.inputs());

        let metadata = task.metadata.get_or_insert_default();
        limit(node, metadata.retries.map_or(0, |strategy| strategy.retries), metadata.timeout.as_ref());
        let inherited =
            metadata.interruptible_value.map(|proto::task_metadata::InterruptibleValue::Interruptible(is)| is);
        node.interruptible = node.interruptible.or(inherited);
        // A node has no place for cache settings, so one that overrides them gets a task of its own.
        let before = metadata.clone();
        if let Some(overrides::CacheableValue::Cacheable(is)) = own.cacheable_value {
            metadata.discoverable = is;
        }
        if let Some(overrides::CacheSerializableValue::CacheSerializable(is)) = own.cache_serializable_value {
            metadata.cache_serializable = is;
        }
        if let Some(overrides::CacheVersionValue::CacheVersion(version)) = &own.cache_version_value {
            metadata.discovery_version.clone_from(version);
        }
        if *metadata != before {
            let cache = (metadata.discoverable, metadata.cache_serializable, &metadata.discovery_version);
            node.task = format!("{} cache:{cache:?}", node.task);
        }
        self.definition.tasks.insert(node.task.clone(), task.into());

        let overrides = source.overrides.clone().unwrap_or_default();
        let Resources { requests, limits } = overrides.resources.unwrap_or_default();
        node.resources = Requirements { requests: Resources::list(&requests), limits: Resources::list(&limits) };
        node.container_image = overrides.container_image;
        node.extended_resources = overrides.extended_resources;
        node.pod_template = overrides.pod_template;
        Ok(())
    }

    /// A launch plan that is at hand becomes a sub-workflow with the plan's inputs bound.
    fn call(&mut self, node: &mut Node, source: &WorkflowNode) -> Result<(), CompileError> {
        let (entities, mut settings) = (self.entities, None);
        let id = match source.reference.as_ref().ok_or(CompileError::EmptyCall)? {
            Reference::SubWorkflowRef(id) => Some(id),
            Reference::LaunchplanRef(id) if entities.uses_flyteadmin => {
                node.workflow = Some(Call { launch_plan_ref_id: Some(id.clone()), ..Call::default() });
                return Ok(());
            }
            Reference::LaunchplanRef(id) => {
                let plan = entities.launch_plan(id).ok_or_else(|| CompileError::NoLaunchPlan(id.name.clone()))?;
                for (var, fixed) in plan.fixed_inputs.iter().flat_map(|fixed| &fixed.literals) {
                    node.input_bindings.retain(|binding| binding.var != *var);
                    bind(node, var, fixed);
                }
                for (var, parameter) in plan.default_inputs.iter().flat_map(|defaults| &defaults.parameters) {
                    if let Some(Behavior::Default(value)) = &parameter.behavior {
                        bind(node, var, value);
                    }
                }
                settings = Some(PlanSettings::of(plan));
                plan.workflow_id.as_ref()
            }
        };
        let key = entities.key("WORKFLOW", id);
        let unknown = || CompileError::NoWorkflow(entities.filled(id).name);
        let workflow = entities.workflows.get(&key).ok_or_else(unknown)?;
        if let Some(interface) = &workflow.interface {
            bind_optional(node, interface.inputs());
        }
        if !self.definition.sub_workflows.contains_key(&key) {
            let graph = self.graph(workflow)?;
            self.definition.sub_workflows.insert(key.clone(), graph);
        }
        if let Some(settings) = &mut settings
            && workflow.metadata_defaults.unwrap_or_default().interruptible
        {
            settings.interruptible.get_or_insert(true);
        }
        let plan = settings.filter(|settings| *settings != PlanSettings::default()).map(Box::new);
        node.workflow = Some(Call { sub_workflow_ref: Some(key), plan, ..Call::default() });
        Ok(())
    }

    fn array(&mut self, graph: &mut Graph, node: &mut Node, source: &ArrayNode) -> Result<(), CompileError> {
        let inner = source.node.as_ref().ok_or(CompileError::EmptyMap)?;
        let mut array = Array {
            node: self.node(graph, inner, inner.id.clone())?,
            parallelism: source.parallelism_option.map(|array_node::ParallelismOption::Parallelism(most)| most),
            bound_inputs: source.bound_inputs.clone(),
            run_all_sub_nodes: source.run_all_sub_nodes,
            ..Array::default()
        };
        // The items get these from the map.
        array.node.input_bindings.retain(|inner| node.input_bindings.iter().all(|outer| outer.var != inner.var));
        match source.success_criteria {
            Some(array_node::SuccessCriteria::MinSuccesses(count)) => array.min_successes = Some(count),
            // By way of its text, so that 0.1 does not become 0.10000000149.
            Some(array_node::SuccessCriteria::MinSuccessRatio(ratio)) => {
                array.min_success_ratio = ratio.to_string().parse().ok();
            }
            None => {}
        }
        node.array = Some(array.into());
        Ok(())
    }

    fn branch(&mut self, graph: &mut Graph, node: &mut Node, block: &IfElseBlock) -> Result<(), CompileError> {
        // flytekit numbers a branch's children from n0 again.
        let mut adopt = |child: &proto::Node| {
            let id = if self.is_compiled { child.id.clone() } else { format!("{}-{}", node.id, child.id) };
            self.add(graph, child, id.clone()).map(|()| id)
        };
        let mut cases = Vec::new();
        for case in block.case.as_deref().into_iter().chain(&block.other) {
            let then = adopt(case.then_node.as_ref().ok_or(CompileError::EmptyCase)?)?;
            cases.push(Case { condition: case.condition.clone().unwrap_or_default(), then });
        }
        let mut cases = cases.into_iter();
        let mut branch = Branch { r#if: cases.next().ok_or(CompileError::EmptyBranch)?, ..Branch::default() };
        branch.else_if = cases.collect();
        match &block.default {
            Some(if_else_block::Default::ElseNode(child)) => branch.r#else = Some(adopt(child)?),
            Some(if_else_block::Default::Error(error)) => branch.else_fail = Some(error.clone()),
            None => {}
        }
        node.branch = Some(branch);
        Ok(())
    }
}

fn lower_gate(node: &mut Node, condition: Option<Condition>) -> Result<(), CompileError> {
    let of = |kind: &str| Gate { kind: kind.to_owned(), ..Gate::default() };
    node.gate = Some(match condition.ok_or(CompileError::EmptyGate)? {
        Condition::Approve(approve) => Gate { approve: Some(approve), ..of("approve") },
        Condition::Signal(signal) => Gate { signal: Some(signal), ..of("signal") },
        Condition::Sleep(sleep) => {
            // flytekit gives every sleep a timeout of one hour, however long it is.
            (node.execution_deadline, node.active_deadline) = Default::default();
            Gate { sleep: Some(sleep), ..of("sleep") }
        }
    });
    Ok(())
}

/// Sets the retries and the deadlines that are not set yet.
fn limit(node: &mut Node, retries: u32, timeout: Option<&prost_types::Duration>) {
    node.retry.min_attempts = node.retry.min_attempts.or((retries > 0).then(|| retries.saturating_add(1)));
    if let (None, Some(timeout)) = (node.execution_deadline.get(), timeout.map(proto::duration)) {
        (node.execution_deadline, node.active_deadline) = (Deadline(timeout), Deadline(timeout * 2));
    }
}

fn bind(node: &mut Node, var: &str, value: &Literal) {
    if node.input_bindings.iter().all(|binding| binding.var != var) {
        node.input_bindings.push(Binding::constant(var, value.clone()));
    }
}

fn bind_optional(node: &mut Node, inputs: &Variables) {
    for (var, variable) in inputs {
        if variable.r#type.as_ref().is_some_and(proto::LiteralType::is_optional) {
            bind(node, var, &Literal::none());
        }
    }
}

fn strip(variables: &mut Variables) {
    variables.values_mut().filter_map(|variable| variable.r#type.as_mut()).for_each(proto::LiteralType::strip);
}

/// A promise that names no node means an input of the workflow.
fn with_start_node(binding: &Binding) -> Binding {
    fn fill_start_node(data: &mut BindingData) {
        match &mut data.value {
            Some(Data::Promise(promise)) if promise.node_id.is_empty() => promise.node_id = START_NODE.into(),
            Some(Data::Collection(list)) => list.bindings.iter_mut().for_each(fill_start_node),
            Some(Data::Map(map)) => map.bindings.values_mut().for_each(fill_start_node),
            _ => {}
        }
    }
    let mut binding = binding.clone();
    if let Some(data) = &mut binding.binding {
        fill_start_node(data);
    }
    binding
}

/// Hangs the top-level nodes between the start and the end.
fn link(graph: &mut Graph, top: &[&proto::Node]) {
    let edges = &mut graph.edges;
    for node in top {
        let upstream = edges.upstream.entry(node.id.clone()).or_default();
        if upstream.is_empty() {
            upstream.push(START_NODE.into());
        }
        upstream.iter().for_each(|from| edges.downstream.entry(from.clone()).or_default().push(node.id.clone()));
    }
    let ids = top.iter().map(|node| node.id.as_str()).chain([START_NODE]);
    let promised = graph.output_bindings.iter().flat_map(Binding::promises).map(|promise| promise.node_id.as_str());
    let last: BTreeSet<_> = ids.filter(|id| !edges.downstream.contains_key(*id)).chain(promised).collect();
    for id in last {
        edges.downstream.entry(id.into()).or_default().push(END_NODE.into());
        edges.upstream.entry(END_NODE.into()).or_default().push(id.into());
    }
    edges.upstream.retain(|_, upstream| !upstream.is_empty());
}
