//! The steps of a Workload's life, as changes to its status. The queue and the job's controller both use them.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{Admission, AdmissionCheckState, CheckState, EvictionCount, GatePosition, Workload, WorkloadStatus};
use crate::kueue::{
    ClusterQueueSpec,
    names::{condition, label, reason},
};

/// Why a Workload is evicted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Eviction {
    pub reason: &'static str,
    /// What led to it, such as `WaitForStart`; often empty.
    pub cause: String,
    pub message: String,
}

impl Eviction {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, cause: String::new(), message: message.into() }
    }

    /// The reason with its cause, as in `DeactivatedDueToAdmissionCheck`.
    pub fn full_reason(&self) -> String {
        if self.cause.is_empty() { self.reason.to_owned() } else { format!("{}DueTo{}", self.reason, self.cause) }
    }
}

/// The conditions that the admission field manager owns, beside the parts of a claim.
const ADMISSION_CONDITIONS: [&str; 14] = [
    condition::QUOTA_RESERVED,
    condition::ADMITTED,
    condition::EVICTED,
    condition::PREEMPTED,
    condition::REQUEUED,
    condition::PODS_READY,
    condition::DEACTIVATION_TARGET,
    condition::FINISHED,
    condition::BLOCKED_ON_PREEMPTION_GATES,
    condition::DISPATCH,
    condition::PENDING_REASON,
    condition::PREEMPTED_BY,
    condition::RUN_TIME_LIMIT,
    condition::RUNNING_SINCE,
];

