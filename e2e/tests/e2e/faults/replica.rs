//! A manager behind a proxy of its own. Nothing here waits for it to be ready, since a fault may keep it from that.

use std::{fs, net::SocketAddr, path::Path};

use anyhow::{Context, Result, ensure};
use berth_e2e::{Cluster, Process, berth_binary, chart, free_port, until};
use rustix::process::Signal;

use super::proxy::Proxy;

pub(super) const CONTROLLERS: [&str; 7] =
    ["queue", "accounting", "node-health", "appwrapper", "elastic-batch", "workflow", "provisioning"];

pub(super) struct Replica<'a> {
    cluster: &'a Cluster,
    pub(super) proxy: Proxy,
    args: Vec<String>,
    metrics: SocketAddr,
    process: Option<Process>,
    is_elected: bool,
    /// How often a scenario has started it.
    pub(super) lives: usize,
}

impl<'a> Replica<'a> {
    /// `webhooks` are the port that it serves them on, and the one that the API server is to call.
    pub(super) fn new(cluster: &'a Cluster, rights: &Path, config: &Path, webhooks: [u16; 2]) -> Result<Self> {
        let (proxy, metrics) = (Proxy::start(cluster, rights)?, SocketAddr::from(([127, 0, 0, 1], free_port()?)));
        let args = vec![
            format!("--kubeconfig={}", cluster.write_file("kubeconfig", &proxy.kubeconfig())?.display()),
            format!("--config={}", config.display()),
            format!("--controllers={}", CONTROLLERS.join(",")),
            format!("--namespace={}", chart::NAMESPACE),
            format!("--metrics-bind-address={metrics}"),
            format!("--webhook-bind-address=127.0.0.1:{}", webhooks[0]),
            format!("--webhook-url=https://127.0.0.1:{}", webhooks[1]),
        ];
        Ok(Self { cluster, proxy, args, metrics, process: None, is_elected: false, lives: 0 })
    }

    /// Without an election it leads at once, which saves waiting for the Lease after each kill.
    pub(super) fn start(&mut self, is_elected: bool) -> Result<()> {
        self.lives += 1;
        self.spawn(is_elected)
    }

    fn spawn(&mut self, is_elected: bool) -> Result<()> {
        self.kill()?;
        let mut command = self.cluster.command(berth_binary()?);
        command.arg("run").args(&self.args).arg(format!("--leader-elect={is_elected}"));
        (self.process, self.is_elected) = (Some(self.cluster.spawn("berth", &mut command)?), is_elected);
        Ok(())
    }

    /// Returns once its last writes have landed, as they would have by the end of its Lease.
    pub(super) fn kill(&mut self) -> Result<()> {
        if let Some(mut process) = self.process.take() {
            process.kill()?;
            let log = process.log();
            ensure!(!log.contains("panicked"), "the manager panicked:\n{log}");
            chart::ensure_nothing_denied(&log)?;
        }
        until("the last writes to land", || self.proxy.forget_writes())
    }

    /// Starts it again, as a kubelet would, if it has ended for the one reason that it may.
    pub(super) fn tend(&mut self) -> Result<()> {
        let Some(Err(error)) = self.process.as_mut().map(Process::ensure_running) else { return Ok(()) };
        ensure!(error.to_string().ends_with("the lease is lost"), error);
        self.spawn(self.is_elected)
    }

    pub(super) fn process(&mut self) -> &mut Process {
        self.process.as_mut().unwrap()
    }

    pub(super) fn signal(&mut self, signal: Signal) -> Result<()> {
        self.process().signal(signal)
    }

    /// Fails unless the answer is 200.
    pub(super) fn get(&self, path: &str) -> Result<String> {
        let (status, body) = self.cluster.get(self.metrics, path)?;
        ensure!(status == 200, "{path} answers {status}: {body}");
        Ok(body)
    }

    pub(super) fn leads(&self) -> bool {
        self.get("/metrics").is_ok_and(|metrics| metrics.lines().any(|line| line.starts_with("berth_leader 1")))
    }

    pub(super) fn is_busy(&self) -> bool {
        let Ok(metrics) = self.get("/metrics") else { return false };
        let is_set =
            |name| metrics.lines().any(|line| line.starts_with(name) && !line.trim_end_matches(".0").ends_with(" 0"));
        is_set("berth_leader ") && (is_set("berth_work_queue_depth") || is_set("berth_usage_lag_seconds"))
    }

    /// Without the pages of its own code, which the kernel may drop and so hide a leak.
    pub(super) fn heap_kib(&mut self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process().pid()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).context("it has no memory")?;
        Ok(line.trim_end_matches("kB").trim().parse()?)
    }
}
