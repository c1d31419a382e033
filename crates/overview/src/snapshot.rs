//! The objects that the caller may read, at one moment.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock},
};

use berth_api::{
    FlyteWorkflow, Key, Kind, Meta, Object, RawJson,
    devices::{DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice},
    forecast::{Estimate, ForecastStatus},
    kueue::{
        AdmissionCheck, ClusterQueue, Cohort, LocalQueue, MultiKueueCluster, ResourceFlavor, Topology, TopologyLevel,
        Workload, WorkloadPriorityClass,
        names::{condition, label},
    },
    pod::{LimitRange, Pod, PodSpec, PriorityClass, RuntimeClass},
    policy::{QueuePolicy, Reservation},
};
use berth_devices::{Inventory, Matches};
use berth_nodes::{HealthPolicy, Node, autoscaler};
use berth_quota::{NodeInfo, PodDefaults, PodInfo, Policy, Scheduler};
use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};

pub(crate) type Objects<T> = BTreeMap<Key, Arc<T>>;
pub(crate) type JobObject = Object<RawJson, RawJson>;

/// From this many on, the commands leave to the manager what they would otherwise work out from all of them.
pub const MANY_WORKLOADS: usize = 1000;

/// Where a snapshot's policies come from.
#[derive(Clone, Default)]
pub enum Settings {
    /// The manager's own.
    #[default]
    Read,
    /// The defaults, since the manager is not the chart's, or the caller may not read its Deployment.
    Assumed,
    /// The defaults, although the manager is known to have others. With the decoder's error.
    Undecodable(String),
}

impl Settings {
    pub fn problem(&self) -> Option<String> {
        let Self::Undecodable(cause) = self else { return None };
        Some(format!(
            "The manager's configuration cannot be decoded ({cause}). Places in line and causes are only as the manager gives them, and node health and requests are worked out with the default settings"
        ))
    }
}

#[derive(Clone, Default)]
pub struct Snapshot {
    pub settings: Settings,
    /// The manager's settings, or the defaults if those cannot be read.
    pub policy: Policy,
    pub health: HealthPolicy,
    /// The kinds that were not listed across the cluster, each with the one namespace in which it was, if any.
    pub limits: BTreeMap<String, Option<String>>,
    /// The kinds that were read, by name.
    pub kinds: BTreeMap<String, Kind>,
    /// Why the watches are failing, while they are.
    pub stale: Option<String>,
    /// Whether the other jobs and Workloads were left unread, for their number.
    pub has_one_job: bool,
    /// The manager's answer or why there is none, if it was asked.
    pub forecast: Option<Result<Arc<ForecastStatus>, String>>,

    pub cluster_queues: Objects<ClusterQueue>,
    pub cohorts: Objects<Cohort>,
    pub flavors: Objects<ResourceFlavor>,
    pub topologies: Objects<Topology>,
    pub checks: Objects<AdmissionCheck>,
    pub clusters: Objects<MultiKueueCluster>,
    pub local_queues: Objects<LocalQueue>,
    pub policies: Objects<QueuePolicy>,
    pub reservations: Objects<Reservation>,
    pub workload_classes: Objects<WorkloadPriorityClass>,
    pub pod_classes: Objects<PriorityClass>,
    pub namespaces: Objects<Object>,
    limit_ranges: Objects<LimitRange>,
    runtime_classes: Objects<RuntimeClass>,
    pub nodes: Objects<Node>,
    /// Only cluster-autoscaler's status.
    config_maps: Objects<Object>,
    node_pools: Objects<Object>,
    device_classes: Objects<DeviceClass>,
    slices: Objects<ResourceSlice>,
    claim_templates: Objects<ResourceClaimTemplate>,
    claims: Objects<ResourceClaim>,
    /// These two are worked out from those when they are first needed.
    inventory: OnceLock<Arc<Inventory>>,
    claims_by_pod: OnceLock<HashMap<Key, Vec<Arc<ResourceClaim>>>>,
    pub workloads: Objects<Workload>,
    pub pods: Objects<Pod>,
    pub workflows: Objects<FlyteWorkflow>,
    pub(crate) warnings: Objects<Warning>,
    /// Every other kind, by its name.
    pub jobs: BTreeMap<String, Objects<JobObject>>,
}

/// An Event of the type `Warning`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Warning {
    pub(crate) metadata: Meta,
    pub(crate) involved_object: Meta,
    pub(crate) reason: String,
    pub(crate) action: String,
    pub(crate) message: String,
}

trait HasMeta: DeserializeOwned {
    fn meta(&mut self) -> &mut Meta;
}

macro_rules! has_meta {
    ($($type:ty),*) => {$(
        impl HasMeta for $type {
            fn meta(&mut self) -> &mut Meta {
                &mut self.metadata
            }
        }
    )*};
}

has_meta!(AdmissionCheck, ClusterQueue, Cohort, FlyteWorkflow, JobObject, LimitRange, LocalQueue, Node, Object, Pod);
has_meta!(PriorityClass, ResourceFlavor, RuntimeClass, Topology, Warning, Workload, WorkloadPriorityClass);
has_meta!(
    DeviceClass,
    MultiKueueCluster,
    QueuePolicy,
    Reservation,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice
);

