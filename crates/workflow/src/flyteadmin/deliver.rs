//! Sends a round's events, in order where order matters.

use std::collections::{BTreeMap, HashSet};

use berth_api::Meta;
use berth_flyte::{
    proto::{
        self, WorkflowExecutionIdentifier, node_execution::Phase as NodePhase, task_execution::Phase as TaskPhase,
    },
    status::{Reported, Status},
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
    AT_ONCE, Admin,
    reply::{self, INCOMPATIBLE_CLUSTER, Meaning, Standing},
};
use crate::{
    Config,
    apply::Fault,
    memo::Memo,
    plan::{Report, Topic, abandon},
};

/// How long flyteadmin may take to record an execution whose object it has created.
const HEAD_START: SignedDuration = SignedDuration::from_secs(30);

/// A round's status, and those of its events that flyteadmin has yet to take.
pub(crate) struct Unreported {
    pub(crate) status: Status,
    pub(crate) reports: Vec<Report>,
}

impl Unreported {
    /// Gives up the round. The nodes that it has announced must still be brought to an end.
    pub(crate) fn discard(self, working: &mut Status) {
        let mut announced = self.status.berth.flyteadmin.nodes;
        for report in &self.reports {
            if matches!(&report.topic, Topic::Node(event) if event.phase() == NodePhase::Queued) {
                announced.remove(&report.node);
            }
        }
        working.berth.flyteadmin.nodes.extend(announced);
    }
}

fn is_live(phase: TaskPhase) -> bool {
    !matches!(phase, TaskPhase::Succeeded | TaskPhase::Failed | TaskPhase::Aborted)
}

impl Admin {
    /// Delivers what the memo holds back. Returns whether its status has become the working one; if not, the working
    /// one or what is known has changed, and the round must be planned again.
    pub(crate) async fn catch_up(
        &self,
        id: &WorkflowExecutionIdentifier,
        meta: &Meta,
        config: &Config,
        memo: &mut Memo,
    ) -> Result<bool, Fault> {
        let Some(Unreported { status, reports }) = &mut memo.unreported else { return Ok(true) };
        self.ensure_up(id).await?;
        let standing = Standing {
            reported: memo.working.berth.flyteadmin.phase,
            is_ending: status.error.is_some() || meta.is_deleting(),
            is_exhausted: status.berth.abandoned && memo.working.failed_attempts > config.max_workflow_retries,
        };
        let rejected = &memo.known.rejected;
        let judge = |report: &Report, error: &Error| match reply::meaning(report, error, standing) {
            Meaning::FailNode if rejected.contains_key(&report.node) => Meaning::Harmless,
            Meaning::TooEarly if standing.is_ending && Timestamp::now().duration_since(meta.created()) > HEAD_START => {
                Meaning::Harmless
            }
            meaning => meaning,
        };
        let refusal = self.send_all(id, &config.flyteadmin.cluster_id, reports, judge).await;
        let now = Timestamp::now();
        match refusal {
            None | Some((_, _, Meaning::Harmless)) => {
                if let Some(Unreported { mut status, .. }) = memo.unreported.take() {
                    // These go on while the round is held back.
                    status.failed_attempts = memo.working.failed_attempts;
                    status.berth.yielded = std::mem::take(&mut memo.working.berth.yielded);
                    memo.working = status;
                }
                Ok(true)
            }
            Some((_, error, Meaning::TooEarly)) if now.duration_since(meta.created()) <= HEAD_START => {
                Err(Fault::AdminAway(error.to_string()))
            }
            Some((_, error, Meaning::TooEarly | Meaning::Error)) => Err(self.fault(id, &error).await),
            Some((node, error, Meaning::FailNode)) => {
                memo.discard_unreported();
                memo.known.rejected.insert(node, error.to_string());
                Ok(false)
            }
            Some((_, _, Meaning::StopWorkflow(failure))) => {
                memo.discard_unreported();
                if failure.code == INCOMPATIBLE_CLUSTER {
                    // Its nodes and children are the other cluster's to end.
                    memo.working.berth.flyteadmin = Reported { phase: standing.reported, ..Reported::default() };
                }
                abandon(&mut memo.working, failure, now);
                Ok(false)
            }
        }
    }

    /// Takes out of `reports` those that are delivered. Returns the node of one that is not, and why.
    async fn send_all(
        &self,
        id: &WorkflowExecutionIdentifier,
        producer: &str,
        reports: &mut Vec<Report>,
        judge: impl Fn(&Report, &Error) -> Meaning + Sync,
    ) -> Option<(String, Error, Meaning)> {
        let (mut delivered, mut refusal) = (HashSet::new(), None::<(String, Error, Meaning)>);
        let numbered: Vec<_> = reports.iter().enumerate().collect();
        // Neighbours of one depth do not depend on each other, so only each node's own events need wait their turn.
        let waves: Vec<_> = numbered.chunk_by(|(_, a), (_, b)| a.wave() == b.wave()).collect();
        for wave in waves {
            let mut lanes = BTreeMap::<_, Vec<_>>::new();
            wave.iter().for_each(|&(number, report)| lanes.entry(&report.node).or_default().push((number, report)));
            let lanes: Vec<_> = lanes.into_values().map(|lane| self.send_lane(id, producer, lane, &judge)).collect();
            let mut lanes = stream::iter(lanes).buffer_unordered(AT_ONCE);
            // A lane that is dropped forgets what it has delivered, which is worth it only if each would wait in vain.
            while !refusal.as_ref().is_some_and(|(_, error, _)| error.is_outage())
                && let Some((done, refused)) = lanes.next().await
            {
                delivered.extend(done);
                refusal = refusal.or(refused);
            }
            if refusal.is_some() {
                break;
            }
        }
        let mut numbers = 0..;
        reports.retain(|_| numbers.next().is_some_and(|number| !delivered.contains(&number)));
        refusal
    }

    async fn send_lane(
        &self,
        id: &WorkflowExecutionIdentifier,
        producer: &str,
        lane: Vec<(usize, &Report)>,
        judge: &(impl Fn(&Report, &Error) -> Meaning + Sync),
    ) -> (Vec<usize>, Option<(String, Error, Meaning)>) {
        let mut done = Vec::new();
        for (number, report) in lane {
            if let Err(error) = self.send(id, producer, report).await {
                match judge(report, &error) {
                    Meaning::Harmless => {
                        tracing::debug!(%error, node = report.node, "flyteadmin did not take an event")
                    }
                    meaning => return (done, Some((report.node.clone(), error, meaning))),
                }
            }
            done.push(number);
        }
        (done, None)
    }

    async fn send(&self, id: &WorkflowExecutionIdentifier, producer: &str, report: &Report) -> Result<(), Error> {
        match &report.topic {
            Topic::Workflow(event) => {
                let request = WorkflowExecutionEventRequest { event: Some((**event).clone()) };
                self.call(request).await.map(drop)
            }
            Topic::Node(event) => self.node_event((**event).clone()).await,
            Topic::Task(event) => self.task_event((**event).clone()).await,
            Topic::Stopped => self.abort_node(id, producer, &report.node).await,
            Topic::Orphaned => {
                let cause = format!("Its node in execution {} was stopped", id.name);
                let request = ExecutionTerminateRequest { id: Some(id.sibling(&report.node)), cause };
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
