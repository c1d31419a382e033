//! Whether a flavor's nodes are all that it will have.

use berth_api::kueue::{Capacity, ResourceFlavorSpec};

/// A ResourceFlavor, with its Topology.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Flavor {
    pub(crate) spec: ResourceFlavorSpec,
    /// What its annotation says.
    pub(crate) capacity: Option<Capacity>,
    /// Nothing unless it names a Topology that exists.
    pub(crate) levels: Option<Vec<String>>,
    /// Whether some queue has a provisioning check on it.
    pub(crate) is_provisioned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CapacityReason {
    Annotation,
    Topology,
    Provisioning,
    NoNodes,
    Autoscaler,
    HasNodes,
}

impl Flavor {
    pub(super) fn capacity(&self, has_nodes: bool, has_autoscaler: bool) -> (Capacity, CapacityReason) {
        match self.capacity {
            _ if self.levels.is_some() => (Capacity::Fixed, CapacityReason::Topology),
            Some(stated) => (stated, CapacityReason::Annotation),
            None if self.is_provisioned => (Capacity::Autoscaled, CapacityReason::Provisioning),
            None if !has_nodes => (Capacity::Autoscaled, CapacityReason::NoNodes),
            None if has_autoscaler => (Capacity::Autoscaled, CapacityReason::Autoscaler),
            None => (Capacity::Fixed, CapacityReason::HasNodes),
        }
    }
}
