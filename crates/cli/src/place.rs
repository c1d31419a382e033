//! The flags that say where a command looks.

use berth_manager::{ClusterOptions, namespace};
use berth_reader::{Reach, Reader};
use clap::Args;

#[derive(Args)]
pub(crate) struct NamespaceOptions {
    /// Otherwise that of the kubeconfig's context.
    #[arg(long, short, value_name = "NS", value_parser = namespace)]
    pub(crate) namespace: Option<String>,
    /// Every namespace.
    #[arg(long, short = 'A')]
    pub(crate) all_namespaces: bool,
}

#[derive(Args)]
pub(crate) struct Place {
    #[command(flatten)]
    pub(crate) namespaces: NamespaceOptions,
    #[command(flatten)]
    cluster: ClusterOptions,
}

impl Place {
    pub(crate) async fn connect(&self) -> anyhow::Result<(Reader, Reach)> {
        let reader = Reader::connect(&self.cluster).await?;
        let namespace = self.namespaces.namespace.clone().unwrap_or(reader.namespace.clone());
        Ok((reader, Reach { namespace, everywhere: self.namespaces.all_namespaces, events: false }))
    }
}
