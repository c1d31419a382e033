//! The objects that Berth reads and writes: types, defaults, validation and conversion. No I/O.

pub mod appwrapper;
mod condition;
mod decode;
mod duration;
pub mod elastic;
pub mod event;
mod fields;
mod findings;
mod flyte;
pub mod json;
mod key;
pub mod kinds;
pub mod kueue;
mod object;
pub mod pod;
mod pod_requests;
mod quantity;
mod raw;
mod schema;
mod selector;
pub mod syntax;
pub mod text;
pub mod yaml;

pub use condition::{Condition, Conditions, Truth};
pub use decode::{DecodeError, decode};
pub use duration::{DurationError, GoDuration};
pub use fields::Fields;
pub use findings::{Finding, Findings};
pub use flyte::FlyteWorkflow;
pub use key::Key;
pub use kinds::Kind;
pub use object::{Labels, Meta, Object, Unread};
pub use pod_requests::PodRequests;
pub use quantity::{Amount, MAX_AMOUNT, Quantity, QuantityError, ResourceList};
pub use raw::RawJson;
pub use selector::{LabelSelector, Requirement};
