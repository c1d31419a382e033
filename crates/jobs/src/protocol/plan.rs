//! The next step for a job and its Workload.

use std::collections::HashMap;

use berth_api::{
    Condition, GoDuration,
    kueue::{
        PodSet, ReclaimablePods, Workload,
        names::{RESOURCE_IN_USE, annotation, condition, label, reason},
    },
};
use berth_runtime::{Event, LivePods, Priority};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Grant, Job, Request, Role, State, equivalence::mismatch, same_footprint, template};

pub(crate) struct Observed<'a> {
    pub(crate) job: &'a Job,
    pub(crate) request: &'a Request,
    pub(crate) workload: Option<&'a Workload>,
    /// What the Workload's admission gives each pod set.
    pub(crate) grants: Result<Vec<Grant>, String>,
    /// Whether the job still carries them, if it runs.
    pub(crate) has_grants: bool,
    /// Whether the kind lets no edit change its pods.
    pub(crate) is_immutable: bool,
    pub(crate) pods: LivePods,
    /// How many pods of each pod set have started and not stopped.
    pub(crate) in_use: HashMap<&'a str, usize>,
    pub(crate) at_gate: AtGate,
    pub(crate) keep_deactivated: Option<GoDuration>,
}

/// What the gate has found among the job's pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum AtGate {
    #[default]
    Nothing,
    /// A pod stays gated because it contradicts the grants.
    Conflict,
    /// The job's controller has had its time to stop, so only the pods count, and not the job's status.
    Overdue,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    Start(Vec<Grant>),
    Stop {
        original: Vec<PodSet>,
        why: String,
    },
    DeleteJob,
    /// The same for every kind of job.
    Workload(WorkloadStep),
}

#[derive(Debug, PartialEq)]
pub(crate) enum WorkloadStep {
    /// Nothing to do until something changes, or until this time.
    Rest(Option<Timestamp>),
    /// Nothing can be done, and the user is told why.
    Blocked(Event),
    Create,
    /// A merge patch.
    Update(Value),
    Status(Box<Workload>, Priority),
    Reclaim(Vec<ReclaimablePods>),
    DropFinalizer,
    Delete {
        why: String,
    },
}

impl From<WorkloadStep> for Step {
    fn from(step: WorkloadStep) -> Self {
        Self::Workload(step)
    }
}

pub(crate) fn plan(seen: &Observed, now: Timestamp) -> Step {
    let Some(workload) = seen.workload else { return without_workload(seen) };
    let (job, request) = (seen.job, seen.request);

    if workload.is_finished() || workload.metadata.is_deleting() {
        let gone = if workload.is_finished() { "has finished" } else { "is being deleted" };
        return seen.halt(&format!("Its Workload {gone}")).unwrap_or_else(|| drop_finalizer(workload).into());
    }
    if let Some(ending) = &job.ending {
        let reason = if ending.succeeded { "Succeeded" } else { "Failed" };
        return seen.await_pods().unwrap_or_else(|| finish(workload, reason, &ending.message, now).into());
    }
    if request.prebuilt && workload.metadata.owner_references.is_empty() {
        return adopt(request, workload).into();
    }
    if let Some(eviction) = workload.eviction().filter(|_| workload.holds_quota()) {
        let release = || status(workload, Priority::Urgent, |workload| workload.release(now)).into();
        let unready = || pods_ready(workload, false, now).filter(|_| !job.ready && !seen.pods.have_stopped());
        let stop = seen.stop(&eviction.message).or_else(|| unready().map(Step::Workload));
        return stop.or_else(|| seen.await_pods()).unwrap_or_else(release);
    }
    if !workload.is_admitted()
        && let Some(stop) = seen.stop("Its Workload is not admitted")
    {
        return stop;
    }
    if let Some(step) = follow_job(seen, workload, now) {
        return step;
    }

    if !workload.is_admitted() {
        return expire(seen, workload, now);
    }
    if job.state != State::Running {
        return start(seen, workload, now);
    }
    if let Some(step) = pods_ready(workload, job.ready, now) {
        return step.into();
    }
    if let Some(cause) =
        seen.grants.as_ref().ok().filter(|_| seen.at_gate == AtGate::Conflict).and_then(|it| conflict(job, it))
    {
        return WorkloadStep::Delete { why: format!("The job no longer matches its flavors: {cause}") }.into();
    }
    match &seen.grants {
        Ok(grants) if !seen.has_grants => Step::Start(grants.clone()),
        _ => WorkloadStep::Rest(None).into(),
    }
}

