//! What is known of the nodes. `node-health` writes it, and every controller that creates pods reads it.

pub mod autoscaler;
mod health;
mod node;
mod policy;
pub mod slack;

pub use self::{
    health::{Health, HealthWriter},
    node::{Devices, Loss, Node, Outage, SickNode},
    policy::{AffinityError, Effect, HealthPolicy},
    slack::healed,
};
