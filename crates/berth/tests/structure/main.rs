//! The shape of the workspace: which crates may import which, and no import cycle between modules.
#![allow(clippy::disallowed_methods, clippy::panic, clippy::unwrap_used)]

mod cycles;
mod metadata;
mod modules;
mod rows;
