//! Whether a cluster is fit for Berth. It only reads.
//!
//! [`state`] gathers what the checks need, and each check is a pure function of that.

mod error;
mod features;
mod installation;
mod leftovers;
mod manager;
mod report;
mod rights;
mod state;
#[cfg(test)]
mod tests;

use std::path::Path;

use berth_runtime::Api;

pub use self::{error::DoctorError, report::Report};
use self::{installation::Installation, report::Check, state::ClusterState};
use crate::controllers::Selection;

const OLDEST_MINOR: u32 = 30;

/// The configuration and the controllers are the installed manager's, unless they are given.
pub async fn check(
    api: &Api,
    namespace: String,
    config: Option<&Path>,
    controllers: Option<Selection>,
) -> Result<Report, DoctorError> {
    let version = state::version(api).await?;
    let berth = Installation::of(api, namespace, config, controllers).await?;
    Ok(run_checks(&version, &ClusterState::read(api, &berth).await, &berth))
}

fn run_checks(version: &str, state: &ClusterState, berth: &Installation) -> Report {
    Report::of(vec![
        kubernetes(version),
        features::check(state, berth),
        leftovers::crds(state, berth),
        leftovers::conflicts(state, berth),
        leftovers::webhooks(state, berth),
        rights::check(&state.rights),
        manager::check(state, berth),
    ])
}

/// `version` is such as `v1.34.3-gke.1`.
fn kubernetes(version: &str) -> Check {
    let mut check = Check::new("kubernetes", format!("The cluster runs {version}"));
    let minor = version.strip_prefix("v1.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    if minor.is_some_and(|minor| minor < OLDEST_MINOR) {
        check.fail(format!("Berth needs Kubernetes 1.{OLDEST_MINOR} or later"), "Upgrade the cluster", version);
    }
    check
}
