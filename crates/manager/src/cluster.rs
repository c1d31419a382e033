//! The flags that choose a cluster, which the manager and every command share.

use std::path::PathBuf;

use anyhow::{Context, bail};
use berth_overview::suggestion;
use berth_runtime::Api;
use clap::Args;
use kube::config::{KubeConfigOptions, Kubeconfig};

pub const DEFAULT_NAMESPACE: &str = "berth-system";

#[derive(Args)]
pub struct ClusterOptions {
    /// Otherwise the one that kubectl would use, or in a pod, its ServiceAccount.
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// A context of the kubeconfig, in place of its current one.
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl ClusterOptions {
    pub fn is_set(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    pub async fn connect(&self) -> anyhow::Result<Api> {
        Api::new(self.config().await?).context("cannot set up a client for the cluster")
    }

    pub async fn config(&self) -> anyhow::Result<kube::Config> {
        let (file, name) = match &self.kubeconfig {
            Some(path) => (Kubeconfig::read_from(path), format!("the kubeconfig {}", path.display())),
            None if self.context.is_some() => (Kubeconfig::read(), "the kubeconfig".to_owned()),
            None => {
                let inferred = kube::Config::infer().await.ok();
                return inferred.context("no cluster: there is no usable kubeconfig, and this is not a pod");
            }
        };
        let file = file.with_context(|| format!("cannot use {name}"))?;
        let known = || file.contexts.iter().map(|context| context.name.as_str());
        if let Some(context) = self.context.as_ref().filter(|context| !known().any(|known| known == *context)) {
            bail!("{name} has no context {context}{}", suggestion(context, known()));
        }
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        kube::Config::from_custom_kubeconfig(file, &options).await.with_context(|| format!("cannot use {name}"))
    }

    /// The pod's own namespace, if the manager runs in one on its ServiceAccount.
    pub(crate) fn own_namespace(&self) -> Option<String> {
        kube::Config::incluster().ok().filter(|_| self.kubeconfig.is_none()).map(|config| config.default_namespace)
    }
}

pub fn namespace(text: &str) -> Result<String, String> {
    berth_api::syntax::dns_label(text).map(|()| text.to_owned())
}
