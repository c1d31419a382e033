//! The nodes, what takes their room, and where a Workload's pods would go. It knows no quota.

mod ask;
mod clear;
mod constraints;
mod flavors;
mod follow;
mod info;
mod interner;
mod loss;
mod node;
mod nodes;
mod offers;
mod pack;
mod pods;
mod pool;
mod repair;
mod report;
mod shape;
mod trial;
mod window;
mod windows;

pub(crate) use self::{
    ask::Ask,
    clear::Evictions,
    flavors::Flavor,
    loss::Loss,
    node::{Basis, NodeId, NodeView, Occupant, Placed, Resource, Tenure},
    nodes::Nodes,
    repair::Repair,
    shape::{PodShape, TopologyError},
    trial::{NodeTrial, Wanted},
    windows::Occupancy,
};
pub use self::{
    flavors::CapacityReason,
    info::{NodeInfo, PodInfo, PodState, Sickness},
    report::{Accelerators, FlavorReport, NodeReport, NodeResource},
};
