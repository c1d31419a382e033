//! The adapter for `batch/v1` Jobs.

use berth_api::{
    Findings, Kind, kinds,
    kueue::{PodSet, names::annotation},
};
use berth_runtime::Source;
use serde_json::Value;

use super::Adapter;
use crate::protocol::{Ending, Grant, Job, Role, State, template};

/// Labels that the API server adds to a Job's template. They would tie a Workload to one Job's UID, and the Job's
/// selector needs them back after a restore.
const GENERATED_LABELS: [&str; 3] = ["batch.kubernetes.io/controller-uid", "controller-uid", "job-name"];

static KIND: Kind = kinds::JOB;

pub(super) struct BatchJob;

impl Adapter for BatchJob {
    fn kind(&self) -> &Kind {
        &KIND
    }

    fn source(&self) -> Source {
        kinds::JOB.into()
    }

    fn read(&self, job: &Value) -> Result<Job, String> {
        let (spec, status) = (&job["spec"], &job["status"]);
        let mut pods = spec["template"].clone();
        if let Some(labels) = pods.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
            labels.retain(|key, _| !GENERATED_LABELS.contains(&key.as_str()));
        }
        let count = pod_count(job);
        let min_count = min_parallelism(job)?.map(|min| min.min(count)).filter(|&min| min > 0);
        let pod_set = PodSet { min_count, ..PodSet::new(PodSet::default_name(), (&pods).into(), count) };

