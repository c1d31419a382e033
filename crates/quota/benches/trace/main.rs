//! A trace of GPU jobs on 143 nodes of 8 GPUs, 11 to a rack, through the real scheduler.
//!
//! `cargo bench --package berth-quota --bench trace -- FOLDER [placement|backfill|forecast|backlog]...`
//!
//! The folder has `queues.yaml`, and `jobs.csv` with the columns `queue,submit,duration,pods,gpu`. With quota alone the
//! scheduler knows no nodes, and [`Spreading`] binds the pods. Otherwise an admitted job starts at once. No job is movable
//! or has a grace period, and one that is preempted starts from the beginning.

#![expect(clippy::unwrap_used, reason = "the objects that it makes itself are well-formed")]
#![expect(clippy::cast_precision_loss, reason = "the counts are far below 2^52")]

mod estimates;
mod site;
mod spreading;

use std::{error::Error, fs, ops::Range, path::Path, process::ExitCode, time::Instant};

use berth_api::{GoDuration, yaml};
use berth_quota::{
    PodDefaults, Policy,
    forecast::{JobResult, replay, replay_with},
};

use self::{
    estimates::percentile,
    site::{GPUS_ON_A_NODE, NODES, Size, add_nodes, jobs, site, with_limits},
    spreading::Spreading,
};

/// The manager's.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

const PARTS: [&str; 4] = ["placement", "backfill", "forecast", "backlog"];
const DAY: i64 = 86_400;
/// Days 3 to 14, in seconds. The cluster starts empty, and takes the first two to fill.
const MEASURED: Range<i64> = 2 * DAY..14 * DAY;

fn print_row(title: &str, sizes: &[Size], run: impl FnOnce() -> Vec<JobResult>) {
    let started = Instant::now();
    let results = run();
    let mut busy = 0;
    for (size, result) in sizes.iter().zip(&results) {
        for run in &result.runs {
            let seconds = run.end.as_second().min(MEASURED.end) - run.start.as_second().max(MEASURED.start);
            busy += seconds.max(0) * i64::from(size.gpus());
        }
    }
    let busy = 100.0 * busy as f64 / (f64::from(NODES * GPUS_ON_A_NODE) * (MEASURED.end - MEASURED.start) as f64);
    let hours = |least_gpus: u32| -> Vec<_> {
        let ended = sizes.iter().zip(&results).filter(|(size, it)| size.gpus() >= least_gpus && it.ended.is_some());
        ended.map(|(_, result)| result.waited.as_secs_f64() / 3600.0).collect()
    };
    let [all, large] = [0, GPUS_ON_A_NODE].map(hours).map(|hours| hours.iter().sum::<f64>() / hours.len() as f64);
    let tail = percentile(hours(GPUS_ON_A_NODE), 95);
    let longest = hours(0).into_iter().fold(0.0, f64::max);
    let stuck = results.iter().filter(|result| result.ended.is_none()).count();
    let took = started.elapsed().as_secs_f64();
    println!(
        "| {title} | {busy:.1}% | {all:.2} h | {large:.2} h | {tail:.1} h | {longest:.1} h | {stuck} | {took:.1} s |"
    );
}

fn run(folder: &Path, parts: &[String]) -> Result<(), Box<dyn Error>> {
    if let Some(unknown) = parts.iter().find(|part| !PARTS.contains(&part.as_str())) {
        return Err(format!("{unknown:?} is none of {PARTS:?}").into());
    }
    let is_chosen = |part: &str| parts.is_empty() || parts.iter().any(|chosen| chosen == part);
    let read =
        |name| fs::read_to_string(folder.join(name)).map_err(|it| format!("{}: {it}", folder.join(name).display()));
    let (manifests, (jobs, sizes)) = (yaml::documents(&read("queues.yaml")?)?, jobs(&read("jobs.csv")?)?);
    let mut never_keeping = Policy::default();
    never_keeping.placement.keep_nodes_after = GoDuration::from_secs(1000 * DAY);
    let blind = site(Policy::default(), &manifests)?;
    let (mut placing, mut packing) = (blind.clone(), site(never_keeping, &manifests)?);
    add_nodes(&mut placing);
    add_nodes(&mut packing);
    let defaults = &|_: &str, _: &_| PodDefaults::default();

    println!("{} jobs on {NODES} nodes of {GPUS_ON_A_NODE} GPUs\n", jobs.len());
    println!(
        "| | GPUs busy, days 3 to 14 | Mean wait | Of 8 GPUs or more | Their 95th percentile | Longest wait | Never ran | Took |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    if is_chosen("placement") {
        print_row("Quota alone", &sizes, || replay_with(blind, &jobs, defaults, &mut Spreading::new(&sizes)));
        print_row("Packing alone", &sizes, || replay(packing, &jobs, defaults));
        print_row("Placement", &sizes, || replay(placing.clone(), &jobs, defaults));
    }
    for times in [1, 3].into_iter().filter(|_| is_chosen("backfill")) {
        let title = format!("Limits of {times} times the run time");
        print_row(&title, &sizes, || replay(placing.clone(), &with_limits(&jobs, times), defaults));
    }
    println!();
    if is_chosen("forecast") {
        estimates::print_errors(placing.clone(), &with_limits(&jobs, 1));
    }
    if is_chosen("backlog") {
        estimates::print_time(placing, &with_limits(&jobs, 1));
    }
    Ok(())
}

fn main() -> ExitCode {
    // Cargo adds `--bench`.
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let Some(folder) = arguments.first() else {
        eprintln!("trace: skipped; give it the folder of a trace, as an absolute path");
        return ExitCode::SUCCESS;
    };
    if let Err(error) = run(Path::new(folder), &arguments[1..]) {
        eprintln!("trace: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
