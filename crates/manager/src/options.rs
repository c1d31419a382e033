//! The flags of `berth run`.

use std::{
    net::{Ipv6Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
};

use clap::{ArgAction, Args};

use crate::{
    cluster::{ClusterOptions, namespace},
    controllers::Selection,
    webhooks::WebhookUrl,
};

#[derive(Args)]
pub struct RunOptions {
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
    /// Serve Kueue's visibility API here. The chart registers it.
    #[arg(long, value_name = "ADDR", value_parser = bind_address, conflicts_with = "install")]
    pub(crate) visibility_bind_address: Option<SocketAddr>,
    /// How the API server reaches a manager that runs outside the cluster.
    #[arg(long, value_name = "https://HOST:PORT")]
    pub(crate) webhook_url: Option<WebhookUrl>,
    /// First apply the CRDs, the namespace and the webhook registrations, as the chart would.
    #[arg(long, requires = "webhook_url")]
    pub(crate) install: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("it must be HOST:PORT or :PORT")]
struct NotAnAddress;

/// `HOST:PORT`, or `:PORT` for every address.
fn bind_address(text: &str) -> Result<SocketAddr, NotAnAddress> {
    let resolved = match text.strip_prefix(':') {
        Some(port) => port.parse().ok().map(|port| (Ipv6Addr::UNSPECIFIED, port).into()),
        None => text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next()),
    };
    resolved.ok_or(NotAnAddress)
}
