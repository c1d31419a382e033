//! The `berth.dev` kinds by which an administrator sets rules for queues and nodes.

mod budget;
mod crds;
mod queue_policy;
mod reservation;
#[cfg(test)]
mod tests;
pub mod validation;

pub use budget::{Budget, BudgetStatus, Period, Spent, WhenSpent};
pub use crds::crds;
pub use queue_policy::{
    PerUser, PriorityClassRule, QueuePolicy, QueuePolicySpec, QueuePolicyStatus, RunTimePolicy, in_force,
};
pub use reservation::{Reservation, ReservationSpec, ReservationStatus};
