//! Holds the pods of a queued job to its Workload's charge.
//!
//! The pod webhook finds a new pod's Workload by its chain of owners, and adds a scheduling gate. Only the manager
//! lifts that, so the cache knows every pod that runs, however far the watch lags.

mod apply;
mod controller;
mod membership;
mod place;
mod plan;
#[cfg(test)]
mod tests;
pub(crate) mod webhook;

pub(crate) use self::{
    apply::GateReport,
    controller::start,
    membership::Membership,
    place::Places,
    plan::{JobState, Recharge, STOP_GRACE},
};
