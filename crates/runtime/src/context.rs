use std::sync::Arc;

use tokio::{sync::watch, time::Instant};
use tokio_util::task::TaskTracker;

use crate::{
    Api, Informers, Metrics, Recorder, Role, Source, Store, Tasks, Watched, WriteLimits, Writer,
    leadership::Leadership, reconcile::ReconcileMetrics,
};

/// Everything that controllers share. Each gets a copy with its own name, which labels its metrics.
#[derive(Clone)]
pub struct Context {
    pub api: Api,
    pub informers: Informers,
    pub writer: Writer,
    pub recorder: Recorder,
    pub metrics: Metrics,
    pub tasks: Tasks,
    /// The namespace that Berth itself runs in.
    pub namespace: Arc<str>,
    pub(crate) leadership: Leadership,
    pub(crate) reconciles: ReconcileMetrics,
    leading: Arc<watch::Sender<bool>>,
    preparing: TaskTracker,
    created: Instant,
}

impl Context {
    /// `identity` tells this replica from the others.
    pub fn new(api: Api, namespace: &str, identity: &str, role: Role, limits: WriteLimits) -> Self {
        let (metrics, tasks, leadership) = (Metrics::default(), Tasks::default(), Leadership::new(role));
        let writer = Writer::new(api.clone(), leadership.clone(), limits, &metrics);
        Self {
            informers: Informers::new(api.clone(), tasks.clone(), &metrics),
            recorder: Recorder::start(&writer, identity, &tasks, &metrics),
            reconciles: ReconcileMetrics::new(&metrics),
            namespace: namespace.into(),
            leading: Arc::default(),
            preparing: TaskTracker::new(),
            created: Instant::now(),
            api,
            writer,
            metrics,
            tasks,
            leadership,
        }
    }

    pub fn for_controller(&self, name: &'static str) -> Self {
        Self { writer: self.writer.for_controller(name), recorder: self.recorder.for_controller(name), ..self.clone() }
    }

    pub fn controller(&self) -> &'static str {
        self.writer.controller
    }

    /// The shared cache of `source`. The first caller starts its watch.
    pub fn watch<K: Watched>(&self, source: impl Into<Source>) -> Store<K> {
        self.informers.watch(self.controller(), source.into())
    }

    pub fn role(&self) -> Role {
        self.leadership.role()
    }

    /// No controller acts until this is dropped. It is for what they need that takes time to work out from the caches.
    pub fn prepare(&self) -> impl Send + use<> {
        self.preparing.token()
    }

    /// Lets the controllers act, once the caches hold all that an earlier leader wrote. Call it after they have
    /// started their watches, and with an election, once that is won. `has_waited` is for a controller of
    /// another project that was still writing as this process started.
    pub async fn lead(&self, has_waited: bool) {
        let was_alone = self.role() == Role::Standalone && !has_waited;
        self.informers.catch_up(if was_alone { self.created } else { Instant::now() }).await;
        self.preparing.close();
        self.preparing.wait().await;
        self.leading.send_replace(true);
    }

    /// Waits until controllers may act. A replica that loses the lease exits, so this stays true.
    pub async fn leading(&self) {
        let _ = self.leading.subscribe().wait_for(|&leading| leading).await;
    }

    pub fn is_leading(&self) -> bool {
        *self.leading.borrow()
    }
}
