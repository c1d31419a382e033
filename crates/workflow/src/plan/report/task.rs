//! Task events. Each run of a task is one task execution, and so is a mapped task with all of its items.

use berth_flyte::{
    proto::{self, TaskLog, TaskTemplate, task_execution::Phase as Told},
    status::{NodePhase, NodeStatus, TaskPhase},
};
use berth_flyteadmin::proto::event::{
    ExternalResourceInfo, TaskExecutionEvent, TaskExecutionMetadata,
    task_execution_event::{InputValue, OutputResult},
};

use super::{Report, Topic};
use crate::plan::{Flow, Place, Progress, Round, Stop, array::changed_items};

/// Nothing while it is not known whether the task will run at all.
fn live_phase(status: &NodeStatus) -> Option<Told> {
    match status.task?.phase {
        TaskPhase::NotReady => Some(Told::Queued),
        TaskPhase::WaitingForResources => Some(Told::WaitingForResources),
        TaskPhase::Running | TaskPhase::Aborted => Some(Told::Running),
        _ => None,
    }
}

impl Round<'_> {
    fn task_event(&self, task: &TaskTemplate, place: &Place, run: u32, phase: Told) -> TaskExecutionEvent {
        let pod = place.pod_name(&self.seen.meta.name, run);
        TaskExecutionEvent {
            task_id: task.id.clone(),
            parent_node_execution_id: self.seen.reported_as.map(|id| id.node(&place.id)),
            retry_attempt: run,
            phase: phase.into(),
            producer_id: self.seen.config.flyteadmin.cluster_id.clone(),
            logs: self.logs(&pod, phase),
            occurred_at: Some(proto::timestamp(self.seen.now)),
            input_value: Some(InputValue::InputUri(self.seen.root.uri(&place.inputs))),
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

    fn logs(&self, pod: &str, phase: Told) -> Vec<TaskLog> {
        let links = self.seen.config.flyteadmin.links(&self.seen.meta.namespace, pod);
        links.filter(|_| phase == Told::Running).map(|(name, uri)| TaskLog { uri, name }).collect()
    }

    fn tell(&mut self, place: &Place, event: TaskExecutionEvent) {
        self.plan.reports.push(Report { node: place.id.clone(), depth: place.depth, topic: Topic::Task(event.into()) });
    }

    /// flyteadmin takes a phase again only with a higher number. The clock keeps a new manager's above its
    /// predecessor's, which may not have been stored.
    fn revision(&mut self) -> u32 {
        let age = self.seen.now.duration_since(self.seen.meta.created()).as_millis() / 10;
        self.reported.revision = self.reported.revision.saturating_add(1).max(age.try_into().unwrap_or(0));
        self.reported.revision
    }

    /// The phase and the result of a run, if it is over.
    fn ending(&self, place: &Place, flow: &Flow, status: &NodeStatus) -> Option<(Told, OutputResult)> {
        match flow {
            Ok(Progress::Ended) => {
                Some((Told::Succeeded, OutputResult::OutputUri(self.seen.root.uri(&place.outputs(status)))))
            }
            Err(Stop::Retry(failure) | Stop::Fail(failure)) => {
                Some((Told::Failed, OutputResult::Error(failure.into())))
            }
            _ => None,
        }
    }

    pub(super) fn report_run(
        &mut self,
        task: &TaskTemplate,
        place: &Place,
        before: &NodeStatus,
        flow: &Flow,
        status: &NodeStatus,
    ) {
        let (run, reason) = (before.run(), status.message.clone());
        if status.run() != run {
            return self.tell(place, TaskExecutionEvent { reason, ..self.task_event(task, place, run, Told::Aborted) });
        }
        let (was, is) = (live_phase(before), live_phase(status));
        if let Some(phase) = is.filter(|_| was != is || (reason != before.message && !reason.is_empty())) {
            let phase_version = if was == is { self.revision() } else { 0 };
            self.tell(place, TaskExecutionEvent { reason, phase_version, ..self.task_event(task, place, run, phase) });
        }
        if let Some((phase, result)) = self.ending(place, flow, status) {
            self.tell(
                place,
                TaskExecutionEvent { output_result: Some(result), ..self.task_event(task, place, run, phase) },
            );
        }
    }

    /// What has happened to the items of a mapped task.
    pub(super) fn report_items(
        &mut self,
        task: &TaskTemplate,
        place: &Place,
        before: &NodeStatus,
        flow: &Flow,
        status: &NodeStatus,
    ) {
        let (ending, parent, mut items) = (self.ending(place, flow, status), place.within(status), Vec::new());
        let has_failed = matches!(ending, Some((Told::Failed, _)));
        for (index, was, is) in changed_items(before, status, has_failed) {
            let mut note = |run, phase: Told| {
                let external_id = parent.item(index).pod_name(&self.seen.meta.name, run);
                let (logs, index) = (self.logs(&external_id, phase), index.try_into().unwrap_or(u32::MAX));
                items.push(ExternalResourceInfo { external_id, index, retry_attempt: run, phase: phase.into(), logs });
            };
            if was.run() < is.run() {
                note(was.run(), if was.attempts < is.attempts { Told::Failed } else { Told::Aborted });
            }
            let phase = match is.phase {
                phase if phase.has_outputs() => Told::Succeeded,
                phase if phase.is_terminal() => Told::Failed,
                _ if has_failed => Told::Aborted,
                NodePhase::Queued => live_phase(&is).unwrap_or(Told::Queued),
                _ => Told::Running,
            };
            note(is.run(), phase);
        }
        let running = (!items.is_empty()).then(|| (Told::Running, None, self.revision(), items));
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
                ..self.task_event(task, place, status.run(), phase)
            };
            self.tell(place, event);
        }
    }
}
