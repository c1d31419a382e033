//! The `kueue.x-k8s.io` group. The types are `v1beta2`; `v1beta1` exists only in [`conversion`].

mod admission_check;
mod cluster_queue;
pub mod conversion;
mod crds;
mod flavor;
mod local_queue;
mod multikueue;
pub mod names;
mod priority_class;
mod provisioning;
mod quota;
mod topology;
mod topology_assignment;
mod topology_request;
pub mod validation;
pub mod visibility;
mod workload;

pub use admission_check::*;
pub use cluster_queue::*;
pub use crds::{crds, multikueue_crds, provisioning_crds};
pub use flavor::*;
pub use local_queue::*;
pub use multikueue::*;
pub use priority_class::*;
pub use provisioning::*;
pub use quota::*;
pub use topology::{Topology, TopologyLevel, TopologySpec};
pub use topology_assignment::{Domain, TopologyAssignment};
pub use topology_request::{TopologyError, TopologyRequest, TopologySliceConstraint};
pub use workload::*;

pub const GROUP: &str = "kueue.x-k8s.io";
