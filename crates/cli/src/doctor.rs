//! `berth doctor`.

use std::{io::Write, path::PathBuf};

use anyhow::ensure;
use berth_manager::{ClusterOptions, DEFAULT_NAMESPACE, Selection, doctor, namespace};
use clap::{Args, ValueEnum};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    cluster: ClusterOptions,
    /// Where the manager runs, or will.
    #[arg(long, short, value_name = "NS", default_value = DEFAULT_NAMESPACE, value_parser = namespace)]
    namespace: String,
    /// The manager's configuration file [default: the installed manager's, or none].
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The controllers that are on [default: the installed manager's, or all].
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    controllers: Option<Selection>,
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub async fn run(Options { cluster, namespace, config, controllers, output }: Options) -> anyhow::Result<()> {
    let report = doctor::check(&cluster.connect().await?, namespace, config.as_deref(), controllers).await?;
    let text = match output {
        Format::Text => report.to_string(),
        Format::Json => serde_json::to_string_pretty(&report)? + "\n",
    };
    // The exit code tells a reader that has left all the same.
    let _ = std::io::stdout().write_all(text.as_bytes());
    ensure!(report.failed() == 0, "{} of {} checks failed", report.failed(), report.total());
    Ok(())
}