        // The template cannot be changed while the Job has a start time, so it is not stopped until that is gone.
        // One whose end is decided will not run again, and needs its start time in order to end.
        let has_start_time = !status["startTime"].is_null();
        let is_stopped = match verdict(status) {
            Some(_) => has_start_time,
            None => !has_start_time && !is_marked_stopping(job) && !template::is_injected(&pods),
        };
        let state = match (spec["suspend"] == true, is_stopped) {
            (false, _) => State::Running,
            (true, false) => State::Stopping,
            (true, true) => State::Suspended,
        };
        let uncounted = status["uncountedTerminatedPods"]["succeeded"].as_array().map_or(0, Vec::len);
        let started = i64::from(number(&status["ready"])) + i64::from(number(&status["succeeded"]));
        let needed = remaining(job).min(count);
        let seen_suspended = suspension(status).map(|condition| condition["status"] == "True");
        let has_pods = number(&status["active"]) > 0 || number(&status["terminating"]) > 0;
        Ok(Job {
            roles: vec![Role { field: "spec.template".into(), pod_set, needed }],
            state,
            active: has_pods || seen_suspended == Some(false),
            stop_confirmed: seen_suspended == Some(true),
            ready: started.saturating_add_unsigned(uncounted as u64) >= i64::from(count),
            ending: ending(status),
            priority_class: String::new(),
        })
    }

    fn pod_label(&self) -> Option<&'static str> {
        Some("batch.kubernetes.io/job-name")
    }

    fn suspend(&self, job: &mut Value) -> Result<(), String> {
        template::set(job, &["spec", "suspend"], true.into())
    }

    fn start(&self, job: &mut Value, grants: &[Grant]) -> Result<(), String> {
        let [grant] = grants else {
            return Err(format!("a Job has one pod set, and its Workload has {}", grants.len()));
        };
        template::inject(&mut job["spec"]["template"], &grant.update)?;
        resize(job, grant.count);
        unmark_stopping(job);
        job["spec"]["suspend"] = false.into();
        Ok(())
    }

    fn stop(&self, job: &mut Value, original: &[PodSet]) -> Result<(), String> {
        if job["spec"]["suspend"] != true {
            if retract_suspension(job) {
                return Ok(());
            }
            job["metadata"]["annotations"][annotation::STOPPING] = "true".into();
            return self.suspend(job);
        }
        if let Some(decided_at) = verdict(&job["status"]).map(|verdict| verdict["lastTransitionTime"].clone()) {
            if job["status"]["startTime"].is_null() {
                job["status"]["startTime"] = decided_at;
            }
            return Ok(());
        }
        if job["status"].as_object_mut().and_then(|status| status.remove("startTime")).is_some() {
            return Ok(());
        }
        if let [original] = original {
            let labels = &job["spec"]["template"]["metadata"]["labels"];
            let generated = labels.as_object().into_iter().flatten();
            let generated = generated
                .filter(|(key, _)| key.starts_with("batch.kubernetes.io/") || GENERATED_LABELS.contains(&key.as_str()));
            let generated: Vec<_> = generated.map(|(key, value)| (key.clone(), value.clone())).collect();
            template::restore(&mut job["spec"]["template"], &original.template.to_value())?;
            for (key, value) in generated {
                template::set(job, &["spec", "template", "metadata", "labels", &key], value)?;
            }
            resize(job, original.count);
        }
        unmark_stopping(job);
        Ok(())
    }

    fn check(&self, job: &Value, old: Option<&Value>, findings: &mut Findings) {
        let field = |key| format!("metadata.annotations[{key}]");
        let changed =
            |key| old.is_none_or(|old| old["metadata"]["annotations"][key] != job["metadata"]["annotations"][key]);
        let (min_key, equal_key) = (annotation::JOB_MIN_PARALLELISM, annotation::JOB_COMPLETIONS_EQUAL_PARALLELISM);
        let min = min_parallelism(job).ok().flatten();
        if changed(min_key) && min.is_some_and(|min| min >= pod_count(job)) {
            findings.refuse(field(min_key), format_args!("must be below the Job's {} pods", pod_count(job)));
        }
        match completions_follow(job) {
            Err(error) => findings.errors.push(error),
            Ok(true) if job["spec"]["completionMode"] != "Indexed" => {
                findings.refuse(field(equal_key), "needs an Indexed Job")
            }
            Ok(true) if job["spec"]["completions"] != job["spec"]["parallelism"] => {
                findings.refuse("spec.completions", format_args!("must equal parallelism under {equal_key}"));
            }
            Ok(_) => {}
        }
        if let Some(old) = old.filter(|old| old["spec"]["suspend"] != true) {
            if min.is_some() && old["spec"]["parallelism"] != job["spec"]["parallelism"] {
                findings.refuse("spec.parallelism", "cannot change while a Job that allows partial admission runs");
            }
            // Without it, a Job that was admitted in part would not get its size back.
            if changed(min_key) && min_parallelism(job) == Ok(None) {
                findings.refuse(field(min_key), "cannot be removed while the Job runs");
            }
            if changed(equal_key) {
                findings.refuse(field(equal_key), "cannot change while the Job runs");
            }
        }
    }
}

fn number(value: &Value) -> i32 {
    value.as_i64().and_then(|number| number.try_into().ok()).unwrap_or(0)
}

fn parallelism(job: &Value) -> i32 {
    job["spec"].get("parallelism").map_or(1, number)
}

fn pod_count(job: &Value) -> i32 {
    job["spec"].get("completions").map_or(i32::MAX, number).min(parallelism(job))
}

/// How many pods have yet to succeed. Those that have will not run again, even after an eviction.
fn remaining(job: &Value) -> i32 {
    let status = &job["status"];
    // The last pod's quota goes back when the Job finishes, which saves a write.
    let completions = job["spec"].get("completions").map_or_else(|| parallelism(job), number);
    let done = if job["spec"]["completionMode"] == "Indexed" {
        // An Indexed Job can shrink, and `succeeded` counts the indexes that it no longer has until its next sync.
        ["completedIndexes", "failedIndexes"]
            .map(|list| indexes_below(&status[list], completions))
            .into_iter()
            .fold(0, i32::saturating_add)
    } else {
        number(&status["succeeded"])
    };
    completions.saturating_sub(done).max(1)
}

