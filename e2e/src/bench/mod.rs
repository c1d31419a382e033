//! Black-box benchmarks. A scenario sees a manager only through the API server and `/proc`, so it can time any.

mod backlog;
mod chart;
mod client;
mod contender;
mod footprint;
mod forecasts;
mod history;
mod jobs;
mod meter;
mod mixed;
mod multikueue;
mod objects;
mod racks;
mod report;
mod runner;
mod stage;
mod storm;
mod workflows;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use berth_e2e::{Cluster, Level, SimulatedNode, SimulatedNodes};
use clap::ValueEnum;

use self::{
    contender::{Contender, Peer, Running},
    report::{Figures, Record},
    stage::Stage,
    workflows::Tasks,
};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// All of them if none is named.
    scenarios: Vec<Scenario>,
    /// Also measure the manager that this shell command installs in `$KUBECONFIG` and runs.
    #[arg(long, value_name = "NAME=COMMAND")]
    peer: Vec<Peer>,
    /// Start nothing, and measure this process against the throwaway cluster in `$KUBECONFIG`, once.
    #[arg(long, conflicts_with_all = ["peer", "runs"])]
    pid: Option<u32>,
    /// How often each manager takes its turn. The report gives medians.
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// Run each scenario at this share of its size.
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    percent: u16,
    /// Add each run to this file, and report on all that it holds.
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Draw Berth beside its peers, as SVG.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scenario {
    /// Memory and writes with nothing to do.
    Idle,
    /// 2,000 Workloads wait in one queue, and quota opens.
    Drain,
    /// The same in 30 queues.
    DrainMany,
    /// The status writes of `drain`, sent blindly with the manager stopped.
    Floor,
    /// One Job at a time, from its creation until it is unsuspended.
    Latency,
    /// One Job at a time, of 1 pod and then of 100, from its creation until all its pods run.
    Start,
    /// 3,000 Workloads of three sizes borrow and preempt in 5 cohorts of 6 queues.
    Mixed,
    /// 2,000 Workloads run, first alone and then behind 6,000 that cannot fit.
    Blocked,
    /// `berth list` and `berth why` among 10,000 Workloads that wait, beside a bare list of them.
    Commands,
    /// 10,000 Workloads wait, and a forecast is asked for twice a second.
    Forecasts,
    /// 3,000 Workloads run, and 3,000 others preempt them at once.
    Storm,
    /// 2,400 and then 9,600 Workloads wait in 200 queues, across a restart.
    Scale,
    /// 5,000 Nodes and 20,000 pods that belong to no queue.
    Bystanders,
    /// 300 Jobs that each require one rack, on 640 nodes, until every pod is ungated.
    Racks,
    /// 100 Jobs wait on a manager cluster, and quota opens, until they have started on two workers.
    Multikueue,
    /// 500 wrapped pods, from their creation to the phase Running.
    Wrappers,
    /// A workflow of 100 tasks in a row, whose pods end at once.
    Chain,
    /// The same, with pods that run for half a second.
    SlowChain,
    /// Like `chain`, with each task waiting for quota.
    QueuedChain,
    /// A workflow that maps a task over 5,000 items.
    Map,
    /// 500 workflows of three tasks, at once.
    Workflows,
    /// 1,000 schedules with a tick in the same minute, each of a workflow of one task.
    Schedules,
    /// `berth workflow list` and `get` among 5,000 executions that have been deleted.
    History,
}

impl Scenario {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// The simulated nodes that run its pods, if it has any.
    fn nodes(self, percent: u16) -> Vec<SimulatedNode> {
        let node = |i| SimulatedNode::new(format!("node-{i}")).allocatable("cpu", "1000").allocatable("pods", "1000");
        match self {
            Self::Racks => racks::nodes(percent),
            Self::Start
            | Self::Chain
            | Self::SlowChain
            | Self::QueuedChain
            | Self::Map
            | Self::Workflows
            | Self::Schedules => (0..10).map(node).collect(),
            _ => Vec::new(),
        }
    }

    /// These have no peer. Most stop or restart the manager.
    fn is_solo(self) -> bool {
        matches!(
            self,
            Self::Floor
                | Self::Scale
                | Self::Bystanders
                | Self::Blocked
                | Self::QueuedChain
                | Self::Commands
                | Self::Forecasts
                | Self::Schedules
                | Self::History
        )
    }

