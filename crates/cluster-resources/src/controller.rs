//! The controller: one task follows the inputs, and one for each target syncs it, so that none waits for another.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use berth_runtime::{Context, Counters};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet, spawn_blocking},
    time::{Instant, sleep, timeout},
};

use crate::{
    cause::Cause,
    config::{Cluster, Settings},
    desired::Desired,
    inputs::{InputError, Inputs},
    projects::Projects,
    report::{Action, Report},
    sync::{Mode, Syncer},
};

/// How often the files are read. A mounted ConfigMap changes by a swap of links, which no watch on a file would see.
const READ_EVERY: Duration = Duration::from_millis(500);
/// How often flyteadmin, which has no watch, is asked for new projects.
const LIST_EVERY: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// One mistake in a template is an error for every namespace.
const LOGGED_ERRORS: usize = 20;

/// `load` gives the settings as they now are. It is called often, and may block.
pub fn start(context: &Context, load: impl Fn() -> Result<Settings, Cause> + Send + Sync + 'static) {
    let (context, metrics, load) = (context.clone(), SyncMetrics::new(context), Arc::new(load));
    context.tasks.clone().spawn("cluster-resources", async move {
        context.leading().await;
        let mut controller = Controller {
            desired: watch::Sender::default(),
            workers: JoinSet::new(),
            targets: Vec::new(),
            current: None,
            context,
            metrics,
        };
        let (mut last_read, mut acted_on) = (None, None);
        while !controller.context.tasks.is_stopping() {
            let load = load.clone();
            let Ok(read) = spawn_blocking(move || load().map_err(InputError::Settings).and_then(Inputs::read)).await
            else {
                return;
            };
            // A file that is being written may parse, so a change counts once two reads agree on it.
            if last_read.as_ref() == Some(&read) && acted_on != last_read {
                controller.reload(&read);
                acted_on = Some(read.clone());
            }
            last_read = Some(read);
            controller.publish_if_due().await;
            // A worker ends only by being aborted, or by a panic, which must end the manager.
            if std::iter::from_fn(|| controller.workers.try_join_next()).any(|end| end.is_err_and(|end| end.is_panic()))
            {
                return;
            }
            sleep(READ_EVERY).await;
        }
    });
}

struct Controller {
    context: Context,
    metrics: SyncMetrics,
    desired: watch::Sender<Arc<Desired>>,
    workers: JoinSet<()>,
    targets: Vec<(Cluster, AbortHandle)>,
    current: Option<Current>,
}

/// The last inputs that could be read.
struct Current {
    inputs: Inputs,
    projects: Projects,
    next_sync: Instant,
    next_listing: Instant,
}

impl Controller {
    fn reload(&mut self, read: &Result<Inputs, InputError>) {
        self.metrics.state.lock().is_stale = read.is_err();
        match read {
            Err(error) => tracing::error!(%error, "cluster-resources keeps to what it last read"),
            Ok(inputs) if inputs.settings.resources.is_idle() => {
                tracing::info!("cluster-resources is idle until clusterResources.templatePath is set");
                self.current = None;
                self.serve(&[]);
            }
            Ok(inputs) => {
                let kept = self.current.take().filter(|current| current.inputs.settings == inputs.settings);
                let projects = kept.map_or_else(|| Projects::new(&inputs.settings), |current| current.projects);
                let now = Instant::now();
                self.current = Some(Current { inputs: inputs.clone(), projects, next_sync: now, next_listing: now });
            }
        }
    }

    async fn publish_if_due(&mut self) {
        let (Some(current), now) = (&mut self.current, Instant::now()) else { return };
        if now < current.next_sync && now < current.next_listing {
            return;
        }
        current.next_listing = now + LIST_EVERY;
        if now < current.next_sync && !current.projects.is_outdated().await {
            return;
        }
        let config = &current.inputs.settings.resources;
        current.next_sync = now + config.refresh_interval.to_std();
        current.projects.refresh().await;
        let (desired, clusters) = (Desired::render(&current.inputs, &current.projects.listing), config.targets());
        // A target that is gone must not see the new objects, nor a new target the old ones.
        self.stop_all_but(&clusters);
        self.desired.send_replace(desired.into());
        self.serve(&clusters);
    }

