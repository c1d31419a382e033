//! The pods, operators' objects and Workloads of one workflow.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use berth_api::{Key, Meta, kueue::Workload, pod::Pod};
use berth_flyte::names::NODE_ANNOTATION;
use berth_workload::LivePods;
use jiff::Timestamp;

use super::{
    job::Job,
    pod_state::{may_run, waiting_for},
};
use crate::metadata::job_of;

/// By name.
#[derive(Default)]
pub(crate) struct Children {
    pub(crate) pods: BTreeMap<String, Arc<Pod>>,
    pub(crate) jobs: BTreeMap<String, Arc<Job>>,
    pub(crate) workloads: BTreeMap<String, Arc<Workload>>,
    /// The pods that must leave their node, with the resource that is bad there.
    pub(crate) sick: HashMap<String, String>,
    /// The pods that are pinned to a node on which their Workload no longer has its place.
    pub(crate) misplaced: HashSet<String>,
    /// The workflow's label `berth.dev/movable`, which goes before those of its tasks.
    pub(crate) is_movable: Option<bool>,
    /// The Workloads that were admitted on a flavor that no longer exists, so that no pod can be made under them.
    pub(crate) missing_flavor: HashSet<String>,
    pub(crate) has_default_queue: bool,
    /// Whether `PodsReady` is only kept up where it is. Berth's own queue puts it on the Workloads that need it.
    pub(crate) has_own_queue: bool,
    /// The paths of the nodes that have a pod or a Workload.
    begun: BTreeSet<String>,
    /// By a node's path, what may still be doing its work.
    busy: BTreeMap<String, Busy>,
    /// The state of the pods under each Workload.
    pub(crate) charged: HashMap<Key, LivePods>,
}

enum Busy {
    Pod(Arc<Pod>),
    Job(Arc<Job>),
}

impl Children {
    pub(crate) fn new(pods: Vec<Arc<Pod>>, workloads: Vec<Arc<Workload>>, now: Timestamp) -> Self {
        let mut children = Self::default();
        let path = |meta: &Meta| meta.annotation(NODE_ANNOTATION).unwrap_or_default().to_owned();
        for pod in pods {
            let live = LivePods::one(&pod, now);
            if may_run(&pod) {
                children.busy.insert(path(&pod.metadata), Busy::Pod(pod.clone()));
            }
            if let Some(workload) = pod.workload() {
                children.charged.entry(workload).and_modify(|all| *all = live.max(*all)).or_insert(live);
            }
            children.begun.insert(path(&pod.metadata));
            children.pods.insert(pod.metadata.name.clone(), pod);
        }
        for workload in workloads {
            children.begun.insert(path(&workload.metadata));
            children.workloads.insert(workload.metadata.name.clone(), workload);
        }
        children
    }

    /// A job keeps its quota for as long as a pod of it could start, since the gate is lifted in another loop.
    pub(crate) fn add_jobs(&mut self, jobs: Vec<Job>) {
        let mut pods = HashMap::<_, Vec<_>>::new();
        for (name, pod) in self.pods.values().filter_map(|pod| Some((job_of(&pod.metadata)?, pod))) {
            pods.entry((name.to_owned(), pod.workload())).or_default().push(pod.clone());
            if let Some(workload) = pod.workload().filter(|_| pod.is_gated() && !pod.metadata.is_deleting()) {
                self.charged.insert(workload, LivePods::Some);
            }
        }
        for mut job in jobs {
            let (name, namespace) = (job.metadata.name.clone(), &job.metadata.namespace);
            let workload = job.workload().map(|workload| Key::new(namespace, workload));
            job.pods = pods.remove(&(name.clone(), workload.clone())).unwrap_or_default();
            let job = Arc::new(job);
            if job.is_live() {
                self.charged.extend(workload.map(|workload| (workload, LivePods::Some)));
                self.busy.insert(job.node().to_owned(), Busy::Job(job.clone()));
            }
            self.begun.insert(job.node().to_owned());
            self.jobs.insert(name, job);
        }
    }

    /// Whether a node, or one within it, was started by a manager that died before it wrote that down.
    pub(crate) fn has_begun(&self, path: &str) -> bool {
        let within = inside(path);
        self.begun.contains(path) || self.begun.range(within.clone()..).next().is_some_and(|it| it.starts_with(&within))
    }

    /// The empty path means the whole workflow.
    pub(crate) fn is_busy(&self, path: &str) -> bool {
        self.waiting_for(path).is_some()
    }

    /// Names a pod or job of this node, or of one within it, that may still be doing its work.
    pub(crate) fn waiting_for(&self, path: &str) -> Option<String> {
        let within = inside(path);
        let next = self.busy.range(within.clone()..).next().filter(|(inner, _)| inner.starts_with(&within));
        Some(match self.busy.get(path).or(next.map(|(_, busy)| busy))? {
            Busy::Pod(pod) => waiting_for(pod),
            Busy::Job(job) => format!("Waiting for {} to stop", job.title()),
        })
    }

    pub(crate) fn charged_to(&self, workload: &Workload) -> LivePods {
        self.charged.get(&workload.metadata.key()).copied().unwrap_or_default()
    }
}

/// How the paths of the nodes within this one start.
fn inside(path: &str) -> String {
    if path.is_empty() { String::new() } else { format!("{path}/") }
}
