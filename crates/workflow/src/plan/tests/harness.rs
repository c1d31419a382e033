//! A cluster and a store in memory, which do at once whatever a plan says.

use std::collections::{BTreeMap, HashMap};

use berth_api::{
    FlyteWorkflow, Labels,
    kueue::{
        Admission, ClusterQueueSpec, Eviction, Workload,
        names::{annotation, label},
    },
    pod::Pod,
};
use berth_flyte::{
    proto::{LiteralMap, WorkflowExecutionIdentifier},
    status::Status,
};
use berth_nodes::HealthPolicy;
use berth_store::{Path, Root};
use berth_workload::Step;
use jiff::{SignedDuration, Timestamp};
use prost::Message;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    config::Config,
    plan::{
        children::Children,
        cleanup::{Stage, plan_cleanup},
        events::report_workflow,
        job::Job,
        observed::{Execution, Fetched, Observed, OperatorError},
        output::{AdminEvent, Body, Creation, Lookup, NewJob},
        plugin::plugins_for,
        workflow::plan_round,
    },
};

pub(crate) struct Harness {
    pub(crate) object: FlyteWorkflow,
    pub(crate) config: Config,
    pub(crate) status: Status,
    pub(crate) store: HashMap<Path, Vec<u8>>,
    pub(crate) template: Option<Value>,
    /// Every pod that was ever created, and those that there are.
    pub(crate) created: Vec<Value>,
    pub(crate) pods: BTreeMap<String, Pod>,
    /// As they were created, with their statuses.
    pub(crate) jobs: BTreeMap<String, (NewJob, Value)>,
    pub(crate) has_operators: bool,
    pub(crate) workloads: BTreeMap<String, Workload>,
    pub(crate) has_lost_flavor: bool,
    pub(crate) wake: Option<Timestamp>,
    /// With this, it is reported to a flyteadmin that never has an answer.
    pub(crate) reported_as: Option<WorkflowExecutionIdentifier>,
    pub(crate) events: Vec<AdminEvent>,
    /// Who holds each cache key.
    holders: HashMap<String, String>,
    pub(crate) now: Timestamp,
}

pub(crate) fn int(number: i64) -> Value {
    json!({"scalar": {"primitive": {"integer": number}}})
}

pub(crate) fn merged(mut base: Value, over: &Value) -> Value {
    for (key, value) in over.as_object().into_iter().flatten() {
        base[key] =
            if base[key].is_object() && value.is_object() { merged(base[key].take(), value) } else { value.clone() };
    }
    base
}

impl Harness {
    /// The workflow `w`, with the task `t`, which has the output `o0`.
    pub(crate) fn new(parts: &Value) -> Self {
        let interface = json!({"outputs": {"variables": {"o0": {}}}});
        let container = json!({"image": "i", "args": ["{{.outputPrefix}}"]});
        let task = json!({"id": {"name": "t"}, "type": "container", "interface": interface, "container": container});
        let base = json!({
            "metadata": {"name": "w", "namespace": "ns", "uid": "12345678-0"},
            "executionId": {"project": "p", "domain": "d"},
            "tasks": {"t": task},
        });
        Self {
            object: berth_api::decode(&merged(base, parts).to_string()).unwrap(),
            config: Config::default(),
            status: Status::default(),
            store: HashMap::new(),
            template: None,
            created: Vec::new(),
            pods: BTreeMap::new(),
            jobs: BTreeMap::new(),
            has_operators: true,
            workloads: BTreeMap::new(),
            has_lost_flavor: false,
            wake: None,
            reported_as: None,
            events: Vec::new(),
            holders: HashMap::new(),
            now: Timestamp::UNIX_EPOCH,
        }
    }

