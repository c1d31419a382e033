//! For a Workload that has quota and no worker: which workers it is offered to, which may preempt for it, and which gets it.

use berth_api::{
    Condition, after,
    kueue::{
        AdmissionCheckState, CheckState, Dispatch, PendingReason, PodSetAssignment, PreemptionTurn, Prospect,
        WorkerReason, Workload,
        names::{MULTIKUEUE, condition},
    },
};
use berth_runtime::ApiError;
use berth_workload::may_run;
use jiff::{SignedDuration, Timestamp};

use super::observed::Observed;
use crate::{
    config::Dispatcher,
    job::{Failure, awaits_worker, is_left_to_multikueue, is_of},
};

/// How long the incremental dispatcher waits before it adds workers, and how long one worker alone may preempt.
const ROUND: SignedDuration = SignedDuration::from_mins(5);
/// Most Workloads have a worker by then, and cost no write for the reasons of the others.
const REPORT_AFTER: SignedDuration = SignedDuration::from_secs(2);
const MAX_REASON: usize = 1024;

/// Edits the Workload's status, and returns when to look again.
pub(super) fn choose(seen: &Observed, original: &Workload, next: &mut Workload) -> Option<Timestamp> {
    let (check, listed) = seen.check_of(original).filter(|(check, _)| check.state == CheckState::Pending)?;
    if seen.job.runs_here() {
        seen.answer(next, CheckState::Ready, "The rest of its job runs on this cluster", None);
        admit(seen, next);
        return None;
    }
    if let Some(why) = obstacle(seen, original) {
        seen.answer(next, CheckState::Rejected, &why, None);
        return None;
    }
    let others: Vec<_> = original.status.admission_checks.iter().filter(|other| other.name != check.name).collect();
    let has_object = seen.job.objects.iter().any(|object| is_of(original, object));
    let candidates = match seen.job.worker() {
        _ if !has_object || others.iter().any(|other| other.state != CheckState::Ready) => None,
        Some(worker) => Some(vec![worker]),
        None if seen.job.workloads.iter().find(|it| awaits_worker(it))?.metadata.uid != original.metadata.uid => None,
        None => Some(
            listed
                .iter()
                .map(String::as_str)
                .filter(|it| !seen.workers.get(*it).is_some_and(|it| it.is_deleting))
                .collect(),
        ),
    };
    let Some(candidates) = candidates else {
        next.status.nominated_cluster_names.retain(|_| seen.config.dispatcher() == Dispatcher::Outside);
        return None;
    };
    let choice = Choice {
        seen,
        original,
        candidates,
        since: began(original, &others),
        stored: original.dispatch().unwrap_or_default(),
    };
    if let Some(winner) = choice.winner() {
        send_to(seen, next, winner);
        return None;
    }
    choice.wait(next)
}

/// Why no worker could ever run it.
fn obstacle(seen: &Observed, workload: &Workload) -> Option<String> {
    let Some(kind) = seen.job.kind else {
        let what = workload.job().map_or("Workload that has no job", |job| &job.kind);
        return Some(format!("MultiKueue cannot send a {what} to a worker"));
    };
    let (field, object) = (kind.managed_by.as_ref()?, seen.job.objects.iter().find(|it| is_of(workload, it))?);
    (!is_left_to_multikueue(kind, object)).then(|| {
        let when = "Create the job again, now that its queue has the check";
        format!("The job's {} is not {MULTIKUEUE}, so it would run here too. {when}", field.path)
    })
}

/// It is worked out from the status, so a restart moves no deadline.
fn began(workload: &Workload, other_checks: &[&AdmissionCheckState]) -> Timestamp {
    let reserved = workload.status.conditions.get(condition::QUOTA_RESERVED).map(Condition::since);
    other_checks.iter().map(|check| check.last_transition_time.0).chain(reserved).max().unwrap_or_default()
}

/// The job is copied only once this is stored, so it goes to one worker whichever write the manager dies after.
fn send_to(seen: &Observed, next: &mut Workload, worker: &str) {
    seen.answer(next, CheckState::Ready, &format!("It was admitted on {worker}"), None);
    next.status.cluster_name = Some(worker.to_owned());
    admit(seen, next);
}

fn admit(seen: &Observed, next: &mut Workload) {
    next.status.nominated_cluster_names.clear();
    next.set_dispatch(Dispatch::default(), seen.now);
    next.status.admission.iter_mut().flat_map(|it| &mut it.pod_set_assignments).for_each(PodSetAssignment::end_delay);
    next.sync_admitted(seen.now);
}

