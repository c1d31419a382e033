//! A report as text. A figure that `--compare` changes is shown as `before → after`.

use std::collections::BTreeSet;

use berth_api::kueue::Capacity;
use berth_overview::{count, figure, span};

use super::report::{Accelerator, Outcome, Report, Waits};
use crate::terminal::{BOLD, FAINT, Page, Text};

/// Of the jobs that never start, unless the output is wide.
const MOST_STUCK: usize = 5;

type Column = (&'static str, fn(&Waits) -> Option<String>);

const WAITS: [Column; 6] = [
    ("JOBS", |it| Some(it.jobs.to_string())),
    ("FINISHED", |it| Some(it.finished.to_string())),
    ("MEAN WAIT", |it| (it.finished > 0).then(|| span(it.mean_wait_seconds))),
    ("P95 WAIT", |it| (it.finished > 0).then(|| span(it.p95_wait_seconds))),
    ("MAX WAIT", |it| (it.finished > 0).then(|| span(it.max_wait_seconds))),
    ("PREEMPTIONS", |it| Some(it.preemptions.to_string())),
];

/// The title of a column that is shown only if it counts something, and its count.
type Rare = (Column, fn(&Waits) -> usize);

const RARE: [Rare; 3] = [
    (("MOVES", |it| Some(it.moves.to_string())), |it| it.moves),
    (("TIMED OUT", |it| Some(it.timed_out.to_string())), |it| it.timed_out),
    (("RESERVATION EVICTIONS", |it| Some(it.reservation_evictions.to_string())), |it| it.reservation_evictions),
];

pub(super) fn report(page: &mut Page, report: &Report, wide: bool) {
    let outcomes: Vec<_> = std::iter::once(&report.result).chain(&report.compared).collect();
    let sizes_of_all = || outcomes.iter().flat_map(|outcome| &outcome.sizes);
    let rare = RARE.into_iter().filter(|(_, count)| sizes_of_all().any(|size| count(&size.waits) > 0));
    let columns: Vec<_> = WAITS.into_iter().chain(rare.map(|(column, _)| column)).collect();
    queues(page, &outcomes, &columns, wide);
    page.gap();
    users(page, &outcomes, &columns);
    page.gap();
    sizes(page, &outcomes, &columns);
    page.gap();
    accelerators(page, &outcomes);
    page.gap();
    let lengths = outcomes.iter().map(|outcome| span(outcome.seconds)).collect::<Vec<_>>();
    page.line(match &lengths[..] {
        [before, after] if before != after => {
            format!("The last job ends after {before}, and with the change after {after}.")
        }
        _ => format!("The last job ends after {}.", lengths[0]),
    });
    for (outcome, when) in outcomes.iter().zip(["", " with the change"]).filter(|(it, _)| !it.never_started.is_empty())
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

fn queues(page: &mut Page, outcomes: &[&Outcome], columns: &[Column], wide: bool) {
    let accelerators: BTreeSet<_> = outcomes.iter().flat_map(|it| &it.accelerators).map(|it| &it.resource).collect();
    let queues = || outcomes.iter().flat_map(|outcome| &outcome.queues);
    let quotas: BTreeSet<_> = queues()
        .flat_map(|(_, queue)| &queue.utilization_by_flavor)
        .flat_map(|(flavor, shares)| shares.keys().map(move |resource| (resource, flavor)))
        .filter(|(resource, _)| wide || accelerators.is_empty() || accelerators.contains(resource))
        .collect();
    let title = |(resource, flavor): &(&String, &String)| match quotas.iter().filter(|it| it.0 == *resource).count() {
        1 => format!("{resource} USED"),
        _ => format!("{flavor} {resource} USED"),
    };
    let titles: Vec<_> = quotas.iter().map(title).collect();
    let head = ["QUEUE"].into_iter().chain(columns.iter().map(|(title, _)| *title));
    let row = |name: &String| {
        let waits = columns.iter().map(|(_, show)| change(outcomes, |it| show(&it.queues.get(name)?.waits)));
        let used = quotas.iter().map(|&(resource, flavor)| {
            change(outcomes, |it| {
                it.queues.get(name)?.utilization_by_flavor.get(flavor)?.get(resource).copied().map(percent)
            })
        });
        [Text::from(name)].into_iter().chain(waits).chain(used).collect()
    };
    let names: BTreeSet<_> = queues().map(|(name, _)| name).collect();
    page.table(&head.chain(titles.iter().map(String::as_str)).collect::<Vec<_>>(), names.into_iter().map(row));
}

/// Both runs have the same jobs, and so the same users.
fn users(page: &mut Page, outcomes: &[&Outcome], columns: &[Column]) {
    let users = outcomes.iter().flat_map(|outcome| outcome.users.values());
    let resources: BTreeSet<_> = users.flat_map(|user| user.resource_hours.keys()).collect();
    let titles: Vec<_> = resources.iter().map(|resource| format!("{resource} HOURS")).collect();
    let head = ["USER"].into_iter().chain(columns.iter().map(|(title, _)| *title));
    let row = |name: &String| {
        let waits = columns.iter().map(|(_, show)| change(outcomes, |it| show(&it.users.get(name)?.waits)));
        let hours = resources.iter().map(|&resource| {
            change(outcomes, |it| Some(figure(resource, *it.users.get(name)?.resource_hours.get(resource)?)))
        });
        [Text::from(name)].into_iter().chain(waits).chain(hours).collect()
    };
    if !outcomes[0].users.is_empty() {
        page.table(
            &head.chain(titles.iter().map(String::as_str)).collect::<Vec<_>>(),
            outcomes[0].users.keys().map(row),
        );
    }
}

/// Both runs have the same jobs, and so the same sizes.
fn sizes(page: &mut Page, outcomes: &[&Outcome], columns: &[Column]) {
    if outcomes[0].sizes.iter().all(|size| size.most_accelerators == 0) {
        return;
    }
    let head: Vec<_> = ["ACCELERATORS"].into_iter().chain(columns.iter().map(|(title, _)| *title)).collect();
    let rows = outcomes[0].sizes.iter().enumerate().map(|(i, size)| {
        let range = match (size.fewest_accelerators, size.most_accelerators) {
            (fewest, most) if fewest == most => most.to_string(),
            (fewest, most) => format!("{fewest}-{most}"),
        };
        let waits = columns.iter().map(|(_, show)| change(outcomes, |it| show(&it.sizes.get(i)?.waits)));
        [Text::from(range)].into_iter().chain(waits).collect()
    });
    page.table(&head, rows);
}

fn accelerators(page: &mut Page, outcomes: &[&Outcome]) {
    let all = outcomes.iter().flat_map(|outcome| &outcome.accelerators);
    let names: BTreeSet<_> = all.map(|it| (&it.flavor, &it.resource)).collect();
    let columns: [fn(&Accelerator) -> String; 3] = [
        |it| match it.capacity {
            Capacity::Fixed => count(it.nodes, "node"),
            Capacity::Autoscaled => "quota alone".to_owned(),
        },
        |it| figure(&it.resource, it.total),
        |it| percent(it.busy),
    ];
    let row = |&(flavor, resource): &(&String, &String)| {
        let is_it = |it: &&Accelerator| (&it.flavor, &it.resource) == (flavor, resource);
        let cells = columns.map(|show| change(outcomes, |it| it.accelerators.iter().find(is_it).map(show)));
        [flavor, resource].map(Text::from).into_iter().chain(cells).collect()
    };
    if !names.is_empty() {
        page.table(&["FLAVOR", "RESOURCE", "LIMITED BY", "TOTAL", "BUSY"], names.iter().map(row));
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// One figure, or two that differ.
fn change(outcomes: &[&Outcome], show: impl Fn(&Outcome) -> Option<String>) -> Text {
    let mut figures = outcomes.iter().map(|outcome| show(outcome).unwrap_or("-".into()));
    let first = figures.next().unwrap_or_default();
    match figures.next().filter(|second| *second != first) {
        Some(second) => Text::from(first).then(FAINT, " → ").then(BOLD, second),
        None => first.into(),
    }
}
