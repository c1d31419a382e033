//! A trace of GPU jobs on 143 nodes of 8 GPUs, 11 to a rack: with placement, and with quota alone.
//!
//! `cargo bench --package berth-quota --bench trace -- FOLDER [KEEP_NODES_AFTER]`
//!
//! The folder has `queues.yaml`, and `jobs.csv` with the columns `queue,submit,duration,pods,gpu`. Both runs use the
//! real scheduler. With placement it knows the nodes, and an admitted job starts at once. With quota alone it knows
//! none, and [`Spreading`] binds the pods. No job is movable, and one that is preempted starts from the beginning.

#![expect(clippy::unwrap_used, reason = "the objects that it makes itself are well-formed")]

use std::{cmp::Reverse, error::Error, fs, ops::Range, path::Path, process::ExitCode, time::Instant};

use berth_api::{
    GoDuration, Key,
    kueue::{LocalQueue, names::label},
    yaml,
};
use berth_quota::{
    NodeInfo, PodDefaults, Policy, Scheduler,
    forecast::{Binder, Job, JobResult, replay, replay_with},
};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const NODES: u32 = 143;
const NODES_IN_A_RACK: u32 = 11;
const GPUS_ON_A_NODE: u32 = 8;
const GPU: &str = "nvidia.com/gpu";
const NAMESPACE: &str = "trace";
const DAY: i64 = 86_400;
/// Days 3 to 14, in seconds. The cluster starts empty, and takes the first two to fill.
const MEASURED: Range<i64> = 2 * DAY..14 * DAY;

#[derive(Clone, Copy)]
struct Size {
    pods: usize,
    gpus_per_pod: u32,
}

impl Size {
    fn gpus(self) -> u32 {
        u32::try_from(self.pods).unwrap() * self.gpus_per_pod
    }
}

/// A model of kube-scheduler with its default scoring, for pods whose CPU and memory are in proportion to their GPUs.
///
/// It tries the unbound pods one by one, oldest first, and gives each the node with the most free GPUs if it fits
/// there. A pod that does not fit holds up no other. The bound pods of a partly bound gang keep their GPUs, which do
/// not count as busy until the last is bound. Nothing times out, so a job keeps its quota however long that takes.
struct Spreading<'a> {
    sizes: &'a [Size],
    free: Vec<u32>,
    /// The nodes of each job's bound pods.
    bound: Vec<Vec<usize>>,
    /// The admitted jobs that have an unbound pod.
    pending: Vec<usize>,
}

impl Binder for Spreading<'_> {
    fn admitted(&mut self, job: usize) {
        self.pending.push(job);
    }

    fn stopped(&mut self, job: usize) {
        self.pending.retain(|pending| *pending != job);
        for node in self.bound[job].drain(..) {
            self.free[node] += self.sizes[job].gpus_per_pod;
        }
    }

    fn bind(&mut self) -> Vec<usize> {
        let bind = |job: &mut usize| {
            let (size, bound) = (self.sizes[*job], &mut self.bound[*job]);
            while bound.len() < size.pods {
                let (node, free) = self.free.iter_mut().enumerate().min_by_key(|(_, free)| Reverse(**free)).unwrap();
                if *free < size.gpus_per_pod {
                    return false;
                }
                *free -= size.gpus_per_pod;
                bound.push(node);
            }
            true
        };
        self.pending.extract_if(.., bind).collect()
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
    let workload = decode(&json!({
        "metadata": {"namespace": NAMESPACE, "name": name, "uid": name, "creationTimestamp": created.to_string()},
        "spec": {"queueName": queue, "podSets": [{"count": size.pods, "template": {"spec": {"containers": [container]}}}]},
    }))?;
    Ok((Job { workload, duration: GoDuration::parse(duration)?.0 }, size))
}

fn jobs(text: &str) -> Result<(Vec<Job>, Vec<Size>), Box<dyn Error>> {
    let mut lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    if lines.next().is_none_or(|(head, _)| head.trim() != "queue,submit,duration,pods,gpu") {
        return Err("jobs.csv must start with the line queue,submit,duration,pods,gpu".into());
    }
    lines.map(|(line, n)| job(n, line).map_err(|error| format!("jobs.csv, line {n}: {error}").into())).collect()
}

