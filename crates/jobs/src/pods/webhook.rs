//! The webhooks of pods: gate a queued pod as it is created, and keep its marks sound.

use std::sync::Arc;

use berth_api::{
    Findings, Key, Meta, json, kinds,
    kueue::{
        names::{DEFAULT_LOCAL_QUEUE, label},
        validation,
    },
    pod::{Pod, PodSpec, names},
    syntax,
};
use berth_runtime::webhook::{Answer, Owner, Phase, Review, Webhook};
use jiff::Timestamp;
use serde_json::json;

use super::{
    POD, Pods,
    group::{Member, total_count},
    parents::Parent,
    role,
};
use crate::{
    protocol::prebuilt_name,
    scope::Standing,
    webhook::{UNMANAGED_NAMESPACE, cannot_tell, check_changes, check_labels, marks_differ, queue_field, refusal},
};

/// Marks the API server's copy of a pod that a kubelet runs from a file.
const MIRROR: &str = "kubernetes.io/config.mirror";

pub(super) fn for_pods(pods: &Arc<Pods>) -> [Webhook; 2] {
    [
        Webhook::new(kinds::POD, Owner::Other, Phase::Mutate, pods, mutate),
        Webhook::new(kinds::POD, Owner::Other, Phase::Validate, pods, validate),
    ]
}

async fn mutate(this: Arc<Pods>, review: Review) -> Result<Answer, Answer> {
    let (Pod { metadata: mut meta, spec, .. }, _) = review.objects()?;
    meta.namespace.clone_from(&review.namespace);
    let (scope, integrations) = (&this.jobs.scope, &this.jobs.config.integrations);
    let parent = Parent::of(&meta).filter(|parent| integrations.enables(parent.framework()));
    if (parent.is_none() && !integrations.enables(POD)) || meta.annotations.contains_key(MIRROR) {
        return Ok(Answer::default());
    }
    let owner = meta.controller().filter(|owner| parent == Some(Parent::StatefulSet) && Parent::StatefulSet.is(owner));
    if let Some((sets, owner)) = this.sets.as_ref().zip(owner)
        && let Some(set) = scope.fresh(sets, &Key::new(&meta.namespace, &owner.name)).await.map_err(cannot_tell)?
    {
        set.enroll(&mut meta);
    }
    if scope.takes_default_queue(&meta).await.map_err(cannot_tell)? {
        meta.labels.insert(label::QUEUE_NAME.into(), DEFAULT_LOCAL_QUEUE.into());
    }
    match this.standing(&mut meta).await.map_err(cannot_tell)? {
        Standing::Queued => {}
        Standing::TooDeep => return Err(refusal("metadata.ownerReferences: its chain of owners is too long".into())),
        Standing::Covered { .. } | Standing::Unmanaged => return Ok(Answer::default()),
    }
    if !spec.read::<PodSpec>().map_err(refusal)?.node_name.is_empty() {
        return Err(refusal("spec.nodeName: a pod that is bound to a node cannot wait for quota".into()));
    }

    meta.labels.insert(label::MANAGED.into(), "true".into());
    if !meta.annotations.contains_key(names::ROLE_HASH) {
        meta.annotations.insert(names::ROLE_HASH.into(), role::hash(&spec).map_err(refusal)?);
    }
    // A parent's pods never finish, so there is no outcome to wait for.
    if parent.is_none() && !meta.has_finalizer(names::FINALIZER) {
        meta.finalizers.push(names::FINALIZER.into());
    }
    let mut pod = review.object.to_value();
    let marks = [
        ("labels", json!(meta.labels)),
        ("annotations", json!(meta.annotations)),
        ("finalizers", json!(meta.finalizers)),
    ];
    json::object(&mut pod, &["metadata"]).map_err(refusal)?.extend(marks.map(|(key, value)| (key.to_owned(), value)));
    let gates = json::list(&mut pod, &["spec", "schedulingGates"]).map_err(refusal)?;
    for gate in names::GATES.map(|name| json!({"name": name})) {
        if !gates.contains(&gate) {
            gates.push(gate);
        }
    }
    Ok(Answer { edited: Some(pod), ..Answer::default() })
}

