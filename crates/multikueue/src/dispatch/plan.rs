//! What is written to a job and its Workloads on the manager.

use berth_api::{Meta, after, kueue::Workload};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{choose::choose, follow::follow, observed::Observed};
use crate::{
    job::{awaits_worker, is_left_to_multikueue},
    status,
};

/// The job's own controller finishes the Workload as soon as the copy's last status is here. That comes by another watch.
const STATUS_GRACE: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug, Default)]
pub(crate) struct Plan<'a> {
    /// For each object, its status as it is and as it should be. These are written first.
    pub(crate) statuses: Vec<(&'a Meta, [Value; 2])>,
    /// Each as it is and as it should be.
    pub(crate) workloads: Vec<(&'a Workload, Workload)>,
    pub(crate) wake: Option<Timestamp>,
}

pub(crate) fn plan<'a>(seen: &Observed<'a>) -> Plan<'a> {
    let (job, mut plan) = (seen.job, Plan::default());
    let mut source = job.worker();
    for original in &job.workloads {
        let mut next = Workload::clone(original);
        // A worker that was lost may come back with the job done, which then need not run again.
        let mut results =
            seen.workers.keys().filter_map(|name| Some((name, seen.copies(name)?.result(job, original, name)?)));
        let wake = match (results.next(), original.worker()) {
            (Some((worker, end)), _) => {
                source = Some(worker);
                let due = Some(after(end.since(), STATUS_GRACE)).filter(|due| seen.now < *due);
                if due.is_none() {
                    next.finish(&end.reason, &end.message, seen.now);
                }
                due
            }
            (None, Some(worker)) => follow(seen, original, worker, &mut next),
            (None, None) if awaits_worker(original) => choose(seen, original, &mut next),
            (None, None) => None,
        };
        plan.wake = plan.wake.into_iter().chain(wake).min();
        if next.status != original.status {
            plan.workloads.push((original, next));
        }
    }
    plan.statuses = statuses(seen, source);
    plan
}

/// `source` is the worker that has the job, or has had it to its end.
fn statuses<'a>(seen: &Observed<'a>, source: Option<&str>) -> Vec<(&'a Meta, [Value; 2])> {
    let (job, copies) = (seen.job, source.and_then(|worker| seen.copies(worker)));
    let is_waiting =
        source.is_none() && job.workloads.iter().all(|it| seen.check_of(it).is_some() && !it.is_admitted());
    let Some(kind) = job.kind.filter(|_| copies.is_some() || is_waiting) else { return Vec::new() };
    let mut changes = Vec::new();
    for original in job.objects.iter().filter(|object| is_left_to_multikueue(kind, object)) {
        let copy = copies.and_then(|copies| copies.object(&original.metadata));
        if let Some(wanted) = status::wanted(&kind.kind, original, copy).filter(|_| copy.is_some() || is_waiting) {
            changes.push((
                &original.metadata,
                [original.status.to_value(), wanted].map(|status| json!({"status": status})),
            ));
        }
    }
    changes
}
