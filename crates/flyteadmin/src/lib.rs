//! The client of flyteadmin: unary gRPC calls, with TLS and a login by client credentials.

mod client;
mod config;
mod error;
mod grpc;
mod login;
pub mod proto;
#[cfg(test)]
mod tests;
mod transport;

pub use tonic::Code;

pub use self::{client::Client, config::Config, error::Error, proto::Rpc};
