//! The flags that choose a cluster, which the manager and every command share.

use std::path::PathBuf;

use berth_api::text::suggestion;
use berth_runtime::Api;
use clap::Args;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

pub const DEFAULT_NAMESPACE: &str = "berth-system";

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("no cluster: there is no usable kubeconfig, and this is not a pod")]
    NoCluster,
    #[error("cannot use {file}")]
    Kubeconfig { file: String, source: KubeconfigError },
    #[error("{file} has no context {context}{}", suggestion(context, known.iter().map(String::as_str)))]
    NoContext { file: String, context: String, known: Vec<String> },
    #[error("cannot set up a client for the cluster")]
    Client(#[from] kube::Error),
}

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

    pub async fn connect(&self) -> Result<Api, ConnectError> {
        Ok(Api::new(self.config().await?)?)
    }

    pub async fn config(&self) -> Result<kube::Config, ConnectError> {
        let (read, file) = match &self.kubeconfig {
            Some(path) => (Kubeconfig::read_from(path), format!("the kubeconfig {}", path.display())),
            None if self.context.is_some() => (Kubeconfig::read(), "the kubeconfig".to_owned()),
            None => return kube::Config::infer().await.map_err(|_| ConnectError::NoCluster),
        };
        let unusable = |source| ConnectError::Kubeconfig { file: file.clone(), source };
        let kubeconfig = read.map_err(unusable)?;
        let known: Vec<_> = kubeconfig.contexts.iter().map(|context| context.name.clone()).collect();
        if let Some(context) = self.context.clone().filter(|context| !known.contains(context)) {
            return Err(ConnectError::NoContext { file, context, known });
        }
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        kube::Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(unusable)
    }

    /// The pod's own namespace, if the manager runs in one on its ServiceAccount.
    pub(crate) fn own_namespace(&self) -> Option<String> {
        kube::Config::incluster().ok().filter(|_| self.kubeconfig.is_none()).map(|config| config.default_namespace)
    }
}

pub fn namespace(text: &str) -> Result<String, berth_api::syntax::SyntaxError> {
    berth_api::syntax::dns_label(text).map(|()| text.to_owned())
}
