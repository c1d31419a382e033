//! Node events.

use berth_flyte::{
    compile,
    graph::{Definition, Node, NodeKind},
    names::child_execution,
    proto::{
        self, CatalogCacheStatus, CatalogMetadata, DynamicJobSpec, ResourceType, node_execution::Phase as EventPhase,
    },
    status::{NodePhase, NodeStatus},
};
use berth_flyteadmin::proto::event::{
    DynamicWorkflowNodeMetadata, NodeExecutionEvent, ParentNodeExecutionMetadata, TaskNodeMetadata,
    WorkflowNodeMetadata,
    node_execution_event::{InputValue, OutputResult, TargetMetadata},
};
use berth_store::Path;

use crate::plan::{
    context::NodeContext,
    output::{AdminEvent, EventKind},
    planner::Planner,
    scope::{Subject, Task},
    step::{Advance, Progress},
};

impl Planner<'_> {
    /// Queues an event, and returns it for the caller to add to. Nothing if the workflow is not reported.
    fn node_event(&mut self, subject: Subject, phase: EventPhase) -> Option<&mut NodeExecutionEvent> {
        let Subject { node, work, ctx } = subject;
        let has_members = matches!(work, Some(NodeKind::Array(array)) if !array.maps_a_task());
        let event = NodeExecutionEvent {
            id: Some(self.observed.reported_as?.node(&ctx.id)),
            producer_id: self.observed.config.flyteadmin.cluster_id.clone(),
            phase: phase.into(),
            occurred_at: Some(proto::timestamp(self.observed.now)),
            input_value: Some(InputValue::InputUri(self.observed.root.uri(&ctx.inputs))),
            parent_node_metadata: (ctx.depth > 0)
                .then(|| ParentNodeExecutionMetadata { node_id: ctx.parent_id.clone() }),
            retry_group: ctx.parent_run.clone(),
            spec_node_id: ctx.path.rsplit('/').next().unwrap_or_default().to_owned(),
            node_name: node.name.clone(),
            event_version: 1,
            is_parent: has_members || matches!(work, Some(NodeKind::SubWorkflow(_) | NodeKind::Branch(_))),
            is_array: matches!(work, Some(NodeKind::Array(_))),
            ..NodeExecutionEvent::default()
        };
        self.plan.events.push(AdminEvent {
            node: ctx.id.clone(),
            depth: ctx.depth,
            kind: EventKind::Node(event.into()),
        });
        if let EventKind::Node(event) = &mut self.plan.events.last_mut()?.kind { Some(event) } else { None }
    }

    /// The start node or the end node, which passes on the workflow's inputs or outputs.
    pub(in crate::plan) fn report_start_or_end(&mut self, ctx: &NodeContext, values: &Path) {
        let uri = self.observed.root.uri(values);
        if let Some(event) = self.node_event(Subject { node: &Node::default(), work: None, ctx }, EventPhase::Succeeded)
        {
            event.input_value = Some(InputValue::InputUri(uri.clone()));
            event.output_result = Some(OutputResult::OutputUri(uri));
        }
    }

    /// Announces a node before anything within it. Returns its status so far, for [`Self::report_step`].
    pub(in crate::plan) fn report_visit(&mut self, subject: Subject, status: &mut NodeStatus) -> Option<NodeStatus> {
        self.observed.reported_as?;
        let ctx = subject.ctx;
        // The items of a mapped task are a part of the map's own task, unless they have nodes within them.
        if ctx.item.is_some() && status.dynamic_node_status.is_none() {
            return None;
        }
        self.plan.in_use.nodes.insert(ctx.id.clone());
        let within = std::mem::take(&mut status.sub_node_status);
        let mut before = status.clone();
        status.sub_node_status = within;
        if self.reported.nodes.insert(ctx.id.clone()) {
            self.node_event(subject, EventPhase::Queued);
            (before.started_at, before.task) = (None, None);
        }
        if before.started_at.is_none() && !matches!(subject.work, Some(NodeKind::Task(..) | NodeKind::LaunchPlan(_))) {
            self.report_running(subject, status);
            before.started_at = Some(self.observed.now);
        }
        Some(before)
    }

    /// Once only, since flyteadmin takes each for the node's start.
    fn report_running(&mut self, subject: Subject, status: &NodeStatus) {
        let (observed, deck) = (self.observed, self.deck(subject, status));
        let Some(event) = self.node_event(subject, EventPhase::Running) else { return };
        (event.occurred_at, event.deck_uri) = (Some(proto::timestamp(status.started_at.unwrap_or(observed.now))), deck);
        if let (Some(NodeKind::LaunchPlan(_)), Some(id)) = (subject.work, observed.reported_as) {
            let execution_id = Some(id.sibling(&child_execution(&id.name, &subject.ctx.id, status.run())));
            event.target_metadata = Some(TargetMetadata::WorkflowNodeMetadata(WorkflowNodeMetadata { execution_id }));
        }
    }

    fn deck(&self, subject: Subject, status: &NodeStatus) -> String {
        let has_deck = subject.template().and_then(|task| task.metadata.as_ref()?.generates_deck) == Some(true);
        let path = (has_deck && status.started_at.is_some()).then(|| subject.ctx.run_folder(status).join("deck.html"));
        path.map(|path| self.observed.root.uri(&path)).unwrap_or_default()
    }

    /// What has happened in a node, before its attempt is concluded.
    pub(in crate::plan) fn report_step(
        &mut self,
        definition: &Definition,
        subject: Subject,
        before: &NodeStatus,
        advance: &Advance,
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
            Some(NodeKind::Task(..)) if is_reused && *advance == Ok(Progress::Ended) => {}
            Some(NodeKind::Task(_, template)) => self.report_run(template, subject.ctx, before, advance, status),
            Some(NodeKind::Array(array)) if let Ok(NodeKind::Task(_, template)) = definition.kind_of(&array.node) => {
                self.report_items(template, subject.ctx, before, advance, status);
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
        let Task { key, template, node, ctx, .. } = *task;
        let subject = Subject { node, work: Some(NodeKind::Task(key, template)), ctx };
        self.plan.in_use.nodes.insert(ctx.id.clone());
        self.reported.nodes.insert(ctx.id.clone());
        self.report_running(subject, status);
        self.report_run(template, ctx, status, &Ok(Progress::Ended), status);
        let mut id = template.id.clone().unwrap_or_default();
        id.set_resource_type(ResourceType::Workflow);
        // flyteadmin makes a path in its store of these, and they are the tenant's.
        for part in [&mut id.project, &mut id.domain, &mut id.name, &mut id.version] {
            *part = part.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
        }
        let dynamic_workflow = Some(DynamicWorkflowNodeMetadata {
            compiled_workflow: Some(compile::console_graph(job, id.clone(), definition)),
            id: Some(id),
            dynamic_job_spec_uri: self.observed.root.uri(path),
        });
        if let Some(event) = self.node_event(subject, EventPhase::DynamicRunning) {
            let metadata = TaskNodeMetadata { dynamic_workflow, ..TaskNodeMetadata::default() };
            (event.is_parent, event.is_dynamic) = (true, true);
            event.target_metadata = Some(TargetMetadata::TaskNodeMetadata(metadata));
        }
    }

    /// If the node has ended.
    pub(in crate::plan) fn report_end(&mut self, subject: Subject, status: &NodeStatus) {
        let phase = match status.phase {
            _ if self.observed.reported_as.is_none() => return,
            NodePhase::Succeeded => EventPhase::Succeeded,
            NodePhase::Recovered => EventPhase::Recovered,
            NodePhase::Skipped => EventPhase::Skipped,
            NodePhase::TimedOut => EventPhase::TimedOut,
            NodePhase::Failed => EventPhase::Failed,
            _ => return,
        };
        if !self.reported.nodes.remove(&subject.ctx.id) && subject.ctx.item.is_some() {
            return;
        }
        let has_outputs = status.phase.has_outputs() && !matches!(subject.work, Some(NodeKind::Sleep(_)));
        let outputs =
            has_outputs.then(|| OutputResult::OutputUri(self.observed.root.uri(&subject.ctx.outputs(status))));
        let cached = subject
            .template()
            .filter(|task| phase == EventPhase::Succeeded && task.metadata.as_ref().is_some_and(|it| it.discoverable));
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
        if phase == EventPhase::Skipped {
            event.input_value = None;
        }
    }
}
