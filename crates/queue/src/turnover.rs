//! Where jobs last seconds, a preemptor's room often comes free before an eviction would bring it. So in a ClusterQueue
//! whose work is ending, evictions wait a moment. The room is kept for the preemptor meanwhile.

use std::{collections::HashMap, sync::Arc};

use berth_api::{after, kueue::Workload};
use berth_runtime::Store;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

/// How recently work must have ended, and how long after a nomination its evictions then wait.
const MOMENT: SignedDuration = SignedDuration::from_secs(1);

/// When a Workload last finished, by ClusterQueue.
#[derive(Default)]
pub(crate) struct Turnover(Mutex<HashMap<String, Timestamp>>);

impl Turnover {
    pub(crate) fn start(workloads: &Store<Workload>) -> Arc<Self> {
        let this = Arc::<Self>::default();
        let noted = this.clone();
        workloads.on_change(move |old, new| {
            let ran = old.filter(|old| old.holds_quota() && new.is_some_and(Workload::is_finished));
            if let Some(admission) = ran.and_then(Workload::reservation) {
                noted.note_end(&admission.cluster_queue, Timestamp::now());
            }
        });
        this
    }

    fn note_end(&self, cluster_queue: &str, now: Timestamp) {
        let mut ends = self.0.lock();
        ends.retain(|_, end| now < after(*end, MOMENT));
        ends.insert(cluster_queue.to_owned(), now);
    }

    /// Until when an eviction from this queue waits, if it does. A nomination can be long, so it is read only if needed.
    pub(crate) fn wait_until(
        &self,
        cluster_queue: &str,
        nominated: impl FnOnce() -> Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        self.0.lock().get(cluster_queue).filter(|end| now < after(**end, MOMENT))?;
        // Another leader's clock may have been ahead.
        let since = nominated().filter(|since| *since <= now)?;
        Some(after(since, MOMENT)).filter(|due| now < *due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_eviction_waits_only_for_a_moment_and_only_where_work_has_just_ended() {
        let at = |millis| Timestamp::from_millisecond(millis).unwrap();
        let turnover = Turnover::default();
        turnover.note_end("busy", at(5000));
        // (queue, nominated, now, until)
        let cases = [
            ("busy", 5100, 5200, Some(6100)),
            ("quiet", 5100, 5200, None),
            ("busy", 5900, 6000, None),
            ("busy", 4200, 5200, None),
            ("busy", 9000, 5200, None),
        ];
        for (queue, nominated, now, until) in cases {
            assert_eq!(
                turnover.wait_until(queue, || Some(at(nominated)), at(now)),
                until.map(at),
                "{queue} {nominated} {now}"
            );
        }
    }
}
