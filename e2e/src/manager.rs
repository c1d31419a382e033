//! Berth's manager as a local process.

use std::{
    env,
    net::{Ipv4Addr, SocketAddr},
    path::{self, PathBuf},
    process::{Command, ExitStatus},
};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::Value;

use crate::{Cluster, Process, chart, free_port, process::workspace_binary, wait};

/// The binary under test: `BERTH_BIN`, or else the `berth` of the same build as the caller.
pub fn berth_binary() -> Result<PathBuf> {
    env::var_os("BERTH_BIN").map_or_else(|| workspace_binary("berth"), |binary| Ok(path::absolute(binary)?))
}

#[derive(Clone, Debug, Default)]
pub struct ManagerOptions {
    /// The text of the configuration file.
    pub config: Option<String>,
    /// Further arguments to `berth run`.
    pub args: Vec<String>,
    pub leader_elect: bool,
    /// Leaves out `--install` and `--webhook-url`.
    pub skip_install: bool,
    /// In place of the administrator's.
    pub kubeconfig: Option<PathBuf>,
    /// In place of [`berth_binary`].
    pub binary: Option<PathBuf>,
    pub webhook_port: Option<u16>,
}

/// A running `berth run`. Dropping it kills it.
pub struct Manager<'a> {
    cluster: &'a Cluster,
    command: Command,
    process: Process,
    metrics: SocketAddr,
    webhook: SocketAddr,
}

impl<'a> Manager<'a> {
    /// Starts the manager and blocks until it is ready. If it exits instead, the error has its log.
    pub fn start(cluster: &'a Cluster, options: ManagerOptions) -> Result<Self> {
        let metrics = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()?));
        let webhook = SocketAddr::from((Ipv4Addr::LOCALHOST, options.webhook_port.map_or_else(free_port, Ok)?));
        let mut command = cluster.command(options.binary.map_or_else(berth_binary, Ok)?);
        command.args(["run", "--kubeconfig"]).arg(options.kubeconfig.as_deref().unwrap_or(cluster.kubeconfig()));
        if !options.skip_install {
            command.args(["--install", "--webhook-url", &format!("https://{webhook}")]);
        }
        command.args(["--webhook-bind-address", &webhook.to_string(), "--metrics-bind-address", &metrics.to_string()]);
        command.args(["--namespace", chart::NAMESPACE, &format!("--leader-elect={}", options.leader_elect)]);
        if let Some(config) = options.config {
            command.arg("--config").arg(cluster.write_file("berth.yaml", &config)?);
        }
        let process = cluster.spawn("berth", command.args(options.args))?;
        let mut manager = Self { cluster, command, process, metrics, webhook };
        manager.wait_until_ready()?;
        Ok(manager)
    }

    /// Starts the manager with the rights, webhooks and configuration that the chart gives it when only `controllers`
    /// are switched on. It needs no node. End the scenario with [`Self::ensure_within_rights`].
    pub fn under_chart(cluster: &'a Cluster, controllers: &[&str], values: &Value) -> Result<Self> {
        Self::under_chart_with(cluster, controllers, values, Vec::new())
    }

    /// [`Self::under_chart`], with further arguments.
    pub fn under_chart_with(
        cluster: &'a Cluster,
        controllers: &[&str],
        values: &Value,
        args: Vec<String>,
    ) -> Result<Self> {
        let mut objects = chart::render(&chart::with_only(controllers, values)?)?;
        let config = chart::config(&objects)?.to_owned();
        objects.retain(|object| object["kind"] != "Deployment");
        chart::apply(cluster, &objects)?;

        let port = free_port()?;
        let mut options = ManagerOptions {
            config: Some(config),
            args: vec![
                format!("--controllers={}", controllers.join(",")),
                // The manager points the chart's webhooks here.
                format!("--webhook-url=https://127.0.0.1:{port}"),
                "--log-level=info,berth_runtime::recorder=debug".into(),
            ],
            skip_install: true,
            kubeconfig: Some(cluster.kubeconfig_for(chart::NAMESPACE, "berth")?),
            webhook_port: Some(port),
            ..ManagerOptions::default()
        };
        options.args.extend(args);
        let manager = Self::start(cluster, options)?;
        chart::await_webhooks(cluster, &objects)?;
        Ok(manager)
    }

    /// Fails if the API server has denied the manager anything.
    pub fn ensure_within_rights(&self) -> Result<()> {
        chart::ensure_nothing_denied(&self.log())
    }

    /// Kills the manager if it is still running, starts it again on the same ports, and blocks until it is ready.
    pub fn restart(&mut self) -> Result<()> {
        self.process.kill()?;
        self.process = self.cluster.spawn("berth", &mut self.command)?;
        self.wait_until_ready()
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        let is_ready = || {
            let (status, body) = self.cluster.get(self.metrics, "/readyz")?;
            ensure!(status == 200, "/readyz answers {status}: {body}");
            Ok(())
        };
        wait::blocking("berth to be ready", || self.process.ensure_running(), is_ready)
    }

    /// The status and body of a GET on the metrics address.
    pub fn get(&self, path: &str) -> Result<(u16, String)> {
        self.cluster.get(self.metrics, path)
    }

    pub fn metrics(&self) -> Result<String> {
        let (status, body) = self.get("/metrics")?;
        ensure!(status == 200, "/metrics answers {status}: {body}");
        Ok(body)
    }

    pub fn metrics_address(&self) -> SocketAddr {
        self.metrics
    }

    pub fn webhook_address(&self) -> SocketAddr {
        self.webhook
    }

    /// What it has printed since it last started.
    pub fn log(&self) -> String {
        self.process.log()
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.process.signal(signal)
    }

    /// Waits for the manager to exit by itself.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        self.process.wait()
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.process.terminate()
    }

    /// Sends SIGKILL and waits for the exit.
    pub fn kill(&mut self) -> Result<ExitStatus> {
        self.process.kill()
    }
}
