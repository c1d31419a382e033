//! What all kinds of node share: attempts, deadlines, and how they end.

use berth_flyte::{
    graph::{Graph, MAX_RUN_DEPTH, Node, NodeKind},
    proto::TaskTemplate,
    status::{ErrorKind, Failure, InnerPhase, NodeExtension, NodePhase, NodeStatus, Nodes, shorten},
};
use jiff::{SignedDuration, Timestamp};

use super::{
    context::NodeContext,
    planner::Planner,
    scope::{Scope, Task},
    status::{abort_one, add_paused_time, close, slots_of},
    step::{Advance, MALFORMED, Progress, Stop},
};

impl Planner<'_> {
    /// Its inputs have been stored.
    pub(super) fn begin(&mut self, status: &mut NodeStatus) {
        let now = Some(self.observed.now);
        (status.phase, status.queued_at, status.la_started_at) = (NodePhase::Queued, now, now);
        self.started += 1;
    }

    /// Advances a node that has begun.
    pub(super) fn node(
        &mut self,
        scope: &Scope,
        node: &Node,
        ctx: &NodeContext,
        status: &mut NodeStatus,
        siblings: &mut Nodes,
    ) -> Progress {
        let (planned, work) = (self.plan.starts(), scope.definition.kind_of(node));
        let template = if let Ok(NodeKind::Task(_, template)) = work { Some(template) } else { None };
        let subject = scope.subject(node, ctx);
        let before = self.report_visit(subject, status);
        if !matches!(work, Ok(NodeKind::Task(..) | NodeKind::LaunchPlan(_))) {
            self.mark_running(status);
        }

        let advance = match work {
            _ if ctx.depth > MAX_RUN_DEPTH => {
                Err(Stop::user(MALFORMED, format!("it is nested more than {MAX_RUN_DEPTH} deep")))
            }
            _ if let Some(cause) = self.observed.fetched.rejected.get(&ctx.id) => {
                Err(Stop::system("NodeFailed", format!("flyteadmin refuses its events: {cause}")))
            }
            Ok(NodeKind::Task(key, template)) => {
                self.task(&Task { key, template, node, workflow: &scope.graph.id, ctx }, status)
            }
            Ok(NodeKind::Branch(branch)) => self.branch(scope, node, branch, ctx, status, siblings),
            Ok(NodeKind::SubWorkflow(graph)) => self.sub_workflow(scope, node, graph, ctx, status),
            Ok(NodeKind::Array(array)) => self.array(scope, array, ctx, status),
            Ok(NodeKind::Sleep(sleep)) => Ok(self.sleep(sleep, status)),
            Ok(NodeKind::Approve(gate)) => self.approve(gate, ctx, status),
            Ok(NodeKind::Signal(gate)) => self.signal(gate, ctx, status),
            Ok(NodeKind::LaunchPlan(id)) => self.launch_plan(id, ctx, status),
            Err(cause) => Err(Stop::user(MALFORMED, cause)),
        };
        // Only now, so that work which ended in time is not lost to a manager that looked late.
        let advance = advance.and_then(|progress| self.check_deadlines(node, progress, status));
        if matches!(advance, Err(Stop::Retry(_) | Stop::Fail(_))) {
            self.plan.cancel(planned);
            abort_children(scope, node, siblings, self.observed.now);
        }
        if let Some(before) = before {
            self.report_step(scope.definition, subject, &before, &advance, status);
        }
        let progress = self.finish_attempt(node, template, advance, status);
        self.report_end(subject, status);
        progress
    }

    pub(super) fn mark_running(&self, status: &mut NodeStatus) {
        if status.phase != NodePhase::DynamicRunning {
            status.phase = NodePhase::Running;
        }
        status.started_at.get_or_insert(self.observed.now);
    }

    fn sub_workflow(
        &mut self,
        outer: &Scope,
        node: &Node,
        graph: &Graph,
        ctx: &NodeContext,
        status: &mut NodeStatus,
    ) -> Advance {
        let (mut parent, inputs, outputs) = (ctx.within(status), ctx.inputs.clone(), ctx.outputs(status));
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
        let advance = self.graph(&scope, &mut status.sub_node_status, &mut inner.execution_error);
        self.slot_limit = outer_limit;
        inner.phase = if inner.execution_error.is_some() { InnerPhase::Failing } else { InnerPhase::Executing };
        advance
    }

    /// Stops a node's clocks while it waits, and fails it if it is past a deadline.
    fn check_deadlines(&mut self, node: &Node, progress: Progress, status: &mut NodeStatus) -> Advance {
        let (now, attempt, overall) = (self.observed.now, node.execution_deadline.get(), node.active_deadline.get());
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
            add_paused_time(status, since, now);
        }
        let after = |start: Option<Timestamp>, limit: Option<SignedDuration>| start?.checked_add(limit?).ok();
        let paused = SignedDuration::from_millis(status.berth.paused_millis);
        if self.is_due(after(after(status.queued_at, Some(paused)), overall)) {
            status.phase = NodePhase::TimingOut;
            let message = format!("it did not end within {:#}, over all attempts", overall.unwrap_or_default());
            return Err(Stop::user("Timeout", message));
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
            add_paused_time(status, began, self.observed.now);
            status.la_started_at = Some(self.observed.now);
        }
        status.berth.relaunches = status.berth.relaunches.saturating_add(1);
        (status.phase, status.task, status.message) = (NodePhase::Queued, None, why);
        Progress::Unknown
    }

    pub(super) fn finish_attempt(
        &self,
        node: &Node,
        task: Option<&TaskTemplate>,
        advance: Advance,
        status: &mut NodeStatus,
    ) -> Progress {
        let (now, config) = (self.observed.now, self.observed.config);
        let failure = match advance {
            Ok(Progress::Ended) => {
                let phase = if status.phase.is_terminal() { status.phase } else { NodePhase::Succeeded };
                close(status, phase, None, now);
                return Progress::Ended;
            }
            Ok(progress) => return progress,
            Err(Stop::NeedsData) => return Progress::Unknown,
            Err(Stop::Fail(failure)) => failure,
            Err(Stop::Retry(failure)) => {
                // Flyte's compiler leaves the retries out of a map's items, so the task is asked too.
                let of_task = task.map(|task| task.retries().saturating_add(1));
                let allowed = node.retry.min_attempts.or(of_task).filter(|attempts| *attempts > 1);
                let (is_system, made) = (failure.kind == ErrorKind::System, status.attempts.saturating_add(1));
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
                        berth: NodeExtension { waiting_on: None, ..status.berth },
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

fn abort_children(scope: &Scope, node: &Node, siblings: &mut Nodes, now: Timestamp) {
    // Only the nesting of real branches has been checked.
    let Ok(NodeKind::Branch(branch)) = scope.definition.kind_of(node) else { return };
    for child in branch.children().filter_map(|id| scope.graph.nodes.get(id)) {
        if let Some(status) = siblings.get_mut(&child.id) {
            abort_one(status, now);
        }
        abort_children(scope, child, siblings, now);
    }
}