    /// Makes rounds until nothing changes, and returns the names of the pods that have not ended.
    pub(crate) fn settle(&mut self) -> String {
        let (execution, root, health) = (
            Execution::of(&self.object, || berth_flyte::WorkflowExt::definition(&self.object).map(Into::into)),
            Root { own: "s3://b/ns".into(), shared: Vec::new() },
            HealthPolicy::default(),
        );
        let mut fetched = Fetched::default();
        loop {
            let pods = self.pods.values().cloned().map(Into::into).collect();
            let mut children =
                Children::new(pods, self.workloads.values().cloned().map(Into::into).collect(), self.now);
            let job = |(job, status): &(NewJob, _)| {
                Job::new(job.plugin, serde_json::from_value(job.metadata.clone()).unwrap(), status)
            };
            children.add_jobs(self.jobs.values().map(job).collect());
            let admitted = self.workloads.iter().filter(|(_, workload)| workload.is_admitted());
            children.missing_flavor = admitted.filter(|_| self.has_lost_flavor).map(|(name, _)| name.clone()).collect();
            children.has_own_queue = self.config.has_own_queue;
            let (meta, config, before) = (&self.object.metadata, &self.config, self.status.clone());
            let observed = Observed {
                meta,
                execution: &execution,
                reported_as: self.reported_as.as_ref(),
                children: &children,
                fetched: &fetched,
                config,
                health: &health,
                root: &root,
                now: self.now,
            };
            let mut plan = plan_round(&observed, &mut self.status);
            report_workflow(&observed, &before, &mut self.status, &mut plan);
            self.events.append(&mut plan.events);
            let is_settled = before == self.status && plan.lookups.is_empty() && plan.creations.is_empty();
            for (path, blob) in plan.blobs.into_iter().chain(plan.cache_entries).chain(plan.records) {
                self.store.insert(path.clone(), blob.bytes.clone());
                fetched.blobs.insert(path, Ok(Some(blob)));
            }
            plan.lookups.into_iter().for_each(|lookup| self.look_up(lookup, &mut fetched));
            for creation in plan.creations {
                self.create(creation, &mut fetched);
            }
            if !is_settled {
                continue;
            }

            let held = self.holders.len();
            self.holders.retain(|key, node| plan.in_use.reservations.contains(&(key.clone(), node.clone())));
            fetched.reservations.clear();
            let cleanup = plan_cleanup(&children, &plan.in_use, Stage::Settled { delete_finished: false }, self.now);
            let is_idle = cleanup.pods.is_empty() && cleanup.jobs.is_empty() && cleanup.workloads.is_empty();
            if is_idle && held == self.holders.len() {
                self.wake = plan.wake;
                return self
                    .pods
                    .values()
                    .filter(|pod| !pod.has_ended())
                    .map(|pod| &*pod.metadata.name)
                    .collect::<Vec<_>>()
                    .join(" ");
            }
            cleanup.jobs.iter().for_each(|job| drop(self.jobs.remove(&job.metadata.name)));
            for change in cleanup.pods {
                let name = change.key().name();
                if change.body()["preconditions"].is_object() {
                    self.pods.remove(name);
                } else if let Ok(added) = Labels::deserialize(&change.body()["metadata"]["annotations"]) {
                    self.pods.get_mut(name).unwrap().metadata.annotations.extend(added);
                } else {
                    self.pods.get_mut(name).unwrap().metadata.finalizers.clear();
                }
            }
            cleanup.workloads.into_iter().for_each(|step| self.change(step));
        }
    }

