//! The next step for a group of pods and its Workload.

use berth_api::{
    GoDuration,
    kueue::{
        PodSet, Workload,
        names::{condition, label, reason},
    },
    pod::{Pod, names},
};
use berth_workload::{
    Hosts, InjectError, Lifecycle, LivePods, NODE_RETRY, Pins, PodSetInfo, Request, StartError, Step as WorkloadStep,
    StopReason, misplaced, same_footprint, same_topology,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};

use super::group::{Form, Group, GroupError, Member};
use crate::{
    gate::Recharge,
    plan::{follow_edits, retention_end},
};

/// With the eviction's reason after it, this is why a pod is stopped.
pub(super) const EVICTED_DUE_TO: &str = "WorkloadEvictedDueTo";

pub(super) struct Observed<'a> {
    pub(super) group: &'a Group,
    /// It has no pod sets while the group is incomplete.
    pub(super) request: &'a Request,
    pub(super) group_error: Option<GroupError>,
    pub(super) workload: Option<&'a Workload>,
    pub(super) infos: Result<Vec<PodSetInfo>, InjectError>,
    /// False for pods that have no Workload and should get none, whatever marks they carry.
    pub(super) is_queued: bool,
    pub(super) keep_deactivated: Option<GoDuration>,
    pub(super) hosts: Hosts<'a>,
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
    /// These pods' places have moved to other nodes.
    Replace(Vec<Pod>),
    DropFinalizers(Vec<&'a Member>),
    /// Lifts the gates and the finalizer of pods that are not ours to hold.
    Unmanage(Vec<&'a Member>),
    /// These pods stay gated, and are told why.
    Refuse(Vec<&'a Member>),
    Recharge(Recharge),
    /// Sets the Workload's owners, and marks it as a job's.
    Own(Vec<OwnerReference>),
    /// Sets `WaitingForReplacementPods`.
    AwaitReplacements(Box<Workload>),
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
    let lifecycle = Lifecycle { workload, pods: group.live(), now };
    if workload.is_finished() {
        return after_finish(seen, lifecycle);
    }
    if workload.metadata.is_deleting() {
        // The garbage collector deletes a serving group's Workload just as the next pods arrive, and those must stay.
        let must_stop = |each: &Member| each.is_running() || (!group.serves() && each.owns(workload));
        return stop(
            group,
            |each| must_stop(each) && !each.meta().is_deleting(),
            "WorkloadDeleted",
            StopReason::Deleted.message(),
        )
        .or_else(|| drop_finalizers(group, Member::is_over))
        .unwrap_or_else(|| lifecycle.remove_finalizer().into());
    }
    let step = own(seen, workload).or_else(|| end(group, lifecycle)).or_else(|| prune(group, workload));
    if let Some(step) = step.or_else(|| report_missing_pods(group, workload, now)) {
        return step;
    }

    if let Some((eviction, release)) = workload.eviction().zip(lifecycle.release()) {
        let unready = lifecycle.report_ready(false, true).filter(|_| !group.live().have_stopped());
        return stop(group, Member::is_running, &format!("{EVICTED_DUE_TO}{}", eviction.reason), &eviction.message)
            .unwrap_or_else(|| unready.unwrap_or(release).into());
    }
    let halt = if workload.is_admitted() {
        // A StatefulSet's pods may have gained containers that a template stored by Kueue does not show.
        let has_grown = |each: &Member| each.is_running() && each.is_oversized && group.form != Form::StatefulSet;
        let has_no_pod_set =
            |each: &Member| each.is_running() && workload.spec.pod_sets.iter().all(|set| set.name != each.role);
        stop(group, has_grown, "NoMatchingWorkload", "It requests more than its Workload is charged for")
            .or_else(|| stop(group, has_no_pod_set, "NoMatchingWorkload", "Its Workload has no pod set for it"))
    } else {
        stop(group, Member::is_running, "NotAdmitted", StopReason::NotAdmitted.message())
    };
    if let Some(step) = halt.or_else(|| follow_pods(seen, lifecycle)) {
        return step;
    }
    if workload.worker().is_some() {
        // Their copies run, and they stay gated.
        return wait();
    }
    if workload.is_admitted() {
        return run(seen, lifecycle);
    }
    match retention_end(workload, seen.keep_deactivated).filter(|_| !group.serves()) {
        Some(due) if due <= now => lifecycle.delete("It was deactivated, and its retention is over".into()),
        due => WorkloadStep::Wait(group.live().deadline().or(due)),
    }
    .into()
}

fn without_workload<'a>(seen: &Observed<'a>) -> Step<'a> {
    let (group, request) = (seen.group, seen.request);
    if !seen.is_queued {
        return some(group.members.iter().filter(|each| each.has_finalizer() || each.is_waiting()))
            .map_or(wait(), Step::Unmanage);
    }
    let step = stop(group, Member::is_running, "NoMatchingWorkload", "It has no Workload");
    step.or_else(|| drop_finalizers(group, Member::is_over)).unwrap_or_else(|| match &seen.group_error {
        _ if !group.members.iter().any(Member::is_waiting) => wait(),
        Some(error) => WorkloadStep::blocked(error).into(),
        None if group.live().have_stopped() => request.create().into(),
        None => WorkloadStep::Wait(group.live().deadline()).into(),
    })
}

