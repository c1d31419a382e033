//! The next step for a group of pods and its Workload.

use berth_api::{
    GoDuration,
    kueue::{
        PodSet, Workload,
        names::{condition, label, reason},
    },
    pod::names,
};
use berth_runtime::{Event, Priority};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use super::group::{Form, Group, Member};
use crate::{
    gate::Recharge,
    protocol::{
        Grant, Request, WorkloadStep,
        plan::{drop_finalizer, edits, finish, pods_ready, reclaim, retention_end, status},
        same_footprint, template,
    },
};

pub(super) struct Observed<'a> {
    pub(super) group: &'a Group,
    /// It has no pod sets while the group is incomplete.
    pub(super) request: &'a Request,
    pub(super) workload: Option<&'a Workload>,
    pub(super) grants: Result<Vec<Grant>, String>,
    /// False for pods that have no Workload and should get none, whatever marks they carry.
    pub(super) is_queued: bool,
    pub(super) keep_deactivated: Option<GoDuration>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step<'a> {
    /// Lifts each pod's gates. The value is the pod as it should be then.
    Start(Vec<(&'a Member, Value)>),
    /// Deletes pods, and tells those that have not ended why.
    Stop {
        pods: Vec<&'a Member>,
        reason: String,
        why: String,
    },
    DeleteExcess(Vec<&'a Member>),
    DropFinalizers(Vec<&'a Member>),
    /// Lifts the gates and the finalizer of pods that are not ours to hold.
    LetGo(Vec<&'a Member>),
    /// These pods stay gated, and are told why.
    Refuse(Vec<&'a Member>),
    Recharge(Recharge),
    /// Sets the Workload's owners, and marks it as a job's.
    Own(Vec<OwnerReference>),
    /// Sets `WaitingForReplacementPods`.
    AwaitReplacements(Box<Workload>),
    /// Removes the Workload in one go. A deletion that lingered would be taken for a user's, and end the pods.
    Withdraw,
    Workload(WorkloadStep),
}

impl From<WorkloadStep> for Step<'_> {
    fn from(step: WorkloadStep) -> Self {
        Self::Workload(step)
    }
}

pub(super) fn plan<'a>(seen: &Observed<'a>, now: Timestamp) -> Step<'a> {
    let group = seen.group;
    let Some(workload) = seen.workload else { return without_workload(seen) };
    if workload.is_finished() {
        return after_finish(seen, workload);
    }
    if workload.metadata.is_deleting() {
        // The garbage collector deletes a serving group's Workload just as the next pods arrive, and those must stay.
        let is_doomed = |each: &Member| each.is_running() || (!group.serves() && each.owns(workload));
        return stop(
            group,
            |each| is_doomed(each) && !each.meta().is_deleting(),
            "WorkloadDeleted",
            "Its Workload is being deleted",
        )
        .or_else(|| drop_finalizers(group, Member::is_over))
        .or_else(|| await_pods(group))
        .unwrap_or_else(|| drop_finalizer(workload).into());
    }
    let step = own(seen, workload).or_else(|| end(group, workload, now)).or_else(|| tidy(group, workload));
    if let Some(step) = step.or_else(|| note_absences(group, workload, now)) {
        return step;
    }

    if let Some(eviction) = workload.eviction().filter(|_| workload.holds_quota()) {
        return stop(group, Member::is_running, &format!("WorkloadEvictedDueTo{}", eviction.reason), &eviction.message)
            .or_else(|| await_pods(group).map(|wait| pods_ready(workload, false, now).map_or(wait, Step::Workload)))
            .unwrap_or_else(|| status(workload, Priority::Urgent, |workload| workload.release(now)).into());
    }
    let halt = if workload.is_admitted() {
        // A StatefulSet's pods may have gained containers that a template stored by Kueue does not show.
        let has_grown = |each: &Member| each.is_running() && each.is_oversized && group.form != Form::StatefulSet;
        let is_stray =
            |each: &Member| each.is_running() && workload.spec.pod_sets.iter().all(|set| set.name != each.role);
        stop(group, has_grown, "NoMatchingWorkload", "It requests more than its Workload is charged for")
            .or_else(|| stop(group, is_stray, "NoMatchingWorkload", "Its Workload has no pod set for it"))
    } else {
        stop(group, Member::is_running, "NotAdmitted", "Its Workload is not admitted")
    };
    if let Some(step) = halt.or_else(|| follow_pods(seen, workload, now)) {
        return step;
    }
    if workload.is_admitted() {
        return run(seen, workload, now);
    }
    match retention_end(workload, seen.keep_deactivated).filter(|_| !group.serves()) {
        Some(due) if due <= now => WorkloadStep::Delete { why: "It was deactivated, and its retention is over".into() },
        due => WorkloadStep::Rest(group.live().deadline().or(due)),
    }
    .into()
}

fn without_workload<'a>(seen: &Observed<'a>) -> Step<'a> {
    let (group, request) = (seen.group, seen.request);
    if !seen.is_queued {
        return some(group.members.iter().filter(|each| each.is_held() || each.is_waiting()))
            .map_or(rest(), Step::LetGo);
    }
    let blocked = |note: String| WorkloadStep::Blocked(Event::warning("ErrWorkloadCompose", note)).into();
    let step = stop(group, Member::is_running, "NoMatchingWorkload", "It has no Workload");
    step.or_else(|| drop_finalizers(group, Member::is_over)).unwrap_or_else(|| match &request.obstacle {
        _ if !group.members.iter().any(Member::is_waiting) => rest(),
        Some(obstacle) => blocked(obstacle.clone()),
        None if request.prebuilt => blocked(format!("Workload {} does not exist", request.metadata.name)),
        None => await_pods(group).unwrap_or(WorkloadStep::Create.into()),
    })
}

