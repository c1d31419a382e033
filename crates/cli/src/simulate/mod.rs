//! `berth simulate`: tries a list of jobs on a set of quotas, or on two.

mod cells;
mod jobs;
mod manifests;
mod report;
mod sheet;
#[cfg(test)]
mod tests;

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use berth_api::LabelSelector;
use berth_api::{GoDuration, text, yaml::MAX_BYTES};
use berth_manager::{ClusterOptions, config::Config};
use berth_overview::Snapshot;
use berth_quota::forecast::{Job, replay};
use berth_reader::{Reader, Scope};
use clap::Args;
use jiff::Timestamp;

use self::report::{Outcome, Report};
use crate::{output::Format, terminal::safe};

/// What `-f` replaces of a cluster.
const QUEUE_KINDS: [&str; 4] = ["ClusterQueue", "Cohort", "LocalQueue", "ResourceFlavor"];

#[derive(Args)]
pub struct Options {
    /// Manifests of queues, cohorts, flavors and priority classes: a file or a folder. It can be given again.
    #[arg(long, short = 'f', value_name = "PATH", required_unless_present = "from_cluster")]
    queues: Vec<PathBuf>,
    /// The jobs, as CSV with the columns queue and duration, and any of name, submit, pods, priority and resources.
    #[arg(long, value_name = "FILE", required_unless_present = "from_cluster")]
    jobs: Option<PathBuf>,
    /// Take from the cluster what is not given: its queues, its Workloads, its manager's configuration.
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

pub async fn run(options: Options) -> anyhow::Result<()> {
    ensure!(options.from_cluster || !options.cluster.is_set(), "--kubeconfig and --context need --from-cluster");
    let cluster = if options.from_cluster { load(&options).await? } else { Snapshot::default() };
    let mut site = cluster.clone();
    if options.config.is_some() {
        site.policy = Config::load(options.config.as_deref())?.queue.policy();
    }
    if !options.queues.is_empty() {
        for kind in QUEUE_KINDS {
            site.clear(kind);
        }
    }
    let site = apply_manifests(site, &options.queues)?;
    ensure!(!site.cluster_queues.is_empty(), "there is no ClusterQueue to try the jobs on");
    let changed = (!options.compare.is_empty()).then(|| apply_manifests(site.clone(), &options.compare)).transpose()?;
    let jobs = match &options.jobs {
        Some(path) => {
            let listed = read(path).and_then(|text| jobs::from_list(&text, changed.as_ref().unwrap_or(&site)));
            let (jobs, unused) = listed.with_context(|| format!("the job list {}", path.display()))?;
            if !unused.is_empty() {
                eprintln!("berth: these columns are not used: {}", safe(&unused.join(", ")));
            }
            jobs
        }
        None => jobs::from_cluster(&cluster, options.assume_duration.0, Timestamp::now()),
    };
    ensure!(!jobs.is_empty(), "the cluster has no Workloads to try; give a list with --jobs");
    let report = Report { result: outcome(&site, &jobs), compared: changed.map(|site| outcome(&site, &jobs)) };
    options.output.print(&report, |page| report.draw(page, options.output == Format::Wide))
}

fn outcome(site: &Snapshot, jobs: &[Job]) -> Outcome {
    let mut scheduler = site.scheduler();
    // The question is about quota, so every namespace is let in and every check passes.
    for (key, queue) in &site.cluster_queues {
        let mut queue = queue.as_ref().clone();
        (queue.spec.namespace_selector, queue.spec.admission_checks_strategy) = (Some(LabelSelector::default()), None);
        scheduler.set_cluster_queue(key.name(), Some(&queue));
    }
    Outcome::of(site, jobs, &replay(scheduler, jobs, &|namespace, spec| site.pod_defaults(namespace, spec)))
}

async fn load(options: &Options) -> anyhow::Result<Snapshot> {
    let reader = Reader::connect(&options.cluster).await?;
    let cluster =
        reader.load(&Scope { namespace: reader.namespace.clone(), all_namespaces: false, events: false }).await?;
    let knows_policy = options.config.is_some() || cluster.settings.problem().is_none();
    ensure!(knows_policy, "the manager's configuration cannot be decoded; give one with --config");
    let queues = QUEUE_KINDS.into_iter().filter(|_| options.queues.is_empty());
    for kind in queues.chain(options.jobs.is_none().then_some("Workload")) {
        ensure!(cluster.has_all(&[kind]), "you may not list {kind}s across the cluster");
    }
    Ok(cluster)
}

/// The site with these manifests applied.
fn apply_manifests(mut site: Snapshot, paths: &[PathBuf]) -> anyhow::Result<Snapshot> {
    for path in paths {
        let is_manifest = |file: &PathBuf| {
            file.extension().is_some_and(|it| ["yaml", "yml", "json"].iter().any(|end| it.eq_ignore_ascii_case(end)))
        };
        let mut files = match std::fs::read_dir(path) {
            Ok(folder) => folder.flatten().map(|entry| entry.path()).filter(is_manifest).collect(),
            Err(_) => vec![path.clone()],
        };
        files.sort();
        let mut apply = |file: &PathBuf| {
            read(file).and_then(|text| manifests::apply(&text, &mut site)).with_context(|| file.display().to_string())
        };
        let taken = files.iter().map(&mut apply).sum::<anyhow::Result<usize>>()?;
        ensure!(taken > 0, "{} has no queue, cohort, flavor or priority class", path.display());
    }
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
