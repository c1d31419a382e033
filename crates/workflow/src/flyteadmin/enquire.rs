//! What a round needs to know from flyteadmin, and the child executions that it has it start.

use berth_flyte::{
    proto::{
        Identifier, Literal, LiteralMap, LiteralType, SignalIdentifier, WorkflowExecutionIdentifier,
        node_execution::Phase as NodePhase, workflow_execution::Phase,
    },
    status::Failure,
};
use berth_flyteadmin::{
    Code, Error,
    proto::admin::{
        ExecutionCreateRequest, ExecutionRecoverRequest, NodeExecutionGetDataRequest, ObjectGetRequest,
        SignalGetOrCreateRequest, WorkflowExecutionGetDataRequest, execution_closure::OutputResult, literal_map_blob,
        node_execution_closure,
    },
};
use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use prost::Message;

use super::{AT_ONCE, Admin};
use crate::{
    apply::Fault,
    observe::{Known, Refusal},
};

/// Asking stops for the round once the answers come to this many bytes.
const ANSWER_BYTES: usize = 32 << 20;

/// Messages are encoded, since they have no order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Question {
    Signal {
        id: String,
        r#type: Vec<u8>,
    },
    /// How the execution of this name has ended.
    Child(String),
    /// What a node of an earlier execution gave.
    Earlier {
        execution: String,
        node: String,
    },
    /// What the outputs of a launch plan are called.
    Interface(Vec<u8>),
}

#[derive(Clone, Debug)]
pub(crate) enum Answer {
    Absent,
    Value(Box<Literal>),
    Outputs(Outputs),
    Finished { inputs: LiteralMap, outputs: Outputs },
    Failed(Failure),
    Names(Vec<String>),
}

#[derive(Clone, Debug)]
pub(crate) struct Outputs {
    /// flyteadmin leaves them out if they are large, or if it cannot read them.
    pub(crate) values: LiteralMap,
    pub(crate) uri: String,
}

impl Answer {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Value(value) => value.encoded_len(),
            Self::Outputs(outputs) => outputs.values.encoded_len(),
            Self::Finished { inputs, outputs } => inputs.encoded_len() + outputs.values.encoded_len(),
            _ => 0,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Launch {
    pub(crate) request: ExecutionCreateRequest,
    /// The execution that is being recovered, and the node whose child there this one takes over from.
    pub(crate) earlier: Option<(String, String)>,
}

impl Admin {
    /// What has no answer yet is asked again after the `interval`.
    pub(crate) async fn find_out(
        &self,
        id: &WorkflowExecutionIdentifier,
        questions: Vec<Question>,
        interval: SignedDuration,
        known: &mut Known,
    ) -> Result<(), Fault> {
        if !questions.is_empty() {
            self.ensure_up(id).await?;
        }
        let ask = |question: Question| async move { (self.answer(id, &question).await, question) };
        let (mut answers, mut bytes) = (stream::iter(questions).map(ask).buffer_unordered(AT_ONCE), 0);
        let next_poll = Timestamp::now().checked_add(interval).unwrap_or(Timestamp::MAX);
        while bytes < ANSWER_BYTES
            && let Some((answer, question)) = answers.next().await
        {
            match answer {
                Ok(Some(answer)) => {
                    bytes += answer.bytes();
                    known.answers.insert(question, answer);
                }
                Ok(None) => drop(known.polls.insert(question, next_poll)),
                Err(error) => {
                    drop(answers);
                    return Err(self.fault(id, &error).await);
                }
            }
        }
        Ok(())
    }

    async fn answer(&self, id: &WorkflowExecutionIdentifier, question: &Question) -> Result<Option<Answer>, Error> {
        match question {
            Question::Signal { id: signal, r#type } => {
                let id = Some(SignalIdentifier { signal_id: signal.clone(), execution_id: Some(id.clone()) });
                let request = SignalGetOrCreateRequest { id, r#type: LiteralType::decode(&**r#type).ok() };
                let signal = self.call(request).await?;
                Ok(signal.value.filter(|literal| literal.value.is_some()).map(|value| Answer::Value(value.into())))
            }
            Question::Child(name) => self.ending(id.sibling(name)).await,
            Question::Earlier { execution, node } => self.earlier_outputs(&id.sibling(execution), node).await.map(Some),
            Question::Interface(plan) => {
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
        known: &mut Known,
    ) -> Result<(), Fault> {
        let launch = |launch: Launch| async move { (self.launch(id, &launch).await, launch.request.name) };
        // All are seen through, so that none is left with an unknown outcome.
        for (launched, name) in stream::iter(launches).map(launch).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await {
            known.answers.remove(&Question::Child(name.clone()));
            match launched {
                Err(error) if error.is_invalid() || error.is_not_found() => {
                    known.refusals.insert(name, Refusal::Denied { code: 422, message: error.to_string() });
                }
                Err(error) if error.code() != Some(Code::AlreadyExists) => return Err(self.fault(id, &error).await),
                _ => drop(known.refusals.insert(name, Refusal::Unseen)),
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
