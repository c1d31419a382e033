//! A real Prometheus, and its linter.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::{Cluster, Process, Run, cluster::flag, free_port, programs, wait};

/// Fails, with the complaints, unless `promtool check metrics` accepts the text of a scrape.
pub fn check_metrics(text: &str) -> Result<()> {
    Command::new(programs::find("promtool")?).args(["check", "metrics"]).run_with_stdin(text).map(drop)
}

/// One series of a query's answer.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

/// A Prometheus in a cluster's network that scrapes every second. Dropping it stops it.
pub struct Prometheus<'a> {
    cluster: &'a Cluster,
    address: SocketAddr,
    _process: Process,
}

impl<'a> Prometheus<'a> {
    /// `scrape_configs` is the YAML list that goes under that key.
    pub fn start(cluster: &'a Cluster, scrape_configs: &str) -> Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()?));
        let scrape_configs = scrape_configs.replace('\n', "\n  ");
        let config = format!("global: {{scrape_interval: 1s}}\nscrape_configs:\n  {scrape_configs}\n");
        let mut command = cluster.command(programs::find("prometheus")?);
        command.arg(format!("--web.listen-address={address}")).args([
            flag("config.file", cluster.write_file("prometheus.yaml", &config)?),
            flag("storage.tsdb.path", cluster.scratch_path("prometheus")),
        ]);
        let mut process = cluster.spawn("prometheus", &mut command)?;
        let is_ready = || {
            let (status, body) = cluster.get(address, "/-/ready")?;
            ensure!(status == 200, "it answers {status}: {body}");
            Ok(())
        };
        wait::blocking("Prometheus to be ready", || process.ensure_running(), is_ready)?;
        Ok(Self { cluster, address, _process: process })
    }

    /// The answer to an instant query that gives a vector.
    pub fn query(&self, expression: &str) -> Result<Vec<Sample>> {
        let encoded = expression.bytes().map(|byte| format!("%{byte:02X}")).collect::<Vec<_>>().concat();
        let (status, body) = self.cluster.get(self.address, &format!("/api/v1/query?query={encoded}"))?;
        ensure!(status == 200, "Prometheus refused `{expression}`: {body}");
        let answer: Answer = serde_json::from_str(&body).with_context(|| format!("not a vector: {body}"))?;
        let sample = |Series { metric, value: (_, value) }| Ok(Sample { labels: metric, value: value.parse()? });
        answer.data.result.into_iter().map(sample).collect()
    }
}

#[derive(Deserialize)]
struct Answer {
    data: Vector,
}

#[derive(Deserialize)]
struct Vector {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
    /// The time and the value.
    value: (f64, String),
}