fn after_finish<'a>(seen: &Observed<'a>, workload: &Workload) -> Step<'a> {
    let group = seen.group;
    let is_spent = |each: &Member| each.is_over() || each.owns(workload);
    let step = stop(group, Member::is_running, "NotAdmitted", "Its Workload has finished");
    if let Some(step) = step.or_else(|| drop_finalizers(group, is_spent)) {
        return step;
    }
    let newcomers = some(group.members.iter().filter(|each| !is_spent(each)));
    let is_in_use = group.members.iter().any(|each| each.owns(workload) && !each.meta().is_deleting());
    match (drop_finalizer(workload), newcomers) {
        (WorkloadStep::Rest(_), _) if group.form == Form::StatefulSet => {
            if group.size == 0 {
                Step::Withdraw
            } else {
                rest()
            }
        }
        (WorkloadStep::Rest(_), Some(newcomers)) if is_in_use || seen.request.prebuilt => Step::Refuse(newcomers),
        // A new group has taken the name.
        (WorkloadStep::Rest(_), Some(_)) => Step::Withdraw,
        (step, _) => step.into(),
    }
}

/// Makes every pod an owner before it starts, so that the Workload lasts as long as any of them.
fn own<'a>(seen: &Observed, workload: &Workload) -> Option<Step<'a>> {
    let (wanted, stored) = (&seen.request.metadata.owner_references, &workload.metadata.owner_references);
    let is_marked = workload.metadata.labels.contains_key(label::JOB_UID) || !seen.request.prebuilt;
    if is_marked && wanted.iter().all(|owner| stored.iter().any(|stored| stored.uid == owner.uid)) {
        return None;
    }
    let others = stored.iter().filter(|owner| owner.kind != "Pod" && wanted.iter().all(|ours| ours.uid != owner.uid));
    Some(Step::Own(others.chain(wanted).cloned().collect()))
}

/// Ends the Workload of pods that will never run again.
fn end<'a>(group: &Group, workload: &Workload, now: Timestamp) -> Option<Step<'a>> {
    let members = &group.members;
    if !members.iter().all(Member::is_over) || !group.live().have_stopped() {
        return None;
    }
    let total = workload.spec.pod_sets.iter().map(seats).sum();
    let done = members.iter().filter(|each| group.is_done(each)).count();
    let tally = format!("Pods succeeded: {done}/{total}");
    let is_final = |each: &Member| each.meta().annotation(names::RETRIABLE_IN_GROUP) == Some("false");
    // Pods that an eviction deleted are expected back. Pods that their user deleted are not.
    let is_abandoned = workload.eviction().is_none() && members.iter().all(|each| each.meta().is_deleting());
    let (reason, message) = match (group.form, members.first().map(|each| &each.pod)) {
        (Form::StatefulSet, _) => return (group.size == 0).then_some(Step::Withdraw),
        (Form::Lone, Some(pod)) if pod.has_ended() => (pod.status.phase.as_str(), pod.status.message.as_str()),
        (Form::Lone, _) => (reason::OWNER_NOT_FOUND, "The pod was deleted"),
        (Form::Batch, _) if done >= total => ("Succeeded", tally.as_str()),
        (Form::Batch, _) if members.iter().any(is_final) => ("Failed", tally.as_str()),
        (Form::Batch, _) if is_abandoned => (reason::OWNER_NOT_FOUND, "The pods were deleted"),
        (Form::Batch | Form::Serving, _) => return None,
    };
    Some(finish(workload, reason, message, now).into())
}