/// Counts the members of a list such as `1,3-5` that are below `limit`.
fn indexes_below(list: &Value, limit: i32) -> i32 {
    let size = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let end = last.parse::<i32>().ok()?.saturating_add(1).min(limit);
        Some(end.saturating_sub(first.parse().ok()?).max(0))
    };
    list.as_str().unwrap_or_default().split(',').filter_map(size).fold(0, i32::saturating_add)
}

fn true_condition<'a>(status: &'a Value, types: [&str; 2]) -> Option<&'a Value> {
    let is_wanted = |it: &&Value| it["status"] == "True" && types.iter().any(|r#type| it["type"] == *r#type);
    status["conditions"].as_array()?.iter().find(is_wanted)
}

/// The condition that says how the Job will end, once its pods have stopped.
fn verdict(status: &Value) -> Option<&Value> {
    true_condition(status, ["SuccessCriteriaMet", "FailureTarget"])
}

fn ending(status: &Value) -> Option<Ending> {
    let end = true_condition(status, ["Complete", "Failed"])?;
    Some(Ending {
        succeeded: end["type"] == "Complete",
        message: end["message"].as_str().unwrap_or_default().to_owned(),
    })
}

fn suspension(status: &Value) -> Option<&Value> {
    status["conditions"].as_array()?.iter().find(|condition| condition["type"] == "Suspended")
}

/// The Job controller makes pods first, and then says that the Job is resumed. If it has yet to, that is said for it, so
/// that its next `Suspended` shows that it has seen the stop. Returns whether anything has changed.
fn retract_suspension(job: &mut Value) -> bool {
    let mut conditions = job.pointer_mut("/status/conditions").and_then(Value::as_array_mut).into_iter().flatten();
    let Some(stale) = conditions.find(|it| it["type"] == "Suspended" && it["status"] == "True") else { return false };
    (stale["status"], stale["reason"], stale["message"]) = ("False".into(), "JobResumed".into(), "".into());
    true
}

fn min_parallelism(job: &Value) -> Result<Option<i32>, String> {
    let key = annotation::JOB_MIN_PARALLELISM;
    let Some(text) = job["metadata"]["annotations"][key].as_str() else { return Ok(None) };
    let min = text.parse().ok().filter(|&min| min > 0);
    min.map(Some).ok_or_else(|| format!("metadata.annotations[{key}]: {text:?} is not a positive whole number"))
}

fn completions_follow(job: &Value) -> Result<bool, String> {
    let key = annotation::JOB_COMPLETIONS_EQUAL_PARALLELISM;
    match job["metadata"]["annotations"][key].as_str().map(str::to_ascii_lowercase).as_deref() {
        None | Some("false" | "f" | "0") => Ok(false),
        Some("true" | "t" | "1") => Ok(true),
        Some(other) => Err(format!("metadata.annotations[{key}]: {other:?} is not true or false")),
    }
}

/// Sets the parallelism of a Job that allows partial admission, or did until its annotation was spoilt.
fn resize(job: &mut Value, count: i32) {
    if min_parallelism(job) != Ok(None) && count != pod_count(job) {
        job["spec"]["parallelism"] = count.into();
        if completions_follow(job) == Ok(true) {
            job["spec"]["completions"] = count.into();
        }
    }
}

fn is_marked_stopping(job: &Value) -> bool {
    job["metadata"]["annotations"][annotation::STOPPING] == "true"
}

fn unmark_stopping(job: &mut Value) {
    if let Some(annotations) = job.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
        annotations.remove(annotation::STOPPING);
    }
}

