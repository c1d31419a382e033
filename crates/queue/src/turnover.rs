//! Where jobs last seconds, a victim that has only just been admitted usually finishes before an eviction would free its
//! room. So it is given those seconds. The room is kept for the preemptor meanwhile.

use std::{collections::HashMap, sync::Arc};

use berth_api::{
    after,
    kueue::{Workload, names::condition},
};
use berth_runtime::Store;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

/// A job is short if it holds its quota for less than this, the writes of a busy API server included.
const SHORT: SignedDuration = SignedDuration::from_secs(5);

/// For how long one short job makes its ClusterQueue a queue of short jobs.
const MEMORY: SignedDuration = SignedDuration::from_mins(1);

/// When a short job last finished, by ClusterQueue.
#[derive(Default)]
pub(crate) struct Turnover(Mutex<HashMap<String, Timestamp>>);

impl Turnover {
    pub(crate) fn start(workloads: &Store<Workload>) -> Arc<Self> {
        let this = Arc::<Self>::default();
        let noted = this.clone();
        workloads.on_change(move |old, new| {
            if let Some((cluster_queue, held_for)) = old.zip(new).and_then(|(old, new)| ended_run(old, new)) {
                noted.note_end(cluster_queue, held_for, Timestamp::now());
            }
        });
        this
    }

    fn note_end(&self, cluster_queue: &str, held_for: SignedDuration, now: Timestamp) {
        if (SignedDuration::ZERO..SHORT).contains(&held_for) {
            let mut ends = self.0.lock();
            ends.retain(|_, end| now < after(*end, MEMORY));
            ends.insert(cluster_queue.to_owned(), now);
        }
    }

    /// Until when the eviction of this victim waits, if it does.
    pub(crate) fn wait_until(&self, victim: &Workload, now: Timestamp) -> Option<Timestamp> {
        self.short_until(&victim.reservation()?.cluster_queue, victim.reserved_since()?, now)
    }

    fn short_until(&self, cluster_queue: &str, reserved: Timestamp, now: Timestamp) -> Option<Timestamp> {
        self.0.lock().get(cluster_queue).filter(|end| now < after(**end, MEMORY))?;
        // Another leader's clock may have been ahead.
        Some(after(reserved, SHORT)).filter(|due| (reserved..*due).contains(&now))
    }
}

/// If this change ends a job: its ClusterQueue, and for how long it had quota. One whose slice is replaced goes on.
fn ended_run<'a>(old: &'a Workload, new: &Workload) -> Option<(&'a str, SignedDuration)> {
    let end = new.status.conditions.if_true(condition::FINISHED).filter(|_| !new.is_past_slice())?;
    let admission = old.reservation().filter(|_| old.holds_quota())?;
    Some((&admission.cluster_queue, end.since().duration_since(old.reserved_since()?)))
}

#[cfg(test)]
mod tests {
    use berth_api::kueue::names::{annotation, reason};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_that_grows_neither_ends_nor_starts_anew() {
        let workload = |conditions: &[(&str, &str, i64)]| -> Workload {
            let condition = |&(r#type, reason, second): &(&str, &str, i64)| {
                let time = Timestamp::from_second(second).unwrap();
                json!({"type": r#type, "status": "True", "reason": reason, "message": "", "lastTransitionTime": time})
            };
            let conditions: Vec<_> = conditions.iter().map(condition).collect();
            let status = json!({"admission": {"clusterQueue": "q", "podSetAssignments": []}, "conditions": conditions});
            let metadata = json!({"annotations": {annotation::SLICE_NAME: "first"}});
            serde_json::from_str(&json!({"metadata": metadata, "spec": {}, "status": status}).to_string()).unwrap()
        };
        let (reserved, grown) = ((condition::QUOTA_RESERVED, "Any", 100), (condition::RUNNING_SINCE, "JobGrew", 40));
        let cases = [
            (vec![reserved], "Succeeded", Some(2)),
            (vec![reserved, grown], "Succeeded", Some(62)),
            (vec![reserved], reason::SLICE_REPLACED, None),
        ];
        for (before, end, seconds) in cases {
            let (old, new) = (workload(&before), workload(&[(condition::FINISHED, end, 102)]));
            assert_eq!(ended_run(&old, &new).map(|(_, held_for)| held_for.as_secs()), seconds, "{before:?} {end}");
        }
    }

    #[test]
    fn only_a_new_victim_in_a_queue_of_short_jobs_is_given_time() {
        let at = |seconds| Timestamp::from_second(seconds).unwrap();
        let turnover = Turnover::default();
        for (queue, held_for) in [("short", 4), ("long", 5), ("wrong clock", -1)] {
            turnover.note_end(queue, SignedDuration::from_secs(held_for), at(100));
        }
        // (queue, the victim's reservation, now, until)
        let cases = [
            ("short", 101, 102, Some(106)),
            ("short", 158, 159, Some(163)),
            ("short", 101, 106, None),
            ("short", 159, 160, None),
            ("short", 900, 102, None),
            ("long", 101, 102, None),
            ("wrong clock", 101, 102, None),
            ("quiet", 101, 102, None),
        ];
        for (queue, reserved, now, until) in cases {
            assert_eq!(turnover.short_until(queue, at(reserved), at(now)), until.map(at), "{queue} {reserved} {now}");
        }
    }
}
