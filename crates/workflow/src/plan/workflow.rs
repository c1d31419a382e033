//! The workflow's own phases.

use std::sync::Arc;

use berth_flyte::{
    compile,
    graph::{Definition, Node, NodeKind},
    names::{END_NODE, START_NODE},
    proto::{Identifier, LiteralMap, TaskTemplate, admin::WorkflowClosure},
    runnable::{self, Cause, ECHO},
    status::{Failure, NodePhase, NodeStatus, Phase, Status},
};

use super::{
    cleanup::is_clean,
    context::{Parent, data_dir},
    observed::{Execution, Observed},
    output::Plan,
    planner::Planner,
    plugin::plugins_for,
    scope::Scope,
    status::{abandon, abort, set_error, slots_of},
    step::{MALFORMED, Progress, Stop},
};

const INLINE_OUTPUTS: usize = 64 << 10;

/// Advances the status as far as what is known allows.
pub(crate) fn plan_round(observed: &Observed, status: &mut Status) -> Plan {
    let mut plan = Plan::default();
    let mut outcome = None;
    match observed.execution {
        _ if status.phase.is_terminal() => return plan,
        _ if observed.meta.is_deleting() => {
            abort(&mut status.node_status, observed.now);
            outcome = Some((Phase::Aborted, Some(Failure::user("Aborted", "The workflow was deleted"))));
        }
        _ if status.berth.abandoned => outcome = Some((Phase::Failed, status.error.clone())),
        _ if status.phase == Phase::Succeeding => outcome = Some((Phase::Success, None)),
        Err(cause) => abandon(status, Failure::user(MALFORMED, cause), observed.now),
        Ok(execution) => {
            let mut planner = Planner {
                observed,
                settings: &execution.settings,
                data_dir: data_dir(&execution.settings.execution_id, &observed.meta.name),
                plan,
                reported: std::mem::take(&mut status.berth.flyteadmin),
                evicted_pods: std::mem::take(&mut status.berth.evicted_pods),
                slots: slots_of(&status.node_status),
                slot_limit: u32::MAX,
                started: 0,
                written: 0,
            };
            outcome = planner.workflow(execution, status).map(|failure| (Phase::Failed, Some(failure)));
            (plan, status.berth.flyteadmin, status.berth.evicted_pods) =
                (planner.plan, planner.reported, planner.evicted_pods);
        }
    }
    // A completed workflow leaves the cache, so nothing may be left to do for it.
    if let Some((phase, error)) =
        outcome.filter(|_| is_clean(observed.children, observed.meta.is_deleting(), observed.now))
    {
        (status.phase, status.stopped_at) = (phase, Some(observed.now));
        if let Some(error) = error {
            set_error(status, error);
        }
        status.berth.waiting_on = None;
    }
    status.started_at.get_or_insert(observed.now);
    (status.def_version, status.berth.version, status.berth.state) = (1, 1, status.phase.to_string());
    plan
}

