//! The parts of pods, and of the objects around them, that decide quota and placement.
//!
//! These are views for reading. A template is never written back through them, since they drop what they do not know.

mod defaults;
pub mod names;
mod object;
pub mod replica;
mod scheduling;
mod spec;

pub use self::{defaults::*, object::*, scheduling::*, spec::*};
