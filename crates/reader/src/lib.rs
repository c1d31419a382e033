//! Reads a snapshot with the caller's own credentials: each kind across the cluster if that is allowed, else in
//! one namespace, else not at all.

mod collection;
mod live;
mod reach;
mod reader;

pub use self::{live::Live, reach::Reach, reader::Reader};