#[cfg(test)]
mod tests {
    use berth_api::{Labels, kueue::PodSetUpdate};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_needs_quota_for_the_pods_that_can_still_run() {
        let cases = [
            // (spec, status, count, needed)
            (json!({}), json!({}), 1, 1),
            (json!({"parallelism": 5, "completions": 3}), json!({}), 3, 3),
            (json!({"parallelism": 0}), json!({}), 0, 0),
            (json!({"parallelism": 3, "completions": 10}), json!({"succeeded": 7}), 3, 3),
            (json!({"parallelism": 3, "completions": 10}), json!({"succeeded": 8}), 3, 2),
            (json!({"parallelism": 3}), json!({"succeeded": 1}), 3, 2),
            (
                json!({"parallelism": 6, "completions": 6, "completionMode": "Indexed"}),
                json!({"succeeded": 9, "completedIndexes": "0,4-11", "failedIndexes": "2"}),
                6,
                2,
            ),
        ];
        for (spec, status, count, needed) in cases {
            let role = BatchJob.read(&json!({"spec": spec, "status": status})).unwrap().roles.remove(0);
            assert_eq!((role.pod_set.count, role.needed), (count, needed), "{spec} {status}");
        }
    }

    #[test]
    fn a_job_that_is_stopped_as_it_starts_is_active_until_its_controller_answers() {
        let answered = json!({"conditions": [{"type": "Suspended", "status": "True"}]});
        let mut job = json!({"metadata": {}, "spec": {"suspend": false, "template": {}}, "status": answered});
        let read = |job: &Value| BatchJob.read(job).map(|job| (job.state, job.active, job.stop_confirmed)).unwrap();
        let steps = [(); 3].map(|()| {
            BatchJob.stop(&mut job, &[]).unwrap();
            read(&job)
        });
        assert_eq!(steps, [State::Running, State::Stopping, State::Suspended].map(|state| (state, true, false)));
        job["status"] = answered;
        assert_eq!(read(&job), (State::Suspended, false, true));
    }

    #[test]
    fn a_job_that_ends_as_it_is_stopped_keeps_its_start_time_or_gets_one_back() {
        for r#type in ["SuccessCriteriaMet", "FailureTarget"] {
            for (start_time, want) in [(json!("started"), "started"), (Value::Null, "decided")] {
                let conditions = json!([{"type": r#type, "status": "True", "lastTransitionTime": "decided"}]);
                let status = json!({"startTime": start_time, "conditions": conditions});
                let mut job = json!({"spec": {"suspend": true, "template": {}}, "status": status});
                assert_eq!(BatchJob.read(&job).unwrap().state == State::Stopping, start_time.is_null());
                BatchJob.stop(&mut job, &[]).unwrap();
                assert_eq!(job["status"]["startTime"], want);
                assert_eq!(BatchJob.read(&job).unwrap().state, State::Suspended);
            }
        }
    }

    #[test]
    fn stopping_undoes_starting_in_three_writes_and_keeps_unknown_fields() {
        let original = json!({
            "metadata": {"annotations": {annotation::JOB_MIN_PARALLELISM: "1"}},
            "spec": {"suspend": true, "parallelism": 4, "template": {
                "metadata": {"labels": {"controller-uid": "u", "app": "a"}},
                "spec": {"fromTheFuture": 1, "nodeSelector": {"zone": "z"}},
            }},
            "status": {},
        });
        let pod_sets = BatchJob.read(&original).unwrap().pod_sets();
        let one = |key: &str| Labels::from([(key.to_owned(), "v".to_owned())]);
        let update = PodSetUpdate {
            node_selector: one("pool"),
            annotations: one(annotation::WORKLOAD),
            ..PodSetUpdate::default()
        };

        let mut job = original.clone();
        BatchJob.start(&mut job, &[Grant { update, count: 2 }]).unwrap();
        job["status"]["startTime"] = "2026-01-01T00:00:00Z".into();
        assert_eq!(job["spec"]["parallelism"], 2);
        assert_eq!(job["spec"]["template"]["spec"]["nodeSelector"], json!({"zone": "z", "pool": "v"}));

        let states = [(); 3].map(|()| {
            BatchJob.stop(&mut job, &pod_sets).unwrap();
            BatchJob.read(&job).unwrap().state
        });
        assert_eq!(states, [State::Stopping, State::Stopping, State::Suspended]);
        assert_eq!(job, original);
    }
}
