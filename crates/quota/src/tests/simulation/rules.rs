//! The limits, the cap for each user and the Reservation of a random site, and the invariants on them.

use berth_api::kueue::{Admission, Workload, names::annotation};
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    machines::Machines,
    outcome::{Outcome, require},
    resources::{RESOURCES, per_pod},
};
use crate::tests::site::Site;

/// That of every Workload, with the five seconds that its controller is given.
const NOTICE: SignedDuration = SignedDuration::from_secs(35);

#[derive(Clone, Debug, Default)]
pub(super) struct TimeRules {
    has_limits: bool,
    /// Of the first resource, in the queue `a`.
    pub(super) cap: Option<i64>,
    pub(super) window: Option<Window>,
}

#[derive(Clone, Debug)]
pub(super) struct Window {
    pub(super) rack: u32,
    pub(super) start: Timestamp,
    pub(super) end: Timestamp,
    /// The one that may run there meanwhile.
    pub(super) queue: &'static str,
}

impl TimeRules {
    pub(super) fn random(rng: &mut Rng) -> Self {
        let start = "2030-01-01T00:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_secs(rng.i64(60..400));
        let end = start + SignedDuration::from_secs(rng.i64(20..200));
        let window = Window { rack: rng.u32(..3), start, end, queue: ["a", "b", "z"][rng.usize(..3)] };
        Self { has_limits: true, cap: rng.bool().then(|| rng.i64(2..7)), window: rng.bool().then_some(window) }
    }

    pub(super) fn declare(&self, site: &mut Site) {
        if let Some(cap) = self.cap {
            site.policy("a", &json!({"perUser": {"resources": {RESOURCES[0]: cap}}}));
        }
        if let Some(Window { rack, start, end, queue }) = &self.window {
            let spec = json!({"start": start, "end": end, "nodeSelector": {"rack": rack.to_string()}, "clusterQueues": [queue]});
            site.reservation("window", Some(&spec));
        }
    }

    pub(super) fn add_to(&self, spec: &mut Value, rng: &mut Rng) {
        if self.has_limits {
            spec["maximumExecutionTimeSeconds"] = json!((rng.u32(..4) > 0).then(|| rng.i32(1..400)));
            spec[annotation::SUBMITTER] = ["ann", "bob"][rng.usize(..2)].into();
        }
    }

    /// No user holds more than the cap.
    pub(super) fn admission(&self, all: &[&Workload], workload: &Workload, admission: &Admission) -> Outcome {
        let counts = |it: &Workload| {
            it.spec.queue_name == "a" && it.opportunist_of().is_none() && it.submitter() == workload.submitter()
        };
        let Some(cap) = self.cap.filter(|_| counts(workload)) else { return Ok(()) };
        let others = all.iter().filter(|it| it.holds_quota() && counts(it)).map(|it| (*it, it.reservation().unwrap()));
        let amounts = others.chain([(workload, admission)]).flat_map(|(it, admission)| {
            let sets = admission.pod_set_assignments.iter().enumerate();
            sets.map(move |(i, set)| per_pod(it, i)[0] * i64::from(set.count.unwrap()))
        });
        require(amounts.sum::<i64>() <= cap, || format!("{} takes its user past the cap", workload.metadata.name))
    }

    /// Only work of another queue is evicted for the Reservation, and no earlier than its pods need.
    pub(super) fn eviction(&self, workload: &Workload, now: Timestamp) -> Outcome {
        let (window, name) = (self.window.as_ref().unwrap(), &workload.metadata.name);
        require(workload.spec.queue_name != window.queue, || format!("{name} is evicted from its own nodes"))?;
        require(now >= window.start - NOTICE, || format!("{name} is evicted too early"))
    }

    pub(super) fn rest(&self, machines: &Machines, all: &[&Workload], now: Timestamp) -> Outcome {
        let Some(window) = self.window.as_ref().filter(|it| (it.start..it.end).contains(&now)) else { return Ok(()) };
        let mut others = all.iter().filter(|it| it.holds_quota() && it.spec.queue_name != window.queue);
        others.try_for_each(|it| {
            let is_there = machines.uses_rack(it.reservation().unwrap(), window.rack);
            require(!is_there, || format!("{} is on a reserved node", it.metadata.name))
        })
    }

    /// Whether it could be waiting for these rules, with quota and nodes to spare.
    pub(super) fn may_hold_back(&self, workload: &Workload, now: Timestamp) -> bool {
        let queue = &workload.spec.queue_name;
        (self.cap.is_some() && queue == "a") || self.window.as_ref().is_some_and(|it| now < it.end && it.queue != queue)
    }
}
