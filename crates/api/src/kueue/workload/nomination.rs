//! A preemptor's claim on the quota that its victims free. This is a stored format: Kueue's schema has no field for
//! it, and tenants may write annotations, so it is JSON in the messages of conditions.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Admission, Workload};
use crate::{
    Unread,
    condition::MAX_MESSAGE,
    kueue::names::{condition::QUOTA_CLAIMED_PARTS, reason},
};

const MAX_BYTES: usize = MAX_MESSAGE * QUOTA_CLAIMED_PARTS.len();

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nomination {
    /// To the nanosecond, since nominations are restored in the order in which they were made.
    pub since: Timestamp,
    /// Counts, flavors and placement, with no amounts.
    pub admission: Admission,
    /// The UIDs of those that must go for it. Where they are too many to store, it covers any victim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub victims: Option<BTreeSet<String>>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("its claim takes {0} bytes, and a Workload has room for {MAX_BYTES}")]
pub struct NominationTooLarge(usize);

/// A tagged enum would not do: serde buffers those, and a placement is raw JSON.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored<T> {
    format_version: Version,
    #[serde(flatten)]
    rest: T,
}

#[derive(Serialize, Deserialize)]
enum Version {
    /// It stands after a sentence, in one part. One whose admission was too long kept no room, and does not decode.
    #[serde(rename = "1")]
    V1,
    #[serde(rename = "2")]
    V2,
}

impl Workload {
    pub fn nomination(&self) -> Option<Nomination> {
        let parts = QUOTA_CLAIMED_PARTS.iter().map_while(|part| self.status.conditions.if_true(part));
        let text: String = parts.map(|part| part.message.as_str()).collect();
        let json = &text[text.find('{')?..];
        serde_json::from_str::<Stored<Unread>>(json).and_then(|_| serde_json::from_str(json)).ok()
    }

    pub fn nominate(&mut self, mut nomination: Nomination, now: Timestamp) -> Result<(), NominationTooLarge> {
        for pod_set in &mut nomination.admission.pod_set_assignments {
            pod_set.resource_usage.clear();
        }
        let since = nomination.since;
        let encode = |rest| serde_json::to_string(&Stored { format_version: Version::V2, rest }).unwrap_or_default();
        let mut text = encode(nomination.clone());
        if text.len() > MAX_BYTES {
            text = encode(Nomination { victims: None, ..nomination });
        }
        let (mut rest, mut parts) = (text.as_str(), Vec::new());
        while !rest.is_empty() {
            let (part, after) = rest.split_at(rest.floor_char_boundary(MAX_MESSAGE));
            parts.push(part);
            rest = after;
        }
        if parts.len() > QUOTA_CLAIMED_PARTS.len() {
            return Err(NominationTooLarge(text.len()));
        }

        self.wait(reason::PENDING, "It has claimed quota, and waits for the Workloads that hold it to stop", now);
        for (r#type, part) in QUOTA_CLAIMED_PARTS.iter().zip(parts) {
            self.set_condition(r#type, true, "Preempting", part, since);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kueue::{PodSetAssignment, names::condition::QUOTA_CLAIMED};

    const BODY: &str = r#""since":"2030-01-01T00:00:00.25Z","admission":{"clusterQueue":"a","podSetAssignments":[{"name":"main","flavors":{"cpu":"spot"},"count":2}]}}"#;

    fn round_trip(nomination: Nomination) -> Result<Option<Nomination>, NominationTooLarge> {
        let mut workload = Workload::default();
        workload.nominate(nomination, Timestamp::UNIX_EPOCH).map(|()| workload.nomination())
    }

    /// Each node has the longest name that a label can hold.
    fn placed(nodes: usize, victims: Option<usize>) -> Nomination {
        let names: Vec<_> = (0..nodes).map(|i| format!("{i:063}")).collect();
        let slice = json!({"domainCount": nodes, "podCounts": {"individual": vec![8; nodes]}, "valuesPerLevel": [{"individual": {"roots": names}}]});
        let topology_assignment = Some((&json!({"levels": ["kubernetes.io/hostname"], "slices": [slice]})).into());
        let pod_set_assignments = vec![PodSetAssignment { topology_assignment, ..PodSetAssignment::default() }];
        Nomination {
            since: Timestamp::UNIX_EPOCH,
            admission: Admission { cluster_queue: "a".into(), pod_set_assignments },
            victims: victims.map(|count| (0..count).map(|i| format!("{i:036}")).collect()),
        }
    }

    #[test]
    fn version_1_opens_whole_and_is_written_as_version_2() {
        let version_1 = format!(r#"This quota is kept for it while its victims stop: {{"formatVersion":"1",{BODY}"#);
        let mut workload = Workload::default();
        workload.set_condition(QUOTA_CLAIMED, true, "Preempting", &version_1, Timestamp::UNIX_EPOCH);
        workload.nominate(workload.nomination().unwrap(), Timestamp::UNIX_EPOCH).unwrap();
        let written = &workload.status.conditions.get(QUOTA_CLAIMED).unwrap().message;
        assert_eq!(*written, format!(r#"{{"formatVersion":"2",{BODY}"#));
    }

    #[test]
    fn a_thousand_nodes_and_as_many_victims_are_stored_whole() {
        assert_eq!(round_trip(placed(1000, Some(1000))), Ok(Some(placed(1000, Some(1000)))));
    }

    #[test]
    fn past_the_limit_the_victims_go_unnamed_and_the_admission_is_refused_rather_than_dropped() {
        assert_eq!(round_trip(placed(1000, Some(5000))), Ok(Some(placed(1000, None))));
        assert!(round_trip(placed(2000, None)).is_err());
    }

    #[test]
    fn a_shorter_nomination_leaves_nothing_of_a_longer_one() {
        let mut workload = Workload::default();
        for nodes in [1000, 1] {
            workload.nominate(placed(nodes, None), Timestamp::UNIX_EPOCH).unwrap();
        }
        assert_eq!(workload.nomination(), Some(placed(1, None)));
    }
}