async fn validate(this: Arc<Pods>, review: Review) -> Result<Answer, Answer> {
    let (mut pod, old): (Pod, _) = review.objects()?;
    pod.metadata.namespace.clone_from(&review.namespace);
    let (member, mut findings) = (Member::new(Arc::new(pod), Timestamp::now()), Findings::default());
    let (jobs, meta) = (&this.jobs, member.meta());
    let names_queue = |meta: &Meta| meta.labels.contains_key(label::QUEUE_NAME);
    // Finalizers must be able to come off, whatever else is wrong.
    if meta.is_deleting() {
        return Ok(findings.into());
    }
    if !old.as_ref().map_or(member.spec.is_gated() && member.pod.is_managed(), Pod::is_managed) {
        if names_queue(meta) && !old.as_ref().is_some_and(|old| names_queue(&old.metadata)) {
            let why = match this.standing(&mut meta.clone()).await.map_err(cannot_tell)? {
                Standing::Queued if old.is_some() => Some("a pod can be queued only as it is created"),
                Standing::Queued => Some("Berth is not set to queue plain pods"),
                Standing::Unmanaged => Some(UNMANAGED_NAMESPACE),
                Standing::Covered { .. } | Standing::TooDeep => None,
            };
            why.inspect(|why| findings.warn(queue_field(), format_args!("has no effect: {why}")));
        }
        return Ok(findings.into());
    }

    if let Some(old) = old {
        let runs = !member.spec.is_gated() && !member.pod.has_ended();
        check_changes(meta, &old.metadata, [runs; 2], jobs.scope.has_default_queue(&meta.namespace), &mut findings);
        check_frozen(&member.pod, &old, &mut findings);
        if !member.spec.is_gated() && old.spec.read::<PodSpec>().is_ok_and(|spec| spec.is_gated()) {
            findings.refuse("spec.schedulingGates", format_args!("only admission lifts {}", names::ADMISSION_GATE));
        }
        if marks_differ(meta, &old.metadata) {
            check_marks(&member.pod, &mut findings);
        }
    } else {
        check_marks(&member.pod, &mut findings);
        let pod_set = member.template(1);
        validation::pod_set("pod", &pod_set, &mut findings);
        let advice = jobs.advise(meta, &[pod_set]).await.unwrap_or_default();
        findings.warnings.extend(advice.into_iter().map(|event| event.note));
    }
    Ok(findings.into())
}

fn annotation_field(key: &str) -> String {
    format!("metadata.annotations[{key}]")
}

fn check_marks(pod: &Pod, findings: &mut Findings) {
    check_labels(&pod.metadata, findings);
    check_group(pod, findings);
    validation::unsupported_annotations(&pod.metadata, findings);
}

fn check_group(pod: &Pod, findings: &mut Findings) {
    let meta = &pod.metadata;
    let flags = [names::GROUP_FAST_ADMISSION, names::GROUP_SERVING, names::RETRIABLE_IN_GROUP];
    let Some(group) = pod.group_name() else {
        if meta.annotations.contains_key(names::GROUP_TOTAL_COUNT) {
            findings.refuse(annotation_field(names::GROUP_TOTAL_COUNT), format_args!("needs {}", names::GROUP_NAME));
        }
        for key in flags.into_iter().filter(|key| meta.annotations.contains_key(*key)) {
            findings.warn(annotation_field(key), "has no effect outside a pod group");
        }
        return;
    };
    findings.check(names::GROUP_NAME, syntax::dns_subdomain(group));
    let role = meta.annotation(names::ROLE_HASH).unwrap_or_default();
    findings.check(annotation_field(names::ROLE_HASH), syntax::dns_label(role));
    if prebuilt_name(meta).is_some_and(|prebuilt| prebuilt != group) {
        findings.refuse(label::PREBUILT_WORKLOAD_NAME, "must be the name of the pod's group");
    }
    for key in flags.into_iter().filter(|key| !matches!(meta.annotation(key), None | Some("true" | "false"))) {
        findings.refuse(annotation_field(key), "must be \"true\" or \"false\"");
    }
    match (total_count(meta), meta.label(names::GROUP_POD_INDEX)) {
        (Err(error), _) => findings.errors.push(error),
        (Ok(total), Some(index)) if !index.parse().is_ok_and(|index: usize| index < total) => {
            let field = format!("metadata.labels[{}]", names::GROUP_POD_INDEX);
            findings.refuse(field, format_args!("must be a whole number below {total}"));
        }
        (Ok(_), _) => {}
    }
}

/// A pod that lost these marks would use quota that nobody is charged for.
fn check_frozen(pod: &Pod, old: &Pod, findings: &mut Findings) {
    let (meta, was) = (&pod.metadata, &old.metadata);
    if !pod.is_managed() {
        findings.refuse(format_args!("metadata.labels[{}]", label::MANAGED), "cannot change");
    }
    if was.labels.contains_key(label::QUEUE_NAME) && !meta.labels.contains_key(label::QUEUE_NAME) {
        findings.refuse(queue_field(), "cannot be removed from a queued pod");
    }
    if pod.group_name() != old.group_name() {
        findings.refuse(names::GROUP_NAME, "cannot change");
    }
    let frozen = [names::ROLE_HASH, names::GROUP_TOTAL_COUNT, names::GROUP_SERVING, names::GROUP_FAST_ADMISSION];
    let is_final = was.annotation(names::RETRIABLE_IN_GROUP) == Some("false");
    for key in frozen.into_iter().chain(is_final.then_some(names::RETRIABLE_IN_GROUP)) {
        if old.group_name().is_some() && meta.annotation(key) != was.annotation(key) {
            findings.refuse(annotation_field(key), "cannot change");
        }
    }
}
