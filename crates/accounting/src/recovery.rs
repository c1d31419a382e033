//! How a new leader takes up the records, and then follows the Workloads.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use berth_api::{
    Key, Meta, kinds,
    kueue::Workload,
    pod::Pod,
    usage::{CLUSTER_USAGE_RECORD, Entry, JOURNAL, Page, Scan, Shard, UsageRecord},
};
use berth_runtime::{ApiError, Backoff, Indexer, PodDetail, Store};
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::{accounting::Accounting, journal::Journal, observe::over_at, tracker::Tracker};

const RETRY: Backoff = Backoff { base: Duration::from_millis(200), max: Duration::from_secs(30) };
const HOLDS_QUOTA: &str = "true";

/// What the records say, with the journal's entries on top.
#[derive(Default)]
pub(crate) struct Stored {
    tracker: Tracker,
    scan: Scan,
    journal: Page,
    /// The number and the time of each shard's last page.
    last_pages: HashMap<Shard, (i32, Timestamp)>,
    /// By namespace.
    summed_until: HashMap<String, i64>,
}

impl Stored {
    /// In the order of their names.
    pub(crate) fn add(&mut self, record: &UsageRecord) {
        self.tracker.as_of = self.tracker.as_of.max(record.spec.as_of);
        if record.metadata.name == JOURNAL {
            self.journal = Page::decode(record).map_err(|error| self.scan.errors.push(error)).unwrap_or_default();
            return;
        }
        let records = self.scan.add(record);
        let summed_until = self.summed_until.entry(record.spec.namespace.clone()).or_default();
        *summed_until = records.summed_until.max(*summed_until);
        self.last_pages.insert(record.spec.shard(), (record.spec.number, record.spec.as_of));
        self.tracker.load(records);
    }

    /// Call it once every record has been added.
    pub(crate) fn take_tracker(&mut self) -> Tracker {
        let mut tracker = std::mem::take(&mut self.tracker);
        tracker.load(self.scan.unended());
        for entry in std::mem::take(&mut self.journal.records.entries) {
            if self.journal.as_of > self.as_of(&entry.shard()) {
                tracker.put(entry, 0);
            }
        }
        tracker
    }

    fn as_of(&self, shard: &Shard) -> Timestamp {
        self.last_pages.get(shard).map(|(_, as_of)| *as_of).unwrap_or_default()
    }

    /// The last time at which an earlier leader is known to have seen to a shard.
    fn alive(&self, shard: &Shard) -> i64 {
        self.journal.as_of.max(self.as_of(shard)).as_second()
    }
}

pub(crate) struct Recovery {
    this: Arc<Accounting>,
    holders: Indexer<Workload>,
    pods: Indexer<Pod>,
}

impl Recovery {
    pub(crate) fn new(this: &Arc<Accounting>) -> Self {
        let (pods, context): (Store<Pod>, _) = (this.context.watch(kinds::POD), this.context.clone());
        pods.keep(move |pod| match pod.workload() {
            Some(_) if pod.has_ended() && !context.is_leading() => PodDetail::Containers,
            Some(_) => PodDetail::Phase,
            None => PodDetail::Nothing,
        });
        let holds_quota = |workload: &Workload| workload.holds_quota().then(|| Key::cluster(HOLDS_QUOTA));
        let (holders, pods) = (this.workloads.index("holds-quota", holds_quota), pods.index("workload", Pod::workload));
        Self { this: this.clone(), holders, pods }
    }

    /// Returns the number of each shard's last page. `on_change` is called after each change to the tracker.
    pub(crate) async fn run(
        &self,
        journal: &Journal,
        on_change: impl Fn() + Send + Sync + 'static,
    ) -> HashMap<Shard, i32> {
        self.this.context.leading().await;
        *self.this.behind_since.lock() = Some(Instant::now());
        let mut failures = 0;
        let stored = loop {
            match self.load().await {
                Ok(stored) => break stored,
                Err(error) => {
                    tracing::warn!(%error, "cannot read the usage records, so none are written; trying again");
                    failures += 1;
                    if error.is_permanent() || error.code() == Some(404) {
                        journal.bypass_for(RETRY.max * 2);
                    }
                    tokio::time::sleep(RETRY.delay(failures)).await;
                }
            }
        };
        journal.bypass_for(Duration::ZERO);
        on_change();
        self.follow(on_change);
        stored.last_pages.into_iter().map(|(shard, (number, _))| (shard, number)).collect()
    }

    async fn load(&self) -> Result<Stored, ApiError> {
        // First, since the other controllers are about to start and stop pods.
        let (this, now) = (&*self.this, Timestamp::now().as_second());
        let with_pods = |workload: Arc<Workload>| (self.pods.get(workload.pods_key()), workload);
        let holders: Vec<_> = self.holders.get(HOLDS_QUOTA).into_iter().map(with_pods).collect();

        let (mut stored, url) = (Stored::default(), format!("{}?", CLUSTER_USAGE_RECORD.collection_path("")));
        this.context.api.list_in_pages(&url, |record| stored.add(&record)).await?;
        let mut tracker = stored.take_tracker();
        for error in &stored.scan.errors {
            tracing::warn!(%error, "leaving out a usage record");
        }
        let alive = |meta: &Meta| stored.alive(&Shard { namespace: meta.namespace.clone(), index: 0 });
        for (pods, workload) in &holders {
            tracker.recover(workload, pods, this, alive(&workload.metadata), now);
        }

        let (now, mut over) = (Timestamp::now().as_second(), HashSet::new());
        let cutoff = this.config.cutoffs(now).totals;
        for workload in this.workloads.each() {
            let (Some(at), meta) = (over_at(&workload), &workload.metadata) else { continue };
            // It may be in the totals, which no longer say whose they are.
            let is_old = at < cutoff.max(stored.summed_until.get(&meta.namespace).copied().unwrap_or(0));
            if !is_old || tracker.is_unended(&meta.uid) {
                tracker.recover(&workload, &self.pods.get(workload.pods_key()), this, alive(meta), now);
            }
            over.insert(meta.uid.clone());
        }
        tracker.ended = over;
        // Nothing says when one without the finalizer went, and nobody else had its quota before now.
        let went = |entry: &Entry| if entry.is_protected { stored.alive(&entry.shard()) } else { now };
        tracker.remove_missing(|entry| self.is_missing(entry).then(|| went(entry)));
        let _ = this.tracker.set(Mutex::new(tracker));
        Ok(stored)
    }

    fn follow(&self, on_change: impl Fn() + Send + Sync + 'static) {
        let this = self.this.clone();
        self.this.workloads.on_change(move |old, new| {
            let (Some(tracker), now) = (this.tracker.get(), Timestamp::now().as_second()) else { return };
            let gone = old.filter(|old| new.is_none_or(|new| new.metadata.uid != old.metadata.uid));
            let mut tracker = tracker.lock();
            let has_removed = gone.is_some_and(|gone| tracker.remove(gone, &*this, now));
            if new.is_some_and(|new| tracker.observe(new, &*this, now)) || has_removed {
                this.note_change(&tracker);
                on_change();
            }
        });
        if let Some(tracker) = self.this.tracker.get() {
            tracker.lock().remove_missing(|entry| self.is_missing(entry).then(|| Timestamp::now().as_second()));
        }
    }

    fn is_missing(&self, entry: &Entry) -> bool {
        let present = self.this.workloads.get(&Key::new(&entry.namespace, &entry.workload));
        present.is_none_or(|workload| workload.metadata.uid != entry.uid)
    }
}
