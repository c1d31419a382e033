//! Deployments, StatefulSets and LeaderWorkerSets. Their webhooks mark the pod templates, and the pods are queued from
//! there: a Deployment's one by one, a StatefulSet's as one serving group, a LeaderWorkerSet's as one for each replica.

use std::sync::Arc;

use berth_api::{
    Finding, Findings, Kind, Meta, Object, RawJson, json, kinds,
    kueue::{
        PodSet, TopologyRequest, is_copy,
        names::{DEFAULT_LOCAL_QUEUE, annotation, label, topology},
        validation,
    },
    pod::{PodTemplate, TemplateMeta, names, replica},
};
use berth_runtime::{
    Source, watched,
    webhook::{Answer, Owner, Phase, Review, Webhook},
};
use berth_workload::{StatedLimit, footprint, placement};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::replicas::{self, Replica};
use crate::{
    labels::{UNMANAGED_NAMESPACE, check_changes, check_labels, lookup_failed, marks_differ, queue_field},
    owners::Queueing,
    state::Jobs,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Parent {
    Deployment,
    StatefulSet,
    LeaderWorkerSet,
}

#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec<Template> {
    pub(super) replicas: usize,
    pub(super) template: Template,
    /// What a LeaderWorkerSet has in place of `template`.
    pub(super) leader_worker_template: Option<Replica>,
}

impl<Template: Default> Default for Spec<Template> {
    fn default() -> Self {
        Self { replicas: 1, template: Template::default(), leader_worker_template: None }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    ready_replicas: usize,
}

/// Any of these kinds, as it is cached.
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
        match &self.spec.leader_worker_template {
            Some(replica) => replica.worker_template.read().is_ok_and(|it: Marks| is_marked(&it.metadata)),
            None => {
                is_marked(&self.spec.template.metadata)
                    && !replicas::is_covered(&self.metadata, &self.spec.template.metadata)
            }
        }
    }
}

fn is_marked(template: &TemplateMeta) -> bool {
    template.annotations.contains_key(names::SUSPENDING_PARENT)
}

/// Any of them, as its webhooks read it.
type Reviewed = Object<Spec<RawJson>, Status>;

impl Spec<RawJson> {
    /// These webhooks see objects that are not queued, and must not refuse one for a template that they cannot read.
    fn pods(&self) -> Vec<PodTemplate> {
        self.pod_sets().iter().map(|(_, pod_set)| pod_set.template.read().unwrap_or_default()).collect()
    }

    fn marks(&self) -> Vec<TemplateMeta> {
        self.pods().into_iter().map(|pods| pods.metadata).collect()
    }

    /// Each with the field of its template.
    fn pod_sets(&self) -> Vec<(&'static str, PodSet)> {
        let only = || vec![("spec.template", PodSet::new(PodSet::default_name(), self.template.clone(), 1))];
        self.leader_worker_template.as_ref().map_or_else(only, Replica::pod_sets)
    }
}

impl Parent {
    pub(super) const ALL: [Self; 3] = [Self::Deployment, Self::StatefulSet, Self::LeaderWorkerSet];