    fn stop_all_but(&mut self, clusters: &[Cluster]) {
        for (cluster, worker) in self.targets.extract_if(.., |(cluster, _)| !clusters.contains(cluster)) {
            worker.abort();
            self.metrics.forget(&cluster.name);
        }
    }

    fn serve(&mut self, clusters: &[Cluster]) {
        self.stop_all_but(clusters);
        for cluster in clusters {
            if self.targets.iter().all(|(served, _)| served != cluster) {
                let Context { api, writer, .. } = self.context.clone();
                let syncer = Syncer::new(cluster.clone(), Ok(api), Some(writer));
                let worker = self.workers.spawn(work(syncer, self.desired.subscribe(), self.metrics.clone()));
                self.targets.push((cluster.clone(), worker));
            }
        }
    }
}

async fn work(mut syncer: Syncer, mut desired: watch::Receiver<Arc<Desired>>, metrics: SyncMetrics) {
    let (mut retry, mut orphans) = (FIRST_RETRY, BTreeSet::new());
    loop {
        let latest = desired.borrow_and_update().clone();
        let report = syncer.sync(&latest, Mode::default()).await;
        metrics.record(&report);
        log(&report, &mut orphans);
        let changed = if report.is_worth_retrying {
            retry = retry.saturating_mul(2);
            timeout(retry, desired.changed()).await.unwrap_or(Ok(()))
        } else {
            retry = FIRST_RETRY;
            desired.changed().await
        };
        if changed.is_err() {
            return;
        }
    }
}

/// An orphan is named when it is first seen.
fn log(report: &Report, orphans: &mut BTreeSet<String>) {
    let (cluster, known) = (&report.cluster, std::mem::take(orphans));
    for entry in &report.entries {
        if entry.action != Action::Orphaned {
            tracing::info!(cluster, "{} {}", entry.action.as_str(), entry.object);
        } else if orphans.insert(entry.object.clone()) && !known.contains(&entry.object) {
            tracing::warn!(cluster, "orphaned {}: its template or its project is gone", entry.object);
        }
    }
    report.errors.iter().take(LOGGED_ERRORS).for_each(|error| tracing::warn!(cluster, "cannot sync: {error}"));
    tracing::info!(cluster, "synced: {}", report.summary());
}

#[derive(Clone)]
struct SyncMetrics {
    syncs: Counters,
    objects: Counters,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    is_stale: bool,
    /// The errors and orphans of each cluster's last sync.
    clusters: BTreeMap<String, (usize, usize)>,
}

impl SyncMetrics {
    fn new(Context { metrics, .. }: &Context) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let scraped = state.clone();
        metrics.gauges(move |gauges| {
            let state = scraped.lock();
            let stale =
                ("berth_cluster_resources_stale", "1 while the settings or the template folder cannot be read.");
            gauges.count(stale, &[], state.is_stale.into());
            for (cluster, &(errors, orphans)) in &state.clusters {
                let labels = [("cluster", cluster.as_str())];
                gauges.count(("berth_cluster_resources_errors", "Errors in the last sync."), &labels, errors);
                let help = "Objects whose template or project is gone.";
                gauges.count(("berth_cluster_resources_orphans", help), &labels, orphans);
            }
        });
        Self {
            syncs: metrics.counters("berth_cluster_resources_syncs", "Syncs that have ended."),
            objects: metrics.counters("berth_cluster_resources_objects", "What syncs did with each object."),
            state,
        }
    }

    fn record(&self, report: &Report) {
        let cluster = ("cluster", report.cluster.as_str());
        let counts = [
            ("created", report.count(Action::Created)),
            ("updated", report.count(Action::Updated)),
            ("already_there", report.already_there),
            ("errored", report.errors.len()),
        ];
        for (result, count) in counts {
            self.objects.add(&[cluster, ("result", result)], count as u64);
        }
        let last = (report.errors.len(), report.count(Action::Orphaned));
        self.state.lock().clusters.insert(report.cluster.clone(), last);
        self.syncs.inc(&[cluster, ("result", if report.has_errors() { "error" } else { "ok" })]);
    }

    fn forget(&self, cluster: &str) {
        [&self.syncs, &self.objects].iter().for_each(|counters| counters.forget(&[("cluster", cluster)]));
        self.state.lock().clusters.remove(cluster);
    }
}
