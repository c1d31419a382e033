//! The status that an original gets from its copy. The API server has rules of its own for those of Jobs and pods.

use berth_api::{Kind, kinds};
use serde_json::{Map, Value, json};

use crate::job::JobObject;

/// Nothing if the original should keep the one that it has. Without a `copy`, it runs nowhere.
pub(crate) fn wanted(kind: &Kind, original: &JobObject, copy: Option<&JobObject>) -> Option<Value> {
    let own = original.status.to_value();
    // A pod that is being deleted ends as failed, though it is only to run elsewhere.
    let theirs = copy.filter(|copy| !copy.metadata.is_deleting()).map(|copy| copy.status.to_value());
    let wanted = match theirs {
        // Their own controllers run here too, and would write over it.
        _ if [kinds::STATEFUL_SET, kinds::LEADER_WORKER_SET].contains(kind) => None,
        None if copy.is_some() => None,
        theirs if *kind == kinds::JOB => of_job(&own, theirs, original.spec.to_value()["suspend"] == true),
        theirs if *kind == kinds::POD => of_pod(&own, theirs),
        theirs => theirs.filter(|theirs| theirs.as_object().is_some_and(|fields| !fields.is_empty())),
    };
    wanted.filter(|wanted| *wanted != own)
}

fn has_ended(job: &Value) -> bool {
    conditions(job).any(|it| it["status"] == "True" && (it["type"] == "Complete" || it["type"] == "Failed"))
}

fn conditions(status: &Value) -> impl Iterator<Item = &Value> {
    status["conditions"].as_array().into_iter().flatten()
}

fn of_job(own: &Value, theirs: Option<Value>, is_suspended: bool) -> Option<Value> {
    let runs = theirs.is_some();
    let source = theirs.unwrap_or_else(|| own.clone());
    let mut status = source.as_object().filter(|_| !has_ended(own))?.clone();
    if !runs {
        status.retain(|field, _| !["active", "ready", "terminating"].contains(&field.as_str()));
        return Some(status.into());
    }
    // Neither can fall, and a second copy counts from zero.
    for counter in ["succeeded", "failed"].into_iter().filter(|it| own[it].as_i64() > source[it].as_i64()) {
        status.insert(counter.into(), own[counter].clone());
    }
    if !has_ended(&source) {
        // An end that is decided cannot be taken back, and the copy may yet be lost.
        if let Some(conditions) = status.get_mut("conditions").and_then(Value::as_array_mut) {
            conditions.retain(|it| it["type"] != "SuccessCriteriaMet" && it["type"] != "FailureTarget");
        }
        status.retain(|field, value| (field != "startTime" || !is_suspended) && *value != json!([]));
    }
    // It is cleared only while the Job is suspended.
    status.extend(own.get("startTime").map(|time| ("startTime".to_owned(), time.clone())));
    Some(status.into())
}

fn of_pod(own: &Value, theirs: Option<Value>) -> Option<Value> {
    if own["phase"] == "Succeeded" || own["phase"] == "Failed" {
        return None;
    }
    // An autoscaler would add nodes here for a pod that says that it is unschedulable.
    let is_bound = |status: &Value| conditions(status).any(|it| it["type"] == "PodScheduled" && it["status"] == "True");
    match theirs.filter(is_bound) {
        Some(Value::Object(mut status)) => {
            status.remove("observedGeneration");
            status.extend(own.get("qosClass").map(|class| ("qosClass".to_owned(), class.clone())));
            Some(status.into())
        }
        _ => is_bound(own).then(|| {
            let gated = json!({"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"});
            let mut status =
                Map::from_iter([("phase".into(), json!("Pending")), ("conditions".into(), json!([gated]))]);
            status.extend(own.get("qosClass").map(|class| ("qosClass".to_owned(), class.clone())));
            status.into()
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(spec: &Value, status: &Value) -> JobObject {
        JobObject { spec: spec.into(), status: status.into(), ..JobObject::default() }
    }

    #[test]
    fn a_job_takes_only_what_the_api_server_lets_it_take_and_give_back() {
        let met = json!({"type": "SuccessCriteriaMet", "status": "True"});
        let complete = json!({"conditions": [met, {"type": "Complete", "status": "True"}], "startTime": "2"});
        let cases = [
            (
                "runs",
                false,
                json!({}),
                Some(json!({"active": 1, "startTime": "2"})),
                Some(json!({"active": 1, "startTime": "2"})),
            ),
            (
                "yet to start here",
                true,
                json!({}),
                Some(json!({"active": 1, "startTime": "2"})),
                Some(json!({"active": 1})),
            ),
            (
                "started again",
                false,
                json!({"startTime": "1", "failed": 2}),
                Some(json!({"startTime": "2", "failed": 1})),
                None,
            ),
            ("about to end", false, json!({}), Some(json!({"conditions": [met]})), None),
            ("ended", true, json!({}), Some(complete.clone()), Some(complete.clone())),
            ("ended before", false, complete.clone(), Some(json!({"active": 1})), None),
            ("lost", true, json!({"active": 1, "ready": 1, "succeeded": 1}), None, Some(json!({"succeeded": 1}))),
        ];
        for (case, suspend, own, theirs, want) in cases {
            let copy = theirs.map(|status| object(&json!({}), &status));
            assert_eq!(wanted(&kinds::JOB, &object(&json!({"suspend": suspend}), &own), copy.as_ref()), want, "{case}");
        }
    }

    #[test]
    fn a_pod_is_never_unschedulable_here_and_does_not_end_because_its_copy_is_stopped() {
        let status = |phase: &str, bound: &str| json!({"phase": phase, "conditions": [{"type": "PodScheduled", "status": bound}]});
        let (pending, running, failed) =
            (status("Pending", "False"), status("Running", "True"), status("Failed", "True"));
        let phase = |own: &Value, theirs: Option<&Value>, is_deleted: bool| {
            let mut copy = theirs.map(|status| object(&json!({}), status));
            for copy in copy.iter_mut().filter(|_| is_deleted) {
                copy.metadata.deletion_timestamp = serde_json::from_value(json!("2027-01-01T00:00:00Z")).ok();
            }
            wanted(&kinds::POD, &object(&json!({}), own), copy.as_ref()).map(|mut status| status["phase"].take())
        };
        assert_eq!(phase(&json!({}), Some(&pending), false), None);
        assert_eq!(phase(&pending, Some(&running), false), Some(json!("Running")));
        assert_eq!(phase(&running, Some(&failed), false), Some(json!("Failed")));
        assert_eq!(phase(&running, Some(&failed), true), None);
        assert_eq!(phase(&running, None, false), Some(json!("Pending")));
        assert_eq!(phase(&failed, Some(&running), false), None);
    }
}
