//! The `queue` controller: quota, the scheduler's thread, and the queue's side of each Workload.

mod config;
mod decisions;
mod devices;
mod feed;
mod fence;
mod finalizers;
mod forecast;
mod indexes;
mod lost_nodes;
mod metrics;
mod policies;
mod priorities;
mod queueing;
mod scheduler;
mod scheduling;
mod status;
mod turnover;
mod visibility;
mod volumes;
mod webhooks;
mod workload;

use std::sync::{Arc, OnceLock};

use berth_api::kinds;
use berth_nodes::HealthPolicy;
use berth_runtime::{Context, Source, webhook::Webhook};
use berth_workload::{Policies, SharedInventory, Stores};

pub use self::{config::Config, visibility::Visibility};

/// Starts the controller and returns its webhooks. `has_accounting` says whether that controller runs too.
pub fn start(
    context: &Context,
    config: Config,
    health: HealthPolicy,
    has_accounting: bool,
    inventory: SharedInventory,
    visibility: &Visibility,
) -> Vec<Webhook> {
    let (stores, (scheduler, messages)) = (Stores::watch(context), scheduler::SchedulerHandle::new());
    let this = Arc::new(queueing::Queueing {
        indexes: indexes::Indexes::register(&stores),
        history: feed::usage::History::start(context, &stores.workloads),
        turnover: turnover::Turnover::start(&stores.workloads),
        devices: config.device_class_mappings().map(|_| Arc::new(devices::Devices::watch(context, &stores.workloads))),
        stores,
        cohorts: context.watch(kinds::COHORT),
        checks: context.watch(kinds::ADMISSION_CHECK),
        topologies: context.watch(kinds::TOPOLOGY),
        policies: Policies::watch(context),
        reservations: context.watch(Source::optional(kinds::RESERVATION)),
        nodes: context.watch(kinds::NODE),
        has_accounting,
        storage: volumes::Storage::watch(context),
        inventory,
        scheduler,
        leading_since: OnceLock::new(),
        totals: metrics::Totals::new(&context.metrics),
        context: context.clone(),
        config,
    });
    visibility.queueing.get_or_init(|| this.clone());
    // First, so that the scheduler has heard of a change before any loop is woken by it.
    feed::start(&this, health);
    metrics::start(&this);
    let loops = scheduling::Loops {
        admissions: decisions::start_admissions(&this),
        nominations: decisions::start_nominations(&this),
        fence: fence::start(&this),
        workloads: workload::start(&this),
        status: status::start(&this),
    };
    scheduling::start(&this, messages, loops);
    finalizers::start(&this);
    priorities::start(&this);
    policies::start(&this);
    [webhooks::all(&this), vec![forecast::start(&this)]].concat()
}
