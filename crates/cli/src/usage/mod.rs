//! `berth usage`.

mod sheet;

use std::io::{self, Write};

use anyhow::ensure;
use berth_api::usage::{DAY, start_of_day};
use berth_overview::{
    figure, safe, span,
    usage::{By, Report, Row, Summary},
};
use clap::{Args, ValueEnum};
use jiff::Timestamp;

use crate::{
    output::{Format, cell},
    scope::ScopeFlags,
    terminal::Page,
    when::When,
};

const DEFAULT_DAYS: i64 = 30;

#[derive(Args)]
pub struct Options {
    /// What each row is.
    #[arg(long, value_name = "WHAT", default_value = "queue")]
    by: Grouping,
    /// A month, a day, a time or how long ago: 2027-01, 2027-01-31, 2027-01-31T08:00:00Z, 12h or 7d. Otherwise the
    /// midnight in UTC 30 days before the end.
    #[arg(long, value_name = "T", value_parser = When::parse)]
    since: Option<When>,
    /// The end, in the same forms. A month or a day means its start. Otherwise now.
    #[arg(long, value_name = "T", value_parser = When::parse)]
    until: Option<When>,
    #[arg(long = "output", short = 'o', value_name = "FORMAT", default_value = "text")]
    format: UsageFormat,
    #[command(flatten)]
    flags: ScopeFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Grouping {
    Queue,
    Namespace,
    User,
    Job,
    Flavor,
}

#[derive(Clone, Copy, ValueEnum)]
enum UsageFormat {
    Text,
    Csv,
    Json,
    Yaml,
}

pub async fn run(Options { by, since, until, format, flags }: Options) -> anyhow::Result<()> {
    let now = Timestamp::now();
    let until = until.map_or(now, |until| until.time(now));
    let since = match since {
        Some(since) => since.time(now),
        None => Timestamp::from_second(start_of_day(until.as_second()) - DEFAULT_DAYS * DAY)?,
    };
    ensure!(since < until, "--since ({since:.0}) must be before --until ({until:.0})");
    let by = match by {
        Grouping::Queue => By::Queue,
        Grouping::Namespace => By::Namespace,
        Grouping::User => By::User,
        Grouping::Job => By::Job,
        Grouping::Flavor => By::Flavor,
    };

    let (reader, scope) = flags.connect().await?;
    let namespace = Some(scope.namespace.as_str()).filter(|_| !scope.all_namespaces);
    let mut summary = Summary::new(by, since..until, now);
    for problem in reader.usage(namespace, |records| summary.add(records)).await? {
        eprintln!("berth: warning: {}, so it is left out", safe(&problem));
    }
    let report = summary.report();
    if report.is_rounded {
        eprintln!(
            "berth: warning: only totals by day are kept from that far back, so a day counts whole or not at all"
        );
    }
    let format = match format {
        UsageFormat::Csv => return Ok(io::stdout().write_all(&sheet::encode(&report)?)?),
        UsageFormat::Text => Format::Text,
        UsageFormat::Json => Format::Json,
        UsageFormat::Yaml => Format::Yaml,
    };
    format.print(&report, |page| draw(page, &report, &scope.describe(), scope.all_namespaces))
}

fn draw(page: &mut Page, Report { by, since, until, rows, resources, .. }: &Report, place: &str, is_all: bool) {
    if rows.is_empty() {
        return page.line(format!("Nothing is on record in {place} from {since} to {until}."));
    }
    let place = if is_all { "all namespaces" } else { place };
    page.line(format!("Resource-hours in {place}, from {since} to {until}."));
    page.gap();
    let (before, after): (&[&str], &[&str]) = match by {
        By::Job => {
            (&["NAMESPACE", "JOB", "USER", "QUEUE"][usize::from(!is_all)..], &["EVICTIONS", "WAITED", "OUTCOME"])
        }
        _ => (&[], &["WORKLOADS", "FAILED", "EVICTIONS", "MEAN-WAIT"]),
    };
    let name = (*by != By::Job).then(|| format!("{by:?}").to_uppercase());
    let amounts: Vec<_> = resources.iter().map(|resource| resource.to_uppercase()).collect();
    let head = name.as_deref().into_iter().chain(before.iter().copied()).chain(amounts.iter().map(String::as_str));
    let cells = |Row { name, job, resource_hours, counts, .. }: &Row| {
        let hours = resources.iter().map(|it| resource_hours.get(it).map_or(String::new(), |sum| figure(it, *sum)));
        let (before, after) = if let Some(job) = job {
            let outcome = job.outcome.map_or(String::new(), |outcome| format!("{outcome:?}"));
            let names = [&job.namespace, name, &job.user, &job.queue].into_iter().skip(usize::from(!is_all));
            (names.cloned().collect(), vec![counts.evictions.to_string(), span(counts.waited_seconds), outcome])
        } else {
            let mean = counts.waited_seconds.checked_div(counts.admissions.cast_signed()).map_or(String::new(), span);
            let whole = [counts.workloads, counts.failed, counts.evictions].map(|count| count.to_string());
            (vec![name.clone()], whole.into_iter().chain([mean]).collect())
        };
        before.into_iter().chain(hours).chain(after).map(cell).collect()
    };
    page.table(&head.chain(after.iter().copied()).collect::<Vec<_>>(), rows.iter().map(cells));
}