/// Deletes the pods that their role has no room for, and lets go of those that are no longer needed as a record.
fn tidy<'a>(group: &'a Group, workload: &Workload) -> Option<Step<'a>> {
    let (mut excess, mut kept) = (Vec::new(), Vec::new());
    for pod_set in &workload.spec.pod_sets {
        let seated = group.seated().filter(|each| each.role == pod_set.name);
        let vacancies = seats(pod_set).saturating_sub(seated.clone().count());
        // A StatefulSet would only make them again, so its pods may stay while they are gated.
        let must_go = |each: &&Member| each.is_running() || (!each.is_over() && group.form != Form::StatefulSet);
        excess.extend(seated.skip(seats(pod_set)).filter(must_go));
        // A failed pod stands in for its replacement. In a serving group that would block the name that it needs.
        let has_failed = |each: &&Member| each.is_over() && !group.is_done(each) && !each.spec.is_gated();
        let failed = group.members.iter().rev().filter(|each| each.role == pod_set.name).filter(has_failed);
        kept.extend(failed.filter(|_| group.form == Form::Batch).take(vacancies).map(|each| &each.meta().uid));
    }
    let is_record = |each: &Member| group.is_done(each) || kept.contains(&&each.meta().uid);
    // A pod that ends while it is being deleted could vanish unseen, with its outcome.
    let awaits_outcome = |each: &Member| group.form == Form::Lone && !each.live.have_stopped();
    some(excess.into_iter())
        .map(Step::DeleteExcess)
        .or_else(|| drop_finalizers(group, |each| each.is_over() && !is_record(each) && !awaits_outcome(each)))
}

/// Keeps a group that lacks pods out of its queue, where it would be admitted to no purpose.
fn note_absences<'a>(group: &Group, workload: &Workload, now: Timestamp) -> Option<Step<'a>> {
    let is_short = |pod_set: &PodSet| {
        let needed = if group.is_fast { seats(pod_set).min(1) } else { seats(pod_set) };
        group.seated().filter(|each| each.role == pod_set.name).count() < needed
    };
    let lacks_pods = group.form != Form::Lone && workload.spec.pod_sets.iter().any(is_short);
    let (reason, message) = match workload.eviction() {
        _ if !lacks_pods => (condition::PODS_READY, "No pod needs replacing"),
        Some(eviction) => (eviction.reason.as_str(), eviction.message.as_str()),
        None => ("PodsFailed", "Some pods need replacing"),
    };
    let said = workload.status.conditions.get(condition::WAITING_FOR_REPLACEMENT_PODS);
    said.map_or(lacks_pods, |said| said.reason != reason).then(|| {
        let mut changed = workload.clone();
        changed.set_condition(condition::WAITING_FOR_REPLACEMENT_PODS, lacks_pods, reason, message, now);
        Step::AwaitReplacements(Box::new(changed))
    })
}

/// Brings the Workload into line with pods that were edited, exchanged, scaled or have succeeded.
fn follow_pods<'a>(seen: &Observed<'a>, workload: &Workload, now: Timestamp) -> Option<Step<'a>> {
    let (group, request, stored) = (seen.group, seen.request, &workload.spec);
    let is_whole = !request.spec.pod_sets.is_empty() && !request.prebuilt;
    if is_whole && workload.holds_quota() {
        let total: usize = stored.pod_sets.iter().map(seats).sum();
        let is_outdated = request.spec.queue_name != stored.queue_name
            || request.spec.maximum_execution_time_seconds != stored.maximum_execution_time_seconds
            || (group.form == Form::StatefulSet && group.size > total);
        if is_outdated && group.form == Form::StatefulSet {
            return Some(requeue(group));
        }
        if is_outdated && group.members.iter().all(|each| each.spec.is_gated()) {
            return Some(Step::Withdraw);
        }
        if let (Form::StatefulSet, [pod_set]) = (group.form, stored.pod_sets.as_slice())
            && (in_use(group, pod_set)..total).contains(&group.size)
        {
            let smaller = PodSet { count: group.size.try_into().ok()?, ..pod_set.clone() };
            return Some(WorkloadStep::Update(json!({"spec": {"podSets": [smaller]}})).into());
        }
    }
    if request.prebuilt
        && group.live().have_stopped()
        && group.members.iter().any(|each| each.is_waiting() && each.is_oversized)
    {
        return Some(finish(workload, "OutOfSync", "A pod requests more than its pod set", now).into());
    }
    let freed = |pod_set: &PodSet| {
        let done = group.members.iter().filter(|each| each.role == pod_set.name && group.is_done(each)).count();
        done.try_into().unwrap_or(i32::MAX).min(pod_set.count)
    };
    let edit = is_whole.then(|| edits(request, workload)).flatten().map(WorkloadStep::Update);
    edit.or_else(|| reclaim(workload, stored.pod_sets.iter().map(freed))).map(Step::Workload)
}