impl Planner<'_> {
    /// Returns the failure that the workflow ends with, once there is nothing left to run.
    fn workflow(&mut self, execution: &Execution, status: &mut Status) -> Option<Failure> {
        let (parent, now) = (Parent::top(self.data_dir.clone()).under(&self.settings.as_plan()), self.observed.now);
        let [inputs, outputs] = [START_NODE, END_NODE].map(|id| parent.child(id).outputs(&NodeStatus::default()));
        let passed = || NodeStatus { phase: NodePhase::Succeeded, stopped_at: Some(now), ..NodeStatus::default() };
        self.plan.probe_blob = status.node_status.contains_key(START_NODE).then(|| inputs.clone());
        let begun = self.definition(execution).and_then(|definition| {
            if status.phase == Phase::Ready {
                self.check_runnable(&definition)?;
                let given = self.inputs()?;
                self.put(inputs.clone(), &given)?;
                (status.phase, status.data_dir) = (Phase::Running, self.observed.root.uri(&self.data_dir));
                status.node_status.insert(START_NODE.into(), Box::new(passed()));
                self.plan.probe_blob = Some(inputs.clone());
                self.report_start_or_end(&parent.child(START_NODE), &inputs);
            }
            Ok(definition)
        });
        let definition = match begun {
            Ok(definition) => definition,
            Err(Stop::NeedsData) => return None,
            Err(Stop::Retry(failure) | Stop::Fail(failure)) => {
                abandon(status, failure, now);
                return None;
            }
        };

        let graph = &definition.spec;
        let scope = Scope { definition: &definition, graph, parent, inputs, outputs };
        let advance = self.graph(&scope, &mut status.node_status, &mut status.error);
        let is_done = |id: &&String| status.node_status.get(*id).is_some_and(|node| node.phase.has_outputs());
        status.berth.progress = format!("{}/{}", graph.order.iter().filter(is_done).count(), graph.order.len());
        if let Some(failure) = status.error.clone() {
            let is_handled = graph.on_failure.iter().any(|handler| status.node_status.contains_key(&handler.id));
            status.phase = if is_handled { Phase::HandlingFailureNode } else { Phase::Failing };
            set_error(status, failure);
        }
        match advance {
            Ok(Progress::Ended) => {
                let outputs = self.literals(&scope.outputs).ok()?.to_json().to_string();
                status.berth.outputs = Some(outputs).filter(|text| text.len() <= INLINE_OUTPUTS).unwrap_or_default();
                (status.phase, status.output_ref) = (Phase::Succeeding, self.observed.root.uri(&scope.outputs));
                status.node_status.insert(END_NODE.into(), Box::new(passed()));
                self.report_start_or_end(&scope.parent.child(END_NODE), &scope.outputs);
                None
            }
            Ok(_) | Err(Stop::NeedsData) => None,
            Err(Stop::Retry(failure) | Stop::Fail(failure)) => Some(failure),
        }
    }

    fn definition(&mut self, execution: &Execution) -> Result<Arc<Definition>, Stop> {
        if let Some(definition) = &execution.definition {
            return Ok(definition.clone());
        }
        let path = self.locate(&self.settings.workflow_closure_reference)?;
        let rebuild = |closure: WorkflowClosure| compile::closure(closure.compiled_workflow.unwrap_or_default());
        self.compiled(&path, MALFORMED, rebuild)
    }

    fn inputs(&mut self) -> Result<LiteralMap, Stop> {
        match self.settings.offloaded_inputs.as_str() {
            "" => Ok(self.settings.inputs.clone().unwrap_or_default()),
            uri => self.fetch(uri),
        }
    }

    /// Refuses what Berth cannot run before any of the rest has been spent on it.
    pub(super) fn check_runnable(&self, definition: &Definition) -> Result<(), Stop> {
        let pods = &self.observed.config.pods;
        let check = |node: &Node, task: &TaskTemplate| match pods
            .task_types
            .as_ref()
            .map(|listed| listed.contains(&task.r#type))
        {
            Some(false) if task.r#type != ECHO && plugins_for(&task.r#type).next().is_none() => Err(Cause::NotListed),
            _ if task.data_config().is_some() && pods.copier.image.is_empty() => Err(Cause::NoCopier),
            _ => runnable::check_task(node, task),
        };
        definition.check_tasks(check).map_err(|cause| Stop::user("UnsupportedTaskType", cause))?;
        for node in definition.all_nodes().filter(|_| self.observed.reported_as.is_none()) {
            if let Ok(NodeKind::LaunchPlan(Identifier { name, .. })) = definition.kind_of(node) {
                let what = format!("launch plan {name} for an execution that is not flyteadmin's");
                return Err(Stop::user("UnsupportedNode", format!("node {}: Berth does not run {what}", node.id)));
            }
        }
        Ok(())
    }
}
