//! What forecasts cost those who ask, and those who do not.

use std::{convert::Infallible, time::Duration};

use anyhow::{Result, ensure};
use berth_e2e::berth_binary;
use serde_json::{Value, json};
use tokio::{
    process::Command,
    time::{Instant, sleep},
};

use super::{
    backlog::{BACKLOG, submit},
    objects::{self, KUEUE},
    report::{Figures, real},
    runner,
    stage::Stage,
};

const WAITING: usize = 10_000;
const RUNNING: usize = 100;
/// Of each command. The report gives the median.
const REPEATS: usize = 5;

/// Makes two queues. The second is full, and has a long line of Workloads with limits of one to five hours.
async fn fill(stage: &Stage<'_>) -> Result<()> {
    stage.make_queues(2, |queue| objects::quota(&stage.name, queue * RUNNING)).await?;
    let workload = |i: usize| {
        let requests = json!({"cpu": 1 + i % 4, "memory": "1Gi"});
        let mut workload = objects::workload(&stage.name, &format!("w-{i}"), &stage.queue(1), 0, &requests);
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

pub(super) async fn slowdown(stage: &Stage<'_>) -> Result<Figures> {
    fill(stage).await?;
    let uid = stage.client.get(&stage.workloads(), &last(stage)).await?["metadata"]["uid"].take();
    let question =
        objects::object("berth.dev/v1alpha1", "Forecast", &stage.name, "bench", &json!({"workloads": [uid]}));
    let batch = async |name: &str, question: Option<&Value>| {
        let count = stage.size(BACKLOG);
        stage.set_quota(0, 0).await?;
        submit(stage, name, 1, &objects::small()).await?;
        let watch = stage.client.watch(&stage.workloads()).await?;
        let run = async |_| {
            stage.set_quota(0, 200).await?;
            tokio::select! {
                lives = runner::run(stage, watch, count, |_| Duration::ZERO) => lives.map(|_| Figures::default()),
                Err(error) = keep_asking(stage, question) => Err(error),
            }
        };
        stage.measure(run).await
    };
    // Finished Workloads pile up, so the order must favour neither.
    let (mut alone, mut asked) = (Vec::new(), Vec::new());
    for (i, is_asked) in [false, true, true, false].into_iter().enumerate() {
        let figures = batch(&format!("batch-{i}"), is_asked.then_some(&question)).await?;
        if is_asked { &mut asked } else { &mut alone }.push(figures);
    }
    let mut figures = Figures::default();
    let mean = |runs: &[Figures], name| runs.iter().map(|run| run.get(name)).sum::<f64>() / real(runs.len());
    for (name, unit) in [("time (s)", "time"), ("manager CPU (s)", "manager CPU")] {
        figures.set(&format!("{unit} alone (s)"), mean(&alone, name));
        figures.set(&format!("{unit} while asked (s)"), mean(&asked, name));
    }
    figures.set("slowdown (%)", 100.0 * (mean(&asked, "time (s)") / mean(&alone, "time (s)") - 1.0));
    Ok(figures)
}

/// Twice a second, if there is a question.
async fn keep_asking(stage: &Stage<'_>, question: Option<&Value>) -> Result<Infallible> {
    loop {
        if let Some(question) = question {
            let estimates = stage.client.dry_run(question).await?["status"]["estimates"].take();
            ensure!(estimates.to_string().contains("expectedStart"), "the forecast gave {estimates}");
        }
        sleep(Duration::from_millis(500)).await;
    }
}
