//! The webhooks of a kind of job: suspend it as it is created, and keep its labels sound.

use std::{collections::BTreeSet, fmt::Display, sync::Arc};

use berth_api::{
    Findings, Meta,
    kueue::{
        MAX_POD_SETS,
        names::{DEFAULT_LOCAL_QUEUE, annotation, label},
        validation,
    },
    syntax,
};
use berth_runtime::webhook::{Answer, Owner, Phase, Review, Webhook};

use crate::{
    controller::JobKind,
    kinds::{JobObject, check_manager, to_value},
    protocol::{State, max_execution_time, prebuilt_name, template},
    scope::Standing,
};

pub(crate) const UNMANAGED_NAMESPACE: &str = "Berth does not manage jobs in this namespace";

pub(crate) fn for_kind(kind: &Arc<JobKind>) -> [Webhook; 2] {
    [
        Webhook::new(kind.adapter.kind().clone(), Owner::Other, Phase::Mutate, kind, mutate),
        Webhook::new(kind.adapter.kind().clone(), Owner::Other, Phase::Validate, kind, validate),
    ]
}

pub(crate) fn refusal(cause: String) -> Answer {
    Findings { errors: vec![cause], warnings: Vec::new() }.into()
}

pub(crate) fn cannot_tell(error: impl Display) -> Answer {
    refusal(format!("Berth cannot tell whether this is queued: {error}"))
}

async fn mutate(kind: Arc<JobKind>, review: Review) -> Result<Answer, Answer> {
    let (mut object, _): (JobObject, _) = review.objects()?;
    // A kind's own webhook may share the path, and ask for updates too.
    if review.operation == "UPDATE" || kind.adapter.exemption(&object).is_some() {
        return Ok(Answer::default());
    }
    let metadata = &mut object.metadata;
    metadata.namespace.clone_from(&review.namespace);
    let (scope, mut job) = (&kind.jobs.scope, review.object.to_value());
    if scope.takes_default_queue(metadata).await.map_err(cannot_tell)? {
        metadata.labels.insert(label::QUEUE_NAME.into(), DEFAULT_LOCAL_QUEUE.into());
        template::set(&mut job, &["metadata", "labels", label::QUEUE_NAME], DEFAULT_LOCAL_QUEUE.into())
            .map_err(refusal)?;
    }
    match scope.standing(metadata).await.map_err(cannot_tell)? {
        Standing::Queued | Standing::TooDeep => kind.adapter.suspend(&mut job).map_err(refusal)?,
        Standing::Covered { .. } => kind.adapter.label_pods(&mut job).map_err(refusal)?,
        Standing::Unmanaged => {}
    }
    Ok(Answer { edited: Some(job), ..Answer::default() })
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
    let standing = kind.standing(&object).await.map_err(cannot_tell)?;
    // A child has no Workload of its own, so a job that made itself one could then grow as it liked.
    if let Some(old) = old.as_ref().filter(|old| old.metadata.controller() != meta.controller())
        && matches!(standing, Standing::Covered { .. } | Standing::TooDeep)
        && kind.standing(old).await.map_err(cannot_tell)? == Standing::Queued
    {
        return Err(refusal("metadata.ownerReferences: a queued job cannot become the child of another".into()));
    }
    match standing {
        Standing::Queued => {}
        Standing::Unmanaged if names_queue(meta) => {
            let why = kind.adapter.exemption(&object).unwrap_or(UNMANAGED_NAMESPACE);
            findings.warn(queue_field(), format_args!("has no effect: {why}"));
            return Ok(findings.into());
        }
        Standing::Unmanaged if was_queued => {}
        _ => return Ok(findings.into()),
    }

    let (value, old_value) = (to_value(&object), old.as_ref().map(to_value));
    let job = kind.read(&value);
    check_labels(meta, &mut findings);
    // A job that joins a queue meets the kind's rules as a new one does.
    let joins = names_queue(meta) && !was_queued;
    kind.adapter.check(&value, old_value.as_ref().filter(|_| !joins), &mut findings);
    if old_value.as_ref().is_none_or(|old| joins || check_manager(old).is_ok()) {
        findings.errors.extend(check_manager(&value).err());
    }
    let runs = |value| kind.adapter.read(value).is_ok_and(|job| job.state == State::Running && job.ending.is_none());
    if review.operation == "CREATE" && runs(&value) {
        findings.refuse("spec", "a queued job must be created suspended, and another webhook has changed this one");
    }
    if let Some(old) = &old {
        let running = [old_value.as_ref().is_some_and(runs), runs(&value)];
        check_changes(meta, &old.metadata, running, jobs.scope.has_default_queue(&meta.namespace), &mut findings);
    }

    // Advice is for whoever writes the job, not for each controller that touches it later.
    if old.is_some_and(|old| old.spec == object.spec && !marks_differ(meta, &old.metadata))
        || !names_queue(meta) && was_queued
    {
        return Ok(findings.into());
    }
    validation::unsupported_annotations(meta, &mut findings);
    match job {
        Err(cause) if cause.starts_with("metadata.") => findings.errors.push(cause),
        Err(cause) if findings.errors.contains(&cause) => {}
        // The declaration may be what is wrong, and that is not the user's to mend.
        Err(cause) => findings.warnings.push(format!("{cause}, so the job stays suspended")),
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
            let advice = jobs.advise(meta, &job.pod_sets()).await.unwrap_or_default();
            findings.warnings.extend(advice.into_iter().map(|event| event.note));
        }
    }
    Ok(findings.into())
}

