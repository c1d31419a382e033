//! What is wrong with a job. The controller asks too, since a job may have been stored with no webhook in place.

use std::collections::BTreeSet;

use berth_api::{
    Findings,
    cron::Schedule,
    elastic::{
        ElasticBatchJob, MAX_WORKERS, ReplicaSpec, Role,
        names::{MAIN_CONTAINER, annotation},
    },
    kueue::{PodSet, is_copy, names::label, validation},
    pod::PodTemplate,
    syntax,
};
use berth_workload::{DEADLINE_IS_FIXED, check_expected_run_time, raises_deadline};

use crate::{git_sync::GitSync, render, restart::restart_request};

const REPLICAS: &str = "spec.elasticBatchReplicaSpecs";
pub(crate) const NOT_ELASTIC: &str =
    "only the minimum of workers will run, since more need Berth's own queue controller, which is off";

/// An edit that brings no new fault goes through, so that even a bad job can be labelled or deleted.
pub(crate) fn review(job: &ElasticBatchJob, old: Option<&ElasticBatchJob>, is_elastic: bool) -> Findings {
    let mut findings = check(job);
    // Not a fault of `check`'s, which would fail a job that was stored with one. That job waits to be fixed.
    if let Ok(Some(git)) = GitSync::of(&job.metadata) {
        findings.check(format_args!("metadata.annotations[{}]", annotation::GIT_SYNC), git.check_credentials());
    }
    if !is_elastic && job.metadata.labels.contains_key(label::QUEUE_NAME) && job.spec.min_available().is_some() {
        findings.warn("spec.schedulingPolicy.minAvailable", NOT_ELASTIC);
    }
    if job.metadata.labels.contains_key(label::QUEUE_NAME) {
        check_placement(job, &mut findings);
        check_expected_run_time(&job.metadata, None, &mut findings);
    }
    let Some(old) = old else { return findings };
    let Findings { errors, warnings } = review(old, None, is_elastic);
    let known: BTreeSet<_> = errors.into_iter().chain(warnings).collect();
    findings.errors.retain(|error| !known.contains(error));
    findings.warnings.retain(|warning| !known.contains(warning));
    let is_running = old.status.start_time.is_some() && !old.spec.is_suspended() && !old.status.has_ended();
    if is_running && job.metadata.label(label::QUEUE_NAME) != old.metadata.label(label::QUEUE_NAME) {
        findings.refuse(format_args!("metadata.labels[{}]", label::QUEUE_NAME), "cannot change while the job runs");
    }
    let is_raised = raises_deadline(job.spec.active_deadline_seconds, old.spec.active_deadline_seconds);
    if is_running && is_raised && job.metadata.labels.contains_key(label::QUEUE_NAME) {
        findings.refuse("spec.activeDeadlineSeconds", DEADLINE_IS_FIXED);
    }
    if is_running && job.spec.min_available().unwrap_or(MAX_WORKERS) > old.spec.min_available().unwrap_or(MAX_WORKERS) {
        findings.warn(
            "spec.schedulingPolicy.minAvailable",
            "an admitted gang does not grow, so this counts from the next admission",
        );
    }
    if job.spec.cron_policy.is_some() != old.spec.cron_policy.is_some() {
        findings.refuse("spec.cronPolicy", "cannot be added or removed");
    }
    findings
}

/// Not faults of `check`'s either: a job that was stored with one waits for it to be fixed.
fn check_placement(job: &ElasticBatchJob, findings: &mut Findings) {
    if !matches!(job.metadata.label(label::MOVABLE), None | Some("true" | "false")) {
        findings.refuse(format_args!("metadata.labels[{}]", label::MOVABLE), "must be \"true\" or \"false\"");
    }
    validation::misplaced_annotations(&job.metadata, findings);
    let most = job.spec.most_workers().min(job.spec.replicas(Role::Worker)).cast_signed();
    let (gang, mut pod_sets) = (job.spec.min_available().unwrap_or(most), Vec::new());
    for role in Role::ALL {
        let Some(template) = job.spec.replica(role).and_then(|replica| replica.template.clone()) else { continue };
        let field = format!("{REPLICAS}[{}].template", role.replica_type());
        let annotations = template.read::<PodTemplate>().unwrap_or_default().metadata.annotations;
        validation::topology_annotations(&format!("{field}.metadata.annotations"), &annotations, findings);
        let mut pod_set = PodSet::new(String::new(), template, if role == Role::Worker { gang } else { 1 });
        if pod_set.read_topology().is_ok() && role == Role::Worker && gang < most && pod_set.asked().names_a_level() {
            findings.warn(&field, "its topology holds for the minAvailable workers; the others go where there is room");
        }
        pod_sets.push((field, pod_set));
    }
    validation::new_pod_sets(&pod_sets, findings);
}

