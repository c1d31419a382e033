//! The next step for a Workload. Evictions begin here; the job's controller ends them, since only it can tell when
//! the pods have stopped.

use std::time::Duration;

use berth_api::{
    Condition, after,
    kueue::{
        CheckState, ClusterQueue, Eviction, LocalQueue, PendingReason, PodSetRequest, PolicyLimit, StopPolicy,
        Workload,
        names::{RESOURCE_IN_USE, annotation, condition, label, reason},
    },
};
use berth_runtime::{Backoff, Event};
use berth_workload::LivePods;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::unschedulable::{Remedy, Unschedulable, remedy};
use crate::{Config, config::WaitForPodsReady};

const OUT_OF_TIME: &str = "MaximumExecutionTimeExceeded";
const GATED: &str = "AdmissionGated";

/// The most that a new leader gives the jobs' controllers to bring `PodsReady` up to date.
const CATCH_UP: SignedDuration = SignedDuration::from_mins(1);

pub(super) struct Observed<'a> {
    pub(super) workload: &'a Workload,
    /// The slice that has taken its quota and its pods over.
    pub(super) successor: Option<&'a Workload>,
    pub(super) local_queue: Option<&'a LocalQueue>,
    /// Where it holds quota, or else where it waits.
    pub(super) cluster_queue: Option<&'a ClusterQueue>,
    /// Why the scheduler has not admitted it, and what it would be charged.
    pub(super) waiting: Option<(PendingReason, Vec<PodSetRequest>)>,
    pub(super) leading_since: Timestamp,
    /// Looked at only for a Workload that has no owner.
    pub(super) pods: LivePods,
    /// Nothing if it has no such pods and no unhealthy nodes, or if the scheduler is about to see to them.
    pub(super) unschedulable: Option<Unschedulable>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Requeue(Option<Timestamp>),
    Status(Box<Workload>, Option<Event>),
    Patch(Value),
    DropFinalizer,
    Delete,
}

/// A Workload's next status, as it is being worked out.
struct Draft<'a> {
    seen: &'a Observed<'a>,
    next: Workload,
    event: Option<Event>,
    wake: Option<Timestamp>,
    now: Timestamp,
}

pub(super) fn plan(seen: &Observed, config: &Config, now: Timestamp) -> Step {
    let workload = seen.workload;
    if let Some(successor) = seen.successor.filter(|_| !workload.is_finished()) {
        return replaced(workload, successor, now);
    }
    if let Some(step) = orphaned(workload, seen.pods, now) {
        return step;
    }
    if let Some(finished) = workload.status.conditions.if_true(condition::FINISHED) {
        return match config
            .keep_finished()
            .map(|keep| after(finished.since(), keep.0))
            .filter(|_| !workload.metadata.is_deleting())
        {
            Some(due) if due <= now => Step::Delete,
            due => Step::Requeue(due),
        };
    }
    if workload.spec.active && workload.status.conditions.is_true(condition::DEACTIVATION_TARGET) {
        return Step::Patch(json!({"spec": {"active": false}}));
    }

    let mut draft = Draft { seen, next: workload.clone(), event: None, wake: None, now };
    if !workload.spec.active {
        draft.deactivate();
    } else if !workload.holds_quota() {
        draft.wait();
    } else if workload.eviction().is_none()
        && let Some(patch) = draft.supervise(config.wait_for_pods_ready())
    {
        return Step::Patch(patch);
    }
    // A new Workload gets the condition with its first status, which costs no write.
    if draft.next.status.conditions.get(condition::QUOTA_RESERVED).is_some() {
        sync_pods_ready(&mut draft.next, config, now);
    }
    if draft.next.status == workload.status {
        Step::Requeue(draft.wake)
    } else {
        Step::Status(Box::new(draft.next), draft.event)
    }
}

/// A job's Workload has `PodsReady` just when `waitForPodsReady` is on. Its controller keeps the condition current.
pub(crate) fn sync_pods_ready(workload: &mut Workload, config: &Config, now: Timestamp) {
    if config.wait_for_pods_ready().is_some() {
        workload.expect_pods(now);
    } else if workload.metadata.labels.contains_key(label::JOB_UID) {
        workload.status.conditions.remove(condition::PODS_READY);
    }
}

/// It ends when its successor began, however much later this is written, so that no time is counted twice.
fn replaced(workload: &Workload, successor: &Workload, now: Timestamp) -> Step {
    let since = successor.status.conditions.get(condition::ADMITTED).map_or(now, Condition::since);
    let (mut finished, message) = (workload.clone(), format!("Workload {} has taken over", successor.metadata.name));
    finished.finish(reason::SLICE_REPLACED, &message, since);
    Step::Status(Box::new(finished), Some(Event::normal(reason::SLICE_REPLACED, message)))
}

