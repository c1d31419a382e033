//! Flyte's formats: protobuf types, literals, the graphs and status of a FlyteWorkflow, and the compiler that turns
//! flytekit's output into such graphs. No I/O.

mod attribute;
pub mod binding;
mod compact_array;
pub mod compile;
pub mod condition;
mod dataclass;
pub mod decks;
pub mod execution;
pub mod files;
mod go_json;
pub mod graph;
pub mod launch_plan;
pub mod library;
pub mod literal;
pub mod names;
pub mod notification;
mod object;
mod package;
mod pickle;
pub mod proto;
pub mod raw;
pub mod registry;
pub mod runnable;
pub mod schedule;
pub mod status;
pub mod time;
mod types;
mod value_error;
mod wire;

pub use compact_array::CompactArray;
pub use object::{ReadError, WorkflowExt};
pub use package::{Package, PackageError};
pub use value_error::ValueError;
pub use wire::count_messages;