pub(crate) fn check(job: &ElasticBatchJob) -> Findings {
    let (mut findings, spec) = (Findings::default(), &job.spec);
    if spec.elastic_batch_replica_specs.is_empty() {
        findings.refuse(REPLICAS, "needs a Worker or an AIMaster");
    }
    for (name, replica) in &spec.elastic_batch_replica_specs {
        let field = format!("{REPLICAS}[{name}]");
        match Role::of(name) {
            None => findings.refuse(field, "is not a replica type; they are Worker and AIMaster"),
            Some(role) if spec.replica(role).is_some_and(|first| !std::ptr::eq(first, replica)) => {
                findings.refuse(field, "repeats Worker in another case");
            }
            Some(role) => check_replica(job, role, replica, &field, &mut findings),
        }
    }

    let cron = spec.cron_policy.as_ref();
    let counts = [
        ("backoffLimit", spec.backoff_limit.map(i64::from)),
        ("ttlSecondsAfterFinished", spec.ttl_seconds_after_finished.map(i64::from)),
        ("activeDeadlineSeconds", spec.active_deadline_seconds),
        ("parallelism", spec.parallelism.map(i64::from)),
        ("schedulingPolicy.minAvailable", spec.min_available().map(i64::from)),
        ("cronPolicy.historyLimit", cron.and_then(|cron| cron.history_limit).map(i64::from)),
    ];
    for (field, _) in counts.into_iter().filter(|(_, count)| count.is_some_and(i64::is_negative)) {
        findings.refuse(format_args!("spec.{field}"), "must not be negative");
    }
    check_choice("spec.successPolicy", spec.success_policy.as_deref(), &["AllWorkers"], &mut findings);
    check_choice("spec.cleanPodPolicy", spec.clean_pod_policy.as_deref(), &["None", "Running", "All"], &mut findings);
    if let Some(cron) = cron {
        findings.check("spec.cronPolicy.schedule", Schedule::parse(&cron.schedule));
        let policy = cron.concurrency_policy.as_deref();
        check_choice("spec.cronPolicy.concurrencyPolicy", policy, &["Allow", "Forbid", "Replace"], &mut findings);
    }
    check_scheduling(job, &mut findings);
    check_annotations(job, &mut findings);
    findings
}

/// An empty string is how a Go client leaves a choice out.
fn check_choice(field: &str, written: Option<&str>, choices: &[&str], findings: &mut Findings) {
    if let Some(text) = written.filter(|text| !text.is_empty() && !choices.contains(text)) {
        findings.refuse(field, format_args!("{text:?} is not one of {}", choices.join(", ")));
    }
}

fn check_replica(job: &ElasticBatchJob, role: Role, replica: &ReplicaSpec, field: &str, findings: &mut Findings) {
    match replica.replicas {
        Some(..0) => findings.refuse(format_args!("{field}.replicas"), "must not be negative"),
        Some(count) if count > MAX_WORKERS => {
            findings.refuse(format_args!("{field}.replicas"), format_args!("must be at most {MAX_WORKERS}"));
        }
        Some(0 | 2..) if role == Role::Master => {
            findings.warn(format_args!("{field}.replicas"), "has no effect: there is always one AIMaster");
        }
        _ => {}
    }
    let (policy, at) = (job.spec.restart_policy(role), format!("{field}.restartPolicy"));
    check_choice(&at, Some(policy), &["Never", "ExitCode", "OnFailure", "Always"], findings);
    match (role, policy) {
        (Role::Worker, "Always") => {
            findings.warn(at, "with Always a worker never succeeds, so the job does not either")
        }
        (Role::Master, "ExitCode") => findings.warn(at, "acts as Never: a failed AIMaster fails the job"),
        _ => {}
    }
    if let Some(spot) = &replica.spot_replica_spec {
        if spot.spot_replica_number.is_some_and(i32::is_negative) {
            findings.refuse(format_args!("{field}.spotReplicaSpec.spotReplicaNumber"), "must not be negative");
        }
        if let Some(labels) = &spot.labels {
            syntax::check_labels(&format!("{field}.spotReplicaSpec.labels"), labels, findings);
        }
    }

    let last = render::pod_name(&job.metadata.name, role, job.spec.replicas(role).saturating_sub(1));
    let room = 63 - if job.spec.cron_policy.is_some() { "-1234567890".len() } else { 0 };
    if last.len() > room {
        let over = last.len() - room;
        findings.refuse(
            "metadata.name",
            format_args!("is {over} too many characters for the names of its {} pods", role.replica_type()),
        );
    }
    check_template(replica, &format!("{field}.template"), findings);
}

