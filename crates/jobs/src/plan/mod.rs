//! How a job with a suspend flag asks for quota, starts, stops and gives it back.
//!
//! [`plan`] compares a job with its Workload and picks one [`Step`]; the write that the step makes wakes the next
//! reconcile.

mod clusters;
mod growth;
mod mismatch;
mod next_step;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use self::{
    clusters::{Charges, charges, cluster_workload_name, to_resume},
    growth::{Growth, withdraw},
    mismatch::reshaped,
    next_step::{GateState, Observed, Step, first_slice, follow_edits, plan, retention_end},
};
