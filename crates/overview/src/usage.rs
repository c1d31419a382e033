//! Sums the records of usage over a window of time.

use std::{collections::BTreeMap, ops::Range};

use berth_api::usage::{Counts, DAY, Entry, Outcome, Records, Total};
use jiff::Timestamp;
use serde::Serialize;

use crate::{views::Amounts, words::is_bytes, work::short_kind};

/// With `By::Job`, the row of a namespace's jobs that are no longer kept one by one.
const OLDER_JOBS: &str = "(older jobs)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum By {
    Queue,
    Namespace,
    User,
    Job,
    Flavor,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub by: By,
    pub since: Timestamp,
    pub until: Timestamp,
    /// The window begins or ends within a day of which only totals are kept. Such a day counts if it begins within it.
    pub is_rounded: bool,
    /// Largest first, by the first of `resources`.
    pub rows: Vec<Row>,
    /// Devices, then CPU, then bytes.
    #[serde(skip)]
    pub resources: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    /// Empty where it is not known.
    pub name: String,
    #[serde(flatten)]
    pub job: Option<JobFacts>,
    pub resource_hours: Amounts,
    /// The same by day, except for single jobs.
    #[serde(skip)]
    pub days: BTreeMap<Timestamp, Amounts>,
    #[serde(flatten)]
    pub counts: Counts,
}

/// A job may have several Workloads. It ends as the last of them does.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobFacts {
    pub namespace: String,
    pub user: String,
    pub queue: String,
    pub created: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub outcome: Option<Outcome>,
}

/// Orders the Workloads of one job so that the last says how the job ended.
pub(crate) fn end_order(ended: Option<i64>, outcome: Option<Outcome>) -> (i64, bool, bool) {
    (ended.unwrap_or(i64::MAX), outcome != Some(Outcome::Deleted), outcome != Some(Outcome::Unknown))
}

pub(crate) fn time(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or_default()
}

impl JobFacts {
    fn of(entry: &Entry) -> Self {
        Self {
            namespace: entry.namespace.clone(),
            user: entry.user.clone(),
            queue: entry.queue.clone(),
            created: Some(time(entry.created)),
            ended: entry.ended.map(time),
            outcome: entry.ended.and(entry.outcome),
        }
    }

    fn merge(self, other: Self) -> Self {
        let created = self.created.min(other.created);
        let order = |it: &Self| end_order(it.ended.map(Timestamp::as_second), it.outcome);
        Self { created, ..std::cmp::max_by_key(self, other, order) }
    }
}

pub struct Summary {
    by: By,
    window: Range<i64>,
    now: i64,
    is_rounded: bool,
    /// A job's by its UID.
    rows: BTreeMap<String, Row>,
}

impl Summary {
    pub fn new(by: By, window: Range<Timestamp>, now: Timestamp) -> Self {
        // Records have whole seconds, and the one that is under way counts.
        let end = window.end.as_second() + i64::from(window.end.subsec_nanosecond() > 0);
        let window = window.start.as_second()..end;
        Self { by, window, now: now.as_second(), is_rounded: false, rows: BTreeMap::new() }
    }

    pub fn add(&mut self, records: &Records) {
        for entry in &records.entries {
            for total in entry.totals(&self.window, self.now) {
                self.add_total(&total, Some(entry));
            }
        }
        for total in &records.totals {
            let cuts = |time: i64| total.day < time && time < total.day + DAY;
            self.is_rounded |= cuts(self.window.start) || cuts(self.window.end);
            if self.window.contains(&total.day) {
                self.add_total(total, None);
            }
        }
    }

    fn add_total(&mut self, total: &Total, entry: Option<&Entry>) {
        let key = match (self.by, entry) {
            (By::Queue, _) => &total.queue,
            (By::Namespace, _) | (By::Job, None) => &total.namespace,
            (By::User, _) => &total.user,
            (By::Flavor, _) => &total.flavor,
            (By::Job, Some(entry)) => &entry.job_uid,
        };
        let row = self.rows.entry(key.clone()).or_insert_with(|| Row { name: key.clone(), ..Row::default() });
        if self.by == By::Job {
            let (name, facts) = match entry {
                Some(entry) => (format!("{}/{}", short_kind(&entry.kind), entry.name), JobFacts::of(entry)),
                None => (OLDER_JOBS.to_owned(), JobFacts { namespace: key.clone(), ..JobFacts::default() }),
            };
            (row.name, row.job) = (name, row.job.take().into_iter().chain([facts]).reduce(JobFacts::merge));
        }
        row.counts += total.counts;
        for (resource, seconds) in &total.unit_seconds {
            let day = (self.by != By::Job).then(|| row.days.entry(time(total.day)).or_default());
            for hours in day.into_iter().chain([&mut row.resource_hours]) {
                *hours.entry(resource.clone()).or_default() += seconds / 3600.0;
            }
        }
    }

