//! The flags that say where a command looks.

use berth_manager::{ClusterOptions, namespace};
use berth_reader::{Reader, Scope};
use clap::Args;

#[derive(Args)]
pub(crate) struct ScopeFlags {
    /// Otherwise that of the kubeconfig's context.
    #[arg(long, short, value_name = "NS", value_parser = namespace)]
    pub(crate) namespace: Option<String>,
    /// Every namespace.
    #[arg(long, short = 'A')]
    pub(crate) all_namespaces: bool,
    #[command(flatten)]
    cluster: ClusterOptions,
}

impl ScopeFlags {
    pub(crate) async fn connect(&self) -> anyhow::Result<(Reader, Scope)> {
        let reader = Reader::connect(&self.cluster).await?;
        let namespace = self.namespace.clone().unwrap_or(reader.namespace.clone());
        Ok((reader, Scope { namespace, all_namespaces: self.all_namespaces, events: false }))
    }
}
