//! The one task that writes pages: new entries, what has expired, and the copies in the namespaces.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use berth_api::{
    Key, Meta,
    usage::{CLUSTER_USAGE_RECORD, Entry, JOURNAL, NAMESPACE_LABEL, Page, Shard, USAGE_RECORD, UsageRecord},
};
use berth_runtime::{ApiError, Backoff, Change, Priority};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{
    accounting::Accounting,
    journal::Journal,
    pages::{self, PAGE_SIZE},
};

/// On a copy: the resource version of its original.
const COPY_OF: &str = "berth.dev/copy-of";
const SWEEP_EVERY: Duration = Duration::from_secs(6 * 3600);
/// While work runs and nothing is written, the journal says this often that it still does.
const HEARTBEAT: Duration = Duration::from_mins(10);

pub(crate) struct Publisher {
    this: Arc<Accounting>,
    /// Of each shard's last page, as far as a write has confirmed it.
    numbers: HashMap<Shard, i32>,
    /// By namespace and name, which keeps the pages of a namespace in order.
    stale_copies: BTreeSet<Key>,
    next_sweep: Instant,
}

impl Publisher {
    pub(crate) fn new(this: Arc<Accounting>, numbers: HashMap<Shard, i32>) -> Self {
        Self { this, numbers, stale_copies: BTreeSet::new(), next_sweep: Instant::now() }
    }

    pub(crate) async fn run(mut self, journal: &Arc<Journal>) {
        let (this, mut failures, mut next_heartbeat) = (self.this.clone(), 0, Instant::now() + HEARTBEAT);
        let (tasks, interval) = (&this.context.tasks, this.config.interval.to_std());
        let backoff = Backoff { base: interval, max: interval.max(Duration::from_secs(60)) };
        loop {
            let is_last = tasks.is_stopping();
            match self.round().await {
                Ok(()) => failures = 0,
                Err(error) => {
                    tracing::warn!(%error, "cannot write the usage records; trying again");
                    failures += 1;
                }
            }
            if (is_last || next_heartbeat <= Instant::now()) && this.has_unended() {
                journal.clone().catch_up().await;
            }
            if is_last {
                return;
            }
            if next_heartbeat <= Instant::now() {
                next_heartbeat = Instant::now() + HEARTBEAT;
            }
            let gathered = async {
                this.changed.notified().await;
                let _ = timeout(interval, this.backlog.notified()).await;
            };
            tokio::select! {
                () = sleep(backoff.delay(failures)), if failures > 0 => {}
                () = gathered, if failures == 0 => {}
                () = sleep_until(self.next_sweep.min(next_heartbeat)), if failures == 0 => {}
                () = tasks.stopping() => {}
            }
        }
    }

    /// One shard that fails holds up no other.
    async fn round(&mut self) -> Result<(), ApiError> {
        let (this, began) = (self.this.clone(), std::time::Instant::now());
        let Some(tracker) = this.tracker.get() else { return Ok(()) };
        tracker.lock().forget_written();
        let (as_of, entries) = tracker.lock().batch(Timestamp::now());
        let mut by_shard = BTreeMap::<_, Vec<_>>::new();
        for entry in entries {
            by_shard.entry(entry.shard()).or_default().push(entry);
        }

        let mut result = Ok(());
        for (shard, entries) in by_shard {
            let written = self.add_all(shard, &entries, as_of).await;
            result = result.and(written.map(|()| tracker.lock().mark_written(&entries)));
        }
        if self.next_sweep <= Instant::now() && !this.context.tasks.is_stopping() {
            result = result.and(self.sweep().await);
        }
        result = result.and(self.copy_all().await);
        if result.is_ok() {
            let tracker = tracker.lock();
            *this.behind_since.lock() = (tracker.unwritten() > 0).then_some(began);
        }
        result
    }

    async fn add_all(&mut self, shard: Shard, entries: &[Arc<Entry>], as_of: Timestamp) -> Result<(), ApiError> {
        // The number moves on only after the last part, so that another try meets every page that this one wrote.
        let (number, mut left) = (self.numbers.get(&shard).copied().unwrap_or(0), entries.to_vec());
        let mut page = Page { shard: shard.clone(), number, ..Page::default() };
        loop {
            let key = Key::new(&shard.namespace, &page.name());
            let stored = self.get(key.name()).await?;
            if let Some(stored) = &stored {
                // One that cannot be read is left as it is.
                page = Page::decode(stored).unwrap_or(Page { is_full: true, ..page });
            }
            if !page.is_full {
                let part: Vec<_> = left.drain(..left.len().min(PAGE_SIZE)).collect();
                pages::add(&mut page, &part);
                page.as_of = if left.is_empty() { as_of } else { page.as_of };
                self.stale_copies.insert(key);
                self.put(stored.as_ref().map(|stored| &stored.metadata), page.encode()).await?;
                if left.is_empty() {
                    self.numbers.insert(shard, page.number);
                    return Ok(());
                }
            }
            if page.is_full {
                page = pages::next(page, &mut left);
            }
        }
    }

