//! How far a Workload has come on its way to a worker cluster. This is a stored format: JSON in the message of a condition.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{GatePosition, Workload};
use crate::kueue::names::condition;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dispatch {
    /// Those that have given a reason not to admit it.
    pub workers: Vec<WorkerReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preemption: Option<PreemptionTurn>,
    /// Why the chosen worker does not let the manager stop the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerReason {
    pub cluster: String,
    pub prospect: Prospect,
    /// In the worker's own words.
    pub message: String,
}

/// Whether a worker will admit a Workload that only waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Prospect {
    Later,
    Never,
    Unknown,
}

/// The one worker that may preempt for the Workload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreemptionTurn {
    pub cluster: String,
    pub since: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "formatVersion")]
enum Stored {
    #[serde(rename = "1")]
    V1(Dispatch),
}

impl Workload {
    /// It stays from the first worker's answer until one is chosen, or quota is reserved again.
    pub fn dispatch(&self) -> Option<Dispatch> {
        let Stored::V1(dispatch) =
            serde_json::from_str(&self.status.conditions.if_true(condition::DISPATCH)?.message).ok()?;
        Some(dispatch)
    }

    pub fn set_dispatch(&mut self, dispatch: Dispatch, now: Timestamp) {
        match (dispatch != Dispatch::default()).then(|| serde_json::to_string(&Stored::V1(dispatch))) {
            Some(Ok(data)) => self.set_condition(condition::DISPATCH, true, "Offered", &data, now),
            _ => self.status.conditions.remove(condition::DISPATCH),
        }
    }

    /// The cluster on which its job may be running. An eviction leaves it set until the job has stopped there.
    pub fn worker(&self) -> Option<&str> {
        self.status.cluster_name.as_deref().filter(|_| !self.is_finished())
    }

    pub fn is_gate_open(&self, name: &str) -> bool {
        self.status.preemption_gates.iter().any(|gate| gate.name == name && gate.position == GatePosition::Open)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written_as_it_was_stored() {
        let stored = r#"{"formatVersion":"1","workers":[{"cluster":"east","prospect":"Never","message":"No"}],"preemption":{"cluster":"west","since":"1970-01-01T00:00:00Z"}}"#;
        let mut workload = Workload::default();
        workload.set_condition(condition::DISPATCH, true, "Offered", stored, Timestamp::UNIX_EPOCH);
        let (before, dispatch) = (workload.clone(), workload.dispatch().unwrap());
        assert_eq!(dispatch.workers[0].prospect, Prospect::Never);
        workload.set_dispatch(dispatch, Timestamp::UNIX_EPOCH);
        assert_eq!(workload, before);
    }
}
