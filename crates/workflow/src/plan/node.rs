//! What all kinds of node share: attempts, deadlines, and how they end.

use berth_flyte::{
    Packed,
    graph::{Graph, MAX_DEPTH, Node, Work},
    proto::TaskTemplate,
    status::{Blame, Failure, InnerPhase, NodeNotes, NodePhase, NodeStatus, Nodes, TaskPhase, shorten},
};
use jiff::{SignedDuration, Timestamp};

use super::{Flow, Place, Progress, Round, Stop, graph::Scope, task::Task, workflow::MALFORMED};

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

/// Stops the clocks of the nodes that a held-up workflow keeps waiting. A pod or a sleep goes on regardless.
pub(crate) fn pause(nodes: &mut Nodes, now: Timestamp) {
    for status in nodes.values_mut().filter(|status| !status.phase.is_terminal()) {
        let is_sleeping = status.gate_node_status.is_some() && status.message.is_empty();
        if !is_sleeping && status.task.is_none_or(|task| task.phase != TaskPhase::Running) {
            status.berth.waiting_since.get_or_insert(now);
        }
        pause(&mut status.sub_node_status, now);
    }
}

/// Ends a node, and drops what only a running one needs.
fn close(status: &mut NodeStatus, phase: NodePhase, error: Option<Failure>, now: Timestamp) {
    let mut was = std::mem::take(status);
    abort(&mut was.sub_node_status, now);
    if phase.has_outputs() && fold(&was.sub_node_status, |_| 1) as usize > KEPT_CHILDREN {
        was.sub_node_status.clear();
    }
    if let Some(array) = &mut was.array_node_status {
        let is_live = |phase| phase != 0 && !NodePhase::try_from(phase).is_ok_and(NodePhase::is_terminal);
        let phases = (0..array.subphase.count().min(super::array::MAX_ITEMS)).map(|item| array.subphase.get(item));
        let phases: Vec<_> =
            phases.map(|phase| if is_live(phase) { NodePhase::Failed.into() } else { phase }).collect();
        (array.subphase, array.execution_error) = (Packed::new(&phases), None);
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
        berth: NodeNotes { relaunches: was.berth.relaunches, ..NodeNotes::default() },
        ..was
    };
}

