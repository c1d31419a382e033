use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Indexes, Role};
use crate::schema::DateTime;

#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
    Indexes => #[serde(default, skip_serializing_if = "Indexes::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobStatus {
    /// The last is the job's present state.
    pub conditions: Vec<JobCondition>,
    pub replica_statuses: BTreeMap<String, ReplicaStatus>,
    /// When it last began to run. It is cleared while the job is suspended or waits for quota.
    #[schemars(with = "Option<DateTime>")]
    pub start_time: Option<Time>,
    #[schemars(with = "Option<DateTime>")]
    pub completion_time: Option<Time>,
    /// The workers that have succeeded, as in `0-41,43`. They never run again.
    pub succeeded_indexes: Indexes,
    /// The workers that have failed and not yet succeeded.
    pub failing_indexes: Vec<Failing>,
    /// The retries that count against `backoffLimit`.
    pub retries: Option<u32>,
    /// For the scale subresource: the workers that have a live pod.
    pub current_workers: Option<u32>,
    /// For the scale subresource: the label selector of the workers' pods.
    pub selector: Option<String>,
    /// With a `cronPolicy`: when its last run was due.
    #[schemars(with = "Option<DateTime>")]
    pub last_schedule_time: Option<Time>,
}

#[serde_with::apply(u32 => #[serde(default, skip_serializing_if = "is_zero")])]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReplicaStatus {
    /// Live pods that have a node.
    pub active: u32,
    pub succeeded: u32,
    /// Pods that have failed, including those that were retried.
    pub failed: u32,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "the signature that serde asks for")]
fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// The indexes that have failed equally often.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failing {
    pub failures: u32,
    pub indexes: Indexes,
    #[schemars(with = "DateTime")]
    pub backoff_start_time: Time,
}

impl Failing {
    /// After 2 seconds, and twice as long each time, up to 5 minutes.
    pub fn retry_at(&self) -> Timestamp {
        let delay = SignedDuration::from_secs((1_i64 << self.failures.min(16)).min(300));
        crate::after(self.backoff_start_time.0, delay)
    }
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobCondition {
    pub r#type: String,
    pub status: String,
    pub reason: Option<String>,
    pub message: Option<String>,
    #[schemars(with = "Option<DateTime>")]
    pub last_update_time: Option<Time>,
    #[schemars(with = "Option<DateTime>")]
    pub last_transition_time: Option<Time>,
}

/// The conditions that say what a job is doing. At most one of them is true, apart from `Created`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Created,
    Queuing,
    Suspended,
    Running,
    Restarting,
    Succeeded,
    Failed,
}

impl State {
    const ALL: [Self; 7] =
        [Self::Created, Self::Queuing, Self::Suspended, Self::Running, Self::Restarting, Self::Succeeded, Self::Failed];

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }

    fn of(condition: &JobCondition) -> Option<Self> {
        Self::ALL.into_iter().find(|state| format!("{state:?}") == condition.r#type)
    }

    /// The reason of its condition, and of its Event.
    pub fn reason(self) -> String {
        if self == Self::Queuing { "JobEnqueued".to_owned() } else { format!("Job{self:?}") }
    }
}

/// A time as it reads once it has been stored.
pub fn stored(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

impl JobStatus {
    pub fn state(&self) -> Option<State> {
        let holding = || self.conditions.iter().filter(|condition| condition.status == "True").filter_map(State::of);
        holding().find(|state| state.has_ended()).or_else(|| holding().next_back())
    }

    pub fn has_ended(&self) -> bool {
        self.state().is_some_and(State::has_ended)
    }

    /// Makes a state the true one and the last. Entering it again with the same message changes nothing.
    pub fn enter(&mut self, state: State, message: &str, now: Timestamp) {
        let (now, is_new) = (Some(stored(now)), self.state() != Some(state));
        let old = self.conditions.iter().find(|condition| State::of(condition) == Some(state) && !is_new);
        if old.is_some_and(|old| old.message.as_deref() == Some(message)) {
            return;
        }
        let since = old.map_or(now.clone(), |old| old.last_transition_time.clone());
        let is_running = |state| matches!(state, State::Running | State::Restarting);
        self.conditions.retain_mut(|other| match State::of(other) {
            Some(same) if same == state || (is_running(same) && is_running(state)) => false,
            Some(left) if left != State::Created && other.status == "True" => {
                let reason = (left == State::Queuing).then(|| "JobDequeued".to_owned()).or(other.reason.take());
                (other.status, other.reason) = ("False".to_owned(), reason);
                (other.last_update_time, other.last_transition_time) = (now.clone(), now.clone());
                true
            }
            _ => true,
        });
        self.conditions.push(JobCondition {
            r#type: format!("{state:?}"),
            status: "True".to_owned(),
            reason: Some(state.reason()),
            message: Some(message.to_owned()),
            last_update_time: now,
            last_transition_time: since,
        });
    }

    pub fn of(&self, role: Role) -> ReplicaStatus {
        self.replica_statuses.get(role.replica_type()).copied().unwrap_or_default()
    }

    pub fn of_mut(&mut self, role: Role) -> &mut ReplicaStatus {
        self.replica_statuses.entry(role.replica_type().to_owned()).or_default()
    }

    pub fn failing(&self, index: u32) -> Option<&Failing> {
        self.failing_indexes.iter().find(|tier| tier.indexes.contains(index))
    }

    pub fn failures(&self, index: u32) -> u32 {
        self.failing(index).map_or(0, |tier| tier.failures)
    }

    /// With 0, forgets that the index has failed. One that joins others in their backoff does not prolong it, or a
    /// steady trickle of failures would keep them all from being retried.
    pub fn set_failures(&mut self, index: u32, failures: u32, now: Timestamp) {
        self.failing_indexes.iter_mut().for_each(|tier| tier.indexes.remove(index));
        if failures > 0 {
            let same = self.failing_indexes.extract_if(.., |tier| tier.failures == failures).last();
            let backing_off = same.as_ref().filter(|tier| tier.retry_at() > now);
            let backoff_start_time = backing_off.map_or(stored(now), |tier| tier.backoff_start_time.clone());
            let mut indexes = same.map(|tier| tier.indexes).unwrap_or_default();
            indexes.insert(index);
            self.failing_indexes.push(Failing { failures, indexes, backoff_start_time });
        }
        self.failing_indexes.retain(|tier| !tier.indexes.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_condition_is_the_state_and_the_one_that_was_left_is_false_or_gone() {
        use State::{Created, Failed, Queuing, Restarting, Running};
        let steps = [
            (Created, "Created"),
            (Queuing, "Created Queuing"),
            (Running, "Created -Queuing Running"),
            (Restarting, "Created -Queuing Restarting"),
            (Running, "Created -Queuing Running"),
            (Queuing, "Created -Running Queuing"),
            (Failed, "Created -Running -Queuing Failed"),
        ];
        let mut status = JobStatus::default();
        for (state, want) in steps {
            status.enter(state, "", Timestamp::UNIX_EPOCH);
            let (once, sign) = (status.clone(), |each: &JobCondition| if each.status == "True" { "" } else { "-" });
            status.enter(state, "", Timestamp::MAX);
            let types: Vec<_> = status.conditions.iter().map(|each| format!("{}{}", sign(each), each.r#type)).collect();
            assert_eq!((types.join(" ").as_str(), status.state(), &status), (want, Some(state), &once));
        }
    }
}
