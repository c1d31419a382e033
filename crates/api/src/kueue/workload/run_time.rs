//! How long a Workload may run, and how long it is expected to.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{PodSet, Workload};
use crate::{
    DurationError, GoDuration, Meta,
    kueue::names::{annotation, condition},
    policy::RunTimePolicy,
};

const DEFAULT_GRACE_SECONDS: i32 = 30;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RunTime {
    /// What is left of its enforced limit, counted from its present or next admission.
    pub limit: Option<SignedDuration>,
    /// As its owner states it.
    pub expected: Option<SignedDuration>,
    /// The longest that its pods may take to stop.
    pub grace: SignedDuration,
}

impl RunTime {
    /// Work with no limit is kept off the nodes of a Reservation for at least this long before it starts.
    pub const UNLIMITED: SignedDuration = SignedDuration::from_hours(24);

    /// The earliest that work is evicted before a Reservation, however long a grace period its owner states.
    pub const LONGEST_NOTICE: SignedDuration = SignedDuration::from_hours(1);

    /// How long before a Reservation's start it must be evicted. Its controller gets a few seconds to act.
    pub fn notice(&self) -> SignedDuration {
        self.grace.saturating_add(SignedDuration::from_secs(5)).min(Self::LONGEST_NOTICE)
    }

    /// As it will be once it is admitted under this policy. That does not hold for opportunistic work, which gets no limit.
    pub fn under(self, policy: &RunTimePolicy) -> Self {
        Self { limit: self.limit.or(policy.fallback()), ..self }
    }

    pub fn exceeds(&self, policy: &RunTimePolicy) -> bool {
        self.limit.zip(policy.maximum).is_some_and(|(limit, maximum)| limit > maximum.0)
    }

    /// How long it is taken to occupy nodes, for Reservations. Movable and opportunistic work gives way.
    pub fn occupancy(&self, gives_way: bool) -> SignedDuration {
        let runs = self.limit.unwrap_or_else(|| self.expected.unwrap_or_default().max(Self::UNLIMITED));
        if gives_way { self.grace } else { runs.saturating_add(self.grace) }
    }
}

/// The limit that a QueuePolicy gave a Workload with its present admission.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyLimit {
    pub policy: String,
    pub limit: GoDuration,
}

/// This is a stored format: JSON in the message of a condition.
#[derive(Serialize, Deserialize)]
#[serde(tag = "formatVersion")]
enum Stored {
    #[serde(rename = "1")]
    V1(PolicyLimit),
}

/// What a job, or its Workload, states as its run time.
pub fn expected_run_time(job: &Meta) -> Result<Option<GoDuration>, DurationError> {
    job.annotation(annotation::EXPECTED_RUN_TIME).map(|text| GoDuration::parse(text.trim())).transpose()
}

impl Workload {
    pub fn run_time(&self) -> RunTime {
        let used = self.status.accumulated_past_execution_time_seconds.unwrap_or(0).max(0);
        let left = self.spec.maximum_execution_time_seconds.map(|limit| seconds(limit.saturating_sub(used)));
        let given = self.policy_limit().map(|given| given.limit.0);
        RunTime {
            limit: [left, self.deadline(), given].into_iter().flatten().min(),
            expected: expected_run_time(&self.metadata).ok().flatten().map(|expected| expected.0),
            grace: seconds(self.spec.pod_sets.iter().map(grace_seconds).max().unwrap_or(DEFAULT_GRACE_SECONDS)),
        }
    }

    /// The whole of the limit that it or its job states, however much of that has been used.
    pub fn own_limit(&self) -> Option<SignedDuration> {
        self.spec.maximum_execution_time_seconds.map(seconds).into_iter().chain(self.deadline()).min()
    }

    /// Its job's `activeDeadlineSeconds`, which the job's own controller enforces.
    fn deadline(&self) -> Option<SignedDuration> {
        self.metadata.annotation(annotation::ACTIVE_DEADLINE_SECONDS)?.parse().ok().map(seconds)
    }