struct Choice<'a> {
    seen: &'a Observed<'a>,
    original: &'a Workload,
    /// The most wanted first.
    candidates: Vec<&'a str>,
    since: Timestamp,
    stored: Dispatch,
}

impl<'a> Choice<'a> {
    fn is_nominated(&self, worker: &str) -> bool {
        self.original.status.nominated_cluster_names.iter().any(|name| name == worker)
    }

    fn offer(&self, worker: &str) -> Option<&'a Workload> {
        self.seen.copies(worker).filter(|_| self.is_nominated(worker))?.offer(self.seen.job, self.original)
    }

    /// The worker whose copy has had this condition longest.
    fn first_with(&self, r#type: &str, counts: fn(&Workload) -> bool) -> Option<&'a str> {
        let since =
            |worker| Some(self.offer(worker).filter(|it| counts(it))?.status.conditions.if_true(r#type)?.since());
        self.candidates.iter().filter_map(|&worker| Some((worker, since(worker)?))).min_by_key(|it| it.1).map(|it| it.0)
    }

    fn winner(&self) -> Option<&'a str> {
        self.first_with(condition::ADMITTED, may_run)
    }

    fn dispatcher(&self) -> Dispatcher {
        if self.seen.job.worker().is_some() { Dispatcher::AllAtOnce } else { self.seen.config.dispatcher() }
    }

    /// With the time of the last round, or of the next if there is one.
    fn nominate(&self) -> (Vec<&'a str>, Timestamp) {
        let (Self { seen, candidates, since, .. }, is_connected) = (self, |it: &str| self.seen.copies(it).is_some());
        let Dispatcher::Incremental { step } = self.dispatcher() else {
            let is_new = |it| self.dispatcher() == Dispatcher::AllAtOnce && is_connected(it);
            return (candidates.iter().copied().filter(|it| self.is_nominated(it) || is_new(it)).collect(), *since);
        };
        let (mut nominated, mut round) = (Vec::new(), *since);
        for (i, workers) in (0..).zip(candidates.chunks(step)) {
            // There is no point in waiting for workers that are away, or have said no.
            let is_hopeless = |it: &&str| {
                (!is_connected(it) && !seen.is_connecting(it))
                    || self.reason(it).is_some_and(|it| it.prospect == Prospect::Never)
            };
            round = after(*since, ROUND * i);
            if round > seen.now && !nominated.iter().all(is_hopeless) && !workers.iter().any(|it| self.is_nominated(it))
            {
                break;
            }
            nominated.extend(workers);
        }
        (nominated, round)
    }

    fn reason(&self, worker: &str) -> Option<WorkerReason> {
        let stored = || self.stored.workers.iter().find(|reason| reason.cluster == worker);
        let (prospect, message) = match self.seen.copies(worker) {
            None if self.seen.is_connecting(worker) => return stored().cloned(),
            None => {
                // Its copy keeps its place through a short outage.
                let may_return = self.seen.lost_at(worker).is_some_and(|lost_at| self.seen.now < lost_at);
                let prospect = stored().map(|it| it.prospect).filter(|it| *it == Prospect::Later && may_return);
                (prospect.unwrap_or(Prospect::Unknown), "The manager is not connected to it".to_owned())
            }
            Some(_) if let Some(copy) = self.offer(worker) => why_waiting(copy)?,
            Some(copies) => why_not_offered(copies.failure.as_ref().filter(|_| self.is_nominated(worker))?),
        };
        let message = message[..message.floor_char_boundary(MAX_REASON)].to_owned();
        Some(WorkerReason { cluster: worker.to_owned(), prospect, message })
    }

    /// A turn ends only for the sake of another worker, and the next begins once the last gate is seen to be closed.
    fn preemption(&self) -> Option<PreemptionTurn> {
        let blocked = self.first_with(condition::BLOCKED_ON_PREEMPTION_GATES, |copy| !copy.is_gate_open(MULTIKUEUE));
        if let Some(turn) = self.stored.preemption.clone() {
            let is_under_way =
                self.offer(&turn.cluster).is_some_and(|it| it.nomination().is_some() || it.holds_quota());
            let is_over = after(turn.since, ROUND) <= self.seen.now && blocked.is_some() && !is_under_way;
            return (!is_over).then_some(turn);
        }
        let is_any_open = self.candidates.iter().filter_map(|it| self.offer(it)).any(|it| it.is_gate_open(MULTIKUEUE));
        blocked
            .filter(|_| !is_any_open)
            .map(|worker| PreemptionTurn { cluster: worker.to_owned(), since: self.seen.now })
    }

    fn wait(&self, next: &mut Workload) -> Option<Timestamp> {
        let (Self { seen, original, candidates, since, .. }, now) = (self, self.seen.now);
        let (nominated, round) = self.nominate();
        if nominated.is_empty() && candidates.iter().any(|worker| seen.is_connecting(worker)) {
            return None;
        }
        let reasons: Vec<_> = candidates.iter().filter_map(|worker| self.reason(worker)).collect();
        let count = |prospect| reasons.iter().filter(|reason| reason.prospect == prospect).count();
        let (report_at, give_up_at) = (after(*since, REPORT_AFTER), after(round, seen.config.dispatch_timeout.0));
        let preemption = self.preemption();
        let wakes =
            [report_at, round, give_up_at].into_iter().chain(preemption.as_ref().map(|it| after(it.since, ROUND)));
        let wake =
            wakes.chain(candidates.iter().filter_map(|worker| seen.lost_at(worker))).filter(|wake| *wake > now).min();

        // A copy that waits for room keeps its place in that worker's queue, for however long.
        let gives_up = count(Prospect::Never) == candidates.len() || (count(Prospect::Later) == 0 && give_up_at <= now);
        let unlisted =
            original.status.nominated_cluster_names.iter().filter(|name| !candidates.contains(&name.as_str()));
        let unlisted = unlisted.filter(|_| self.dispatcher() == Dispatcher::Outside).map(|name| WorkerReason {
            cluster: name.clone(),
            prospect: Prospect::Never,
            message: "The dispatcher names it, but it is not one of this job's workers".into(),
        });
        let workers =
            if gives_up || report_at <= now { reasons.into_iter().chain(unlisted).collect() } else { Vec::new() };
        let answers: Vec<_> =
            workers.iter().map(|it| format!("{}: {}", it.cluster, it.message.trim_end_matches('.'))).collect();
        let message = |lead: String| [vec![lead], answers].concat().join(". ");
        next.set_dispatch(Dispatch { workers, preemption, refusal: None }, now);
        if gives_up {
            seen.answer(next, CheckState::Retry, &message("No worker takes it".into()), Some(seen.backoff(original)));
            return None;
        }
        let lead = match nominated.is_empty() {
            true if self.dispatcher() == Dispatcher::Outside => "It waits for its dispatcher to name a worker".into(),
            true => "No worker is connected".into(),
            false => format!("It is offered to {}", nominated.join(", ")),
        };
        seen.answer(next, CheckState::Pending, &message(lead), None);
        if self.dispatcher() != Dispatcher::Outside {
            next.status.nominated_cluster_names = nominated.into_iter().map(str::to_owned).collect();
        }
        wake
    }
}

