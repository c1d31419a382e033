//! What only the Workloads themselves can tell, kept up as they change so that a scrape reads none of them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use berth_api::{
    Condition, Key,
    kueue::{
        LocalQueue, StopPolicy, Workload,
        names::{condition, reason},
    },
};
use jiff::Timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tally {
    pub(super) finished: usize,
    /// Of the one that has waited the longest.
    pub(super) waiting_since: Option<Timestamp>,
    /// Of the one that has held quota the longest after it was evicted or deleted.
    pub(super) leaving_since: Option<Timestamp>,
}

impl Tally {
    fn add(&mut self, other: Self) {
        self.finished += other.finished;
        self.waiting_since = earlier(self.waiting_since, other.waiting_since);
        self.leaving_since = earlier(self.leaving_since, other.leaving_since);
    }
}

fn earlier(a: Option<Timestamp>, b: Option<Timestamp>) -> Option<Timestamp> {
    a.into_iter().chain(b).min()
}

/// Not held, gated or backing off.
fn is_queued(workload: &Workload) -> bool {
    let conditions = &workload.status.conditions;
    workload.spec.active
        && workload.gated_by().is_none()
        && conditions.if_false(condition::REQUEUED).is_none()
        && conditions.get(condition::QUOTA_RESERVED).is_none_or(|waiting| waiting.reason != reason::ON_HOLD)
}

pub(super) fn queued_at(workload: &Workload) -> Timestamp {
    workload.status.conditions.get(condition::REQUEUED).map_or(workload.metadata.created(), Condition::since)
}

/// Timestamps are in whole seconds, so many Workloads share one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Finished,
    Waiting(Timestamp),
    Leaving(Timestamp),
}

impl Standing {
    fn of(workload: &Workload) -> Option<Self> {
        if workload.is_finished() {
            Some(Self::Finished)
        } else if workload.holds_quota() {
            let deleted = workload.metadata.deletion_timestamp.as_ref().map(|time| time.0);
            earlier(workload.eviction().map(Condition::since), deleted).map(Self::Leaving)
        } else {
            is_queued(workload).then(|| Self::Waiting(queued_at(workload)))
        }
    }
}

/// How many Workloads stand how, by their LocalQueue and the ClusterQueue of their reservation.
#[derive(Default)]
pub(super) struct Census(HashMap<(Key, Option<String>), BTreeMap<Standing, isize>>);

#[derive(Default)]
pub(super) struct Tallies {
    pub(super) cluster_queues: HashMap<String, Tally>,
    pub(super) local_queues: HashMap<Key, Tally>,
}

impl Census {
    /// The order of changes does not matter.
    pub(super) fn change(&mut self, old: Option<&Workload>, new: Option<&Workload>) {
        for (workload, sign) in [(old, -1), (new, 1)] {
            let Some((workload, standing)) = workload.zip(workload.and_then(Standing::of)) else { continue };
            let group = (workload.local_queue(), workload.reservation().map(|it| it.cluster_queue.clone()));
            let counts = self.0.entry(group.clone()).or_default();
            if *counts.entry(standing).and_modify(|count| *count += sign).or_insert(sign) == 0 {
                counts.remove(&standing);
            }
            if counts.is_empty() {
                self.0.remove(&group);
            }
        }
    }

    pub(super) fn tallies(&self, local_queue: impl Fn(&Key) -> Option<Arc<LocalQueue>>) -> Tallies {
        let mut tallies = Tallies::default();
        for ((key, reserved_in), counts) in &self.0 {
            let route = local_queue(key);
            let is_open = route.as_ref().is_some_and(|queue| queue.spec.stop_policy == StopPolicy::None);
            let mut tally = Tally::default();
            for (&standing, &count) in counts {
                match standing {
                    Standing::Finished => tally.finished = count.try_into().unwrap_or(0),
                    Standing::Waiting(since) => tally.waiting_since = tally.waiting_since.or(is_open.then_some(since)),
                    Standing::Leaving(since) => tally.leaving_since = tally.leaving_since.or(Some(since)),
                }
            }
            if let Some(queue) = reserved_in.as_ref().or(route.as_ref().map(|queue| &queue.spec.cluster_queue)) {
                tallies.cluster_queues.entry(queue.clone()).or_default().add(tally);
            }
            tallies.local_queues.entry(key.clone()).or_default().add(tally);
        }
        tallies
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::tests::workload, *};

    #[test]
    fn only_a_queued_workload_waits_and_only_one_that_holds_quota_leaves() {
        let (reserved, evicted) = (("QuotaReserved", true, "", 1), ("Evicted", true, "", 2));
        let changed = |conditions: &[_], change: fn(&mut Workload)| {
            let mut workload = workload(conditions);
            change(&mut workload);
            workload
        };
        let delete = |it: &mut Workload| it.metadata.deletion_timestamp = it.metadata.creation_timestamp.clone();
        let cases = [
            // (finished, waiting since, leaving since)
            ("new", workload(&[]), (0, Some(0), None)),
            ("requeued", workload(&[evicted, ("Requeued", true, "", 5)]), (0, Some(5), None)),
            ("backing off", workload(&[evicted, ("Requeued", false, "", 5)]), (0, None, None)),
            ("on hold", workload(&[("QuotaReserved", false, "OnHold", 1)]), (0, None, None)),
            ("deactivated", changed(&[], |it| it.spec.active = false), (0, None, None)),
            ("in a stopped queue", changed(&[], |it| it.spec.queue_name = "Hold".into()), (0, None, None)),
            ("running", workload(&[reserved]), (0, None, None)),
            ("evicted", workload(&[reserved, evicted]), (0, None, Some(2))),
            ("deleted", changed(&[reserved], delete), (0, None, Some(0))),
            ("finished", workload(&[reserved, evicted, ("Finished", true, "", 3)]), (1, None, None)),
        ];
        let local_queue = |key: &Key| {
            serde_json::from_value(json!({"spec": {"clusterQueue": "shared", "stopPolicy": key.name()}})).unwrap()
        };
        let count = |census: &Census| {
            let tally = census.tallies(local_queue).cluster_queues.remove("shared").unwrap_or_default();
            let second = |time: Option<Timestamp>| time.map(Timestamp::as_second);
            (tally.finished, second(tally.waiting_since), second(tally.leaving_since))
        };
        let (mut one, mut all, mut last) = (Census::default(), Census::default(), None);
        for (case, workload, want) in &cases {
            one.change(last.replace(workload), Some(workload));
            all.change(None, Some(workload));
            assert_eq!(count(&one), *want, "{case}");
        }
        assert_eq!(count(&all), (1, Some(0), Some(0)));
        cases.iter().for_each(|(_, workload, _)| all.change(Some(workload), None));
        assert!(all.0.is_empty());
    }
}
