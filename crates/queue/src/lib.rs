//! The `queue` controller: quota, the scheduling loop, and the queue's side of each Workload.

mod config;
mod decisions;
mod fence;
mod finalizers;
mod indexes;
mod metrics;
mod priorities;
mod scheduling;
mod status;
mod webhooks;
mod workload;

use std::sync::{Arc, OnceLock};

use berth_api::{
    kinds,
    kueue::{AdmissionCheck, Cohort},
};
use berth_quota::Scheduler;
use berth_runtime::{Context, Store, webhook::Webhook};
use berth_workload::Stores;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub use self::config::Config;

/// What this controller's loops share.
struct Queueing {
    context: Context,
    config: Config,
    stores: Stores,
    indexes: indexes::Indexes,
    cohorts: Store<Cohort>,
    checks: Store<AdmissionCheck>,
    /// Never held across an await. Stores may be read under it.
    scheduler: Mutex<Scheduler>,
    /// Wakes the scheduling loop.
    changed: Notify,
    /// When this replica first looked at a Workload as the leader.
    leading_since: OnceLock<Timestamp>,
    totals: metrics::Totals,
}

/// Starts the controller and returns its webhooks.
pub fn start(context: &Context, config: Config) -> Vec<Webhook> {
    let stores = Stores::watch(context);
    let this = Arc::new(Queueing {
        indexes: indexes::Indexes::register(&stores),
        stores,
        cohorts: context.watch(kinds::COHORT),
        checks: context.watch(kinds::ADMISSION_CHECK),
        scheduler: Mutex::new(Scheduler::new(config.policy())),
        changed: Notify::new(),
        leading_since: OnceLock::new(),
        totals: metrics::Totals::new(&context.metrics),
        context: context.clone(),
        config,
    });
    // First, so that the scheduler has heard of a change before any loop is woken by it.
    scheduling::feed(&this);
    metrics::start(&this);
    let loops = scheduling::Loops {
        decisions: decisions::start(&this),
        fence: fence::start(&this),
        workloads: workload::start(&this),
        status: status::start(&this),
    };
    scheduling::start(&this, loops);
    finalizers::start(&this);
    priorities::start(&this);
    webhooks::all(&this)
}