/// Whether the labels differ, or the annotations that bear on queueing.
pub(crate) fn marks_differ(job: &Meta, old: &Meta) -> bool {
    let is_ours =
        |(key, _): &(&String, &String)| key.split('/').next().is_some_and(|it| it.ends_with("kueue.x-k8s.io"));
    job.labels != old.labels || !job.annotations.iter().filter(is_ours).eq(old.annotations.iter().filter(is_ours))
}

pub(crate) fn queue_field() -> String {
    format!("metadata.labels[{}]", label::QUEUE_NAME)
}

pub(crate) fn check_labels(job: &Meta, findings: &mut Findings) {
    if let Some(queue) = job.label(label::QUEUE_NAME) {
        findings.check(queue_field(), syntax::dns_subdomain(queue));
    }
    if let Some(name) = prebuilt_name(job) {
        findings.check(label::PREBUILT_WORKLOAD_NAME, syntax::dns_subdomain(name));
    }
    findings.errors.extend(max_execution_time(job).err());
    if !matches!(job.annotation(annotation::HOLD), None | Some("true" | "false")) {
        findings.refuse(format_args!("metadata.annotations[{}]", annotation::HOLD), "must be \"true\" or \"false\"");
    }
}

/// `running` says whether the job ran before the change, and whether it does after it.
pub(crate) fn check_changes(
    job: &Meta,
    old: &Meta,
    running: [bool; 2],
    has_default_queue: bool,
    findings: &mut Findings,
) {
    let changed = |key| job.label(key) != old.label(key);
    let mut refuse = |key, reason| findings.refuse(format_args!("metadata.labels[{key}]"), reason);
    let [ran, runs] = running;
    if changed(label::QUEUE_NAME) && runs {
        refuse(label::QUEUE_NAME, "can change only while the job is suspended");
    } else if changed(label::QUEUE_NAME) && job.label(label::QUEUE_NAME).is_none() && has_default_queue {
        refuse(label::QUEUE_NAME, "cannot be removed in a namespace that has a default queue");
    }
    if prebuilt_name(job) != prebuilt_name(old) && runs {
        refuse(label::PREBUILT_WORKLOAD_NAME, "can change only while the job is suspended");
    }
    if changed(label::MAX_EXEC_TIME_SECONDS) && (ran || runs) {
        refuse(label::MAX_EXEC_TIME_SECONDS, "can change only while the job is suspended");
    }
    match (old.label(label::PRIORITY_CLASS), job.label(label::PRIORITY_CLASS)) {
        (Some(_), None) => refuse(label::PRIORITY_CLASS, "cannot be removed"),
        (None, Some(_)) if runs => refuse(label::PRIORITY_CLASS, "can be added only while the job is suspended"),
        _ => {}
    }

    let gates = |meta: &'_ Meta| -> BTreeSet<String> {
        let list = meta.annotation(annotation::ADMISSION_GATED_BY).unwrap_or_default();
        list.split(',').map(|gate| gate.trim().to_owned()).filter(|gate| !gate.is_empty()).collect()
    };
    if !gates(job).is_subset(&gates(old)) {
        let field = format!("metadata.annotations[{}]", annotation::ADMISSION_GATED_BY);
        findings.refuse(field, "gates can only be removed once the job exists");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queueing_labels_change_only_while_that_is_safe() {
        let meta = |key: &str, value: Option<&str>| Meta {
            labels: value.map(|value| (key.to_owned(), value.to_owned())).into_iter().collect(),
            ..Meta::default()
        };
        let (suspended, stopping, running) = ([false; 2], [true, false], [true; 2]);
        let cases = [
            (label::QUEUE_NAME, Some("a"), Some("b"), suspended, true),
            (label::QUEUE_NAME, Some("a"), Some("b"), stopping, true),
            (label::QUEUE_NAME, Some("a"), Some("b"), running, false),
            (label::QUEUE_NAME, Some("a"), None, running, false),
            (label::QUEUE_NAME, Some("a"), None, suspended, false),
            (label::PREBUILT_WORKLOAD_NAME, None, Some("w"), running, false),
            (label::MAX_EXEC_TIME_SECONDS, Some("1"), Some("2"), suspended, true),
            (label::MAX_EXEC_TIME_SECONDS, Some("1"), Some("2"), stopping, false),
            (label::PRIORITY_CLASS, Some("low"), Some("high"), running, true),
            (label::PRIORITY_CLASS, None, Some("high"), running, false),
            (label::PRIORITY_CLASS, Some("low"), None, suspended, false),
        ];
        for (key, old, new, running, allowed) in cases {
            let mut findings = Findings::default();
            check_changes(&meta(key, new), &meta(key, old), running, true, &mut findings);
            assert_eq!(findings.errors.is_empty(), allowed, "{key} {old:?} to {new:?}, running {running:?}");
        }
    }
}
