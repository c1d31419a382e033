//! The webhooks and the `Active` condition of QueuePolicies and Reservations, and what a policy asks of a Workload.

mod faults;
mod status;
#[cfg(test)]
mod tests;
mod webhooks;
mod workloads;

pub(crate) use self::{
    status::start,
    webhooks::webhooks,
    workloads::{check_workload, policy_limit},
};