fn check_template(replica: &ReplicaSpec, field: &str, findings: &mut Findings) {
    let raw = replica.template.clone().unwrap_or_default();
    let PodTemplate { metadata, spec } = match raw.read() {
        Ok(template) => template,
        Err(why) => return findings.refuse(field, why),
    };
    syntax::check_labels(&format!("{field}.metadata.labels"), &metadata.labels, findings);
    let containers = format!("{field}.spec.containers");
    if spec.containers.is_empty() {
        findings.refuse(containers, "needs at least one container");
    } else if spec.containers.len() > 1 && spec.containers.iter().all(|container| container.name != MAIN_CONTAINER) {
        findings
            .refuse(containers, format_args!("has several containers, so the main one must be named {MAIN_CONTAINER}"));
    }
    let raw = raw.to_value();
    if raw["spec"]["restartPolicy"].is_string() {
        findings
            .warn(format_args!("{field}.spec.restartPolicy"), "is overwritten; set the replica spec's restartPolicy");
    }
    if ["volcano", "kube-batch"].iter().any(|name| raw["spec"]["schedulerName"] == *name) {
        findings
            .warn(format_args!("{field}.spec.schedulerName"), "gets no PodGroup; gang admission comes from the queue");
    }
}

fn check_scheduling(job: &ElasticBatchJob, findings: &mut Findings) {
    let Some(policy) = &job.spec.scheduling_policy else { return };
    let (workers, at) = (job.spec.replicas(Role::Worker), |field| format!("spec.schedulingPolicy.{field}"));
    if policy.min_available.is_some_and(|minimum| i64::from(minimum) > workers.into()) {
        findings.refuse(at("minAvailable"), format_args!("must not exceed the {workers} Worker replicas"));
    }
    let is_unqueued = !job.metadata.labels.contains_key(label::QUEUE_NAME);
    let unused = [
        ("queue", policy.queue.is_some(), "is for other gang schedulers; name a LocalQueue with", label::QUEUE_NAME),
        (
            "priority",
            policy.priority.is_some(),
            "is for other gang schedulers; use priorityClassName or",
            label::PRIORITY_CLASS,
        ),
        ("minAvailable", is_unqueued && policy.min_available.is_some(), "has no effect without", label::QUEUE_NAME),
        (
            "priorityClassName",
            is_unqueued && policy.priority_class_name.is_some(),
            "has no effect without",
            label::QUEUE_NAME,
        ),
    ];
    for (field, _, advice, label) in unused.into_iter().filter(|(_, is_set, ..)| *is_set) {
        findings.warn(at(field), format_args!("{advice} the label {label}"));
    }
}

