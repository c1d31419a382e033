//! The adapter for `batch/v1` Jobs.

use berth_api::{
    Finding, Findings, Kind,
    elastic::Indexes,
    json, kinds,
    kueue::{
        ManagedBy, PodSet, TopologyRequest,
        names::{annotation, label},
    },
    pod::names::JOB_INDEX,
};
use berth_runtime::Source;
use berth_workload::{PodSetInfo, template};
use serde::Deserialize;
use serde_json::Value;

use super::Adapter;
use crate::job::{Ending, Job, JobError, Role, State};

/// Labels that the API server adds to a Job's template. They would tie a Workload to one Job's UID, and the Job's
/// selector needs them back after a restore.
const GENERATED_LABELS: [&str; 3] = ["batch.kubernetes.io/controller-uid", "controller-uid", "job-name"];

static KIND: Kind = kinds::JOB;

pub(crate) struct BatchJob;

impl Adapter for BatchJob {
    fn kind(&self) -> &Kind {
        &KIND
    }

    fn source(&self) -> Source {
        kinds::JOB.into()
    }

    fn managed_by(&self) -> Option<ManagedBy> {
        Some(ManagedBy::in_spec("kubernetes.io/job-controller"))
    }

    fn read(&self, job: &Value) -> Result<Job, JobError> {
        let (spec, status) = (&job["spec"], &job["status"]);
        let mut pods = spec["template"].clone();
        if let Some(labels) = pods.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
            labels.retain(|key, _| !GENERATED_LABELS.contains(&key.as_str()));
        }
        let count = pod_count(job);
        let min_count = min_parallelism(job)?.map(|min| min.min(count)).filter(|&min| min > 0);
        let topology_request = Some(TopologyRequest::ranked_by(JOB_INDEX));
        let pod_set =
            PodSet { min_count, topology_request, ..PodSet::new(PodSet::default_name(), (&pods).into(), count) };

