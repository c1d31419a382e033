//! A snapshot that informers keep up to date.

use std::sync::Arc;

use berth_api::Kind;
use berth_overview::Snapshot;
use berth_runtime::{ApiError, Informer};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
};

use crate::collection::Raw;

/// The watches end when it is dropped.
pub struct Live {
    snapshot: Arc<Mutex<Snapshot>>,
    failures: Vec<watch::Receiver<Option<ApiError>>>,
    changed: Arc<Notify>,
    tasks: JoinSet<()>,
}

impl Live {
    pub(crate) fn start(snapshot: Snapshot, informers: Vec<Informer<Raw>>) -> Self {
        let snapshot = Arc::new(Mutex::new(snapshot));
        let mut live = Self { snapshot, failures: Vec::new(), changed: Arc::default(), tasks: JoinSet::new() };
        for informer in informers {
            live.follow(informer);
        }
        live
    }

    fn follow(&mut self, informer: Informer<Raw>) {
        let (store, snapshot, changed) = (informer.store(), self.snapshot.clone(), self.changed.clone());
        let kind = store.kind().name.clone();
        store.on_change(move |old, new| {
            match (old, new) {
                (_, Some(new)) => snapshot.lock().put(&kind, new.json.get()),
                (Some(old), None) => snapshot.lock().remove(&kind, old.json.get()),
                (None, None) => {}
            }
            changed.notify_one();
        });
        let (mut failure, changed) = (informer.failure(), self.changed.clone());
        self.failures.push(failure.clone());
        self.tasks.spawn(async move {
            while failure.changed().await.is_ok() {
                changed.notify_one();
            }
        });
        self.tasks.spawn(informer.run());
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = self.snapshot.lock().clone();
        snapshot.stale = self.failures.iter().find_map(|failure| failure.borrow().as_ref().map(ToString::to_string));
        snapshot
    }

    /// The kinds that are watched, each with its namespace, which is empty for all.
    pub fn watched(&self) -> Vec<(Kind, String)> {
        let snapshot = self.snapshot.lock();
        let namespace = |name| snapshot.limits.get(name).cloned().flatten().unwrap_or_default();
        snapshot.kinds.iter().map(|(name, kind)| (kind.clone(), namespace(name))).collect()
    }

    /// Returns once anything has changed since it last did.
    pub async fn changed(&mut self) {
        self.changed.notified().await;
    }
}
