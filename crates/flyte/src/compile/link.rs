//! Finds the tasks and launch plans that a workflow refers to, where they have other identifiers than it gives them.

use std::collections::BTreeSet;

use super::{
    entities::Entities,
    error::{CompileError, Reference},
};
use crate::{
    library::Library,
    proto::{
        Binding, BindingData, Identifier, Node, NodeMetadata, OutputReference, ResourceType, TaskNode, TaskTemplate,
        WorkflowNode, WorkflowTemplate, binding_data, node::Target, task_node, workflow_node,
    },
};

/// That one workflow may draw on.
const MAX_PACKAGES: usize = 16;

/// The registered package that holds something, if there is one. Until the caller knows, it fails with
/// [`CompileError::NotLookedUp`], and then compiles again.
pub type Registry<'a> = &'a dyn Fn(&Reference) -> Result<Option<Library>, CompileError>;

/// A workflow that does nothing but call a task.
pub(crate) fn workflow_of(task: &TaskTemplate, id: Identifier, metadata: Option<NodeMetadata>) -> WorkflowTemplate {
    let from = |node: &str, var: &String| {
        let promise = OutputReference { node_id: node.to_owned(), var: var.clone(), attr_path: Vec::new() };
        Binding { var: var.clone(), binding: Some(BindingData { value: Some(binding_data::Value::Promise(promise)) }) }
    };
    let reference = task.id.clone().map(task_node::Reference::ReferenceId);
    let node = Node {
        id: "n0".into(),
        metadata,
        inputs: task.inputs().keys().map(|var| from("", var)).collect(),
        target: Some(Target::TaskNode(TaskNode { reference, overrides: None })),
        ..Node::default()
    };
    WorkflowTemplate {
        id: Some(Identifier { resource_type: ResourceType::Workflow.into(), ..id }),
        interface: task.interface.clone(),
        outputs: task.outputs().keys().map(|var| from(&node.id, var)).collect(),
        nodes: vec![node],
        ..WorkflowTemplate::default()
    }
}

pub(super) struct Linker<'a> {
    entities: &'a mut Entities,
    registry: Registry<'a>,
    packages: usize,
    /// The keys of the workflows that have been reached, and of those that have yet to be linked.
    reached: BTreeSet<String>,
    open: Vec<String>,
}

impl<'a> Linker<'a> {
    /// Leaves only references that `entities` holds, in this workflow and in all that it reaches.
    pub(super) fn link(
        entities: &'a mut Entities,
        workflow: &mut WorkflowTemplate,
        registry: Registry<'a>,
    ) -> Result<(), CompileError> {
        let mut linker = Self { entities, registry, packages: 0, reached: BTreeSet::new(), open: Vec::new() };
        linker.workflow(workflow)?;
        while let Some(key) = linker.open.pop() {
            if let Some(mut called) = linker.entities.workflows.get(&key).cloned() {
                linker.workflow(&mut called)?;
                linker.entities.workflows.insert(key, called);
            }
        }
        Ok(())
    }

    fn workflow(&mut self, workflow: &mut WorkflowTemplate) -> Result<(), CompileError> {
        for (node, is_item) in workflow.calls() {
            match node.callee() {
                Some((ResourceType::Task, id)) => {
                    self.resolve(ResourceType::Task, id)?;
                    let key = self.entities.key("TASK", Some(id));
                    if is_item {
                        self.wrap(node, &key);
                    }
                }
                Some((ResourceType::LaunchPlan, id)) => {
                    self.resolve(ResourceType::LaunchPlan, id)?;
                    let plan = self.entities.launch_plan(id).and_then(|plan| plan.workflow_id.clone());
                    self.reach(plan.as_ref());
                }
                Some((_, id)) => self.reach(Some(id)),
                None => {}
            }
        }
        Ok(())
    }

    fn reach(&mut self, workflow: Option<&Identifier>) {
        let key = self.entities.key("WORKFLOW", workflow);
        if self.reached.insert(key.clone()) {
            self.open.push(key);
        }
    }

    /// A mapped reference task cannot pick its item from the lists, as the items of a sub-workflow need not.
    fn wrap(&mut self, node: &mut Node, key: &str) {
        let Some(task) = self.entities.tasks.get(key) else { return };
        let name = format!("{}.map{}", task.name(), self.entities.workflows.len());
        let workflow =
            workflow_of(task, Identifier { name, ..self.entities.filled(task.id.as_ref()) }, node.metadata.take());
        let reference = workflow.id.clone().map(workflow_node::Reference::SubWorkflowRef);
        node.target = Some(Target::WorkflowNode(WorkflowNode { reference }));
        self.entities.workflows.insert(self.entities.key("WORKFLOW", workflow.id.as_ref()), workflow);
    }

    /// The namespace is the scope of a name, so projects and domains are not compared.
    fn resolve(&mut self, kind: ResourceType, id: &mut Identifier) -> Result<(), CompileError> {
        let is_exact = match kind {
            ResourceType::Task => self.entities.tasks.contains_key(&self.entities.key("TASK", Some(id))),
            _ => self.entities.launch_plan(id).is_some(),
        };
        if is_exact {
            return Ok(());
        }
        let Identifier { name, version, .. } = self.entities.filled(Some(id));
        // What a package leaves to its registration cannot pin another package's version.
        let is_pinned =
            !version.is_empty() && self.entities.ids(ResourceType::Workflow).all(|it| it.version != version);
        let exact = Reference { name: name.clone(), version: Some(version.clone()) };
        let any = Reference { name: name.clone(), version: None };
        let steps = [(&exact, false), (&exact, !version.is_empty()), (&any, false), (&any, !is_pinned)];
        for (wanted, asks_registry) in steps {
            if asks_registry && let Some(library) = (self.registry)(wanted)? {
                self.packages += 1;
                if self.packages > MAX_PACKAGES {
                    return Err(CompileError::TooManyPackages(MAX_PACKAGES));
                }
                self.entities.add(library);
            }
            if let Some(found) = self.entities.find(kind, wanted) {
                *id = found;
                return Ok(());
            }
        }
        let kind = if kind == ResourceType::Task { "task" } else { "launch plan" };
        Err(CompileError::Unresolved(kind, if is_pinned { exact } else { any }))
    }
}
