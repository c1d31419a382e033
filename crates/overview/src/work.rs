//! Sorts Workloads and pods under the jobs that people submitted.

use std::collections::{BTreeMap, HashMap};

use berth_api::{
    FlyteWorkflow, Key, Meta, event,
    kueue::{
        SliceRole, Workload,
        names::{annotation, label},
    },
    pod::{Pod, names},
};

use crate::snapshot::{JobObject, Snapshot, Warning};

/// A kind, and the key of an object of it.
pub(crate) type Id<'a> = (&'a str, Key);

pub const POD_GROUP: &str = "PodGroup";

#[derive(Clone, Copy)]
pub(crate) enum Job<'a> {
    Object(&'a JobObject),
    Workflow(&'a FlyteWorkflow),
    /// A lone pod, or the first of a group.
    Pod(&'a Pod),
}

impl<'a> Job<'a> {
    fn meta(self) -> &'a Meta {
        match self {
            Self::Object(job) => &job.metadata,
            Self::Workflow(workflow) => &workflow.metadata,
            Self::Pod(pod) => &pod.metadata,
        }
    }
}

pub struct Work<'a> {
    pub kind: &'a str,
    pub key: Key,
    /// The job's. If that cannot be read, or there is none, its first Workload's or pod's.
    pub meta: &'a Meta,
    pub(crate) job: Option<Job<'a>>,
    pub workloads: Vec<&'a Workload>,
    pub pods: Vec<&'a Pod>,
    /// Of a lone pod or of a Deployment's, oldest first. The pod and its Workload soon go, and the Event stays.
    pub(crate) evicted_pods: Vec<&'a Warning>,
}

/// The name of a kind on the command line.
pub fn short_kind(kind: &str) -> String {
    if kind == "FlyteWorkflow" { "workflow".to_owned() } else { kind.to_lowercase() }
}

impl<'a> Work<'a> {
    /// Such as `job/train`.
    pub fn title(&self) -> String {
        format!("{}/{}", short_kind(self.kind), self.key.name())
    }

    /// Its title, with its namespace unless it is this one.
    pub fn title_from(&self, namespace: &str) -> String {
        match self.key.namespace() {
            own if own == namespace => self.title(),
            own => format!("{} in {own}", self.title()),
        }
    }

    /// An edit of a StatefulSet changes its submitter, but not whose cap and usage its admission counts for.
    pub fn submitter(&self) -> Option<&'a str> {
        match (self.job, &self.workloads[..]) {
            (Some(_), [only]) if only.holds_quota() && only.submitter().is_some() => only.submitter(),
            (Some(job), _) => job.meta().annotation(annotation::SUBMITTER),
            (None, all) => all.first()?.submitter(),
        }
    }

    /// Whether the job's own object is known, and not only its Workloads.
    pub fn is_read(&self) -> bool {
        self.job.is_some()
    }

    pub fn spec(&self) -> serde_json::Value {
        match self.job {
            Some(Job::Object(job)) => job.spec.to_value(),
            Some(Job::Pod(pod)) => pod.spec.to_value(),
            _ => serde_json::Value::Null,
        }
    }

    pub fn is_queued(&self) -> bool {
        !self.workloads.is_empty()
            || [label::QUEUE_NAME, label::MANAGED].iter().any(|key| self.meta.label(key).is_some())
    }

    /// Whether Berth has any part in it.
    pub(crate) fn is_ours(&self) -> bool {
        self.is_queued() || matches!(self.kind, "AppWrapper" | "ElasticBatchJob" | "FlyteWorkflow")
    }

    /// The slice that it runs under, and the larger one that waits to take over.
    pub(crate) fn growth(&self) -> Option<(&'a Workload, &'a Workload)> {
        let mut replacements = self.unfinished().filter(|it| it.base_key().is_some());
        replacements.find_map(|it| Some((self.unfinished().find(|base| base.is_admitted() && it.replaces(base))?, it)))
    }

    pub fn unfinished(&self) -> impl Iterator<Item = &'a Workload> {
        self.workloads.iter().copied().filter(|workload| !workload.is_finished())
    }
}

#[derive(Default)]
pub(crate) struct Works<'a> {
    pub(crate) all: BTreeMap<Id<'a>, Work<'a>>,
    /// For each Workload, pod and inner job, what it is part of.
    owners: HashMap<Id<'a>, Id<'a>>,
}

impl<'a> Works<'a> {
    pub(crate) fn of(snapshot: &'a Snapshot) -> Self {
        let mut works = Self::default();
        for (kind, jobs) in &snapshot.jobs {
            for (key, job) in jobs {
                works.add_job(&(kind, key.clone()), Job::Object(job));
            }
        }
        for (key, workflow) in &snapshot.workflows {
            works.add_job(&("FlyteWorkflow", key.clone()), Job::Workflow(workflow));
        }
        for workload in snapshot.workloads.values() {
            works.add_workload(workload, snapshot);
        }
        for work in works
            .all
            .values_mut()
            .filter(|work| work.kind != "Workload" && work.workloads.iter().any(|it| it.is_slice()))
        {
            let slices = work.workloads.clone();
            work.workloads.retain(|it| matches!(it.role_among(&slices), SliceRole::Current | SliceRole::Replacement));
        }
        works.fold_inner_jobs();
        for pod in snapshot.pods.values() {
            works.add_pod(pod);
        }
        let is_eviction = |warning: &&Warning| [event::PREEMPT_POD, event::EVICT_POD].contains(&&*warning.action);
        let mut evictions: Vec<_> = snapshot.warnings.values().map(AsRef::as_ref).filter(is_eviction).collect();
        evictions.sort_by_key(|eviction| eviction.metadata.version());
        for eviction in evictions {
            works.add_evicted_pod(eviction);
        }
        works
    }

