//! Records who submitted a job, in an annotation that no one else can set, change or remove.

use std::sync::Arc;

use berth_api::{
    Findings, Meta, Object, json, kinds,
    kueue::{
        self,
        names::{annotation::SUBMITTER, label},
    },
};
use berth_runtime::webhook::{Answer, Owner, Phase, Review, Webhook};

/// Adds the recording to the webhooks of every kind of job. It comes last, so that it sees a default queue.
/// `queues_all` says that jobs are queued even if they name no queue.
pub fn record_submitters(hooks: Vec<Webhook>, queues_all: bool) -> Vec<Webhook> {
    // A kind can have hooks from two controllers, whose recorders must agree.
    let own: Vec<_> = hooks.iter().filter(|hook| hook.owner == Owner::Berth).map(|hook| hook.kind.clone()).collect();
    let extend = |hook: Webhook| match (hook.phase, hook.kind == kinds::POD) {
        _ if hook.kind.group() == kueue::GROUP => vec![hook],
        // Pods are updated too often to be mutated each time, and cannot be replaced from a manifest anyway.
        (Phase::Validate, true) => {
            vec![hook, Webhook::new(kinds::POD, Owner::Other, Phase::Validate, &Arc::new(()), guard)]
        }
        (Phase::Validate, false) => vec![hook],
        (Phase::Mutate, true) => vec![hook, recorder(kinds::POD, Owner::Other, false)],
        (Phase::Mutate, false) => {
            let recorder = recorder(hook.kind.clone(), hook.owner, queues_all || own.contains(&hook.kind));
            vec![hook.on(recorder.operations), recorder]
        }
    };
    hooks.into_iter().flat_map(extend).collect()
}

/// For a kind that has no other webhook. Unless `always` is set, only a queued job gets a submitter.
pub fn recorder(kind: berth_api::Kind, owner: Owner, always: bool) -> Webhook {
    Webhook::new(kind, owner, Phase::Mutate, &Arc::new(always), record).on(&["CREATE", "UPDATE"])
}

fn field() -> String {
    format!("metadata.annotations[{SUBMITTER}]")
}

/// What the annotation must be once `user` has written this job.
fn submitter<'a>(job: &Meta, old: Option<&'a Meta>, user: &'a str, always: bool) -> Option<&'a str> {
    let is_queued = |meta: &Meta| [label::QUEUE_NAME, label::MANAGED].iter().any(|key| meta.label(key).is_some());
    let names_queue = |meta: &Meta| meta.label(label::QUEUE_NAME).is_some();
    match old {
        None => (always || is_queued(job)).then_some(user),
        // Outside a queue it may have been written unchecked, while the manager was down.
        Some(old) if (is_queued(job) && !is_queued(old)) || (names_queue(job) && !names_queue(old)) => Some(user),
        Some(old) => old.annotation(SUBMITTER),
    }
}

async fn record(always: Arc<bool>, review: Review) -> Result<Answer, Answer> {
    let (job, old): (Object, _) = review.objects()?;
    let (user, given) = (review.user_info.username.as_deref().unwrap_or_default(), job.metadata.annotation(SUBMITTER));
    let old = old.as_ref().map(|old| &old.metadata);
    let wanted = submitter(&job.metadata, old, user, *always);
    if given == wanted {
        return Ok(Answer::default());
    }
    let (mut edited, mut findings) = (review.object.to_value(), Findings::default());
    if given.is_some() && given != old.and_then(|old| old.annotation(SUBMITTER)) {
        findings.warn(field(), "has no effect: Berth records the submitter itself");
    }
    let annotations = json::object(&mut edited, &["metadata", "annotations"])?;
    match wanted {
        Some(user) => annotations.insert(SUBMITTER.to_owned(), user.into()),
        None => annotations.remove(SUBMITTER),
    };
    Ok(Answer { findings, edited: Some(edited) })
}

async fn guard(_: Arc<()>, review: Review) -> Result<Answer, Answer> {
    let ((pod, old), mut findings): ((Object, _), _) = (review.objects()?, Findings::default());
    if let Some(Object { metadata: old, .. }) = old {
        // A pod is queued only as it is created, so one that takes the marks later has no submitter.
        let joins = [label::QUEUE_NAME, label::MANAGED].iter().all(|key| old.label(key).is_none())
            && [label::QUEUE_NAME, label::MANAGED].iter().any(|key| pod.metadata.label(key).is_some());
        if pod.metadata.annotation(SUBMITTER) != old.annotation(SUBMITTER).filter(|_| !joins) {
            findings.refuse(
                field(),
                if joins { "must be removed from a pod that names a queue later" } else { "cannot change" },
            );
        }
    }
    Ok(findings.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_submitter_is_whoever_put_the_job_in_a_queue() {
        let job = |queued: bool, reported: &str| Meta {
            labels: queued.then(|| (label::QUEUE_NAME.to_owned(), "main".to_owned())).into_iter().collect(),
            annotations: (!reported.is_empty())
                .then(|| (SUBMITTER.to_owned(), reported.to_owned()))
                .into_iter()
                .collect(),
            ..Meta::default()
        };
        let wrapped =
            Meta { owner_references: vec![Meta::default().as_controller(&kinds::APP_WRAPPER)], ..job(true, "first") };
        let marked = Meta { labels: [(label::MANAGED.to_owned(), "true".to_owned())].into(), ..job(false, "forged") };
        let cases = [
            ("created", None, job(true, "forged"), Some("writer")),
            ("created outside any queue", None, job(false, "forged"), None),
            ("edited", Some(job(true, "first")), job(true, "forged"), Some("first")),
            ("replaced from its manifest", Some(job(true, "first")), job(true, ""), Some("first")),
            ("older than the recording", Some(job(true, "")), job(true, "forged"), None),
            ("queued later", Some(job(false, "forged")), job(true, "forged"), Some("writer")),
            ("marked unchecked, and queued later", Some(marked), job(true, "forged"), Some("writer")),
            ("taken from its owner", Some(wrapped), job(true, ""), Some("first")),
        ];
        for (case, old, new, want) in cases {
            assert_eq!(submitter(&new, old.as_ref(), "writer", false), want, "{case}");
        }
    }
}
