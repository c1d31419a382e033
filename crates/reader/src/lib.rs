//! Reads a snapshot with the caller's own credentials: each kind across the cluster if that is allowed, else in
//! one namespace, else not at all.

mod collection;
mod error;
mod live;
mod reader;
mod scope;
mod usage;

pub use self::{error::ReadError, live::Live, reader::Reader, scope::Scope};
