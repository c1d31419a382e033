//! Whose an object is after a write.

use berth_api::{
    Kind, Meta, Object, RawJson, elastic, kinds,
    kueue::names::{annotation::SUBMITTER, label},
};
use serde_json::Value;

/// An object of any kind, as far as its submitter depends on it.
pub(super) type Submitted = Object<RawJson>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Attribution {
    /// It has no submitter.
    Nobody,
    /// It keeps the one that it had.
    Kept,
    /// That of its owner, if the owner's controller writes it. Otherwise it keeps its own.
    OwnerOrKept,
    /// That of its owner, if the owner's controller writes it. Otherwise whoever writes it.
    OwnerOrWriter,
}

pub(super) fn has_marks(meta: &Meta) -> bool {
    [label::QUEUE_NAME, label::MANAGED].iter().any(|key| meta.label(key).is_some())
}

/// Whether it is queued, or what its templates make will be.
fn is_queued(kind: &Kind, object: &Submitted) -> bool {
    has_marks(&object.metadata) || (*kind != kinds::POD && object.spec.get().contains(label::QUEUE_NAME))
}

/// The part from which it goes on making work. Whoever changes that decides what runs.
fn template(kind: &Kind, object: &Submitted) -> Option<Value> {
    let pointer = match kind {
        _ if *kind == kinds::CRON_JOB => "/jobTemplate",
        _ if *kind == kinds::WORKFLOW_SCHEDULE => "/template",
        // A restart only sets an annotation of the template.
        _ if [kinds::DEPLOYMENT, kinds::REPLICA_SET, kinds::STATEFUL_SET].contains(kind) => "/template/spec",
        _ if *kind == kinds::LEADER_WORKER_SET => "/leaderWorkerTemplate",
        _ if *kind == elastic::KIND && object.spec.get().contains("\"cronPolicy\"") => "/elasticBatchReplicaSpecs",
        _ => return None,
    };
    object.spec.to_value().pointer_mut(pointer).map(Value::take)
}

/// Unless `always` is set, only what is queued gets a submitter.
pub(super) fn attribution(kind: &Kind, new: &Submitted, old: Option<&Submitted>, always: bool) -> Attribution {
    let queued = is_queued(kind, new);
    let Some(old) = old else { return if always || queued { Attribution::OwnerOrWriter } else { Attribution::Nobody } };
    let names_queue = |object: &Submitted| object.metadata.label(label::QUEUE_NAME).is_some();
    let (given, recorded) = (new.metadata.annotation(SUBMITTER), old.metadata.annotation(SUBMITTER));
    let joins = (queued && !is_queued(kind, old))
        || (has_marks(&new.metadata) && !has_marks(&old.metadata))
        || (names_queue(new) && !names_queue(old));
    if (joins && *kind != kinds::WORKLOAD) || ((always || queued) && template(kind, new) != template(kind, old)) {
        Attribution::OwnerOrWriter
    } else if !always && !queued && recorded.is_some() && template(kind, new).is_some() {
        // It has left its queue. With a submitter it could not be edited while the manager is down.
        Attribution::Nobody
    } else if given.is_some() && given != recorded {
        // A Deployment's controller copies its annotations to its ReplicaSet until they are there.
        Attribution::OwnerOrKept
    } else {
        Attribution::Kept
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Attribution::*, *};

    fn object(marks: &[&str], submitter: &str, spec: &Value) -> Submitted {
        let mut metadata = Meta::default();
        metadata.labels.extend(marks.iter().map(|key| ((*key).to_owned(), "main".to_owned())));
        metadata.annotations.extend((!submitter.is_empty()).then(|| (SUBMITTER.to_owned(), submitter.to_owned())));
        Submitted { metadata, spec: spec.into(), ..Submitted::default() }
    }

    #[test]
    fn a_job_is_that_of_whoever_put_it_in_a_queue() {
        let job = |marks: &[&str], submitter| object(marks, submitter, &json!({}));
        let queued = |submitter| job(&[label::QUEUE_NAME], submitter);
        let cases = [
            ("created", None, queued("forged"), OwnerOrWriter),
            ("created outside any queue", None, job(&[], "forged"), Nobody),
            ("edited", Some(queued("first")), queued("forged"), OwnerOrKept),
            ("replaced from its manifest", Some(queued("first")), queued(""), Kept),
            ("older than the recording", Some(queued("")), queued("forged"), OwnerOrKept),
            ("queued later", Some(job(&[], "forged")), queued("forged"), OwnerOrWriter),
            ("marked, and queued later", Some(job(&[label::MANAGED], "forged")), queued("forged"), OwnerOrWriter),
        ];
        for (case, old, new, want) in cases {
            assert_eq!(attribution(&kinds::JOB, &new, old.as_ref(), false), want, "{case}");
        }
    }

    #[test]
    fn a_template_is_that_of_whoever_last_changed_what_it_runs() {
        let spec = |image: &str, restarted: &str, replicas: u32| {
            let metadata = json!({"labels": {label::QUEUE_NAME: "main"}, "annotations": {"restartedAt": restarted}});
            let template = json!({"metadata": metadata, "spec": {"containers": [{"image": image}]}});
            object(&[], "first", &json!({"replicas": replicas, "template": template, "jobTemplate": template}))
        };
        let old = spec("a", "1", 1);
        let cases = [
            (kinds::CRON_JOB, spec("a", "1", 2), Kept),
            (kinds::CRON_JOB, spec("a", "2", 1), OwnerOrWriter),
            (kinds::DEPLOYMENT, spec("a", "2", 2), Kept),
            (kinds::DEPLOYMENT, spec("b", "1", 1), OwnerOrWriter),
            (kinds::JOB, spec("b", "1", 1), Kept),
        ];
        for (kind, new, want) in cases {
            assert_eq!(attribution(&kind, &new, None, false), OwnerOrWriter);
            assert_eq!(attribution(&kind, &new, Some(&old), false), want, "{kind:?} {new:?}");
        }
        let unqueued = object(&[], "first", &json!({"jobTemplate": {}}));
        let with_default_queue = |always| attribution(&kinds::CRON_JOB, &unqueued, Some(&old), always);
        assert_eq!([false, true].map(with_default_queue), [Nobody, OwnerOrWriter]);
        let unlabelled = object(&[], "first", &json!({"template": {"spec": old.spec.to_value()["template"]["spec"]}}));
        assert_eq!(attribution(&kinds::DEPLOYMENT, &unlabelled, Some(&old), false), Nobody);
    }
}
