//! The compiler: from workflows as flytekit writes them to the graphs that the controller walks.

mod check;
mod lower;
mod outline;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use self::lower::Lowering;
pub use self::outline::outline;
use crate::{
    graph::Definition,
    proto::{
        CompiledWorkflowClosure, DynamicJobSpec, Identifier, TaskTemplate, TypedInterface, WorkflowTemplate,
        admin::LaunchPlanSpec,
    },
};

/// What fills the blanks that flytekit leaves in identifiers.
#[derive(Clone, Debug, Default)]
pub struct Registration {
    pub project: String,
    pub domain: String,
    pub version: String,
}

/// Everything that a workflow may refer to.
#[derive(Debug, Default)]
pub(crate) struct Entities {
    registration: Registration,
    tasks: BTreeMap<String, TaskTemplate>,
    workflows: BTreeMap<String, WorkflowTemplate>,
    launch_plans: BTreeMap<String, LaunchPlanSpec>,
    /// Whether launch plans are left for flyteadmin to run, rather than made into sub-workflows.
    calls_out: bool,
}

impl Entities {
    pub(crate) fn new(
        registration: Registration,
        tasks: impl IntoIterator<Item = TaskTemplate>,
        workflows: impl IntoIterator<Item = WorkflowTemplate>,
    ) -> Self {
        let mut entities = Self { registration, ..Self::default() };
        entities.tasks = tasks.into_iter().map(|task| (entities.key("TASK", task.id.as_ref()), task)).collect();
        let keyed = |workflow: WorkflowTemplate| (entities.key("WORKFLOW", workflow.id.as_ref()), workflow);
        entities.workflows = workflows.into_iter().map(keyed).collect();
        entities
    }

    pub(crate) fn add_launch_plan(&mut self, id: Option<&Identifier>, spec: LaunchPlanSpec) {
        self.launch_plans.insert(self.key("LAUNCH_PLAN", id), spec);
    }

    fn filled(&self, id: Option<&Identifier>) -> Identifier {
        let (mut id, Registration { project, domain, version }) = (id.cloned().unwrap_or_default(), &self.registration);
        for (field, value) in [(&mut id.project, project), (&mut id.domain, domain), (&mut id.version, version)] {
            if field.is_empty() || field.contains("registration.") {
                field.clone_from(value);
            }
        }
        id
    }

    fn key(&self, kind: &str, id: Option<&Identifier>) -> String {
        let Identifier { project, domain, name, version, .. } = self.filled(id);
        format!("resource_type:{kind} project:{project:?} domain:{domain:?} name:{name:?} version:{version:?}")
    }

    pub(crate) fn compile(&self, workflow: &WorkflowTemplate) -> Result<Definition, String> {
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
) -> Result<Definition, String> {
    let DynamicJobSpec { nodes, outputs, tasks, subworkflows } = job;
    let workflow = WorkflowTemplate { id, interface, nodes, outputs, ..WorkflowTemplate::default() };
    Entities { calls_out: true, ..Entities::new(Registration::default(), tasks, subworkflows) }.compile(&workflow)
}

/// Rebuilds the definition that Flyte's control plane compiled, checked and offloaded.
pub fn closure(closure: CompiledWorkflowClosure) -> Result<Definition, String> {
    let primary = closure.primary.and_then(|primary| primary.template).ok_or("the closure has no workflow")?;
    let tasks = closure.tasks.into_iter().filter_map(|task| task.template);
    let workflows = closure.sub_workflows.into_iter().filter_map(|workflow| workflow.template);
    let entities = Entities { calls_out: true, ..Entities::new(Registration::default(), tasks, workflows) };
    Lowering::new(&entities, true).definition(&primary)?.prepare()
}
