//! The webhooks of a kind of job: suspend it as it is created, and keep its labels sound.

use std::sync::Arc;

use berth_api::{
    Finding, Findings, Meta, json,
    kueue::{
        MAX_POD_SETS,
        names::{DEFAULT_LOCAL_QUEUE, annotation, label},
        validation,
    },
    syntax,
};
use berth_runtime::webhook::{Answer, Owner, Phase, Review, Webhook};
use berth_workload::{DEADLINE_IS_FIXED, StatedLimit, raises_deadline};

use crate::{
    controller::JobKind,
    job::{Job, State},
    kinds::{JobObject, to_value},
    labels::{
        UNMANAGED_NAMESPACE, check_changes, check_labels, lookup_failed, marks_differ, movable_field, queue_field,
    },
    owners::Queueing,
};

pub(crate) fn for_kind(kind: &Arc<JobKind>) -> [Webhook; 2] {
    [
        Webhook::new(kind.adapter.kind().clone(), Owner::Other, Phase::Mutate, kind, mutate),
        Webhook::new(kind.adapter.kind().clone(), Owner::Other, Phase::Validate, kind, validate),
    ]
}

async fn mutate(kind: Arc<JobKind>, review: Review) -> Result<Answer, Answer> {
    let (mut object, _): (JobObject, _) = review.objects()?;
    // A kind's own webhook may share the path, and ask for updates too.
    let is_new = review.operation != "UPDATE";
    if (!is_new && kind.children.is_none()) || kind.adapter.exemption(&object).is_some() {
        return Ok(Answer::default());
    }
    let metadata = &mut object.metadata;
    metadata.namespace.clone_from(&review.namespace);
    let (scope, mut job) = (&kind.jobs.scope, review.object.to_value());
    if is_new && scope.takes_default_queue(metadata).await.map_err(lookup_failed)? {
        metadata.labels.insert(label::QUEUE_NAME.into(), DEFAULT_LOCAL_QUEUE.into());
        json::set(&mut job, &["metadata", "labels"], label::QUEUE_NAME, DEFAULT_LOCAL_QUEUE)?;
    }
    let queueing = scope.queueing(metadata).await.map_err(lookup_failed)?;
    match queueing {
        _ if !is_new => {}
        Queueing::Queued | Queueing::TooDeep => {
            kind.adapter
                .suspend(&mut job)
                .and_then(|()| kind.gate_for_kueue(metadata, &mut job))
                .map_err(Answer::refusal)?;
        }
        Queueing::Covered { .. } => kind.adapter.label_pods(&mut job).map_err(Answer::refusal)?,
        Queueing::Unmanaged => {}
    }
    if queueing == Queueing::Queued && !metadata.is_deleting() {
        kind.adapter.prepare(&mut job).map_err(Answer::refusal)?;
        let dispatches = is_new && kind.jobs.dispatching.applies_to(metadata) == Some(true);
        if let Some(field) = kind.adapter.managed_by().filter(|_| dispatches) {
            field.leave_to_multikueue(&mut job)?;
        }
    }
    Ok(Answer::edited(job))
}

