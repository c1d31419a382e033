//! The scheduler, and the steps of its cycle.

mod admit;
mod decision;
mod explain;
mod fence;
mod heads;
mod late;
mod nodes;
mod nominations;
mod observe;
mod opportunists;
mod plan;
mod preempt;
mod reassign;
mod reassignments;
mod report;
mod run;
mod scheduler;
mod select;
mod workloads;

#[cfg(test)]
pub(crate) use self::nominations::NOMINATION_LIFE;
pub use self::{
    decision::{Decision, DecisionKind, Preemption},
    late::Urgency,
    report::{CohortReport, Counts, LocalQueueReport, QueueReport, QuotaRow, Room},
    scheduler::{Cycle, Scheduler},
};