    fn look_up(&mut self, lookup: Lookup, fetched: &mut Fetched) {
        match lookup {
            Lookup::Blob(path) => {
                let found = self.store.get(&path).map(|bytes| std::sync::Arc::new(bytes.clone().into()));
                fetched.blobs.insert(path, Ok(found));
            }
            Lookup::Folder(folder) => {
                let files = self.store.keys().filter(|path| path.as_str().starts_with(folder.as_str()));
                fetched.folders.insert(folder.clone(), files.cloned().collect());
            }
            Lookup::Plugin(r#type) => {
                let found = plugins_for(&r#type).next().filter(|_| self.has_operators);
                fetched.plugins.insert(r#type.clone(), found.ok_or(OperatorError::NotInstalled(r#type)));
            }
            Lookup::Answer(query) => drop(fetched.polls.insert(query, Timestamp::MAX)),
            Lookup::Package(wanted) => drop(fetched.packages.insert(wanted, None)),
            Lookup::PodTemplate(name) => drop(fetched.pod_templates.insert(name, self.template.clone())),
            Lookup::Reservation(key, node) => {
                let is_held = *self.holders.entry(key.clone()).or_insert(node.clone()) == node;
                fetched.reservations.insert((key, node), is_held);
            }
        }
    }

    fn create(&mut self, creation: Creation, fetched: &mut Fetched) {
        match creation {
            Creation::Workload { mut metadata, pod_sets } => {
                (metadata.uid, metadata.resource_version) = (metadata.name.clone(), metadata.name.clone());
                let mut workload = Workload { metadata, ..Workload::default() };
                workload.spec.pod_sets = pod_sets;
                workload.spec.queue_name.clone_from(&workload.metadata.labels[label::QUEUE_NAME]);
                self.workloads.insert(workload.metadata.name.clone(), workload);
            }
            Creation::Run { name, body: Body::Job(mut job), marker, workload, .. } => {
                fetched.blobs.remove(&marker);
                assert!(self.store.insert(marker, Vec::new()).is_none(), "{name} is created twice");
                job.metadata = merged(job.metadata, &json!({"name": name, "creationTimestamp": self.now}));
                if let Some(name) = workload {
                    job.metadata["annotations"][annotation::WORKLOAD] = name.into();
                }
                self.jobs.insert(name, (job, Value::Null));
            }
            Creation::Run { name, body: Body::Pod(mut body), marker, workload, .. } => {
                assert!(self.created.iter().all(|pod| pod["metadata"]["name"] != name), "{name} is created twice");
                fetched.blobs.remove(&marker);
                self.store.insert(marker, Vec::new());
                if let Some(name) = workload {
                    body["metadata"]["annotations"][annotation::WORKLOAD] = name.into();
                }
                let given =
                    json!({"metadata": {"uid": name, "creationTimestamp": self.now}, "status": {"phase": "Running"}});
                let pod: Pod = berth_api::decode(&merged(body.clone(), &given).to_string()).unwrap();
                self.pods.insert(name, Pod { spec: berth_api::RawJson::default(), ..pod });
                self.created.push(body);
            }
        }
    }

    fn change(&mut self, step: Step) {
        match step {
            Step::SetStatus(workload, _) => drop(self.workloads.insert(workload.metadata.name.clone(), *workload)),
            Step::RemoveFinalizer(meta) => self.workloads.get_mut(&meta.name).unwrap().metadata.finalizers.clear(),
            Step::Discard(meta) => drop(self.workloads.remove(&meta.name)),
            other => panic!("{other:?}"),
        }
    }

    pub(crate) fn pod(&self, name: &str) -> &Value {
        self.created.iter().find(|pod| pod["metadata"]["name"] == name).unwrap()
    }

    /// Ends a pod, which leaves this file behind.
    pub(crate) fn end(&mut self, pod: &str, file: &str, contents: &impl Message) -> String {
        let folder =
            self.pod(pod)["spec"]["containers"][0]["args"][0].as_str().unwrap().trim_start_matches("s3://b/ns/");
        self.store.insert(Path::parse(&format!("{folder}/{file}")).unwrap(), contents.encode_to_vec());
        "Succeeded".clone_into(&mut self.pods.get_mut(pod).unwrap().status.phase);
        self.settle()
    }

    pub(crate) fn succeed(&mut self, pod: &str, output: i64) -> String {
        let outputs: LiteralMap = serde_json::from_value(json!({"literals": {"o0": int(output)}})).unwrap();
        self.end(pod, "outputs.pb", &outputs)
    }

    pub(crate) fn fail(&mut self, pod: &str, kind: &str, origin: &str) -> String {
        let error = json!({"error": {"code": "Boom", "message": "no", "kind": kind, "origin": origin}});
        self.end(pod, "error.pb", &serde_json::from_value::<berth_flyte::proto::ErrorDocument>(error).unwrap())
    }

    pub(crate) fn after(&mut self, seconds: i64) -> String {
        self.now += SignedDuration::from_secs(seconds);
        self.settle()
    }

    pub(crate) fn admit(&mut self) -> String {
        for workload in self.workloads.values_mut().filter(|it| it.reservation().is_none()) {
            workload.reserve(Admission::default(), &ClusterQueueSpec::default(), self.now);
        }
        self.settle()
    }

    pub(crate) fn preempt(&mut self) -> String {
        for workload in self.workloads.values_mut().filter(|it| it.holds_quota()) {
            workload.evict(&Eviction::new("Preempted", ""), self.now);
        }
        self.settle()
    }

    /// The phase, and the outputs or the error's code.
    pub(crate) fn ending(&self) -> String {
        let Status { phase, error, berth, .. } = &self.status;
        format!("{phase} {}", error.as_ref().map_or(&berth.outputs, |error| &error.code)).trim_end().to_owned()
    }
}
