//! A hierarchy of nodes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Object;

pub type Topology = Object<TopologySpec>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TopologySpec {
    /// From the widest to the narrowest. They cannot change.
    #[schemars(length(min = 1, max = 16))]
    pub levels: Vec<TopologyLevel>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyLevel {
    /// The key of the node label that tells this level's domains apart.
    #[schemars(length(min = 1, max = 316))]
    pub node_label: String,
}
