//! The manager: its configuration, the wiring of its controllers, its servers, and installing and taking over.
//!
//! It is the only crate that imports controllers. What a command needs of one is exported from here.

mod cluster;
pub mod config;
mod controllers;
pub mod crds;
pub mod doctor;
mod finalizers;
mod gates;
mod http;
pub mod install;
mod options;
mod resources;
mod rivals;
mod run;
mod scrapers;
mod webhooks;

pub use berth_cluster_resources::{Mode as SyncMode, Report as SyncReport, sync_once};

pub use self::{
    cluster::{ClusterOptions, DEFAULT_NAMESPACE, namespace},
    options::RunOptions,
    run::run,
};