    pub(super) const fn framework(self) -> &'static str {
        match self {
            Self::Deployment => "deployment",
            Self::StatefulSet => "statefulset",
            Self::LeaderWorkerSet => replica::FRAMEWORK,
        }
    }

    pub(super) fn kind(self) -> Kind {
        match self {
            Self::Deployment => kinds::DEPLOYMENT,
            Self::StatefulSet => kinds::STATEFUL_SET,
            Self::LeaderWorkerSet => kinds::LEADER_WORKER_SET,
        }
    }

    pub(super) fn source(self) -> Source {
        if self == Self::LeaderWorkerSet { Source::optional(self.kind()) } else { self.kind().into() }
    }

    pub(super) fn owns_workloads(owner: &OwnerReference) -> bool {
        Self::StatefulSet.is(owner) || Self::LeaderWorkerSet.is(owner)
    }

    /// Such a StatefulSet is not queued by itself, whatever its namespace's default.
    fn is_covered(self, meta: &Meta, spec: &Spec<RawJson>) -> bool {
        self == Self::StatefulSet && spec.marks().iter().any(|pods| replicas::is_covered(meta, pods))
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
            old.metadata.label(label::QUEUE_NAME) == meta.label(label::QUEUE_NAME) && old.spec.marks() == spec.marks()
        };
        if old.as_ref().is_some_and(is_as_before) || self.is_covered(&meta, &spec) {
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

        // The queue's label also makes the pod webhook fail closed for these pods.
        let queue = (label::QUEUE_NAME, meta.label(label::QUEUE_NAME));
        // Pods go by their parent's priority class, so the template keeps its first and a change restarts none.
        let marked = old.and_then(|old| old.spec.marks().pop()).filter(is_marked);
        let priority = marked.as_ref().map_or(&meta.labels, |template| &template.labels).get(label::PRIORITY_CLASS);
        let inherited = [queue, (label::PRIORITY_CLASS, priority.map(String::as_str))];
        let inherited = inherited.into_iter().filter_map(|(key, value)| Some((key, value?)));
        // Kueue takes a LeaderWorkerSet's pod that has this label for one that it has put into its group already.
        let labels = inherited.chain((self != Self::LeaderWorkerSet).then_some((label::MANAGED, "true")));
        for (field, pod_set) in spec.pod_sets() {
            let path = |map| field.split('.').chain(["metadata", map]).collect::<Vec<_>>();
            json::object(&mut object, &path("labels"))?.extend(labels.clone().map(|(key, it)| (key.into(), it.into())));
            self.annotate(json::object(&mut object, &path("annotations"))?, &pod_set.name);
        }
        Ok(Answer::edited(object))
    }

    fn annotate(self, annotations: &mut Map<String, Value>, pod_set: &str) {
        annotations.insert(names::SUSPENDING_PARENT.into(), self.framework().into());
        if self == Self::LeaderWorkerSet {
            annotations.insert(names::GROUP_SERVING.into(), "true".into());
        }
        // Workers are numbered from 1. Placement allows for that itself where they are in a group with their leader.
        if pod_set == replicas::WORKER {
            annotations.remove(topology::INDEX_OFFSET);
            let offset =
                (!annotations.contains_key(topology::GROUP_NAME)).then(|| (topology::INDEX_OFFSET.into(), "1".into()));
            annotations.extend(offset);
        }
    }

    async fn validate(self, jobs: Arc<Jobs>, review: Review) -> Result<Answer, Answer> {
        let (mut new, old): (Reviewed, _) = review.objects()?;
        new.metadata.namespace.clone_from(&review.namespace);
        let (meta, mut findings) = (&new.metadata, Findings::default());
        let old = old.filter(|old| old.spec.marks().iter().any(is_marked));
        match jobs.scope.queueing(meta).await.map_err(lookup_failed)? {
            _ if meta.is_deleting() || self.is_covered(meta, &new.spec) => return Ok(findings.into()),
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
        validation::not_elastic(meta, &mut findings);
        validation::misplaced_annotations(meta, &mut findings);
        let for_pods = [
            label::MAX_EXEC_TIME_SECONDS,
            label::PREBUILT_WORKLOAD_NAME,
            annotation::ADMISSION_GATED_BY,
            annotation::EXPECTED_RUN_TIME,
        ];
        let is_unread =
            |key: &&str| self == Self::Deployment || (*key == label::PREBUILT_WORKLOAD_NAME && !is_copy(meta));
        for key in
            for_pods.into_iter().filter(is_unread).filter(|key| meta.label(key).or(meta.annotation(key)).is_some())
        {
            findings.warn(key, format_args!("has no effect on a {}", self.kind().name));
        }
        if self != Self::Deployment {
            StatedLimit::of(meta, None).check(None, &jobs.workloads.policies, &mut findings);
        }
        let mut pod_sets: Vec<_> = new.spec.pod_sets().into_iter().map(|(field, it)| (field.to_owned(), it)).collect();
        pod_sets.iter().for_each(|(field, pod_set)| validation::pod_set(field, pod_set, &mut findings));
        if self == Self::LeaderWorkerSet && pod_sets.iter_mut().all(|(_, pod_set)| pod_set.read_topology().is_ok()) {
            validation::new_pod_sets(&pod_sets, &mut findings);
        }
        let pod_sets: Vec<_> = pod_sets.into_iter().map(|(_, pod_set)| pod_set).collect();
        let advice = jobs.advise(meta, &pod_sets).await.unwrap_or_default();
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
        if self == Self::StatefulSet && new.spec.replicas > old.spec.replicas {
            findings.refuse("spec.replicas", "can grow only from 0 while the StatefulSet is queued");
        }
        let counts = |spec: &Spec<RawJson>| spec.pod_sets().into_iter().map(|(_, pod_set)| pod_set.count);
        if !counts(&new.spec).eq(counts(&old.spec)) {
            let why = "can change its size, or gain or lose its leaderTemplate, only while replicas is 0";
            return findings.refuse("spec.leaderWorkerTemplate", why);
        }
        let topology = |pods: &PodTemplate| TopologyRequest::from_annotations(&pods.metadata.annotations).ok();
        for ((field, _), (new, old)) in
            new.spec.pod_sets().into_iter().zip(new.spec.pods().into_iter().zip(old.spec.pods()))
        {
            if topology(&old).is_some() && topology(&new) != topology(&old) {
                findings.refuse(
                    format_args!("{field}.metadata.annotations"),
                    "can change in topology only while replicas is 0",
                );
            }
            let (new, old) = (&new.spec, &old.spec);
            if footprint(new) != footprint(old) || placement(new) != placement(old) {
                findings.refuse(
                    format_args!("{field}.spec"),
                    "can change in resources or placement only while replicas is 0",
                );
            }
        }
    }
}
