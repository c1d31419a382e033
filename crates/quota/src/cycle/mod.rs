//! The scheduler, and the steps of its cycle.

mod admit;
mod backfill;
mod carry_out;
mod decision;
mod explain;
mod fence;
mod heads;
mod inadmissible;
mod keep;
mod late;
mod nodes;
mod nominations;
mod observe;
mod opportunists;
mod plan;
mod policies;
mod preempt;
mod reassign;
mod reassignments;
mod report;
mod run;
mod scheduler;
mod select;
mod slices;
mod windows;
mod workloads;

#[cfg(test)]
pub(crate) use self::nominations::NOMINATION_LIFE;
pub(crate) use self::{carry_out::Effect, workloads::Seen};
pub use self::{
    decision::{Decision, DecisionKind, Preemption},
    late::Urgency,
    report::{CohortReport, Counts, LocalQueueReport, QueueReport, QuotaRow, Room},
    scheduler::{Cycle, Scheduler},
};
