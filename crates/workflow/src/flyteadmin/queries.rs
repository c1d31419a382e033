//! What a round needs to know from flyteadmin, and the child executions that it has it start.

use berth_flyte::{
    proto::{
        Identifier, LiteralType, SignalIdentifier, WorkflowExecutionIdentifier, node_execution::Phase as NodePhase,
        workflow_execution::Phase,
    },
    status::Failure,
};
use berth_flyteadmin::{
    Code, Error,
    proto::admin::{
        ExecutionRecoverRequest, NodeExecutionGetDataRequest, ObjectGetRequest, SignalGetOrCreateRequest,
        WorkflowExecutionGetDataRequest, execution_closure::OutputResult, literal_map_blob, node_execution_closure,
    },
};
use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use prost::Message;

use super::admin::{AT_ONCE, Admin};
use crate::{
    error::ReconcileError,
    plan::{Answer, Fetched, Launch, Outputs, Query, Refusal, Rejection},
};

/// Asking stops for the round once the answers come to this many bytes.
const ANSWER_BYTES: usize = 32 << 20;

impl Admin {
    /// What has no answer yet is asked again after the `interval`.
    pub(crate) async fn look_up(
        &self,
        id: &WorkflowExecutionIdentifier,
        queries: Vec<Query>,
        interval: SignedDuration,
        fetched: &mut Fetched,
    ) -> Result<(), ReconcileError> {
        if !queries.is_empty() {
            self.ensure_up(id).await?;
        }
        let ask = |query: Query| async move { (self.answer(id, &query).await, query) };
        let (mut answers, mut bytes) = (stream::iter(queries).map(ask).buffer_unordered(AT_ONCE), 0);
        let next_poll = Timestamp::now().checked_add(interval).unwrap_or(Timestamp::MAX);
        while bytes < ANSWER_BYTES
            && let Some((answer, query)) = answers.next().await
        {
            match answer {
                Ok(Some(answer)) => {
                    bytes += answer.bytes();
                    fetched.answers.insert(query, answer);
                }
                Ok(None) => drop(fetched.polls.insert(query, next_poll)),
                Err(error) => {
                    drop(answers);
                    return Err(self.classify(id, error).await);
                }
            }
        }
        Ok(())
    }

    async fn answer(&self, id: &WorkflowExecutionIdentifier, query: &Query) -> Result<Option<Answer>, Error> {
        match query {
            Query::Signal { id: signal, r#type } => {
                let id = Some(SignalIdentifier { signal_id: signal.clone(), execution_id: Some(id.clone()) });
                let request = SignalGetOrCreateRequest { id, r#type: LiteralType::decode(&**r#type).ok() };
                let signal = self.call(request).await?;
                Ok(signal.value.filter(|literal| literal.value.is_some()).map(|value| Answer::Value(value.into())))
            }
            Query::Child(name) => self.ending(id.sibling(name)).await,
            Query::Earlier { execution, node } => self.earlier_outputs(&id.sibling(execution), node).await.map(Some),
            Query::Interface(plan) => {
                let request = ObjectGetRequest { id: Identifier::decode(&**plan).ok() };
                let plan = self.get(request).await?;
                let outputs = plan.and_then(|plan| plan.closure?.expected_outputs).unwrap_or_default();
                Ok(Some(Answer::Names(outputs.variables.into_keys().collect())))
            }
        }
    }

    async fn ending(&self, child: WorkflowExecutionIdentifier) -> Result<Option<Answer>, Error> {
        let Some(execution) = self.execution(&child).await? else { return Ok(Some(Answer::Absent)) };
        let closure = execution.closure.unwrap_or_default();
        Ok(Some(match (closure.phase(), closure.output_result) {
            (Phase::Succeeded, result) => {
                let uri = match result {
                    Some(OutputResult::Outputs(blob)) => blob.data.map(|literal_map_blob::Data::Uri(uri)| uri),
                    _ => None,
                };
                let request = WorkflowExecutionGetDataRequest { id: Some(child) };
                let data = self.call(request).await?;
                Answer::Outputs(Outputs { values: data.full_outputs.unwrap_or_default(), uri: uri.unwrap_or_default() })
            }
            (Phase::Failed, Some(OutputResult::Error(mut error))) => {
                error.message = format!("execution {}: {}", child.name, error.message);
                Answer::Failed((&error).into())
            }
            (phase @ (Phase::Failed | Phase::Aborted | Phase::TimedOut), _) => {
                let message = format!("execution {} ended as {}", child.name, phase.as_str_name());
                Answer::Failed(Failure::user("RemoteChildWorkflowExecutionFailed", message))
            }
            _ => return Ok(None),
        }))
    }

    async fn earlier_outputs(&self, earlier: &WorkflowExecutionIdentifier, node: &str) -> Result<Answer, Error> {
        let closure = self.node(earlier, node).await?.and_then(|node| node.closure).unwrap_or_default();
        if !matches!(closure.phase(), NodePhase::Succeeded | NodePhase::Recovered) {
            return Ok(Answer::Absent);
        }
        let request = NodeExecutionGetDataRequest { id: Some(earlier.node(node)) };
        let data = self.get(request).await?;
        let uri =
            closure.output_result.map(|node_execution_closure::OutputResult::OutputUri(uri)| uri).unwrap_or_default();
        Ok(data.map_or(Answer::Absent, |data| Answer::Finished {
            inputs: data.full_inputs.unwrap_or_default(),
            outputs: Outputs { values: data.full_outputs.unwrap_or_default(), uri },
        }))
    }

    pub(crate) async fn launch_all(
        &self,
        id: &WorkflowExecutionIdentifier,
        launches: Vec<Launch>,
        fetched: &mut Fetched,
    ) -> Result<(), ReconcileError> {
        let launch = |launch: Launch| async move { (self.launch(id, &launch).await, launch.request.name) };
        // All are seen through, so that none is left with an unknown outcome.
        for (launched, name) in stream::iter(launches).map(launch).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await {
            fetched.answers.remove(&Query::Child(name.clone()));
            match launched {
                Err(error) if error.is_invalid() || error.is_not_found() => {
                    fetched.refusals.insert(name, Refusal::Rejected(Rejection::Invalid, error.to_string()));
                }
                Err(error) if error.code() != Some(Code::AlreadyExists) => return Err(self.classify(id, error).await),
                _ => drop(fetched.refusals.insert(name, Refusal::NotYetCached)),
            }
        }
        Ok(())
    }

    async fn launch(
        &self,
        id: &WorkflowExecutionIdentifier,
        Launch { request, earlier }: &Launch,
    ) -> Result<(), Error> {
        if let Some((execution, node)) = earlier
            && let Some(node) = self.node(&id.sibling(execution), node).await?
            && let Some(node_execution_closure::TargetMetadata::WorkflowNodeMetadata(child)) =
                node.closure.and_then(|closure| closure.target_metadata)
        {
            let metadata = request.spec.as_ref().and_then(|spec| spec.metadata.clone());
            let recovery = ExecutionRecoverRequest { id: child.execution_id, name: request.name.clone(), metadata };
            if self.get(recovery).await?.is_some() {
                return Ok(());
            }
        }
        self.call(request.clone()).await.map(drop)
    }
}
