//! Workloads of three sizes and priorities arrive over 12 seconds, and borrow and preempt within their cohorts.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::{
    objects,
    report::{Figures, real},
    runner::{self, Life},
    stage::Stage,
};

const COHORTS: usize = 5;
const QUEUES: usize = 30;

struct Class {
    name: &'static str,
    /// In each queue.
    count: usize,
    every_ms: u64,
    runs_ms: u64,
    priority: i32,
    cpus: u32,
}

const CLASSES: [Class; 3] = [
    Class { name: "small", count: 70, every_ms: 100, runs_ms: 200, priority: 50, cpus: 1 },
    Class { name: "medium", count: 20, every_ms: 500, runs_ms: 500, priority: 100, cpus: 5 },
    Class { name: "large", count: 10, every_ms: 1200, runs_ms: 1000, priority: 200, cpus: 20 },
];

pub(super) async fn play(stage: &Stage<'_>) -> Result<Figures> {
    let cpu = json!({"name": "cpu", "nominalQuota": 20, "borrowingLimit": 100});
    let spec = |queue| {
        json!({
            "namespaceSelector": {},
            "cohortName": format!("{}-{}", stage.name, queue % COHORTS),
            "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
            "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [{"name": stage.name, "resources": [cpu]}]}],
        })
    };
    stage.make_queues(QUEUES, spec).await?;

    let total = QUEUES * CLASSES.iter().map(|class| stage.size(class.count)).sum::<usize>();
    let class_of = |name: &str| CLASSES.iter().find(|class| name.starts_with(class.name));
    let run_time = |name: &str| Duration::from_millis(class_of(name).map_or(0, |class| class.runs_ms));
    let watch = stage.client.watch(&stage.workloads()).await?;
    let work = async |began| {
        let arrivals =
            (0..QUEUES).flat_map(|queue| CLASSES.iter().map(move |class| arrive(stage, queue, class, began)));
        let (_, lives) = tokio::try_join!(try_join_all(arrivals), runner::run(stage, watch, total, run_time))?;
        let mut figures = Figures::default();
        for class in &CLASSES {
            let wait = |life: &Life| Some((life.admitted? - life.created).as_secs_f64());
            let of_class = lives.iter().filter(|(name, _)| name.starts_with(class.name));
            let waits: Vec<_> = of_class.filter_map(|(_, life)| wait(life)).collect();
            figures.set(&format!("mean wait, {} (s)", class.name), waits.iter().sum::<f64>() / real(waits.len()));
        }
        figures.set("evictions", lives.values().map(|life| f64::from(life.evictions)).sum());
        Ok(figures)
    };
    stage.measure(work).await
}

/// One after another, so arrivals fall behind their times if the API server does.
async fn arrive(stage: &Stage<'_>, queue: usize, class: &Class, mut due: Instant) -> Result<()> {
    let requests = json!({"cpu": class.cpus});
    for i in 0..stage.size(class.count) {
        due += Duration::from_millis(class.every_ms);
        sleep_until(due).await;
        let name = format!("{}-{queue}-{i}", class.name);
        stage
            .client
            .create(&objects::workload(&stage.name, &name, &stage.queue(queue), class.priority, &requests))
            .await?;
    }
    Ok(())
}
