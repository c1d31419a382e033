//! Tests of the scheduler as a whole, through its public face.

mod admission;
mod fairness;
mod fence;
mod flavors;
mod growth;
mod nominations;
mod opportunists;
mod pending;
mod preemption;
mod simulation;
mod site;