/// An admission can neither grow nor move, so a StatefulSet that has done so stops and asks anew.
fn requeue(group: &Group) -> Step<'_> {
    stop(group, Member::is_running, "NoMatchingWorkload", "Its StatefulSet no longer matches its Workload")
        .or_else(|| await_pods(group))
        .unwrap_or(Step::Withdraw)
}

/// For an admitted Workload: starts the pods that it has room for, and reports whether all are ready.
fn run<'a>(seen: &Observed<'a>, workload: &Workload, now: Timestamp) -> Step<'a> {
    let (group, mut starting, mut fault) = (seen.group, Vec::new(), None);
    for (i, pod_set) in workload.spec.pod_sets.iter().enumerate() {
        let grant = seen.grants.as_ref().map(|grants| grants.get(i)).transpose();
        let Some(grant) = grant else { continue };
        let charged = grant.map_or(pod_set.count, |grant| grant.count).min(workload.needed(pod_set));
        // A replacement waits for the pod that it replaces to stop.
        let room = usize::try_from(charged).unwrap_or(0).saturating_sub(in_use(group, pod_set));
        let waiting = group.members.iter().filter(|each| each.is_waiting() && each.role == pod_set.name);
        // A StatefulSet's next pods will be as large.
        if let Some(recharge) = waiting.clone().find_map(|each| each.recharge.clone())
            && group.form == Form::StatefulSet
            && room > 0
        {
            return Step::Recharge(recharge);
        }
        for member in waiting.filter(|each| !each.is_oversized).take(room) {
            match grant.map_err(Clone::clone).and_then(|grant| started(member, grant)) {
                Ok(pod) => starting.push((member, pod)),
                Err(cause) => fault = Some(format!("Pod {} cannot start: {cause}", member.meta().name)),
            }
        }
    }
    let mut templates = seen.request.spec.pod_sets.iter().zip(&workload.spec.pod_sets);
    match fault {
        Some(_)
            if group.form == Form::StatefulSet && templates.any(|(a, b)| !same_footprint(&a.template, &b.template)) =>
        {
            return requeue(group);
        }
        Some(fault) if group.live().have_stopped() => return finish(workload, "FailedToStart", &fault, now).into(),
        _ if !starting.is_empty() => return Step::Start(starting),
        _ => {}
    }

    let is_ready = |each: &&Member| group.is_done(each) || (each.is_running() && each.pod.is("Ready"));
    let is_full =
        |set: &PodSet| group.seated().filter(|each| each.role == set.name).filter(is_ready).count() >= seats(set);
    let ready = workload.spec.pod_sets.iter().all(is_full);
    // A lone pod that is stopping is about to finish the Workload, which makes the write needless.
    let is_ending = group.form == Form::Lone && group.members.iter().all(Member::is_over);
    if let Some(step) = pods_ready(workload, ready, now).filter(|_| !is_ending) {
        return step.into();
    }
    let deadline = group.members.iter().filter_map(|each| each.live.deadline()).min();
    match some(group.members.iter().filter(|each| each.is_waiting())) {
        Some(left_out) if deadline.is_none() => Step::Refuse(left_out),
        _ => WorkloadStep::Rest(deadline).into(),
    }
}

/// A pod's JSON without our gates, and with what its flavors and checks add.
fn started(member: &Member, grant: &Grant) -> Result<Value, String> {
    let mut pod = member.ungated();
    template::inject(&mut pod, &grant.update).map(|()| pod)
}

fn seats(pod_set: &PodSet) -> usize {
    pod_set.count.try_into().unwrap_or(0)
}

fn in_use(group: &Group, pod_set: &PodSet) -> usize {
    group.members.iter().filter(|each| each.role == pod_set.name && !each.live.have_stopped()).count()
}

fn some<'a>(members: impl Iterator<Item = &'a Member>) -> Option<Vec<&'a Member>> {
    Some(members.collect::<Vec<_>>()).filter(|members| !members.is_empty())
}

fn stop<'a>(group: &'a Group, chosen: impl Fn(&Member) -> bool, reason: &str, why: &str) -> Option<Step<'a>> {
    let pods = some(group.members.iter().filter(|each| chosen(each)))?;
    Some(Step::Stop { pods, reason: reason.to_owned(), why: why.to_owned() })
}

fn drop_finalizers(group: &Group, chosen: impl Fn(&Member) -> bool) -> Option<Step<'_>> {
    some(group.members.iter().filter(|each| each.is_held() && chosen(each))).map(Step::DropFinalizers)
}

fn await_pods<'a>(group: &Group) -> Option<Step<'a>> {
    let live = group.live();
    (!live.have_stopped()).then(|| WorkloadStep::Rest(live.deadline()).into())
}

fn rest<'a>() -> Step<'a> {
    WorkloadStep::Rest(None).into()
}
