//! Keeps one store in step with the API server. Each has its own task and its own backoff.

use std::{collections::HashSet, pin::pin, sync::Arc, time::Duration};

use berth_api::Object;
use futures::{AsyncBufReadExt, FutureExt, StreamExt, future::BoxFuture};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};

use super::{Source, Store, Watched, sink::Sink};
use crate::{
    Api, ApiError, Backoff, Listener, Wake,
    api::{JSON, partial},
    metrics::Counters,
};

const PAGE_SIZE: &str = "500";
/// The server sends a bookmark about once a minute, so a watch that is silent for this long has died.
const SILENCE: Duration = Duration::from_secs(90);
const RETRY: Backoff = Backoff { base: Duration::from_millis(100), max: Duration::from_secs(10) };
/// For a kind that is not installed. A change to its CRD cuts the wait short.
const RETRY_ABSENT: Backoff = Backoff { base: Duration::from_millis(100), max: Duration::from_secs(3600) };

/// What the rest of the process may know of one watch, and ask of it.
#[derive(Default)]
pub(super) struct Progress {
    /// When the last complete list began.
    pub(super) listed: watch::Sender<Option<Instant>>,
    /// When the server last answered; nothing while the kind is not installed.
    pub(super) answered: Mutex<Option<Instant>>,
    pub(super) relist: Notify,
    pub(super) failure: watch::Sender<Option<ApiError>>,
}

/// One watch and its cache. Controllers share theirs through [`crate::Context::watch`]; a command makes its own.
pub struct Informer<K: Watched> {
    store: Store<K>,
    list_watch: ListWatch,
}

/// It does not know the type of its objects, so that the program holds one copy of it and not one for each kind.
pub(super) struct ListWatch {
    pub(super) api: Api,
    pub(super) source: Source,
    pub(super) store: Arc<dyn Sink>,
    pub(super) progress: Arc<Progress>,
    /// Names of CRDs that changed, if the kind may be absent.
    pub(super) crds: Option<Listener<String>>,
    /// Without them, failures are not logged either.
    pub(super) errors: Option<Counters>,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl<K: Watched> Informer<K> {
    pub fn new(api: Api, source: impl Into<Source>) -> Self {
        let source = source.into();
        let store = Store::new(source.kind.clone(), None);
        let list_watch = ListWatch {
            api,
            source,
            store: Arc::new(store.clone()),
            progress: Arc::default(),
            crds: None,
            errors: None,
        };
        Self { store, list_watch }
    }

    pub fn store(&self) -> Store<K> {
        self.store.clone()
    }

    /// Why the watch is failing, while it is.
    pub fn failure(&self) -> watch::Receiver<Option<ApiError>> {
        self.list_watch.progress.failure.subscribe()
    }

    /// A consistent read of the whole collection.
    pub fn list(&self) -> BoxFuture<'_, Result<(), ApiError>> {
        self.list_watch.list().boxed()
    }

    /// Keeps the cache up to date for ever. It goes on from [`Self::list`], if that was called.
    pub fn run(self) -> BoxFuture<'static, ()> {
        self.list_watch.run().boxed()
    }
}

impl ListWatch {
    pub(super) async fn run(mut self) {
        let mut failures = 0;
        let mut listed = self.progress.listed.borrow().is_some();
        loop {
            let began = Instant::now();
            let result = if listed {
                tokio::select! {
                    result = self.watch() => result,
                    () = self.progress.relist.notified() => self.list().await,
                }
            } else {
                self.list().await
            };
            let Err(error) = result else {
                // A server that closes every watch at once must not be asked again in a tight loop.
                if std::mem::replace(&mut listed, true) && began.elapsed() < RETRY.base {
                    sleep(RETRY.base).await;
                }
                failures = 0;
                continue;
            };

            // Only a dropped connection lets the watch resume where it was, and not for ever.
            listed &= error.code().is_none() && failures < 3;
            failures += 1;
            match error.code() {
                Some(404) if self.crds.is_some() => failures = self.await_crd(began, failures).await,
                Some(410) => sleep(RETRY.jittered(failures)).await,
                // The server says this for a moment after any change to a CRD, such as that of its `caBundle`.
                Some(429) if failures <= 4 => sleep(RETRY.jittered(failures)).await,
                code => {
                    // One controller's missing CRD must not keep the others from starting. Objects go before their
                    // CRD does, so while any are left the answer has to last to be believed.
                    if code == Some(404) && (self.store.len() == 0 || failures > 8) {
                        self.note_absent(began);
                    }
                    if let Some(errors) = &self.errors {
                        tracing::warn!(kind = %self.source.kind.name, %error, "cannot watch; trying again");
                        errors.inc(&[("kind", &self.source.kind.name)]);
                    }
                    // One dropped connection is not worth telling.
                    self.progress.failure.send_replace((failures > 1).then_some(error));
                    sleep(RETRY.jittered(failures)).await;
                }
            }
        }
    }

