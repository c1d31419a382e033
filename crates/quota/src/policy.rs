use std::{collections::BTreeMap, sync::Arc};

use berth_api::GoDuration;
use jiff::SignedDuration;
use serde::Deserialize;

use crate::ResourcePolicy;

/// The settings that hold for every queue.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub resources: Arc<ResourcePolicy>,
    /// Shares borrowed quota by weight, and preempts by these strategies in turn.
    pub fair_sharing: Option<Vec<Strategy>>,
    /// With this, a share also counts what was borrowed before.
    pub fair_sharing_half_life: Option<SignedDuration>,
    pub usage_sharing: Option<UsageSharing>,
    /// Admits nothing while a Workload that holds quota has pods that are not ready.
    pub block_admission: bool,
    /// A Workload whose pods were not ready in time keeps its place, instead of going to the back.
    pub requeue_by_creation: bool,
    pub placement: PlacementPolicy,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PlacementPolicy {
    /// Prefixes of resource names. A name that ends in `/gpu` is that of an accelerator in any case.
    pub accelerators: Vec<String>,
    /// For flavors with no Topology: a node's rack is the value of the first of these labels that it has.
    pub rack_labels: Vec<String>,
    /// How long a Workload that lacks room on nodes waits before some are kept for it.
    pub keep_nodes_after: GoDuration,
}

impl Default for PlacementPolicy {
    fn default() -> Self {
        let accelerators = [
            "nvidia.com/",
            "google.com/tpu",
            "aws.amazon.com/neuron",
            "habana.ai/",
            "gpu.intel.com/",
            "huawei.com/Ascend",
        ];
        let rack_labels = [
            "topology.kubernetes.io/rack",
            "rack",
            "nvidia.com/gpu.clique",
            "cloud.google.com/gce-topology-subblock",
            "topology.k8s.aws/network-node-layer-3",
        ];
        Self {
            accelerators: accelerators.map(str::to_owned).into(),
            rack_labels: rack_labels.map(str::to_owned).into(),
            keep_nodes_after: GoDuration::from_secs(30 * 60),
        }
    }
}

impl PlacementPolicy {
    pub fn is_accelerator(&self, resource: &str) -> bool {
        resource.ends_with("/gpu") || self.accelerators.iter().any(|prefix| resource.starts_with(prefix))
    }
}

/// When fair sharing lets a borrower evict another. The preemptor's share, with its new Workload, is compared with
/// the victim's share after the eviction, or before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Strategy {
    LessThanOrEqualToFinalShare,
    LessThanInitialShare,
}

/// Admission fair sharing: within a ClusterQueue, the LocalQueue that has used least in recent times goes first.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct UsageSharing {
    /// With 0, only present use counts.
    #[serde(default = "no_memory")]
    pub usage_half_life_time: GoDuration,
    #[serde(default = "five_minutes")]
    pub usage_sampling_interval: GoDuration,
    /// 1 for a resource that is not listed.
    #[serde(default)]
    pub resource_weights: BTreeMap<String, f64>,
}

fn no_memory() -> GoDuration {
    GoDuration::from_secs(0)
}

fn five_minutes() -> GoDuration {
    GoDuration::from_secs(300)
}
