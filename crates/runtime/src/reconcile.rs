//! The outcome of one reconcile, and the metrics of all.

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::{ApiError, Counters, Histograms, Metrics, WorkQueue, metrics::latency_buckets, work_queue::Requeue};

/// When the key needs another reconcile even if nothing changes.
pub type Outcome = Result<Option<Timestamp>, ApiError>;

/// The time left, by the wall clock.
pub fn until(time: Timestamp) -> Duration {
    time.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}

/// A controller's name, and that of one of its loops.
pub(crate) type LoopName = Arc<(&'static str, String)>;

#[derive(Clone)]
pub(crate) struct ReconcileMetrics {
    reconciles: Counters,
    errors: Counters,
    durations: Histograms,
    queues: Arc<Mutex<Vec<(LoopName, WorkQueue)>>>,
}

fn labels(name: &LoopName) -> [(&'static str, &str); 2] {
    [("controller", name.0), ("loop", &name.1)]
}

impl ReconcileMetrics {
    pub(crate) fn new(metrics: &Metrics) -> Self {
        let this = Self {
            reconciles: metrics.counters("berth_passes", "Reconciles that a controller has made."),
            errors: metrics.counters("berth_pass_errors", "Reconciles that failed and will be made again."),
            durations: metrics.histograms(
                "berth_pass_duration_seconds",
                "How long reconciles took.",
                latency_buckets(),
            ),
            queues: Arc::default(),
        };
        let queues = this.queues.clone();
        metrics.gauges(move |gauges| {
            for (name, queue) in queues.lock().iter() {
                gauges.count(
                    ("berth_work_queue_depth", "Keys that wait for a reconcile."),
                    &labels(name),
                    queue.depth(),
                );
            }
        });
        this
    }

    pub(crate) fn add_queue(&self, name: LoopName, queue: WorkQueue) {
        self.queues.lock().push((name, queue));
    }

    pub(crate) async fn measure(self, name: LoopName, reconcile: impl Future<Output = Outcome>) -> Requeue {
        let began = Instant::now();
        let outcome = AssertUnwindSafe(reconcile).catch_unwind().await;
        let [controller, r#loop] = labels(&name);
        self.reconciles.inc(&[controller, r#loop]);
        self.durations.observe(&[controller, r#loop], began.elapsed().as_secs_f64());
        let category = match outcome {
            Ok(Ok(None)) => return Requeue::No,
            Ok(Ok(Some(at))) => return Requeue::After(until(at)),
            Ok(Err(error)) if error.is_stale() => {
                tracing::debug!(%error, "the object changed meanwhile");
                error.category()
            }
            Ok(Err(error)) => {
                tracing::warn!(%error, "the reconcile failed");
                error.category()
            }
            Err(_) => {
                tracing::error!("the reconcile panicked");
                "panic"
            }
        };
        self.errors.inc(&[controller, r#loop, ("error", category)]);
        Requeue::WithBackoff
    }
}