/// The queue puts the condition on a Workload only while it waits for pods to be ready.
pub(crate) fn pods_ready(workload: &Workload, ready: bool, now: Timestamp) -> Option<WorkloadStep> {
    let conditions = &workload.status.conditions;
    let is_news = conditions.get(condition::PODS_READY).is_some() && ready != conditions.is_true(condition::PODS_READY);
    is_news.then(|| status(workload, Priority::Routine, |workload| workload.set_pods_ready(ready, now)))
}

/// Winds up a Workload whose job is gone. The job's pods can outlive it, and the quota stays held until they stop.
pub(crate) fn retire(workload: &Workload, pods: LivePods, now: Timestamp) -> WorkloadStep {
    if workload.holds_quota() && !pods.have_stopped() {
        WorkloadStep::Rest(pods.deadline())
    } else if workload.is_finished() || workload.metadata.is_deleting() {
        drop_finalizer(workload)
    } else {
        finish(workload, reason::OWNER_NOT_FOUND, "The job no longer exists", now)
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

    /// A controller that is still stopping its job is waited for too, since it may not take a new start meanwhile.
    fn await_pods(&self) -> Option<Step> {
        let active = self.job.active
            && self.job.ending.is_none()
            && self.pods != LivePods::Lost
            && self.at_gate != AtGate::Overdue;
        let holding = self.workload.is_none_or(Workload::holds_quota);
        (holding && (active || !self.pods.have_stopped())).then(|| WorkloadStep::Rest(self.pods.deadline()).into())
    }

    /// The next step until the job is stopped and its pods are gone.
    fn halt(&self, why: &str) -> Option<Step> {
        self.stop(why).or_else(|| self.await_pods())
    }
}

fn without_workload(seen: &Observed) -> Step {
    if seen.job.ending.is_some() {
        return WorkloadStep::Rest(None).into();
    }
    let blocked = |note: String| WorkloadStep::Blocked(Event::warning("ErrWorkloadCompose", note));
    seen.halt("It has no Workload").unwrap_or_else(|| {
        Step::Workload(match &seen.request.obstacle {
            _ if seen.request.prebuilt => blocked(format!("Workload {} does not exist", seen.request.metadata.name)),
            Some(obstacle) => blocked(obstacle.clone()),
            None => WorkloadStep::Create,
        })
    })
}

fn adopt(request: &Request, workload: &Workload) -> WorkloadStep {
    let mut finalizers = workload.metadata.finalizers.clone();
    finalizers
        .extend(request.metadata.finalizers.iter().filter(|ours| !workload.metadata.has_finalizer(ours)).cloned());
    WorkloadStep::Update(json!({"metadata": {
        "ownerReferences": request.metadata.owner_references,
        "labels": {label::JOB_UID: request.metadata.label(label::JOB_UID)},
        "finalizers": finalizers,
    }}))
}

/// Brings the Workload into line with a job that was edited, or that needs fewer pods than it did.
fn follow_job(seen: &Observed, workload: &Workload, now: Timestamp) -> Option<Step> {
    let (job, request) = (seen.job, seen.request);
    // Such a job can differ only from a Workload that Kueue made, which leaves some things out. It runs on under that.
    let is_settled = seen.is_immutable && job.state == State::Running;
    if (request.prebuilt || (workload.holds_quota() && !is_settled))
        && let Some(what) = mismatch(job, request, workload)
    {
        let why = format!("The job no longer matches its Workload: {what}");
        return Some(if request.prebuilt {
            seen.halt(&why).unwrap_or_else(|| finish(workload, "OutOfSync", &why, now).into())
        } else {
            WorkloadStep::Delete { why }.into()
        });
    }
    let in_use =
        |stored: &PodSet| seen.in_use.get(stored.name.as_str()).map_or(0, |&n| n.try_into().unwrap_or(i32::MAX));
    // A job that was admitted in part is smaller than its Workload, and that alone frees nothing.
    let freed = job.roles.iter().zip(&workload.spec.pod_sets).map(|(role, stored)| {
        if role.needed < role.pod_set.count { stored.count - role.needed.max(in_use(stored)) } else { 0 }
    });
    let update = edits(request, workload).or_else(|| shrink(job, workload, in_use));
    update.map(WorkloadStep::Update).or_else(|| reclaim(workload, freed)).map(Step::Workload)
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

pub(crate) fn edits(request: &Request, workload: &Workload) -> Option<Value> {
    let (wanted, stored) = (&request.spec, &workload.spec);
    // A job may lift only a hold of its own, and not an administrator's or the queue's.
    let is_own = workload.metadata.annotations.contains_key(annotation::HOLD);
    if (!wanted.active && stored.active) || (wanted.active && is_own) {
        let mark = json!({annotation::HOLD: request.metadata.annotation(annotation::HOLD)});
        return Some(json!({"metadata": {"annotations": mark}, "spec": {"active": wanted.active}}));
    }
    if request.prebuilt {
        return None;
    }
    let mut patch = Value::Null;
    if !workload.holds_quota() {
        if wanted.pod_sets != stored.pod_sets {
            patch["spec"]["podSets"] = json!(wanted.pod_sets);
            // What pods of the old templates requested says nothing of the new ones.
            let mut pairs = wanted.pod_sets.iter().zip(&stored.pod_sets);
            if workload.metadata.annotations.contains_key(annotation::POD_REQUESTS)
                && pairs.any(|(new, old)| !same_footprint(&new.template, &old.template))
            {
                patch["metadata"]["annotations"][annotation::POD_REQUESTS] = Value::Null;
            }
        }
        if wanted.queue_name != stored.queue_name {
            patch["spec"]["queueName"] = json!(Some(&wanted.queue_name).filter(|name| !name.is_empty()));
        }
        if wanted.maximum_execution_time_seconds != stored.maximum_execution_time_seconds {
            patch["spec"]["maximumExecutionTimeSeconds"] = json!(wanted.maximum_execution_time_seconds);
        }
    }
    let gates = request.metadata.annotation(annotation::ADMISSION_GATED_BY);
    if gates != workload.metadata.annotation(annotation::ADMISSION_GATED_BY) {
        patch["metadata"]["annotations"][annotation::ADMISSION_GATED_BY] = json!(gates);
    }
    // Only a new label moves the priority. Otherwise it is the administrator's to edit on the Workload.
    let from_label = wanted.priority_class_ref.as_ref().filter(|class| class.is_workload_class());
    if from_label.is_some() && wanted.priority_class_ref != stored.priority_class_ref {
        patch["spec"]["priorityClassRef"] = json!(from_label);
        patch["spec"]["priority"] = json!(wanted.priority);
    }
    (!patch.is_null()).then_some(patch)
}

/// `freed` is how many pods of each pod set will not run again.
pub(crate) fn reclaim(workload: &Workload, freed: impl Iterator<Item = i32>) -> Option<WorkloadStep> {
    let counts = workload.spec.pod_sets.iter().zip(freed).map(|(stored, freed)| {
        let floor = if workload.holds_quota() { workload.reclaimable(&stored.name) } else { 0 };
        ReclaimablePods { name: stored.name.clone(), count: freed.max(floor) }
    });
    let counts: Vec<_> = counts.collect();
    let changed = counts.iter().any(|pods| pods.count != workload.reclaimable(&pods.name));
    changed.then(|| WorkloadStep::Reclaim(counts.into_iter().filter(|pods| pods.count > 0).collect()))
}

/// Why the job's templates cannot take the grants.
fn conflict(job: &Job, grants: &[Grant]) -> Option<String> {
    let mut pairs = job.roles.iter().zip(grants);
    pairs.find_map(|(role, grant)| template::inject(&mut role.pod_set.template.to_value(), &grant.update).err())
}

fn start(seen: &Observed, workload: &Workload, now: Timestamp) -> Step {
    match seen.grants.clone().and_then(|grants| conflict(seen.job, &grants).map_or(Ok(grants), Err)) {
        Ok(grants) => Step::Start(grants),
        Err(cause) => finish(workload, "FailedToStart", &format!("The job cannot start: {cause}"), now).into(),
    }
}

/// Deletes a job that the queue itself deactivated, once it has been kept for long enough.
fn expire(seen: &Observed, workload: &Workload, now: Timestamp) -> Step {
    match retention_end(workload, seen.keep_deactivated) {
        Some(due) if due <= now => Step::DeleteJob,
        due => WorkloadStep::Rest(due).into(),
    }
}

pub(crate) fn retention_end(workload: &Workload, keep: Option<GoDuration>) -> Option<Timestamp> {
    let by_queue = |eviction: &&Condition| !workload.spec.active && eviction.reason.starts_with("DeactivatedDueTo");
    workload.eviction().filter(by_queue)?.since().checked_add(keep?.0).ok()
}

pub(crate) fn drop_finalizer(workload: &Workload) -> WorkloadStep {
    if workload.metadata.has_finalizer(RESOURCE_IN_USE) {
        WorkloadStep::DropFinalizer
    } else {
        WorkloadStep::Rest(None)
    }
}

pub(crate) fn finish(workload: &Workload, reason: &str, message: &str, now: Timestamp) -> WorkloadStep {
    status(workload, Priority::Urgent, |workload| workload.finish(reason, message, now))
}

pub(crate) fn status(workload: &Workload, priority: Priority, change: impl FnOnce(&mut Workload)) -> WorkloadStep {
    let mut changed = workload.clone();
    change(&mut changed);
    WorkloadStep::Status(Box::new(changed), priority)
}
