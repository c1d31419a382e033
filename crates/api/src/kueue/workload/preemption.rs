//! For whom a Workload was last preempted. This is a stored format: JSON in the message of a condition.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Eviction, Workload};
use crate::kueue::names::{condition, reason};

/// The reasons of the `Preempted` condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PreemptionReason {
    #[default]
    InClusterQueue,
    InCohortReclamation,
    InCohortReclaimWhileBorrowing,
    InCohortFairSharing,
    /// It is movable, and restarts on other nodes.
    Defragmentation,
    /// It is movable, and had started in room that was kept for the preemptor.
    Backfill,
}

impl PreemptionReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InClusterQueue => "InClusterQueue",
            Self::InCohortReclamation => "InCohortReclamation",
            Self::InCohortReclaimWhileBorrowing => "InCohortReclaimWhileBorrowing",
            Self::InCohortFairSharing => "InCohortFairSharing",
            Self::Defragmentation => "Defragmentation",
            Self::Backfill => "Backfill",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PreemptedBy {
    pub uid: String,
    /// Only within the victim's namespace, since its users may not see another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub cluster_queue: String,
    pub reason: PreemptionReason,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "formatVersion")]
enum Stored {
    #[serde(rename = "1")]
    V1(PreemptedBy),
}

impl Workload {
    pub fn preempted_by(&self) -> Option<PreemptedBy> {
        let Stored::V1(by) =
            serde_json::from_str(&self.status.conditions.get(condition::PREEMPTED_BY)?.message).ok()?;
        Some(by)
    }

    pub fn preempt(&mut self, by: PreemptedBy, message: &str, now: Timestamp) {
        let (reason, data) = (by.reason.as_str(), serde_json::to_string(&Stored::V1(by)).unwrap_or_default());
        self.evict(&Eviction::new(reason::PREEMPTED, message), now);
        self.set_condition(condition::PREEMPTED, true, reason, message, now);
        self.set_condition(condition::PREEMPTED_BY, true, reason, &data, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_is_written_and_read() {
        let by = PreemptedBy {
            uid: "u".into(),
            name: None,
            cluster_queue: "a".into(),
            reason: PreemptionReason::InClusterQueue,
        };
        let mut workload = Workload::default();
        workload.preempt(by.clone(), "", Timestamp::UNIX_EPOCH);
        let stored = &workload.status.conditions.get(condition::PREEMPTED_BY).unwrap().message;
        assert_eq!(stored, r#"{"formatVersion":"1","uid":"u","clusterQueue":"a","reason":"InClusterQueue"}"#);
        assert_eq!(workload.preempted_by(), Some(by));
    }
}
