//! The flags of `berth ui`.

use berth_manager::{ClusterOptions, namespace};
use clap::Args;

use crate::{local, shared};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    cluster: ClusterOptions,
    /// Show only this namespace's jobs [default: all that you may see].
    #[arg(long, short, value_name = "NS", value_parser = namespace, conflicts_with = "share")]
    namespace: Option<String>,
    /// The port, which is on 127.0.0.1 unless the page is shared [default: any free one].
    #[arg(long)]
    port: Option<u16>,
    /// Serve the page to other people. Each brings a bearer token, and sees what that may read.
    #[arg(long)]
    share: bool,
    #[command(flatten)]
    sharing: shared::Sharing,
}

pub async fn run(Options { cluster, namespace, port, share, sharing }: Options) -> anyhow::Result<()> {
    match share {
        true => shared::run(&cluster, port.unwrap_or(0), sharing).await,
        false => local::run(&cluster, port.unwrap_or(0), namespace).await,
    }
}
