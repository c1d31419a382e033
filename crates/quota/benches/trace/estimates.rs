//! How good forecasts are, and how long they take.

use std::{
    collections::{HashMap, VecDeque},
    time::Instant,
};

use berth_quota::{
    PodDefaults, Scheduler,
    forecast::{Binder, Job, replay_with},
};
use jiff::{SignedDuration, Timestamp};

/// The guess is the mean wait of so many of its queue's jobs that started last.
const RECENT: usize = 100;
/// One job in this many gets a forecast, since each replays the whole backlog.
const SAMPLE: usize = 20;
const BACKLOG: usize = 10_000;

/// Lets every admitted job start, and forecasts and guesses the wait of each that arrives.
struct Asking<'a> {
    jobs: &'a [Job],
    admitted: Vec<usize>,
    started: Vec<usize>,
    has_started: Vec<bool>,
    recent: HashMap<&'a str, VecDeque<f64>>,
    /// By job, in hours.
    forecast: Vec<f64>,
    guess: Vec<f64>,
}

pub(crate) fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() * percent / 100).copied().unwrap_or(f64::NAN)
}

fn hours(time: SignedDuration) -> f64 {
    time.as_secs_f64() / 3600.0
}

impl Binder for Asking<'_> {
    fn admitted(&mut self, job: usize) {
        self.admitted.push(job);
    }

    fn stopped(&mut self, _: usize) {}

    fn bind(&mut self) -> Vec<usize> {
        self.started.extend(&self.admitted);
        std::mem::take(&mut self.admitted)
    }

    fn arrived(&mut self, arrivals: &[usize], scheduler: &Scheduler, now: Timestamp) {
        let workload = |i: usize| &self.jobs[i].workload;
        for &i in arrivals {
            let waits = self.recent.entry(&workload(i).spec.queue_name).or_default();
            self.guess[i] = waits.iter().sum::<f64>() / waits.len().max(1) as f64;
        }
        for i in self.started.drain(..) {
            let waits = self.recent.entry(&workload(i).spec.queue_name).or_default();
            waits.push_front(hours(now.duration_since(workload(i).metadata.created())));
            waits.truncate(RECENT);
            self.has_started[i] = true;
        }
        if arrivals.iter().any(|&i| i.is_multiple_of(SAMPLE) && !self.has_started[i]) {
            let estimates = scheduler.forecaster().run(now, &|_| None, &|| true);
            for &i in arrivals {
                let start = estimates[workload(i).metadata.uid.as_str()].1.expected_start;
                self.forecast[i] = start.map_or(0.0, |start| hours(start.duration_since(now)));
            }
        }
    }
}

pub(crate) fn print_errors(scheduler: Scheduler, jobs: &[Job]) {
    let (admitted, started, recent) = Default::default();
    let (has_started, forecast, guess) = (vec![false; jobs.len()], vec![0.0; jobs.len()], vec![0.0; jobs.len()]);
    let mut asking = Asking { jobs, admitted, started, has_started, recent, forecast, guess };
    let results = replay_with(scheduler, jobs, &|_, _| PodDefaults::default(), &mut asking);

    println!(
        "| Jobs | Median wait | Median error of the forecast | Of the queue's recent mean wait |\n|---|---|---|---|"
    );
    for (title, only_waiters) in [("All", false), ("Those that waited", true)] {
        let counted =
            || results.iter().enumerate().step_by(SAMPLE).filter(|(_, it)| !only_waiters || it.waited.is_positive());
        let errors = |of: &[f64]| percentile(counted().map(|(i, it)| (of[i] - hours(it.waited)).abs()).collect(), 50);
        let (wait, count) = (percentile(counted().map(|(_, it)| hours(it.waited)).collect(), 50), counted().count());
        let (forecast, guess) = (errors(&asking.forecast), errors(&asking.guess));
        println!("| {title}: {count} | {wait:.2} h | {forecast:.2} h | {guess:.2} h |");
    }
}

/// The first jobs of the trace are all there at once, until so many wait.
pub(crate) fn print_time(mut scheduler: Scheduler, jobs: &[Job]) {
    let now = jobs.iter().take(2 * BACKLOG).map(|job| job.workload.metadata.created()).max().unwrap_or_default();
    let (mut submitted, mut admitted) = (0, 0);
    while submitted - admitted < BACKLOG && submitted < jobs.len() {
        for Job { workload, .. } in jobs.iter().skip(submitted).take(BACKLOG + admitted - submitted) {
            scheduler.set_workload(&workload.metadata.key(), Some(workload), &|_| PodDefaults::default());
            submitted += 1;
        }
        admitted += scheduler.schedule(now, &|| true).admitted;
    }
    let measure = |_| {
        let (began, forecaster) = (Instant::now(), scheduler.forecaster());
        let copied = began.elapsed().as_secs_f64();
        let estimates = forecaster.run(now, &|_| None, &|| true);
        assert!(estimates.values().all(|(_, estimate)| estimate.expected_start.is_some()));
        (copied, began.elapsed().as_secs_f64())
    };
    let (copy, all): (Vec<_>, Vec<_>) = (0..3).map(measure).unzip();
    let (copy, all, waiting) = (percentile(copy, 50) * 1000.0, percentile(all, 50), submitted - admitted);
    println!("A forecast for {waiting} waiting jobs takes {all:.2} s, {copy:.1} ms of it on the scheduler's thread.");
}
