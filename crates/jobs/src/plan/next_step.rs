//! The next step for a job and its Workload.

use std::collections::HashMap;

use berth_api::{
    GoDuration, Labels, Meta,
    kueue::{
        PodSet, PriorityClassRef, Workload,
        names::{annotation, reason},
    },
};
use berth_workload::{InjectError, Lifecycle, LivePods, PodSetInfo, Request, Step as WorkloadStep, StopReason};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::mismatch::mismatch;
use crate::job::{Job, Role, State};

pub(crate) struct Observed<'a> {
    pub(crate) job: &'a Job,
    pub(crate) request: &'a Request,
    pub(crate) workload: Option<&'a Workload>,
    /// What the Workload's admission gives each pod set.
    pub(crate) infos: Result<Vec<PodSetInfo>, InjectError>,
    /// Whether the job still carries them, if it runs.
    pub(crate) has_infos: bool,
    /// Whether the kind lets no edit change its pods.
    pub(crate) is_immutable: bool,
    pub(crate) pods: LivePods,
    /// How many pods of each pod set have started and not stopped.
    pub(crate) in_use: HashMap<&'a str, usize>,
    pub(crate) gate: GateState,
    pub(crate) keep_deactivated: Option<GoDuration>,
}

/// What the gate has found among the job's pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum GateState {
    #[default]
    Nothing,
    /// A pod stays gated because it contradicts the pod set infos.
    Conflict,
    /// The job's controller has had its time to stop, so only the pods count, and not the job's status.
    Overdue,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    Start(Vec<PodSetInfo>),
    Stop {
        original: Vec<PodSet>,
        why: String,
    },
    DeleteJob,
    /// The same for every kind of job.
    Workload(WorkloadStep),
}

impl From<WorkloadStep> for Step {
    fn from(step: WorkloadStep) -> Self {
        Self::Workload(step)
    }
}

pub(crate) fn plan(seen: &Observed, now: Timestamp) -> Step {
    let Some(workload) = seen.workload else { return without_workload(seen) };
    let (job, request, stop_reason) = (seen.job, seen.request, StopReason::of(workload));
    let lifecycle = Lifecycle { workload, pods: seen.blocking_pods(), now };

    if let Some(reason @ (StopReason::Finished | StopReason::Deleted)) = stop_reason {
        return seen.stop(reason.message()).unwrap_or_else(|| lifecycle.remove_finalizer().into());
    }
    if let Some(ending) = &job.ending {
        return lifecycle.finish(if ending.succeeded { "Succeeded" } else { "Failed" }, &ending.message).into();
    }
    if request.prebuilt && workload.metadata.owner_references.is_empty() {
        return lifecycle.adopt(request).into();
    }
    if let Some((eviction, release)) = workload.eviction().zip(lifecycle.release()) {
        let unready = lifecycle.report_ready(false, true).filter(|_| !job.ready && !seen.pods.have_stopped());
        return seen.stop(&eviction.message).unwrap_or_else(|| unready.unwrap_or(release).into());
    }
    if stop_reason.is_some()
        && let Some(stop) = seen.stop(StopReason::NotAdmitted.message())
    {
        return stop;
    }
    if let Some(step) = follow_job(seen, lifecycle) {
        return step;
    }

    if stop_reason.is_some() {
        return expire(seen, workload, now);
    }
    if job.state != State::Running {
        return start(seen, Lifecycle { pods: seen.pods, ..lifecycle });
    }
    if let Some(step) = lifecycle.report_ready(job.ready, true) {
        return step.into();
    }
    match &seen.infos {
        Ok(infos)
            if seen.gate == GateState::Conflict
                && let Err(cause) = check_injection(job, infos) =>
        {
            lifecycle.delete(format!("The job no longer matches its flavors: {cause}")).into()
        }
        Ok(infos) if !seen.has_infos => Step::Start(infos.clone()),
        _ => WorkloadStep::Wait(None).into(),
    }
}

impl Observed<'_> {
    /// The step that suspends and restores the job, unless that is done.
    fn stop(&self, why: &str) -> Option<Step> {
        if self.job.state == State::Suspended || self.job.ending.is_some() {
            return None;
        }
        let stored = self.workload.iter().flat_map(|workload| &workload.spec.pod_sets);
        let original = |own: PodSet| stored.clone().find(|stored| stored.name == own.name).cloned().unwrap_or(own);
        Some(Step::Stop { original: self.job.pod_sets().into_iter().map(original).collect(), why: why.to_owned() })
    }

    /// The pods that the quota must be kept for. A controller that is still stopping its job is waited for too, since
    /// it may not take a new start meanwhile.
    fn blocking_pods(&self) -> LivePods {
        let is_active = self.job.active && self.job.ending.is_none() && self.gate != GateState::Overdue;
        match self.pods {
            _ if !self.workload.is_none_or(Workload::holds_quota) => LivePods::None,
            LivePods::None if is_active => LivePods::Some,
            pods => pods,
        }
    }
}

