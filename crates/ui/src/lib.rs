//! `berth ui`: a read-only page. It shows what the caller's credentials may read, or when shared, each visitor's.

mod api;
mod cache;
mod command;
mod files;
mod graph;
mod health;
mod jobs;
mod local;
mod nodes;
mod paging;
mod query;
mod quota;
mod session;
mod shared;
mod usage;

pub use self::command::{Options, run};
