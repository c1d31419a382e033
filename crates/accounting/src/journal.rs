//! Before a write that erases how a Workload ran, the entries that the pages lack are stored in one object. One such
//! write serves for a second, so a Workload that then goes unrecorded is known to have gone within that second.

use std::{sync::Arc, time::Duration};

use berth_api::{
    kueue::Workload,
    usage::{CLUSTER_USAGE_RECORD, Page, Records},
};
use berth_runtime::{ApiError, Change, Priority};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::{accounting::Accounting, tracker::SHARD_SIZE};

const SERVES_FOR: Duration = Duration::from_secs(1);
/// Quota must come free even if it cannot be recorded. So a write waits this long at most, and those after it not at all
/// for a while.
const PATIENCE: Duration = Duration::from_secs(5);
const AFTER_FAILURE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(20);

pub(crate) struct Journal {
    this: Arc<Accounting>,
    /// Writes need not wait until then.
    serves_until: Mutex<Instant>,
    turn: tokio::sync::Mutex<()>,
}

impl Journal {
    pub(crate) fn start(this: &Arc<Accounting>) -> Arc<Self> {
        let journal = Arc::new(Self {
            this: this.clone(),
            serves_until: Mutex::new(Instant::now()),
            turn: tokio::sync::Mutex::default(),
        });
        // The next write to one of these may give its quota back, which clears its admission.
        let evicted = this.workloads.index("evicted", |workload: &Workload| {
            (workload.holds_quota() && workload.eviction().is_some()).then(|| workload.metadata.key())
        });
        let shared = journal.clone();
        this.workloads.before_write(move |key, may_remove| {
            let must_wait = (may_remove || !evicted.keys(key).is_empty()) && !shared.serves(Instant::now());
            must_wait.then(|| Box::pin(shared.clone().catch_up()) as _)
        });
        journal
    }

    /// Lets writes through for this long, whether or not they are recorded.
    pub(crate) fn bypass_for(&self, time: Duration) {
        *self.serves_until.lock() = Instant::now() + time;
    }

    fn serves(&self, time: Instant) -> bool {
        time < *self.serves_until.lock()
    }

    pub(crate) async fn catch_up(self: Arc<Self>) {
        let asked = Instant::now();
        let cause = match timeout(PATIENCE, self.write(asked)).await {
            Ok(Ok(()) | Err(ApiError::NotLeader)) => return,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it takes too long".to_owned(),
        };
        if !self.serves(asked) {
            tracing::warn!(cause, "cannot write the journal of usage; going on without it for a minute");
            self.bypass_for(AFTER_FAILURE);
        }
    }

    async fn write(&self, asked: Instant) -> Result<(), ApiError> {
        let _turn = self.turn.lock().await;
        while !self.serves(asked) {
            // Too many for one object are on their way to the pages.
            if let Some(tracker) = self.this.tracker.get().filter(|it| it.lock().unwritten() < 3 * SHARD_SIZE) {
                let (began, (as_of, entries)) = (Instant::now(), tracker.lock().batch(Timestamp::now()));
                let entries = entries.into_iter().map(Arc::unwrap_or_clone).collect();
                let page = Page { as_of, records: Records { entries, ..Records::default() }, ..Page::default() };
                let (writer, change) = (&self.this.context.writer, Change::install(page.encode()));
                match writer.send_uncached(&CLUSTER_USAGE_RECORD, change, Priority::Urgent).await {
                    Ok(_) => {
                        *self.serves_until.lock() = began + SERVES_FOR;
                        break;
                    }
                    Err(error) if error.is_permanent() || error.code() == Some(404) || error == ApiError::NotLeader => {
                        return Err(error);
                    }
                    Err(_) => sleep(RETRY * 10).await,
                }
            }
            sleep(RETRY).await;
        }
        Ok(())
    }
}
