//! `berth ui`: a read-only page on loopback. It shows what the caller's credentials may read.

mod api;
mod cache;
mod graph;
mod guard;
mod paging;
mod server;
mod usage;

pub use self::server::{Options, run};
