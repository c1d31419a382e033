//! Shared informers: one watch and one cache per kind for the whole process, started by whoever asks first.

use std::{
    any::Any,
    sync::{Arc, OnceLock},
    time::Duration,
};

use berth_api::{Object, kinds};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{
    Source, Store, Watched,
    list_watch::{ListWatch, Progress},
    sink::Sink,
};
use crate::{Api, Channel, Gauges, Listener, Metrics, Tasks, metrics::Counters};

const STALENESS: (&str, &str) = ("berth_watch_staleness_seconds", "Time since the API server last answered a watch.");
const CACHED: (&str, &str) = ("berth_cached_objects", "Objects in a watch's cache.");

struct Running {
    source: Source,
    store: Arc<dyn Sink>,
    progress: Arc<Progress>,
    controllers: Vec<&'static str>,
}

#[derive(Clone)]
pub struct Informers {
    api: Api,
    tasks: Tasks,
    running: Arc<Mutex<Vec<Running>>>,
    crds: Arc<OnceLock<Channel<String>>>,
    is_paused: Arc<watch::Sender<bool>>,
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
            is_paused: Arc::default(),
            undecodable: metrics
                .counters("berth_undecodable_objects", "Times that a stored object could not be decoded."),
            errors: metrics.counters("berth_watch_errors", "Lists and watches that failed."),
        };
        let running = informers.running.clone();
        metrics.gauges(move |gauges| report(&running.lock(), gauges));
        informers
    }

    /// Holds back the watches that `register` asks for until it returns. Otherwise the first controller's watch could
    /// drop objects that the next is about to ask for.
    pub fn start_together<T>(&self, register: impl FnOnce() -> T) -> T {
        self.is_paused.send_replace(true);
        let registered = register();
        self.is_paused.send_replace(false);
        registered
    }

    /// The cache of `source`, on behalf of a controller.
    pub(crate) fn watch<K: Watched>(&self, controller: &'static str, source: Source) -> Store<K> {
        let crds = source.optional.then(|| self.crd_changes(controller).listen());
        let mut running = self.running.lock();
        for informer in running.iter_mut().filter(|informer| informer.source.serves(&source)) {
            if let Some(store) = <dyn Any>::downcast_ref::<Store<K>>(&*informer.store) {
                if !informer.controllers.contains(&controller) {
                    informer.controllers.push(controller);
                }
                return store.clone();
            }
        }
        let store = Store::new(source.kind.clone(), Some(self.undecodable.clone()));
        running.push(self.start(controller, source, Arc::new(store.clone()), crds));
        store
    }

    fn start(
        &self,
        controller: &'static str,
        source: Source,
        store: Arc<dyn Sink>,
        crds: Option<Listener<String>>,
    ) -> Running {
        let progress = Arc::new(Progress { answered: Mutex::new(Some(Instant::now())), ..Progress::default() });
        let list_watch = ListWatch {
            api: self.api.clone(),
            source: source.clone(),
            store: store.clone(),
            progress: progress.clone(),
            crds,
            errors: Some(self.errors.clone()),
        };
        let mut is_paused = self.is_paused.subscribe();
        self.tasks.spawn(format!("watch {}", source.kind.plural), async move {
            let _ = is_paused.wait_for(|is_paused| !is_paused).await;
            list_watch.run().await;
        });
        Running { source, store, progress, controllers: vec![controller] }
    }

    fn crd_changes(&self, controller: &'static str) -> &Channel<String> {
        self.crds.get_or_init(|| {
            let channel = Channel::new(64);
            let sender = channel.clone();
            self.watch::<Object>(controller, Source::metadata(kinds::CRD)).on_change(move |_, crd| {
                if let Some(crd) = crd {
                    sender.announce(crd.metadata.name.clone());
                }
            });
            channel
        })
    }

    /// The kinds whose first list has not finished.
    pub fn loading(&self) -> Vec<String> {
        self.kinds_where(|informer| informer.progress.listed.borrow().is_none())
    }

    /// The kinds that have had no answer for this long.
    pub fn silent_for(&self, limit: Duration) -> Vec<String> {
        self.kinds_where(|informer| {
            informer.progress.answered.lock().is_some_and(|answered| answered.elapsed() > limit)
        })
    }

    fn kinds_where(&self, chosen: impl Fn(&Running) -> bool) -> Vec<String> {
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
        self.loaded_where(|source| source.name.is_some()).await;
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

fn report(running: &[Running], gauges: &mut Gauges) {
    for Running { source, store, progress, controllers } in running {
        let Some(answered) = *progress.answered.lock() else { continue };
        let (kind, name) = (("kind", &*source.kind.name), ("name", source.name.as_deref().unwrap_or_default()));
        gauges.count(CACHED, &[kind, name], store.len());
        for controller in controllers {
            gauges.set(STALENESS, &[("controller", controller), kind, name], answered.elapsed().as_secs_f64());
        }
    }
}