        // The template cannot be changed while the Job has a start time, so it is not stopped until that is gone.
        // One whose end is decided will not run again, and needs its start time in order to end.
        let has_start_time = !status["startTime"].is_null();
        let is_stopped = match pending_end(status) {
            Some(_) => has_start_time,
            None => !has_start_time && !is_marked_stopping(job) && !template::is_injected(&pods),
        };
        let state = match (spec["suspend"] == true, is_stopped) {
            (false, _) => State::Running,
            (true, false) => State::Stopping,
            (true, true) => State::Suspended,
        };
        let needed = remaining(job).min(count);
        Ok(Job {
            roles: vec![Role { field: "spec.template".into(), pod_set, needed }],
            state,
            active: number(&status["active"]) > 0 || number(&status["terminating"]) > 0,
            ready: is_ready(job),
            ending: ending(status),
            priority_class: String::new(),
            deadline: spec["activeDeadlineSeconds"].as_i64(),
        })
    }

    fn set_suspend(&self, job: &mut Value, suspend: bool) -> Result<(), JobError> {
        Ok(json::set(job, &["spec"], "suspend", suspend)?)
    }

    fn is_resizable(&self) -> bool {
        true
    }

    fn gate_templates(&self, job: &mut Value, gate: &str) -> Result<(), JobError> {
        Ok(template::add_gates(&mut job["spec"]["template"], &[gate])?)
    }

    fn label_pods(&self, job: &mut Value) -> Result<(), JobError> {
        json::object(job, &["spec", "template", "metadata", "labels"])?.entry(label::POD_SET).or_insert("".into());
        Ok(())
    }

    fn start(&self, job: &mut Value, infos: &[PodSetInfo]) -> Result<(), JobError> {
        let [info] = infos else {
            return Err(JobError::NotOnePodSet(infos.len()));
        };
        info.inject(&mut job["spec"]["template"])?;
        // A pod set info is smaller than the Job also when some of its pods are done, and that is no partial admission.
        if info.count < remaining(job).min(pod_count(job)) {
            resize(job, info.count);
        }
        unmark_stopping(job);
        job["spec"]["suspend"] = false.into();
        Ok(())
    }

    fn stop(&self, job: &mut Value, original: &[PodSet]) -> Result<(), JobError> {
        if job["spec"]["suspend"] != true {
            job["metadata"]["annotations"][annotation::STOPPING] = "true".into();
            return self.suspend(job);
        }
        if let Some(decided_at) =
            pending_end(&job["status"]).map(|pending_end| pending_end["lastTransitionTime"].clone())
        {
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
                json::set(job, &["spec", "template", "metadata", "labels"], &key, value)?;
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
            Err(error) => findings.errors.push(Finding::general(error)),
            Ok(true) if job["spec"]["completionMode"] != "Indexed" => {
                findings.refuse(field(equal_key), "needs an Indexed Job")
            }
            Ok(true) if job["spec"]["completions"] != job["spec"]["parallelism"] && !has_progress(job) => {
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

/// The pods that have succeeded, whether or not the Job controller has added them up yet.
fn succeeded(status: &Value) -> i32 {
    let uncounted = status["uncountedTerminatedPods"]["succeeded"].as_array().map_or(0, Vec::len);
    number(&status["succeeded"]).saturating_add(uncounted.try_into().unwrap_or(i32::MAX))
}

fn has_progress(job: &Value) -> bool {
    succeeded(&job["status"]) > 0 || indexes_below(&job["status"]["failedIndexes"], i32::MAX) > 0
}

/// Whether every pod that the Job means to run is ready. It makes none for an index that has failed for good, and
/// without `completions`, none at all once one has succeeded.
fn is_ready(job: &Value) -> bool {
    let status = &job["status"];
    let done = succeeded(status).saturating_add(indexes_below(&status["failedIndexes"], i32::MAX));
    let is_draining = job["spec"]["completions"].is_null() && done > 0;
    is_draining || number(&status["ready"]).saturating_add(done) >= pod_count(job)
}

/// Counts the members of a list such as `1,3-5` that are below `limit`.
fn indexes_below(list: &Value, limit: i32) -> i32 {
    Indexes::deserialize(list).unwrap_or_default().count_below(limit.max(0).cast_unsigned()).cast_signed()
}

fn true_condition<'a>(status: &'a Value, types: [&str; 2]) -> Option<&'a Value> {
    let is_wanted = |it: &&Value| it["status"] == "True" && types.iter().any(|r#type| it["type"] == *r#type);
    status["conditions"].as_array()?.iter().find(is_wanted)
}

/// The condition that says how the Job will end, once its pods have stopped.
fn pending_end(status: &Value) -> Option<&Value> {
    true_condition(status, ["SuccessCriteriaMet", "FailureTarget"])
}

fn ending(status: &Value) -> Option<Ending> {
    let end = true_condition(status, ["Complete", "Failed"])?;
    Some(Ending::new(end["type"] == "Complete", end["message"].as_str().unwrap_or_default()))
}

fn min_parallelism(job: &Value) -> Result<Option<i32>, JobError> {
    let key = annotation::JOB_MIN_PARALLELISM;
    let Some(text) = job["metadata"]["annotations"][key].as_str() else { return Ok(None) };
    let min = text.parse().ok().filter(|&min| min > 0);
    min.map(Some).ok_or_else(|| JobError::Annotation {
        key,
        value: text.to_owned(),
        expected: "a positive whole number",
    })
}

fn completions_follow(job: &Value) -> Result<bool, JobError> {
    let key = annotation::JOB_COMPLETIONS_EQUAL_PARALLELISM;
    match job["metadata"]["annotations"][key].as_str().map(str::to_ascii_lowercase).as_deref() {
        None | Some("false" | "f" | "0") => Ok(false),
        Some("true" | "t" | "1") => Ok(true),
        Some(other) => Err(JobError::Annotation { key, value: other.to_owned(), expected: "true or false" }),
    }
}

/// Sets the parallelism of a Job that allows partial admission, or did until its annotation became invalid.
fn resize(job: &mut Value, count: i32) {
    if min_parallelism(job) == Ok(None) || count == pod_count(job) {
        return;
    }
    let mut parallelism = count;
    if completions_follow(job) == Ok(true) {
        // An index that has finished did its share of that many, so their number stays from then on.
        if has_progress(job) {
            parallelism = count.min(number(&job["spec"]["completions"]));
        } else {
            job["spec"]["completions"] = count.into();
        }
    }
    job["spec"]["parallelism"] = parallelism.into();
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
    fn a_job_is_ready_once_all_the_pods_that_it_still_means_to_run_are() {
        let indexed = json!({"parallelism": 3, "completions": 3, "completionMode": "Indexed"});
        let cases = [
            (&indexed, json!({"ready": 2}), false),
            (&indexed, json!({"ready": 2, "uncountedTerminatedPods": {"succeeded": ["uid"]}}), true),
            (&indexed, json!({"ready": 2, "failed": 1}), false),
            (&indexed, json!({"ready": 2, "failed": 1, "failedIndexes": "1"}), true),
            (&indexed, json!({"ready": 0, "failedIndexes": "0-1"}), false),
            (&json!({"parallelism": 3}), json!({"ready": 2, "failed": 1}), false),
            (&json!({"parallelism": 3}), json!({"ready": 1, "failed": 1, "succeeded": 1}), true),
        ];
        for (spec, status, want) in cases {
            assert_eq!(is_ready(&json!({"spec": spec, "status": status})), want, "{spec} {status}");
        }
    }

    #[test]
    fn completions_follow_a_partial_admission_only_until_an_index_has_finished() {
        let done = |list: &str, count: i32| json!({"completedIndexes": list, "succeeded": count});
        let cases = [
            // (size, status, pods admitted, parallelism and completions as it runs, and once it is stopped)
            (4, json!({}), 4, [4, 4], [4, 4]),
            (4, json!({}), 2, [2, 2], [4, 4]),
            (4, done("0-1", 2), 2, [4, 4], [4, 4]),
            (4, done("3", 1), 2, [2, 4], [4, 4]),
            (4, json!({"failedIndexes": "0"}), 2, [2, 4], [4, 4]),
            (2, done("0", 1), 1, [2, 2], [2, 2]),
        ];
        for (size, status, count, running, stopped) in cases {
            let annotations =
                json!({annotation::JOB_MIN_PARALLELISM: "1", annotation::JOB_COMPLETIONS_EQUAL_PARALLELISM: "true"});
            let spec = json!({"parallelism": size, "completions": size, "completionMode": "Indexed", "template": {}});
            let mut job = json!({"metadata": {"annotations": annotations}, "spec": spec, "status": status});
            let sizes = |job: &Value| ["parallelism", "completions"].map(|field| number(&job["spec"][field]));
            BatchJob.start(&mut job, &[PodSetInfo { count, ..PodSetInfo::default() }]).unwrap();
            assert_eq!(sizes(&job), running, "{status}");
            let original = [PodSet::new(PodSet::default_name(), (&json!({})).into(), 4)];
            for _ in 0..2 {
                BatchJob.stop(&mut job, &original).unwrap();
            }
            assert_eq!(sizes(&job), stopped, "{status}");
        }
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
        BatchJob
            .start(&mut job, &[PodSetInfo { update, count: 2, has_topology: true, ..PodSetInfo::default() }])
            .unwrap();
        assert_eq!(job["spec"]["template"]["spec"]["schedulingGates"], json!([{"name": "kueue.x-k8s.io/topology"}]));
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
