//! The command line.

use std::{
    net::{Ipv6Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
};

use anyhow::{Context, bail};
use berth_runtime::Api;
use clap::{ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::{commands, controllers::Selection, overview::suggestion, resources, webhooks::WebhookUrl};

pub(crate) const DEFAULT_NAMESPACE: &str = "berth-system";

/// A Kubernetes operator for batch work.
#[derive(Parser)]
#[command(name = "berth", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// How log lines are written.
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    pub(crate) log_format: LogFormat,
    /// error, warn, info, debug or trace. Modules can have their own after it, each as MODULE=LEVEL.
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info", value_parser = log_level)]
    pub(crate) log_level: String,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    #[command(flatten)]
    Queues(commands::Command),
    /// Serves a read-only page on loopback: quota, the waiting line, nodes and workflows.
    Ui(crate::ui::Options),
    /// Runs the manager.
    Run(Box<RunOptions>),
    /// Runs Flyte workflows and looks after them.
    Workflow(Box<crate::workflow::Options>),
    /// Prints the CRDs.
    Crds {
        /// Where the manager runs, for the conversion webhook.
        #[arg(long, short, value_name = "NS", default_value = DEFAULT_NAMESPACE)]
        namespace: String,
    },
    /// The namespaces and objects that templates give each project.
    #[command(subcommand)]
    Resources(resources::Command),
    /// Removes a stopped manager's webhooks. The CRDs and their objects stay, and can still be read.
    Uninstall(crate::install::UninstallOptions),
    /// Checks whether a cluster is fit for Berth, and for a takeover from Kueue. It changes nothing.
    Doctor(crate::doctor::Options),
    /// The manager's configuration file.
    #[command(subcommand)]
    Config(crate::config::Command),
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub(crate) struct ClusterOptions {
    /// Otherwise the one that kubectl would use, or in a pod, its ServiceAccount.
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// A context of the kubeconfig, in place of its current one.
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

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
pub(crate) struct RunOptions {
    /// The configuration file. Every setting has a default.
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Where cluster-resources reads its settings, and follows them as they change [default: the file of --config].
    #[arg(long, value_name = "FILE", env = "BERTH_RESOURCES_CONFIG")]
    pub(crate) resources_config: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) cluster: ClusterOptions,
    /// Which controllers to run: * for all, NAME to add one, -NAME to leave one out.
    #[arg(long, value_name = "LIST", default_value = "*", allow_hyphen_values = true)]
    pub(crate) controllers: Selection,
    /// Where the Lease and the webhook certificate are kept [default: the pod's own, or berth-system].
    #[arg(long, value_name = "NS", value_parser = namespace)]
    pub(crate) namespace: Option<String>,
    /// Act only while holding the Lease. Turn it off only if there can never be a second manager.
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    pub(crate) leader_elect: bool,
    /// Where /metrics, /healthz and /readyz are served.
    #[arg(long, value_name = "ADDR", default_value = ":8080", value_parser = bind_address)]
    pub(crate) metrics_bind_address: SocketAddr,
    /// Serve /metrics beyond loopback only to a bearer token that may get that path.
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    pub(crate) metrics_authentication: bool,
    /// Where the webhooks are served [default: the port of --webhook-url, or :9443].
    #[arg(long, value_name = "ADDR", value_parser = bind_address)]
    pub(crate) webhook_bind_address: Option<SocketAddr>,
    /// How the API server reaches a manager that runs outside the cluster.
    #[arg(long, value_name = "https://HOST:PORT")]
    pub(crate) webhook_url: Option<WebhookUrl>,
    /// First apply the CRDs, the namespace and the webhook registrations, as the chart would.
    #[arg(long, requires = "webhook_url")]
    pub(crate) install: bool,
}

impl Cli {
    pub(crate) fn read() -> Self {
        let program = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
        let is_plugin = program.file_stem().is_some_and(|name| name == "kubectl-berth");
        let matches = Self::command().bin_name(if is_plugin { "kubectl berth" } else { "berth" }).get_matches();
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }
}

impl ClusterOptions {
    pub(crate) fn is_set(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    pub(crate) async fn connect(&self) -> anyhow::Result<Api> {
        Api::new(self.config().await?).context("cannot set up a client for the cluster")
    }

    pub(crate) async fn config(&self) -> anyhow::Result<kube::Config> {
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

/// `HOST:PORT`, or `:PORT` for every address.
fn bind_address(text: &str) -> Result<SocketAddr, String> {
    let resolved = match text.strip_prefix(':') {
        Some(port) => port.parse().ok().map(|port| (Ipv6Addr::UNSPECIFIED, port).into()),
        None => text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next()),
    };
    resolved.ok_or_else(|| "it must be HOST:PORT or :PORT".to_owned())
}

pub(crate) fn namespace(text: &str) -> Result<String, String> {
    berth_api::syntax::dns_label(text).map(|()| text.to_owned())
}

/// The filter's own parser would take a mistyped level for a module's name, and log nothing.
fn log_level(text: &str) -> Result<String, String> {
    let overall = text.split(',').next().unwrap_or_default();
    overall
        .parse::<tracing::Level>()
        .map(|_| text.to_owned())
        .map_err(|_| "it must start with error, warn, info, debug or trace".into())
}
