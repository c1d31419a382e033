//! `berth resources`.

use std::{cell::Cell, io::Write, path::PathBuf};

use anyhow::ensure;
use berth_manager::{
    ClusterOptions,
    config::Config,
    resources::{Cause, Mode, Report, sync_once},
};
use clap::{Args, Subcommand};

#[derive(Subcommand)]
pub enum Command {
    /// Syncs every target cluster once, and prints what it did.
    Sync(SyncOptions),
}

#[derive(Args)]
pub struct SyncOptions {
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

pub async fn run(Command::Sync(options): Command) -> anyhow::Result<()> {
    let settings = Config::load(Some(&options.config))?.into_resources();
    let own = options.cluster.connect().await.map_err(Cause::new);
    let (mode, failed) = (Mode { dry_run: options.dry_run, prune: options.prune }, Cell::new(false));
    let print = |report: Report| {
        failed.set(failed.get() || report.has_errors());
        // A reader that has left must not stop the other clusters' syncs halfway.
        let _ = write!(std::io::stdout(), "{report}");
    };
    sync_once(settings, own, mode, print).await?;
    ensure!(!failed.get(), "not everything could be synced");
    Ok(())
}
