//! The one way out to the API server for writes: bounded, rate limited, in order of priority, and fenced by the lease.

mod change;
mod semaphore;

use std::{sync::Arc, time::Duration};

use berth_api::{Key, Kind};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::semaphore::Semaphore;
pub use self::{
    change::{Change, OWN_WRITE},
    semaphore::Priority,
};
use crate::{
    Api, ApiError, Backoff, Counters, Histograms, Metrics, Role, Store, TokenBucket, Watched, informer::Origin,
    leadership::Leadership, metrics::latency_buckets,
};

/// Enough to keep the API server busy. More would only wait there, where priorities do not apply.
const IN_FLIGHT: usize = 16;

const READ_BACK: Backoff = Backoff { base: Duration::from_millis(100), max: Duration::from_secs(10) };

#[derive(Clone, Copy, Debug)]
pub struct WriteLimits {
    pub per_second: u32,
    pub burst: u32,
}

/// Makes writes that do not depend on each other. One that fails holds up no other, and none is dropped with its
/// outcome unknown. Of several errors, one that is not a mere conflict is returned.
pub fn write_all<F: Future<Output = Result<(), ApiError>>>(
    writes: impl IntoIterator<Item = F>,
) -> impl Future<Output = Result<(), ApiError>> {
    let results = stream::iter(Vec::from_iter(writes)).buffer_unordered(IN_FLIGHT).collect::<Vec<_>>();
    async { results.await.into_iter().filter_map(Result::err).min_by_key(ApiError::is_stale).map_or(Ok(()), Err) }
}

#[derive(Clone)]
pub struct Writer {
    pub(crate) controller: &'static str,
    api: Api,
    leadership: Leadership,
    semaphore: Semaphore,
    bucket: Arc<Mutex<TokenBucket>>,
    writes: Counters,
    durations: Histograms,
}

impl Writer {
    pub(crate) fn new(api: Api, leadership: Leadership, limits: WriteLimits, metrics: &Metrics) -> Self {
        let semaphore = Semaphore::new(IN_FLIGHT);
        let watched = semaphore.clone();
        metrics.gauges(move |gauges| {
            gauges.count(("berth_api_writes_waiting", "Writes that wait for their turn."), &[], watched.waiting());
        });
        Self {
            controller: "manager",
            api,
            leadership,
            semaphore,
            bucket: Arc::new(Mutex::new(TokenBucket::new(limits.per_second, limits.burst))),
            writes: metrics.counters("berth_api_writes", "Writes sent to the API server."),
            durations: metrics.histograms(
                "berth_api_write_duration_seconds",
                "How long writes took.",
                latency_buckets(),
            ),
        }
    }

    pub(crate) fn for_controller(&self, controller: &'static str) -> Self {
        Self { controller, ..self.clone() }
    }

    /// A writer for the few things that every replica must be able to do, such as taking the lease.
    /// It has its own limits, so a flood of other writes cannot cost the leader its lease.
    pub fn unfenced(&self) -> Self {
        let bucket = Arc::new(Mutex::new(TokenBucket::new(50, 100)));
        Self { leadership: Leadership::new(Role::Standalone), semaphore: Semaphore::new(4), bucket, ..self.clone() }
    }

    /// A writer for another cluster. It has its own limits, so that a slow one holds up no other write.
    pub fn to_cluster(&self, api: Api) -> Self {
        let bucket = Arc::new(Mutex::new(self.bucket.lock().refilled()));
        Self { api, semaphore: Semaphore::new(IN_FLIGHT), bucket, ..self.clone() }
    }

    /// Whether the lease still holds, for a write that cannot go through this writer.
    pub fn may_write(&self) -> bool {
        self.leadership.may_write()
    }

    /// Makes a change and puts the result in the cache, even if the answer is lost. Returns the object as it now is;
    /// nothing after a delete.
    pub async fn send<K: Watched>(
        &self,
        store: &Store<K>,
        change: Change,
        priority: Priority,
    ) -> Result<Option<Arc<K>>, ApiError> {
        let (is_delete, key) = (change.is_delete(), change.key().clone());
        if let Some(barrier) = store.barrier(&key, change.may_remove()) {
            barrier.await;
        }
        match self.send_uncached(store.kind(), change, priority).await {
            Ok(_) if is_delete => Ok(None),
            Ok(answer) => Ok(store.ingest(&answer, Origin::Written).and_then(|(_, object)| object)),
            Err(error) if is_delete && error.code() == Some(404) => Ok(None),
            // It may have started a pod or a job, whose quota a reconcile that did not see that would give away.
            Err(error @ ApiError::Unanswered { .. }) if !is_delete => {
                self.read_back(store, &key).await;
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    /// Brings one object in the cache up to date without the watch, however long the server takes to answer.
    pub(crate) async fn read_back<K: Watched>(&self, store: &Store<K>, key: &Key) {
        for failures in 1.. {
            match self.api.list_one(store.kind(), key).await {
                Ok(found) => {
                    if let Some(json) = found {
                        store.ingest(json.get(), Origin::Written);
                    }
                    return;
                }
                Err(error) if matches!(error.code(), None | Some(429)) && self.may_write() => {
                    tracing::warn!(%error, "cannot tell whether a write was made; asking again");
                    sleep(READ_BACK.jittered(failures)).await;
                }
                Err(_) => return,
            }
        }
    }

    /// Makes a change to a kind that nobody here watches. Returns the answer's JSON.
    pub async fn send_uncached(&self, kind: &Kind, change: Change, priority: Priority) -> Result<String, ApiError> {
        let _permit = self.semaphore.acquire(priority).await;
        let wait = self.bucket.lock().take(Instant::now());
        if !wait.is_zero() {
            sleep(wait).await;
        }
        if !self.leadership.may_write() {
            return Err(ApiError::NotLeader);
        }

        let (controller, verb, began) = (("controller", self.controller), ("verb", change.label()), Instant::now());
        let (method, url, content_type, body) = change.into_request(kind);
        let answer = self.api.call(method, &url, (http::header::CONTENT_TYPE, content_type), body).await;
        let result = answer.as_ref().map_or_else(ApiError::category, |_| "ok");
        self.writes.inc(&[controller, ("kind", &kind.name), verb, ("result", result)]);
        self.durations.observe(&[controller], began.elapsed().as_secs_f64());
        answer
    }
}
