//! A preemptor's claim on the quota that its victims free. Kueue's schema has no field for it, so it is kept as JSON
//! at the end of a condition's message.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Admission, Workload};
use crate::{
    condition::MAX_MESSAGE,
    kueue::names::{condition, reason},
};

const INTRODUCTION: &str = "This quota is kept for it while its victims stop: ";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// To the nanosecond, since claims are taken up again in the order in which they were made.
    pub since: Timestamp,
    /// Counts and flavors, with no amounts. Left out if the message cannot hold it.
    pub admission: Option<Admission>,
    /// The UIDs of those that must go for it. The first thing to be left out if the message is too long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub victims: Option<BTreeSet<String>>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "formatVersion")]
enum Stored {
    #[serde(rename = "1")]
    V1(Claim),
}

impl Workload {
    pub fn claim(&self) -> Option<Claim> {
        let message = &self.status.conditions.if_true(condition::QUOTA_CLAIMED)?.message;
        let Stored::V1(claim) = serde_json::from_str(&message[message.find('{')?..]).ok()?;
        Some(claim)
    }

    pub fn record_claim(&mut self, mut claim: Claim, now: Timestamp) {
        let pod_sets = claim.admission.iter_mut().flat_map(|admission| &mut admission.pod_set_assignments);
        pod_sets.for_each(|pod_set| pod_set.resource_usage.clear());
        let since = claim.since;
        let message = |claim| INTRODUCTION.to_owned() + &serde_json::to_string(&Stored::V1(claim)).unwrap_or_default();
        let forms = [claim.clone(), Claim { victims: None, ..claim }];
        let longest = forms.into_iter().map(message).find(|form| form.len() <= MAX_MESSAGE);
        let message = longest.unwrap_or_else(|| message(Claim { since, admission: None, victims: None }));
        self.status.conditions.remove(condition::QUOTA_CLAIMED);
        self.set_condition(condition::QUOTA_CLAIMED, true, "Preempting", &message, since);
        self.wait(reason::PENDING, "It waits for the Workloads that it preempted to stop", now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = r#"This quota is kept for it while its victims stop: {"formatVersion":"1","since":"2030-01-01T00:00:00.25Z","admission":{"clusterQueue":"a","podSetAssignments":[{"name":"main","flavors":{"cpu":"spot"},"count":2}]}}"#;

    #[test]
    fn a_claim_is_read_and_written_in_the_stored_format() {
        let (mut stored, mut written) = (Workload::default(), Workload::default());
        stored.set_condition(condition::QUOTA_CLAIMED, true, "Preempting", VERSION_1, Timestamp::UNIX_EPOCH);
        let claim = stored.claim().unwrap();
        assert_eq!(claim.admission.as_ref().unwrap().flavors(), ["spot"].into());
        written.record_claim(claim, Timestamp::UNIX_EPOCH);
        assert_eq!(written.status.conditions.get(condition::QUOTA_CLAIMED).unwrap().message, VERSION_1);
    }

    #[test]
    fn a_claim_too_long_for_a_message_keeps_its_time() {
        let admission = Some(Admission { cluster_queue: "a".repeat(MAX_MESSAGE), ..Admission::default() });
        let (mut workload, since) = (Workload::default(), Timestamp::UNIX_EPOCH);
        workload.record_claim(Claim { since, admission, victims: None }, since);
        assert_eq!(workload.claim(), Some(Claim { since, admission: None, victims: None }));
    }

    #[test]
    fn a_claim_names_its_victims_unless_they_are_too_many() {
        for (count, is_kept) in [(2, true), (1000, false)] {
            let victims: BTreeSet<_> = (0..count).map(|i| format!("{i:036}")).collect();
            let claim =
                |victims| Claim { since: Timestamp::UNIX_EPOCH, admission: Some(Admission::default()), victims };
            let mut workload = Workload::default();
            workload.record_claim(claim(Some(victims.clone())), Timestamp::UNIX_EPOCH);
            assert_eq!(workload.claim(), Some(claim(is_kept.then_some(victims))));
        }
    }
}
