//! `berth simulate`: tries a list of jobs on a set of quotas and nodes, or on two.

mod cells;
mod draw;
mod jobs;
mod manifests;
mod policies;
mod report;
mod sheet;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use berth_api::{GoDuration, LabelSelector, kueue::names::label, text, yaml::MAX_BYTES};
use berth_manager::{ClusterOptions, config::Config};
use berth_overview::Snapshot;
use berth_quota::forecast::{Job, replay};
use berth_reader::{Reader, Scope};
use clap::Args;
use jiff::Timestamp;

use self::{
    cells::{Moment, Notation},
    manifests::Manifest,
    report::{Outcome, Report},
};
use crate::{output::Format, terminal::safe};

/// What `-f` replaces of a cluster, if it has any of these.
const QUEUE_KINDS: [&str; 4] = ["ClusterQueue", "Cohort", "LocalQueue", "ResourceFlavor"];
/// What it replaces if it has a Node: the nodes, their pods, and the signs of an autoscaler.
const NODE_KINDS: [&str; 4] = ["Node", "Pod", "ConfigMap", "NodePool"];

#[derive(Args)]
pub struct Options {
    /// Manifests of queues, cohorts, flavors, priority classes, QueuePolicies, Reservations, Nodes and Topologies: a
    /// file or a folder. It can be given again.
    #[arg(long, short = 'f', value_name = "PATH", required_unless_present = "from_cluster")]
    queues: Vec<PathBuf>,
    /// The jobs, as CSV with the columns queue and duration, and any of name, submit, user, limit, expected,
    /// pods, priority, movable, topology and resources.
    #[arg(long, value_name = "FILE", required_unless_present = "from_cluster")]
    jobs: Option<PathBuf>,
    /// When a job list with no dates begins, which matters for Reservations and budgets [default: now].
    #[arg(long, value_name = "DATE", value_parser = date, requires = "jobs")]
    start: Option<Timestamp>,
    /// Take from the cluster what is not given: its queues, its Nodes, its Workloads, its manager's configuration.
    #[arg(long)]
    from_cluster: bool,
    /// Run again with these manifests applied on top, and show both results.
    #[arg(long, value_name = "PATH")]
    compare: Vec<PathBuf>,
    /// The manager's configuration file, for fair sharing and how resources are charged.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How long a Workload of the cluster runs if it has not ended, at the least.
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = GoDuration::parse, conflicts_with = "jobs")]
    assume_duration: GoDuration,
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    cluster: ClusterOptions,
}

fn date(text: &str) -> anyhow::Result<Timestamp> {
    match (Notation { decimal_comma: false }).moment(text) {
        Ok(Moment::At(time)) => Ok(time),
        _ => bail!("it is not a date with the year first, such as 2030-01-31 08:00"),
    }
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    ensure!(options.from_cluster || !options.cluster.is_set(), "--kubeconfig and --context need --from-cluster");
    let (given, changes) = (read_manifests(&options.queues)?, read_manifests(&options.compare)?);
    let has_queues = given.iter().any(|manifest| QUEUE_KINDS.contains(&manifest.kind));
    let has_nodes = given.iter().any(|manifest| manifest.kind == "Node");
    let cluster = if options.from_cluster { load(&options, has_queues, has_nodes).await? } else { Snapshot::default() };
    let mut site = cluster.clone();
    if options.config.is_some() {
        let config = Config::load(options.config.as_deref())?;
        (site.policy, site.health) = (config.queue.policy(), config.node_health);
    }
    for (kinds, is_given) in [(QUEUE_KINDS, has_queues), (NODE_KINDS, has_nodes)] {
        kinds.into_iter().filter(|_| is_given).for_each(|kind| site.clear(kind));
    }
    let site = apply_manifests(site, &given)?;
    ensure!(!site.cluster_queues.is_empty(), "there is no ClusterQueue to try the jobs on");
    let changed = (!changes.is_empty()).then(|| apply_manifests(site.clone(), &changes)).transpose()?;
    let jobs = match &options.jobs {
        Some(path) => {
            let listed =
                read(path).and_then(|text| jobs::from_list(&text, changed.as_ref().unwrap_or(&site), options.start));
            let (jobs, unused) = listed.with_context(|| format!("the job list {}", path.display()))?;
            if !unused.is_empty() {
                eprintln!("berth: these columns are not used: {}", safe(&unused.join(", ")));
            }
            jobs
        }
        None => jobs::from_cluster(&cluster, options.assume_duration.0, Timestamp::now()),
    };
    ensure!(!jobs.is_empty(), "the cluster has no Workloads to try; give a list with --jobs");
    let report = Report { result: outcome(&site, &jobs), compared: changed.as_ref().map(|it| outcome(it, &jobs)) };
    let last = changed.as_ref().zip(report.compared.as_ref()).unwrap_or((&site, &report.result));
    for warning in policies::without_effect(last.0, &jobs, last.1.seconds) {
        eprintln!("berth: warning: {}", safe(&warning));
    }
    options.output.print(&report, |page| draw::report(page, &report, options.output == Format::Wide))
}

