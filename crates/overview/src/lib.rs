//! The cluster as people see it: who has the quota, what waits, and why. No I/O and no clock.
//!
//! The caller's rights decide how much there is to go on. With all the queues and Workloads, the manager's own
//! scheduler is run on them. With one namespace, what the manager has written to each Workload is read back.
//! Times, and the order of each queue, come from the manager's forecast.

mod devices;
mod estimates;
mod evictions;
pub mod execution;
mod finding;
mod gated;
pub mod gone;
mod guarantee;
mod hardware;
mod lookahead;
mod lost;
mod model;
mod nodes;
mod policies;
mod replay;
mod room;
mod rows;
mod shortage;
mod snapshot;
mod started;
mod tasks;
#[cfg(test)]
mod tests;
mod tree;
pub mod usage;
mod views;
mod waiting;
mod why;
mod words;
mod work;
mod workers;

pub use self::{
    model::Model,
    snapshot::{MANY_WORKLOADS, Settings, Snapshot},
    views::*,
    words::{all_of, count, figure, hours, is_bytes, measure, moment, safe, some_of, span, units},
    work::{POD_GROUP, Work, short_kind},
};
