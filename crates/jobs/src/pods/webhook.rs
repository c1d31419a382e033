//! The webhooks of pods: gate a queued pod as it is created, and keep its marks sound.

use std::sync::Arc;

use berth_api::{
    Finding, Findings, Key, Meta, json, kinds,
    kueue::{
        names::{annotation, label},
        validation,
    },
    pod::{Pod, PodSpec, names},
    syntax,
};
use berth_runtime::webhook::{Answer, Owner, Phase, Review, Webhook};
use berth_workload::{StatedLimit, is_movable, prebuilt_name, template::add_gates};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    coverage::Coverage,
    group::{Member, deadline, total_count},
    parents::Parent,
    role,
    state::Pods,
};
use crate::{
    gate::webhook::attach,
    labels::{
        UNMANAGED_NAMESPACE, check_changes, check_labels, lookup_failed, marks_differ, movable_field, queue_field,
    },
};

pub(super) fn for_pods(pods: &Arc<Pods>) -> [Webhook; 2] {
    [
        Webhook::new(kinds::POD, Owner::Other, Phase::Mutate, pods, mutate),
        Webhook::new(kinds::POD, Owner::Other, Phase::Validate, pods, validate),
    ]
}

async fn mutate(this: Arc<Pods>, review: Review) -> Result<Answer, Answer> {
    let (Pod { metadata: mut meta, spec, .. }, _) = review.objects()?;
    meta.namespace.clone_from(&review.namespace);
    let written = meta.clone();
    let cover = this.coverage(&mut meta).await?;
    let has_copied_gate = [names::QUOTA_GATE, names::ELASTIC_GATE].iter().any(|gate| spec.get().contains(gate));
    if matches!(cover, Coverage::None | Coverage::Unsupported) && meta == written && !has_copied_gate {
        return Ok(Answer::default());
    }

    let mut pod = review.object.to_value();
    if let Coverage::Job { workload, cleans_up } = &cover {
        let stored = this.jobs.stores.workloads.get(&Key::new(&meta.namespace, workload));
        let first_slice = stored.as_ref().and_then(|it| it.metadata.annotation(annotation::SLICE_NAME));
        attach(&mut pod, workload, first_slice, *cleans_up)?;
        this.jobs.drop_earlier_flavors(&meta, &mut pod, workload);
        return Ok(Answer::edited(pod));
    }
    if let Some(gates) = pod.pointer_mut("/spec/schedulingGates").and_then(Value::as_array_mut) {
        // The template of a job that has started may have the topology gate, and nothing would lift it from a copy.
        let is_copy = written.annotation(annotation::WORKLOAD) != meta.annotation(annotation::WORKLOAD);
        gates.retain(|gate| gate["name"] != names::QUOTA_GATE && !(is_copy && gate["name"] == names::TOPOLOGY_GATE));
        gates.retain(|gate| gate["name"] != names::ELASTIC_GATE);
    }
    if cover == Coverage::Own {
        if !spec.read::<PodSpec>()?.node_name.is_empty() {
            return Err(Answer::refusal("spec.nodeName: a pod that is bound to a node cannot wait for quota"));
        }
        meta.labels.insert(label::MANAGED.into(), "true".into());
        if !meta.annotations.contains_key(names::ROLE_HASH) {
            meta.annotations.insert(names::ROLE_HASH.into(), role::hash(&spec)?);
        }
        if let Some(key) = meta.annotation(names::GROUP_POD_INDEX_LABEL) {
            let field = annotation_field(names::GROUP_POD_INDEX_LABEL);
            let index =
                meta.label(key).ok_or_else(|| Answer::refusal(format!("{field}: the pod has no label {key}")))?;
            meta.labels.insert(names::GROUP_POD_INDEX.into(), index.to_owned());
        }
        // A parent's pods never finish, so there is no outcome to wait for.
        if Parent::of(&meta).is_none() && !meta.has_finalizer(names::FINALIZER) {
            meta.finalizers.push(names::FINALIZER.into());
        }
        add_gates(&mut pod, &names::GATES)?;
    }
    let marks = [
        ("labels", json!(meta.labels)),
        ("annotations", json!(meta.annotations)),
        ("finalizers", json!(meta.finalizers)),
    ];
    json::object(&mut pod, &["metadata"])?.extend(marks.map(|(key, value)| (key.to_owned(), value)));
    Ok(Answer::edited(pod))
}

