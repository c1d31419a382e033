use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Conditions, Labels, Object, RawJson, pod::Toleration};

pub type AppWrapper = Object<AppWrapperSpec, AppWrapperStatus>;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AppWrapperSpec {
    /// The objects to run as one unit. They are created in this order.
    pub components: Vec<Component>,
    /// While true, none of the objects exist.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suspend: bool,
    /// Any value but `workload.codeflare.dev/appwrapper-controller` leaves the wrapper to another controller.
    pub managed_by: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Component {
    /// The object to create.
    #[schemars(extend("x-kubernetes-embedded-resource" = true))]
    pub template: RawJson,
    /// Stored for other tools.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub annotations: Labels,
    /// Where the object's pod templates are. Well-known kinds need none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pod_sets: Vec<PodSet>,
    /// What the admission adds to each pod set, in their order. The queue writes it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pod_set_infos: Vec<PodSetInfo>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PodSet {
    /// Leads to a pod template, such as `template.spec.groups[0].template`.
    pub path: String,
    /// How many pods are made from it; 1 if left out.
    pub replicas: Option<i32>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub annotations: Labels,
}

#[serde_with::apply(
    Labels => #[serde(default, skip_serializing_if = "Labels::is_empty")],
    Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSetInfo {
    pub annotations: Labels,
    pub labels: Labels,
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
    pub scheduling_gates: Vec<SchedulingGate>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SchedulingGate {
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AppWrapperStatus {
    /// Suspended, Resuming, Running, Resetting, Suspending, Succeeded, Failed or Terminating.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "String")]
    pub phase: Phase,
    /// How many retries have been spent.
    #[serde(skip_serializing_if = "is_default")]
    pub resetting_count: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    /// One for each component, in their order.
    #[serde(skip_serializing_if = "is_default")]
    pub component_status: Vec<ComponentStatus>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Suspended,
    Resuming,
    Running,
    Resetting,
    Suspending,
    Succeeded,
    Failed,
    Terminating,
    /// No controller has seen it yet.
    #[default]
    #[serde(other)]
    New,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ComponentStatus {
    /// Empty, like `kind` and `apiVersion`, until the wrapper first runs.
    pub name: String,
    pub kind: String,
    pub api_version: String,
    /// Declared or inferred.
    pub pod_sets: Vec<PodSet>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Conditions,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
