//! Compiled workflows, as a FlyteWorkflow holds them.

mod definition;
mod error;
mod structure;

pub use self::{
    definition::*,
    error::{GraphError, MAX_DEPTH, MAX_NODES, MAX_RUN_DEPTH},
};
