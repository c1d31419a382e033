//! What a manager takes while it has nothing to admit.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    client::{Collection, IN_FLIGHT, MERGE},
    meter::{cpu_seconds, peak_mib, resident_mib},
    objects,
    report::{Figures, real},
    stage::Stage,
};

pub(super) async fn idle(stage: &Stage<'_>) -> Result<Figures> {
    stage.make_queues(1, |_| objects::quota(&stage.name, 1)).await?;
    rest(stage).await
}

async fn rest(stage: &Stage<'_>) -> Result<Figures> {
    let before = stage.reading().await?;
    sleep(Duration::from_millis(150 * stage.size(100) as u64)).await;
    let mut figures = Figures::used(&before, &stage.reading().await?);
    figures.set("idle memory (MiB)", resident_mib(stage.manager.pid())?);
    Ok(figures)
}

pub(super) async fn scale(stage: &mut Stage<'_>) -> Result<Figures> {
    let queues = 200;
    stage.make_queues(queues, |_| objects::quota(&stage.name, 0)).await?;
    let empty = resident_mib(stage.manager.pid())?;
    let (mut figures, mut made) = (Figures::default(), 0);
    for count in [2_400, 9_600].map(|count| stage.size(count)) {
        let workload = |i: usize| {
            let (priority, requests) = ([0, 10, 100][i % 3], json!({"cpu": 1 + i / queues % 4, "memory": "1Gi"}));
            objects::workload(&stage.name, &format!("w-{i}"), &stage.queue(i % queues), priority, &requests)
        };
        let (before, began) = (stage.reading().await?, Instant::now());
        stage.client.create_all((made..count).map(workload)).await?;
        let cost = stage.cost(&before).await?;
        let mut set = |name: &str, value| figures.set(&format!("{count} waiting: {name}"), value);
        set("time per arrival (ms)", 1e3 * began.elapsed().as_secs_f64() / real(count - made));
        set("manager CPU per arrival (ms)", 1e3 * cost.get("manager CPU (s)") / real(count - made));
        made = count;

        let peak = scrape(stage)?;
        let peak = peak.max(restart(stage).await?);
        set("manager CPU to restart, per Workload (ms)", 1e3 * cpu_seconds(stage.manager.pid())? / real(count));
        set("peak memory (MiB)", peak);
        set("memory per Workload (KiB)", 1024.0 * (peak - empty) / real(count));
    }
    Ok(figures)
}

/// Reads the metrics, as a production manager's would be. Returns the peak memory.
fn scrape(stage: &mut Stage<'_>) -> Result<f64> {
    stage.manager.berth()?.metrics()?;
    peak_mib(stage.manager.pid())
}

/// Returns the peak memory of the new process, once it leads and has settled.
async fn restart(stage: &mut Stage<'_>) -> Result<f64> {
    let manager = stage.manager.berth()?;
    manager.terminate()?;
    manager.restart()?;
    berth_e2e::until("the manager to lead", || {
        anyhow::ensure!(manager.log().contains("the controllers are running"), "it does not");
        Ok(())
    })?;
    stage.settle().await?;
    scrape(stage)
}

pub(super) async fn bystanders(stage: &mut Stage<'_>) -> Result<Figures> {
    stage.make_queues(1, |_| objects::quota(&stage.name, 1000)).await?;
    let (empty, nodes) = (scrape(stage)?, stage.size(5000));
    let pod = |i: usize| {
        let name = format!("service-{i}");
        let mut spec = objects::pod_spec(&name, &objects::small());
        spec["nodeName"] = format!("node-{}", i % nodes).into();
        objects::labelled(objects::object("v1", "Pod", &stage.name, &name, &spec), "app", "service")
    };
    // The API server taints a new Node as not ready, and no controller runs here to take that off.
    let join = async |node: Value| {
        let (name, untainted) =
            (node["metadata"]["name"].as_str().unwrap_or_default(), json!({"spec": {"taints": null}}));
        stage.client.create(&node).await?;
        stage.client.patch(&Collection::of(&node), name, MERGE, &untainted).await
    };
    stream::iter(0..nodes).map(node).map(Ok).try_for_each_concurrent(IN_FLIGHT, join).await?;
    stage.client.create_all((0..stage.size(20_000)).map(pod)).await?;
    stage.settle().await?;
    let peak = scrape(stage)?.max(restart(stage).await?);
    let mut figures = Figures::default();
    figures.set("added memory (MiB)", peak - empty);
    let figures = figures.and(rest(stage).await?);
    check_pods_are_counted(stage).await?;
    Ok(figures)
}

/// The pods leave 92 of each node's 96 CPUs, so a pod of 93 waits and one of 92 is admitted.
async fn check_pods_are_counted(stage: &Stage<'_>) -> Result<()> {
    let mut watch = stage.client.watch(&stage.workloads()).await?;
    for (name, cpus, fits) in [("too-large", 93, false), ("largest", 92, true)] {
        stage.client.create(&objects::workload(&stage.name, name, &stage.queue(0), 0, &json!({"cpu": cpus}))).await?;
        let seen = loop {
            let (_, seen) = watch.next().await?;
            if seen.metadata.name == name && !seen.status.conditions.is_empty() {
                break seen;
            }
        };
        anyhow::ensure!(seen.is("Admitted") == fits, "a pod of {cpus} CPUs has {:?}", seen.status.conditions);
    }
    Ok(())
}

/// With about as many labels and images as a GPU node in a cloud has.
fn node(index: usize) -> Value {
    let name = format!("node-{index}");
    let features = (0..30).map(|i| (format!("feature.node.example.com/feature-{i}"), json!("true")));
    let labels: Value = features.chain([("kubernetes.io/hostname".to_owned(), json!(name))]).collect();
    let image =
        |i| json!({"names": [format!("registry.example.com/image-{i}@sha256:{i:064}")], "sizeBytes": 1_000_000});
    let room = json!({"cpu": "96", "memory": "1Ti", "ephemeral-storage": "2Ti", "pods": "110", "nvidia.com/gpu": "8"});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
            "images": (0..20).map(image).collect::<Value>(),
        },
    })
}
