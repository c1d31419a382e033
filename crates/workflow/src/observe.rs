//! What a round is planned from.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use berth_api::{Key, Meta, kinds, kueue::Workload, pod::Pod};
use berth_flyte::{
    execution::Settings,
    graph::Definition,
    proto::{Literal, LiteralMap, WorkflowExecutionIdentifier},
};
use berth_nodes::HealthPolicy;
use berth_workload::LivePods;
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    Config, FlyteWorkflow, NODE_ANNOTATION, Path, Root, StorageError, Workflows,
    flyteadmin::{Answer, Question},
    plan::verdict::may_run,
};

pub(crate) struct Observed<'a> {
    pub(crate) meta: &'a Meta,
    pub(crate) execution: &'a Result<Execution, String>,
    /// Nothing if flyteadmin is not told of it.
    pub(crate) reported_as: Option<&'a WorkflowExecutionIdentifier>,
    pub(crate) children: &'a Children,
    pub(crate) known: &'a Known,
    pub(crate) config: &'a Config,
    pub(crate) health: &'a HealthPolicy,
    pub(crate) root: &'a Root,
    pub(crate) now: Timestamp,
}

/// The part of the object that does not change as it runs.
pub(crate) struct Execution {
    pub(crate) settings: Settings,
    /// Nothing if the closure is offloaded.
    pub(crate) definition: Option<Arc<Definition>>,
}

impl Execution {
    pub(crate) fn of(object: &FlyteWorkflow) -> Result<Self, String> {
        berth_api::syntax::label_value(&object.metadata.name).map_err(|cause| format!("metadata.name: {cause}"))?;
        let settings = object.settings()?;
        if settings.inputs.is_some() && !settings.offloaded_inputs.is_empty() {
            return Err("it has both inputs and offloadedInputs".to_owned());
        }
        let definition = settings.workflow_closure_reference.is_empty().then(|| object.definition()).transpose()?;
        Ok(Self { settings, definition: definition.map(Arc::new) })
    }
}

/// The pods and Workloads of one workflow, by name.
#[derive(Default)]
pub(crate) struct Children {
    pub(crate) pods: BTreeMap<String, Arc<Pod>>,
    pub(crate) workloads: BTreeMap<String, Arc<Workload>>,
    /// The pods that must leave their node, with the resource that is bad there.
    pub(crate) sick: HashMap<String, String>,
    /// The Workloads that were admitted on a flavor that no longer exists, so that no pod can be made under them.
    pub(crate) flavorless: HashSet<String>,
    pub(crate) has_default_queue: bool,
    /// Whether `PodsReady` is only kept up where it is. Berth's own queue puts it on the Workloads that need it.
    pub(crate) has_own_queue: bool,
    /// The paths of the nodes that have a pod or a Workload.
    begun: BTreeSet<String>,
    /// By a node's path, a pod that may still be doing its work.
    busy: BTreeMap<String, Arc<Pod>>,
    /// The state of the pods under each Workload.
    charged: HashMap<Key, LivePods>,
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

/// What has been found out for the planner, and what became of its earlier plans.
#[derive(Default)]
pub(crate) struct Known {
    pub(crate) blobs: HashMap<Path, Result<Option<Arc<Blob>>, StorageError>>,
    pub(crate) pod_templates: HashMap<String, Option<Value>>,
    /// By cache key and node, whether the node may fill that entry.
    pub(crate) reservations: HashMap<(String, String), bool>,
    /// Of pods, Workloads and child executions, by name.
    pub(crate) refusals: HashMap<String, Refusal>,
    pub(crate) answers: HashMap<Question, Answer>,

    // The rest outlives a pass.
    /// Compiled from the blobs at these paths.
    pub(crate) definitions: HashMap<Path, Arc<Definition>>,
    /// The pods whose launch this process has marked in the store, and that have not been created.
    pub(crate) marked: HashSet<String>,
    pub(crate) hold: Option<Hold>,
    /// What flyteadmin had no answer to yet, and when to ask again.
    pub(crate) polls: HashMap<Question, Timestamp>,
    /// Why flyteadmin refuses the events of a node, by its unique id.
    pub(crate) rejected: HashMap<String, String>,
}

impl Known {
    pub(crate) fn end_pass(&mut self) {
        let Self { definitions, marked, hold, polls, rejected, .. } = std::mem::take(self);
        *self = Self { definitions, marked, hold, polls, rejected, ..Self::default() };
    }

    pub(crate) fn bytes(&self) -> usize {
        let blobs = self.blobs.values().flatten().flatten().map(|blob| blob.bytes.len());
        blobs.chain(self.answers.values().map(Answer::bytes)).sum()
    }

    /// Roughly what the blobs come to once they are decoded. Two bytes can stand for a whole literal.
    pub(crate) fn decoded_bytes(&self) -> usize {
        let messages = |blob: &Arc<Blob>| *blob.messages.get_or_init(|| berth_flyte::count_messages(&blob.bytes));
        self.bytes() + self.blobs.values().flatten().flatten().map(messages).sum::<usize>() * size_of::<Literal>()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Blob {
    pub(crate) bytes: Vec<u8>,
    /// Decoded once, however many nodes read it.
    pub(crate) literals: OnceLock<Result<Arc<LiteralMap>, String>>,
    pub(crate) digest: OnceLock<String>,
    messages: OnceLock<usize>,
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Refusal {
    /// It exists and is ours, and the watch has yet to say so.
    Unseen,
    /// Another's pod has the name.
    Taken,
    Denied {
        code: u16,
        message: String,
    },
}

/// No pod is created for a while, because a ResourceQuota is full.
#[derive(Clone, Debug)]
pub(crate) struct Hold {
    pub(crate) until: Timestamp,
    pub(crate) refusals: u32,
    pub(crate) message: String,
}

impl Workflows {
    /// Those of the workflow with this UID, and those that other workflows of its name left behind.
    pub(crate) fn children(&self, key: &Key, uid: &str, now: Timestamp) -> (Children, Children) {
        let is_own = |meta: &Meta| meta.controller().is_some_and(|owner| owner.uid == uid);
        let mut pods = self.pods_by_workflow.get(key);
        let workloads = self.workloads.of_job(&kinds::FLYTE_WORKFLOW, key);
        pods.retain(|pod| crate::workflow_of(&pod.metadata).as_ref() == Some(key));
        let (pods, stray_pods) = pods.into_iter().partition(|pod| is_own(&pod.metadata));
        let (workloads, strays) = workloads.into_iter().partition(|workload| is_own(&workload.metadata));

        let [mut own, mut strays] = [Children::new(pods, workloads, now), Children::new(stray_pods, strays, now)];
        for children in [&mut own, &mut strays] {
            // A pod whose labels or owner were edited still uses the quota.
            for workload in children.workloads.values().filter(|workload| workload.holds_quota()) {
                let key = workload.metadata.key();
                children.charged.insert(key.clone(), self.workloads.live_pods(&key, now));
            }
        }
        let at_risk = own.pods.iter().filter(|(_, pod)| pod.status.phase != "Succeeded");
        own.sick = at_risk.filter_map(|(name, pod)| Some((name.clone(), self.health.must_move(pod)?))).collect();
        let flavorless = own.workloads.iter().filter(|(_, workload)| self.workloads.has_lost_flavor(workload));
        own.flavorless = flavorless.map(|(name, _)| name.clone()).collect();
        own.has_own_queue = self.config.has_own_queue;
        own.has_default_queue = self.workloads.has_default_queue(key.namespace());
        (own, strays)
    }
}
