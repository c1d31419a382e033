//! The jobs, queues and nodes.

use std::error::Error;

use berth_api::{
    GoDuration, Key,
    kueue::{LocalQueue, names::label},
};
use berth_quota::{NodeInfo, Policy, Scheduler, forecast::Job};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) const NODES: u32 = 143;
const NODES_IN_A_RACK: u32 = 11;
pub(crate) const GPUS_ON_A_NODE: u32 = 8;
const GPU: &str = "nvidia.com/gpu";
const NAMESPACE: &str = "trace";

#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub(crate) pods: usize,
    pub(crate) gpus_per_pod: u32,
}

impl Size {
    pub(crate) fn gpus(self) -> u32 {
        u32::try_from(self.pods).unwrap() * self.gpus_per_pod
    }
}

fn decode<T: DeserializeOwned>(object: &Value) -> serde_json::Result<T> {
    serde_json::from_str(&object.to_string())
}

fn job(number: usize, line: &str) -> Result<(Job, Size), Box<dyn Error>> {
    let [queue, submit, duration, pods, gpus] = line.split(',').map(str::trim).collect::<Vec<_>>()[..] else {
        return Err("it does not have five cells".into());
    };
    let size = Size { pods: pods.parse::<u16>()?.into(), gpus_per_pod: gpus.parse::<u16>()?.into() };
    let (name, created) = (format!("job-{number:09}"), Timestamp::UNIX_EPOCH + GoDuration::parse(submit)?.0);
    let container = json!({"name": "main", "resources": {"requests": {GPU: size.gpus_per_pod}}});
    let spec = json!({"containers": [container], "terminationGracePeriodSeconds": 0});
    let workload = decode(&json!({
        "metadata": {"namespace": NAMESPACE, "name": name, "uid": name, "creationTimestamp": created.to_string()},
        "spec": {"queueName": queue, "podSets": [{"count": size.pods, "template": {"spec": spec}}]},
    }))?;
    Ok((Job { workload, duration: GoDuration::parse(duration)?.0 }, size))
}

pub(crate) fn jobs(text: &str) -> Result<(Vec<Job>, Vec<Size>), Box<dyn Error>> {
    let mut lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    if lines.next().is_none_or(|(head, _)| head.trim() != "queue,submit,duration,pods,gpu") {
        return Err("jobs.csv must start with the line queue,submit,duration,pods,gpu".into());
    }
    lines.map(|(line, n)| job(n, line).map_err(|error| format!("jobs.csv, line {n}: {error}").into())).collect()
}

/// With a LocalQueue for each ClusterQueue, and no nodes.
pub(crate) fn site(policy: Policy, manifests: &[Value]) -> Result<Scheduler, Box<dyn Error>> {
    let mut scheduler = Scheduler::new(policy);
    for object in manifests {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        match object["kind"].as_str().unwrap_or_default() {
            "ResourceFlavor" => scheduler.set_flavor(name, Some(&decode(object)?)),
            "Cohort" => scheduler.set_cohort(name, Some(&decode(object)?)),
            "ClusterQueue" => {
                scheduler.set_cluster_queue(name, Some(&decode(object)?));
                let local: LocalQueue = decode(&json!({"metadata": {"name": name}, "spec": {"clusterQueue": name}}))?;
                scheduler.set_local_queue(&Key::new(NAMESPACE, name), Some(&local));
            }
            kind => return Err(format!("queues.yaml has a {kind:?}; only flavors, cohorts and queues are read").into()),
        }
    }
    Ok(scheduler)
}

pub(crate) fn add_nodes(scheduler: &mut Scheduler) {
    for i in 0..NODES {
        let name = format!("node-{i:03}");
        let node = NodeInfo {
            labels: decode(&json!({label::HOSTNAME: name, "rack": format!("rack-{:02}", i / NODES_IN_A_RACK)}))
                .unwrap(),
            allocatable: decode(&json!({GPU: GPUS_ON_A_NODE, "pods": 110})).unwrap(),
            is_schedulable: true,
            ..NodeInfo::default()
        };
        scheduler.set_node(&name, Some(node));
    }
}

/// The same jobs, each with a limit of so many times its run time.
pub(crate) fn with_limits(jobs: &[Job], times: i64) -> Vec<Job> {
    let limited = |Job { workload, duration }: &Job| {
        let mut workload = workload.clone();
        workload.spec.maximum_execution_time_seconds = (duration.as_secs() * times).try_into().ok();
        Job { workload, duration: *duration }
    };
    jobs.iter().map(limited).collect()
}