/// For a pod that is not queued by itself: one that should have a gate, or whose queue label has no effect.
async fn check_unmanaged(this: &Pods, pod: &Pod, old: Option<&Pod>, findings: &mut Findings) -> Result<(), Answer> {
    let (meta, names_queue) = (&pod.metadata, |meta: &Meta| meta.labels.contains_key(label::QUEUE_NAME));
    let gains_queue = names_queue(meta) && !old.is_some_and(|old| names_queue(&old.metadata));
    if pod.has_gate(names::QUOTA_GATE) || (old.is_some() && !gains_queue) {
        return Ok(());
    }
    match (this.coverage(&mut meta.clone()).await?, old) {
        (Coverage::Job { .. } | Coverage::Own, None) => {
            let why = "a queued pod must be created with its gate, and another webhook has changed this one";
            findings.refuse("spec.schedulingGates", why);
        }
        (Coverage::Own, Some(_)) => findings.refuse(queue_field(), "a pod can be queued only as it is created"),
        (Coverage::Unsupported, _) => findings.refuse(queue_field(), "Berth is not set to queue plain pods"),
        (Coverage::None, _)
            if gains_queue && !this.jobs.scope.manages_namespace(&meta.namespace).await.map_err(lookup_failed)? =>
        {
            findings.warn(queue_field(), format_args!("has no effect: {UNMANAGED_NAMESPACE}"));
        }
        (Coverage::Job { .. } | Coverage::None, _) => {}
    }
    Ok(())
}

async fn validate(this: Arc<Pods>, review: Review) -> Result<Answer, Answer> {
    let (mut pod, old): (Pod, _) = review.objects()?;
    pod.metadata.namespace.clone_from(&review.namespace);
    let (member, mut findings) = (Member::new(Arc::new(pod), Timestamp::now()), Findings::default());
    let (jobs, meta) = (&this.jobs, member.meta());
    // These hold for a pod that is being deleted too, which may run on for long.
    if let Some(old) = &old {
        jobs.check_pod_update(&member.pod, old, &mut findings);
        if old.is_managed() {
            check_frozen(&member.pod, old, &mut findings);
        }
    }
    // Finalizers must be able to come off, whatever else is wrong.
    if meta.is_deleting() {
        return Ok(findings.into());
    }
    if !old.as_ref().map_or(member.spec.has_gate(names::ADMISSION_GATE) && member.pod.is_managed(), Pod::is_managed) {
        check_unmanaged(&this, &member.pod, old.as_ref(), &mut findings).await?;
        return Ok(findings.into());
    }

    let limit = |pod: &Pod| StatedLimit::of(&pod.metadata, deadline(pod));
    limit(&member.pod).check(old.as_ref().map(limit).as_ref(), &jobs.workloads.policies, &mut findings);
    if let Some(old) = old {
        let runs = !member.spec.has_gate(names::ADMISSION_GATE) && !member.pod.has_ended();
        check_changes(meta, &old.metadata, [runs; 2], jobs.workloads.has_default_queue(&meta.namespace), &mut findings);
        if !member.spec.has_gate(names::ADMISSION_GATE)
            && old.spec.read::<PodSpec>().is_ok_and(|spec| spec.has_gate(names::ADMISSION_GATE))
        {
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
        findings.warnings.extend(advice.into_iter().map(|event| Finding::general(event.note)));
    }
    Ok(findings.into())
}

fn annotation_field(key: &str) -> String {
    format!("metadata.annotations[{key}]")
}

fn check_marks(pod: &Pod, findings: &mut Findings) {
    check_labels(&pod.metadata, findings);
    check_group(pod, findings);
    if is_movable(&pod.metadata) && pod.metadata.controller().is_none() {
        findings.warn(movable_field(), "has no effect: nothing would make this pod again");
    }
    validation::unsupported_annotations(&pod.metadata, findings);
    validation::not_elastic(&pod.metadata, findings);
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
        (Err(error), _) => findings.errors.push(Finding::general(error)),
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