impl Round<'_> {
    /// Its inputs have been stored.
    pub(super) fn begin(&mut self, status: &mut NodeStatus) {
        let now = Some(self.seen.now);
        (status.phase, status.queued_at, status.la_started_at) = (NodePhase::Queued, now, now);
        self.started += 1;
    }

    /// Advances a node that has begun.
    pub(super) fn node(
        &mut self,
        scope: &Scope,
        node: &Node,
        place: &Place,
        status: &mut NodeStatus,
        siblings: &mut Nodes,
    ) -> Progress {
        let (planned, work) = (self.plan.starts(), scope.definition.work(node));
        let template = if let Ok(Work::Task(_, template)) = work { Some(template) } else { None };
        let subject = scope.subject(node, place);
        let before = self.report_visit(subject, status);
        if !matches!(work, Ok(Work::Task(..) | Work::LaunchPlan(_))) {
            self.mark_running(status);
        }
        let malformed = |cause: String| Err(Stop::Fail(Failure::user(MALFORMED, cause)));
        let flow = match work {
            _ if place.depth > MAX_DEPTH => malformed(format!("it is nested more than {MAX_DEPTH} deep")),
            _ if let Some(cause) = self.seen.known.rejected.get(&place.id) => {
                Err(Stop::Fail(Failure::system("NodeFailed", format!("flyteadmin refuses its events: {cause}"))))
            }
            Ok(Work::Task(key, template)) => {
                self.task(&Task { key, template, node, workflow: &scope.graph.id, place }, status)
            }
            Ok(Work::Branch(branch)) => self.branch(scope, node, branch, place, status, siblings),
            Ok(Work::SubWorkflow(graph)) => self.sub_workflow(scope, node, graph, place, status),
            Ok(Work::Array(array)) => self.array(scope, array, place, status),
            Ok(Work::Sleep(sleep)) => Ok(self.sleep(sleep, status)),
            Ok(Work::Approve(gate)) => self.approve(gate, place, status),
            Ok(Work::Signal(gate)) => self.signal(gate, place, status),
            Ok(Work::LaunchPlan(id)) => self.launch_plan(id, place, status),
            Err(cause) => malformed(cause),
        };
        // Only now, so that work which ended in time is not lost to a manager that looked late.
        let flow = flow.and_then(|progress| self.keep_time(node, progress, status));
        if matches!(flow, Err(Stop::Retry(_) | Stop::Fail(_))) {
            self.plan.cancel(planned);
            super::branch::abort_children(scope, node, siblings, self.seen.now);
        }
        if let Some(before) = before {
            self.report_step(scope.definition, subject, &before, &flow, status);
        }
        let progress = self.conclude(node, template, flow, status);
        self.report_end(subject, status);
        progress
    }

    pub(super) fn mark_running(&self, status: &mut NodeStatus) {
        if status.phase != NodePhase::DynamicRunning {
            status.phase = NodePhase::Running;
        }
        status.started_at.get_or_insert(self.seen.now);
    }

    fn sub_workflow(
        &mut self,
        outer: &Scope,
        node: &Node,
        graph: &Graph,
        place: &Place,
        status: &mut NodeStatus,
    ) -> Flow {
        let (mut parent, inputs, outputs) = (place.within(status), place.inputs.clone(), place.outputs(status));
        let outer_limit = self.slot_limit;
        if let Some(plan) = node.plan_settings() {
            parent = parent.under(plan);
            if plan.max_parallelism > 0 {
                let taken_outside = self.slots.saturating_sub(slots_of(&status.sub_node_status));
                self.slot_limit = outer_limit.min(taken_outside.saturating_add(plan.max_parallelism));
            }
        }
        let scope = Scope { definition: outer.definition, graph, parent, inputs, outputs };
        let inner = status.workflow_node_status.get_or_insert_default();
        let flow = self.graph(&scope, &mut status.sub_node_status, &mut inner.execution_error);
        self.slot_limit = outer_limit;
        inner.phase = if inner.execution_error.is_some() { InnerPhase::Failing } else { InnerPhase::Executing };
        flow
    }

    /// Stops a node's clocks while it waits, and fails it if it is past a deadline.
    fn keep_time(&mut self, node: &Node, progress: Progress, status: &mut NodeStatus) -> Flow {
        let (now, attempt, overall) = (self.seen.now, node.execution_deadline.get(), node.active_deadline.get());
        if attempt.or(overall).is_none() || matches!(progress, Progress::Ended | Progress::Unknown) {
            return Ok(progress);
        }
        if progress == Progress::Waiting {
            status.berth.waiting_since.get_or_insert(now);
            return Ok(progress);
        }
        if let Some(since) = status.berth.waiting_since.take() {
            let shifted = status.la_started_at.and_then(|began| began.checked_add(now.duration_since(since)).ok());
            status.la_started_at = shifted.map(|began| began.min(now));
            excuse(status, since, now);
        }
        let after = |start: Option<Timestamp>, limit: Option<SignedDuration>| start?.checked_add(limit?).ok();
        let excused = SignedDuration::from_millis(status.berth.excused_millis);
        if self.is_due(after(after(status.queued_at, Some(excused)), overall)) {
            status.phase = NodePhase::TimingOut;
            let message = format!("it did not end within {:#}, over all attempts", overall.unwrap_or_default());
            return Err(Stop::Fail(Failure::user("Timeout", message)));
        }
        if self.is_due(after(status.la_started_at, attempt)) {
            let message = format!("an attempt did not end within {:#}", attempt.unwrap_or_default());
            return Err(Stop::Retry(Failure::user("TimeoutExpired", message)));
        }
        Ok(progress)
    }

    /// Moves on to a new pod and folder without spending an attempt, or the time that is lost.
    pub(super) fn relaunch(&self, status: &mut NodeStatus, why: String) -> Progress {
        if let Some(began) = status.la_started_at.filter(|_| status.berth.waiting_since.is_none()) {
            excuse(status, began, self.seen.now);
            status.la_started_at = Some(self.seen.now);
        }
        status.berth.relaunches = status.berth.relaunches.saturating_add(1);
        (status.phase, status.task, status.message) = (NodePhase::Queued, None, why);
        Progress::Unknown
    }

    pub(super) fn conclude(
        &self,
        node: &Node,
        task: Option<&TaskTemplate>,
        flow: Flow,
        status: &mut NodeStatus,
    ) -> Progress {
        let (now, config) = (self.seen.now, self.seen.config);
        let failure = match flow {
            Ok(Progress::Ended) => {
                let phase = if status.phase.is_terminal() { status.phase } else { NodePhase::Succeeded };
                close(status, phase, None, now);
                return Progress::Ended;
            }
            Ok(progress) => return progress,
            Err(Stop::Unread) => return Progress::Unknown,
            Err(Stop::Fail(failure)) => failure,
            Err(Stop::Retry(failure)) => {
                // Flyte's compiler leaves the retries out of a map's items, so the task is asked too.
                let of_task = task.map(|task| task.retries().saturating_add(1));
                let allowed = node.retry.min_attempts.or(of_task).filter(|attempts| *attempts > 1);
                let (is_system, made) = (failure.kind == Blame::System, status.attempts.saturating_add(1));
                let has_more = match is_system {
                    true => status.system_failures < config.max_node_retries_system_failures,
                    false => {
                        made.saturating_sub(status.system_failures) < allowed.unwrap_or(config.default_max_attempts)
                    }
                };
                if has_more && node.branch.is_none() {
                    *status = NodeStatus {
                        phase: NodePhase::Queued,
                        attempts: made,
                        system_failures: status.system_failures.saturating_add(is_system.into()),
                        message: shorten(&format!("Attempt {} failed with {failure}", status.attempts), 256),
                        queued_at: status.queued_at,
                        started_at: status.started_at,
                        la_started_at: Some(now),
                        berth: status.berth,
                        ..NodeStatus::default()
                    };
                    return Progress::Unknown;
                }
                let message =
                    if made > 1 { format!("after {made} attempts: {}", failure.message) } else { failure.message };
                Failure::user(&format!("RetriesExhausted|{}", failure.code), message)
            }
        };
        let phase = if status.phase == NodePhase::TimingOut { NodePhase::TimedOut } else { NodePhase::Failed };
        close(status, phase, Some(failure), now);
        Progress::Ended
    }
}

fn excuse(status: &mut NodeStatus, from: Timestamp, to: Timestamp) {
    let millis = to.as_millisecond().saturating_sub(from.as_millisecond()).max(0);
    status.berth.excused_millis = status.berth.excused_millis.saturating_add(millis);
}
