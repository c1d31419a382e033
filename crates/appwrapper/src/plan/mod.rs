//! A wrapper's life: from what was seen, its next status and what to create or delete. Every clock starts at a time
//! in the status, so a restart neither extends nor shortens one.

mod overrun;
mod phases;
mod running;
mod seen;
mod teardown;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    phases::{Action, Plan, plan},
    seen::{CreateError, Found, Member, Observed, Pod, PodState},
};
