//! The `accounting` controller: records who used what, and counts budgets.
//!
//! Each change of a Workload goes into the tracker, and from there into its namespace's pages in batches. A Workload
//! itself says how it ran, so what a killed manager had not written is worked out again by the next. The journal covers
//! the writes after which it no longer does.

mod accounting;
mod budgets;
mod config;
mod journal;
mod observe;
mod outage;
mod pages;
mod publish;
mod recovery;
#[cfg(test)]
mod tests;
mod tracker;

use std::sync::Arc;

use berth_runtime::Context;

pub use self::config::Config;
use self::{accounting::Accounting, journal::Journal, publish::Publisher, recovery::Recovery};

const LAG: (&str, &str) = ("berth_usage_lag_seconds", "For how long the leader has had usage that it has not written.");

/// With `has_queue` it is Berth, and not Kueue, that removes the finalizers of Workloads.
pub fn start(context: &Context, config: Config, has_queue: bool) {
    let this = Arc::new(Accounting::watch(context, config, has_queue));
    let (recovery, journal, budgets) = (Recovery::new(&this), Journal::start(&this), budgets::start(&this));
    let scraped = this.clone();
    context.metrics.gauges(move |gauges| {
        if scraped.context.is_leading() {
            gauges.set(LAG, &[], scraped.behind_since.lock().map_or(0.0, |since| since.elapsed().as_secs_f64()));
        }
    });
    context.tasks.spawn_draining("usage records", async move {
        tokio::select! {
            numbers = recovery.run(&journal, budgets) => Publisher::new(this, numbers).run(&journal).await,
            () = this.context.tasks.stopping() => {}
        }
    });
}