fn check_annotations(job: &ElasticBatchJob, findings: &mut Findings) {
    let (meta, at) = (&job.metadata, |key| format!("metadata.annotations[{key}]"));
    findings.check(at(annotation::GIT_SYNC), GitSync::of(meta));
    if let Err(why) = restart_request(meta) {
        findings.warn(at(annotation::RESTART_PODS), why);
    }
    if meta.annotation(annotation::NETWORK_MODE).is_some_and(|mode| mode != "host") {
        findings.warn(at(annotation::NETWORK_MODE), "has no effect: the only mode is host");
    }
    let is_monitored = meta.annotation(annotation::ERROR_MONITORING) == Some("true");
    let unused = [
        (annotation::RESTART_PODS, !is_monitored, "needs error monitoring"),
        (annotation::START_WORKERS, !is_monitored, "needs error monitoring"),
        ("kubedl.io/enable-elastic-training", true, "use spec.schedulingPolicy.minAvailable"),
        (label::PREBUILT_WORKLOAD_NAME, !is_copy(&job.metadata), "this kind makes its own Workloads"),
    ];
    for (key, _, why) in
        unused.into_iter().filter(|(key, unused, _)| *unused && meta.annotation(key).or(meta.label(key)).is_some())
    {
        findings.warn(at(key), format_args!("has no effect: {why}"));
    }
    validation::unsupported_annotations(meta, findings);
    validation::not_elastic(meta, findings);
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::plan::tests::job;

    fn workers(spec: Value) -> Value {
        json!({"spec": {"elasticBatchReplicaSpecs": Value::from_iter([("Worker", spec)])}})
    }

    #[test]
    fn a_fault_is_refused_with_its_field() {
        let two = |first| json!({"template": {"spec": {"containers": [{"name": first}, {"name": "b"}]}}});
        let cases = [
            (json!({}), ""),
            (workers(two("elasticbatch")), ""),
            (workers(json!({"replicas": MAX_WORKERS})), ""),
            (workers(json!(null)), "spec.elasticBatchReplicaSpecs: needs"),
            (workers(json!({"replicas": -1})), "[Worker].replicas: must not be negative"),
            (workers(json!({"replicas": MAX_WORKERS + 1})), "[Worker].replicas: must be at most 100000"),
            (workers(json!({"restartPolicy": "Sometimes"})), "[Worker].restartPolicy"),
            (workers(two("a")), "must be named elasticbatch"),
            (workers(json!({"template": {"spec": {"containers": 3}}})), "[Worker].template: spec.containers"),
            (json!({"spec": {"elasticBatchReplicaSpecs": {"AIMaster": {}}}}), "[AIMaster].template.spec.containers"),
            (json!({"spec": {"elasticBatchReplicaSpecs": {"aimaster": {}}}}), "[aimaster]: is not a replica type"),
            (json!({"spec": {"elasticBatchReplicaSpecs": {"worker": {}}}}), "[worker]: repeats Worker"),
            (json!({"spec": {"schedulingPolicy": {"minAvailable": 5}}}), "minAvailable: must not exceed the 4"),
            (json!({"spec": {"cronPolicy": {"schedule": "daily"}}}), "spec.cronPolicy.schedule"),
            (json!({"spec": {"cleanPodPolicy": "all"}}), "spec.cleanPodPolicy"),
            (json!({"spec": {"backoffLimit": -1}}), "spec.backoffLimit"),
            (json!({"metadata": {"name": "a".repeat(54)}}), ""),
            (json!({"metadata": {"name": "a".repeat(55)}}), "metadata.name: is 1 too many"),
            (
                json!({"metadata": {"name": "a".repeat(44)}, "spec": {"cronPolicy": {"schedule": "@daily"}}}),
                "metadata.name",
            ),
            (json!({"metadata": {"annotations": {annotation::GIT_SYNC: "{}"}}}), "missing field `source`"),
        ];
        for (patch, want) in cases {
            let errors = check(&job(&patch)).errors.join("; ");
            assert!(errors.contains(want) && errors.is_empty() == want.is_empty(), "{patch}: {errors}");
        }
    }

    #[test]
    fn settings_for_other_gang_schedulers_draw_a_warning_once() {
        let job = job(&json!({"spec": {"schedulingPolicy": {"queue": "q", "priority": 1, "minAvailable": 1}}}));
        assert_eq!([None, Some(&job)].map(|old| review(&job, old, true).warnings.len()), [3, 0]);
    }

    #[test]
    fn a_running_job_cannot_leave_its_queue() {
        let queued = json!({"labels": {label::QUEUE_NAME: "main"}});
        let running = json!({"replicaStatuses": {}, "startTime": "2030-01-01T00:00:00Z"});
        for (old, errors) in [(json!({"metadata": queued}), 0), (json!({"metadata": queued, "status": running}), 1)] {
            assert_eq!(review(&job(&json!({})), Some(&job(&old)), true).errors.len(), errors);
        }
    }
}
