use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{FairSharing, QueueStatus, StopPolicy};
use crate::{
    Object, ResourceList,
    schema::{DateTime, Reference},
};

pub type LocalQueue = Object<LocalQueueSpec, LocalQueueStatus>;
pub type LocalQueueStatus = QueueStatus<LocalSharingStatus>;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LocalQueueSpec {
    /// The ClusterQueue whose quota this queue's Workloads use. It cannot be changed.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(with = "Reference")]
    pub cluster_queue: String,
    pub stop_policy: StopPolicy,
    pub fair_sharing: Option<FairSharing>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalSharingStatus {
    pub weighted_share: i64,
    pub admission_fair_sharing_status: Option<Consumption>,
}

/// What the queue has used, with older use counting for less.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Consumption {
    pub consumed_resources: ResourceList,
    #[schemars(with = "DateTime")]
    pub last_update: Time,
}
