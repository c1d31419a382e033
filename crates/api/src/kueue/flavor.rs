use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    Labels, Object,
    pod::{Taint, Toleration},
    schema::Reference,
};

pub type ResourceFlavor = Object<ResourceFlavorSpec>;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceFlavorSpec {
    /// The labels of this flavor's nodes. Admitted pods get them as a node selector.
    #[serde(skip_serializing_if = "Labels::is_empty")]
    #[schemars(extend("maxProperties" = 8, "x-kubernetes-map-type" = "atomic"))]
    pub node_labels: Labels,
    /// Taints that a pod set must tolerate to be given this flavor.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub node_taints: Vec<Taint>,
    /// Tolerations that admitted pods get.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub tolerations: Vec<Toleration>,
    /// Berth does not place by topology, and admits nothing to a flavor that sets this.
    #[schemars(with = "Option<Reference>")]
    pub topology_name: Option<String>,
}
