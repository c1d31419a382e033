//! What one waiting Workload could get, as things stand: flavors, nodes, and victims if it needs them. Nothing is changed.

mod assignment;
mod backfill;
mod combinations;
mod flavors;
mod nodes;
mod plan;
mod planner;
mod spare;

pub(crate) use self::{
    assignment::Assignment,
    plan::Plan,
    planner::{Awaited, Backfill, Planner, may_have_right_to},
    spare::{Shortage, Spare},
};
