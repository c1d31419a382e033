//! The calls to flyteadmin: the events that a round has planned, and the queries that it has asked.
//!
//! A round's status counts only once its events are delivered, and until then the workflow waits. So the stored status
//! is never ahead of flyteadmin, and a new manager that works it out again sends again whatever may be missing.

mod admin;
mod events;
mod queries;
mod reply;

pub(crate) use self::admin::Admin;
