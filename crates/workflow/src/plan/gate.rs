//! Gates, which wait for a time or for a signal.

use berth_flyte::{
    execution::Signals,
    literal,
    proto::{self, ApproveCondition, Literal, LiteralMap, LiteralType, SignalCondition, SimpleType, SleepCondition},
    status::{Failure, InnerPhase, InnerStatus, NodeStatus, shorten},
};
use prost::Message;

use super::{Flow, Place, Progress, Round, Stop};
use crate::flyteadmin::{Answer, Question};

fn mark_waiting(status: &mut NodeStatus) {
    status.gate_node_status = Some(InnerStatus { phase: InnerPhase::Executing, execution_error: None });
}

impl Round<'_> {
    pub(super) fn sleep(&mut self, gate: &SleepCondition, status: &mut NodeStatus) -> Progress {
        mark_waiting(status);
        let length = gate.duration.as_ref().map(proto::duration).unwrap_or_default();
        let end = status.la_started_at.get_or_insert(self.seen.now).checked_add(length).ok();
        if self.is_due(end) { Progress::Ended } else { Progress::Running }
    }

    pub(super) fn approve(&mut self, gate: &ApproveCondition, place: &Place, status: &mut NodeStatus) -> Flow {
        let id = &gate.signal_id;
        self.signalled(id, &SimpleType::Boolean.into(), place, status, |round, verdict| {
            match verdict.to_json() == true {
                true => Ok((*round.literals(&place.inputs)?).clone()),
                false => Err(Stop::Fail(Failure::user("ReceivedRejectSignal", format!("{id} was rejected")))),
            }
        })
    }

    pub(super) fn signal(&mut self, gate: &SignalCondition, place: &Place, status: &mut NodeStatus) -> Flow {
        self.signalled(&gate.signal_id, &gate.r#type.clone().unwrap_or_default(), place, status, |_, value| {
            Ok(LiteralMap { literals: [(gate.output_variable_name.clone(), value)].into() })
        })
    }

    /// A signal of the wrong type leaves the gate waiting, so that it can be sent again.
    fn signalled(
        &mut self,
        id: &str,
        r#type: &LiteralType,
        place: &Place,
        status: &mut NodeStatus,
        outputs: impl FnOnce(&mut Self, Literal) -> Result<LiteralMap, Stop>,
    ) -> Flow {
        if status.gate_node_status.is_none() && self.recover(id, place, status)? {
            return Ok(Progress::Ended);
        }
        mark_waiting(status);
        let signals = Signals::read(self.seen.meta.annotation(Signals::ANNOTATION));
        let mut sent =
            signals.and_then(|all| all.values.get(id).map(|json| literal::from_json(json, r#type)).transpose());
        let fault = sent.as_ref().err().map(|cause| format!("; {cause}")).unwrap_or_default();
        status.message = shorten(&format!("Waiting for signal {id} ({type}){fault}"), 256);
        if self.seen.reported_as.is_some()
            && !matches!(sent, Ok(Some(_)))
            && let Some(Answer::Value(value)) =
                self.ask(Question::Signal { id: id.to_owned(), r#type: r#type.encode_to_vec() })?
        {
            sent = Ok(Some((**value).clone()));
        }
        let Ok(Some(value)) = sent else { return Ok(Progress::Running) };
        let outputs = outputs(self, value)?;
        self.put(place.outputs(status), &outputs)?;
        self.record(id, place, status)?;
        Ok(Progress::Ended)
    }
}
