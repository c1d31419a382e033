//! Queues Jobs, pods and the other kinds that Berth does not run itself: an adapter for each kind, and the gate that
//! holds their pods to their Workloads.

mod advice;
mod apply;
mod children;
mod config;
mod controller;
mod elastic;
mod gate;
mod job;
mod kinds;
mod labels;
mod misplaced;
mod multikueue;
mod owners;
mod plan;
mod pods;
mod scope;
mod services;
mod slices;
mod state;
mod submitter;
mod takeover;
mod webhook;

use std::sync::Arc;

use berth_nodes::HealthPolicy;
use berth_runtime::{Context, webhook::Webhook};
use berth_workload::SharedInventory;

use self::state::Jobs;
pub use self::{
    config::{Config, Integrations},
    submitter::record_submitters,
};

/// Starts a controller for each kind of job that is switched on, and returns their webhooks.
pub fn start(context: &Context, config: Config, health: &HealthPolicy, inventory: SharedInventory) -> Vec<Webhook> {
    let jobs = Arc::new(Jobs::new(context, config, health, inventory));
    gate::start(&jobs);
    let mut hooks: Vec<_> =
        jobs.scope.kinds.iter().flat_map(|kind| webhook::for_kind(&controller::start(&jobs, kind))).collect();
    hooks.extend(pods::start(&jobs));
    hooks
}
