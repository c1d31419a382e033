//! The pods and Workloads of one workflow.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use berth_api::{Key, Meta, kueue::Workload, pod::Pod};
use berth_flyte::names::NODE_ANNOTATION;
use berth_workload::LivePods;
use jiff::Timestamp;

use super::pod_state::may_run;

/// By name.
#[derive(Default)]
pub(crate) struct Children {
    pub(crate) pods: BTreeMap<String, Arc<Pod>>,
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
    /// By a node's path, a pod that may still be doing its work.
    busy: BTreeMap<String, Arc<Pod>>,
    /// The state of the pods under each Workload.
    pub(crate) charged: HashMap<Key, LivePods>,
}

impl Children {
    pub(crate) fn new(pods: Vec<Arc<Pod>>, workloads: Vec<Arc<Workload>>, now: Timestamp) -> Self {
        let mut children = Self::default();
        let path = |meta: &Meta| meta.annotation(NODE_ANNOTATION).unwrap_or_default().to_owned();
        for pod in pods {
            let live = LivePods::one(&pod, now);
            if may_run(&pod) {
                children.busy.insert(path(&pod.metadata), pod.clone());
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

    /// Whether a node, or one within it, was started by a manager that died before it wrote that down.
    pub(crate) fn has_begun(&self, path: &str) -> bool {
        let within = inside(path);
        self.begun.contains(path) || self.begun.range(within.clone()..).next().is_some_and(|it| it.starts_with(&within))
    }

    /// The empty path means the whole workflow.
    pub(crate) fn is_busy(&self, path: &str) -> bool {
        self.busy_pod(path).is_some()
    }

    /// A pod of this node, or of one within it, that may still be doing its work.
    pub(crate) fn busy_pod(&self, path: &str) -> Option<&Arc<Pod>> {
        let within = inside(path);
        let next = self.busy.range(within.clone()..).next().filter(|(inner, _)| inner.starts_with(&within));
        self.busy.get(path).or(next.map(|(_, pod)| pod))
    }

    pub(crate) fn charged_to(&self, workload: &Workload) -> LivePods {
        self.charged.get(&workload.metadata.key()).copied().unwrap_or_default()
    }
}

/// How the paths of the nodes within this one start.
fn inside(path: &str) -> String {
    if path.is_empty() { String::new() } else { format!("{path}/") }
}
