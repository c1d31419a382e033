//! For a Workload that has a worker: whether its job still runs there, and when it has stopped.

use berth_api::{
    Condition, after,
    kueue::{
        CheckState, Dispatch, Eviction, Workload,
        names::{condition, reason},
    },
};
use berth_workload::may_run;
use jiff::{SignedDuration, Timestamp};

use super::{
    choose::why_not_offered,
    observed::{Observed, Reach},
};
use crate::job::{Copies, Task};

/// How long a worker has to tie the job's copy to the Workload's.
const ADOPT_WITHIN: SignedDuration = SignedDuration::from_mins(1);

/// What has become of a job that should be running.
enum Trouble {
    /// Through no fault of its own, so it queues again at once.
    Displaced(String),
    /// It might meet the same again, so it queues again after a backoff.
    Failed(String),
    OutOfTime,
}

/// Edits the Workload's status, and returns when to look again.
pub(super) fn follow(seen: &Observed, original: &Workload, worker: &str, next: &mut Workload) -> Option<Timestamp> {
    let must_stop = Task::of(original, worker) == Task::Stop;
    let trouble = match seen.workers.get(worker).map(|view| &view.reach) {
        Some(Reach::Connected { copies, .. }) if must_stop => {
            let has_stopped = |copy: &Workload| copy.is_finished() || (!copy.spec.active && !copy.holds_quota());
            let is_stopped = copies.workload(original).is_none_or(has_stopped);
            let refusal = copies.refusal.as_ref().filter(|_| !is_stopped).map(ToString::to_string);
            next.set_dispatch(Dispatch { refusal, ..Dispatch::default() }, seen.now);
            return release_if(is_stopped, next);
        }
        Some(Reach::Connected { since, copies }) => match trouble(original, copies, *since, seen.now) {
            Ok(wake) => {
                mirror_readiness(copies.workload(original)?, next, seen.now);
                return wake;
            }
            Err(trouble) => trouble,
        },
        Some(Reach::Disconnected { .. }) => {
            let (timeout, lost_at) = (seen.config.worker_lost_timeout, seen.lost_at(worker)?);
            if seen.now < lost_at {
                return Some(lost_at);
            }
            Trouble::Displaced(format!("The manager has not reached it for {timeout}"))
        }
        None => Trouble::Displaced("Its MultiKueueCluster is gone".into()),
    };
    if must_stop {
        return release_if(true, next);
    }
    let (state, why, delay) = match trouble {
        Trouble::Displaced(why) => (CheckState::Retry, why, None),
        Trouble::Failed(why) => (CheckState::Retry, why, Some(seen.backoff(original))),
        Trouble::OutOfTime => (CheckState::Rejected, "The job has run for its maximum execution time".into(), None),
    };
    let message = format!("Worker {worker}: {why}");
    match seen.check_of(original) {
        Some((check, _)) if matches!(check.state, CheckState::Retry | CheckState::Rejected) => {}
        Some(_) => seen.answer(next, state, &message, delay),
        None => next.evict(&Eviction::new(reason::ADMISSION_CHECK, message), seen.now),
    }
    None
}

/// Its job's controller then gives the quota back. One that is deactivated is evicted first, or it could be started here.
fn release_if(has_stopped: bool, next: &mut Workload) -> Option<Timestamp> {
    if has_stopped && !may_run(next) {
        next.status.cluster_name = None;
    }
    None
}

/// Gives the time to look again if all is well so far.
fn trouble(
    original: &Workload,
    copies: &Copies,
    connected: Timestamp,
    now: Timestamp,
) -> Result<Option<Timestamp>, Trouble> {
    let Some(copy) = copies.workload(original).filter(|copy| !copy.metadata.is_deleting()) else {
        return Err(Trouble::Failed("The Workload was deleted there".into()));
    };
    if copies.workloads.iter().any(|other| other.is_admitted() && other.replaces(copy)) {
        return Ok(None);
    }
    match copy.eviction().or(copy.status.conditions.if_true(condition::FINISHED)) {
        Some(end) if end.reason.ends_with("MaximumExecutionTimeExceeded") => return Err(Trouble::OutOfTime),
        Some(end) if end.reason == reason::PREEMPTED => return Err(Trouble::Displaced("The job was preempted".into())),
        Some(end) if end.message.is_empty() => {
            return Err(Trouble::Failed(format!("The job was stopped ({})", end.reason)));
        }
        Some(end) => return Err(Trouble::Failed(format!("The job was stopped ({}): {}", end.reason, end.message))),
        None if !copy.is_admitted() => return Err(Trouble::Failed("The Workload has lost its admission".into())),
        None => {}
    }
    if let Some(failure) = copies.failure.as_ref().filter(|failure| failure.is_refusal()) {
        return Err(Trouble::Failed(why_not_offered(failure).1));
    }
    let admitted = original.status.conditions.get(condition::ADMITTED).map_or(now, Condition::since);
    match after(admitted.max(connected), ADOPT_WITHIN) {
        _ if !copy.metadata.owner_references.is_empty() => Ok(None),
        due if now < due => Ok(Some(due)),
        _ => Err(Trouble::Failed("It has not taken up the job. It may not queue this kind, or this namespace".into())),
    }
}

/// A worker that does not wait for pods does not say whether they are ready.
fn mirror_readiness(copy: &Workload, next: &mut Workload, now: Timestamp) {
    let has_started = !copy.metadata.owner_references.is_empty();
    let is_ready = has_started && copy.status.conditions.if_false(condition::PODS_READY).is_none();
    if next.status.conditions.get(condition::PODS_READY).is_some()
        && is_ready != next.status.conditions.is_true(condition::PODS_READY)
    {
        next.set_pods_ready(is_ready, now);
    }
}
