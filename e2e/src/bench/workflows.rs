//! Workflows whose tasks do nothing, so that all other time is overhead.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use berth_e2e::{BUSYBOX, eventually};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    client::{Collection, Seen, Watch},
    objects::{self, QUEUE_NAME},
    report::Figures,
    stage::Stage,
};

const SUCCEEDED: u8 = 3;

fn task(id: &str) -> Value {
    json!({"id": id, "kind": "task", "task": "step", "resources": {}})
}

/// The nodes run one after another. It is written out in full, as a control plane would, so any engine can run it.
fn workflow(stage: &Stage, name: &str, nodes: Vec<Value>) -> Value {
    let ends = [("start-node", "start"), ("end-node", "end")].map(|(id, kind)| json!({"id": id, "kind": kind}));
    let [start, end] = ends;
    let nodes: Vec<_> = [start].into_iter().chain(nodes).chain([end]).collect();
    let id = |node: &Value| node["id"].as_str().unwrap_or_default().to_owned();
    let edges =
        |from, to| -> Value { nodes.windows(2).map(|pair| (id(&pair[from]), json!([id(&pair[to])]))).collect() };
    let (down, up): (Value, Value) = (edges(0_usize, 1_usize), edges(1, 0));
    let by_id: Value = nodes.iter().map(|node| (id(node), node.clone())).collect();
    let requests = json!([{"name": "CPU", "value": "10m"}, {"name": "MEMORY", "value": "16Mi"}]);
    let container =
        json!({"image": BUSYBOX, "command": ["true"], "resources": {"requests": requests, "limits": requests}});
    let step = json!({
        "id": {"resourceType": "TASK", "project": "p", "domain": "d", "name": "step", "version": "1"},
        "type": "container",
        "metadata": {},
        "interface": {"inputs": {"variables": {"x": {"type": {"simple": "INTEGER"}}}}, "outputs": {}},
        "container": container,
    });
    json!({
        "apiVersion": "flyte.lyft.com/v1alpha1",
        "kind": "FlyteWorkflow",
        // FlytePropeller finds a pod's workflow by this label, and would otherwise have to poll.
        "metadata": {"name": name, "namespace": stage.name, "labels": {"execution-id": name}},
        "executionId": {"project": "p", "domain": "d", "name": name},
        "inputs": {},
        "tasks": {"step": step},
        "spec": {"id": "p:d:bench", "nodes": by_id, "connections": down, "edges": {"downstream": down, "upstream": up}},
        "status": {"phase": 0},
    })
}

fn in_a_row(stage: &Stage, name: &str, length: usize) -> Value {
    workflow(stage, name, (0..length).map(|i| task(&format!("n{i}"))).collect())
}

/// Runs a first workflow, which shows that the manager is up. Returns a watch on the rest.
async fn warm_up(stage: &Stage<'_>) -> Result<Watch> {
    let first = in_a_row(stage, "first", 1);
    let workflows = Collection::of(&first);
    stage.client.create_when_served(&first).await?;
    eventually("a first workflow to succeed", async || {
        let first = stage.client.get(&workflows, "first").await?;
        ensure!(first["status"]["phase"] == SUCCEEDED, "its status is {}", first["status"]);
        Ok(())
    })
    .await?;
    stage.settle().await?;
    stage.client.watch(&workflows).await
}

/// Submits workflows and waits until they have all succeeded.
async fn run(stage: &Stage<'_>, mut watch: Watch, workflows: Vec<Value>) -> Result<Figures> {
    let work = async |_| {
        let has_succeeded = |seen: &Seen| seen.status.phase == SUCCEEDED && seen.metadata.name != "first";
        let count = workflows.len();
        tokio::try_join!(stage.client.create_all(workflows), watch.until(count, has_succeeded))?;
        Ok(Figures::default())
    };
    stage.measure(work).await
}

#[derive(Clone, Copy)]
pub(super) enum Tasks {
    Instant,
    /// An engine may look again just after it makes a pod. These outlast that, as real ones do.
    Slow,
    Queued,
}

