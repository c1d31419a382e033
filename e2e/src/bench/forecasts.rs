//! What forecasts cost those who ask, and those who do not.

use std::time::Duration;

use anyhow::{Result, ensure};
use berth_e2e::berth_binary;
use serde_json::json;
use tokio::{
    process::Command,
    time::{Instant, sleep},
};

use super::{
    objects::{self, KUEUE},
    report::Figures,
    stage::Stage,
};

const WAITING: usize = 10_000;
const RUNNING: usize = 100;
/// Of each command. The report gives the median.
const REPEATS: usize = 3;
const ASKING: Duration = Duration::from_mins(1);

/// Makes a queue that is full, and has a long line of Workloads with limits of one to five hours.
async fn fill(stage: &Stage<'_>) -> Result<()> {
    stage.make_queues(1, |_| objects::quota(&stage.name, RUNNING)).await?;
    let workload = |i: usize| {
        let requests = json!({"cpu": 1 + i % 4, "memory": "1Gi"});
        let mut workload = objects::workload(&stage.name, &format!("w-{i}"), &stage.queue(0), 0, &requests);
        workload["spec"]["maximumExecutionTimeSeconds"] = (3600 + i * 7919 % 14_400).into();
        workload
    };
    stage.client.create_all((0..RUNNING + stage.size(WAITING)).map(workload)).await?;
    stage.settle().await
}

fn last(stage: &Stage<'_>) -> String {
    format!("w-{}", RUNNING + stage.size(WAITING) - 1)
}

/// How long `berth` takes. What it prints must contain `want`.
pub(super) async fn berth(stage: &Stage<'_>, line: &str, want: &str) -> Result<f64> {
    let (mut command, began) = (Command::new(berth_binary()?), Instant::now());
    command.args(line.split(' ')).args(["-n", &stage.name]).env("KUBECONFIG", &stage.kubeconfig);
    let output = command.output().await?;
    let (seconds, text) = (began.elapsed().as_secs_f64(), String::from_utf8_lossy(&output.stdout));
    ensure!(text.contains(want), "berth {line} did not say {want:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(seconds)
}

pub(super) async fn median(time: impl AsyncFn() -> Result<f64>) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..REPEATS {
        times.push(time().await?);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[REPEATS / 2])
}

pub(super) async fn commands(stage: &Stage<'_>) -> Result<Figures> {
    fill(stage).await?;
    let (why, expected) = (format!("why workload/{}", last(stage)), "It is expected to start");
    let mut figures = Figures::default();
    figures.set("why, with the first forecast (s)", berth(stage, &why, expected).await?);
    figures.set("why (s)", median(async || berth(stage, &why, expected).await).await?);
    let bare = async || {
        let began = Instant::now();
        stage.client.text(&format!("/apis/{KUEUE}/workloads")).await?;
        Ok(began.elapsed().as_secs_f64())
    };
    figures.set("bare list (s)", median(bare).await?);
    figures.set("list (s)", median(async || berth(stage, "list", "limits").await).await?);
    figures.set("list / bare list", figures.get("list (s)") / figures.get("bare list (s)"));
    figures.set("why -o wide (s)", median(async || berth(stage, &format!("{why} -o wide"), expected).await).await?);
    Ok(figures)
}

/// The CPU that forecasts can take from admission. It is measured while nothing else runs, since the API server's garbage
/// collector moves the rate of admissions by far more than they do.
pub(super) async fn slowdown(stage: &Stage<'_>) -> Result<Figures> {
    fill(stage).await?;
    let uid = stage.client.get(&stage.workloads(), &last(stage)).await?["metadata"]["uid"].take();
    let question =
        objects::object("berth.dev/v1alpha1", "Forecast", &stage.name, "bench", &json!({"workloads": [uid]}));

    let (before, began) = (stage.reading().await?, Instant::now());
    while began.elapsed() < ASKING {
        let estimates = stage.client.dry_run(&question).await?["status"]["estimates"].take();
        ensure!(estimates.to_string().contains("expectedStart"), "the forecast gave {estimates}");
        sleep(Duration::from_millis(500)).await;
    }
    let seconds = began.elapsed().as_secs_f64();
    let mut figures = Figures::default();
    let share = 100.0 * (stage.reading().await?.manager_cpu - before.manager_cpu) / seconds;
    figures.set("manager CPU (% of one core)", share);
    Ok(figures)
}
