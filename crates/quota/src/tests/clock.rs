//! A site with QueuePolicies and Reservations, whose Workloads end when their time is up.

use std::collections::BTreeMap;

use berth_api::{
    Key,
    forecast::Estimate,
    kueue::{Workload, names::condition},
    policy::QueuePolicy,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, from_value, json};

use super::site::{Site, key, object};

/// At its stated run time or its limit.
fn end(workload: &Workload) -> Option<Timestamp> {
    let admitted = workload.status.conditions.if_true(condition::ADMITTED).filter(|_| workload.holds_quota())?;
    let run_time = workload.run_time();
    Some(admitted.since() + run_time.expected.into_iter().chain(run_time.limit).min()?)
}

impl Site {
    /// A policy for the queue of that name.
    pub(super) fn policy(&mut self, queue: &str, spec: &Value) -> &mut Self {
        self.set_policy(object(queue, json!({"clusterQueues": [queue]}), spec))
    }

    fn set_policy(&mut self, policy: QueuePolicy) -> &mut Self {
        self.scheduler.set_queue_policy(&policy.metadata.name, Some(&policy));
        self.policies.insert(policy.metadata.name.clone(), policy);
        self
    }

    /// Has the accounting say that the queue's budget is spent from the next second on, for so many seconds.
    pub(super) fn spend(&mut self, queue: &str, seconds: i64) -> &mut Self {
        let (mut policy, now) = (self.sleep(1).policies[queue].clone(), self.now);
        let status = json!({
            "clusterQueue": queue,
            "periodStart": now,
            "periodEnd": now + SignedDuration::from_secs(seconds),
            "asOf": now,
            "spent": {"resource": "cpu", "at": now},
        });
        policy.status.budgets = vec![from_value(status).unwrap()];
        self.set_policy(policy).settle()
    }

    pub(super) fn reservation(&mut self, name: &str, spec: Option<&Value>) -> &mut Self {
        self.reservations.remove(name);
        self.reservations.extend(spec.map(|spec| (name.to_owned(), object(name, json!({}), spec))));
        self.scheduler.set_reservation(name, self.reservations.get(name));
        self
    }

    /// The Reservation `work` of one rack, from and until so many seconds from now.
    pub(super) fn reserve(&mut self, rack: &str, (from, until): (i64, i64), queues: &[&str]) -> &mut Self {
        let [start, end] = [from, until].map(|seconds| self.now + SignedDuration::from_secs(seconds));
        let spec = json!({"start": start, "end": end, "nodeSelector": {"rack": rack}, "clusterQueues": queues});
        self.reservation("work", Some(&spec)).settle()
    }

    /// Lets time pass, in which the evicted leave at once, and those that `will_end` are deleted at their time.
    pub(super) fn run_until(
        &mut self,
        until: Timestamp,
        will_end: &dyn Fn(&Workload) -> bool,
        is_over: &dyn Fn(&Self) -> bool,
    ) -> &mut Self {
        while !is_over(self.release_together()) && self.now < until {
            let ends = self.workloads.values().filter(|it| will_end(it)).filter_map(end);
            self.now = ends.chain(self.alarm).fold(until, Timestamp::min).max(self.now);
            let has_ended = |_: &Key, it: &mut Workload| will_end(it) && end(it).is_some_and(|end| end <= self.now);
            let ended: Vec<_> = self.workloads.extract_if(.., has_ended).collect();
            ended.iter().for_each(|(key, _)| self.tell(key));
        }
        self
    }

    fn release_together(&mut self) -> &mut Self {
        while let evicted @ [_, ..] = &self.settle().evicted()[..] {
            for key in evicted {
                self.edit(key, Workload::release);
                self.tell(key);
            }
        }
        self
    }

    pub(super) fn run_for(&mut self, seconds: i64) -> &mut Self {
        self.run_until(self.now + SignedDuration::from_secs(seconds), &|_| true, &|_| false)
    }

    /// With no history.
    pub(super) fn estimates(&self) -> BTreeMap<Key, Estimate> {
        self.scheduler.forecaster().run(self.now, &|_| None, &|| true).into_values().collect()
    }

    /// The positions of these Workloads.
    pub(super) fn positions(&self, names: &str) -> Vec<usize> {
        let estimates = self.estimates();
        names.split_whitespace().map(|name| estimates[&key(name)].position.unwrap()).collect()
    }
}
