//! What an informer needs to know of a kind.

use berth_api::{
    Key, Meta, Object, RawJson, Unread, appwrapper,
    elastic::{self, ElasticBatchJob},
    kinds,
    kueue::{
        AdmissionCheck, ClusterQueue, Cohort, LocalQueue, ResourceFlavor, Workload, WorkloadPriorityClass, names::label,
    },
    pod::{LimitRange, Pod, PriorityClass, RuntimeClass, names::WORKFLOW, parent_of},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::LivePods;

/// A way to find objects without a scan.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Index {
    Namespace(String),
    /// By the UID of any owner.
    Owner(String),
    /// By the kind and key of the controlling owner, which still finds the objects once that owner is gone.
    Controller(String, Key),
    LocalQueue(Key),
    ClusterQueue(String),
    Flavor(String),
    AdmissionCheck(String),
    PriorityClass(String),
    /// Pods by the Workload whose quota they use.
    Workload(Key),
    /// Jobs and lone pods by the prebuilt Workload that they name.
    Prebuilt(Key),
    PodGroup(Key),
    /// Pods by one of the [`TRACKING_LABELS`], and the key of the job that it names.
    Tracked(&'static str, Key),
    /// Tracked pods by their node.
    Node(String),
}

/// The labels by which a controller finds the pods of its jobs. Such pods are cached with their node, their
/// resources and their containers' states.
const TRACKING_LABELS: [&str; 2] = [appwrapper::names::label::APP_WRAPPER, WORKFLOW];

fn trackers(pod: &Meta) -> impl Iterator<Item = Index> {
    TRACKING_LABELS
        .into_iter()
        .filter_map(|label| Some(Index::Tracked(label, Key::new(&pod.namespace, pod.label(label)?))))
        .chain(elastic::job_of(pod).map(|job| Index::Tracked(elastic::names::label::JOB_NAME, job)))
}

pub trait Watched: DeserializeOwned + Send + Sync + 'static {
    fn meta(&self) -> &Meta;

    fn meta_mut(&mut self) -> &mut Meta;

    fn indexes(&self) -> Vec<Index> {
        Vec::new()
    }

    /// Cuts the object down for the cache, or returns false to leave it out.
    fn trim(&mut self) -> bool {
        true
    }

    /// The object's JSON, if the cache is to keep that in its place and decode it for each reader.
    fn pack(&self) -> Option<String> {
        None
    }
}

/// Implements [`Watched`] for a type with a `metadata` field.
#[macro_export]
macro_rules! watched {
    ($type:ty $(, $method:item)*) => {
        impl $crate::Watched for $type {
            fn meta(&self) -> &berth_api::Meta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut berth_api::Meta {
                &mut self.metadata
            }

            $($method)*
        }
    };
}

fn owners(meta: &Meta) -> impl Iterator<Item = Index> {
    meta.owner_references.iter().map(|owner| Index::Owner(owner.uid.clone()))
}

fn prebuilt(meta: &Meta) -> Option<Index> {
    let name = meta.annotation(label::PREBUILT_WORKLOAD_NAME).or(meta.label(label::PREBUILT_WORKLOAD_NAME));
    name.map(|name| Index::Prebuilt(Key::new(&meta.namespace, name)))
}

watched!(Object<Unread>);
watched!(AdmissionCheck);
watched!(Cohort);
watched!(PriorityClass);
watched!(ResourceFlavor);
watched!(RuntimeClass);
watched!(WorkloadPriorityClass);

watched!(
    LimitRange,
    fn indexes(&self) -> Vec<Index> {
        vec![Index::Namespace(self.metadata.namespace.clone())]
    }
);

watched!(
    LocalQueue,
    fn indexes(&self) -> Vec<Index> {
        vec![Index::ClusterQueue(self.spec.cluster_queue.clone()), Index::Namespace(self.metadata.namespace.clone())]
    }
);

