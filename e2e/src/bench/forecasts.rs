//! What forecasts cost those who ask, and those who do not.

use std::{convert::Infallible, time::Duration};

use anyhow::{Result, ensure};
use berth_e2e::berth_binary;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::{
    process::Command,
    time::{Instant, sleep},
};

use super::{
    client::{IN_FLIGHT, Watch},
    objects::{self, KUEUE},
    report::Figures,
    stage::Stage,
};

const WAITING: usize = 10_000;
const RUNNING: usize = 100;
/// Of each command. The report gives the median.
const REPEATS: usize = 5;
const AT_REST: Duration = Duration::from_secs(45);
const TURN: Duration = Duration::from_secs(3);
const TURNS: usize = 8;
/// Workloads that are admitted together.
const ROUND: usize = 10;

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

/// The API server's garbage collector moves the rate of admissions by far more than forecasts do, so the CPU that they
/// take from admission is measured while nothing else runs. The median round shows only what answering costs, since
/// few rounds meet a forecast.
pub(super) async fn slowdown(stage: &Stage<'_>) -> Result<Figures> {
    fill(stage).await?;
    stage.set_quota(0, ROUND).await?;
    let uid = stage.client.get(&stage.workloads(), &last(stage)).await?["metadata"]["uid"].take();
    let question =
        objects::object("berth.dev/v1alpha1", "Forecast", &stage.name, "bench", &json!({"workloads": [uid]}));

    let (before, began) = (stage.reading().await?, Instant::now());
    tokio::select! {
        () = sleep(AT_REST) => {}
        Err(error) = keep_asking(stage, Some(&question)) => return Err(error),
    }
    let seconds = began.elapsed().as_secs_f64();
    let share = 100.0 * (stage.reading().await?.manager_cpu - before.manager_cpu) / seconds;

    let mut watch = stage.client.watch(&stage.workloads()).await?;
    let (mut alone, mut asked) = (Vec::new(), Vec::new());
    for (turn, is_asked) in [true, false, false, true].into_iter().cycle().take(TURNS).enumerate() {
        let rounds = tokio::select! {
            rounds = admit_for_a_turn(stage, &mut watch, turn) => rounds?,
            Err(error) = keep_asking(stage, is_asked.then_some(&question)) => return Err(error),
        };
        if is_asked { &mut asked } else { &mut alone }.extend(rounds);
    }

    let mut figures = Figures::default();
    figures.set("manager CPU while only asked (% of one core)", share);
    figures.set_percentiles("round alone", alone);
    figures.set_percentiles("round while asked", asked);
    let ratio = figures.get("round while asked, p50 (ms)") / figures.get("round alone, p50 (ms)");
    figures.set("slowdown of the median round (%)", 100.0 * (ratio - 1.0));
    Ok(figures)
}

/// How long each round took to be created and admitted. It is then deleted, so that no Workloads pile up.
async fn admit_for_a_turn(stage: &Stage<'_>, watch: &mut Watch, turn: usize) -> Result<Vec<Duration>> {
    let (end, workloads, mut rounds) = (Instant::now() + TURN, stage.workloads(), Vec::new());
    while Instant::now() < end {
        let (prefix, began) = (format!("round-{turn}-{}-", rounds.len()), Instant::now());
        let workload =
            |i| objects::workload(&stage.name, &format!("{prefix}{i}"), &stage.queue(0), 0, &objects::small());
        stage.client.create_all((0..ROUND).map(workload)).await?;
        let admitted = watch.until(ROUND, |it| it.metadata.name.starts_with(&prefix) && it.is("Admitted")).await?;
        rounds.push(began.elapsed());
        let delete = async |name: String| stage.client.delete(&workloads, &name).await;
        stream::iter(admitted.into_keys()).map(Ok).try_for_each_concurrent(IN_FLIGHT, delete).await?;
    }
    Ok(rounds)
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
