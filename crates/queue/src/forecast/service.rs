//! Makes forecasts, one at a time and only when asked, from a copy of the scheduler on another thread.

use std::{collections::HashMap, sync::Arc, time::Duration};

use berth_api::{Key, forecast::Estimate};
use jiff::Timestamp;
use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
    time::{Instant, sleep_until, timeout_at},
};

use super::pace::{self, LONGEST_WAIT};
use crate::queueing::Queueing;

/// Workloads that the replay has not reached by then get no expected start.
const TIME_LIMIT: Duration = Duration::from_secs(4);
/// No older forecast is given out.
const MAX_AGE: Duration = Duration::from_mins(3);

pub(super) struct Made {
    /// By UID.
    pub(super) estimates: HashMap<Arc<str>, (Key, Estimate)>,
    pub(super) at: Timestamp,
    /// It knows all that this replica had seen by then.
    pub(super) began: Instant,
    cost: Duration,
    next_allowed: Instant,
}

pub(super) struct Service {
    pub(super) queueing: Arc<Queueing>,
    wanted: Notify,
    latest: watch::Sender<Option<Arc<Made>>>,
}

impl Service {
    pub(super) fn start(queueing: &Arc<Queueing>) -> Arc<Self> {
        let this =
            Arc::new(Self { queueing: queueing.clone(), wanted: Notify::new(), latest: watch::Sender::default() });
        queueing.context.tasks.spawn("forecast", this.clone().run());
        this
    }

    /// One that began after `asked`, if that is worth the wait, and otherwise the last.
    pub(super) async fn latest(&self, asked: Instant, uids: &[String]) -> Option<Arc<Made>> {
        let mut latest = self.latest.subscribe();
        self.wanted.notify_one();
        loop {
            let made = latest.borrow_and_update().clone().filter(|made| made.began.elapsed() < MAX_AGE);
            let deadline = match &made {
                Some(made) => made.wait_until(asked, uids),
                None => Some(asked + LONGEST_WAIT),
            };
            let Some(deadline) = deadline else { return made };
            if timeout_at(deadline, latest.changed()).await.is_err() {
                return made;
            }
        }
    }

    async fn run(self: Arc<Self>) {
        let mut allowed = Instant::now();
        loop {
            self.wanted.notified().await;
            sleep_until(allowed).await;
            if let Some(made) = self.make(allowed).await {
                allowed = made.next_allowed;
                self.latest.send_replace(Some(Arc::new(made)));
            }
        }
    }

    /// Nothing if the replay panics, which must not end the manager.
    async fn make(&self, allowed: Instant) -> Option<Made> {
        let (began, this) = (Instant::now(), self.queueing.clone());
        let copy = this.scheduler.query(|scheduler| Some((Instant::now(), scheduler.forecaster())));
        let (copied, forecaster) = copy.await?;
        let replay = move || {
            let (at, history) = (Timestamp::now(), |similarity| this.history.run_time(similarity));
            let estimates = forecaster.run(at, &history, &|| copied.elapsed() < TIME_LIMIT);
            let cost = copied.elapsed();
            Made { estimates, at, began, cost, next_allowed: pace::next_allowed(allowed, copied, cost) }
        };
        spawn_blocking(replay).await.ok()
    }
}

impl Made {
    /// How long a question that came at `asked` waits for the next forecast. Nothing if this one is its answer.
    fn wait_until(&self, asked: Instant, uids: &[String]) -> Option<Instant> {
        let has_all = uids.iter().all(|uid| self.estimates.contains_key(uid.as_str()));
        let deadline = asked + pace::patience(asked.saturating_duration_since(self.began), has_all);
        (self.began < asked && self.next_allowed.max(asked) + self.cost < deadline).then_some(deadline)
    }
}