    pub fn policy_limit(&self) -> Option<PolicyLimit> {
        let stored = self.reservation().and(self.status.conditions.if_true(condition::RUN_TIME_LIMIT))?;
        let Stored::V1(given) = serde_json::from_str(&stored.message).ok()?;
        Some(given)
    }

    pub fn set_policy_limit(&mut self, given: PolicyLimit, now: Timestamp) {
        let data = serde_json::to_string(&Stored::V1(given)).unwrap_or_default();
        self.set_condition(condition::RUN_TIME_LIMIT, true, "QueuePolicy", &data, now);
    }
}

/// From 32 bits, so that every sum with a time stays in range.
fn seconds(count: i32) -> SignedDuration {
    SignedDuration::from_secs(count.max(0).into())
}

fn grace_seconds(pod_set: &PodSet) -> i32 {
    #[derive(Deserialize)]
    struct Template {
        spec: Spec,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        termination_grace_period_seconds: u64,
    }
    serde_json::from_str(pod_set.template.get()).map_or(DEFAULT_GRACE_SECONDS, |Template { spec }| {
        spec.termination_grace_period_seconds.try_into().unwrap_or(i32::MAX)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kueue::{Admission, ClusterQueueSpec};

    #[test]
    fn the_limit_is_the_least_of_what_is_left_and_the_deadline() {
        let cases = [
            // (maximumExecutionTimeSeconds, used, deadline, limit, own limit)
            (None, 50, "", None, None),
            (Some(100), 30, "", Some(70), Some(100)),
            (Some(100), 130, "", Some(0), Some(100)),
            (Some(100), 30, "80", Some(70), Some(80)),
            (None, 30, "80", Some(80), Some(80)),
        ];
        for (maximum, used, deadline, limit, own) in cases {
            let mut workload = Workload::default();
            workload.spec.maximum_execution_time_seconds = maximum;
            workload.status.accumulated_past_execution_time_seconds = Some(used);
            workload.metadata.annotations.insert(annotation::ACTIVE_DEADLINE_SECONDS.into(), deadline.into());
            assert_eq!((workload.run_time().limit, workload.own_limit()), (limit.map(seconds), own.map(seconds)));
        }
    }

    #[test]
    fn a_policys_limit_is_stored_for_one_admission() {
        let (mut workload, now) = (Workload::default(), Timestamp::UNIX_EPOCH);
        workload.reserve(Admission::default(), &ClusterQueueSpec::default(), now);
        workload.set_policy_limit(PolicyLimit { policy: "p".into(), limit: GoDuration::from_secs(5400) }, now);
        let stored = workload.admission_status().conditions.get(condition::RUN_TIME_LIMIT).unwrap().message.clone();
        assert_eq!(stored, r#"{"formatVersion":"1","policy":"p","limit":"1h30m"}"#);
        assert_eq!(workload.run_time().limit, Some(seconds(5400)));
        workload.wait("Pending", "", now);
        assert_eq!(workload.status.conditions.get(condition::RUN_TIME_LIMIT), None);
    }

    #[test]
    fn work_occupies_nodes_until_its_slowest_pod_has_stopped() {
        let mut workload = Workload::default();
        for spec in [json!({}), json!({"terminationGracePeriodSeconds": 60})] {
            workload.spec.pod_sets.push(PodSet::new("a".into(), (&json!({"spec": spec})).into(), 1));
        }
        let day = 86_400;
        let cases = [(Some(100), "48h", false, 160), (None, "1h", false, day + 60), (None, "48h", false, 2 * day + 60)];
        for (limit, expected, gives_way, want) in cases.into_iter().chain([(Some(100), "", true, 60)]) {
            workload.spec.maximum_execution_time_seconds = limit;
            workload.metadata.annotations.insert(annotation::EXPECTED_RUN_TIME.into(), expected.into());
            assert_eq!(workload.run_time().occupancy(gives_way), seconds(want), "{limit:?} {expected}");
        }
    }
}
