//! How fast a backlog of Workloads is admitted once there is quota.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    client::{Collection, IN_FLIGHT, MERGE, Watch},
    meter::Reading,
    objects::{self, GPU, KUEUE},
    report::{Figures, real},
    runner,
    stage::Stage,
};

const BACKLOG: usize = 2000;

/// Submits Workloads, whose names begin with `batch`, and returns what that cost.
async fn submit(stage: &Stage<'_>, batch: &str, queues: usize, requests: &Value) -> Result<Figures> {
    let workload = |i| objects::workload(&stage.name, &format!("{batch}-{i}"), &stage.queue(i % queues), 0, requests);
    let before = stage.reading().await?;
    stage.client.create_all((0..stage.size(BACKLOG)).map(workload)).await?;
    stage.cost(&before).await
}

async fn await_admissions(mut watch: Watch, count: usize, began: Instant) -> Result<Figures> {
    let admitted = watch.until(count, |workload| workload.is("Admitted")).await?;
    let mut figures = Figures::default();
    figures.set("admissions/s", real(count) / began.elapsed().as_secs_f64());
    figures.set_percentiles("wait", admitted.values().map(|at| *at - began));
    Ok(figures)
}

pub(super) async fn drain(stage: &Stage<'_>, queues: usize) -> Result<Figures> {
    let count = stage.size(BACKLOG);
    stage.make_queues(queues, |_| objects::quota(&stage.name, 0)).await?;
    let arrival = submit(stage, "w", queues, &objects::small()).await?;
    let watch = stage.client.watch(&stage.workloads()).await?;
    let open = async |began| {
        let opening = try_join_all((0..queues).map(|queue| stage.set_quota(queue, count)));
        Ok(tokio::try_join!(opening, await_admissions(watch, count, began))?.1)
    };
    Ok(stage.measure(open).await?.and(arrival.only(&["manager CPU (s)", "writes"], "on arrival")))
}

pub(super) async fn floor(stage: &mut Stage<'_>) -> Result<Figures> {
    let (count, workloads) = (stage.size(BACKLOG), stage.workloads());
    stage.make_queues(1, |_| objects::quota(&stage.name, 1)).await?;
    // The one that fits shows what an admission looks like.
    stage.client.create(&objects::workload(&stage.name, "model", &stage.queue(0), 1, &objects::small())).await?;
    submit(stage, "w", 1, &objects::small()).await?;
    let status = stage.client.get(&workloads, "model").await?["status"].take();

    stage.manager.berth()?.kill()?;
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let registrations = Collection::new("admissionregistration.k8s.io/v1", kind, "");
        stage.client.patch(&registrations, "berth", MERGE, &json!({"webhooks": null})).await?;
    }
    let (client, watch) = (&stage.client, stage.client.watch(&workloads).await?);
    let admit = async |i| {
        let name = format!("w-{i}");
        let body = json!({"apiVersion": KUEUE, "kind": "Workload", "metadata": {"name": name}, "status": status});
        let target = format!("{name}/status?fieldManager=kueue-admission&force=true&fieldValidation=Ignore");
        client.patch(&workloads, &target, "application/apply-patch+yaml", &body).await
    };
    // The first write tells when the API server has let go of the webhooks.
    berth_e2e::eventually("the webhooks to go", async || admit(0).await).await?;
    let (before, began) = (Reading::take(client, None).await?, Instant::now());
    let writes = stream::iter(1..count).map(Ok).try_for_each_concurrent(IN_FLIGHT, admit);
    let ((), figures) = tokio::try_join!(writes, await_admissions(watch, count, began))?;
    Ok(figures.and(Figures::used(&before, &Reading::take(client, None).await?).only(&["API server CPU (s)"], "")))
}

pub(super) async fn blocked(stage: &Stage<'_>) -> Result<Figures> {
    let count = stage.size(BACKLOG);
    // One CPU keeps the batch back, and leaves the rest the same cause for waiting throughout.
    stage.make_queues(1, |_| objects::quota(&stage.name, 1)).await?;
    let batch = async |name| {
        submit(stage, name, 1, &json!({"cpu": "2", "memory": "1Gi"})).await?;
        let watch = stage.client.watch(&stage.workloads()).await?;
        let run = async |_| {
            stage.set_quota(0, 200).await?;
            runner::run(stage, watch, count, |_| Duration::ZERO).await.map(|_| Figures::default())
        };
        stage.measure(run).await
    };
    let alone = batch("alone").await?;

    // The first takes the queue's one GPU, and no CPU. The rest have a thousand shapes, and go ahead of the batch.
    let hungry = |i: usize| {
        let requests = json!({"cpu": i.min(1), "memory": format!("{}Mi", 1 + i % 1000), GPU: 1});
        objects::workload(&stage.name, &format!("gpu-{i}"), &stage.queue(0), 1, &requests)
    };
    stage.set_quota(0, 1).await?;
    let mut watch = stage.client.watch(&stage.workloads()).await?;
    stage.client.create(&hungry(0)).await?;
    watch.until(1, |workload| workload.is("Admitted")).await?;
    drop(watch);
    stage.client.create_all((1..=stage.size(6000)).map(hungry)).await?;
    let behind = batch("behind").await?;

    let shown = ["time (s)", "manager CPU (s)", "writes"];
    let mut figures = alone.only(&shown, "alone").and(behind.only(&shown, "behind the rest"));
    figures.set("slowdown (%)", 100.0 * (behind.get("time (s)") / alone.get("time (s)") - 1.0));
    Ok(figures)
}