    /// Expires what is old, and finds the copies that differ from their originals.
    async fn sweep(&mut self) -> Result<(), ApiError> {
        let (this, mut originals) = (self.this.clone(), Vec::new());
        let (api, cutoffs) = (&this.context.api, this.config.cutoffs(Timestamp::now().as_second()));
        let note = |UsageRecord { metadata, spec, .. }| {
            let key = Key::new(&spec.namespace, &metadata.name);
            originals.push((key, metadata.resource_version, pages::has_expired_parts(&spec, cutoffs), spec.shard()));
        };
        api.list_in_pages(&format!("{}?", CLUSTER_USAGE_RECORD.collection_path("")), note).await?;
        originals.retain(|(key, ..)| key.name() != JOURNAL);
        let copies =
            api.list_metadata(&USAGE_RECORD).await?.into_iter().filter(|it| it.label(NAMESPACE_LABEL).is_some());
        let mut copies: HashMap<_, _> = copies.map(|copy| (copy.key(), copy)).collect();

        for pages in originals.chunk_by(|a, b| a.3 == b.3) {
            let mut has_earlier = false;
            for (index, (key, version, has_expired_parts, _)) in pages.iter().enumerate() {
                let is_copied = copies.remove(key).is_some_and(|copy| copy.annotation(COPY_OF) == Some(version));
                if *has_expired_parts || !is_copied {
                    self.stale_copies.insert(key.clone());
                }
                let stored = if *has_expired_parts { self.get(key.name()).await? } else { None };
                let Some((Ok(mut page), stored)) = stored.map(|stored| (Page::decode(&stored), stored.metadata)) else {
                    has_earlier = true;
                    continue;
                };
                let is_last = index + 1 == pages.len();
                pages::expire(&mut page, cutoffs, is_last);
                // Without the last page, readers would take the one before it for current.
                if page.records.entries.is_empty() && page.records.totals.is_empty() && !(is_last && has_earlier) {
                    this.context
                        .writer
                        .send_uncached(&CLUSTER_USAGE_RECORD, Change::delete(&stored), Priority::Routine)
                        .await?;
                } else {
                    self.put(Some(&stored), page.encode()).await?;
                    has_earlier = true;
                }
            }
        }
        self.stale_copies.extend(copies.into_keys());
        this.tracker.get().inspect(|tracker| tracker.lock().forget_before(cutoffs.totals));
        self.next_sweep = Instant::now() + SWEEP_EVERY;
        Ok(())
    }

    async fn copy_all(&mut self) -> Result<(), ApiError> {
        let mut failed: Option<(Key, ApiError)> = None;
        for key in self.stale_copies.clone() {
            if failed.as_ref().is_some_and(|(earlier, _)| earlier.namespace() == key.namespace()) {
                continue;
            }
            match self.copy(&key).await {
                Ok(()) => {}
                // A namespace can refuse, as with a ResourceQuota. The next sweep tries again.
                Err(error) if error.is_permanent() || error.code() == Some(404) => {
                    tracing::warn!(%error, "cannot copy a usage record into its namespace");
                }
                Err(error) => {
                    failed = Some((key, error));
                    continue;
                }
            }
            self.stale_copies.remove(&key);
        }
        failed.map_or(Ok(()), |(_, error)| Err(error))
    }

    async fn copy(&self, key: &Key) -> Result<(), ApiError> {
        let context = &self.this.context;
        let namespace = self.this.namespaces.named(key.namespace()).filter(|it| !it.metadata.is_deleting());
        let Some(created) = namespace.map(|namespace| namespace.metadata.created().as_second()) else { return Ok(()) };
        let change = if let Some(original) = self.get(key.name()).await? {
            // What cannot be read may be of an earlier namespace.
            let Ok(mut page) = Page::decode(&original) else { return Ok(()) };
            pages::drop_before(&mut page, created);
            let metadata = json!({
                "namespace": key.namespace(), "name": key.name(), "labels": {NAMESPACE_LABEL: key.namespace()},
                "annotations": {COPY_OF: original.metadata.resource_version},
            });
            Change::install(json!({"metadata": metadata, "spec": page.encode()["spec"]}))
        } else if let Some(copy) = context.api.get::<UsageRecord>(&USAGE_RECORD, key).await? {
            Change::delete(&copy.metadata)
        } else {
            return Ok(());
        };
        context.writer.send_uncached(&USAGE_RECORD, change, Priority::Routine).await.map(drop)
    }

    async fn get(&self, name: &str) -> Result<Option<UsageRecord>, ApiError> {
        self.this.context.api.get(&CLUSTER_USAGE_RECORD, &Key::cluster(name)).await
    }

    /// It is refused if another leader has written the page since it was `seen`.
    async fn put(&self, seen: Option<&Meta>, mut page: Value) -> Result<(), ApiError> {
        let change = if let Some(seen) = seen {
            // A merge keeps what it is not told to remove.
            for field in ["oldestEntry", "oldestTotal"] {
                page["spec"][field] = page["spec"][field].take();
            }
            Change::merge(seen, page)
        } else {
            Change::create(Key::cluster(page["metadata"]["name"].as_str().unwrap_or_default()), page)
        };
        self.this.context.writer.send_uncached(&CLUSTER_USAGE_RECORD, change, Priority::Routine).await.map(drop)
    }
}
