//! The commands. Each acts with the caller's own credentials.

pub mod config;
pub mod copier;
pub mod doctor;
mod gone;
pub mod hold;
pub mod list;
mod losses;
pub mod nodes;
mod output;
pub mod resources;
mod scope;
mod selection;
pub mod simulate;
pub mod status;
mod status_filter;
mod target;
mod terminal;
#[cfg(test)]
mod tests;
pub mod uninstall;
pub mod usage;
mod when;
pub mod why;
pub mod workflow;

pub use self::terminal::safe_lines;