    async fn play(self, stage: &mut Stage<'_>) -> Result<Figures> {
        match self {
            Self::Idle => footprint::idle(stage).await,
            Self::Drain => backlog::drain(stage, 1).await,
            Self::DrainMany => backlog::drain(stage, 30).await,
            Self::Floor => backlog::floor(stage).await,
            Self::Latency => jobs::latency(stage).await,
            Self::Start => jobs::start(stage).await,
            Self::Mixed => mixed::play(stage).await,
            Self::Blocked => backlog::blocked(stage).await,
            Self::Commands => forecasts::commands(stage).await,
            Self::Forecasts => forecasts::slowdown(stage).await,
            Self::Storm => storm::play(stage).await,
            Self::Scale => footprint::scale(stage).await,
            Self::Bystanders => footprint::bystanders(stage).await,
            Self::Racks => racks::play(stage).await,
            Self::Multikueue => bail!("it needs three clusters, which it starts itself"),
            Self::Wrappers => jobs::wrappers(stage).await,
            Self::Chain => workflows::chain(stage, Tasks::Instant).await,
            Self::SlowChain => workflows::chain(stage, Tasks::Slow).await,
            Self::QueuedChain => workflows::chain(stage, Tasks::Queued).await,
            Self::Map => workflows::map(stage).await,
            Self::Workflows => workflows::many(stage).await,
            Self::Schedules => workflows::schedules(stage).await,
            Self::History => history::play(stage).await,
        }
    }
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut record = Record::open(options.record.as_deref())?;
    let scenarios = if options.scenarios.is_empty() { Scenario::value_variants() } else { &options.scenarios };
    for &scenario in scenarios {
        let mut add = |manager: &str, figures: Result<Figures>| {
            let figures = figures.with_context(|| format!("{} with {manager}", scenario.name()))?;
            record.add(&scenario.name(), manager, figures)
        };
        if let Some(pid) = options.pid {
            add("manager", measure_running(scenario, pid, options.percent))?;
            continue;
        }
        let peers = options.peer.iter().filter(|_| !scenario.is_solo()).map(Contender::Peer);
        let contenders: Vec<_> = [Contender::Berth].into_iter().chain(peers).collect();
        for contender in (0..options.runs).flat_map(|_| &contenders) {
            add(contender.name(), measure_afresh(scenario, contender, options.percent))?;
        }
    }
    print!("{}", record.tables());
    options.chart.iter().try_for_each(|path| std::fs::write(path, chart::draw(&record))).context("writing the chart")
}

/// Each run has a cluster of its own, so that none inherits another's objects or heap.
fn measure_afresh(scenario: Scenario, contender: &Contender, percent: u16) -> Result<Figures> {
    if scenario == Scenario::Multikueue {
        return multikueue::measure(contender, &scenario.name(), percent);
    }
    let nodes = scenario.nodes(percent);
    let cluster = Cluster::start(if nodes.is_empty() { Level::Api } else { Level::Control })?;
    let _nodes = (!nodes.is_empty()).then(|| SimulatedNodes::start(&cluster, nodes)).transpose()?;
    let manager = contender.start(&cluster, &scenario.name())?;
    cluster.block_on(async {
        let (kubeconfig, pid) = (cluster.kubeconfig().to_owned(), manager.pid());
        let mut stage = Stage::new(cluster.client().await, kubeconfig, manager, scenario.name(), percent).await?;
        tokio::select! {
            figures = scenario.play(&mut stage) => figures,
            () = meter::await_end(pid), if matches!(contender, Contender::Peer(_)) => bail!("the peer has ended"),
        }
    })
}

fn measure_running(scenario: Scenario, pid: u32, percent: u16) -> Result<Figures> {
    // Without this, the default kubeconfig could point the load at a cluster that matters.
    let kubeconfig = std::env::var_os("KUBECONFIG").context("--pid needs KUBECONFIG to name a throwaway cluster")?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let client = kube::Client::try_default().await?;
        scenario
            .play(&mut Stage::new(client, kubeconfig.into(), Running::Given(pid), scenario.name(), percent).await?)
            .await
    })
}
