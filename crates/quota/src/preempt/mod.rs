//! Who may be evicted for a Workload, and who must be.
//!
//! Victims are sought in the projected view. Workloads that are leaving anyway are gone from it, so they are never
//! evicted twice, and the quota that is reserved for another preemptor is taken.

mod moves;
mod opportunists;
mod order;
mod rules;
mod search;

pub(crate) use self::{
    moves::moves,
    opportunists::{loss_of_opportunist, opportunists_in_the_way},
    rules::{Ceilings, OFTEN, Preemptor, Victim, reprieve},
};