watched!(
    ClusterQueue,
    fn indexes(&self) -> Vec<Index> {
        let checks = self.spec.check_rules().iter().map(|rule| Index::AdmissionCheck(rule.name.clone()));
        self.spec.flavors().map(|flavor| Index::Flavor(flavor.to_owned())).chain(checks).collect()
    }
);

watched!(
    Workload,
    fn indexes(&self) -> Vec<Index> {
        let meta = &self.metadata;
        let controller = meta.controller().map(|owner| (owner.kind.clone(), Key::new(&meta.namespace, &owner.name)));
        let mut indexes: Vec<_> = controller.map(|(kind, key)| Index::Controller(kind, key)).into_iter().collect();
        let sets = meta.owner_references.iter().filter(|owner| kinds::STATEFUL_SET.is(&owner.api_version, &owner.kind));
        indexes.extend(sets.map(|set| Index::Owner(set.uid.clone())));
        if !self.is_finished() {
            let class = self.spec.priority_class_ref.as_ref().filter(|class| class.is_workload_class());
            indexes.push(Index::LocalQueue(self.local_queue()));
            indexes.extend(self.reservation().map(|admission| Index::ClusterQueue(admission.cluster_queue.clone())));
            indexes.extend(class.map(|class| Index::PriorityClass(class.name.clone())));
        }
        indexes
    },
    // Hardware bounds how many hold quota, but not how many wait or have finished. Workflows and elastic jobs read
    // all of theirs in each pass.
    fn pack(&self) -> Option<String> {
        let is_read_often = |kind: &str| kind == kinds::FLYTE_WORKFLOW.name || kind == elastic::KIND.name;
        let stays_whole = self.holds_quota() || self.metadata.controller().is_some_and(|job| is_read_often(&job.kind));
        if stays_whole { None } else { serde_json::to_string(self).ok() }
    }
);

watched!(
    ElasticBatchJob,
    fn indexes(&self) -> Vec<Index> {
        owners(&self.metadata).collect()
    }
);

// A job of any kind.
watched!(
    Object<RawJson, RawJson>,
    fn indexes(&self) -> Vec<Index> {
        let meta = &self.metadata;
        owners(meta).chain(prebuilt(meta)).chain([Index::Namespace(meta.namespace.clone())]).collect()
    }
);

watched!(
    Pod,
    fn indexes(&self) -> Vec<Index> {
        let prebuilt = prebuilt(&self.metadata).filter(|_| self.is_managed() && self.group_name().is_none());
        let node = trackers(&self.metadata).next().map(|_| self.node_name()).filter(|node| !node.is_empty());
        let (workload, group) = (LivePods::workload(self).map(Index::Workload), self.group().map(Index::PodGroup));
        let parent = parent_of(&self.metadata).map(|(kind, key)| Index::Controller(kind.to_owned(), key));
        [workload, group, prebuilt, parent, node.map(Index::Node)]
            .into_iter()
            .flatten()
            .chain(trackers(&self.metadata))
            .collect()
    },
    // Label selectors have no OR, so the one pod watch gets every pod and drops those that no controller needs.
    fn trim(&mut self) -> bool {
        let is_tracked = trackers(&self.metadata).next().is_some();
        if !is_tracked {
            (self.status.container_statuses, self.status.init_container_statuses) = (Vec::new(), Vec::new());
        }
        let is_read = is_tracked || self.is_managed();
        if !is_read && LivePods::workload(self).is_none() {
            return false;
        }
        // A gated pod's spec goes into its Workload, or is edited as it starts. After that only its size can matter.
        if !self.is_gated() {
            let size = is_read.then(|| self.spec.read::<PodSize>().ok()).flatten();
            self.spec = size.map_or_else(RawJson::default, |size| (&json!(size)).into());
        }
        true
    }
);

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSize {
    containers: Vec<ContainerSize>,
    init_containers: Vec<ContainerSize>,
    resources: RawJson,
    overhead: RawJson,
    node_name: String,
    scheduling_gates: Vec<Value>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerSize {
    name: String,
    resources: RawJson,
    restart_policy: String,
}
