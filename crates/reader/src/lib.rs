//! Reads a snapshot with the caller's own credentials: each kind across the cluster if that is allowed, else in
//! one namespace, else not at all.

mod collection;
mod error;
mod forecast;
mod health;
mod live;
mod one_job;
mod reader;
mod rights;
mod scope;
mod usage;

pub use self::{error::ReadError, forecast::Question, health::Health, live::Live, reader::Reader, scope::Scope};
