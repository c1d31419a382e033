//! The events that tell flyteadmin what a round has changed.
//!
//! The walk reports the nodes that it passes. It never reports one as stopped: like a pod, a node that flyteadmin takes
//! to be under way is wound up once a whole walk has had no use for it.

mod node;
mod task;

use berth_flyte::{
    execution::ExecutionId,
    names::{END_NODE, START_NODE},
    proto::{self, workflow_execution::Phase as Told},
    status::{NodeStatus, Phase, Status},
};
use berth_flyteadmin::proto::event::{
    NodeExecutionEvent, TaskExecutionEvent, WorkflowExecutionEvent, workflow_execution_event::OutputResult,
};

pub(super) use self::node::Subject;
use super::{
    Plan,
    place::{Parent, data_dir},
};
use crate::observe::Observed;

#[derive(Debug)]
pub(crate) struct Report {
    /// The node's unique id, or the name of a child execution.
    pub(crate) node: String,
    depth: usize,
    pub(crate) topic: Topic,
}

#[derive(Debug)]
pub(crate) enum Topic {
    Workflow(Box<WorkflowExecutionEvent>),
    Node(Box<NodeExecutionEvent>),
    Task(Box<TaskExecutionEvent>),
    /// The node was stopped, with whatever ran in it.
    Stopped,
    /// No node waits for the child execution any more.
    Orphaned,
}

impl Report {
    /// Neighbours with the same wave may be sent at once, unless they are of the same node.
    pub(crate) fn wave(&self) -> usize {
        match self.topic {
            Topic::Workflow(_) => 0,
            Topic::Stopped | Topic::Orphaned => 1,
            _ if [START_NODE, END_NODE].contains(&self.node.as_str()) => 2,
            Topic::Node(_) | Topic::Task(_) => 3 + self.depth,
        }
    }
}

fn told(phase: Phase) -> Told {
    match phase {
        Phase::Ready => Told::Undefined,
        Phase::Running => Told::Running,
        Phase::Succeeding => Told::Succeeding,
        Phase::Success => Told::Succeeded,
        Phase::Failing | Phase::HandlingFailureNode => Told::Failing,
        Phase::Failed => Told::Failed,
        Phase::Aborted => Told::Aborted,
    }
}

/// Adds to a round's events those of the workflow itself, and winds up what the walk has left behind.
pub(crate) fn report(seen: &Observed, before: &Status, status: &mut Status, plan: &mut Plan) {
    let Some(id) = seen.reported_as else { return };
    let event = |phase: Told, output_result| {
        let event = WorkflowExecutionEvent {
            execution_id: Some(id.clone()),
            producer_id: seen.config.flyteadmin.cluster_id.clone(),
            phase: phase.into(),
            occurred_at: Some(proto::timestamp(seen.now)),
            output_result,
        };
        Report { node: String::new(), depth: 0, topic: Topic::Workflow(event.into()) }
    };
    let is_whole = status.phase.is_terminal() || (status == before && plan.needs.is_empty() && !plan.starts_work());
    let reported = &mut status.berth.flyteadmin;
    if reported.phase == Phase::Ready && status.node_status.contains_key(START_NODE) {
        plan.reports.insert(0, event(Told::Running, None));
        reported.phase = Phase::Running;
    }
    if is_whole {
        let nodes = reported.nodes.extract_if(.., |node| !plan.in_use.nodes.contains(node));
        plan.reports.extend(nodes.map(|node| Report { node, depth: 0, topic: Topic::Stopped }));
        let children = reported.children.extract_if(.., |child| !plan.in_use.children.contains(child));
        plan.reports.extend(children.map(|node| Report { node, depth: 0, topic: Topic::Orphaned }));
    }
    if told(status.phase) != told(reported.phase) && status.phase != Phase::Ready {
        let result = match status.phase {
            // Not the status's own URI, which a tenant can edit and flyteadmin would read.
            Phase::Success => {
                let execution =
                    ExecutionId { project: id.project.clone(), domain: id.domain.clone(), name: String::new() };
                let end = Parent::top(data_dir(&execution, &id.name)).child(END_NODE);
                Some(OutputResult::OutputUri(seen.root.uri(&end.outputs(&NodeStatus::default()))))
            }
            // An error would take the place of who aborted it, and why.
            Phase::Aborted => None,
            _ => status.error.as_ref().map(|failure| OutputResult::Error(failure.into())),
        };
        plan.reports.push(event(told(status.phase), result));
        reported.phase = status.phase;
    }
}
