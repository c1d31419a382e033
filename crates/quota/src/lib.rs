//! Who holds quota, who waits for it, and who gets it next. No I/O, no clock and no async.
//!
//! A [`Scheduler`] is told of every queue and Workload. [`Scheduler::schedule`] then decides, and
//! [`Scheduler::decision`] says what should be written to each Workload that the cycle touched.

mod assign;
mod cycle;
mod demand;
pub mod forecast;
mod ledger;
mod pending;
mod placement;
mod policy;
mod preempt;
mod requests;
mod stay;
mod summary_map;
#[cfg(test)]
mod tests;

pub use cycle::{
    CohortReport, Counts, Cycle, Decision, DecisionKind, LocalQueueReport, Preemption, QueueReport, QuotaRow, Room,
    Scheduler, Urgency,
};
pub use ledger::PastUse;
pub use placement::{
    Accelerators, CapacityReason, FlavorReport, NodeInfo, NodeReport, NodeResource, PodInfo, PodState, Sickness,
};
pub use policy::{PlacementPolicy, Policy, Strategy, UsageSharing};
pub use requests::{ChargeError, OutOfBounds, PodDefaults, ResourcePolicy};
