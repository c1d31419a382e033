//! Shared informers: one watch and one cache per kind for the whole process, started by whoever asks first.

mod entry;
mod list_watch;
mod store;
mod watched;

use std::{
    any::Any,
    sync::{Arc, OnceLock},
    time::Duration,
};

use berth_api::{Key, Kind, Object, kinds};
use parking_lot::Mutex;
use tokio::time::Instant;

use self::list_watch::{ListWatch, Progress};
pub(crate) use self::store::News;
pub use self::{
    store::Store,
    watched::{Index, Watched},
};
use crate::{Api, Channel, Gauges, Metrics, Tasks, metrics::Counters};

const STALENESS: (&str, &str) = ("berth_watch_staleness_seconds", "Time since the API server last answered a watch.");
const CACHED: (&str, &str) = ("berth_cached_objects", "Objects in a watch's cache.");

/// What to watch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    kind: Kind,
    only: Option<Key>,
    label: Option<&'static str>,
    metadata_only: bool,
    optional: bool,
}

impl From<Kind> for Source {
    fn from(kind: Kind) -> Self {
        Self { kind, only: None, label: None, metadata_only: false, optional: false }
    }
}

impl Source {
    /// One object, which needs rights to that name alone.
    pub fn one(kind: Kind, key: Key) -> Self {
        Self { only: Some(key), ..kind.into() }
    }

    pub fn metadata(kind: Kind) -> Self {
        Self { metadata_only: true, ..kind.into() }
    }

    /// A kind that may not be installed. It reads as empty until its CRD appears.
    pub fn optional(kind: Kind) -> Self {
        Self { optional: true, ..kind.into() }
    }

    /// Only objects that have this label are needed. Others are there too if the whole kind is watched already.
    pub fn labelled(self, label: &'static str) -> Self {
        Self { label: Some(label), ..self }
    }

    /// Whether a running watch of this serves a caller who asks for `wanted`.
    fn serves(&self, wanted: &Self) -> bool {
        (&self.kind, &self.only, self.metadata_only) == (&wanted.kind, &wanted.only, wanted.metadata_only)
            && (self.label.is_none() || self.label == wanted.label)
    }
}

struct Informer {
    source: Source,
    store: Box<dyn Any + Send + Sync>,
    len: Box<dyn Fn() -> usize + Send + Sync>,
    progress: Arc<Progress>,
    controllers: Vec<&'static str>,
}

#[derive(Clone)]
pub struct Informers {
    api: Api,
    tasks: Tasks,
    running: Arc<Mutex<Vec<Informer>>>,
    crds: Arc<OnceLock<Channel<String>>>,
    undecodable: Counters,
    errors: Counters,
}

impl Informers {
    pub(crate) fn new(api: Api, tasks: Tasks, metrics: &Metrics) -> Self {
        let informers = Self {
            api,
            tasks,
            running: Arc::default(),
            crds: Arc::default(),
            undecodable: metrics
                .counters("berth_undecodable_objects", "Times that a stored object could not be decoded."),
            errors: metrics.counters("berth_watch_errors", "Lists and watches that failed."),
        };
        let running = informers.running.clone();
        metrics.gauges(move |gauges| report(&running.lock(), gauges));
        informers
    }

    /// The cache of `source`, on behalf of a controller.
    pub(crate) fn watch<K: Watched>(&self, controller: &'static str, source: Source) -> Store<K> {
        let crds = source.optional.then(|| self.crd_changes(controller).listen());
        let mut running = self.running.lock();
        for informer in running.iter_mut().filter(|informer| informer.source.serves(&source)) {
            if let Some(store) = informer.store.downcast_ref::<Store<K>>() {
                if !informer.controllers.contains(&controller) {
                    informer.controllers.push(controller);
                }
                return store.clone();
            }
        }

        let store = Store::new(source.kind.clone(), self.undecodable.clone());
        let progress = Arc::new(Progress { heard: Mutex::new(Some(Instant::now())), ..Progress::default() });
        let counted = store.clone();
        running.push(Informer {
            source: source.clone(),
            store: Box::new(store.clone()),
            len: Box::new(move || counted.len()),
            progress: progress.clone(),
            controllers: vec![controller],
        });
        let (api, errors, name) = (self.api.clone(), self.errors.clone(), format!("watch {}", source.kind.plural));
        self.tasks.spawn(name, ListWatch { api, source, store: store.clone(), progress, crds, errors }.run());
        store
    }

    fn crd_changes(&self, controller: &'static str) -> &Channel<String> {
        self.crds.get_or_init(|| {
            let channel = Channel::new(64);
            let sender = channel.clone();
            self.watch::<Object>(controller, Source::metadata(kinds::CRD)).on_change(move |_, crd| {
                crd.into_iter().for_each(|crd| sender.announce(crd.metadata.name.clone()));
            });
            channel
        })
    }

    /// The kinds whose first list has not finished.
    pub fn loading(&self) -> Vec<String> {
        self.kinds_where(|informer| informer.progress.listed.borrow().is_none())
    }

    /// The kinds of which nothing has been heard for this long.
    pub fn silent_for(&self, limit: Duration) -> Vec<String> {
        self.kinds_where(|informer| informer.progress.heard.lock().is_some_and(|heard| heard.elapsed() > limit))
    }

    fn kinds_where(&self, chosen: impl Fn(&Informer) -> bool) -> Vec<String> {
        let running = self.running.lock();
        running
            .iter()
            .filter(|informer| chosen(informer))
            .map(|informer| informer.source.kind.name.to_string())
            .collect()
    }

    /// Waits until every cache has been filled once.
    pub async fn loaded(&self) {
        self.loaded_where(|_| true).await;
    }

    /// Waits for the caches of single named objects, which load even while the others cannot.
    pub async fn single_objects_loaded(&self) {
        self.loaded_where(|source| source.only.is_some()).await;
    }

    async fn loaded_where(&self, chosen: fn(&Source) -> bool) {
        for progress in self.progress(chosen) {
            let _ = progress.listed.subscribe().wait_for(Option::is_some).await;
        }
    }

    /// Waits until every cache holds all that was written before `since`, listing again where it might not.
    pub(crate) async fn catch_up(&self, since: Instant) {
        let refresh = async |progress: Arc<Progress>| {
            let mut listed = progress.listed.subscribe();
            loop {
                let began = *listed.borrow_and_update();
                match began {
                    Some(began) if began >= since => return,
                    Some(_) => progress.relist.notify_one(),
                    None => {}
                }
                let _ = listed.changed().await;
            }
        };
        futures::future::join_all(self.progress(|_| true).into_iter().map(refresh)).await;
    }

    fn progress(&self, chosen: impl Fn(&Source) -> bool) -> Vec<Arc<Progress>> {
        let running = self.running.lock();
        running.iter().filter(|informer| chosen(&informer.source)).map(|informer| informer.progress.clone()).collect()
    }
}

fn report(running: &[Informer], gauges: &mut Gauges) {
    for Informer { source, len, progress, controllers, .. } in running {
        let Some(heard) = *progress.heard.lock() else { continue };
        let (kind, name) = (("kind", &*source.kind.name), ("name", source.only.as_ref().map_or("", Key::name)));
        gauges.count(CACHED, &[kind, name], len());
        for controller in controllers {
            gauges.set(STALENESS, &[("controller", controller), kind, name], heard.elapsed().as_secs_f64());
        }
    }
}