/// Nothing until the worker has looked at it. Only Berth says as data whether it could ever fit.
fn why_waiting(copy: &Workload) -> Option<(Prospect, String)> {
    use PendingReason as Why;
    if copy.holds_quota() {
        return Some((Prospect::Later, "It has quota, and waits for its admission checks".into()));
    }
    let conditions = &copy.status.conditions;
    let prospect = match copy.pending_reason() {
        Some(why) if why.never_fits() => Prospect::Never,
        Some(
            Why::NoLocalQueue { .. }
            | Why::NoClusterQueue { .. }
            | Why::NamespaceNotSelected { .. }
            | Why::Invalid { .. }
            | Why::DevicesNotCharged { .. }
            | Why::RunTimeTooLong { .. },
        ) => Prospect::Never,
        Some(
            Why::LocalQueueStopped { .. }
            | Why::ClusterQueueInactive { .. }
            | Why::BudgetSpent { .. }
            | Why::Refused { .. },
        ) => Prospect::Unknown,
        Some(_) => Prospect::Later,
        None if copy.nomination().is_some() || conditions.is_true(condition::BLOCKED_ON_PREEMPTION_GATES) => {
            Prospect::Later
        }
        None => Prospect::Unknown,
    };
    Some((prospect, conditions.if_false(condition::QUOTA_RESERVED)?.message.clone()))
}

pub(super) fn why_not_offered(failure: &Failure) -> (Prospect, String) {
    match &failure.error {
        ApiError::Refused { code: 409, .. } => (Prospect::Never, "It has another job of this name".into()),
        error if failure.is_refusal() => (Prospect::Never, format!("It refuses the job: {error}")),
        error => (Prospect::Unknown, format!("The job could not be sent: {error}")),
    }
}
