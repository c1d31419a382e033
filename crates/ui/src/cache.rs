//! The views as they were last computed. That happens only when a page asks, and takes a bounded share of a core.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_api::Key;
use berth_overview::{Model, Nodes, Row, Snapshot, Status, Why};
use berth_reader::{Health, Live, Question, Reader};
use futures::FutureExt;
use jiff::Timestamp;
use tokio::{
    runtime::Handle,
    sync::{Mutex, watch},
    task::{JoinError, spawn_blocking},
};

/// Time alone can change a reason, as when a backoff ends.
const MAX_AGE: Duration = Duration::from_secs(10);
/// The views last at least this many times as long as they took to compute.
const MIN_AGE_PER_COST: u32 = 4;
const MOST_EXPLAINED: usize = 100;

pub(crate) struct Views {
    pub(crate) snapshot: Snapshot,
    pub(crate) status: Status,
    pub(crate) rows: Vec<Row>,
    pub(crate) nodes: Option<Nodes>,
    /// The only one whose jobs are shown.
    pub(crate) namespace: Option<String>,
    explained: HashMap<(String, Key), Option<Why>>,
    computed_at: Instant,
    cost: Duration,
}

impl Views {
    fn new(snapshot: Snapshot, namespace: Option<String>) -> Self {
        let (began, model) = (Instant::now(), Model::new(&snapshot, Timestamp::now()));
        let rows = model.rows(|work| namespace.as_ref().is_none_or(|only| work.key.namespace() == only));
        let status = model.status();
        let mut nodes = model.nodes();
        if let Some((nodes, only)) = nodes.as_mut().zip(namespace.as_ref()) {
            nodes.keep_namespace(only);
        }
        drop(model);
        Self {
            snapshot,
            status,
            rows,
            nodes,
            namespace,
            explained: HashMap::new(),
            computed_at: Instant::now(),
            cost: began.elapsed(),
        }
    }

    /// Whether `rows` has every job of the cluster that is in a queue.
    pub(crate) fn has_all_jobs(&self) -> bool {
        self.namespace.is_none() && self.snapshot.has_all(&["Workload", "LocalQueue"])
    }

    pub(crate) fn why(&mut self, kind: &str, key: &Key) -> Option<&Why> {
        let explain = || Model::new(&self.snapshot, Timestamp::now()).why(kind, key);
        // Anyone may ask for any name.
        if self.explained.len() > MOST_EXPLAINED {
            self.explained.clear();
        }
        self.explained.entry((kind.to_owned(), key.clone())).or_insert_with(explain).as_ref()
    }
}

pub(crate) struct ViewCache {
    reader: Reader,
    namespace: Option<String>,
    health: watch::Receiver<Health>,
    state: Arc<Mutex<(Live, Option<Views>)>>,
}

impl ViewCache {
    pub(crate) fn new(reader: Reader, live: Live, namespace: Option<String>, health: watch::Receiver<Health>) -> Self {
        Self { reader, namespace, health, state: Arc::new(Mutex::new((live, None))) }
    }

    /// Calls `read` on views that are fresh enough, off the threads that serve the watches.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Views) -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let (mut state, namespace) = (self.state.clone().lock_owned().await, self.namespace.clone());
        let (reader, health) = (self.reader.clone(), self.health.clone());
        spawn_blocking(move || {
            let (live, views) = &mut *state;
            views.take_if(|views| {
                let age = views.computed_at.elapsed();
                age > views.cost * MIN_AGE_PER_COST && (age > MAX_AGE || live.changed().now_or_never().is_some())
            });
            read(views.get_or_insert_with(|| {
                let mut snapshot = live.snapshot();
                if snapshot.stale.is_none() {
                    Handle::current().block_on(add_forecast(&reader, &mut snapshot, health));
                }
                Views::new(snapshot, namespace)
            }))
        })
        .await
    }
}

/// Gives up once the cluster is known not to answer, since every view waits behind this.
async fn add_forecast(reader: &Reader, snapshot: &mut Snapshot, mut health: watch::Receiver<Health>) {
    tokio::select! {
        biased;
        _ = health.wait_for(|health| *health != Health::Good) => {}
        () = reader.ask(snapshot, &reader.namespace, Question::Estimates) => {}
    }
}
