//! Counts, logs and announces each step of a Workload's life, as it is seen in the cache. So a step counts once, and
//! only if it was stored, whichever controller wrote it.

use std::collections::BTreeMap;

use berth_api::{
    Amount, Condition, Quantity, kinds,
    kueue::{
        Admission, EvictionCount, Workload,
        names::{
            condition,
            reason::{PREEMPTED, SLICE_REPLACED},
        },
    },
};
use berth_runtime::{Counters, Event, Histograms};
use jiff::Timestamp;

use super::{census, totals::Twins};
use crate::queueing::Queueing;

type Label<'a> = (&'static str, &'a str);

struct Subject<'a> {
    this: &'a Queueing,
    workload: &'a Workload,
    /// Nothing for a queue that does not exist, whose series would never be removed.
    cluster_queue: Option<String>,
    has_local_metrics: bool,
    role: Label<'static>,
    now: Timestamp,
}

pub(super) fn record(this: &Queueing, old: &Workload, new: &Workload) {
    if old.status.conditions == new.status.conditions {
        return;
    }
    let local_queue = this.stores.local_queues.get(&new.local_queue());
    let subject = Subject {
        this,
        workload: new,
        cluster_queue: this.cluster_queue_of(new).filter(|name| this.stores.cluster_queues.named(name).is_some()),
        has_local_metrics: local_queue
            .is_some_and(|queue| this.config.metrics.local_queue_metrics.cover(&queue.metadata.labels)),
        role: ("replica_role", this.context.role().as_str()),
        now: Timestamp::now(),
    };
    let became = |r#type| new.status.conditions.if_true(r#type).filter(|_| !old.status.conditions.is_true(r#type));
    if became(condition::QUOTA_RESERVED).is_some() {
        subject.reserved();
    }
    if became(condition::ADMITTED).is_some() {
        subject.admitted();
    }
    if became(condition::PODS_READY).is_some_and(|ready| ready.reason == "Started") {
        subject.time(&this.totals.ready_wait, subject.queued_at());
        subject.time(&this.totals.admitted_until_ready, subject.since(condition::ADMITTED));
    }
    if let Some(eviction) = became(condition::EVICTED) {
        subject.evicted(eviction, old);
    }
    if let Some(eviction) = old.eviction().filter(|_| old.holds_quota() && new.reservation().is_none()) {
        subject.time_by_reason(&this.totals.eviction_latency, &[("reason", &eviction.reason)], eviction.since());
    }
    if let Some(end) = became(condition::FINISHED) {
        subject.count(&this.totals.finished, &[]);
        if let Some(queue) = subject.cluster_queue.as_deref().filter(|_| end.reason == SLICE_REPLACED) {
            this.totals.replaced_slices.inc(&[("cluster_queue", queue), subject.role]);
        }
    }
}

