//! Quota as ClusterQueues and Cohorts both declare it, and the Cohort itself.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    Object, Quantity,
    schema::{Reference, keyed_by_name},
};

/// Resources that a pod set takes from one and the same flavor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceGroup {
    #[schemars(length(min = 1, max = 64))]
    pub covered_resources: Vec<String>,
    /// Tried in this order. Each lists the covered resources, in their order.
    #[schemars(length(min = 1, max = 64), transform = keyed_by_name)]
    pub flavors: Vec<FlavorQuotas>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FlavorQuotas {
    #[schemars(with = "Reference")]
    pub name: String,
    #[schemars(length(min = 1, max = 64), transform = keyed_by_name)]
    pub resources: Vec<ResourceQuota>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceQuota {
    pub name: String,
    /// The owner's own quota. What it leaves unused, others in its cohort may borrow.
    pub nominal_quota: Quantity,
    /// The most that may be used beyond the nominal quota. Unlimited if left out.
    pub borrowing_limit: Option<Quantity>,
    /// The most that others may borrow of the nominal quota. All of it if left out.
    pub lending_limit: Option<Quantity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FairSharing {
    /// A larger weight earns a larger share. With 0, the owner comes last.
    pub weight: Quantity,
}

impl Default for FairSharing {
    fn default() -> Self {
        Self { weight: Quantity::from_millis(1000) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FairSharingStatus {
    /// Thousandths of the cohort's lendable quota that are borrowed, for the most borrowed resource, over the weight.
    pub weighted_share: i64,
}

pub type Cohort = Object<CohortSpec, CohortStatus>;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CohortSpec {
    /// The cohort that this one borrows from and lends to. It need not exist as an object.
    #[schemars(with = "Option<Reference>")]
    pub parent_name: Option<String>,
    /// Quota shared by the members, on top of their own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub resource_groups: Vec<ResourceGroup>,
    pub fair_sharing: Option<FairSharing>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CohortStatus {
    pub fair_sharing: Option<FairSharingStatus>,
}
