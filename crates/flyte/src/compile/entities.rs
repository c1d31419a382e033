use std::collections::BTreeMap;

use super::error::Reference;
use crate::{
    library::Library,
    proto::{
        Identifier, ResourceType, TaskTemplate, WorkflowTemplate,
        admin::{LaunchPlan, LaunchPlanSpec},
    },
};

/// What fills the blanks that flytekit leaves in identifiers.
#[derive(Clone, Debug, Default)]
pub struct Registration {
    pub project: String,
    pub domain: String,
    pub version: String,
}

impl Registration {
    fn fill(&self, id: &mut Identifier) {
        let Self { project, domain, version } = self;
        for (field, value) in [(&mut id.project, project), (&mut id.domain, domain), (&mut id.version, version)] {
            if field.is_empty() || field.contains("registration.") {
                field.clone_from(value);
            }
        }
    }

    /// Leaves no blank, so that the library can be used beside those of other versions.
    pub(crate) fn fill_all(&self, library: &mut Library) {
        let mut ids: Vec<_> = library.tasks.iter_mut().map(|task| &mut task.id).collect();
        for workflow in &mut library.workflows {
            workflow.calls().into_iter().filter_map(|(node, _)| node.callee()).for_each(|(_, id)| self.fill(id));
            ids.push(&mut workflow.id);
        }
        for plan in &mut library.launch_plans {
            ids.push(&mut plan.id);
            ids.extend(plan.spec.as_mut().map(|spec| &mut spec.workflow_id));
        }
        ids.into_iter().flatten().for_each(|id| self.fill(id));
    }
}

/// Everything that a workflow may refer to.
#[derive(Debug, Default)]
pub(crate) struct Entities {
    pub(super) registration: Registration,
    pub(super) tasks: BTreeMap<String, TaskTemplate>,
    pub(super) workflows: BTreeMap<String, WorkflowTemplate>,
    pub(super) launch_plans: BTreeMap<String, LaunchPlan>,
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

    /// What is already there stays.
    pub(crate) fn add(&mut self, library: Library) {
        for task in library.tasks {
            self.tasks.entry(self.key("TASK", task.id.as_ref())).or_insert(task);
        }
        for workflow in library.workflows {
            self.workflows.entry(self.key("WORKFLOW", workflow.id.as_ref())).or_insert(workflow);
        }
        for plan in library.launch_plans {
            self.launch_plans.entry(self.key("LAUNCH_PLAN", plan.id.as_ref())).or_insert(plan);
        }
    }

    pub(crate) fn into_library(self) -> Library {
        Library {
            tasks: self.tasks.into_values().collect(),
            workflows: self.workflows.into_values().collect(),
            launch_plans: self.launch_plans.into_values().collect(),
        }
    }

    pub(super) fn launch_plan(&self, id: &Identifier) -> Option<&LaunchPlanSpec> {
        self.launch_plans.get(&self.key("LAUNCH_PLAN", Some(id)))?.spec.as_ref()
    }

    pub(super) fn ids(&self, kind: ResourceType) -> impl Iterator<Item = &Identifier> {
        let tasks = self.tasks.values().map(|it| (ResourceType::Task, &it.id));
        let workflows = self.workflows.values().map(|it| (ResourceType::Workflow, &it.id));
        let plans = self.launch_plans.values().map(|it| (ResourceType::LaunchPlan, &it.id));
        tasks.chain(workflows).chain(plans).filter_map(move |(own, id)| id.as_ref().filter(|_| own == kind))
    }

    /// Of several, the one from the workflow's own package.
    pub(super) fn find(&self, kind: ResourceType, Reference { name, version }: &Reference) -> Option<Identifier> {
        let fits = |id: &&Identifier| id.name == *name && version.as_ref().is_none_or(|version| id.version == *version);
        self.ids(kind).filter(fits).max_by_key(|id| id.version == self.registration.version).cloned()
    }

    pub(super) fn filled(&self, id: Option<&Identifier>) -> Identifier {
        let mut id = id.cloned().unwrap_or_default();
        self.registration.fill(&mut id);
        id
    }

    pub(super) fn key(&self, kind: &str, id: Option<&Identifier>) -> String {
        let Identifier { project, domain, name, version, .. } = self.filled(id);
        format!("resource_type:{kind} project:{project:?} domain:{domain:?} name:{name:?} version:{version:?}")
    }
}
