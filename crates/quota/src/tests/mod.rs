//! Tests of the scheduler as a whole, through its public face.

mod admission;
mod cluster;
mod fairness;
mod fence;
mod flavors;
mod growth;
mod lost_nodes;
mod node_preemption;
mod nominations;
mod opportunists;
mod pending;
mod placement;
mod preemption;
mod simulation;
mod site;
