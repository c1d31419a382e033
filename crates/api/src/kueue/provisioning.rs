use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Labels, Object, schema::Reference};

pub type ProvisioningRequestConfig = Object<ProvisioningSpec>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProvisioningSpec {
    /// How the autoscaler is to provide the nodes.
    #[schemars(with = "Reference")]
    pub provisioning_class_name: String,
    /// For that class. A job's annotation `provreq.kueue.x-k8s.io/NAME` goes before the parameter `NAME`.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    #[schemars(extend("maxProperties" = 100, "additionalProperties" = {"type": "string", "maxLength": 255}))]
    pub parameters: Labels,
    /// Only pod sets that request one of these are provisioned for. With none, all are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "set"))]
    pub managed_resources: Vec<String>,
    #[serde(default)]
    pub retry_strategy: RetryStrategy,
    /// What the pods get once their nodes are there.
    pub pod_set_updates: Option<ProvisioningUpdates>,
    /// Which pod sets are asked for as one. Without it, none are.
    pub pod_set_merge_policy: Option<MergePolicy>,
}

/// After a request has failed, the Workload waits and queues again. Each wait is twice the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RetryStrategy {
    /// After so many retries it is deactivated.
    pub backoff_limit_count: i32,
    pub backoff_base_seconds: i32,
    pub backoff_max_seconds: i32,
}

impl Default for RetryStrategy {
    fn default() -> Self {
        Self { backoff_limit_count: 3, backoff_base_seconds: 60, backoff_max_seconds: 1800 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProvisioningUpdates {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub node_selector: Vec<SelectorFromDetail>,
}

/// A node label whose value the autoscaler reports. It is left out if that reports none.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SelectorFromDetail {
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// A key of the request's `status.provisioningClassDetails`.
    #[schemars(length(min = 1, max = 32768))]
    pub value_from_provisioning_class_detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum MergePolicy {
    IdenticalPodTemplates,
    IdenticalWorkloadSchedulingRequirements,
}
