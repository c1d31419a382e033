use std::collections::BTreeMap;

use crate::proto::{Identifier, TaskTemplate, WorkflowTemplate, admin::LaunchPlanSpec};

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
    pub(super) registration: Registration,
    pub(super) tasks: BTreeMap<String, TaskTemplate>,
    pub(super) workflows: BTreeMap<String, WorkflowTemplate>,
    pub(super) launch_plans: BTreeMap<String, LaunchPlanSpec>,
    /// Whether launch plans are left for flyteadmin to run, rather than made into sub-workflows.
    pub(super) uses_flyteadmin: bool,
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

    pub(super) fn filled(&self, id: Option<&Identifier>) -> Identifier {
        let (mut id, Registration { project, domain, version }) = (id.cloned().unwrap_or_default(), &self.registration);
        for (field, value) in [(&mut id.project, project), (&mut id.domain, domain), (&mut id.version, version)] {
            if field.is_empty() || field.contains("registration.") {
                field.clone_from(value);
            }
        }
        id
    }

    pub(super) fn key(&self, kind: &str, id: Option<&Identifier>) -> String {
        let Identifier { project, domain, name, version, .. } = self.filled(id);
        format!("resource_type:{kind} project:{project:?} domain:{domain:?} name:{name:?} version:{version:?}")
    }
}
