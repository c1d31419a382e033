//! Changes to a status that do not depend on the kind of node.

use berth_flyte::{
    CompactArray,
    status::{
        Failure, NodeExtension, NodePhase, NodeStatus, Nodes, Phase, Status, TaskPhase, TaskStatus, WaitingOn,
        failed_node, shorten,
    },
};
use jiff::Timestamp;

use super::step::Progress;

pub(super) const MAX_ITEMS: usize = 100_000;

/// A node that succeeded keeps the statuses within it if there are no more than this.
const KEPT_CHILDREN: usize = 50;

fn fold(nodes: &Nodes, own: fn(&NodeStatus) -> u32) -> u32 {
    let each = nodes.values().map(|status| own(status).saturating_add(fold(&status.sub_node_status, own)));
    each.fold(0, u32::saturating_add)
}

pub(super) fn slots_of(nodes: &Nodes) -> u32 {
    fold(nodes, |status| status.berth.slots)
}

/// Ends the nodes that are under way. Flyte has no phase for that, so they fail with the code `Aborted`.
pub(super) fn abort(nodes: &mut Nodes, now: Timestamp) {
    nodes.values_mut().for_each(|status| abort_one(status, now));
}

pub(super) fn abort_one(status: &mut NodeStatus, now: Timestamp) {
    if !status.phase.is_terminal() {
        close(status, NodePhase::Failed, Some(Failure::user("Aborted", "It was stopped")), now);
    }
}

/// Stops the clocks of the nodes that a workflow in backoff keeps waiting. A pod or a sleep goes on regardless.
pub(crate) fn pause(nodes: &mut Nodes, now: Timestamp) {
    for status in nodes.values_mut().filter(|status| !status.phase.is_terminal()) {
        let is_sleeping = status.berth.waiting_on == Some(WaitingOn::Sleep);
        if !is_sleeping && status.task.is_none_or(|task| task.phase != TaskPhase::Running) {
            status.berth.waiting_since.get_or_insert(now);
        }
        pause(&mut status.sub_node_status, now);
    }
}

/// Ends a node, and drops what only a running one needs.
pub(super) fn close(status: &mut NodeStatus, phase: NodePhase, error: Option<Failure>, now: Timestamp) {
    let mut was = std::mem::take(status);
    abort(&mut was.sub_node_status, now);
    if phase.has_outputs() && fold(&was.sub_node_status, |_| 1) as usize > KEPT_CHILDREN {
        was.sub_node_status.clear();
    }
    if let Some(array) = &mut was.array_node_status {
        let is_live = |phase| phase != 0 && !NodePhase::try_from(phase).is_ok_and(NodePhase::is_terminal);
        let phases = (0..array.subphase.count().min(MAX_ITEMS)).map(|item| array.subphase.get(item));
        array.berth.stopped += phases.clone().filter(|phase| is_live(*phase)).count();
        let phases: Vec<_> =
            phases.map(|phase| if is_live(phase) { NodePhase::Failed.into() } else { phase }).collect();
        (array.subphase, array.execution_error) = (CompactArray::new(&phases), None);
    }
    *status = NodeStatus {
        phase,
        error,
        stopped_at: Some(now),
        queued_at: None,
        la_started_at: None,
        message: String::new(),
        task: None,
        workflow_node_status: None,
        dynamic_node_status: None,
        gate_node_status: None,
        berth: NodeExtension { relaunches: was.berth.relaunches, ..NodeExtension::default() },
        ..was
    };
}

pub(super) fn wait(status: &mut NodeStatus, phase: TaskPhase, message: &str) -> Progress {
    (status.phase, status.task, status.message) =
        (NodePhase::Queued, Some(TaskStatus { phase }), shorten(message, 256));
    Progress::Waiting
}

/// Takes this span off its active deadline.
pub(super) fn add_paused_time(status: &mut NodeStatus, from: Timestamp, to: Timestamp) {
    let millis = to.as_millisecond().saturating_sub(from.as_millisecond()).max(0);
    status.berth.paused_millis = status.berth.paused_millis.saturating_add(millis);
}

/// Fails a workflow that cannot be run any further, not even its failure node.
pub(crate) fn abandon(status: &mut Status, failure: Failure, now: Timestamp) {
    abort(&mut status.node_status, now);
    (status.phase, status.berth.abandoned, status.berth.state) = (Phase::Failing, true, Phase::Failing.to_string());
    set_error(status, failure);
}

pub(super) fn set_error(status: &mut Status, failure: Failure) {
    let node = failed_node(&status.node_status, &failure).map(|path| format!("node {path}: ")).unwrap_or_default();
    status.message = shorten(&format!("{node}{}", failure.message), 1024);
    (status.error, status.berth.waiting_on) = (Some(failure), None);
}
