//! Runs the real scheduler in virtual time: over given jobs, or on from the present.

mod budgets;
mod estimates;
mod jobs;
mod replay;

pub use self::{
    estimates::{Forecaster, History},
    jobs::{Defaults, Job, replay, replay_with},
    replay::{Binder, JobResult},
};