    /// A kind that is not installed reads as empty.
    fn note_absent(&self, began: Instant) {
        self.store.end_list(&HashSet::new(), u64::MAX);
        self.store.advance(0);
        *self.progress.answered.lock() = None;
        self.progress.listed.send_replace(Some(began));
    }

    /// Waits for an optional kind. Returns the count of failures to go on with.
    async fn await_crd(&mut self, began: Instant, failures: u32) -> u32 {
        self.note_absent(began);
        let (name, crds) = (self.source.kind.crd_name(), &mut self.crds);
        let changed = async {
            let Some(crds) = crds else { return };
            while matches!(crds.next().await, Wake::For(changed) if changed != name) {}
        };
        tokio::select! {
            () = changed => 0,
            () = self.progress.relist.notified() => failures,
            () = sleep(RETRY_ABSENT.jittered(failures)) => failures,
        }
    }

    async fn list(&self) -> Result<(), ApiError> {
        let began = Instant::now();
        let mut listed = HashSet::new();
        let mut next_page = String::new();
        loop {
            let url = self.source.url(&[("limit", PAGE_SIZE), ("continue", &next_page)]);
            let body = self.api.read(&url, self.accept("PartialObjectMetadataList").as_str()).await?;
            let page: Page = serde_json::from_str(&body).map_err(|cause| ApiError::unanswered(&url, &cause))?;
            let version = page.metadata.resource_version.parse().unwrap_or(0);
            if next_page.is_empty() {
                self.store.begin_list(version);
            }
            let items = page.items.into_iter().flatten();
            listed.extend(items.filter_map(|item| self.store.ingest_listed(item.get())));
            self.note_answer();
            next_page = page.metadata.r#continue;
            if next_page.is_empty() {
                self.store.end_list(&listed, version);
                self.progress.listed.send_replace(Some(began));
                return Ok(());
            }
        }
    }

    /// Follows changes until the server closes the watch.
    async fn watch(&self) -> Result<(), ApiError> {
        let request = format!("watch {}", self.source.kind.plural);
        let (position, seconds) = (self.store.position(), fastrand::u32(300..600));
        let query = format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={position}");
        let body = self
            .api
            .stream(&format!("{}&{query}", self.source.url(&[])), &self.accept("PartialObjectMetadata"))
            .await?;
        let mut lines = pin!(body.lines());
        self.note_answer();
        while let Some(line) = timeout(SILENCE, lines.next()).await.unwrap_or_default() {
            let line = line.map_err(|cause| ApiError::unanswered(&request, &cause))?;
            let event: WatchEvent =
                serde_json::from_str(&line).map_err(|cause| ApiError::unanswered(&request, &cause))?;
            let json = event.object.get();
            match event.r#type {
                "ADDED" | "MODIFIED" => self.store.ingest_change(json),
                "DELETED" => self.store.ingest_deletion(json),
                "BOOKMARK" => {
                    let bookmark = berth_api::decode::<Object>(json).map_or(0, |object| object.metadata.version());
                    self.store.advance(bookmark.max(self.store.position()));
                }
                _ => {
                    let status: kube::core::Status = serde_json::from_str(json).unwrap_or_default();
                    return Err(self.api.redact(ApiError::Refused {
                        request,
                        code: status.code,
                        message: status.message,
                    }));
                }
            }
            self.note_answer();
        }
        Ok(())
    }

    fn note_answer(&self) {
        *self.progress.answered.lock() = Some(Instant::now());
        self.progress.failure.send_if_modified(|failure| failure.take().is_some());
    }

    fn accept(&self, kind: &str) -> String {
        if self.source.metadata_only { partial(kind) } else { JSON.to_owned() }
    }
}
