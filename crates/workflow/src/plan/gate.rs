//! Gates, which wait for a time or for a signal.

use berth_flyte::{
    execution::Signals,
    proto::{self, ApproveCondition, Literal, LiteralMap, LiteralType, SignalCondition, SimpleType, SleepCondition},
    status::{InnerPhase, InnerStatus, NodeStatus, WaitingOn, shorten},
};
use prost::Message;

use super::{
    context::NodeContext,
    planner::Planner,
    query::{Answer, Query},
    step::{Advance, Progress, Stop},
};

fn mark_waiting(status: &mut NodeStatus, on: WaitingOn) {
    status.berth.waiting_on = Some(on);
    status.gate_node_status = Some(InnerStatus { phase: InnerPhase::Executing, execution_error: None });
}

impl Planner<'_> {
    pub(super) fn sleep(&mut self, gate: &SleepCondition, status: &mut NodeStatus) -> Progress {
        mark_waiting(status, WaitingOn::Sleep);
        let length = gate.duration.as_ref().map(proto::duration).unwrap_or_default();
        let end = status.la_started_at.get_or_insert(self.observed.now).checked_add(length).ok();
        if self.is_due(end) { Progress::Ended } else { Progress::Running }
    }

    pub(super) fn approve(&mut self, gate: &ApproveCondition, ctx: &NodeContext, status: &mut NodeStatus) -> Advance {
        let id = &gate.signal_id;
        self.signalled(id, &SimpleType::Boolean.into(), ctx, status, |planner, approval| {
            match approval.to_json() == true {
                true => Ok((*planner.literals(&ctx.inputs)?).clone()),
                false => Err(Stop::user("ReceivedRejectSignal", format!("{id} was rejected"))),
            }
        })
    }

    pub(super) fn signal(&mut self, gate: &SignalCondition, ctx: &NodeContext, status: &mut NodeStatus) -> Advance {
        self.signalled(&gate.signal_id, &gate.r#type.clone().unwrap_or_default(), ctx, status, |_, value| {
            Ok(LiteralMap { literals: [(gate.output_variable_name.clone(), value)].into() })
        })
    }

    /// A signal of the wrong type leaves the gate waiting, so that it can be sent again.
    fn signalled(
        &mut self,
        id: &str,
        r#type: &LiteralType,
        ctx: &NodeContext,
        status: &mut NodeStatus,
        outputs: impl FnOnce(&mut Self, Literal) -> Result<LiteralMap, Stop>,
    ) -> Advance {
        if status.gate_node_status.is_none() && self.recover(id, ctx, status)? {
            return Ok(Progress::Ended);
        }
        mark_waiting(status, WaitingOn::Signal { id: id.to_owned() });
        let signals = Signals::read(self.observed.meta.annotation(Signals::ANNOTATION));
        let mut sent = signals.and_then(|all| all.get(id, r#type));
        let problem = sent.as_ref().err().map(|cause| format!("; {cause}")).unwrap_or_default();
        status.message = shorten(&format!("Waiting for signal {id} ({type}){problem}"), 256);
        if self.observed.reported_as.is_some()
            && !matches!(sent, Ok(Some(_)))
            && let Some(Answer::Value(value)) =
                self.ask(Query::Signal { id: id.to_owned(), r#type: r#type.encode_to_vec() })?
        {
            sent = Ok(Some((**value).clone()));
        }
        let Ok(Some(value)) = sent else { return Ok(Progress::Running) };
        let outputs = outputs(self, value)?;
        self.put(ctx.outputs(status), &outputs)?;
        self.record(id, ctx, status)?;
        Ok(Progress::Ended)
    }
}
