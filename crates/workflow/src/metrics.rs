use std::{collections::BTreeMap, time::Instant};

use berth_api::FlyteWorkflow;
use berth_flyte::WorkflowExt;
use berth_runtime::{Counters, Histograms, Store};

use crate::metadata::has_completed;

const WORKFLOWS: (&str, &str) = ("berth_workflows", "Workflows that have not completed.");

pub(crate) struct Metrics {
    pub(crate) completed: Counters,
    pub(crate) system_errors: Counters,
    pub(crate) stale: Counters,
    pub(crate) streaks: Histograms,
    pub(crate) collected: Counters,
    pub(crate) collections: Histograms,
    pub(crate) histories: Counters,
    pub(crate) expired: Counters,
    pub(crate) retention_errors: Counters,
}

impl Metrics {
    pub(crate) fn new(metrics: &berth_runtime::Metrics, objects: Store<FlyteWorkflow>) -> Self {
        let seconds = || vec![0.001, 0.01, 0.1, 1.0, 10.0, 100.0];
        let timer = metrics.histograms(
            "berth_workflow_census_duration_seconds",
            "How long counting the workflows took.",
            seconds(),
        );
        metrics.gauges(move |gauges| {
            let (began, mut counts) = (Instant::now(), BTreeMap::<_, usize>::new());
            for id in objects.all().iter().filter(|it| !has_completed(&it.metadata)).map(|object| object.execution_id())
            {
                let labels = [id.project, id.domain].map(|name| if name.is_empty() { "missing".into() } else { name });
                *counts.entry(labels).or_default() += 1;
            }
            for ([project, domain], count) in &counts {
                gauges.count(WORKFLOWS, &[("project", project), ("domain", domain)], *count);
            }
            timer.observe(&[], began.elapsed().as_secs_f64());
        });
        Self {
            completed: metrics.counters("berth_workflows_completed", "Workflows that have ended."),
            system_errors: metrics
                .counters("berth_workflow_system_errors", "Reconciles ended by the store or the API server."),
            stale: metrics.counters("berth_workflow_stale_passes", "Reconciles skipped because the cache was behind."),
            streaks: metrics.histograms(
                "berth_workflow_streak_rounds",
                "Rounds that changed something, in one reconcile.",
                vec![0.0, 1.0, 2.0, 4.0, 8.0, 16.0],
            ),
            collected: metrics.counters("berth_workflow_gc_deletions", "Deletions of expired workflows."),
            histories: metrics.counters("berth_workflow_histories", "Workflows whose history has been dealt with."),
            expired: metrics
                .counters("berth_workflow_retention_removals", "What retention has removed from the store."),
            retention_errors: metrics.counters("berth_workflow_retention_errors", "Failures of retention."),
            collections: metrics.histograms(
                "berth_workflow_gc_duration_seconds",
                "How long a collection took.",
                seconds(),
            ),
        }
    }
}
