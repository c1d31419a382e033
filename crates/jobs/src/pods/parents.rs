//! Deployments and StatefulSets. Their webhooks mark the pod template, and the pods are queued from there:
//! a Deployment's one by one, a StatefulSet's as one serving group.

use std::sync::Arc;

use berth_api::{
    Finding, Findings, Kind, Meta, Object, RawJson, json, kinds,
    kueue::{
        PodSet, TopologyRequest,
        names::{DEFAULT_LOCAL_QUEUE, annotation, label},
        validation,
    },
    pod::{PodTemplate, TemplateMeta, names},
};
use berth_runtime::{
    watched,
    webhook::{Answer, Owner, Phase, Review, Webhook},
};
use berth_workload::{StatedLimit, footprint, placement};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;

use crate::{
    labels::{UNMANAGED_NAMESPACE, check_changes, check_labels, lookup_failed, marks_differ, queue_field},
    owners::Queueing,
    state::Jobs,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Parent {
    Deployment,
    StatefulSet,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Spec<Template> {
    pub(super) replicas: usize,
    pub(super) template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    ready_replicas: usize,
}

/// A Deployment or a StatefulSet, as it is cached.
#[derive(Deserialize)]
pub(super) struct Set {
    pub(super) metadata: Meta,
    pub(super) spec: Spec<Marks>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Marks {
    metadata: TemplateMeta,
}

watched!(
    Set,
    fn trim(&mut self, (): ()) -> bool {
        let marks = &mut self.spec.template.metadata;
        marks.labels.clear();
        marks.annotations.retain(|key, _| key == names::SUSPENDING_PARENT);
        self.is_queued()
    }
);

impl Set {
    pub(super) fn is_queued(&self) -> bool {
        self.spec.template.metadata.annotations.contains_key(names::SUSPENDING_PARENT)
    }
}

/// Either kind, as its webhooks read it.
type Reviewed = Object<Spec<RawJson>, Status>;

impl Spec<RawJson> {
    /// These webhooks see objects that are not queued, and must not refuse one for a template that they cannot read.
    fn pods(&self) -> PodTemplate {
        self.template.read().unwrap_or_default()
    }
}

impl Parent {
    pub(super) const ALL: [Self; 2] = [Self::Deployment, Self::StatefulSet];

    pub(super) const fn framework(self) -> &'static str {
        match self {
            Self::Deployment => "deployment",
            Self::StatefulSet => "statefulset",
        }
    }

    pub(super) fn kind(self) -> Kind {
        match self {
            Self::Deployment => kinds::DEPLOYMENT,
            Self::StatefulSet => kinds::STATEFUL_SET,
        }
    }

    pub(super) fn is(self, owner: &OwnerReference) -> bool {
        self.kind().is(&owner.api_version, &owner.kind)
    }

    /// The kind of parent that marked a pod's template.
    pub(super) fn of(pod: &Meta) -> Option<Self> {
        Self::ALL.into_iter().find(|parent| pod.annotation(names::SUSPENDING_PARENT) == Some(parent.framework()))
    }

    pub(super) fn webhooks(self, jobs: &Arc<Jobs>) -> [Webhook; 2] {
        // Mutated on updates too, since `kubectl replace` and its like drop the template's marks.
        let mutating =
            Webhook::new(self.kind(), Owner::Other, Phase::Mutate, jobs, move |jobs, it| self.mutate(jobs, it));
        [
            mutating.on(&["CREATE", "UPDATE"]),
            Webhook::new(self.kind(), Owner::Other, Phase::Validate, jobs, move |jobs, it| self.validate(jobs, it)),
        ]
    }

    async fn mutate(self, jobs: Arc<Jobs>, review: Review) -> Result<Answer, Answer> {
        let (Reviewed { metadata: mut meta, spec, .. }, old) = review.objects()?;
        meta.namespace.clone_from(&review.namespace);
        // A new mark restarts the pods, so an update that has no bearing on the marks adds none.
        let is_as_before = |old: &Reviewed| {
            old.metadata.label(label::QUEUE_NAME) == meta.label(label::QUEUE_NAME)
                && old.spec.pods().metadata == spec.pods().metadata
        };
        if old.as_ref().is_some_and(is_as_before) {
            return Ok(Answer::default());
        }
        let mut object = review.object.to_value();
        if old.is_none() && jobs.scope.takes_default_queue(&meta).await.map_err(lookup_failed)? {
            meta.labels.insert(label::QUEUE_NAME.into(), DEFAULT_LOCAL_QUEUE.into());
            let labels = json::object(&mut object, &["metadata", "labels"])?;
            labels.insert(label::QUEUE_NAME.into(), DEFAULT_LOCAL_QUEUE.into());
        }
        if jobs.scope.queueing(&meta).await.map_err(lookup_failed)? != Queueing::Queued {
            return Ok(Answer::default());
        }

        let annotations = json::object(&mut object, &["spec", "template", "metadata", "annotations"])?;
        annotations.insert(names::SUSPENDING_PARENT.into(), self.framework().into());
        // The queue's label also makes the pod webhook fail closed for these pods.
        let queue = (label::QUEUE_NAME, meta.label(label::QUEUE_NAME));
        // Pods go by their parent's priority class, so the template keeps its first and a change restarts none.
        let marked =
            old.map(|old| old.spec.pods().metadata).filter(|it| it.annotations.contains_key(names::SUSPENDING_PARENT));
        let priority = marked.as_ref().map_or(&meta.labels, |template| &template.labels).get(label::PRIORITY_CLASS);
        let inherited = [queue, (label::PRIORITY_CLASS, priority.map(String::as_str))];
        let inherited = inherited.into_iter().filter_map(|(key, value)| Some((key, value?)));
        let labels = json::object(&mut object, &["spec", "template", "metadata", "labels"])?;
        labels.extend(inherited.chain([(label::MANAGED, "true")]).map(|(key, value)| (key.to_owned(), value.into())));
        Ok(Answer::edited(object))
    }

    async fn validate(self, jobs: Arc<Jobs>, review: Review) -> Result<Answer, Answer> {
        let (mut new, old): (Reviewed, _) = review.objects()?;
        new.metadata.namespace.clone_from(&review.namespace);
        let (meta, mut findings) = (&new.metadata, Findings::default());
        let old = old.filter(|old| old.spec.pods().metadata.annotations.contains_key(names::SUSPENDING_PARENT));
        match jobs.scope.queueing(meta).await.map_err(lookup_failed)? {
            _ if meta.is_deleting() => return Ok(findings.into()),
            Queueing::Queued => {}
            Queueing::Unmanaged if meta.labels.contains_key(label::QUEUE_NAME) => {
                findings.warn(queue_field(), format_args!("has no effect: {UNMANAGED_NAMESPACE}"));
                return Ok(findings.into());
            }
            Queueing::Unmanaged
                if old.as_ref().is_some_and(|old| old.metadata.labels.contains_key(label::QUEUE_NAME)) =>
            {
                return Err(Answer::refusal(format!("{}: cannot be removed", queue_field())));
            }
            _ => return Ok(findings.into()),
        }
        check_labels(meta, &mut findings);
        if let Some(old) = old {
            self.check_update(&new, &old, &mut findings);
            if !marks_differ(meta, &old.metadata) {
                return Ok(findings.into());
            }
        }

        validation::unsupported_annotations(meta, &mut findings);
        validation::misplaced_annotations(meta, &mut findings);
        let for_pods = [
            label::MAX_EXEC_TIME_SECONDS,
            label::PREBUILT_WORKLOAD_NAME,
            annotation::ADMISSION_GATED_BY,
            annotation::EXPECTED_RUN_TIME,
        ];
        let is_unread = |key: &&str| self == Self::Deployment || *key == label::PREBUILT_WORKLOAD_NAME;
        for key in
            for_pods.into_iter().filter(is_unread).filter(|key| meta.label(key).or(meta.annotation(key)).is_some())
        {
            findings.warn(key, format_args!("has no effect on a {}", self.kind().name));
        }
        if self == Self::StatefulSet {
            StatedLimit::of(meta, None).check(None, &jobs.workloads.policies, &mut findings);
        }
        let pod_set = PodSet::new(PodSet::default_name(), new.spec.template.clone(), 1);
        validation::pod_set("spec.template", &pod_set, &mut findings);
        let advice = jobs.advise(meta, &[pod_set]).await.unwrap_or_default();
        findings.warnings.extend(advice.into_iter().map(|event| Finding::general(event.note)));
        Ok(findings.into())
    }

    fn check_update(self, new: &Reviewed, old: &Reviewed, findings: &mut Findings) {
        let runs = old.status.ready_replicas > 0;
        check_changes(&new.metadata, &old.metadata, [runs; 2], false, findings);
        if self == Self::Deployment || old.spec.replicas == 0 || new.spec.replicas == 0 {
            return;
        }
        // All its pods share one admission, which cannot grow.
        if new.spec.replicas > old.spec.replicas {
            findings.refuse("spec.replicas", "can grow only from 0 while the StatefulSet is queued");
        }
        let (new, old) = (new.spec.pods(), old.spec.pods());
        let topology = |pods: &PodTemplate| TopologyRequest::from_annotations(&pods.metadata.annotations).ok();
        if topology(&old).is_some() && topology(&new) != topology(&old) {
            findings.refuse("spec.template.metadata.annotations", "can change in topology only while replicas is 0");
        }
        let (new, old) = (&new.spec, &old.spec);
        if footprint(new) != footprint(old) || placement(new) != placement(old) {
            findings.refuse("spec.template.spec", "can change in resources or placement only while replicas is 0");
        }
    }
}
