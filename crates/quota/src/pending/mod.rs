//! The Workloads that wait, indexed by what they need, so that a change finds those that it could help.

mod classes;
mod need;
mod order;
mod queue;
mod reasons;

pub(crate) use self::{
    classes::{Class, Pending, Route},
    need::{Need, Overdue},
    order::{QueueOrder, Rank},
    queue::{ClassId, Lane, LaneUse, Position, SortKey},
    reasons::Explanation,
};