fn after_finish<'a>(seen: &Observed<'a>, lifecycle: Lifecycle) -> Step<'a> {
    let (group, workload) = (seen.group, lifecycle.workload);
    let is_used = |each: &Member| each.is_over() || each.owns(workload);
    let step = stop(group, Member::is_running, "NotAdmitted", StopReason::Finished.message());
    if let Some(step) = step.or_else(|| drop_finalizers(group, is_used)) {
        return step;
    }
    let newcomers = some(group.members.iter().filter(|each| !is_used(each)));
    let is_in_use = group.members.iter().any(|each| each.owns(workload) && !each.meta().is_deleting());
    // A finished Workload holds no quota, so its pods are not waited for.
    let lifecycle = Lifecycle { pods: LivePods::None, ..lifecycle };
    match (lifecycle.remove_finalizer(), newcomers) {
        (WorkloadStep::Wait(_), _) if group.form == Form::StatefulSet => {
            if group.size == 0 {
                lifecycle.discard().into()
            } else {
                wait()
            }
        }
        (WorkloadStep::Wait(_), Some(newcomers)) if is_in_use || seen.request.prebuilt => Step::Refuse(newcomers),
        // A new group has taken the name.
        (WorkloadStep::Wait(_), Some(_)) => lifecycle.discard().into(),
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
fn end<'a>(group: &Group, lifecycle: Lifecycle) -> Option<Step<'a>> {
    let (members, workload) = (&group.members, lifecycle.workload);
    if !members.iter().all(Member::is_over) || !group.live().have_stopped() {
        return None;
    }
    let total = workload.spec.pod_sets.iter().map(size).sum();
    let done = members.iter().filter(|each| group.is_done(each)).count();
    let tally = format!("Pods succeeded: {done}/{total}");
    let is_final = |each: &Member| each.meta().annotation(names::RETRIABLE_IN_GROUP) == Some("false");
    // Pods that an eviction deleted are expected back. Pods that their user deleted are not.
    let is_abandoned = workload.eviction().is_none() && members.iter().all(|each| each.meta().is_deleting());
    let (reason, message) = match (group.form, members.first().map(|each| &each.pod)) {
        (Form::StatefulSet, _) => return (group.size == 0).then(|| lifecycle.discard().into()),
        (Form::Lone, Some(pod)) if pod.has_ended() => (pod.status.phase.as_str(), pod.status.message.as_str()),
        (Form::Lone, _) => (reason::OWNER_NOT_FOUND, "The pod was deleted"),
        (Form::Batch, _) if done >= total => ("Succeeded", tally.as_str()),
        (Form::Batch, _) if members.iter().any(is_final) => ("Failed", tally.as_str()),
        (Form::Batch, _) if is_abandoned => (reason::OWNER_NOT_FOUND, "The pods were deleted"),
        (Form::Batch | Form::Serving, _) => return None,
    };
    Some(lifecycle.finish(reason, message).into())
}

/// Deletes the pods that their role has no room for, and removes the finalizers of those that are no longer needed as a record.
fn prune<'a>(group: &'a Group, workload: &Workload) -> Option<Step<'a>> {
    let (mut excess, mut kept) = (Vec::new(), Vec::new());
    for pod_set in &workload.spec.pod_sets {
        let active = group.active().filter(|each| each.role == pod_set.name);
        let vacancies = size(pod_set).saturating_sub(active.clone().count());
        // A StatefulSet would only make them again, so its pods may stay while they are gated.
        let must_go = |each: &&Member| each.is_running() || (!each.is_over() && group.form != Form::StatefulSet);
        excess.extend(active.skip(size(pod_set)).filter(must_go));
        // A failed pod stands in for its replacement. In a serving group that would block the name that it needs.
        let has_failed = |each: &&Member| each.is_over() && !group.is_done(each) && !each.is_gated();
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
fn report_missing_pods<'a>(group: &Group, workload: &Workload, now: Timestamp) -> Option<Step<'a>> {
    let is_short = |pod_set: &PodSet| {
        let needed = if group.is_fast { size(pod_set).min(1) } else { size(pod_set) };
        group.active().filter(|each| each.role == pod_set.name || !group.stated.is_empty()).count() < needed
    };
    let lacks_pods = group.form != Form::Lone && workload.spec.pod_sets.iter().any(is_short);
    let (reason, message) = match workload.eviction() {
        _ if !lacks_pods => (condition::PODS_READY, "No pod needs replacing"),
        Some(eviction) => (eviction.reason.as_str(), eviction.message.as_str()),
        None => ("PodsFailed", "Some pods need replacing"),
    };
    let reported = workload.status.conditions.get(condition::WAITING_FOR_REPLACEMENT_PODS);
    reported.map_or(lacks_pods, |reported| reported.reason != reason).then(|| {
        let mut changed = workload.clone();
        changed.set_condition(condition::WAITING_FOR_REPLACEMENT_PODS, lacks_pods, reason, message, now);
        Step::AwaitReplacements(Box::new(changed))
    })
}

/// Brings the Workload into line with pods that were edited, exchanged, scaled or have succeeded.
fn follow_pods<'a>(seen: &Observed<'a>, lifecycle: Lifecycle) -> Option<Step<'a>> {
    let workload = lifecycle.workload;
    let (group, request, stored) = (seen.group, seen.request, &workload.spec);
    let is_whole = !request.spec.pod_sets.is_empty() && !request.prebuilt;
    if is_whole && workload.holds_quota() {
        let total: usize = stored.pod_sets.iter().map(size).sum();
        let is_outdated = request.spec.queue_name != stored.queue_name
            || request.spec.maximum_execution_time_seconds != stored.maximum_execution_time_seconds
            || (group.form == Form::StatefulSet && group.size > total);
        if is_outdated && group.form == Form::StatefulSet {
            return Some(requeue(group, lifecycle));
        }
        let is_outdated = is_outdated || !same_topology(&request.spec.pod_sets, &stored.pod_sets);
        if is_outdated && group.members.iter().all(|each| each.spec.has_gate(names::ADMISSION_GATE)) {
            return Some(lifecycle.discard().into());
        }
        if let (Form::StatefulSet, [pod_set]) = (group.form, stored.pod_sets.as_slice())
            && (in_use(group, pod_set)..total).contains(&group.size)
        {
            let smaller = PodSet { count: group.size.try_into().ok()?, ..pod_set.clone() };
            return Some(lifecycle.patch(json!({"spec": {"podSets": [smaller]}})).into());
        }
    }
    if request.prebuilt
        && group.live().have_stopped()
        && group.members.iter().any(|each| each.is_waiting() && each.is_oversized)
    {
        return Some(lifecycle.finish("OutOfSync", "A pod requests more than its pod set").into());
    }
    let freed = |pod_set: &PodSet| {
        let done = group.members.iter().filter(|each| each.role == pod_set.name && group.is_done(each)).count();
        done.try_into().unwrap_or(i32::MAX).min(pod_set.count)
    };
    let edit = is_whole.then(|| follow_edits(request, lifecycle)).flatten();
    edit.or_else(|| lifecycle.reclaim(stored.pod_sets.iter().map(freed))).map(Step::Workload)
}