impl Subject<'_> {
    fn reserved(&self) {
        self.count(&self.this.totals.reserved, &[]);
        self.time(&self.this.totals.reserved_wait, self.queued_at());
        self.announce(
            "QuotaReserved",
            format!("Got quota in ClusterQueue {} after {:.0}s", self.queue(), self.elapsed(self.queued_at())),
        );
    }

    fn admitted(&self) {
        let totals = &self.this.totals;
        self.count(&totals.admitted, &[]);
        self.time(&totals.admission_wait, self.queued_at());
        if !self.workload.status.admission_checks.is_empty() {
            self.time(&totals.checks_wait, self.since(condition::QUOTA_RESERVED));
        }
        let queue = self.this.stores.cluster_queues.named(self.queue());
        for cohort in queue.iter().flat_map(|queue| self.this.cohorts_above(queue)) {
            totals.cohort_admitted.inc(&[("cohort", &cohort), self.class(), self.role]);
        }
        let (workload, flavors) = (self.workload, self.workload.reservation().map(Admission::flavors));
        tracing::info!(
            parent: None,
            namespace = workload.metadata.namespace,
            workload = workload.metadata.name,
            job = self.job(),
            user = workload.submitter(),
            cluster_queue = self.queue(),
            flavors = Vec::from_iter(flavors.unwrap_or_default()).join(","),
            resources = self.resources(),
            priority = workload.priority(),
            waited_seconds = self.whole_seconds(self.queued_at()),
            "admitted"
        );
        self.announce("Admitted", format!("Admitted by ClusterQueue {}", self.queue()));
    }

    fn evicted(&self, eviction: &Condition, old: &Workload) {
        let counts = |workload: &Workload| workload.status.scheduling_stats.clone().unwrap_or_default().evictions;
        let (before, after) = (counts(old), counts(self.workload));
        let counted = after.into_iter().find(|count| !before.contains(count));
        let uncounted = || EvictionCount { reason: eviction.reason.clone(), underlying_cause: String::new(), count: 0 };
        let EvictionCount { reason, underlying_cause, count } = counted.unwrap_or_else(uncounted);

        let (totals, why) = (&self.this.totals, [("reason", reason.as_str()), ("underlying_cause", &underlying_cause)]);
        self.count(&totals.evicted, &why);
        if let Some(queue) = self.cluster_queue.as_deref().filter(|_| count == 1) {
            totals.evicted_once.inc(&[("cluster_queue", queue), why[0], why[1], self.class(), self.role]);
        }
        if let Some(ready) = old.status.conditions.if_true(condition::PODS_READY) {
            self.time_by_reason(&totals.ready_to_evicted, &why, ready.since());
        }
        let (workload, by) = (self.workload, self.workload.preempted_by().filter(|_| reason == PREEMPTED));
        tracing::info!(
            parent: None,
            namespace = workload.metadata.namespace,
            workload = workload.metadata.name,
            job = self.job(),
            user = workload.submitter(),
            cluster_queue = self.queue(),
            resources = self.resources(),
            reason,
            cause = by.as_ref().map_or(underlying_cause.as_str(), |by| by.reason.as_str()),
            preemptor_uid = by.as_ref().map(|by| by.uid.as_str()),
            preemptor_queue = by.as_ref().map(|by| by.cluster_queue.as_str()),
            ran_seconds = workload.is_admitted().then(|| self.whole_seconds(self.since(condition::ADMITTED))),
            "evicted"
        );
        let due_to = [&reason, &underlying_cause]
            .map(|part| if part.is_empty() { String::new() } else { format!("DueTo{part}") });
        let event = Event::normal(format!("Evicted{}", due_to.concat()), eviction.message.clone());
        self.this.context.recorder.record(&kinds::WORKLOAD, &workload.metadata, &event);
    }

    fn count(&self, counters: &Twins<Counters>, more: &[Label]) {
        self.each(counters, more, Counters::inc);
    }

    fn time(&self, histograms: &Twins<Histograms>, since: Timestamp) {
        self.each(histograms, &[], |family, labels| family.observe(labels, self.elapsed(since)));
    }

    fn time_by_reason(&self, histogram: &Histograms, why: &[Label], since: Timestamp) {
        if let Some(queue) = &self.cluster_queue {
            histogram.observe(&[&[("cluster_queue", queue.as_str())], why, &[self.role]].concat(), self.elapsed(since));
        }
    }

    fn each<F>(&self, twins: &Twins<F>, more: &[Label], update: impl Fn(&F, &[Label])) {
        let last = [self.class(), self.role];
        if let Some(queue) = &self.cluster_queue {
            update(&twins.cluster, &[&[("cluster_queue", queue.as_str())], more, &last].concat());
        }
        if self.has_local_metrics {
            let queue =
                [("name", self.workload.spec.queue_name.as_str()), ("namespace", &self.workload.metadata.namespace)];
            update(&twins.local, &[&queue, more, &last].concat());
        }
    }

    fn announce(&self, reason: &str, note: String) {
        let event = Event::normal(reason, note);
        self.this.context.recorder.record_routine(&kinds::WORKLOAD, &self.workload.metadata, &event);
    }

    fn queue(&self) -> &str {
        self.cluster_queue.as_deref().unwrap_or_default()
    }

    fn job(&self) -> Option<String> {
        self.workload.job().map(|job| format!("{}/{}", job.kind, job.name))
    }

    /// Such as `cpu=4,nvidia.com/gpu=8`.
    fn resources(&self) -> String {
        let mut sums = BTreeMap::<_, Amount>::new();
        for (_, resource, amount) in self.workload.charges() {
            *sums.entry(resource).or_default() += amount;
        }
        let each = sums.into_iter().map(|(resource, amount)| format!("{resource}={}", Quantity::of(resource, amount)));
        each.collect::<Vec<_>>().join(",")
    }

    fn whole_seconds(&self, since: Timestamp) -> i64 {
        (self.now.as_second() - since.as_second()).max(0)
    }

    fn class(&self) -> Label<'_> {
        ("priority_class", self.workload.priority_class())
    }

    fn queued_at(&self) -> Timestamp {
        census::queued_at(self.workload)
    }

    fn since(&self, r#type: &str) -> Timestamp {
        self.workload.status.conditions.get(r#type).map_or(self.now, Condition::since)
    }

    fn elapsed(&self, since: Timestamp) -> f64 {
        self.now.duration_since(since).as_secs_f64().max(0.0)
    }
}
