//! `berth resources`, and the settings of the controller that does the same.

use std::{
    cell::Cell,
    io::Write,
    path::PathBuf,
    sync::{Mutex, PoisonError},
};

use anyhow::{anyhow, ensure};
use berth_cluster_resources::{Mode, Settings, sync_once};
use berth_runtime::Context;
use clap::{Args, Subcommand};

use crate::{cli::ClusterOptions, config::Config};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Syncs every target cluster once, and prints what it did.
    Sync(SyncOptions),
}

#[derive(Args)]
pub(crate) struct SyncOptions {
    /// The configuration file.
    #[arg(long, value_name = "FILE", env = "BERTH_RESOURCES_CONFIG")]
    config: PathBuf,
    #[command(flatten)]
    cluster: ClusterOptions,
    /// Show what would change, and change nothing.
    #[arg(long)]
    dry_run: bool,
    /// Delete the objects whose template or project is gone. A namespace is never deleted.
    #[arg(long)]
    prune: bool,
}

pub(crate) async fn run(Command::Sync(options): Command) -> anyhow::Result<()> {
    let settings = Config::load(Some(&options.config))?.into_resources();
    let own = options.cluster.connect().await.map_err(|error| format!("{error:#}"));
    let (mode, failed) = (Mode { dry_run: options.dry_run, prune: options.prune }, Cell::new(false));
    let print = |report: berth_cluster_resources::Report| {
        failed.set(failed.get() || report.has_errors());
        // A reader that has left must not stop the other clusters' syncs halfway.
        let _ = write!(std::io::stdout(), "{report}");
    };
    sync_once(settings, own, mode, print).await.map_err(|cause| anyhow!(cause))?;
    ensure!(!failed.get(), "not everything could be synced");
    Ok(())
}

/// Starts the controller, which follows its file.
pub(crate) fn start(context: &Context, config: &Config) {
    let (path, last) = (config.resources_file.clone(), Mutex::new(None));
    berth_cluster_resources::start(context, move || {
        let Some(path) = &path else { return Ok(Settings::default()) };
        let bytes = std::fs::read(path).map_err(|error| format!("configuration {}: {error}", path.display()))?;
        let mut last = last.lock().unwrap_or_else(PoisonError::into_inner);
        // Each version is parsed once, so that its warnings are logged once.
        last.take_if(|(parsed, _)| *parsed != bytes);
        let parse = || Config::decode(path, &bytes).map(Config::into_resources).map_err(|error| format!("{error:#}"));
        last.get_or_insert_with(|| (bytes.clone(), parse())).1.clone()
    });
}
