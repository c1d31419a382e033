//! The `provisioning` controller: an admission check that passes once an autoscaler has provided a Workload's nodes.

mod checks;
mod compose;
mod plan;
mod request;
mod state;
#[cfg(test)]
mod tests;
mod workloads;

use std::sync::Arc;

use berth_runtime::Context;

use self::state::Provisioning;

pub fn start(context: &Context) {
    let this = Arc::new(Provisioning::watch(context));
    checks::start(&this);
    workloads::start(&this);
}
