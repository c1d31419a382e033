//! The `cluster-resources` controller: gives each domain of each project a namespace and its objects, from templates.
//!
//! ```text
//! configuration, templates, projects ─▶ Desired ─▶ for each target cluster: list ─▶ plan ─▶ apply ─▶ Report
//! ```
//!
//! The kinds are whatever the templates name, and the clusters may be remote, so each sync lists metadata rather than
//! watching. All that it needs to remember is on the objects, so the command and the controller agree.

mod cause;
mod config;
mod controller;
mod desired;
mod diff;
mod inputs;
mod ownership;
mod plan;
mod projects;
mod report;
mod sync;
mod target;
mod template;

use berth_api::Findings;
use berth_runtime::Api;

pub use self::{
    cause::Cause,
    config::{Config, Settings},
    controller::start,
    report::Report,
    sync::Mode,
};
use self::{
    desired::Desired,
    inputs::{InputError, Inputs},
    projects::Projects,
    sync::Syncer,
    template::Template,
};

#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    #[error("there is nothing to sync: clusterResources.templatePath is not set")]
    Idle,
    #[error(transparent)]
    Inputs(#[from] InputError),
}

/// Parses the templates. Their values and projects may exist only where the manager runs, and so may the folder.
pub fn check_templates(settings: Settings) -> Findings {
    let mut findings = Findings::default();
    match Inputs::read(settings) {
        Ok(inputs) => {
            let parsed = inputs.files.iter().map(|(file, contents)| Template::load(file, contents));
            findings.errors.extend(parsed.filter_map(Result::err).map(berth_api::Finding::general));
        }
        Err(cause) => {
            findings.warnings.push(berth_api::Finding::general(format!("{cause}, so the templates were not checked")))
        }
    }
    findings
}

/// Syncs every target once, and calls `done` as each ends. `own` is the cluster that Berth runs in, if there is one.
pub async fn sync_once(
    settings: Settings,
    own: Result<Api, Cause>,
    mode: Mode,
    done: impl Fn(Report),
) -> Result<(), SyncError> {
    if settings.resources.is_idle() {
        return Err(SyncError::Idle);
    }
    let inputs = Inputs::read(settings)?;
    let mut projects = Projects::new(&inputs.settings);
    projects.refresh().await;
    let desired = Desired::render(&inputs, &projects.listing);
    let sync = async |cluster| done(Syncer::new(cluster, own.clone(), None).sync(&desired, mode).await);
    futures::future::join_all(inputs.settings.resources.targets().into_iter().map(sync)).await;
    Ok(())
}
