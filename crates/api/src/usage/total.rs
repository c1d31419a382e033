//! Sums by day, which are kept for longer than single Workloads.

use std::{
    collections::BTreeMap,
    ops::{AddAssign, Range},
};

use serde::{Deserialize, Serialize};

use super::entry::{Entry, Outcome};

pub const DAY: i64 = 86_400;

/// In UTC.
pub fn start_of_day(time: i64) -> i64 {
    time - time.rem_euclid(DAY)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Total {
    pub day: i64,
    pub namespace: String,
    pub queue: String,
    pub user: String,
    /// Empty for Workloads that never ran.
    pub flavor: String,
    /// By resource.
    pub unit_seconds: BTreeMap<String, f64>,
    pub counts: Counts,
}

/// A Workload counts on the day of its end, under the first flavor of its last run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Counts {
    pub workloads: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub admissions: u64,
    pub evictions: u64,
    pub waited_seconds: i64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.workloads += other.workloads;
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        self.admissions += other.admissions;
        self.evictions += other.evictions;
        self.waited_seconds += other.waited_seconds;
    }
}

impl Total {
    fn key(&self) -> (i64, &str, &str, &str, &str) {
        (self.day, &self.namespace, &self.queue, &self.user, &self.flavor)
    }

    /// One total for each day, namespace, queue, user and flavor, in that order.
    pub fn merged(mut totals: Vec<Self>) -> Vec<Self> {
        totals.sort_by(|a, b| a.key().cmp(&b.key()));
        totals.dedup_by(|next, kept| {
            let is_same = next.key() == kept.key();
            if is_same {
                kept.counts += next.counts;
                for (resource, seconds) in std::mem::take(&mut next.unit_seconds) {
                    *kept.unit_seconds.entry(resource).or_default() += seconds;
                }
            }
            is_same
        });
        totals
    }
}

impl Entry {
    /// Its part of each day within a window. One that has not ended counts as if it did `now`.
    pub fn totals(&self, window: &Range<i64>, now: i64) -> Vec<Total> {
        let total = |time, queue: &str, flavor: &str| Total {
            day: start_of_day(time),
            namespace: self.namespace.clone(),
            queue: queue.to_owned(),
            user: self.user.clone(),
            flavor: flavor.to_owned(),
            ..Total::default()
        };
        let used = self.uses(window, now).flat_map(|held| held.split(DAY)).map(|held| Total {
            unit_seconds: [(held.resource.to_owned(), held.unit_seconds())].into(),
            ..total(held.from, held.queue, held.flavor)
        });
        let counts = Counts {
            workloads: 1,
            succeeded: (self.outcome == Some(Outcome::Succeeded)).into(),
            failed: (self.outcome == Some(Outcome::Failed)).into(),
            admissions: self.admissions.into(),
            evictions: self.evictions.into(),
            waited_seconds: self.waited_seconds,
        };
        let flavor = self.runs.last().and_then(|run| run.per_pod.first()).map_or("", |charge| &charge.flavor);
        let end = self.ended.unwrap_or(now);
        let counted = window.contains(&end).then(|| Total { counts, ..total(end, &self.queue, flavor) });
        Total::merged(used.chain(counted).collect())
    }
}
