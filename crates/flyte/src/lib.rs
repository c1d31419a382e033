//! Flyte's formats: protobuf types, literals, the graphs and status of a FlyteWorkflow, and the compiler that turns
//! flytekit's output into such graphs. No I/O.

mod attribute;
pub mod binding;
pub mod compile;
pub mod condition;
mod dataclass;
pub mod execution;
pub mod files;
pub mod graph;
pub mod launch_plan;
pub mod literal;
pub mod names;
mod package;
mod packed;
pub mod proto;
pub mod status;
mod types;
mod wire;

pub use package::Package;
pub use packed::Packed;
pub use wire::count_messages;

/// Go writes `null` for an empty map or list.
fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: Default + serde::Deserialize<'de>,
{
    serde::Deserialize::deserialize(deserializer).map(Option::unwrap_or_default)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
