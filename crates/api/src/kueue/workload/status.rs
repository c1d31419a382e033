use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MAX_POD_SETS, Named, PodSet};
use crate::{
    Conditions, Labels, RawJson, ResourceList,
    kueue::TopologyAssignment,
    pod::Toleration,
    schema::{DateTime, DnsLabel, Reference, atomic, keyed_by_name},
};

#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    Vec => #[serde(skip_serializing_if = "Vec::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus {
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// The quota that the Workload was given. It can be set or cleared, and only its placement can be edited.
    pub admission: Option<Admission>,
    pub requeue_state: Option<RequeueState>,
    /// Pods that no longer need quota. A count cannot fall while quota is reserved.
    #[schemars(length(max = MAX_POD_SETS), transform = keyed_by_name)]
    pub reclaimable_pods: Vec<ReclaimablePods>,
    #[schemars(length(max = 8), transform = keyed_by_name)]
    pub admission_checks: Vec<AdmissionCheckState>,
    /// What a waiting Workload would be charged, by pod set.
    #[schemars(length(max = MAX_POD_SETS), transform = keyed_by_name)]
    pub resource_requests: Vec<PodSetRequest>,
    /// Time spent admitted before the current admission.
    pub accumulated_past_execution_time_seconds: Option<i32>,
    pub scheduling_stats: Option<SchedulingStats>,
    #[schemars(length(max = 8), transform = keyed_by_name)]
    pub preemption_gates: Vec<PreemptionGateState>,
    /// Nodes of its `topologyAssignment` that do not take its pods, until those are placed again.
    #[schemars(length(max = 8), transform = keyed_by_name)]
    pub unhealthy_nodes: Vec<Named>,
    /// The worker cluster that MultiKueue has sent its job to.
    pub cluster_name: Option<String>,
    /// The worker clusters that it is offered to, until one is chosen.
    pub nominated_cluster_names: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = atomic)]
pub struct Admission {
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(with = "Reference")]
    pub cluster_queue: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_POD_SETS), transform = keyed_by_name)]
    pub pod_set_assignments: Vec<PodSetAssignment>,
}

impl Admission {
    pub fn flavors(&self) -> BTreeSet<&str> {
        self.pod_set_assignments.iter().flat_map(|pod_set| pod_set.flavors.values()).map(String::as_str).collect()
    }
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSetAssignment {
    #[serde(default = "PodSet::default_name")]
    #[schemars(with = "DnsLabel")]
    pub name: String,
    /// The flavor of each resource.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub flavors: Labels,
    /// The total for all `count` pods.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    pub resource_usage: ResourceList,
    #[schemars(range(min = 0))]
    pub count: Option<i32>,
    /// The nodes or domains that its pods are pinned to.
    pub topology_assignment: Option<RawJson>,
    /// `Pending` while its nodes are being provisioned, and `Ready` once it has been placed on them.
    pub delayed_topology_request: Option<String>,
}

impl PodSetAssignment {
    pub fn delay_placement(&mut self) {
        self.delayed_topology_request = Some("Pending".into());
    }

    pub fn is_placement_delayed(&self) -> bool {
        self.delayed_topology_request.as_deref() == Some("Pending")
    }

    pub fn set_placement(&mut self, placement: &TopologyAssignment) {
        self.topology_assignment = Some(placement.encode());
        self.end_delay();
    }

    pub fn end_delay(&mut self) {
        if self.is_placement_delayed() {
            self.delayed_topology_request = Some("Ready".into());
        }
    }

    /// Nothing unless its pods are pinned.
    pub fn placement(&self) -> Option<TopologyAssignment> {
        TopologyAssignment::decode(self.topology_assignment.as_ref()?)
    }
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequeueState {
    /// How often it was requeued because its pods were not ready in time.
    #[schemars(range(min = 0))]
    pub count: Option<i32>,
    /// It stays out of its queue until then.
    #[schemars(with = "Option<DateTime>")]
    pub requeue_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReclaimablePods {
    #[schemars(with = "DnsLabel")]
    pub name: String,
    #[schemars(range(min = 0))]
    pub count: i32,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionCheckState {
    #[schemars(length(min = 1, max = 316))]
    pub name: String,
    pub state: CheckState,
    #[schemars(length(max = 32768))]
    pub message: String,
    #[schemars(with = "DateTime")]
    pub last_transition_time: Time,
    /// With `Retry`: how long after `lastTransitionTime` to queue the Workload again.
    #[schemars(range(min = 0))]
    pub requeue_after_seconds: Option<i32>,
    #[schemars(range(min = 0))]
    pub retry_count: Option<i32>,
    /// Additions to the pod templates, made when the job starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_POD_SETS))]
    pub pod_set_updates: Vec<PodSetUpdate>,
}

impl AdmissionCheckState {
    /// Its time moves only with its state.
    pub fn answer(&mut self, state: CheckState, message: &str, now: Timestamp) {
        if self.state != state {
            self.last_transition_time = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
        }
        self.state = state;
        message[..message.floor_char_boundary(2048)].clone_into(&mut self.message);
    }
}

/// `Retry` evicts the Workload and queues it again. `Rejected` deactivates it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CheckState {
    Pending,
    Ready,
    Retry,
    Rejected,
}

#[serde_with::apply(
    Labels => #[serde(default, skip_serializing_if = "Labels::is_empty")],
    Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSetUpdate {
    #[schemars(with = "DnsLabel")]
    pub name: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub node_selector: Labels,
    #[schemars(length(max = 8))]
    pub tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = atomic)]
pub struct PodSetRequest {
    #[schemars(with = "DnsLabel")]
    pub name: String,
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    pub resources: ResourceList,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SchedulingStats {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["reason", "underlyingCause"]))]
    #[schemars(length(max = 256))]
    pub evictions: Vec<EvictionCount>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EvictionCount {
    pub reason: String,
    pub underlying_cause: String,
    #[schemars(range(min = 0))]
    pub count: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PreemptionGateState {
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    pub position: GatePosition,
    #[schemars(with = "DateTime")]
    pub last_transition_time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum GatePosition {
    Closed,
    Open,
}
