//! The counters and histograms.

use std::time::Duration;

use berth_api::Key;
use berth_runtime::{Counters, Histograms, Metrics, Role};

/// One metric by ClusterQueue, and its twin by LocalQueue.
pub(super) struct Twins<F> {
    pub(super) cluster: F,
    pub(super) local: F,
}

pub(crate) struct Totals {
    pub(super) reserved: Twins<Counters>,
    pub(super) admitted: Twins<Counters>,
    pub(super) finished: Twins<Counters>,
    pub(super) evicted: Twins<Counters>,
    pub(super) reserved_wait: Twins<Histograms>,
    pub(super) admission_wait: Twins<Histograms>,
    pub(super) checks_wait: Twins<Histograms>,
    pub(super) ready_wait: Twins<Histograms>,
    pub(super) admitted_until_ready: Twins<Histograms>,
    pub(super) evicted_once: Counters,
    pub(super) replaced_slices: Counters,
    pub(super) ready_to_evicted: Histograms,
    pub(super) eviction_latency: Histograms,
    pub(super) cohort_admitted: Counters,
    preempted: Counters,
    attempts: Counters,
    attempt_duration: Histograms,
}

/// 1 s, then 2.5 s doubling.
fn wait_buckets(count: usize) -> Vec<f64> {
    std::iter::once(1.0).chain(std::iter::successors(Some(2.5), |bound| Some(bound * 2.0))).take(count).collect()
}

impl Totals {
    pub(crate) fn new(metrics: &Metrics) -> Self {
        let counters = |name, help| Twins {
            cluster: metrics.counters(format!("kueue_{name}"), help),
            local: metrics.counters(format!("kueue_local_queue_{name}"), help),
        };
        let waits = |name, help, buckets| Twins {
            cluster: metrics.histograms(format!("kueue_{name}_wait_time_seconds"), help, wait_buckets(buckets)),
            local: metrics.histograms(format!("kueue_local_queue_{name}_wait_time_seconds"), help, wait_buckets(14)),
        };
        let long = |name, help| metrics.histograms(name, help, wait_buckets(14));
        let short = vec![0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
        Self {
            reserved: counters("quota_reserved_workloads", "Times that a Workload was given quota."),
            admitted: counters("admitted_workloads", "Times that a Workload was admitted."),
            finished: counters("finished_workloads", "Workloads that have finished."),
            evicted: counters("evicted_workloads", "Times that a Workload was evicted."),
            reserved_wait: waits("quota_reserved", "Time from being queued to getting quota.", 14),
            admission_wait: waits("admission", "Time from being queued to being admitted.", 16),
            checks_wait: waits("admission_checks", "Time from getting quota to passing the checks.", 14),
            ready_wait: waits("ready", "Time from being queued until the pods were ready.", 14),
            admitted_until_ready: waits("admitted_until_ready", "Time from admission until the pods were ready.", 14),
            evicted_once: metrics
                .counters("kueue_evicted_workloads_once", "Workloads evicted at least once for a reason."),
            replaced_slices: metrics
                .counters("kueue_replaced_workload_slices", "Slices that a larger one took over from."),
            ready_to_evicted: long(
                "kueue_pods_ready_to_evicted_time_seconds",
                "How long pods had been ready at their eviction.",
            ),
            eviction_latency: long(
                "kueue_workload_eviction_latency_seconds",
                "Time from an eviction until the quota was free.",
            ),
            cohort_admitted: metrics
                .counters("kueue_cohort_subtree_admitted_workloads", "Admissions at or below a cohort."),
            preempted: metrics.counters("kueue_preempted_workloads", "Workloads evicted to make room for another."),
            attempts: metrics.counters("kueue_admission_attempts", "Scheduling passes that tried a Workload."),
            attempt_duration: metrics.histograms(
                "kueue_admission_attempt_duration_seconds",
                "How long those passes took.",
                short,
            ),
        }
    }

    pub(crate) fn attempt(&self, role: Role, admitted: bool, took: Duration) {
        let labels = [("result", if admitted { "success" } else { "inadmissible" }), ("replica_role", role.as_str())];
        self.attempts.inc(&labels);
        self.attempt_duration.observe(&labels, took.as_secs_f64());
    }

    pub(crate) fn preemption(&self, role: Role, preemptor_queue: &str, reason: &str) {
        self.preempted.inc(&[
            ("preempting_cluster_queue", preemptor_queue),
            ("reason", reason),
            ("replica_role", role.as_str()),
        ]);
    }

    pub(super) fn forget_cluster_queue(&self, name: &str) {
        let labels = [("cluster_queue", name)];
        self.counters()
            .map(|twins| &twins.cluster)
            .chain([&self.evicted_once, &self.replaced_slices])
            .for_each(|family| family.forget(&labels));
        let histograms =
            self.waits().map(|twins| &twins.cluster).chain([&self.ready_to_evicted, &self.eviction_latency]);
        histograms.for_each(|family| family.forget(&labels));
        self.preempted.forget(&[("preempting_cluster_queue", name)]);
    }

    pub(crate) fn forget_cohort(&self, name: &str) {
        self.cohort_admitted.forget(&[("cohort", name)]);
    }

    pub(super) fn forget_local_queue(&self, key: &Key) {
        let labels = [("name", key.name()), ("namespace", key.namespace())];
        self.counters().for_each(|twins| twins.local.forget(&labels));
        self.waits().for_each(|twins| twins.local.forget(&labels));
    }

    fn counters(&self) -> impl Iterator<Item = &Twins<Counters>> {
        [&self.reserved, &self.admitted, &self.finished, &self.evicted].into_iter()
    }

    fn waits(&self) -> impl Iterator<Item = &Twins<Histograms>> {
        [&self.reserved_wait, &self.admission_wait, &self.checks_wait, &self.ready_wait, &self.admitted_until_ready]
            .into_iter()
    }
}
