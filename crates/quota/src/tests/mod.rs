//! Tests of the scheduler as a whole, through its public face.

mod admission;
mod claims;
mod fairness;
mod opportunists;
mod preemption;
mod simulation;
mod site;
