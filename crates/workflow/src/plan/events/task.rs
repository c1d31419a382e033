//! Task events. Each run of a task is one task execution, and so is a mapped task with all of its items.

use berth_flyte::{
    proto::{self, TaskLog, TaskTemplate, task_execution::Phase as EventPhase},
    status::{NodePhase, NodeStatus, TaskPhase},
};
use berth_flyteadmin::proto::event::{
    ExternalResourceInfo, TaskExecutionEvent, TaskExecutionMetadata,
    task_execution_event::{InputValue, OutputResult},
};

use crate::plan::{
    array::changed_items,
    context::NodeContext,
    output::{AdminEvent, EventKind},
    planner::Planner,
    step::{Advance, Progress, Stop},
};

/// Nothing while it is not known whether the task will run at all.
fn live_phase(status: &NodeStatus) -> Option<EventPhase> {
    match status.task?.phase {
        TaskPhase::NotReady => Some(EventPhase::Queued),
        TaskPhase::WaitingForResources => Some(EventPhase::WaitingForResources),
        TaskPhase::Running | TaskPhase::Aborted => Some(EventPhase::Running),
        _ => None,
    }
}

impl Planner<'_> {
    fn task_event(&self, task: &TaskTemplate, ctx: &NodeContext, run: u32, phase: EventPhase) -> TaskExecutionEvent {
        let pod = ctx.pod_name(&self.observed.meta.name, run);
        TaskExecutionEvent {
            task_id: task.id.clone(),
            parent_node_execution_id: self.observed.reported_as.map(|id| id.node(&ctx.id)),
            retry_attempt: run,
            phase: phase.into(),
            producer_id: self.observed.config.flyteadmin.cluster_id.clone(),
            logs: self.logs(&pod, phase),
            occurred_at: Some(proto::timestamp(self.observed.now)),
            input_value: Some(InputValue::InputUri(self.observed.root.uri(&ctx.inputs))),
            task_type: task.r#type.clone(),
            metadata: Some(TaskExecutionMetadata {
                generated_name: pod,
                plugin_identifier: "container".into(),
                external_resources: Vec::new(),
            }),
            event_version: 1,
            ..TaskExecutionEvent::default()
        }
    }

    fn logs(&self, pod: &str, phase: EventPhase) -> Vec<TaskLog> {
        let links = self.observed.config.flyteadmin.links(&self.observed.meta.namespace, pod);
        links.filter(|_| phase == EventPhase::Running).map(|(name, uri)| TaskLog { uri, name }).collect()
    }

    fn push_task_event(&mut self, ctx: &NodeContext, event: TaskExecutionEvent) {
        self.plan.events.push(AdminEvent {
            node: ctx.id.clone(),
            depth: ctx.depth,
            kind: EventKind::Task(event.into()),
        });
    }

    /// flyteadmin takes a phase again only with a higher number. The clock keeps a new manager's above its
    /// predecessor's, which may not have been stored.
    fn revision(&mut self) -> u32 {
        let age = self.observed.now.duration_since(self.observed.meta.created()).as_millis() / 10;
        self.reported.revision = self.reported.revision.saturating_add(1).max(age.try_into().unwrap_or(0));
        self.reported.revision
    }

    /// The phase and the result of a run, if it is over.
    fn ending(&self, ctx: &NodeContext, advance: &Advance, status: &NodeStatus) -> Option<(EventPhase, OutputResult)> {
        match advance {
            Ok(Progress::Ended) => {
                Some((EventPhase::Succeeded, OutputResult::OutputUri(self.observed.root.uri(&ctx.outputs(status)))))
            }
            Err(Stop::Retry(failure) | Stop::Fail(failure)) => {
                Some((EventPhase::Failed, OutputResult::Error(failure.into())))
            }
            _ => None,
        }
    }

    pub(super) fn report_run(
        &mut self,
        task: &TaskTemplate,
        ctx: &NodeContext,
        before: &NodeStatus,
        advance: &Advance,
        status: &NodeStatus,
    ) {
        let (run, reason) = (before.run(), status.message.clone());
        if status.run() != run {
            return self.push_task_event(
                ctx,
                TaskExecutionEvent { reason, ..self.task_event(task, ctx, run, EventPhase::Aborted) },
            );
        }
        let (was, is) = (live_phase(before), live_phase(status));
        if let Some(phase) = is.filter(|_| was != is || (reason != before.message && !reason.is_empty())) {
            let phase_version = if was == is { self.revision() } else { 0 };
            self.push_task_event(
                ctx,
                TaskExecutionEvent { reason, phase_version, ..self.task_event(task, ctx, run, phase) },
            );
        }
        if let Some((phase, result)) = self.ending(ctx, advance, status) {
            self.push_task_event(
                ctx,
                TaskExecutionEvent { output_result: Some(result), ..self.task_event(task, ctx, run, phase) },
            );
        }
    }

    /// What has happened to the items of a mapped task.
    pub(super) fn report_items(
        &mut self,
        task: &TaskTemplate,
        ctx: &NodeContext,
        before: &NodeStatus,
        advance: &Advance,
        status: &NodeStatus,
    ) {
        let (ending, parent, mut items) = (self.ending(ctx, advance, status), ctx.within(status), Vec::new());
        let has_failed = matches!(ending, Some((EventPhase::Failed, _)));
        for (index, was, is) in changed_items(before, status, has_failed) {
            let mut note = |run, phase: EventPhase| {
                let external_id = parent.item(index).pod_name(&self.observed.meta.name, run);
                let (logs, index) = (self.logs(&external_id, phase), index.try_into().unwrap_or(u32::MAX));
                items.push(ExternalResourceInfo { external_id, index, retry_attempt: run, phase: phase.into(), logs });
            };
            if was.run() < is.run() {
                note(was.run(), if was.attempts < is.attempts { EventPhase::Failed } else { EventPhase::Aborted });
            }
            let phase = match is.phase {
                phase if phase.has_outputs() => EventPhase::Succeeded,
                phase if phase.is_terminal() => EventPhase::Failed,
                _ if has_failed => EventPhase::Aborted,
                NodePhase::Queued => live_phase(&is).unwrap_or(EventPhase::Queued),
                _ => EventPhase::Running,
            };
            note(is.run(), phase);
        }
        let running = (!items.is_empty()).then(|| (EventPhase::Running, None, self.revision(), items));
        let ending = ending.map(|(phase, result)| (phase, Some(result), 0, Vec::new()));
        for (phase, output_result, phase_version, external_resources) in running.into_iter().chain(ending) {
            let metadata = TaskExecutionMetadata {
                external_resources,
                plugin_identifier: "k8s-array".into(),
                generated_name: String::new(),
            };
            let event = TaskExecutionEvent {
                output_result,
                phase_version,
                metadata: Some(metadata),
                task_type: "container_array".into(),
                logs: Vec::new(),
                ..self.task_event(task, ctx, status.run(), phase)
            };
            self.push_task_event(ctx, event);
        }
    }
}