    /// The work that is this object, or that it is part of.
    pub(crate) fn find(&self, id: &Id<'a>) -> Option<&Work<'a>> {
        self.all.get(self.owners.get(id).unwrap_or(id))
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = &Id<'a>> {
        self.all.keys().chain(self.owners.keys())
    }

    fn entry(&mut self, id: &Id<'a>, meta: &'a Meta) -> &mut Work<'a> {
        let new = || Work {
            kind: id.0,
            key: id.1.clone(),
            meta,
            job: None,
            workloads: Vec::new(),
            pods: Vec::new(),
            evicted_pods: Vec::new(),
        };
        self.all.entry(id.clone()).or_insert_with(new)
    }

    fn add_job(&mut self, id: &Id<'a>, job: Job<'a>) {
        self.entry(id, job.meta()).job = Some(job);
    }

    fn add_workload(&mut self, workload: &'a Workload, snapshot: &'a Snapshot) {
        let meta = &workload.metadata;
        let (own, owner) = (("Workload", meta.key()), meta.controller().or(meta.owner_references.first()));
        let id = owner.map_or(own.clone(), |owner| {
            let key = Key::new(&meta.namespace, &owner.name);
            match owner.kind.as_str() {
                "Pod" if meta.annotation(names::IS_GROUP_WORKLOAD).is_some() => (POD_GROUP, meta.key()),
                "Pod" => match snapshot.pods.get(&key) {
                    Some(pod) => deployment_of(pod),
                    None => self.deployment_named_in(&key),
                }
                .unwrap_or(("Pod", key)),
                // One that an earlier job of this name has left behind stands alone.
                kind => match self.all.get(&(kind, key.clone())) {
                    Some(work) if work.job.is_some() && work.meta.uid != owner.uid => own.clone(),
                    _ => (kind, key),
                },
            }
        });
        self.entry(&id, meta).workloads.push(workload);
        if workload.is_slice() {
            self.owners.insert(("Workload", workload.pods_key()), id.clone());
        }
        self.owners.insert(own, id);
    }

    /// A job within another, with no Workload of its own, is part of that one. A scheduled run is not.
    fn fold_inner_jobs(&mut self) {
        let parent = |id: &Id<'a>| {
            let work = self.all.get(id).filter(|work| work.workloads.is_empty())?;
            let owner = work.meta.controller().filter(|owner| owner.kind != work.kind)?;
            Some((owner.kind.as_str(), Key::new(id.1.namespace(), &owner.name))).filter(|id| self.all.contains_key(id))
        };
        // Owners that go round in a circle have no top.
        let top = |id: &Id<'a>| std::iter::successors(parent(id), parent).take(10).find(|id| parent(id).is_none());
        let inner: Vec<_> = self.all.keys().filter_map(|id| Some((id.clone(), top(id)?))).collect();
        for (id, top) in inner {
            self.all.remove(&id);
            self.owners.insert(id, top);
        }
    }

    fn add_pod(&mut self, pod: &'a Pod) {
        let (meta, own) = (&pod.metadata, ("Pod", pod.metadata.key()));
        let workload = pod.workload().or(pod.group()).map(|key| ("Workload", key));
        let owner = meta.controller().map(|owner| (owner.kind.as_str(), Key::new(&meta.namespace, &owner.name)));
        let candidates = [workload, Some(own.clone()), deployment_of(pod), owner];
        let known = candidates.iter().flatten().find_map(|id| self.find(id)).map(|work| (work.kind, work.key.clone()));
        let id = known.or(pod.group().map(|group| (POD_GROUP, group))).unwrap_or(own.clone());
        let work = self.entry(&id, meta);
        if matches!(id.0, "Pod" | POD_GROUP) && work.job.is_none() {
            (work.job, work.meta) = (Some(Job::Pod(pod)), meta);
        }
        work.pods.push(pod);
        self.owners.insert(own, id);
    }

    fn add_evicted_pod(&mut self, eviction: &'a Warning) {
        let own = ("Pod", eviction.involved_object.key());
        let id = self.owners.get(&own).cloned().or_else(|| self.deployment_named_in(&own.1)).unwrap_or(own.clone());
        // The Workload of a group outlasts its pods, and tells of the eviction itself.
        if matches!(id.0, "Pod" | "Deployment") {
            self.entry(&id, &eviction.metadata).evicted_pods.push(eviction);
            self.owners.insert(own, id);
        }
    }

    /// For a pod that is gone, and has left only its name: `DEPLOYMENT-HASH-SUFFIX`.
    fn deployment_named_in(&self, pod: &Key) -> Option<Id<'a>> {
        let (replica_set, _) = pod.name().rsplit_once('-').filter(|(_, suffix)| suffix.len() == 5)?;
        let id = ("Deployment", Key::new(pod.namespace(), replica_set.rsplit_once('-')?.0));
        self.all.contains_key(&id).then_some(id)
    }
}

/// A ReplicaSet is named after its Deployment and its pods' hash.
fn deployment_of(pod: &Pod) -> Option<Id<'static>> {
    let owner = pod.metadata.controller().filter(|owner| owner.kind == "ReplicaSet")?;
    let name = owner.name.strip_suffix(pod.metadata.label("pod-template-hash")?)?.strip_suffix('-')?;
    Some(("Deployment", Key::new(&pod.metadata.namespace, name)))
}