    pub fn report(self) -> Report {
        let mut rows: Vec<_> = self.rows.into_values().collect();
        let resources = rows.iter().flat_map(|row| row.resource_hours.keys());
        let ranked = resources.map(|name| (is_bytes(name), name == "pods", name == "cpu", name));
        let ranked: std::collections::BTreeSet<_> = ranked.collect();
        let resources: Vec<_> = ranked.into_iter().map(|(.., name)| name.clone()).collect();
        rows.sort_by(|a, b| {
            let hours = |row: &Row, name| row.resource_hours.get(name).copied().unwrap_or_default();
            let mut orders = resources.iter().map(|name| hours(b, name).total_cmp(&hours(a, name)));
            orders.find(|order| order.is_ne()).unwrap_or_else(|| a.name.cmp(&b.name))
        });
        let (since, until) = (time(self.window.start), time(self.window.end));
        Report { by: self.by, since, until, is_rounded: self.is_rounded, rows, resources }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use berth_api::usage::{Charge, Run};

    use super::*;

    const HOUR: i64 = 3600;

    /// Two pods of one GPU each, from one hour of 1970 to another.
    pub(crate) fn entry(name: &str, user: &str, from: i64, end: Option<(i64, Outcome)>) -> Entry {
        let per_pod = vec![Charge { flavor: "a100".into(), resource: "nvidia.com/gpu".into(), amount: 1.0 }];
        let mut entry = Entry {
            namespace: "team".into(),
            kind: "Job".into(),
            name: name.into(),
            job_uid: name.into(),
            user: user.into(),
            queue: "vision".into(),
            created: from * HOUR - 60,
            runs: vec![Run { queue: "vision".into(), per_pod, pods: 2, start: from * HOUR, ..Run::default() }],
            admissions: 1,
            waited_seconds: 60,
            ..Entry::default()
        };
        if let Some((until, outcome)) = end {
            entry.end(outcome, until * HOUR);
        }
        entry
    }

    #[test]
    fn each_hour_counts_once_in_the_window_that_has_it() {
        let records = Records {
            entries: vec![
                entry("night", "ada", 47, Some((50, Outcome::Succeeded))),
                entry("night", "ada", 49, Some((50, Outcome::Deleted))),
                entry("open", "bob", 55, None),
            ],
            totals: entry("old", "bob", 1, Some((4, Outcome::Failed))).totals(&(0..DAY), 0),
            ..Records::default()
        };
        let cases = [
            (By::User, 0..61, "bob 16 of 2, ada 8 of 2"),
            (By::Queue, 0..61, "vision 24 of 4"),
            (By::Namespace, 0..48, "team 8 of 1"),
            (By::Namespace, 48..61, "team 16 of 3"),
            (By::Flavor, 2..56, "a100 10 of 2, rounded"),
            (By::Job, 0..61, "job/open 10 of 1, job/night 8 of 2 Succeeded, (older jobs) 6 of 1"),
            (By::User, 70..80, ""),
        ];
        for (by, hours, want) in cases {
            let mut summary = Summary::new(by, time(hours.start * HOUR)..time(hours.end * HOUR), time(60 * HOUR));
            summary.add(&records);
            let report = summary.report();
            let rows = report.rows.iter().map(|Row { name, job, resource_hours, counts, days }| {
                let used = resource_hours["nvidia.com/gpu"];
                assert!(by == By::Job || (days.values().flat_map(Amounts::values).sum::<f64>() - used).abs() < 1e-9);
                let outcome = job.as_ref().and_then(|job| job.outcome).map_or(String::new(), |it| format!(" {it:?}"));
                format!("{name} {used} of {}{outcome}", counts.workloads)
            });
            let said: Vec<_> = rows.chain(report.is_rounded.then(|| "rounded".to_owned())).collect();
            assert_eq!(said.join(", "), want, "{by:?} {hours:?}");
        }
    }
}
