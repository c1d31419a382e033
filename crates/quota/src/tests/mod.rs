//! Tests of the scheduler as a whole, through its public face.

mod admission;
mod backfill;
mod clock;
mod cluster;
mod fairness;
mod fence;
mod flavors;
mod forecast;
mod growth;
mod lost_nodes;
mod multikueue;
mod node_preemption;
mod nominations;
mod opportunists;
mod pending;
mod placement;
mod policies;
mod preemption;
mod provisioning;
mod simulation;
mod site;
mod slices;
mod windows;
