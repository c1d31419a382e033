//! From a job's creation to its start.

use anyhow::Result;
use serde_json::json;
use tokio::time::Instant;

use super::{
    client::{Collection, Seen},
    objects::{self, QUEUE_NAME},
    report::Figures,
    stage::Stage,
};

pub(super) async fn latency(stage: &Stage<'_>) -> Result<Figures> {
    let count = stage.size(500);
    stage.make_queues(1, |_| objects::quota(&stage.name, count)).await?;
    let mut watch = stage.client.watch(&Collection::new("batch/v1", "Job", &stage.name)).await?;
    let work = async |_| {
        let mut latencies = Vec::new();
        for name in (0..count).map(|i| format!("job-{i}")) {
            let spec = json!({"suspend": true, "template": {"spec": objects::pod_spec(&name, &objects::small())}});
            let job = objects::object("batch/v1", "Job", &stage.name, &name, &spec);
            let sent = Instant::now();
            stage.client.create(&objects::labelled(job, QUEUE_NAME, &stage.queue(0))).await?;
            let started = watch.until(1, |job| job.metadata.name == name && !job.spec.suspend).await?;
            latencies.extend(started.values().map(|at| *at - sent));
        }
        let mut figures = Figures::default();
        figures.set_percentiles("latency", latencies);
        Ok(figures)
    };
    stage.measure(work).await
}

pub(super) async fn start(stage: &Stage<'_>) -> Result<Figures> {
    let sizes = [(1, stage.size(200)), (100, stage.size(10))];
    stage.make_queues(1, |_| objects::quota(&stage.name, sizes.iter().map(|(pods, jobs)| pods * jobs).sum())).await?;
    let mut watch = stage.client.watch(&Collection::new("v1", "Pod", &stage.name)).await?;
    let work = async |_| {
        let mut figures = Figures::default();
        for (pods, jobs) in sizes {
            let mut latencies = Vec::new();
            for name in (0..jobs).map(|i| format!("job-{pods}-{i}")) {
                let template = json!({"spec": objects::pod_spec(&name, &objects::small())});
                let spec = json!({"suspend": true, "parallelism": pods, "template": template});
                let job = objects::object("batch/v1", "Job", &stage.name, &name, &spec);
                let sent = Instant::now();
                stage.client.create(&objects::labelled(job, QUEUE_NAME, &stage.queue(0))).await?;
                let runs =
                    |pod: &Seen| pod.metadata.labels.get("job-name") == Some(&name) && pod.status.phase == "Running";
                latencies.extend(watch.until(pods, runs).await?.values().map(|at| *at - sent).max());
            }
            figures.set_percentiles(&format!("start of {pods}"), latencies);
        }
        Ok(figures)
    };
    stage.measure(work).await
}

pub(super) async fn wrappers(stage: &Stage<'_>) -> Result<Figures> {
    let count = stage.size(500);
    let wrapper = |i| {
        let name = format!("wrapper-{i}");
        let pod = objects::object("v1", "Pod", &stage.name, &name, &objects::pod_spec(&name, &objects::small()));
        let spec = json!({"components": [{"template": pod}]});
        let wrapper = objects::object("workload.codeflare.dev/v1beta2", "AppWrapper", &stage.name, &name, &spec);
        objects::labelled(wrapper, QUEUE_NAME, &stage.queue(0))
    };
    let runs = |wrapper: &Seen| wrapper.status.phase == "Running";
    stage.make_queues(1, |_| objects::quota(&stage.name, count + 1)).await?;

    let first = wrapper(count);
    stage.client.create_when_served(&first).await?;
    let wrappers = Collection::of(&first);
    berth_e2e::eventually("a first AppWrapper to run", async || {
        let first = stage.client.get(&wrappers, &format!("wrapper-{count}")).await?;
        anyhow::ensure!(first["status"]["phase"] == "Running", "its status is {}", first["status"]);
        Ok(())
    })
    .await?;
    stage.settle().await?;

    let mut watch = stage.client.watch(&wrappers).await?;
    let work = async |_| {
        let is_new = |wrapper: &Seen| runs(wrapper) && first["metadata"]["name"] != wrapper.metadata.name;
        tokio::try_join!(stage.client.create_all((0..count).map(wrapper)), watch.until(count, is_new))?;
        Ok(Figures::default())
    };
    stage.measure(work).await
}
