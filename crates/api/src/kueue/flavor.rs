use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::names::annotation;
use crate::{
    Labels, Object,
    pod::{Taint, Toleration},
    schema::Reference,
};

pub type ResourceFlavor = Object<ResourceFlavorSpec>;

/// Whether something can add nodes to a flavor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Capacity {
    /// An admission needs room on its nodes.
    Fixed,
    /// A pending pod is the request for a node, so quota alone decides.
    Autoscaled,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not Fixed or Autoscaled")]
pub struct UnknownCapacity(String);

impl ResourceFlavor {
    /// What its annotation says.
    pub fn capacity(&self) -> Result<Option<Capacity>, UnknownCapacity> {
        match self.metadata.annotation(annotation::CAPACITY) {
            None => Ok(None),
            Some("Fixed") => Ok(Some(Capacity::Fixed)),
            Some("Autoscaled") => Ok(Some(Capacity::Autoscaled)),
            Some(other) => Err(UnknownCapacity(other.to_owned())),
        }
    }
}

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
    /// The Topology of its nodes, in which pod sets can then ask for a placement.
    #[schemars(with = "Option<Reference>")]
    pub topology_name: Option<String>,
}
