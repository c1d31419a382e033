//! The workflow's own phases.

use std::sync::Arc;

use berth_flyte::{
    compile,
    graph::{Definition, Work},
    names::{END_NODE, START_NODE},
    proto::{LiteralMap, admin::WorkflowClosure, task_template::Target},
    status::{Failure, NodePhase, NodeStatus, Phase, Status, shorten},
};
use jiff::Timestamp;

use super::{
    Plan, Progress, Round, Stop,
    graph::{Scope, culprit},
    node::{abort, slots_of},
    place::{Parent, data_dir},
    sweep,
};
use crate::observe::{Execution, Observed};

const INLINE_OUTPUTS: usize = 64 << 10;
pub(super) const MALFORMED: &str = "BadSpecification";

/// Advances the status as far as what is known allows.
pub(crate) fn plan(seen: &Observed, status: &mut Status) -> Plan {
    let is_clean = || sweep::is_clean(seen.children, seen.meta.is_deleting(), seen.now);
    let mut plan = Plan::default();
    let mut outcome = None;
    match seen.execution {
        _ if status.phase.is_terminal() => return plan,
        _ if seen.meta.is_deleting() => {
            abort(&mut status.node_status, seen.now);
            outcome = Some((Phase::Aborted, Some(Failure::user("Aborted", "The workflow was deleted"))));
        }
        _ if status.berth.abandoned => outcome = Some((Phase::Failed, status.error.clone())),
        _ if status.phase == Phase::Succeeding => outcome = Some((Phase::Success, None)),
        Err(cause) => abandon(status, Failure::user(MALFORMED, cause), seen.now),
        Ok(execution) => {
            let mut round = Round {
                seen,
                settings: &execution.settings,
                data_dir: data_dir(&execution.settings.execution_id, &seen.meta.name),
                plan,
                reported: std::mem::take(&mut status.berth.flyteadmin),
                yielded: std::mem::take(&mut status.berth.yielded),
                slots: slots_of(&status.node_status),
                slot_limit: u32::MAX,
                started: 0,
                written: 0,
            };
            outcome = round.workflow(execution, status).map(|failure| (Phase::Failed, Some(failure)));
            (plan, status.berth.flyteadmin, status.berth.yielded) = (round.plan, round.reported, round.yielded);
        }
    }
    // A completed workflow leaves the cache, so nothing may be left to do for it.
    if let Some((phase, error)) = outcome.filter(|_| is_clean()) {
        (status.phase, status.stopped_at) = (phase, Some(seen.now));
        error.into_iter().for_each(|error| blame(status, error));
    }
    status.started_at.get_or_insert(seen.now);
    (status.def_version, status.berth.version, status.berth.state) = (1, 1, status.phase.to_string());
    plan
}

/// Fails a workflow that cannot be run any further, not even its failure node.
pub(crate) fn abandon(status: &mut Status, failure: Failure, now: Timestamp) {
    abort(&mut status.node_status, now);
    (status.phase, status.berth.abandoned, status.berth.state) = (Phase::Failing, true, Phase::Failing.to_string());
    blame(status, failure);
}

fn blame(status: &mut Status, failure: Failure) {
    let node = culprit(&status.node_status, &failure).map(|path| format!("node {path}: ")).unwrap_or_default();
    status.message = shorten(&format!("{node}{}", failure.message), 1024);
    status.error = Some(failure);
}

impl Round<'_> {
    /// Returns the failure that the workflow ends with, once there is nothing left to run.
    fn workflow(&mut self, execution: &Execution, status: &mut Status) -> Option<Failure> {
        let (parent, now) = (Parent::top(self.data_dir.clone()).under(&self.settings.as_plan()), self.seen.now);
        let [inputs, outputs] = [START_NODE, END_NODE].map(|id| parent.child(id).outputs(&NodeStatus::default()));
        let passed = || NodeStatus { phase: NodePhase::Succeeded, stopped_at: Some(now), ..NodeStatus::default() };
        self.plan.known_blob = status.node_status.contains_key(START_NODE).then(|| inputs.clone());
        let begun = self.definition(execution).and_then(|definition| {
            if status.phase == Phase::Ready {
                self.check_runnable(&definition)?;
                let given = self.inputs()?;
                self.put(inputs.clone(), &given)?;
                (status.phase, status.data_dir) = (Phase::Running, self.seen.root.uri(&self.data_dir));
                status.node_status.insert(START_NODE.into(), passed());
                self.plan.known_blob = Some(inputs.clone());
                self.report_terminus(&parent.child(START_NODE), &inputs);
            }
            Ok(definition)
        });
        let definition = match begun {
            Ok(definition) => definition,
            Err(Stop::Unread) => return None,
            Err(Stop::Retry(failure) | Stop::Fail(failure)) => {
                abandon(status, failure, now);
                return None;
            }
        };

        let graph = &definition.spec;
        let scope = Scope { definition: &definition, graph, parent, inputs, outputs };
        let flow = self.graph(&scope, &mut status.node_status, &mut status.error);
        let is_done = |id: &&String| status.node_status.get(*id).is_some_and(|node| node.phase.has_outputs());
        status.berth.progress = format!("{}/{}", graph.order.iter().filter(is_done).count(), graph.order.len());
        if let Some(failure) = status.error.clone() {
            let is_handled = graph.on_failure.iter().any(|handler| status.node_status.contains_key(&handler.id));
            status.phase = if is_handled { Phase::HandlingFailureNode } else { Phase::Failing };
            blame(status, failure);
        }
        match flow {
            Ok(Progress::Ended) => {
                let outputs = self.literals(&scope.outputs).ok()?.to_json().to_string();
                status.berth.outputs = Some(outputs).filter(|text| text.len() <= INLINE_OUTPUTS).unwrap_or_default();
                (status.phase, status.output_ref) = (Phase::Succeeding, self.seen.root.uri(&scope.outputs));
                status.node_status.insert(END_NODE.into(), passed());
                self.report_terminus(&scope.parent.child(END_NODE), &scope.outputs);
                None
            }
            Ok(_) | Err(Stop::Unread) => None,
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
        for node in definition.all_nodes() {
            let (code, what) = match definition.work(node) {
                Ok(Work::LaunchPlan(id)) if self.seen.reported_as.is_none() => {
                    ("UnsupportedNode", format!("launch plan {} for an execution that is not flyteadmin's", id.name))
                }
                Ok(Work::Task(_, task)) => {
                    let copies_data = match &task.target {
                        Some(Target::Container(container)) => container.data_config,
                        Some(Target::K8sPod(pod)) => pod.data_config,
                        None => None,
                    };
                    let r#type = match &task.r#type {
                        _ if copies_data.is_some_and(|copilot| copilot.enabled) => "raw-container",
                        _ if task.metadata.as_ref().is_some_and(|metadata| metadata.is_eager) => "eager",
                        r#type if self.seen.config.pods.task_types.contains(r#type) => continue,
                        r#type => r#type,
                    };
                    ("UnsupportedTaskType", format!("task {} of type {type:?}", task.name()))
                }
                _ => continue,
            };
            return Err(Stop::Fail(Failure::user(code, format!("node {}: Berth does not run {what}", node.id))));
        }
        Ok(())
    }
}
