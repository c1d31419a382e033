//! The compiler: from workflows as flytekit writes them to the graphs that the controller walks.

mod check;
mod console;
mod entities;
mod error;
mod link;
mod lower;
#[cfg(test)]
mod tests;

pub use self::{
    console::console_graph,
    entities::Registration,
    error::{CompileError, Reference},
    link::Registry,
};
pub(crate) use self::{entities::Entities, link::workflow_of};
use self::{link::Linker, lower::Lowering};
use crate::{
    graph::Definition,
    library::Embedded,
    proto::{CompiledWorkflowClosure, DynamicJobSpec, Identifier, ResourceType, TypedInterface, WorkflowTemplate},
};

impl Entities {
    /// Resolves the workflow's references first.
    pub(crate) fn link(&mut self, workflow: &WorkflowTemplate, registry: Registry) -> Result<Definition, CompileError> {
        let mut workflow = workflow.clone();
        Linker::link(self, &mut workflow, registry)?;
        self.compile(&workflow)
    }

    fn compile(&self, workflow: &WorkflowTemplate) -> Result<Definition, CompileError> {
        let definition = Lowering::new(self, false).definition(workflow)?.prepare()?;
        check::types(&definition, workflow, self)?;
        Ok(definition)
    }
}

/// Who runs the launch plans that a dynamic task calls.
#[derive(Clone, Copy)]
pub enum LaunchPlans<'a> {
    Flyteadmin,
    /// Berth, as sub-workflows.
    Within(Option<&'a Embedded>, Registry<'a>),
}

/// Compiles what a dynamic task left behind. Without an `interface` the types of its outputs are not checked.
pub fn dynamic(
    job: DynamicJobSpec,
    id: Option<Identifier>,
    interface: Option<TypedInterface>,
    plans: LaunchPlans,
) -> Result<Definition, CompileError> {
    let DynamicJobSpec { nodes, outputs, tasks, subworkflows } = job;
    let mut workflow = WorkflowTemplate { id, interface, nodes, outputs, ..WorkflowTemplate::default() };
    let mut entities = Entities::new(Registration::default(), tasks, subworkflows);
    let all = entities.workflows.values_mut().chain([&mut workflow]).flat_map(WorkflowTemplate::calls);
    let calls_a_plan = all.filter_map(|(node, _)| node.callee()).any(|(kind, _)| kind == ResourceType::LaunchPlan);
    match plans {
        LaunchPlans::Within(embedded, registry) if calls_a_plan => {
            entities.add(embedded.map(Embedded::open).transpose()?.unwrap_or_default());
            entities.link(&workflow, registry)
        }
        _ => Entities { uses_flyteadmin: true, ..entities }.compile(&workflow),
    }
}

/// Rebuilds the definition that Flyte's control plane compiled, checked and offloaded.
pub fn closure(closure: CompiledWorkflowClosure) -> Result<Definition, CompileError> {
    let primary = closure.primary.and_then(|primary| primary.template).ok_or(CompileError::NoPrimary)?;
    let tasks = closure.tasks.into_iter().filter_map(|task| task.template);
    let workflows = closure.sub_workflows.into_iter().filter_map(|workflow| workflow.template);
    let entities = Entities { uses_flyteadmin: true, ..Entities::new(Registration::default(), tasks, workflows) };
    Ok(Lowering::new(&entities, true).definition(&primary)?.prepare()?)
}