pub(super) async fn chain(stage: &Stage<'_>, tasks: Tasks) -> Result<Figures> {
    let length = stage.size(100).max(2);
    let mut chain = in_a_row(stage, "chain", length);
    match tasks {
        Tasks::Instant => {}
        Tasks::Slow => chain["tasks"]["step"]["container"]["command"] = json!(["sleep", "0.5"]),
        Tasks::Queued => {
            stage.make_queues(1, |_| objects::quota(&stage.name, 10)).await?;
            chain = objects::labelled(chain, QUEUE_NAME, &stage.queue(0));
        }
    }
    let watch = warm_up(stage).await?;
    let mut pods = stage.client.watch(&Collection::new("v1", "Pod", &stage.name)).await?;
    let mut figures = run(stage, watch, vec![chain]).await?;

    let (mut created, mut ended) = (HashMap::new(), HashMap::new());
    while ended.len() < length {
        let (at, pod) = pods.next().await?;
        let step = pod.metadata.name.strip_prefix("chain-n").and_then(|rest| rest.split('-').next()?.parse().ok());
        let Some(step): Option<usize> = step else { continue };
        created.entry(step).or_insert(at);
        if pod.status.phase == "Succeeded" {
            ended.entry(step).or_insert(at);
        }
    }
    figures.set_percentiles("pod's end to next pod", (1..length).map(|step| created[&step] - ended[&(step - 1)]));
    Ok(figures)
}

pub(super) async fn map(stage: &Stage<'_>) -> Result<Figures> {
    let items = (0..stage.size(5000)).map(|i| json!({"scalar": {"primitive": {"integer": i.to_string()}}}));
    let binding = json!({"var": "x", "binding": {"collection": {"bindings": items.collect::<Value>()}}});
    let array = json!({"SubNodeSpec": task("item"), "Parallelism": 0});
    let node = json!({"id": "n0", "kind": "array", "array": array, "inputBindings": [binding]});
    run(stage, warm_up(stage).await?, vec![workflow(stage, "map", vec![node])]).await
}

pub(super) async fn many(stage: &Stage<'_>) -> Result<Figures> {
    let workflows = (0..stage.size(500)).map(|i| in_a_row(stage, &format!("w{i}"), 3)).collect();
    run(stage, warm_up(stage).await?, workflows).await
}

/// Times count from the tick. A run has started once its task has a pod.
pub(super) async fn schedules(stage: &Stage<'_>) -> Result<Figures> {
    let (count, mut runs) = (stage.size(1000), warm_up(stage).await?);
    let mut pods = stage.client.watch(&Collection::new("v1", "Pod", &stage.name)).await?;
    let earliest = Timestamp::now() + SignedDuration::from_secs(10 + i64::try_from(count)? / 25);
    let tick = Timestamp::from_second((earliest.as_second() / 60 + 1) * 60)?;
    let spec = json!({"schedule": tick.strftime("%-M %-H * * *").to_string(), "template": in_a_row(stage, "w", 1)});
    let schedule = |i| {
        let metadata = json!({"name": format!("s{i}"), "namespace": stage.name});
        json!({"apiVersion": "berth.dev/v1alpha1", "kind": "WorkflowSchedule", "metadata": metadata, "spec": spec})
    };
    stage.client.create_all((0..count).map(schedule)).await?;
    stage.settle().await?;
    ensure!(Timestamp::now() < tick, "the schedules were not ready by their tick");
    sleep(tick.duration_since(Timestamp::now()).unsigned_abs()).await;

    let work = async |began: tokio::time::Instant| {
        let is_scheduled = |seen: &Seen| seen.metadata.labels.contains_key("berth.dev/schedule");
        let (created, started) = tokio::try_join!(runs.until(count, is_scheduled), pods.until(count, is_scheduled))?;
        let mut figures = Figures::default();
        for (name, times) in [("last run created (s)", created), ("last pod created (s)", started)] {
            figures.set(name, times.into_values().max().map_or(0.0, |last| (last - began).as_secs_f64()));
        }
        Ok(figures)
    };
    stage.measure(work).await
}
