//! Node events.

use berth_flyte::{
    compile,
    graph::{Definition, Node, Work},
    names::child_execution,
    proto::{
        self, CatalogCacheStatus, CatalogMetadata, DynamicJobSpec, ResourceType, TaskTemplate,
        node_execution::Phase as Told,
    },
    status::{NodePhase, NodeStatus},
};
use berth_flyteadmin::proto::event::{
    DynamicWorkflowNodeMetadata, NodeExecutionEvent, ParentNodeExecutionMetadata, TaskNodeMetadata,
    WorkflowNodeMetadata,
    node_execution_event::{InputValue, OutputResult, TargetMetadata},
};

use super::{Report, Topic};
use crate::{
    Path,
    plan::{Flow, Place, Progress, Round, Task},
};

/// The node that an event is about.
#[derive(Clone, Copy)]
pub(in crate::plan) struct Subject<'a> {
    pub(in crate::plan) node: &'a Node,
    pub(in crate::plan) work: Option<Work<'a>>,
    pub(in crate::plan) place: &'a Place,
}

impl Subject<'_> {
    fn template(&self) -> Option<&TaskTemplate> {
        if let Some(Work::Task(_, template)) = self.work { Some(template) } else { None }
    }
}

impl Round<'_> {
    /// Queues an event, and returns it for the caller to add to. Nothing if the workflow is not reported.
    fn node_event(&mut self, subject: Subject, phase: Told) -> Option<&mut NodeExecutionEvent> {
        let Subject { node, work, place } = subject;
        let has_members = matches!(work, Some(Work::Array(array)) if !array.maps_a_task());
        let event = NodeExecutionEvent {
            id: Some(self.seen.reported_as?.node(&place.id)),
            producer_id: self.seen.config.flyteadmin.cluster_id.clone(),
            phase: phase.into(),
            occurred_at: Some(proto::timestamp(self.seen.now)),
            input_value: Some(InputValue::InputUri(self.seen.root.uri(&place.inputs))),
            parent_node_metadata: (place.depth > 0)
                .then(|| ParentNodeExecutionMetadata { node_id: place.parent_id.clone() }),
            retry_group: place.parent_run.clone(),
            spec_node_id: place.path.rsplit('/').next().unwrap_or_default().to_owned(),
            node_name: node.name.clone(),
            event_version: 1,
            is_parent: has_members || matches!(work, Some(Work::SubWorkflow(_) | Work::Branch(_))),
            is_array: matches!(work, Some(Work::Array(_))),
            ..NodeExecutionEvent::default()
        };
        self.plan.reports.push(Report { node: place.id.clone(), depth: place.depth, topic: Topic::Node(event.into()) });
        if let Topic::Node(event) = &mut self.plan.reports.last_mut()?.topic { Some(event) } else { None }
    }

    /// The start node or the end node, which passes on the workflow's inputs or outputs.
    pub(in crate::plan) fn report_terminus(&mut self, place: &Place, values: &Path) {
        let uri = self.seen.root.uri(values);
        if let Some(event) = self.node_event(Subject { node: &Node::default(), work: None, place }, Told::Succeeded) {
            event.input_value = Some(InputValue::InputUri(uri.clone()));
            event.output_result = Some(OutputResult::OutputUri(uri));
        }
    }

    /// Announces a node before anything within it. Returns its status so far, for [`Self::report_step`].
    pub(in crate::plan) fn report_visit(&mut self, subject: Subject, status: &mut NodeStatus) -> Option<NodeStatus> {
        self.seen.reported_as?;
        let place = subject.place;
        // The items of a mapped task are a part of the map's own task, unless they have nodes within them.
        if place.item.is_some() && status.dynamic_node_status.is_none() {
            return None;
        }
        self.plan.in_use.nodes.insert(place.id.clone());
        let within = std::mem::take(&mut status.sub_node_status);
        let mut before = status.clone();
        status.sub_node_status = within;
        if self.reported.nodes.insert(place.id.clone()) {
            self.node_event(subject, Told::Queued);
            (before.started_at, before.task) = (None, None);
        }
        if before.started_at.is_none() && !matches!(subject.work, Some(Work::Task(..) | Work::LaunchPlan(_))) {
            self.report_running(subject, status);
            before.started_at = Some(self.seen.now);
        }
        Some(before)
    }

    /// Once only, since flyteadmin takes each for the node's start.
    fn report_running(&mut self, subject: Subject, status: &NodeStatus) {
        let (seen, deck) = (self.seen, self.deck(subject, status));
        let Some(event) = self.node_event(subject, Told::Running) else { return };
        (event.occurred_at, event.deck_uri) = (Some(proto::timestamp(status.started_at.unwrap_or(seen.now))), deck);
        if let (Some(Work::LaunchPlan(_)), Some(id)) = (subject.work, seen.reported_as) {
            let execution_id = Some(id.sibling(&child_execution(&id.name, &subject.place.id, status.run())));
            event.target_metadata = Some(TargetMetadata::WorkflowNodeMetadata(WorkflowNodeMetadata { execution_id }));
        }
    }

    fn deck(&self, subject: Subject, status: &NodeStatus) -> String {
        let has_deck = subject.template().and_then(|task| task.metadata.as_ref()?.generates_deck) == Some(true);
        let path =
            (has_deck && status.started_at.is_some()).then(|| subject.place.run_folder(status).join("deck.html"));
        path.map(|path| self.seen.root.uri(&path)).unwrap_or_default()
    }

    /// What has happened in a node, before its attempt is concluded.
    pub(in crate::plan) fn report_step(
        &mut self,
        definition: &Definition,
        subject: Subject,
        before: &NodeStatus,
        flow: &Flow,
        status: &NodeStatus,
    ) {
        if status.dynamic_node_status.is_some() {
            return;
        }
        if before.started_at.is_none() && status.started_at.is_some() {
            self.report_running(subject, status);
        }
        let is_reused = status.task.is_none() || status.cached || status.phase == NodePhase::Recovered;
        match subject.work {
            Some(Work::Task(..)) if is_reused && *flow == Ok(Progress::Ended) => {}
            Some(Work::Task(_, template)) => self.report_run(template, subject.place, before, flow, status),
            Some(Work::Array(array)) if let Ok(Work::Task(_, template)) = definition.work(&array.node) => {
                self.report_items(template, subject.place, before, flow, status);
            }
            _ => {}
        }
    }

    /// A task's pod has left a graph behind.
    pub(in crate::plan) fn report_dynamic(
        &mut self,
        task: &Task,
        (job, path): (DynamicJobSpec, &Path),
        definition: &Definition,
        status: &NodeStatus,
    ) {
        let Task { key, template, node, place, .. } = *task;
        let subject = Subject { node, work: Some(Work::Task(key, template)), place };
        self.plan.in_use.nodes.insert(place.id.clone());
        self.reported.nodes.insert(place.id.clone());
        self.report_running(subject, status);
        self.report_run(template, place, status, &Ok(Progress::Ended), status);
        let mut id = template.id.clone().unwrap_or_default();
        id.set_resource_type(ResourceType::Workflow);
        // flyteadmin makes a path in its store of these, and they are the tenant's.
        for part in [&mut id.project, &mut id.domain, &mut id.name, &mut id.version] {
            *part = part.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
        }
        let dynamic_workflow = Some(DynamicWorkflowNodeMetadata {
            compiled_workflow: Some(compile::outline(job, id.clone(), definition)),
            id: Some(id),
            dynamic_job_spec_uri: self.seen.root.uri(path),
        });
        if let Some(event) = self.node_event(subject, Told::DynamicRunning) {
            let metadata = TaskNodeMetadata { dynamic_workflow, ..TaskNodeMetadata::default() };
            (event.is_parent, event.is_dynamic) = (true, true);
            event.target_metadata = Some(TargetMetadata::TaskNodeMetadata(metadata));
        }
    }

    /// If the node has ended.
    pub(in crate::plan) fn report_end(&mut self, subject: Subject, status: &NodeStatus) {
        let phase = match status.phase {
            _ if self.seen.reported_as.is_none() => return,
            NodePhase::Succeeded => Told::Succeeded,
            NodePhase::Recovered => Told::Recovered,
            NodePhase::Skipped => Told::Skipped,
            NodePhase::TimedOut => Told::TimedOut,
            NodePhase::Failed => Told::Failed,
            _ => return,
        };
        if !self.reported.nodes.remove(&subject.place.id) && subject.place.item.is_some() {
            return;
        }
        let has_outputs = status.phase.has_outputs() && !matches!(subject.work, Some(Work::Sleep(_)));
        let outputs = has_outputs.then(|| OutputResult::OutputUri(self.seen.root.uri(&subject.place.outputs(status))));
        let cached = subject
            .template()
            .filter(|task| phase == Told::Succeeded && task.metadata.as_ref().is_some_and(|it| it.discoverable));
        let cache = cached.map(|task| TaskNodeMetadata {
            cache_status: if status.cached { CatalogCacheStatus::CacheHit } else { CatalogCacheStatus::CachePopulated }
                .into(),
            catalog_key: Some(CatalogMetadata { dataset_id: task.id.clone() }),
            dynamic_workflow: None,
        });
        let deck = self.deck(subject, status);
        let Some(event) = self.node_event(subject, phase) else { return };
        event.output_result = outputs.or_else(|| Some(OutputResult::Error(status.error.as_ref()?.into())));
        (event.target_metadata, event.deck_uri) = (cache.map(TargetMetadata::TaskNodeMetadata), deck);
        if phase == Told::Skipped {
            event.input_value = None;
        }
    }
}
