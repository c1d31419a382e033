//! What a run came to, queue by queue.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use berth_api::{Key, kueue::ClusterQueue};
use berth_overview::{Amounts, Snapshot, count, span};
use berth_quota::forecast::{Job, JobResult};
use serde::Serialize;

use crate::terminal::{BOLD, FAINT, Page, Text};

/// Of the jobs that never start, unless the output is wide.
const MOST_STUCK: usize = 5;

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) result: Outcome,
    /// With the manifests of `--compare`.
    pub(super) compared: Option<Outcome>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Outcome {
    /// From the first submission to the last end.
    seconds: i64,
    queues: BTreeMap<String, Queue>,
    never_started: Vec<Stuck>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Queue {
    jobs: usize,
    finished: usize,
    /// Of the jobs that finished.
    mean_wait_seconds: i64,
    p95_wait_seconds: i64,
    max_wait_seconds: i64,
    preemptions: usize,
    /// Use over nominal quota, through the whole run. Borrowing can take it above 1.
    utilization: Amounts,
}

#[derive(Serialize)]
struct Stuck {
    name: String,
    reason: String,
}

impl Outcome {
    pub(super) fn of(site: &Snapshot, jobs: &[Job], results: &[JobResult]) -> Self {
        let start = jobs.iter().map(|job| job.workload.metadata.created()).min();
        let length = start
            .zip(results.iter().filter_map(|result| result.ended).max())
            .map(|(start, end)| end.duration_since(start));
        let length = length.unwrap_or_default();
        let mut by_queue = HashMap::<&str, Vec<_>>::new();
        for (job, result) in jobs.iter().zip(results) {
            by_queue.entry(site.cluster_queue_of(&job.workload)).or_default().push(result);
        }
        let queue = |(key, queue): (&Key, &Arc<ClusterQueue>)| {
            let own = by_queue.remove(key.name()).unwrap_or_default();
            let mut waits: Vec<_> = own.iter().filter(|it| it.ended.is_some()).map(|it| it.waited.as_secs()).collect();
            waits.sort_unstable();
            let mut nominal = Amounts::new();
            for quota in queue.spec.resource_groups.iter().flat_map(|it| &it.flavors).flat_map(|it| &it.resources) {
                *nominal.entry(quota.name.clone()).or_default() += quota.nominal_quota.to_f64() * length.as_secs_f64();
            }
            let share = |(resource, whole): (String, f64)| {
                let used = own.iter().flat_map(|result| &result.used).filter(|((_, used), _)| *used == resource);
                let used = used.fold(0.0, |sum, (_, used)| sum + used);
                (resource, (used / whole * 1000.0).round() / 1000.0)
            };
            let queue = Queue {
                jobs: own.len(),
                finished: waits.len(),
                mean_wait_seconds: waits.iter().sum::<i64>() / i64::try_from(waits.len().max(1)).unwrap_or(i64::MAX),
                p95_wait_seconds: waits.get((waits.len() * 95).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0),
                max_wait_seconds: waits.last().copied().unwrap_or(0),
                preemptions: own.iter().map(|result| result.preemptions).sum(),
                utilization: nominal.into_iter().filter(|(_, whole)| *whole > 0.0).map(share).collect(),
            };
            (key.name().to_owned(), queue)
        };
        let stuck = jobs.iter().zip(results).filter(|(_, result)| result.ended.is_none()).map(|(job, result)| Stuck {
            name: job.workload.metadata.key().to_string(),
            reason: result.stuck.as_ref().map_or("It never got its turn".to_owned(), ToString::to_string),
        });
        Self {
            seconds: length.as_secs(),
            queues: site.cluster_queues.iter().map(queue).collect(),
            never_started: stuck.collect(),
        }
    }
}

impl Report {
    pub(super) fn draw(&self, page: &mut Page, wide: bool) {
        let outcomes: Vec<_> = std::iter::once(&self.result).chain(&self.compared).collect();
        let queues = || outcomes.iter().flat_map(|outcome| &outcome.queues);
        let names: BTreeSet<_> = queues().map(|(name, _)| name).collect();
        let resources: BTreeSet<_> = queues().flat_map(|(_, it)| it.utilization.keys()).collect();
        let titles: Vec<_> = resources.iter().map(|resource| format!("{resource} USED")).collect();
        let head = ["QUEUE", "JOBS", "FINISHED", "MEAN WAIT", "P95 WAIT", "MAX WAIT", "PREEMPTIONS"];
        let head: Vec<_> = head.into_iter().chain(titles.iter().map(String::as_str)).collect();
        let row = |name: &&String| {
            let cell = |show: &dyn Fn(&Queue) -> Option<String>| {
                change(outcomes.iter().map(|outcome| outcome.queues.get(*name).and_then(show).unwrap_or("-".into())))
            };
            let counts = [cell(&|it| Some(it.jobs.to_string())), cell(&|it| Some(it.finished.to_string()))];
            let waits: [fn(&Queue) -> i64; 3] =
                [|it| it.mean_wait_seconds, |it| it.p95_wait_seconds, |it| it.max_wait_seconds];
            let waits = waits.map(|wait| cell(&|it| (it.finished > 0).then(|| span(wait(it)))));
            let used = resources
                .iter()
                .map(|resource| cell(&|it| Some(format!("{:.0}%", it.utilization.get(*resource)? * 100.0))));
            let cells = std::iter::once(Text::from(name)).chain(counts).chain(waits);
            cells.chain([cell(&|it| Some(it.preemptions.to_string()))]).chain(used).collect()
        };
        page.table(&head, names.iter().map(row));
        page.gap();
        let lengths = outcomes.iter().map(|outcome| span(outcome.seconds)).collect::<Vec<_>>();
        page.line(match &lengths[..] {
            [before, after] if before != after => {
                format!("The last job ends after {before}, and with the change after {after}.")
            }
            _ => format!("The last job ends after {}.", lengths[0]),
        });
        for (outcome, when) in
            outcomes.iter().zip(["", " with the change"]).filter(|(it, _)| !it.never_started.is_empty())
        {
            let (stuck, most) = (&outcome.never_started, if wide { usize::MAX } else { MOST_STUCK });
            page.gap();
            page.line(format!("{} would never start{when}:", count(stuck.len(), "job")));
            for job in stuck.iter().take(most) {
                page.line(format!("  {}: {}", job.name, job.reason));
            }
            if stuck.len() > most {
                page.line(format!("  -o wide shows {} more.", stuck.len() - most));
            }
        }
    }
}

/// One figure, or two that differ.
fn change(mut figures: impl Iterator<Item = String>) -> Text {
    let first = figures.next().unwrap_or_default();
    match figures.next().filter(|second| *second != first) {
        Some(second) => Text::from(first).then(FAINT, " → ").then(BOLD, second),
        None => first.into(),
    }
}
