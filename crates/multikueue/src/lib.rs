//! The `multikueue` controller: an admission check that passes once a worker cluster has admitted the Workload, and
//! then runs its job there.
//!
//! Every decision is stored in the status of the Workload on the manager. The loop in [`dispatch`] makes those, and writes
//! only to the manager. Each worker has a loop of its own, in [`worker`], which makes its copies match and writes only to
//! that worker. So no loop waits for two clusters, and a restart needs no memory.

mod checks;
mod clusters;
mod config;
mod connection;
mod copy;
mod credentials;
mod dispatch;
mod edits;
mod job;
mod kubeconfig;
mod mirror;
mod state;
mod status;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::Arc;

use berth_api::kueue::DispatchedKind;
use berth_runtime::Context;

pub use self::config::Config;
use self::state::{Declared, MultiKueue};

/// `kinds` are those that the other controllers queue.
pub fn start(context: &Context, config: Config, kinds: Vec<DispatchedKind>) {
    let (context, declared) = (context.clone(), Declared::watch(context));
    context.tasks.clone().spawn("multikueue", async move {
        // It watches some kinds a second time, which a cluster that sends no work out is spared.
        context.leading().await;
        declared.in_use().await;
        let this = Arc::new(MultiKueue::watch(context, config, declared, kinds).await);
        let jobs = dispatch::start(&this);
        clusters::start(&this, jobs);
        checks::start(&this);
        std::future::pending().await
    });
}
