//! The part of flyteadmin's protobuf schema that Berth uses.
#![allow(clippy::large_enum_variant, clippy::pedantic, unreachable_pub, reason = "generated")]

use prost::Message;

/// A request, whose type says which method takes it.
pub trait Rpc: Message + Clone + 'static {
    const METHOD: &str;
    const PATH: &str;
    type Response: Message + Default + 'static;
}

pub mod admin {
    pub use berth_flyte::proto::admin::*;
    include!(concat!(env!("OUT_DIR"), "/flyteidl.admin.rs"));
}

pub mod event {
    include!(concat!(env!("OUT_DIR"), "/flyteidl.event.rs"));
}

pub(crate) mod service {
    include!(concat!(env!("OUT_DIR"), "/flyteidl.service.rs"));
}

pub(crate) mod rpc {
    include!(concat!(env!("OUT_DIR"), "/google.rpc.rs"));
}

/// The schema with all that it imports, as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.pb"));
