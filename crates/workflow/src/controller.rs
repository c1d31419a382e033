//! The controller's caches and clients, which all reconciles share.

use std::{cmp::Reverse, collections::HashMap, sync::Once};

use berth_api::{FlyteWorkflow, Key, Meta, kinds, kueue::names::label, pod::Pod};
use berth_flyte::names::NODE_ANNOTATION;
use berth_nodes::Health;
use berth_runtime::{Context, Indexer, Store, WorkQueue};
use berth_store::Storage;
use berth_workload::{Workloads, misplaced};
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::{
    config::Config,
    definitions::Definitions,
    flyteadmin::Admin,
    metadata::{CACHE_KEY, WORKFLOW_UID, job_of, workflow_of},
    metrics::Metrics,
    notification::Notifier,
    operators::Operators,
    plan::Children,
    reservations::Reservations,
    schedule::Schedules,
    state::WorkflowState,
    unsaved::Unsaved,
};

pub(crate) struct Workflows {
    pub(crate) context: Context,
    pub(crate) config: Config,
    pub(crate) storage: Storage,
    pub(crate) admin: Option<Admin>,
    pub(crate) health: Health,
    pub(crate) objects: Store<FlyteWorkflow>,
    pub(crate) pods_by_workflow: Indexer<Pod>,
    pub(crate) workloads: Workloads,
    pub(crate) schedules: Schedules,
    pub(crate) notifier: Notifier,
    pub(crate) operators: Operators,
    pub(crate) queue: WorkQueue,
    /// A reconcile takes its workflow's out, and puts it back.
    pub(crate) states: Mutex<HashMap<Key, WorkflowState>>,
    pub(crate) definitions: Definitions,
    pub(crate) reservations: Reservations,
    pub(crate) unsaved: Unsaved,
    /// Whether the reservations have been worked out from the work that an earlier manager began.
    pub(crate) restored: Once,
    pub(crate) metrics: Metrics,
}

impl Workflows {
    /// Those of the workflow with this UID, and those that other workflows of its name left behind.
    pub(crate) fn children(&self, key: &Key, uid: &str, now: Timestamp) -> (Children, Children) {
        let is_own = |meta: &Meta| meta.controller().is_some_and(|owner| owner.uid == uid);
        let is_own_pod =
            |pod: &Meta| is_own(pod) || (job_of(pod).is_some() && pod.annotation(WORKFLOW_UID) == Some(uid));
        let mut pods = self.pods_by_workflow.get(key);
        let workloads = self.workloads.of_job(&kinds::FLYTE_WORKFLOW, key);
        pods.retain(|pod| workflow_of(&pod.metadata).as_ref() == Some(key));
        let (pods, orphan_pods) = pods.into_iter().partition(|pod| is_own_pod(&pod.metadata));
        let (workloads, orphans) = workloads.into_iter().partition(|workload| is_own(&workload.metadata));

        let [mut own, mut orphans] = [Children::new(pods, workloads, now), Children::new(orphan_pods, orphans, now)];
        for children in [&mut own, &mut orphans] {
            // A pod whose labels or owner were edited still uses the quota.
            for workload in children.workloads.values().filter(|workload| workload.holds_quota()) {
                let key = workload.metadata.key();
                children.charged.insert(key.clone(), self.workloads.live_pods(&key, now));
            }
        }
        let jobs = self.operators.jobs_of(key).into_iter();
        let (jobs, orphan_jobs) = jobs.partition(|job| job.metadata.owner_references.iter().any(|it| it.uid == uid));
        own.add_jobs(jobs);
        orphans.add_jobs(orphan_jobs);
        let at_risk = own.pods.iter().filter(|(_, pod)| pod.status.phase != "Succeeded");
        own.sick = at_risk.filter_map(|(name, pod)| Some((name.clone(), self.health.must_move(pod)?))).collect();
        for workload in own.workloads.values().filter(|workload| workload.holds_quota()) {
            let pods = self.workloads.pods_of(&workload.metadata.key());
            let misplaced = misplaced(workload, &pods);
            own.misplaced.extend(misplaced.into_iter().map(|pod| pod.metadata.name.clone()));
        }
        own.is_movable = self.objects.get(key).and_then(|it| Some(it.metadata.label(label::MOVABLE)? == "true"));
        let missing_flavor = own.workloads.iter().filter(|(_, workload)| self.workloads.has_lost_flavor(workload));
        own.missing_flavor = missing_flavor.map(|(name, _)| name.clone()).collect();
        own.has_own_queue = self.config.has_own_queue;
        own.has_default_queue = self.workloads.has_default_queue(key.namespace());
        (own, orphans)
    }

    /// The newest pod or Workload of a cache key holds the reservation. One that is done is freed by its reconcile.
    pub(crate) fn restore_reservations(&self) {
        let mut holders = Vec::new();
        for object in self.objects.all() {
            let workflow = object.metadata.key();
            let children = self.children(&workflow, &object.metadata.uid, Timestamp::now()).0;
            let pods = children.pods.values().map(|pod| &pod.metadata);
            for child in pods.chain(children.workloads.values().map(|workload| &workload.metadata)) {
                if let Some((key, node)) = child.annotation(CACHE_KEY).zip(child.annotation(NODE_ANNOTATION)) {
                    let rank = Reverse((children.is_busy(node), child.created()));
                    holders.push((rank, workflow.clone(), key.to_owned(), node.to_owned()));
                }
            }
        }
        holders.sort_by_key(|(rank, ..)| *rank);
        for (_, workflow, key, node) in holders {
            self.reservations.reserve(&workflow, &key, &node);
        }
    }
}
