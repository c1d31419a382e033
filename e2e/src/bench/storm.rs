//! Thousands of preemptions at once, and what another tenant's Jobs meet meanwhile.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::{Request, Uri, header::CONTENT_TYPE};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    client::{Collection, MERGE},
    objects::{self, KUEUE, QUEUE_NAME},
    report::Figures,
    stage::Stage,
};

const WEBHOOK: &str = "/mutate-batch-v1-job";

pub(super) async fn play(stage: &Stage<'_>) -> Result<Figures> {
    let count = stage.size(3000);
    stage.make_queues(2, |_| objects::quota(&stage.name, count)).await?;
    for (batch, priority) in [("low", 0), ("high", 1000)] {
        let workload = |(i, rank): (usize, i32)| {
            let requests = json!({"cpu": "1", "memory": format!("{}Mi", 1 + i)});
            objects::workload(&stage.name, &format!("{batch}-{i}"), &stage.queue(0), priority + rank, &requests)
        };
        stage.client.create_all((0..count).zip((0..100).cycle()).map(workload)).await?;
        stage.settle().await?;
    }

    let (probe, mut figures) = (Probe::new(stage).await?, Figures::default());
    let mut idle = Vec::new();
    for _ in 0..200 {
        idle.push(probe.time().await?);
    }
    figures.set_percentiles("webhook when idle", idle);

    let mut watch = stage.client.watch(&stage.workloads()).await?;
    let storm = async |began| {
        let patch = json!({"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}});
        stage.client.patch(&Collection::new(KUEUE, "ClusterQueue", ""), &stage.queue(0), MERGE, &patch).await?;
        let mut during = Vec::new();
        let probing = async {
            loop {
                during.push(probe.time().await?);
            }
        };
        let evicted = tokio::select! {
            evicted = watch.until(count, |workload| workload.is("Evicted")) => evicted?,
            failed = probing => return failed,
        };
        let first: Duration = *evicted.values().min().context("no one was evicted")? - began;
        figures.set("first eviction (ms)", first.as_secs_f64() * 1e3);
        figures.set_percentiles("webhook in the storm", during);
        Ok(figures)
    };
    stage.measure(storm).await
}

/// Calls the webhook for Jobs as the API server does. Through the API server, its own backlog would hide the manager's.
struct Probe {
    client: kube::Client,
    review: Vec<u8>,
}

impl Probe {
    async fn new(stage: &Stage<'_>) -> Result<Self> {
        let registrations = Collection::new("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "");
        let registration = stage.client.get(&registrations, "berth").await?;
        let webhooks = registration["webhooks"].as_array().into_iter().flatten();
        let server =
            webhooks.filter_map(|it| it["clientConfig"]["url"].as_str()).find_map(|url| url.strip_suffix(WEBHOOK));
        let server: Uri = server.context("the manager has no webhook for Jobs")?.parse()?;
        let mut config = kube::Config::new(server);
        config.accept_invalid_certs = true;

        let spec = json!({"template": {"spec": objects::pod_spec("probe", &objects::small())}});
        let job = objects::labelled(
            objects::object("batch/v1", "Job", &stage.name, "probe", &spec),
            QUEUE_NAME,
            &stage.queue(1),
        );
        let request = json!({"uid": "probe", "operation": "CREATE", "namespace": stage.name, "userInfo": {"username": "tenant"}, "object": job});
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
        Ok(Self { client: config.try_into()?, review: serde_json::to_vec(&review)? })
    }

    async fn time(&self) -> Result<Duration> {
        sleep(Duration::from_millis(20)).await;
        let request = Request::post(WEBHOOK).header(CONTENT_TYPE, "application/json").body(self.review.clone())?;
        let sent = Instant::now();
        let answer: Value = self.client.request(request).await?;
        ensure!(answer["response"]["patch"].is_string(), "the Job was not suspended: {answer}");
        Ok(sent.elapsed())
    }
}
