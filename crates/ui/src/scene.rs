//! The cluster as it was last worked out. That happens only when a page asks, and takes a bounded share of a core.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use berth_api::Key;
use berth_overview::{Model, Row, Snapshot, Status, Why};
use berth_reader::Live;
use futures::FutureExt;
use jiff::Timestamp;
use tokio::{
    sync::Mutex,
    task::{JoinError, spawn_blocking},
};

/// Time alone can change a reason, as when a backoff ends.
const LONGEST_LIFE: Duration = Duration::from_secs(10);
/// A scene lasts at least this many times as long as it took to make.
const THRIFT: u32 = 4;

pub(crate) struct Scene {
    pub(crate) snapshot: Snapshot,
    pub(crate) status: Status,
    pub(crate) rows: Vec<Row>,
    /// The only one whose jobs are shown.
    pub(crate) namespace: Option<String>,
    explained: HashMap<(String, Key), Option<Why>>,
    made: Instant,
    cost: Duration,
}

impl Scene {
    fn new(snapshot: Snapshot, namespace: Option<String>) -> Self {
        let (began, model) = (Instant::now(), Model::new(&snapshot, Timestamp::now()));
        let rows = model.rows(|work| namespace.as_ref().is_none_or(|only| work.key.namespace() == only));
        let status = model.status();
        drop(model);
        Self {
            snapshot,
            status,
            rows,
            namespace,
            explained: HashMap::new(),
            made: Instant::now(),
            cost: began.elapsed(),
        }
    }

    pub(crate) fn why(&mut self, kind: &str, key: &Key) -> Option<&Why> {
        let explain = || Model::new(&self.snapshot, Timestamp::now()).why(kind, key);
        self.explained.entry((kind.to_owned(), key.clone())).or_insert_with(explain).as_ref()
    }
}

pub(crate) struct Scenes {
    namespace: Option<String>,
    state: Arc<Mutex<(Live, Option<Scene>)>>,
}

impl Scenes {
    pub(crate) fn new(live: Live, namespace: Option<String>) -> Self {
        Self { namespace, state: Arc::new(Mutex::new((live, None))) }
    }

    /// Calls `read` on a scene that is fresh enough, off the threads that serve the watches.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Scene) -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let (mut state, namespace) = (self.state.clone().lock_owned().await, self.namespace.clone());
        spawn_blocking(move || {
            let (live, scene) = &mut *state;
            scene.take_if(|scene| {
                let age = scene.made.elapsed();
                age > scene.cost * THRIFT && (age > LONGEST_LIFE || live.changed().now_or_never().is_some())
            });
            read(scene.get_or_insert_with(|| Scene::new(live.snapshot(), namespace)))
        })
        .await
    }
}
