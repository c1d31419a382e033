//! The manager: its configuration, the wiring of its controllers, its servers, and installing and taking over.
//!
//! It is the only crate that imports controllers. What a command needs of one is exported from here.

mod cluster;
pub mod config;
mod controllers;
pub mod crds;
pub mod doctor;
mod http;
mod install;
mod metrics_auth;
mod options;
pub mod resources;
mod run;
mod takeover;
pub mod uninstall;
mod visibility;
mod webhooks;

pub use self::{
    cluster::{ClusterOptions, ConnectError, DEFAULT_NAMESPACE, namespace},
    controllers::{Selection, SelectionError},
    options::RunOptions,
    run::run,
};
