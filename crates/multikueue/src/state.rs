//! What this controller's loops share.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use berth_api::{
    Key, Kind, kinds,
    kueue::{AdmissionCheck, DispatchedKind, ManagedBy, MultiKueueCluster, MultiKueueConfig, Workload, names::label},
};
use berth_runtime::{Context, Counters, Indexer, Source, Store};
use parking_lot::RwLock;
use serde_json::json;
use tokio::sync::Notify;

use crate::{
    Config,
    job::{Job, JobObject, has_kind, is_of, key_of_object, key_of_workload, position},
    mirror::Mirror,
    worker::Worker,
};

/// What the administrator has declared, and the Workloads.
pub(crate) struct Declared {
    pub(crate) clusters: Store<MultiKueueCluster>,
    pub(crate) configs: Store<MultiKueueConfig>,
    pub(crate) checks: Store<AdmissionCheck>,
    pub(crate) workloads: Store<Workload>,
    /// Those whose job may be running on each.
    pub(crate) by_worker: Indexer<Workload>,
}

/// The key under which an index has all of its objects.
const ALL: &str = "";

impl Declared {
    pub(crate) fn watch(context: &Context) -> Self {
        let workloads: Store<Workload> = context.watch(kinds::WORKLOAD);
        let workers = |it: &Workload| it.worker().map(|name| [name, ALL].map(Key::cluster)).into_iter().flatten();
        Self {
            clusters: context.watch(Source::optional(kinds::MULTIKUEUE_CLUSTER)),
            configs: context.watch(Source::optional(kinds::MULTIKUEUE_CONFIG)),
            checks: context.watch(kinds::ADMISSION_CHECK),
            by_worker: workloads.index("worker", workers),
            workloads,
        }
    }

    pub(crate) async fn in_use(&self) {
        let changed = Arc::new(Notify::new());
        let [of_clusters, of_checks] = [changed.clone(), changed.clone()];
        self.clusters.on_change(move |_, _| of_clusters.notify_one());
        self.checks.on_change(move |_, _| of_checks.notify_one());
        while self.clusters.all().is_empty()
            && !self.checks.each().any(|check| check.dispatches())
            && self.by_worker.keys(ALL).is_empty()
        {
            changed.notified().await;
        }
    }

    pub(crate) fn config_of(&self, check: &AdmissionCheck) -> Option<Arc<MultiKueueConfig>> {
        self.configs.named(check.parameters_of(&kinds::MULTIKUEUE_CONFIG)?)
    }
}

/// The objects of one kind on the manager.
pub(crate) struct Originals {
    pub(crate) kind: DispatchedKind,
    pub(crate) store: Store<JobObject>,
    by_job: Indexer<JobObject>,
}

/// How far the connection to a worker has come.
#[derive(Clone)]
pub(crate) enum Link {
    /// Its first try has yet to end.
    Connecting,
    Connected(Arc<Worker>),
    /// With the reason and the message of its condition.
    Failed(&'static str, String),
}

pub(crate) struct MultiKueue {
    pub(crate) context: Context,
    pub(crate) config: Config,
    pub(crate) declared: Declared,
    pub(crate) originals: Vec<Originals>,
    /// Those that have not finished.
    by_job: Indexer<Workload>,
    /// Those of them that have quota, and a check or a worker, all under one key.
    under_way: Indexer<Workload>,
    pub(crate) links: RwLock<BTreeMap<String, Link>>,
    pub(crate) mirror: Mirror,
    pub(crate) dispatched: Counters,
    pub(crate) admitted: Counters,
}

impl MultiKueue {
    /// Returns once its caches are filled.
    pub(crate) async fn watch(
        context: Context,
        config: Config,
        declared: Declared,
        mut kinds: Vec<DispatchedKind>,
    ) -> Self {
        for (api_version, name) in config.external_kinds() {
            kinds.extend(discover(&context, api_version, name).await);
        }
        let watch = |kind: DispatchedKind| {
            let (source, of) = (Source::optional(kind.kind.clone()), kind.kind.clone());
            let store: Store<JobObject> =
                context.watch(if kind.managed_by.is_some() { source } else { source.labelled(label::QUEUE_NAME) });
            let by_job = store.index("multikueue-job", move |it: &JobObject| [key_of_object(&of, &it.metadata)]);
            Originals { kind, store, by_job }
        };
        let originals = kinds.into_iter().map(watch).collect();
        context.informers.loaded().await;
        let counters = |name, help| context.metrics.counters(name, help);
        Self {
            by_job: declared.workloads.index("multikueue-job", |it| (!it.is_finished()).then(|| key_of_workload(it))),
            under_way: declared
                .workloads
                .index("multikueue-under-way", |it| it.holds_quota().then(|| job_of(it))?.map(|_| Key::cluster(ALL))),
            dispatched: counters(
                "kueue_multikueue_workloads_dispatched",
                "Workloads that were offered to a worker cluster.",
            ),
            admitted: counters(
                "kueue_multikueue_workloads_admitted",
                "Workloads for which a worker cluster was chosen.",
            ),
            links: RwLock::default(),
            mirror: Mirror::default(),
            context,
            config,
            declared,
            originals,
        }
    }

    pub(crate) fn originals_of(&self, job: &Key) -> Option<&Originals> {
        self.originals.iter().find(|originals| has_kind(job, &originals.kind.kind))
    }

    pub(crate) fn job(&self, key: Key) -> Job<'_> {
        let (originals, mut workloads) = (self.originals_of(&key), self.by_job.get(&key));
        workloads.sort_by_cached_key(|workload| position(workload));
        let mut objects = originals.map(|originals| originals.by_job.get(&key)).unwrap_or_default();
        objects.retain(|object| !object.metadata.is_deleting() && workloads.iter().any(|it| is_of(it, object)));
        Job { kind: originals.map(|originals| &originals.kind), key, workloads, objects }
    }

    pub(crate) fn has_workloads(&self, job: &Key) -> bool {
        self.by_job.get(job).iter().any(|workload| job_of(workload).is_some())
    }

    pub(crate) fn workers(&self) -> Vec<Arc<Worker>> {
        let connected = |link: &Link| if let Link::Connected(worker) = link { Some(worker.clone()) } else { None };
        self.links.read().values().filter_map(connected).collect()
    }

    /// The jobs that have a worker, or quota and a check.
    pub(crate) fn jobs_under_way(&self) -> Vec<Key> {
        self.under_way.get(ALL).iter().filter_map(|workload| job_of(workload)).collect()
    }
}

pub(crate) fn job_of(workload: &Workload) -> Option<Key> {
    let has_check = !workload.status.admission_checks.is_empty() && !workload.is_finished();
    (has_check || workload.worker().is_some()).then(|| key_of_workload(workload))
}

/// A kind that is not installed is left out, and the check of its jobs says so.
async fn discover(context: &Context, api_version: String, name: &str) -> Option<DispatchedKind> {
    let resource = loop {
        match context.api.discover(&api_version, name).await {
            Ok(resource) => break resource,
            Err(error) => {
                tracing::warn!(%error, "cannot look for a kind of multiKueue.externalFrameworks; trying again")
            }
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
    };
    let Some(resource) = resource else {
        tracing::error!("{name} of {api_version} is not installed; restart the manager once it is");
        return None;
    };
    let kind = Kind { api_version: api_version.into(), name: resource.kind.into(), plural: resource.name.into() };
    let suspension = Some(json!({"spec": {"suspend": true}}));
    Some(DispatchedKind { kind, managed_by: Some(ManagedBy::in_spec("")), suspension })
}
