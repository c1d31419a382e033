//! The writes that make one worker's copies of a job what the manager's Workloads say.

use std::sync::Arc;

use berth_api::{
    Key, Meta, after, kinds,
    kueue::{GatePosition, PodSet, Workload, names::MULTIKUEUE},
};
use berth_runtime::Change;
use berth_workload::{may_run, prebuilt_name};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    copy::Route,
    edits::edited,
    job::{Copies, Job, JobObject, Task, is_copy_of, is_of, remaining},
};

/// How long after a refusal, and after any other failure, a copy is sent again.
const AFTER_REFUSAL: SignedDuration = SignedDuration::from_secs(30);
const AFTER_FAILURE: SignedDuration = SignedDuration::from_secs(2);

#[derive(Debug, PartialEq)]
pub(crate) enum Step<'a> {
    /// Creates the Workload's copy, if the worker takes these objects in a dry run. One that would not run the job
    /// must not win it, or preempt for it.
    Offer {
        original: &'a Workload,
        objects: Vec<Value>,
    },
    EditWorkload(Change),
    DeleteWorkload(&'a Meta),
    CreateObject(Key, Value),
    EditObject(&'a Meta, Change),
    DeleteObject(&'a Meta),
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Plan<'a> {
    /// None depends on another.
    pub(crate) steps: Vec<Step<'a>>,
    pub(crate) wake: Option<Timestamp>,
}

pub(crate) fn plan<'a>(job: &'a Job, copies: &'a Copies, route: Route, now: Timestamp) -> Plan<'a> {
    // The copies are the only record of its end until the manager has taken that.
    if job.workloads.iter().any(|original| copies.result(job, original, route.worker).is_some()) {
        return Plan::default();
    }
    let planner =
        Planner { job, copies, route, is_here: job.workloads.iter().any(|it| it.worker() == Some(route.worker)), now };
    let mut steps = planner.deletions();
    steps.extend(job.workloads.iter().filter_map(|original| planner.workload(original)));
    steps.extend(planner.objects());

    let delay = |is_refusal| if is_refusal { AFTER_REFUSAL } else { AFTER_FAILURE };
    let retry = copies.failure.as_ref().map(|it| after(it.at, delay(it.is_refusal()))).filter(|retry| now < *retry);
    let postponed =
        steps.extract_if(.., |step| retry.is_some() && matches!(step, Step::Offer { .. } | Step::CreateObject(..)));
    Plan { wake: retry.filter(|_| postponed.count() > 0), steps }
}

struct Planner<'a, 'r> {
    job: &'a Job<'a>,
    copies: &'a Copies,
    route: Route<'r>,
    /// Whether this is the worker that the job was sent to.
    is_here: bool,
    now: Timestamp,
}

impl<'a> Planner<'a, '_> {
    fn deletions(&self) -> Vec<Step<'a>> {
        let Self { job, copies, .. } = self;
        let is_wanted = |copy: &Meta| self.is_here && job.objects.iter().any(|it| is_copy_of(copy, &it.metadata));
        let objects = copies.objects.iter().map(|it| &it.metadata).filter(|it| !it.is_deleting() && !is_wanted(it));
        // Kueue stops a job whose Workload is gone, so a replaced slice stays until the job names the next.
        let is_named = |copy: &Meta| {
            copies.objects.iter().any(|it| is_wanted(&it.metadata) && prebuilt_name(&it.metadata) == Some(&copy.name))
        };
        let stays = |it: &Workload| self.keeps(it) || (it.is_finished() && it.is_slice() && is_named(&it.metadata));
        let workloads = copies.workloads.iter().filter(|it| !it.metadata.is_deleting() && !stays(it));
        objects.map(Step::DeleteObject).chain(workloads.map(|it| Step::DeleteWorkload(&it.metadata))).collect()
    }

    fn keeps(&self, copy: &Workload) -> bool {
        let Self { job, copies, route, .. } = self;
        job.workloads.iter().filter(|it| is_copy_of(&copy.metadata, &it.metadata)).any(|original| {
            match Task::of(original, route.worker) {
                Task::Nothing => false,
                Task::Queue => copies.offer(job, original).is_some(),
                Task::Run => true,
                // Only a job's controller gives the quota of an evicted Workload back.
                Task::Stop => !copies.objects.is_empty() && !copy.metadata.owner_references.is_empty(),
            }
        })
    }

    fn workload(&self, original: &'a Workload) -> Option<Step<'a>> {
        let task = Task::of(original, self.route.worker);
        let Some(copy) = self.copies.workload(original) else {
            return (task == Task::Queue).then(|| self.offer(original))?;
        };
        let change = match task {
            _ if !self.keeps(copy) || copy.is_finished() || copy.metadata.is_deleting() => None,
            // Unlike a deletion, this leaves the copy to tell when the pods have stopped, or that the job ended first.
            Task::Stop => copy.spec.active.then(|| Change::merge(&copy.metadata, json!({"spec": {"active": false}}))),
            Task::Queue => follow_spec(original, copy).or_else(|| self.set_gate(original, copy)),
            Task::Run | Task::Nothing => follow_spec(original, copy),
        };
        change.map(Step::EditWorkload)
    }

    /// It waits for what is left of an earlier admission to go.
    fn offer(&self, original: &'a Workload) -> Option<Step<'a>> {
        let Self { job, copies, route, is_here, .. } = self;
        let kind = job.kind.filter(|_| *is_here || (copies.objects.is_empty() && !job.objects.is_empty()))?;
        let mut sent = original.clone();
        sent.spec.pod_sets = remaining(original);
        let objects =
            job.objects.iter().filter(|it| !is_here && !job.has_ended(it)).map(|it| route.object(kind, it, &sent));
        Some(Step::Offer { original, objects: objects.collect() })
    }

    fn set_gate(&self, original: &Workload, copy: &Workload) -> Option<Change> {
        let turn = original.dispatch().and_then(|dispatch| dispatch.preemption);
        let is_open = turn.is_some_and(|turn| turn.cluster == self.route.worker);
        let position = if is_open { GatePosition::Open } else { GatePosition::Closed };
        let gate = json!({"name": MULTIKUEUE, "position": position, "lastTransitionTime": format!("{:.0}", self.now)});
        (is_open != copy.is_gate_open(MULTIKUEUE))
            .then(|| Change::merge(&copy.metadata, json!({"status": {"preemptionGates": [gate]}})).to_status())
    }

    fn objects(&self) -> Vec<Step<'a>> {
        let Self { job, copies, route, .. } = *self;
        let running = job.workloads.iter().rev().filter(|it| Task::of(it, route.worker) == Task::Run);
        let mut running = running.filter_map(|it| Some((it, copies.workload(it).filter(|it| may_run(it))?)));
        let Some((kind, (current, its_copy))) = job.kind.zip(running.next()) else { return Vec::new() };
        let is_new = its_copy.metadata.owner_references.is_empty();
        // A job grows only once the worker has admitted the larger slice.
        let may_edit = job.workloads.iter().all(|it| it.base_key().is_none() || it.worker().is_some());
        let step = |original: &'a Arc<JobObject>| {
            match copies.objects.iter().find(|copy| copy.metadata.name == original.metadata.name) {
                Some(copy)
                    if may_edit && is_copy_of(&copy.metadata, &original.metadata) && !copy.metadata.is_deleting() =>
                {
                    let [before, after] = edited(&kind.kind, original, copy, current)?;
                    Some(Step::EditObject(&original.metadata, Change::edit(&copy.metadata, &before, &after)?))
                }
                Some(_) => None,
                // A group's pods may be replaced. Any other job that has been here and is gone has lost its Workload too.
                None => ((is_new || job.is(&kinds::POD)) && !job.has_ended(original))
                    .then(|| Step::CreateObject(original.metadata.key(), route.object(kind, original, its_copy))),
            }
        };
        job.objects.iter().filter(|object| is_of(current, object)).filter_map(step).collect()
    }
}

/// While the original holds quota, only its priority can change, and its counts fall.
fn follow_spec(original: &Workload, copy: &Workload) -> Option<Change> {
    let mut spec = copy.spec.clone();
    (spec.priority, spec.priority_class_ref) = (original.spec.priority, original.spec.priority_class_ref.clone());
    for (own, theirs) in original.spec.pod_sets.iter().zip(&mut spec.pod_sets).filter(|_| original.is_slice()) {
        *theirs = PodSet { count: theirs.count.min(own.count), ..theirs.clone() };
    }
    (spec != copy.spec).then(|| Change::edit(&copy.metadata, &json!({"spec": copy.spec}), &json!({"spec": spec})))?
}
