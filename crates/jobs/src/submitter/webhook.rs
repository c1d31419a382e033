//! The webhook that records the submitter of one kind.

use std::sync::Arc;

use berth_api::{
    Findings, Key, Kind, Labels, Meta, Object, json, kinds,
    kueue::names::{
        DEFAULT_LOCAL_QUEUE,
        annotation::{ACTIVE_DEADLINE_SECONDS, EXPECTED_RUN_TIME, SUBMITTER, SUBMITTER_GROUPS},
    },
};
use berth_runtime::webhook::{Answer, Review};
use berth_workload::User;
use serde_json::json;

use super::{
    attribution::{Attribution, Submitted, attribution, has_marks},
    classes::Classes,
    inheritance::Inheritance,
};

/// The annotations that only Berth writes.
const RECORDED: [&str; 3] = [SUBMITTER, SUBMITTER_GROUPS, ACTIVE_DEADLINE_SECONDS];

/// What needs the rights of the `queue` controller.
pub(super) struct WithQueue {
    pub(super) inheritance: Inheritance,
    pub(super) classes: Classes,
    /// Whether jobs are queued even if they name no queue.
    pub(super) queues_all: bool,
}

pub(super) struct Recorder {
    pub(super) kind: Kind,
    /// Whether an object gets a submitter even if it is in no queue.
    pub(super) always: bool,
    pub(super) with_queue: Option<Arc<WithQueue>>,
}

fn field(key: &str) -> String {
    format!("metadata.annotations[{key}]")
}

impl Recorder {
    pub(super) async fn record(self: Arc<Self>, review: Review) -> Result<Answer, Answer> {
        let (new, old): (Submitted, _) = review.objects()?;
        let attribution = attribution(&self.kind, &new, old.as_ref(), self.records_all_in(&review.namespace));
        let (meta, old, writer) = (&new.metadata, old.map(|old| old.metadata).unwrap_or_default(), User::of(&review));
        let owner = match (&self.with_queue, attribution) {
            (Some(with), Attribution::OwnerOrKept | Attribution::OwnerOrWriter) => {
                let owner = with.inheritance.owner(meta, &review).await;
                owner.map_err(|error| Answer::refusal(format_args!("Berth cannot tell who submitted this: {error}")))?
            }
            _ => None,
        };

        let mut wanted = if attribution == Attribution::Nobody { Labels::new() } else { recorded(&old) };
        if let Some(name) = owner.as_ref().and_then(|owner| owner.annotation(SUBMITTER)) {
            wanted.remove(SUBMITTER_GROUPS);
            wanted.insert(SUBMITTER.into(), name.into());
        } else if attribution == Attribution::OwnerOrWriter {
            wanted.insert(SUBMITTER.into(), writer.name.clone());
            wanted.extend(self.submits_later().then(|| (SUBMITTER_GROUPS.into(), json!(writer.groups).to_string())));
        }

        let mut findings = Findings::default();
        // Any other owner was checked as it was written, with all its templates.
        let user = match &owner {
            Some(owner) => owner.annotation(SUBMITTER_GROUPS).map(|_| User::recorded(owner)),
            None => (attribution != Attribution::Nobody).then_some(writer),
        };
        // The queue checks a Workload, whose priority need not come from a class.
        if let Some((with, user)) = self.with_queue.as_ref().zip(user).filter(|_| self.kind != kinds::WORKLOAD) {
            findings.errors = with.classes.check(&self.kind, &review, &user);
        }
        let is_new = |key| meta.annotation(key).is_some() && meta.annotation(key) != old.annotation(key);
        if self.kind == kinds::CRON_JOB && is_new(EXPECTED_RUN_TIME) {
            findings.warn(field(EXPECTED_RUN_TIME), "has no effect here: put it in spec.jobTemplate.metadata");
        }
        if recorded(meta) == wanted {
            return Ok(findings.into());
        }

        let is_replaced = |key| is_new(key) && meta.annotation(key) != wanted.get(key).map(String::as_str);
        if is_replaced(SUBMITTER) {
            findings.warn(field(SUBMITTER), "has no effect: Berth records the submitter itself");
        }
        if is_replaced(ACTIVE_DEADLINE_SECONDS) {
            findings.warn(field(ACTIVE_DEADLINE_SECONDS), "has no effect: Berth takes it from the job");
        }
        let mut edited = review.object.to_value();
        let annotations = json::object(&mut edited, &["metadata", "annotations"])?;
        annotations.retain(|key, _| !RECORDED.contains(&key.as_str()));
        annotations.extend(wanted.into_iter().map(|(key, value)| (key, value.into())));
        Ok(Answer { findings, edited: Some(edited) })
    }

    /// What a CronJob or a ReplicaSet makes takes the namespace's default queue, though it has none itself.
    fn records_all_in(&self, namespace: &str) -> bool {
        let Some(with) = self.with_queue.as_ref().filter(|_| self.kind != kinds::POD) else { return self.always };
        let takes_default = || with.classes.policies.has_local_queue(&Key::new(namespace, DEFAULT_LOCAL_QUEUE));
        self.always
            || with.queues_all
            || ([kinds::CRON_JOB, kinds::REPLICA_SET].contains(&self.kind) && takes_default())
    }

    /// Whether it makes new jobs or tasks long after the request, whose classes are checked then.
    fn submits_later(&self) -> bool {
        [kinds::CRON_JOB, kinds::FLYTE_WORKFLOW, kinds::WORKFLOW_SCHEDULE].contains(&self.kind)
    }

    /// For the updates of a pod, which are not mutated.
    pub(super) fn guard(&self, review: &Review) -> Result<Answer, Answer> {
        let ((Object { metadata: pod, .. }, old), mut findings): ((Object, _), _) =
            (review.objects()?, Findings::default());
        let Some(Object { metadata: old, .. }) = old else { return Ok(findings.into()) };
        // A pod is queued only as it is created, so one that takes the marks later has no submitter.
        let joins = has_marks(&pod) && !has_marks(&old);
        if pod.annotation(SUBMITTER) != old.annotation(SUBMITTER).filter(|_| !joins) {
            let why = if joins { "must be removed from a pod that names a queue later" } else { "cannot change" };
            findings.refuse(field(SUBMITTER), why);
        }
        if let Some(with) = self.with_queue.as_ref().filter(|_| has_marks(&old) && pod.labels != old.labels) {
            findings.errors.extend(with.classes.check(&self.kind, review, &User::of(review)));
        }
        Ok(findings.into())
    }
}

fn recorded(meta: &Meta) -> Labels {
    RECORDED.iter().filter_map(|key| Some(((*key).to_owned(), meta.annotation(key)?.to_owned()))).collect()
}
