//! What a manager and the API server have used.

use std::{collections::BTreeMap, fs, time::Duration};

use anyhow::{Context, Result};
use tokio::time::sleep;

use super::client::Client;

/// The unit of CPU times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

/// A process and its descendants, since a peer may be several programs.
fn family(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: Vec<_> = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    let children = lists.iter().flat_map(|list| list.split_whitespace()).filter_map(|child| child.parse().ok());
    children.flat_map(family).chain([pid]).collect()
}

fn sum_over_family(pid: u32, file: &str, read: impl Fn(&str) -> Option<f64>) -> Result<f64> {
    let of = |pid| read(&fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?);
    family(pid).into_iter().map(of).sum::<Option<f64>>().context("the manager has ended")
}

pub(super) fn cpu_seconds(pid: u32) -> Result<f64> {
    sum_over_family(pid, "stat", |stat| {
        let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        user_and_system.map(|ticks| Some(ticks.parse::<f64>().ok()? / TICKS_PER_SECOND)).sum()
    })
}

pub(super) fn resident_mib(pid: u32) -> Result<f64> {
    memory(pid, "VmRSS:")
}

/// Since the process began.
pub(super) fn peak_mib(pid: u32) -> Result<f64> {
    memory(pid, "VmHWM:")
}

fn memory(pid: u32, field: &str) -> Result<f64> {
    sum_over_family(pid, "status", |status| {
        Some(status.split_once(field)?.1.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
    })
}

/// A process that has ended has no memory, even before its parent has collected it.
pub(super) async fn await_end(pid: u32) {
    while fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| status.contains("VmRSS:")) {
        sleep(Duration::from_secs(1)).await;
    }
}

/// The counters at one moment.
pub(super) struct Reading {
    pub(super) manager_cpu: f64,
    pub(super) api_cpu: f64,
    /// By resource, less the benchmark's own.
    pub(super) writes: BTreeMap<String, f64>,
}

impl Reading {
    pub(super) async fn take(client: &Client, pid: Option<u32>) -> Result<Self> {
        let metrics = client.text("/metrics").await?;
        let api_cpu = metrics.lines().find_map(|line| line.strip_prefix("process_cpu_seconds_total ")?.parse().ok());
        let mut writes = writes(&metrics);
        for (resource, own) in client.written() {
            *writes.entry(resource).or_default() -= own;
        }
        Ok(Self {
            manager_cpu: pid.map_or(Ok(0.0), cpu_seconds)?,
            api_cpu: api_cpu.context("the API server does not tell its CPU time")?,
            writes,
        })
    }
}

/// The writes that an API server has answered, refused ones too.
fn writes(metrics: &str) -> BTreeMap<String, f64> {
    let write = |line: &str| {
        let (labels, count) = line.strip_prefix("apiserver_request_total{")?.split_once("} ")?;
        let label = |name: &str| {
            labels.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix("=\"")?.strip_suffix('"'))
        };
        ["POST", "PUT", "PATCH", "APPLY", "DELETE"].contains(&label("verb")?).then_some(())?;
        let resource = format!("{}/{}", label("resource")?, label("subresource")?);
        Some((resource.trim_end_matches('/').to_owned(), count.parse::<f64>().ok()?))
    };
    let mut writes = BTreeMap::new();
    for (resource, count) in metrics.lines().filter_map(write) {
        *writes.entry(resource).or_default() += count;
    }
    writes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_are_added_up_by_resource_and_reads_are_left_out() {
        let metrics = r#"apiserver_request_total{code="200",resource="workloads",subresource="status",verb="APPLY"} 7
apiserver_request_total{code="409",resource="workloads",subresource="status",verb="PUT"} 2
apiserver_request_total{code="201",resource="events",subresource="",verb="POST"} 1e+06
apiserver_request_total{code="200",resource="events",subresource="",verb="LIST"} 5"#;
        assert_eq!(Vec::from_iter(writes(metrics)), [("events".into(), 1e6), ("workloads/status".into(), 9.0)]);
    }
}