/// An admission can neither grow nor move, so a StatefulSet that has done so stops and asks anew.
fn requeue<'a>(group: &'a Group, lifecycle: Lifecycle) -> Step<'a> {
    stop(group, Member::is_running, "NoMatchingWorkload", "Its StatefulSet no longer matches its Workload")
        .unwrap_or_else(|| lifecycle.discard().into())
}

/// For an admitted Workload: starts the pods that it has room for, and reports whether all are ready.
fn run<'a>(seen: &Observed<'a>, lifecycle: Lifecycle) -> Step<'a> {
    let (group, workload, mut starting, mut fault) = (seen.group, lifecycle.workload, Vec::new(), None);
    let pods: Vec<_> = group.members.iter().map(|each| each.pod.clone()).collect();
    let (bare, replaced): (Vec<_>, Vec<_>) =
        misplaced(workload, &pods).into_iter().cloned().partition(|pod| pod.metadata.controller().is_none());
    if !replaced.is_empty() {
        return Step::Replace(replaced);
    }
    let (mut pins, mut node_retry) = (Pins::new(workload, &pods, lifecycle.now), None);
    for (i, pod_set) in workload.spec.pod_sets.iter().enumerate() {
        let info = seen.infos.as_ref().map(|infos| infos.get(i)).transpose();
        let Some(info) = info else { continue };
        let charged = info.map_or(pod_set.count, |info| info.count).min(workload.needed(pod_set));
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
            let mut pod = member.ungated();
            match info.map_err(|cause| cause.clone().into()).and_then(|info| pins.start(&mut pod, info, seen.hosts)) {
                Ok(()) => starting.push((member, pod)),
                Err(StartError::Inject(cause)) => fault = Some((&member.meta().name, cause)),
                Err(StartError::NodeUnavailable(_)) => node_retry = lifecycle.now.checked_add(NODE_RETRY).ok(),
                Err(StartError::NoPlace) => {}
            }
        }
    }
    let mut templates = seen.request.spec.pod_sets.iter().zip(&workload.spec.pod_sets);
    match fault {
        Some(_)
            if group.form == Form::StatefulSet && templates.any(|(a, b)| !same_footprint(&a.template, &b.template)) =>
        {
            return requeue(group, lifecycle);
        }
        Some((pod, cause)) if group.live().have_stopped() => {
            return lifecycle.finish("FailedToStart", &format!("Pod {pod} cannot start: {cause}")).into();
        }
        _ if !starting.is_empty() => return Step::Start(starting),
        _ => {}
    }

    let is_ready = |each: &&Member| group.is_done(each) || (each.is_running() && each.pod.is("Ready"));
    let is_full =
        |set: &PodSet| group.active().filter(|each| each.role == set.name).filter(is_ready).count() >= size(set);
    let ready = workload.spec.pod_sets.iter().all(is_full);
    // A lone pod that is stopping is about to finish the Workload, which makes the write needless.
    let is_ending = group.form == Form::Lone && group.members.iter().all(Member::is_over);
    if let Some(step) = lifecycle.report_ready(ready, true).filter(|_| !is_ending) {
        return step.into();
    }
    let deadline = group.members.iter().filter_map(|each| each.live.deadline()).chain(node_retry).min();
    match some(group.members.iter().filter(|each| each.is_waiting())) {
        // Nothing would replace these, so they are only told.
        _ if deadline.is_none() && !bare.is_empty() => Step::Replace(bare),
        Some(left_out) if deadline.is_none() => Step::Refuse(left_out),
        _ => WorkloadStep::Wait(deadline).into(),
    }
}

fn size(pod_set: &PodSet) -> usize {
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
    some(group.members.iter().filter(|each| each.has_finalizer() && chosen(each))).map(Step::DropFinalizers)
}

fn wait<'a>() -> Step<'a> {
    WorkloadStep::Wait(None).into()
}
