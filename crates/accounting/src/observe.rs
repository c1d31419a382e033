//! Brings an entry up to date with its Workload. Seeing the same version again changes nothing.

use berth_api::{
    Condition,
    kueue::{
        PodSetAssignment, Workload,
        names::{RESOURCE_IN_USE, condition, reason},
    },
    pod::names::IS_GROUP_WORKLOAD,
    usage::{Charge, Entry, Outcome, Run},
};

const MAX_MESSAGE: usize = 200;

/// What a new entry needs that its Workload does not say.
pub(crate) trait Site {
    /// The one that its LocalQueue leads to.
    fn cluster_queue_of(&self, workload: &Workload) -> Option<String>;

    fn removes_finalizers(&self) -> bool;
}

pub(crate) fn second(condition: &Condition) -> i64 {
    condition.since().as_second()
}

pub(crate) fn deleted_at(workload: &Workload) -> Option<i64> {
    workload.metadata.deletion_timestamp.as_ref().map(|time| time.0.as_second())
}

/// When it became certain that it will hold no more quota.
pub(crate) fn over_at(workload: &Workload) -> Option<i64> {
    let finished = workload.status.conditions.if_true(condition::FINISHED).map(second);
    finished.or(deleted_at(workload).filter(|_| !workload.holds_quota()))
}

pub(crate) fn new_entry(workload: &Workload, site: &impl Site) -> Entry {
    let meta = &workload.metadata;
    let (kind, name, job_uid) = match workload.job() {
        Some(job) => (job.kind.as_str(), &job.name, &job.uid),
        None if meta.annotation(IS_GROUP_WORKLOAD).is_some() => ("PodGroup", &meta.name, &meta.uid),
        None => ("Workload", &meta.name, &meta.uid),
    };
    Entry {
        namespace: meta.namespace.clone(),
        workload: meta.name.clone(),
        uid: meta.uid.clone(),
        kind: kind.to_owned(),
        name: name.clone(),
        job_uid: job_uid.clone(),
        user: workload.submitter().unwrap_or_default().to_owned(),
        queue: site.cluster_queue_of(workload).unwrap_or_default(),
        similarity: workload.similarity(),
        created: meta.created().as_second(),
        is_protected: site.removes_finalizers() && meta.has_finalizer(RESOURCE_IN_USE),
        ..Entry::default()
    }
}

pub(crate) fn assignments(workload: &Workload) -> impl Iterator<Item = &PodSetAssignment> {
    workload.reservation().into_iter().flat_map(|admission| &admission.pod_set_assignments)
}

pub(crate) fn start_run(entry: &mut Entry, workload: &Workload, assignment: &PodSetAssignment, pods: i32, start: i64) {
    let (assigned, _) = workload.charged(assignment);
    let charge = |(resource, flavor): (&String, &String)| {
        let amount = assignment.resource_usage.get(resource)?.to_f64() / f64::from(assigned);
        (amount > 0.0).then(|| Charge { flavor: flavor.clone(), resource: resource.clone(), amount })
    };
    if pods > 0 {
        let (queue, pod_set) = (entry.queue.clone(), assignment.name.clone());
        let per_pod = assignment.flavors.iter().filter_map(charge).collect();
        // Most entries have one run, and thousands are kept.
        entry.runs.reserve_exact(1);
        entry.runs.push(Run { queue, pod_set, per_pod, pods, start, stops: Vec::new() });
    }
}

/// Ends the runs of an admission that is over, and starts those of a new one.
pub(crate) fn observe_admission(entry: &mut Entry, workload: &Workload, now: i64) {
    let conditions = &workload.status.conditions;
    let admitted = conditions.if_true(condition::ADMITTED).filter(|_| workload.is_admitted()).map(second);
    let requeued = conditions.get(condition::REQUEUED).map(second);
    if admitted == entry.admitted {
        return;
    }
    if let Some(before) = std::mem::replace(&mut entry.admitted, admitted) {
        let released = conditions.if_false(condition::ADMITTED).map(second).or(requeued.filter(|at| *at > before));
        entry.stop_all(released.or(admitted).unwrap_or(now).min(now));
    }
    let Some((start, admission)) = admitted.zip(workload.reservation()) else { return };
    let start = start.max(entry.created);
    entry.queue.clone_from(&admission.cluster_queue);
    entry.admissions += 1;
    entry.waited_seconds += (start - requeued.unwrap_or(0).max(entry.created)).max(0);
    for assignment in assignments(workload) {
        start_run(entry, workload, assignment, workload.charged(assignment).0, start);
    }
}

pub(crate) fn observe(entry: &mut Entry, workload: &Workload, now: i64) {
    observe_admission(entry, workload, now);
    let over = over_at(workload).map(|at| at.min(now));
    for assignment in assignments(workload) {
        let done = entry.running(&assignment.name) - workload.charged(assignment).1;
        entry.stop(&assignment.name, done, over.unwrap_or(now));
    }

    let evictions = workload.status.scheduling_stats.iter().flat_map(|stats| &stats.evictions);
    entry.evictions = evictions.fold(0, |sum, seen| seen.count.unsigned_abs().saturating_add(sum));
    if let Some(eviction) = workload.eviction() {
        entry.eviction.clone_from(&eviction.reason);
    }
    let (outcome, message) = outcome(workload).unzip();
    let message = message.unwrap_or_default();
    entry.outcome = outcome;
    message[..message.floor_char_boundary(MAX_MESSAGE)].clone_into(&mut entry.message);
    if let Some(at) = over {
        // After an outage, a job is found to be gone long after its deletion.
        let deleted = deleted_at(workload).filter(|_| outcome == Some(Outcome::Deleted));
        entry.stop_all(at);
        entry.end(Outcome::Unknown, deleted.map_or(at, |deleted| deleted.min(at)));
    }
}

/// How it ends, unless it is made active again.
fn outcome(workload: &Workload) -> Option<(Outcome, &str)> {
    let finished = workload.status.conditions.if_true(condition::FINISHED);
    if let Some(finished) = finished.filter(|finished| finished.reason != reason::OWNER_NOT_FOUND) {
        let outcome = match finished.reason.as_str() {
            "Succeeded" => Outcome::Succeeded,
            "Failed" | "FailedToStart" => Outcome::Failed,
            _ => Outcome::Unknown,
        };
        Some((outcome, &finished.message))
    } else if let Some(given_up) = workload.deactivation_by_queue() {
        Some((Outcome::Failed, &given_up.message))
    } else {
        (finished.is_some() || workload.metadata.is_deleting()).then_some((Outcome::Deleted, ""))
    }
}
