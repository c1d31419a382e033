//! A snapshot that watches keep up to date.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use berth_api::Object;
use berth_overview::Snapshot;
use berth_runtime::{Api, ApiError, Backoff};
use futures::{AsyncBufReadExt, StreamExt};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::collection::{Collection, JSON};

/// The server sends a bookmark about once a minute.
const SILENCE: Duration = Duration::from_secs(90);
const RETRY: Backoff = Backoff { base: Duration::from_millis(250), max: Duration::from_secs(10) };

/// The watches end when it is dropped.
pub struct Live {
    shared: Arc<Shared>,
    _watches: JoinSet<()>,
}

struct Shared {
    snapshot: Mutex<Snapshot>,
    /// By kind.
    failures: Mutex<BTreeMap<String, String>>,
    changed: Notify,
}

impl Live {
    pub(crate) fn start(api: &Api, snapshot: Snapshot, versions: Vec<(Collection, String)>) -> Self {
        let shared = Shared { snapshot: snapshot.into(), failures: Mutex::default(), changed: Notify::new() };
        let shared = Arc::new(shared);
        let watch =
            |(collection, version)| Watch { api: api.clone(), shared: shared.clone(), collection, version }.run();
        Self { _watches: versions.into_iter().map(watch).collect(), shared }
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = self.shared.snapshot.lock().clone();
        snapshot.stale = self.shared.failures.lock().values().next().cloned();
        snapshot
    }

    /// Returns once anything has changed since it last did.
    pub async fn changed(&mut self) {
        self.shared.changed.notified().await;
    }
}

struct Watch {
    api: Api,
    shared: Arc<Shared>,
    collection: Collection,
    /// Empty if it must list again.
    version: String,
}

impl Watch {
    async fn run(mut self) {
        let mut failures = 0;
        loop {
            match self.follow().await {
                Ok(()) => failures = 0,
                Err(error) => {
                    self.version.clear();
                    failures += 1;
                    // A version that has grown too old is no failure, and a single one is not worth telling.
                    self.report((failures > 1 && error.code() != Some(410)).then(|| error.to_string()).as_deref());
                }
            }
            sleep(RETRY.delay(failures.max(1))).await;
        }
    }

    fn report(&self, failure: Option<&str>) {
        let (mut failures, kind) = (self.shared.failures.lock(), self.collection.kind.name.to_string());
        let before = match failure {
            Some(failure) => failures.insert(kind, failure.to_owned()),
            None => failures.remove(&kind),
        };
        if before.as_deref() != failure {
            self.shared.changed.notify_one();
        }
    }

    fn edit(&self, change: impl FnOnce(&mut Snapshot)) {
        change(&mut self.shared.snapshot.lock());
        self.shared.changed.notify_one();
    }

    /// Returns when the server closes the watch.
    async fn follow(&mut self) -> Result<(), ApiError> {
        #[derive(Deserialize)]
        struct Event {
            r#type: String,
            object: Box<RawValue>,
        }
        let kind = self.collection.kind.clone();
        if self.version.is_empty() {
            let listing = self.collection.list(&self.api).await?;
            self.edit(|snapshot| listing.fill(snapshot, &kind));
            self.version = listing.version;
        }
        let url = self.collection.url(&[
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &self.version),
        ]);
        let mut lines = pin!(self.api.stream(&url, JSON).await?.lines());
        self.report(None);
        let request = || format!("watch {}", kind.plural);
        while let Some(line) = timeout(SILENCE, lines.next()).await.unwrap_or_default() {
            let event = line.map_err(|cause| cause.to_string()).and_then(|line| Ok(berth_api::decode::<Event>(&line)?));
            let Event { r#type, object } = event.map_err(|cause| ApiError::Unanswered { request: request(), cause })?;
            match r#type.as_str() {
                "ADDED" | "MODIFIED" => self.edit(|snapshot| snapshot.put(&kind.name, object.get())),
                "DELETED" => self.edit(|snapshot| snapshot.remove(&kind.name, object.get())),
                "BOOKMARK" => {}
                _ => {
                    let kube::core::Status { code, message, .. } =
                        serde_json::from_str(object.get()).unwrap_or_default();
                    return Err(ApiError::Refused { request: request(), code, message });
                }
            }
            self.version = berth_api::decode::<Object>(object.get()).unwrap_or_default().metadata.resource_version;
        }
        Ok(())
    }
}