impl Workload {
    pub fn set_condition(&mut self, r#type: &str, holds: bool, reason: &str, message: &str, now: Timestamp) {
        self.status.conditions.set(&self.metadata, r#type, holds, reason, message, now);
    }

    /// Records why it has no quota.
    pub fn wait(&mut self, reason: &str, message: &str, now: Timestamp) {
        self.clear_pending_state();
        self.set_unreserved(reason, message, now);
    }

    pub(super) fn set_unreserved(&mut self, reason: &str, message: &str, now: Timestamp) {
        (self.status.admission, self.status.cluster_name) = (None, None);
        self.status.nominated_cluster_names.clear();
        self.status.conditions.remove(condition::RUN_TIME_LIMIT);
        self.status.unhealthy_nodes.clear();
        self.set_condition(condition::QUOTA_RESERVED, false, reason, message, now);
        self.sync_admitted(now);
        self.status.conditions.remove(condition::RUNNING_SINCE);
        if self.status.conditions.get(condition::PODS_READY).is_some() {
            self.set_pods_ready(false, now);
        }
    }

    /// Removes its claim and its pending reason.
    pub fn clear_pending_state(&mut self) {
        self.clear_nomination();
        self.status.conditions.remove(condition::PENDING_REASON);
        self.status.conditions.remove(condition::BLOCKED_ON_PREEMPTION_GATES);
    }

    pub(super) fn clear_nomination(&mut self) {
        self.status.conditions.retain(|it| !condition::QUOTA_CLAIMED_PARTS.contains(&it.r#type.as_str()));
    }

    /// Gives it quota, and admits it if no check is outstanding.
    pub fn reserve(&mut self, admission: Admission, queue: &ClusterQueueSpec, now: Timestamp) {
        let message = format!("Quota reserved in ClusterQueue {}", admission.cluster_queue);
        self.status.admission = Some(admission);
        self.status.resource_requests.clear();
        self.status.conditions.remove(condition::DISPATCH);
        self.status.conditions.remove(condition::RUN_TIME_LIMIT);
        self.clear_pending_state();
        self.set_condition(condition::QUOTA_RESERVED, true, "QuotaReserved", &message, now);
        for past in [condition::EVICTED, condition::PREEMPTED] {
            if let Some(message) =
                self.status.conditions.if_true(past).map(|was| format!("Previously: {}", was.message))
            {
                self.set_condition(past, false, "QuotaReserved", &message, now);
            }
        }
        self.sync_checks(queue, now);
        self.sync_admitted(now);
    }

    /// Starts a job's `PodsReady` off as false, in a write that is made anyway. Only for `waitForPodsReady`.
    pub fn expect_pods(&mut self, now: Timestamp) {
        if self.metadata.labels.contains_key(label::JOB_UID)
            && self.status.conditions.get(condition::PODS_READY).is_none()
        {
            self.set_pods_ready(false, now);
        }
    }

    pub fn set_pods_ready(&mut self, ready: bool, now: Timestamp) {
        let before = self.status.conditions.get(condition::PODS_READY);
        let was_ready = self.status.conditions.is_true(condition::PODS_READY);
        let recovering = before.is_some_and(|before| before.reason == reason::WAIT_FOR_RECOVERY);
        let (reason, message) = match (ready, was_ready) {
            (true, true) => return,
            (true, false) if recovering => ("Recovered", "All pods are ready again"),
            (true, false) => ("Started", "All pods are ready or have succeeded"),
            (false, _) if self.is_admitted() && (was_ready || recovering) => {
                (reason::WAIT_FOR_RECOVERY, "A pod is no longer ready")
            }
            (false, _) => (reason::WAIT_FOR_START, "The pods have not all started"),
        };
        self.set_condition(condition::PODS_READY, ready, reason, message, now);
    }

    /// Lists the checks that apply: those of the assigned flavors, or before that, those that cover every flavor.
    pub fn sync_checks(&mut self, queue: &ClusterQueueSpec, now: Timestamp) {
        let assigned = self.reservation().map(Admission::flavors);
        let applies = |on: &[String]| {
            let listed = |flavor: &str| on.iter().any(|listed| listed == flavor);
            on.is_empty()
                || assigned.as_ref().map_or_else(|| queue.flavors().all(listed), |all| all.iter().any(|f| listed(f)))
        };
        let wanted: Vec<_> = queue.check_rules().iter().filter(|rule| applies(&rule.on_flavors)).collect();
        let checks = &mut self.status.admission_checks;
        checks.retain(|check| wanted.iter().any(|rule| rule.name == check.name));
        for rule in wanted {
            if !checks.iter().any(|check| check.name == rule.name) {
                checks.push(pending_check(rule.name.clone(), "", None, now));
            }
        }
    }

    /// Derives `Admitted` from the reservation and the checks. It is absent until it has been true once.
    pub fn sync_admitted(&mut self, now: Timestamp) {
        let checked = self.has_passed_checks();
        let admitted_since = self.running_since();
        let (reason, message) = match (self.reservation().is_some(), checked, admitted_since) {
            (true, true, None) if self.eviction().is_none() && !self.is_placement_delayed() => {
                return self.set_condition(condition::ADMITTED, true, "Admitted", "The Workload may run", now);
            }
            (_, _, None) | (true, _, Some(_)) => return,
            (false, true, Some(_)) => ("NoReservation", "The Workload holds no quota"),
            (false, false, Some(_)) => {
                ("NoReservationUnsatisfiedChecks", "The Workload holds no quota and has checks to pass")
            }
        };
        let ran = admitted_since.map_or(0, |since| now.as_second() - since.as_second());
        let past = self.status.accumulated_past_execution_time_seconds.get_or_insert(0);
        *past = past.saturating_add(i32::try_from(ran.max(0)).unwrap_or(i32::MAX));
        self.set_condition(condition::ADMITTED, false, reason, message, now);
    }

    /// The first phase of an eviction: asks the job's controller to stop. The quota stays held.
    pub fn evict(&mut self, eviction: &Eviction, now: Timestamp) {
        let reason = if eviction.reason == reason::DEACTIVATED { &eviction.full_reason() } else { eviction.reason };
        self.status.conditions.remove(condition::EVICTED);
        self.set_condition(condition::EVICTED, true, reason, &eviction.message, now);
        self.reset_checks("an eviction", now);
        self.status.unhealthy_nodes.clear();
        self.status.nominated_cluster_names.clear();
        self.status.preemption_gates.iter_mut().for_each(|gate| gate.position = GatePosition::Closed);

        let counts = &mut self.status.scheduling_stats.get_or_insert_default().evictions;
        match counts.iter_mut().find(|seen| seen.reason == eviction.reason && seen.underlying_cause == eviction.cause) {
            Some(seen) => seen.count = seen.count.saturating_add(1),
            None => counts.push(EvictionCount {
                reason: eviction.reason.to_owned(),
                underlying_cause: eviction.cause.clone(),
                count: 1,
            }),
        }
    }

    /// Asks every check again. Each keeps its `requeueAfterSeconds`, as in Kueue.
    pub fn reset_checks(&mut self, by: &str, now: Timestamp) {
        for check in self.status.admission_checks.iter_mut().filter(|check| check.state != CheckState::Pending) {
            let retries = match check.state {
                CheckState::Retry => Some(check.retry_count.unwrap_or(0).saturating_add(1)),
                _ => check.retry_count,
            };
            let message = format!("Reset by {by}; it was {:?}", check.state);
            let requeue_after_seconds = check.requeue_after_seconds;
            *check = AdmissionCheckState {
                requeue_after_seconds,
                ..pending_check(check.name.clone(), &message, retries, now)
            };
        }
    }

    /// The second phase: gives the quota back, once the job's pods have stopped.
    pub fn release(&mut self, now: Timestamp) {
        let Some(eviction) = self.eviction().cloned() else { return };
        // Every other eviction has a reason to stay out of the queue, and the queue controller ends that.
        let requeue = [reason::PREEMPTED, reason::NODE_FAILURES, reason::PODS_TOO_LARGE, reason::RESERVATION]
            .contains(&eviction.reason.as_str());
        self.status.conditions.remove(condition::REQUEUED);
        self.set_condition(condition::REQUEUED, requeue, &eviction.reason, &eviction.message, now);
        self.wait(reason::PENDING, &eviction.message, now);
    }

    pub fn finish(&mut self, reason: &str, message: &str, now: Timestamp) {
        self.clear_pending_state();
        self.set_condition(condition::FINISHED, true, reason, message, now);
    }

    /// The part of the status that is applied as the admission field manager.
    pub fn admission_status(&self) -> WorkloadStatus {
        let status = &self.status;
        let mut conditions = status.conditions.clone();
        let owned = || ADMISSION_CONDITIONS.iter().chain(&condition::QUOTA_CLAIMED_PARTS);
        conditions.retain(|condition| owned().any(|owned| *owned == condition.r#type));
        WorkloadStatus {
            conditions,
            admission: status.admission.clone(),
            requeue_state: status.requeue_state.clone(),
            admission_checks: status.admission_checks.clone(),
            resource_requests: status.resource_requests.clone(),
            accumulated_past_execution_time_seconds: status.accumulated_past_execution_time_seconds,
            scheduling_stats: status.scheduling_stats.clone(),
            unhealthy_nodes: status.unhealthy_nodes.clone(),
            cluster_name: status.cluster_name.clone(),
            nominated_cluster_names: status.nominated_cluster_names.clone(),
            ..WorkloadStatus::default()
        }
    }
}

fn pending_check(name: String, message: &str, retry_count: Option<i32>, now: Timestamp) -> AdmissionCheckState {
    AdmissionCheckState {
        name,
        state: CheckState::Pending,
        message: message.to_owned(),
        last_transition_time: Time(Timestamp::from_second(now.as_second()).unwrap_or(now)),
        requeue_after_seconds: None,
        retry_count,
        pod_set_updates: Vec::new(),
    }
}
