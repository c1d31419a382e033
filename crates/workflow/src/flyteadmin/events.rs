//! Sends a round's events, in order where order matters.

use std::collections::{BTreeMap, HashSet};

use berth_api::Meta;
use berth_flyte::{
    proto::{
        self, WorkflowExecutionIdentifier, node_execution::Phase as NodePhase, task_execution::Phase as TaskPhase,
    },
    status::Reported,
};
use berth_flyteadmin::{
    Error,
    proto::{
        admin::{
            ExecutionTerminateRequest, NodeExecution, NodeExecutionEventRequest, NodeExecutionGetRequest,
            TaskExecutionEventRequest, TaskExecutionListRequest, WorkflowExecutionEventRequest,
        },
        event::{NodeExecutionEvent, TaskExecutionEvent},
    },
};
use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};

use super::{
    admin::{AT_ONCE, Admin},
    reply::{Handling, INCOMPATIBLE_CLUSTER, WorkflowProgress, handling},
};
use crate::{
    config::Config,
    error::ReconcileError,
    plan::{AdminEvent, EventKind, abandon},
    state::{PendingEvents, WorkflowState},
};

/// How long flyteadmin may take to record an execution whose object it has created.
const REGISTRATION_GRACE: SignedDuration = SignedDuration::from_secs(30);

fn is_live(phase: TaskPhase) -> bool {
    !matches!(phase, TaskPhase::Succeeded | TaskPhase::Failed | TaskPhase::Aborted)
}

impl Admin {
    /// Delivers what the state holds back. Returns whether its status has become the working one; if not, the working
    /// one or what is known has changed, and the round must be planned again.
    pub(crate) async fn flush_events(
        &self,
        id: &WorkflowExecutionIdentifier,
        meta: &Meta,
        config: &Config,
        state: &mut WorkflowState,
    ) -> Result<bool, ReconcileError> {
        let Some(PendingEvents { status, events }) = &mut state.pending_events else { return Ok(true) };
        self.ensure_up(id).await?;
        let progress = WorkflowProgress {
            reported: state.working.berth.flyteadmin.phase,
            is_ending: status.error.is_some() || meta.is_deleting(),
            is_exhausted: status.berth.abandoned && state.working.failed_attempts > config.max_workflow_retries,
        };
        let rejected = &state.fetched.rejected;
        let handle = |event: &AdminEvent, error: &Error| match handling(event, error, progress) {
            Handling::FailNode if rejected.contains_key(&event.node) => Handling::Harmless,
            Handling::TooEarly
                if progress.is_ending && Timestamp::now().duration_since(meta.created()) > REGISTRATION_GRACE =>
            {
                Handling::Harmless
            }
            handling => handling,
        };
        let refusal = self.send_all(id, &config.flyteadmin.cluster_id, events, handle).await;
        let now = Timestamp::now();
        match refusal {
            None | Some((_, _, Handling::Harmless)) => {
                if let Some(PendingEvents { mut status, .. }) = state.pending_events.take() {
                    // These go on while the round is held back.
                    status.failed_attempts = state.working.failed_attempts;
                    status.berth.evicted_pods = std::mem::take(&mut state.working.berth.evicted_pods);
                    state.working = status;
                }
                Ok(true)
            }
            Some((_, error, Handling::TooEarly)) if now.duration_since(meta.created()) <= REGISTRATION_GRACE => {
                Err(ReconcileError::AdminUnavailable(error))
            }
            Some((_, error, Handling::TooEarly | Handling::Error)) => Err(self.classify(id, error).await),
            Some((node, error, Handling::FailNode)) => {
                state.discard_pending_events();
                state.fetched.rejected.insert(node, error.to_string());
                Ok(false)
            }
            Some((_, _, Handling::StopWorkflow(failure))) => {
                state.discard_pending_events();
                if failure.code == INCOMPATIBLE_CLUSTER {
                    // Its nodes and children are the other cluster's to end.
                    state.working.berth.flyteadmin = Reported { phase: progress.reported, ..Reported::default() };
                }
                abandon(&mut state.working, failure, now);
                Ok(false)
            }
        }
    }

