//! The compiler: from workflows as flytekit writes them to the graphs that the controller walks.

mod check;
mod console;
mod entities;
mod error;
mod lower;
#[cfg(test)]
mod tests;

pub(crate) use self::entities::Entities;
use self::lower::Lowering;
pub use self::{console::console_graph, entities::Registration, error::CompileError};
use crate::{
    graph::Definition,
    proto::{CompiledWorkflowClosure, DynamicJobSpec, Identifier, TypedInterface, WorkflowTemplate},
};

impl Entities {
    pub(crate) fn compile(&self, workflow: &WorkflowTemplate) -> Result<Definition, CompileError> {
        let definition = Lowering::new(self, false).definition(workflow)?.prepare()?;
        check::types(&definition, workflow, self)?;
        Ok(definition)
    }
}

/// Compiles what a dynamic task left behind. Without an `interface` the types of its outputs are not checked.
pub fn dynamic(
    job: DynamicJobSpec,
    id: Option<Identifier>,
    interface: Option<TypedInterface>,
) -> Result<Definition, CompileError> {
    let DynamicJobSpec { nodes, outputs, tasks, subworkflows } = job;
    let workflow = WorkflowTemplate { id, interface, nodes, outputs, ..WorkflowTemplate::default() };
    Entities { uses_flyteadmin: true, ..Entities::new(Registration::default(), tasks, subworkflows) }.compile(&workflow)
}

/// Rebuilds the definition that Flyte's control plane compiled, checked and offloaded.
pub fn closure(closure: CompiledWorkflowClosure) -> Result<Definition, CompileError> {
    let primary = closure.primary.and_then(|primary| primary.template).ok_or(CompileError::NoPrimary)?;
    let tasks = closure.tasks.into_iter().filter_map(|task| task.template);
    let workflows = closure.sub_workflows.into_iter().filter_map(|workflow| workflow.template);
    let entities = Entities { uses_flyteadmin: true, ..Entities::new(Registration::default(), tasks, workflows) };
    Ok(Lowering::new(&entities, true).definition(&primary)?.prepare()?)
}