/// With a LocalQueue for each ClusterQueue, and no nodes.
fn site(policy: Policy, manifests: &[Value]) -> Result<Scheduler, Box<dyn Error>> {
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

fn add_nodes(scheduler: &mut Scheduler, rack_label: &str) {
    for i in 0..NODES {
        let name = format!("node-{i:03}");
        let node = NodeInfo {
            labels: decode(&json!({label::HOSTNAME: name, rack_label: format!("rack-{:02}", i / NODES_IN_A_RACK)}))
                .unwrap(),
            allocatable: decode(&json!({GPU: GPUS_ON_A_NODE, "pods": 110})).unwrap(),
            is_schedulable: true,
            ..NodeInfo::default()
        };
        scheduler.set_node(&name, Some(node));
    }
}

#[expect(clippy::cast_precision_loss, reason = "the counts are far below 2^52")]
fn print_row(title: &str, sizes: &[Size], run: impl FnOnce() -> Vec<JobResult>) {
    let started = Instant::now();
    let results = run();
    let mut busy = 0;
    for (size, result) in sizes.iter().zip(&results) {
        for run in &result.runs {
            let seconds = run.end.as_second().min(MEASURED.end) - run.start.as_second().max(MEASURED.start);
            busy += seconds.max(0) * i64::from(size.gpus());
        }
    }
    let busy = 100.0 * busy as f64 / (f64::from(NODES * GPUS_ON_A_NODE) * (MEASURED.end - MEASURED.start) as f64);
    let hours = |least_gpus: u32| -> Vec<_> {
        let ended = sizes.iter().zip(&results).filter(|(size, it)| size.gpus() >= least_gpus && it.ended.is_some());
        ended.map(|(_, result)| result.waited.as_secs_f64() / 3600.0).collect()
    };
    let [all, large] = [0, GPUS_ON_A_NODE].map(hours).map(|hours| hours.iter().sum::<f64>() / hours.len() as f64);
    let longest = hours(0).into_iter().fold(0.0, f64::max);
    let stuck = results.iter().filter(|result| result.ended.is_none()).count();
    let took = started.elapsed().as_secs_f64();
    println!("| {title} | {busy:.1}% | {all:.2} h | {large:.2} h | {longest:.1} h | {stuck} | {took:.1} s |");
}

fn run(folder: &Path, keep_nodes_after: Option<&String>) -> Result<(), Box<dyn Error>> {
    let read =
        |name| fs::read_to_string(folder.join(name)).map_err(|it| format!("{}: {it}", folder.join(name).display()));
    let (manifests, (jobs, sizes)) = (yaml::documents(&read("queues.yaml")?)?, jobs(&read("jobs.csv")?)?);
    let mut policy = Policy::default();
    if let Some(time) = keep_nodes_after {
        policy.placement.keep_nodes_after = GoDuration::parse(time)?;
    }
    let (blind, mut placing) = (site(Policy::default(), &manifests)?, site(policy.clone(), &manifests)?);
    add_nodes(&mut placing, &policy.placement.rack_labels[0]);
    let mut spreading = Spreading {
        sizes: &sizes,
        free: vec![GPUS_ON_A_NODE; NODES as usize],
        bound: vec![Vec::new(); jobs.len()],
        pending: Vec::new(),
    };

    println!("{} jobs on {NODES} nodes of {GPUS_ON_A_NODE} GPUs\n", jobs.len());
    println!("| | GPUs busy, days 3 to 14 | Mean wait | Of 8 GPUs or more | Longest wait | Never ran | Took |");
    println!("|---|---|---|---|---|---|---|");
    print_row("Quota alone", &sizes, || replay_with(blind, &jobs, &|_, _| PodDefaults::default(), &mut spreading));
    let title = format!("Placement, nodes kept after {:#}", policy.placement.keep_nodes_after.0);
    print_row(&title, &sizes, || replay(placing, &jobs, &|_, _| PodDefaults::default()));
    Ok(())
}

fn main() -> ExitCode {
    // Cargo adds `--bench`.
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let Some(folder) = arguments.first() else {
        eprintln!("trace: skipped; give it the folder of a trace, as an absolute path");
        return ExitCode::SUCCESS;
    };
    if let Err(error) = run(Path::new(folder), arguments.get(1)) {
        eprintln!("trace: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