    /// Takes out of `events` those that are delivered. Returns the node of one that is not, and why.
    async fn send_all(
        &self,
        id: &WorkflowExecutionIdentifier,
        producer: &str,
        events: &mut Vec<AdminEvent>,
        handle: impl Fn(&AdminEvent, &Error) -> Handling + Sync,
    ) -> Option<(String, Error, Handling)> {
        let (mut delivered, mut refusal) = (HashSet::new(), None::<(String, Error, Handling)>);
        let numbered: Vec<_> = events.iter().enumerate().collect();
        // Neighbours of one depth do not depend on each other, so only each node's own events need wait their turn.
        let batches: Vec<_> = numbered.chunk_by(|(_, a), (_, b)| a.batch() == b.batch()).collect();
        for batch in batches {
            let mut sequences = BTreeMap::<_, Vec<_>>::new();
            for &(number, event) in batch {
                sequences.entry(&event.node).or_default().push((number, event));
            }
            let sequences: Vec<_> =
                sequences.into_values().map(|sequence| self.send_sequence(id, producer, sequence, &handle)).collect();
            let mut sequences = stream::iter(sequences).buffer_unordered(AT_ONCE);
            // A dropped sequence forgets what it has delivered, so the others are dropped only in an outage.
            while !refusal.as_ref().is_some_and(|(_, error, _)| error.is_outage())
                && let Some((done, refused)) = sequences.next().await
            {
                delivered.extend(done);
                refusal = refusal.or(refused);
            }
            if refusal.is_some() {
                break;
            }
        }
        let mut numbers = 0..;
        events.retain(|_| numbers.next().is_some_and(|number| !delivered.contains(&number)));
        refusal
    }

    async fn send_sequence(
        &self,
        id: &WorkflowExecutionIdentifier,
        producer: &str,
        sequence: Vec<(usize, &AdminEvent)>,
        handle: &(impl Fn(&AdminEvent, &Error) -> Handling + Sync),
    ) -> (Vec<usize>, Option<(String, Error, Handling)>) {
        let mut done = Vec::new();
        for (number, event) in sequence {
            if let Err(error) = self.send(id, producer, event).await {
                match handle(event, &error) {
                    Handling::Harmless => {
                        tracing::debug!(%error, node = event.node, "flyteadmin did not take an event")
                    }
                    handling => return (done, Some((event.node.clone(), error, handling))),
                }
            }
            done.push(number);
        }
        (done, None)
    }

    async fn send(&self, id: &WorkflowExecutionIdentifier, producer: &str, event: &AdminEvent) -> Result<(), Error> {
        match &event.kind {
            EventKind::Workflow(event) => {
                let request = WorkflowExecutionEventRequest { event: Some((**event).clone()) };
                self.call(request).await.map(drop)
            }
            EventKind::Node(event) => self.node_event((**event).clone()).await,
            EventKind::Task(event) => self.task_event((**event).clone()).await,
            EventKind::Stopped => self.abort_node(id, producer, &event.node).await,
            EventKind::Orphaned => {
                let cause = format!("Its node in execution {} was stopped", id.name);
                let request = ExecutionTerminateRequest { id: Some(id.sibling(&event.node)), cause };
                self.get(request).await.map(drop)
            }
        }
    }

    async fn node_event(&self, event: NodeExecutionEvent) -> Result<(), Error> {
        self.call(NodeExecutionEventRequest { event: Some(event) }).await.map(drop)
    }

    async fn task_event(&self, event: TaskExecutionEvent) -> Result<(), Error> {
        self.call(TaskExecutionEventRequest { event: Some(event) }).await.map(drop)
    }

    pub(super) async fn node(
        &self,
        id: &WorkflowExecutionIdentifier,
        node: &str,
    ) -> Result<Option<NodeExecution>, Error> {
        self.get(NodeExecutionGetRequest { id: Some(id.node(node)) }).await
    }

    /// The graph may no longer be at hand, so flyteadmin is asked what it takes to be running in the node.
    async fn abort_node(&self, id: &WorkflowExecutionIdentifier, producer: &str, node: &str) -> Result<(), Error> {
        if self.node(id, node).await?.is_none() {
            return Ok(());
        }
        let occurred_at = Some(proto::timestamp(Timestamp::now()));
        let request = TaskExecutionListRequest { node_execution_id: Some(id.node(node)), limit: 10_001 };
        for run in self.call(request).await?.task_executions {
            let (Some(run_id), Some(closure)) = (run.id, run.closure.filter(|it| is_live(it.phase()))) else {
                continue;
            };
            let mut metadata = closure.metadata.unwrap_or_default();
            metadata.external_resources.retain(|item| is_live(item.phase()));
            metadata.external_resources.iter_mut().for_each(|item| item.set_phase(TaskPhase::Aborted));
            self.task_event(TaskExecutionEvent {
                task_id: run_id.task_id,
                parent_node_execution_id: Some(id.node(node)),
                retry_attempt: run_id.retry_attempt,
                phase: TaskPhase::Aborted.into(),
                producer_id: producer.to_owned(),
                occurred_at,
                metadata: Some(metadata),
                ..TaskExecutionEvent::default()
            })
            .await?;
        }
        self.node_event(NodeExecutionEvent {
            id: Some(id.node(node)),
            producer_id: producer.to_owned(),
            phase: NodePhase::Aborted.into(),
            occurred_at,
            ..NodeExecutionEvent::default()
        })
        .await
    }
}