/// The objects of one kind.
trait Table {
    fn set(&mut self, json: &str, exists: bool);
    fn empty(&mut self);
}

impl<T: HasMeta> Table for Objects<T> {
    /// An object that cannot be decoded reads as absent, as it does to the manager.
    fn set(&mut self, json: &str, exists: bool) {
        if let Some(mut object) = exists.then(|| serde_json::from_str::<T>(json).ok()).flatten() {
            object.meta().annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
            self.insert(object.meta().key(), Arc::new(object));
        } else if let Ok(Object { metadata, .. }) = serde_json::from_str::<Object>(json) {
            self.remove(&metadata.key());
        }
    }

    fn empty(&mut self) {
        self.clear();
    }
}

impl Snapshot {
    pub fn put(&mut self, kind: &str, json: &str) {
        self.table(kind).set(json, true);
    }

    pub fn remove(&mut self, kind: &str, json: &str) {
        self.table(kind).set(json, false);
    }

    pub fn clear(&mut self, kind: &str) {
        self.table(kind).empty();
    }

    fn table(&mut self, kind: &str) -> &mut dyn Table {
        match kind {
            "DeviceClass" | "ResourceSlice" | "ResourceClaimTemplate" => self.inventory = OnceLock::new(),
            "ResourceClaim" => self.claims_by_pod = OnceLock::new(),
            _ => {}
        }
        match kind {
            "ClusterQueue" => &mut self.cluster_queues,
            "Cohort" => &mut self.cohorts,
            "ResourceFlavor" => &mut self.flavors,
            "Topology" => &mut self.topologies,
            "AdmissionCheck" => &mut self.checks,
            "MultiKueueCluster" => &mut self.clusters,
            "LocalQueue" => &mut self.local_queues,
            "QueuePolicy" => &mut self.policies,
            "Reservation" => &mut self.reservations,
            "WorkloadPriorityClass" => &mut self.workload_classes,
            "PriorityClass" => &mut self.pod_classes,
            "Namespace" => &mut self.namespaces,
            "LimitRange" => &mut self.limit_ranges,
            "RuntimeClass" => &mut self.runtime_classes,
            "Node" => &mut self.nodes,
            "ConfigMap" => &mut self.config_maps,
            "NodePool" => &mut self.node_pools,
            "DeviceClass" => &mut self.device_classes,
            "ResourceSlice" => &mut self.slices,
            "ResourceClaimTemplate" => &mut self.claim_templates,
            "ResourceClaim" => &mut self.claims,
            "Workload" => &mut self.workloads,
            "Pod" => &mut self.pods,
            "FlyteWorkflow" => &mut self.workflows,
            "Event" => &mut self.warnings,
            _ => self.jobs.entry(kind.to_owned()).or_default(),
        }
    }

    /// Whether every object of these kinds is here.
    pub fn has_all(&self, kinds: &[&str]) -> bool {
        kinds.iter().all(|kind| !self.limits.contains_key(*kind))
    }

    /// Whether a namespace's objects of this kind are here.
    pub fn sees(&self, kind: &str, namespace: &str) -> bool {
        self.limits.get(kind).is_none_or(|only| only.as_deref() == Some(namespace))
    }

    pub fn cluster_queue(&self, name: &str) -> Option<&ClusterQueue> {
        self.cluster_queues.get(&Key::cluster(name)).map(Arc::as_ref)
    }

    /// Where a Workload holds quota, or else where it waits. Empty if its LocalQueue is missing.
    pub fn cluster_queue_of<'a>(&'a self, workload: &'a Workload) -> &'a str {
        let awaited = || self.local_queues.get(&workload.local_queue()).map_or("", |queue| &queue.spec.cluster_queue);
        workload.reservation().map_or_else(awaited, |admission| &admission.cluster_queue)
    }

    /// How many of the chosen Workloads are admitted and unfinished. One that waits for an admission check is not.
    pub fn count_admitted(&self, is_chosen: impl Fn(&Workload) -> bool) -> usize {
        self.workloads.values().filter(|it| it.is_admitted() && !it.is_finished() && is_chosen(it)).count()
    }

    /// Whether any work is seen to go to other clusters.
    pub fn dispatches(&self) -> bool {
        let is_sent =
            |it: &Arc<Workload>| it.status.cluster_name.is_some() || !it.status.nominated_cluster_names.is_empty();
        !self.clusters.is_empty() || self.workloads.values().any(is_sent)
    }

    pub(crate) fn answer(&self) -> Option<&ForecastStatus> {
        self.forecast.as_ref()?.as_deref().ok()
    }

    /// Nothing if the Workload has been admitted or evicted since the forecast was made.
    pub(crate) fn estimate(&self, workload: &Workload) -> Option<&Estimate> {
        let answer = self.answer()?;
        let changes = [condition::QUOTA_RESERVED, condition::EVICTED].map(|it| workload.status.conditions.if_true(it));
        let is_outdated = changes.into_iter().flatten().any(|change| Some(change.since()) > answer.at);
        answer.estimates.get(&workload.metadata.uid).filter(|_| !is_outdated)
    }

