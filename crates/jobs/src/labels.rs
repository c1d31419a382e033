//! The rules for the labels and annotations that queue a job, whatever its kind.

use std::collections::BTreeSet;

use berth_api::{
    Finding, Findings, Meta,
    kueue::{
        is_copy, is_elastic,
        names::{annotation, label},
    },
    syntax,
};
use berth_runtime::{ApiError, webhook::Answer};
use berth_workload::{check_expected_run_time, max_execution_time, prebuilt_name};

pub(crate) const UNMANAGED_NAMESPACE: &str = "Berth does not manage jobs in this namespace";

#[expect(clippy::needless_pass_by_value, reason = "it is given to `map_err`")]
pub(crate) fn lookup_failed(error: ApiError) -> Answer {
    Answer::refusal(format_args!("Berth cannot tell whether this is queued: {error}"))
}

/// Whether the labels differ, or the annotations that bear on queueing.
pub(crate) fn marks_differ(job: &Meta, old: &Meta) -> bool {
    let is_ours = |(key, _): &(&String, &String)| {
        *key == annotation::EXPECTED_RUN_TIME || key.split('/').next().is_some_and(|it| it.ends_with("kueue.x-k8s.io"))
    };
    job.labels != old.labels || !job.annotations.iter().filter(is_ours).eq(old.annotations.iter().filter(is_ours))
}

pub(crate) fn queue_field() -> String {
    format!("metadata.labels[{}]", label::QUEUE_NAME)
}

pub(crate) fn movable_field() -> String {
    format!("metadata.labels[{}]", label::MOVABLE)
}

pub(crate) fn check_labels(job: &Meta, findings: &mut Findings) {
    if let Some(queue) = job.label(label::QUEUE_NAME) {
        findings.check(queue_field(), syntax::dns_subdomain(queue));
    }
    if let Some(name) = prebuilt_name(job) {
        findings.check(label::PREBUILT_WORKLOAD_NAME, syntax::dns_subdomain(name));
    }
    findings.errors.extend(max_execution_time(job).err().map(Finding::general));
    check_expected_run_time(job, None, findings);
    if !matches!(job.label(label::MOVABLE), None | Some("true" | "false")) {
        findings.refuse(movable_field(), "must be \"true\" or \"false\"");
    }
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
    // A MultiKueue manager names each new slice of a copy that grows.
    let has_slices = is_copy(old) && is_elastic(old);
    if prebuilt_name(job) != prebuilt_name(old) && runs && !has_slices {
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
