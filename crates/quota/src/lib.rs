//! Who holds quota, who waits for it, and who gets it next. No I/O, no clock and no async.
//!
//! A [`Scheduler`] is told of every queue and Workload. [`Scheduler::schedule`] then decides, and
//! [`Scheduler::verdict`] says what should be written to each Workload that the decision touched.

mod cause;
mod demand;
mod ledger;
mod placement;
mod plan;
mod policy;
mod recorded;
mod requests;
mod scheduler;
#[cfg(test)]
mod tests;

pub use cause::{Cause, Inactive, Misfit};
pub use policy::{Policy, Strategy, UsageSharing};
pub use requests::{PodDefaults, ResourcePolicy};
pub use scheduler::{
    CohortReport, Counts, LocalQueueReport, Pass, Preemption, QueueReport, QuotaRow, Room, Scheduler, Urgency, Verdict,
};