    /// Whether all is here that decides what is free on each node.
    pub fn has_node_usage(&self) -> bool {
        self.has_all(&["Node", "Pod", "ResourceFlavor", "Workload"])
            && self.has_all(&berth_api::devices::KINDS.each_ref().map(|kind| &*kind.name))
    }

    /// Nothing if none is seen, and the caller may not look everywhere.
    pub fn runs_autoscaler(&self, now: Timestamp) -> Option<bool> {
        let key = autoscaler::status_key();
        let until = self.config_maps.get(&key).and_then(|status| autoscaler::running_until(&status.metadata));
        let runs = until > Some(now) || !self.node_pools.is_empty();
        (runs || (self.sees("ConfigMap", key.namespace()) && self.has_all(&["NodePool"]))).then_some(runs)
    }

    /// A scheduler that knows the queues and the nodes, and no Workload or pod yet.
    pub fn scheduler(&self, now: Timestamp) -> Scheduler {
        let mut scheduler = Scheduler::new(self.policy.clone());
        scheduler.set_autoscaler(self.runs_autoscaler(now) == Some(true));
        self.nodes.iter().for_each(|(key, node)| scheduler.set_node(key.name(), Some(self.node_info(node))));
        if !self.has_all(&["Topology"]) {
            // A missing Topology would make its queues inactive, and these are only hidden.
            let mut assumed = Topology::default();
            assumed.spec.levels.push(TopologyLevel { node_label: label::HOSTNAME.to_owned() });
            for name in self.flavors.values().filter_map(|flavor| flavor.spec.topology_name.as_deref()) {
                scheduler.set_topology(name, Some(&assumed));
            }
        }
        self.topologies.iter().for_each(|(key, topology)| scheduler.set_topology(key.name(), Some(topology)));
        self.flavors.iter().for_each(|(key, flavor)| scheduler.set_flavor(key.name(), Some(flavor)));
        self.checks.iter().for_each(|(key, check)| scheduler.set_check(key.name(), Some(check)));
        self.cohorts.iter().for_each(|(key, cohort)| scheduler.set_cohort(key.name(), Some(cohort)));
        self.cluster_queues.iter().for_each(|(key, queue)| scheduler.set_cluster_queue(key.name(), Some(queue)));
        self.local_queues.iter().for_each(|(key, queue)| scheduler.set_local_queue(key, Some(queue)));
        self.policies.iter().for_each(|(key, policy)| scheduler.set_queue_policy(key.name(), Some(policy)));
        self.reservations.iter().for_each(|(key, window)| scheduler.set_reservation(key.name(), Some(window)));
        for (key, namespace) in &self.namespaces {
            scheduler.set_namespace(key.name(), Some(&namespace.metadata.labels));
        }
        scheduler
    }

    /// What the API server would add to a pod.
    pub fn pod_defaults(&self, namespace: &str, spec: &PodSpec) -> PodDefaults {
        let from = self.limit_ranges.range(Key::new(namespace, "")..);
        let ranges = from.take_while(|(key, _)| key.namespace() == namespace);
        let class = self.runtime_classes.get(&Key::cluster(&spec.runtime_class_name)).cloned().unwrap_or_default();
        PodDefaults {
            limits: ranges.flat_map(|(_, range)| range.spec.limits.clone()).collect(),
            overhead: class.overhead.pod_fixed.clone(),
            node_selector: class.scheduling.node_selector.clone(),
            tolerations: class.scheduling.tolerations.clone(),
            devices: self.inventory().of_pod(namespace, spec),
            ..PodDefaults::default()
        }
    }

    pub(crate) fn inventory(&self) -> &Inventory {
        self.inventory.get_or_init(|| {
            let Some(mappings) = &self.policy.resources.device_class_mappings else { return Arc::default() };
            let objects = berth_devices::Objects {
                classes: self.device_classes.values().cloned().collect(),
                slices: self.slices.values().cloned().collect(),
                templates: self.claim_templates.values().cloned().collect(),
            };
            Arc::new(Inventory::new(mappings, &objects, &mut Matches::default()))
        })
    }

    /// With its devices.
    pub(crate) fn node_info(&self, node: &Node) -> NodeInfo {
        let mut info = node.info(&self.health);
        self.inventory().add_to_node(&node.metadata.name, &mut info.labels, &mut info.allocatable);
        info
    }

    /// With the devices that it has been allocated.
    pub fn pod_info(&self, pod: &Pod) -> Option<PodInfo> {
        let by_pod = self.claims_by_pod.get_or_init(|| {
            let mut by_pod = HashMap::<_, Vec<_>>::new();
            for (pod, claim) in self.claims.values().filter_map(|claim| Some((claim.pod()?, claim))) {
                by_pod.entry(pod).or_default().push(claim.clone());
            }
            by_pod
        });
        let (mut info, claims) = (PodInfo::of(pod)?, by_pod.get(&pod.metadata.key()).into_iter().flatten());
        self.inventory().add_to_pod(claims.map(Arc::as_ref), &mut info.requests);
        Some(info)
    }
}