async fn validate(kind: Arc<JobKind>, review: Review) -> Result<Answer, Answer> {
    let (mut object, old): (JobObject, _) = review.objects()?;
    object.metadata.namespace.clone_from(&review.namespace);
    let (jobs, meta, mut findings) = (&kind.jobs, &object.metadata, Findings::default());
    // Finalizers must be able to come off, whatever else is wrong.
    if meta.is_deleting() {
        return Ok(findings.into());
    }
    let names_queue = |meta: &Meta| meta.labels.contains_key(label::QUEUE_NAME);
    let was_queued = old.as_ref().is_some_and(|old| names_queue(&old.metadata));
    let queueing = kind.queueing(&object).await.map_err(lookup_failed)?;
    // A child has no Workload of its own, so a job that made itself one could then grow as it liked.
    if let Some(old) = old.as_ref().filter(|old| old.metadata.controller() != meta.controller())
        && matches!(queueing, Queueing::Covered { .. } | Queueing::TooDeep)
        && kind.queueing(old).await.map_err(lookup_failed)? == Queueing::Queued
    {
        return Err(Answer::refusal("metadata.ownerReferences: a queued job cannot become the child of another"));
    }
    match queueing {
        Queueing::Queued => {}
        Queueing::Unmanaged if names_queue(meta) => {
            let why = kind.adapter.exemption(&object).unwrap_or(UNMANAGED_NAMESPACE);
            findings.warn(queue_field(), format_args!("has no effect: {why}"));
            return Ok(findings.into());
        }
        Queueing::Unmanaged if was_queued => {}
        _ => return Ok(findings.into()),
    }

    let (value, old_value) = (to_value(&object), old.as_ref().map(to_value));
    let job = kind.read(meta, &value);
    check_labels(meta, &mut findings);
    // A job that joins a queue meets the kind's rules as a new one does.
    let joins = names_queue(meta) && !was_queued;
    kind.adapter.check(&value, old_value.as_ref().filter(|_| !joins), &mut findings);
    let was_sound = |(old, value): (&JobObject, _)| joins || kind.check_manager(&old.metadata, value).is_ok();
    if old.as_ref().zip(old_value.as_ref()).is_none_or(was_sound) {
        findings.errors.extend(kind.check_manager(meta, &value).err().map(Finding::general));
    }
    let runs = |value| kind.adapter.read(value).is_ok_and(|job| job.state == State::Running && job.ending.is_none());
    if review.operation == "CREATE" && runs(&value) {
        findings.refuse("spec", "a queued job must be created suspended, and another webhook has changed this one");
    }
    let deadline = job.as_ref().ok().and_then(|job| job.deadline);
    let mut old_limit = None;
    if let Some((old, old_value)) = old.as_ref().zip(old_value.as_ref()) {
        let running = [runs(old_value), runs(&value)];
        check_changes(meta, &old.metadata, running, jobs.workloads.has_default_queue(&meta.namespace), &mut findings);
        let old_deadline = kind.adapter.read(old_value).ok().and_then(|job| job.deadline);
        if running[0] && job.is_ok() && raises_deadline(deadline, old_deadline) {
            findings.refuse("activeDeadlineSeconds", DEADLINE_IS_FIXED);
        }
        old_limit = Some(StatedLimit::of(&old.metadata, old_deadline));
    }
    StatedLimit::of(meta, deadline).check(old_limit.as_ref(), &jobs.workloads.policies, &mut findings);

    // Advice is for whoever writes the job, not for each controller that touches it later.
    let is_new = old.is_none() || joins;
    if old.as_ref().is_some_and(|old| old.spec == object.spec && !marks_differ(meta, &old.metadata))
        || !names_queue(meta) && was_queued
    {
        return Ok(findings.into());
    }
    validation::unsupported_annotations(meta, &mut findings);
    validation::misplaced_annotations(meta, &mut findings);
    match job {
        Err(cause) if cause.is_in_metadata() => findings.errors.push(Finding::general(cause)),
        Err(_) if !findings.errors.is_empty() => {}
        // The declaration may be what is wrong, and that is not the user's to fix.
        Err(cause) => findings.warnings.push(Finding::general(format_args!("{cause}, so the job stays suspended"))),
        Ok(job) if job.roles.len() > MAX_POD_SETS => {
            findings.refuse("spec", format_args!("has {} pod sets; the most is {MAX_POD_SETS}", job.roles.len()));
        }
        Ok(job) => {
            for (i, role) in job.roles.iter().enumerate() {
                if job.roles[..i].iter().any(|earlier| earlier.pod_set.name == role.pod_set.name) {
                    findings.refuse(&role.field, format_args!("another pod set is named {:?}", role.pod_set.name));
                }
                findings.check(&role.field, syntax::dns_label(&role.pod_set.name));
                validation::pod_set(&role.field, &role.pod_set, &mut findings);
            }
            let before = old.as_ref().filter(|_| !joins).map(|old| &old.metadata);
            jobs.scope.check_elastic(&*kind.adapter, (meta, before), &job, &mut findings);
            if is_new {
                check_placement(meta, &job, &mut findings);
            }
            let advice = jobs.advise(meta, &job.pod_sets()).await.unwrap_or_default();
            findings.warnings.extend(advice.into_iter().map(|event| Finding::general(event.note)));
        }
    }
    Ok(findings.into())
}

fn check_placement(meta: &Meta, job: &Job, findings: &mut Findings) {
    let mut pod_sets: Vec<_> = job.roles.iter().map(|role| (role.field.clone(), role.pod_set.clone())).collect();
    // A template whose annotations are malformed has been refused already.
    if pod_sets.iter_mut().all(|(_, pod_set)| pod_set.read_topology().is_ok()) {
        validation::new_pod_sets(&pod_sets, findings);
    }
    let key = annotation::EXPECTED_RUN_TIME;
    for (field, pod_set) in pod_sets.iter().filter(|_| !meta.annotations.contains_key(key)) {
        if pod_set.template.get().contains(key) {
            findings.warn(format_args!("{field}.metadata.annotations[{key}]"), "has no effect here: put it on the job");
        }
    }
    for (field, pod_set) in pod_sets.iter().filter(|_| !meta.labels.contains_key(label::MOVABLE)) {
        if pod_set.template.get().contains(label::MOVABLE) {
            findings.warn(format_args!("{field}.{}", movable_field()), "has no effect here: put it on the job");
        }
    }
}
