//! The commands among executions whose objects are gone.

use anyhow::{Context, Result, ensure};
use berth_e2e::eventually;
use serde_json::{Value, json};

use super::{
    client::Collection,
    forecasts::{berth, median},
    report::Figures,
    stage::Stage,
};

fn workflow(stage: &Stage, name: &str, labels: &Value, status: &Value) -> Value {
    let metadata = json!({"name": name, "namespace": stage.name, "labels": labels});
    let sleep = json!({"kind": "gate", "gate": {"kind": "sleep", "sleep": {"duration": "0.1s"}}});
    let (version, spec) = ("flyte.lyft.com/v1alpha1", json!({"nodes": {"n0": sleep}}));
    json!({"apiVersion": version, "kind": "FlyteWorkflow", "metadata": metadata, "spec": spec, "status": status})
}

/// One workflow runs, which tells where the store is. The rest are created as ended, and the manager saves them.
pub(super) async fn play(stage: &Stage<'_>) -> Result<Figures> {
    let first = workflow(stage, "first", &json!({}), &json!({"phase": 0}));
    let (workflows, count) = (Collection::of(&first), stage.size(5000));
    stage.client.create_when_served(&first).await?;
    let folder = eventually("a first workflow to start", async || {
        let first = stage.client.get(&workflows, "first").await?;
        Ok(first["status"]["dataDir"].as_str().context("it has not")?.to_owned())
    })
    .await?;
    let store = folder.rsplit_once(&format!("/{}/metadata/", stage.name)).context("the folder is not Berth's")?.0;

    let ended = |i: usize| {
        let labels = json!({"termination-status": "terminated", "workflow-name": format!("wf-{}", i % 10)});
        workflow(stage, &format!("w{i}"), &labels, &json!({"phase": 3, "stoppedAt": jiff::Timestamp::now()}))
    };
    stage.client.create_all((0..count).map(ended)).await?;
    stage.settle().await?;
    for i in 0..count {
        let name = format!("w{i}");
        let saved = stage.client.get(&workflows, &name).await?["metadata"]["labels"]["berth.dev/history"].take();
        ensure!(saved == "saved", "the history of {name} is {saved}");
        stage.client.delete(&workflows, &name).await?;
    }
    stage.settle().await?;

    let mut figures = Figures::default();
    for (name, line, want) in [
        ("list (s)", "list", format!("w{} ", count - 1)),
        ("list, filtered (s)", "list --workflow wf-0 --phase success --since 1d", "w0 ".into()),
        ("get (s)", "get w0", "Success".into()),
    ] {
        let line = format!("workflow {line} --store {store}");
        figures.set(name, median(async || berth(stage, &line, &want).await).await?);
    }
    Ok(figures)
}