fn outcome(site: &Snapshot, jobs: &[Job]) -> Outcome {
    let mut scheduler = site.scheduler(Timestamp::now());
    // The question is about quota and nodes, so every namespace is let in and every check passes.
    for (key, queue) in &site.cluster_queues {
        let mut queue = queue.as_ref().clone();
        (queue.spec.namespace_selector, queue.spec.admission_checks_strategy) = (Some(LabelSelector::default()), None);
        scheduler.set_cluster_queue(key.name(), Some(&queue));
    }
    for (key, pod) in site.pods.iter().filter(|(_, pod)| pod.workload().is_none()) {
        scheduler.set_pod(key, site.pod_info(pod));
    }
    scheduler.refresh();
    let flavors = scheduler.flavors();
    Outcome::of(site, &flavors, jobs, &replay(scheduler, jobs, &|namespace, spec| site.pod_defaults(namespace, spec)))
}

async fn load(options: &Options, has_queues: bool, has_nodes: bool) -> anyhow::Result<Snapshot> {
    let reader = Reader::connect(&options.cluster).await?;
    let scope = Scope { namespace: reader.namespace.clone(), all_namespaces: !has_nodes, events: false };
    let cluster = reader.load(&scope).await?;
    let knows_policy = options.config.is_some() || cluster.settings.problem().is_none();
    ensure!(knows_policy, "the manager's configuration cannot be decoded; give one with --config");
    let queues = QUEUE_KINDS.into_iter().filter(|_| !has_queues);
    for kind in queues.chain(options.jobs.is_none().then_some("Workload")) {
        ensure!(cluster.has_all(&[kind]), "you may not list {kind}s across the cluster");
    }
    if !has_nodes && !cluster.has_all(&["Node"]) {
        eprintln!("berth: warning: you may not list Nodes, so they are left out; give some with -f");
    } else if !has_nodes && !cluster.has_all(&["Pod"]) {
        eprintln!("berth: warning: you may not list pods across the cluster, so those of no queue take no room");
    }
    if !cluster.has_all(&["QueuePolicy", "Reservation"]) {
        eprintln!("berth: warning: you may not list QueuePolicies and Reservations, so the cluster's are left out");
    }
    Ok(cluster)
}

fn read_manifests(paths: &[PathBuf]) -> anyhow::Result<Vec<Manifest>> {
    let mut all = Vec::new();
    for path in paths {
        let is_manifest = |file: &PathBuf| {
            file.extension().is_some_and(|it| ["yaml", "yml", "json"].iter().any(|end| it.eq_ignore_ascii_case(end)))
        };
        let mut files = match std::fs::read_dir(path) {
            Ok(folder) => folder.flatten().map(|entry| entry.path()).filter(is_manifest).collect(),
            Err(_) => vec![path.clone()],
        };
        files.sort();
        let before = all.len();
        for file in files {
            all.extend(
                read(&file).and_then(|text| manifests::read(&text)).with_context(|| file.display().to_string())?,
            );
        }
        ensure!(
            all.len() > before,
            "{} has no queue, cohort, flavor, priority class, QueuePolicy, Reservation, Node or Topology",
            path.display()
        );
    }
    Ok(all)
}

/// The site with these objects, in place of any of the same names.
fn apply_manifests(mut site: Snapshot, manifests: &[Manifest]) -> anyhow::Result<Snapshot> {
    for Manifest { kind, json } in manifests {
        site.put(kind, json);
    }
    // As when a Node is copied and renamed. Pods are pinned by that label.
    let mut by_hostname = HashMap::new();
    for (key, node) in site.nodes.iter().filter(|_| manifests.iter().any(|manifest| manifest.kind == "Node")) {
        if let Some(other) = node.metadata.label(label::HOSTNAME).and_then(|name| by_hostname.insert(name, key)) {
            bail!("the Nodes {other} and {key} have the same {}", label::HOSTNAME);
        }
    }
    policies::check(&site, manifests)?;
    jobs::open_cluster_queues(&mut site);
    Ok(site)
}

/// `-` is standard input.
fn read(path: &Path) -> anyhow::Result<String> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BYTES, "it is larger than the limit of {} MiB", MAX_BYTES >> 20);
    ensure!(!bytes.starts_with(b"PK\x03\x04"), "it is a workbook or an archive; save it as CSV");
    // Only comments and the names of jobs can have letters outside ASCII, and neither bears on the result.
    text::decode(&bytes).or_else(|error| {
        let text = text::decode_lossy(&bytes)?;
        eprintln!("berth: warning: {}: {error}", safe(&path.display().to_string()));
        Ok(text)
    })
}
