//! Reads a snapshot with the caller's own credentials: each kind across the cluster if that is allowed, else in
//! one namespace, else not at all.

mod collection;
mod error;
mod forecast;
mod live;
mod one_job;
mod reader;
mod scope;
mod usage;

pub use self::{error::ReadError, forecast::Question, live::Live, reader::Reader, scope::Scope};