fn without_workload(seen: &Observed) -> Step {
    let pods = seen.blocking_pods();
    match seen.stop("It has no Workload") {
        _ if seen.job.ending.is_some() => WorkloadStep::Wait(None).into(),
        Some(stop) => stop,
        None if pods.have_stopped() => seen.request.create().into(),
        None => WorkloadStep::Wait(pods.deadline()).into(),
    }
}

/// Brings the Workload into line with a job that was edited, or that needs fewer pods than it did.
fn follow_job(seen: &Observed, lifecycle: Lifecycle) -> Option<Step> {
    let (job, request, workload) = (seen.job, seen.request, lifecycle.workload);
    if request.metadata.annotations.contains_key(annotation::SLICE_NAME) && !workload.is_slice() {
        return Some(lifecycle.patch(json!({"metadata": {"annotations": first_slice(&workload.metadata)}})).into());
    }
    // Such a job can differ only from a Workload that Kueue made, which leaves some things out. It runs on under that.
    let is_fixed = seen.is_immutable && job.state == State::Running;
    if (request.prebuilt || (workload.holds_quota() && !is_fixed))
        && let Some(what) = mismatch(job, request, workload)
    {
        let why = format!("The job no longer matches its Workload: {what}");
        return Some(if request.prebuilt {
            seen.stop(&why).unwrap_or_else(|| lifecycle.finish(reason::OUT_OF_SYNC, &why).into())
        } else {
            lifecycle.delete(why).into()
        });
    }
    let in_use =
        |stored: &PodSet| seen.in_use.get(stored.name.as_str()).map_or(0, |&n| n.try_into().unwrap_or(i32::MAX));
    // A job that was admitted in part is smaller than its Workload, and that alone frees nothing.
    let freed = job.roles.iter().zip(&workload.spec.pod_sets).map(|(role, stored)| {
        if role.needed < role.pod_set.count { stored.count - role.needed.max(in_use(stored)) } else { 0 }
    });
    // A copy on a worker gets its larger slice first, and its size along with that slice's name.
    let awaits_size = request.prebuilt && request.metadata.name != workload.metadata.name;
    let smaller = || shrink(job, workload, in_use).filter(|_| !awaits_size);
    let update = follow_edits(request, lifecycle).or_else(|| Some(lifecycle.patch(smaller()?)));
    update.or_else(|| lifecycle.reclaim(freed)).map(Step::Workload)
}

/// The annotations that make a Workload the first of its job's slices.
pub(crate) fn first_slice(workload: &Meta) -> Labels {
    [(annotation::ELASTIC_JOB.into(), "true".into()), (annotation::SLICE_NAME.into(), workload.name.clone())].into()
}

pub(crate) fn follow_edits(request: &Request, lifecycle: Lifecycle) -> Option<WorkloadStep> {
    // Only a new label moves the priority. Otherwise it is the administrator's to edit on the Workload.
    let update = || lifecycle.update(request, PriorityClassRef::is_workload_class).filter(|_| !request.prebuilt);
    lifecycle.hold(request).or_else(update)
}

/// Lowers the counts of a running job that was scaled down, as its pods stop.
fn shrink(job: &Job, workload: &Workload, in_use: impl Fn(&PodSet) -> i32) -> Option<Value> {
    let smaller = |(role, stored): (&Role, &PodSet)| {
        let least = role.needed.max(in_use(stored)).saturating_add(workload.reclaimable(&stored.name));
        let count = if stored.min_count.is_some() { stored.count } else { role.pod_set.count.max(least) };
        PodSet { count: count.min(stored.count), ..stored.clone() }
    };
    let stored = &workload.spec.pod_sets;
    let pod_sets: Vec<_> = job.roles.iter().zip(stored).map(smaller).collect();
    let is_smaller = pod_sets.iter().zip(stored).any(|(now, stored)| now.count < stored.count);
    (workload.holds_quota() && is_smaller && pod_sets.len() == stored.len())
        .then(|| json!({"spec": {"podSets": pod_sets}}))
}

/// Whether the job's templates can take the pod set infos.
fn check_injection(job: &Job, infos: &[PodSetInfo]) -> Result<(), InjectError> {
    job.roles.iter().zip(infos).try_for_each(|(role, info)| info.inject(&mut role.pod_set.template.to_value()))
}

fn start(seen: &Observed, lifecycle: Lifecycle) -> Step {
    match seen.infos.clone().and_then(|infos| check_injection(seen.job, &infos).map(|()| infos)) {
        Ok(infos) => Step::Start(infos),
        Err(cause) => lifecycle.finish("FailedToStart", &format!("The job cannot start: {cause}")).into(),
    }
}

/// Deletes a job that the queue itself deactivated, once it has been kept for long enough.
fn expire(seen: &Observed, workload: &Workload, now: Timestamp) -> Step {
    match retention_end(workload, seen.keep_deactivated) {
        Some(due) if due <= now => Step::DeleteJob,
        due => WorkloadStep::Wait(due).into(),
    }
}

pub(crate) fn retention_end(workload: &Workload, keep: Option<GoDuration>) -> Option<Timestamp> {
    workload.deactivation_by_queue()?.since().checked_add(keep?.0).ok()
}
