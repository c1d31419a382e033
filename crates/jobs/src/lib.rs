//! The job's side of a Workload, written once in [`protocol`], and an adapter for each kind of job.

mod advice;
mod children;
mod config;
mod controller;
mod gate;
mod kinds;
mod pods;
mod protocol;
mod scope;
mod status;
mod stores;
mod submitter;
mod takeover;
mod webhook;

use std::sync::Arc;

use berth_runtime::{Context, Histograms, webhook::Webhook};

pub use self::{
    config::{Config, Integrations},
    protocol::{Composer, same_footprint},
    status::{write_reclaimable, write_status},
    stores::Stores,
    submitter::{record_submitters, recorder as submitter_webhook},
};
use self::{gate::Gate, kinds::Adapter, scope::Scope};

/// What the controllers and webhooks of every kind of job share.
struct Jobs {
    context: Context,
    config: Config,
    stores: Stores,
    scope: Scope,
    composer: Composer,
    gate: Gate,
    creation_latency: Histograms,
}

/// Starts a controller for each kind of job that is switched on, and returns their webhooks.
pub fn start(context: &Context, config: Config) -> Vec<Webhook> {
    let stores = Stores::watch(context);
    let adapters = kinds::enabled(&config.integrations);
    let watched = |adapter: &Arc<dyn Adapter>| context.watch(adapter.source());
    let parents = adapters.iter().map(|adapter| (adapter.clone(), watched(adapter))).collect();
    let jobs = Arc::new(Jobs {
        scope: Scope::new(context, &config, &stores, parents),
        composer: Composer::watch(context, &config.integrations.label_keys_to_copy),
        gate: Gate::new(&stores.workloads),
        creation_latency: context.metrics.histograms(
            "kueue_workload_creation_latency_seconds",
            "Time from a job's creation to that of its Workload.",
            vec![0.01, 0.05, 0.25, 1.0, 5.0, 30.0, 120.0, 600.0],
        ),
        context: context.clone(),
        config,
        stores,
    });
    gate::start(&jobs);
    let start = |adapter| {
        let kind = Arc::new(controller::JobKind { objects: watched(&adapter), jobs: jobs.clone(), adapter });
        controller::start(&kind);
        webhook::for_kind(&kind)
    };
    adapters.into_iter().flat_map(start).chain(pods::start(&jobs)).collect()
}