/// A job that was deleted with `--cascade=orphan` leaves its Workload without an owner, and its pods running.
fn orphaned(workload: &Workload, pods: LivePods, now: Timestamp) -> Option<Step> {
    let meta = &workload.metadata;
    if !meta.owner_references.is_empty() || !(meta.is_deleting() || meta.labels.contains_key(label::JOB_UID)) {
        None
    } else if workload.holds_quota() && !pods.have_stopped() {
        Some(Step::Requeue(pods.deadline()))
    } else if workload.is_finished() || meta.is_deleting() {
        meta.has_finalizer(RESOURCE_IN_USE).then_some(Step::DropFinalizer)
    } else {
        let mut finished = workload.clone();
        finished.finish(reason::OWNER_NOT_FOUND, "The job no longer exists", now);
        Some(Step::Status(Box::new(finished), None))
    }
}

impl Draft<'_> {
    /// Whether the time has come. If not, the Workload is woken for it.
    fn is_due(&mut self, due: Timestamp) -> bool {
        if due > self.now {
            self.wake = Some(self.wake.map_or(due, |wake| wake.min(due)));
        }
        due <= self.now
    }

    fn deactivate(&mut self) {
        let next = &mut self.next;
        if next.eviction().is_none() {
            let target = next.status.conditions.if_true(condition::DEACTIVATION_TARGET);
            let (cause, message) = target.map_or((String::new(), "The Workload is deactivated".to_owned()), |target| {
                (target.reason.clone(), target.message.clone())
            });
            let eviction = Eviction { reason: reason::DEACTIVATED, cause, message };
            next.evict(&eviction, self.now);
            if !next.holds_quota() {
                next.wait(reason::PENDING, &eviction.message, self.now);
            }
        } else if next.status.conditions.is_true(condition::DEACTIVATION_TARGET) {
            // A check that stayed Rejected would undo every reactivation.
            next.reset_checks("a deactivation", self.now);
        }
        next.status.conditions.remove(condition::DEACTIVATION_TARGET);
        next.clear_pending_state();
        next.status.requeue_state = None;
    }

    /// For a Workload that has no quota: lets it back into its queue, and says why it waits there.
    fn wait(&mut self) {
        // A check can say Retry after the eviction too, when there is nothing left to evict.
        self.postpone_requeue();
        let backoff = self.next.status.requeue_state.as_ref().and_then(|state| state.requeue_at.clone());
        if backoff.is_none_or(|until| self.is_due(until.0)) {
            self.next.status.requeue_state.iter_mut().for_each(|state| state.requeue_at = None);
            self.next.status.requeue_state.take_if(|state| state.count.is_none());
            self.requeue();
            if self.next.checks_in(CheckState::Retry).next().is_some()
                && self.next.checks_in(CheckState::Rejected).next().is_none()
            {
                self.next.reset_checks("the end of its backoff", self.now);
            }
        }
        if let Some(queue) = self.seen.cluster_queue {
            self.next.sync_checks(&queue.spec, self.now);
        }
        if self.reject() {
            return;
        }

        let message = |workload: &Workload| {
            workload.status.conditions.get(condition::QUOTA_RESERVED).map(|it| it.message.clone())
        };
        let said = message(&self.next);
        let (reason, requests) = match (self.next.gated_by(), &self.seen.waiting) {
            (Some(gates), _) => {
                self.next.wait(GATED, &format!("Its admission is gated by {gates}"), self.now);
                (GATED, Vec::new())
            }
            (None, None | Some((PendingReason::NotRequeued, _))) => return,
            (None, Some((why, requests))) => {
                self.next.wait_for(why, self.now);
                (why.condition_reason(), requests.clone())
            }
        };
        self.next.status.resource_requests = requests;
        self.event =
            message(&self.next).filter(|new| said.as_ref() != Some(new)).map(|new| Event::warning(reason, new));
    }

    /// Ends the hold that an eviction put on it, once the cause has passed.
    fn requeue(&mut self) {
        let Some(held) = self.next.status.conditions.if_false(condition::REQUEUED) else { return };
        let cluster_queue_runs =
            self.seen.cluster_queue.is_some_and(|queue| queue.spec.stop_policy == StopPolicy::None);
        let local_queue_runs = self.seen.local_queue.is_some_and(|queue| queue.spec.stop_policy == StopPolicy::None);
        let (reason, message) = match held.reason.as_str() {
            reason::PODS_READY_TIMEOUT | reason::ADMISSION_CHECK => ("BackoffFinished", "Its backoff is over"),
            reason::CLUSTER_QUEUE_STOPPED if cluster_queue_runs => {
                ("ClusterQueueRestarted", "Its ClusterQueue runs again")
            }
            reason::LOCAL_QUEUE_STOPPED if local_queue_runs => ("LocalQueueRestarted", "Its LocalQueue runs again"),
            // Kueue holds back one whose devices it cannot charge. The scheduler says so anew if that still holds.
            reason::INADMISSIBLE => ("Reevaluated", "Its devices are charged again"),
            other if other.starts_with(reason::DEACTIVATED) => ("Reactivated", "It is active again"),
            _ => return,
        };
        if held.reason.ends_with(OUT_OF_TIME) {
            self.next.status.accumulated_past_execution_time_seconds = None;
        }
        if reason == "Reactivated" {
            self.next.reset_checks("a reactivation", self.now);
        }
        self.next.set_condition(condition::REQUEUED, true, reason, message, self.now);
    }

    /// For a Workload that holds quota: admits it once its checks pass, and evicts it if it has to go.
    /// Returns a patch that must be made first.
    fn supervise(&mut self, pods_ready: Option<&WaitForPodsReady>) -> Option<Value> {
        if let Some(queue) = self.seen.cluster_queue {
            self.next.sync_checks(&queue.spec, self.now);
        }
        if self.reject() || self.retry() || self.stop() {
            return None;
        }
        self.next.sync_admitted(self.now);
        let admitted = self.next.status.conditions.if_true(condition::ADMITTED)?.since();
        let started = self.next.running_since()?;
        if self.is_out_of_time(started) || self.has_no_nodes() { None } else { self.await_pods(admitted, pods_ready?) }
    }

    fn target_for_deactivation(&mut self, reason: &str, message: &str) {
        self.next.set_condition(condition::DEACTIVATION_TARGET, true, reason, message, self.now);
    }

    fn describe_checks(&self, state: CheckState) -> Option<String> {
        let checks: Vec<_> =
            self.next.checks_in(state).map(|check| format!("{} ({})", check.name, check.message)).collect();
        (!checks.is_empty()).then(|| format!("AdmissionCheck in state {state:?}: {}", checks.join(", ")))
    }

    fn reject(&mut self) -> bool {
        let Some(message) = self.describe_checks(CheckState::Rejected) else { return false };
        self.target_for_deactivation(reason::ADMISSION_CHECK, &message);
        self.event = Some(Event::warning("AdmissionCheckRejected", message));
        true
    }

    fn retry(&mut self) -> bool {
        let Some(message) = self.describe_checks(CheckState::Retry) else { return false };
        self.postpone_requeue();
        self.next.evict(&Eviction::new(reason::ADMISSION_CHECK, message), self.now);
        true
    }

    /// Keeps it out of its queue for as long as any check that says Retry asks.
    fn postpone_requeue(&mut self) {
        let ends = self.next.checks_in(CheckState::Retry).filter_map(|check| {
            Some(after(check.last_transition_time.0, SignedDuration::from_secs(check.requeue_after_seconds?.into())))
        });
        if let Some(latest) = ends.max() {
            let state = self.next.status.requeue_state.get_or_insert_default();
            state.requeue_at = Some(Time(state.requeue_at.as_ref().map_or(latest, |set| set.0.max(latest))));
        }
    }

    /// A queue that is stopped or going takes its quota back at once from a Workload that has not started.
    /// It evicts one that has only if it is draining.
    fn stop(&mut self) -> bool {
        let Observed { local_queue, cluster_queue, .. } = self.seen;
        let queues = [
            (
                "LocalQueue",
                reason::LOCAL_QUEUE_STOPPED,
                local_queue.map(|queue| (queue.spec.stop_policy, &queue.metadata)),
            ),
            (
                "ClusterQueue",
                reason::CLUSTER_QUEUE_STOPPED,
                cluster_queue.map(|queue| (queue.spec.stop_policy, &queue.metadata)),
            ),
        ];
        for (kind, stopped, queue) in queues {
            if self.next.is_admitted() {
                if queue.is_some_and(|(policy, _)| policy == StopPolicy::HoldAndDrain) {
                    self.next.evict(&Eviction::new(stopped, format!("Its {kind} is stopped")), self.now);
                    return true;
                }
            } else if queue.is_none_or(|(policy, meta)| policy != StopPolicy::None || meta.is_deleting()) {
                self.next.wait(
                    reason::INADMISSIBLE,
                    &format!("Its {kind} is stopped, missing or being deleted"),
                    self.now,
                );
                return true;
            }
        }
        false
    }

    fn is_out_of_time(&mut self, started: Timestamp) -> bool {
        let (left, message) = match (self.next.spec.maximum_execution_time_seconds, self.next.policy_limit()) {
            (Some(limit), _) => {
                let used = self.next.status.accumulated_past_execution_time_seconds.unwrap_or(0);
                let left = SignedDuration::from_secs(i64::from(limit) - i64::from(used));
                (left, format!("It has run for its maximum execution time of {limit}s"))
            }
            (None, Some(PolicyLimit { policy, limit })) => {
                (limit.0, format!("It has run for the {limit} that QueuePolicy {policy} gave it"))
            }
            (None, None) => return false,
        };
        if !self.is_due(after(started, left)) {
            return false;
        }
        self.target_for_deactivation(OUT_OF_TIME, &message);
        self.next.status.accumulated_past_execution_time_seconds = None;
        self.event = Some(Event::warning(OUT_OF_TIME, message));
        true
    }

    fn has_no_nodes(&mut self) -> bool {
        let Some(seen) = &self.seen.unschedulable else { return false };
        let Remedy { unhealthy_nodes, eviction, wake } = remedy(&self.next, seen, self.now);
        self.next.status.unhealthy_nodes = unhealthy_nodes;
        self.wake = self.wake.into_iter().chain(wake).min();
        let Some(eviction) = eviction else { return false };
        self.next.evict(&eviction, self.now);
        true
    }

    fn await_pods(&mut self, admitted: Timestamp, rules: &WaitForPodsReady) -> Option<Value> {
        let conditions = &self.next.status.conditions;
        let failing_since =
            conditions.if_false(condition::PODS_READY).filter(|ready| ready.reason == reason::WAIT_FOR_RECOVERY);
        let (cause, since, timeout) = match failing_since.map(Condition::since) {
            _ if conditions.is_true(condition::PODS_READY) => return None,
            Some(since) => (reason::WAIT_FOR_RECOVERY, since, rules.recovery_timeout.unwrap_or(rules.timeout).0),
            None => (reason::WAIT_FOR_START, admitted, rules.timeout.0),
        };
        // The pods may have become ready while no one led, or while `waitForPodsReady` was off.
        let caught_up = after(self.seen.leading_since, CATCH_UP.min(timeout / 10));
        if timeout.is_zero() || !self.is_due(after(since, timeout).max(caught_up)) {
            return None;
        }

        let strategy = &rules.requeuing_strategy;
        let count =
            self.next.status.requeue_state.as_ref().and_then(|state| state.count).unwrap_or(0).saturating_add(1);
        if strategy.backoff_limit_count.is_some_and(|limit| count.unsigned_abs() > limit) {
            self.target_for_deactivation("RequeuingLimitExceeded", "Its pods have failed to become ready too often");
            return None;
        }
        if let Some(patch) = self.note_timed_out_flavors().filter(|_| cause == reason::WAIT_FOR_START) {
            return Some(patch);
        }
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        let backoff =
            Backoff { base: seconds(strategy.backoff_base_seconds), max: seconds(strategy.backoff_max_seconds) };
        let requeue_at = self.now.as_second().saturating_add_unsigned(backoff.delay(count.unsigned_abs()).as_secs());
        let state = self.next.status.requeue_state.get_or_insert_default();
        (state.count, state.requeue_at) = (Some(count), Timestamp::from_second(requeue_at).ok().map(Time));
        let message = format!("Its pods were not ready within {timeout:#}");
        self.next.evict(&Eviction { reason: reason::PODS_READY_TIMEOUT, cause: cause.to_owned(), message }, self.now);
        None
    }

    /// The nodes of these flavors may be missing or broken, so the next admission looks past them first.
    fn note_timed_out_flavors(&self) -> Option<Value> {
        let has_choice = self.seen.cluster_queue?.spec.resource_groups.iter().any(|group| group.flavors.len() > 1);
        let flavors = Vec::from_iter(self.next.reservation()?.flavors()).join(",");
        let is_news = self.next.metadata.annotation(annotation::TIMED_OUT_FLAVORS).unwrap_or_default() != flavors;
        (has_choice && is_news).then(|| json!({"metadata": {"annotations": {annotation::TIMED_OUT_FLAVORS: flavors}}}))
    }
}
