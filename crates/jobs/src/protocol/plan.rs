//! The next step for a job and its Workload.

use berth_api::{
    Condition, GoDuration,
    kueue::{
        PodSet, ReclaimablePods, Workload,
        names::{RESOURCE_IN_USE, annotation, condition, label, reason},
    },
};
use berth_runtime::{Event, LivePods, Priority};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{Grant, Job, Request, State, equivalence::mismatch, template};

/// For how long after an admission a job's controller is taken to be acting on the start, unless it says otherwise.
const START_IN_FLIGHT: SignedDuration = SignedDuration::from_secs(5);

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
    pub(crate) keep_deactivated: Option<GoDuration>,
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
    let Some(workload) = seen.workload else { return without_workload(seen, now) };
    let (job, request) = (seen.job, seen.request);

    if workload.is_finished() || workload.metadata.is_deleting() {
        let gone = if workload.is_finished() { "has finished" } else { "is being deleted" };
        return seen.halt(&format!("Its Workload {gone}"), now).unwrap_or_else(|| drop_finalizer(workload).into());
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
        return seen.halt(&eviction.message, now).unwrap_or_else(release);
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
    if job.ready != workload.status.conditions.is_true(condition::PODS_READY) {
        return status(workload, Priority::Routine, |workload| workload.set_pods_ready(job.ready, now)).into();
    }
    match &seen.grants {
        Ok(grants) if !seen.has_grants => Step::Start(grants.clone()),
        _ => WorkloadStep::Rest(None).into(),
    }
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

    /// The job's status can lag behind its pods, and the pod cache behind the job, so both are asked.
    fn await_pods(&self) -> Option<Step> {
        let active = self.job.active && self.job.ending.is_none() && self.pods != LivePods::Lost;
        let holding = self.workload.is_none_or(Workload::holds_quota);
        (holding && (active || !self.pods.have_stopped())).then(|| WorkloadStep::Rest(self.pods.deadline()).into())
    }

    /// A job that is stopped just after its start may have pods that are yet to appear.
    fn await_controller(&self, now: Timestamp) -> Option<Step> {
        let may_make_pods = !self.job.stop_confirmed && self.job.ending.is_none();
        let workload =
            self.workload.filter(|workload| may_make_pods && workload.is_admitted() && workload.holds_quota())?;
        let until = workload.status.conditions.get(condition::ADMITTED)?.since().checked_add(START_IN_FLIGHT).ok()?;
        (now < until).then(|| WorkloadStep::Rest(Some(until)).into())
    }

    /// The next step until the job is stopped and its pods are gone.
    fn halt(&self, why: &str, now: Timestamp) -> Option<Step> {
        self.stop(why).or_else(|| self.await_pods()).or_else(|| self.await_controller(now))
    }
}

fn without_workload(seen: &Observed, now: Timestamp) -> Step {
    if seen.job.ending.is_some() {
        return WorkloadStep::Rest(None).into();
    }
    let blocked = |note: String| WorkloadStep::Blocked(Event::warning("ErrWorkloadCompose", note));
    seen.halt("It has no Workload", now).unwrap_or_else(|| {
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
            seen.halt(&why, now).unwrap_or_else(|| finish(workload, "OutOfSync", &why, now).into())
        } else {
            WorkloadStep::Delete { why }.into()
        });
    }
    // A job that was admitted in part is smaller than its Workload, and that alone frees nothing.
    let freed = job.roles.iter().zip(&workload.spec.pod_sets);
    let freed =
        freed.map(|(role, stored)| if role.needed < role.pod_set.count { stored.count - role.needed } else { 0 });
    let step = edits(request, workload).map(WorkloadStep::Update).or_else(|| reclaim(workload, freed));
    step.map(Step::Workload)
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

fn start(seen: &Observed, workload: &Workload, now: Timestamp) -> Step {
    let fits = |grants: Vec<Grant>| {
        let mut pairs = seen.job.roles.iter().zip(&grants);
        pairs.try_for_each(|(role, grant)| template::inject(&mut role.pod_set.template.to_value(), &grant.update))?;
        Ok(grants)
    };
    match seen.grants.clone().and_then(fits) {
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
