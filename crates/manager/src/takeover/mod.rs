//! The controllers whose place Berth takes. Two that admit from one quota would hand it out twice, so the manager
//! stands by while the Lease of one is live.

mod conflict;
pub(crate) mod gates;
mod trust;
mod watcher;

pub(crate) use self::{
    conflict::{ConflictingController, holders},
    trust::may_run_in,
    watcher::{Conflicts, LeaseWatcher},
};
