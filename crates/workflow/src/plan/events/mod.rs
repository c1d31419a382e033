//! The events that tell flyteadmin what a round has changed.
//!
//! The walk reports the nodes that it passes. It never reports one as stopped: like a pod, a node that flyteadmin takes
//! to be under way is cleaned up once a whole walk has had no use for it.

mod node;
mod task;

use berth_flyte::{
    execution::ExecutionId,
    names::{END_NODE, START_NODE},
    proto::{self, workflow_execution::Phase as EventPhase},
    status::{NodeStatus, Phase, Status},
};
use berth_flyteadmin::proto::event::{WorkflowExecutionEvent, workflow_execution_event::OutputResult};

use super::{
    context::{Parent, data_dir},
    observed::Observed,
    output::{AdminEvent, EventKind, Plan},
};

fn event_phase(phase: Phase) -> EventPhase {
    match phase {
        Phase::Ready => EventPhase::Undefined,
        Phase::Running => EventPhase::Running,
        Phase::Succeeding => EventPhase::Succeeding,
        Phase::Success => EventPhase::Succeeded,
        Phase::Failing | Phase::HandlingFailureNode => EventPhase::Failing,
        Phase::Failed => EventPhase::Failed,
        Phase::Aborted => EventPhase::Aborted,
    }
}

/// Adds to a round's events those of the workflow itself, and cleans up what the walk has left behind.
pub(crate) fn report_workflow(observed: &Observed, before: &Status, status: &mut Status, plan: &mut Plan) {
    let Some(id) = observed.reported_as else { return };
    let event = |phase: EventPhase, output_result| {
        let event = WorkflowExecutionEvent {
            execution_id: Some(id.clone()),
            producer_id: observed.config.flyteadmin.cluster_id.clone(),
            phase: phase.into(),
            occurred_at: Some(proto::timestamp(observed.now)),
            output_result,
        };
        AdminEvent { node: String::new(), depth: 0, kind: EventKind::Workflow(event.into()) }
    };
    let is_whole = status.phase.is_terminal() || (status == before && plan.lookups.is_empty() && !plan.starts_work());
    let reported = &mut status.berth.flyteadmin;
    if reported.phase == Phase::Ready && status.node_status.contains_key(START_NODE) {
        plan.events.insert(0, event(EventPhase::Running, None));
        reported.phase = Phase::Running;
    }
    if is_whole {
        let nodes = reported.nodes.extract_if(.., |node| !plan.in_use.nodes.contains(node));
        plan.events.extend(nodes.map(|node| AdminEvent { node, depth: 0, kind: EventKind::Stopped }));
        let children = reported.children.extract_if(.., |child| !plan.in_use.children.contains(child));
        plan.events.extend(children.map(|node| AdminEvent { node, depth: 0, kind: EventKind::Orphaned }));
    }
    if event_phase(status.phase) != event_phase(reported.phase) && status.phase != Phase::Ready {
        let result = match status.phase {
            // Not the status's own URI, which a tenant can edit and flyteadmin would read.
            Phase::Success => {
                let execution =
                    ExecutionId { project: id.project.clone(), domain: id.domain.clone(), name: String::new() };
                let end = Parent::top(data_dir(&execution, &id.name)).child(END_NODE);
                Some(OutputResult::OutputUri(observed.root.uri(&end.outputs(&NodeStatus::default()))))
            }
            // An error would take the place of who aborted it, and why.
            Phase::Aborted => None,
            _ => status.error.as_ref().map(|failure| OutputResult::Error(failure.into())),
        };
        plan.events.push(event(event_phase(status.phase), result));
        reported.phase = status.phase;
    }
}
