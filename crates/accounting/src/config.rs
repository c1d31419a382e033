use berth_api::{
    Findings, GoDuration,
    usage::{DAY, start_of_day},
};
use jiff::SignedDuration;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    /// How long changes are gathered for one write.
    pub(crate) interval: GoDuration,
    keep_jobs: GoDuration,
    keep_totals: GoDuration,
}

impl Default for Config {
    fn default() -> Self {
        let [interval, keep_jobs, keep_totals] = [10, 31 * DAY, 400 * DAY].map(GoDuration::from_secs);
        Self { interval, keep_jobs, keep_totals }
    }
}

/// What is older than these is no longer kept. They move once a day, so a page changes no more often than that.
#[derive(Clone, Copy)]
pub(crate) struct Cutoffs {
    pub(crate) entries: i64,
    pub(crate) totals: i64,
}

impl Config {
    pub fn check(&self, field: &str, findings: &mut Findings) {
        if !(SignedDuration::from_millis(100)..=SignedDuration::from_mins(5)).contains(&self.interval.0) {
            findings.refuse(format_args!("{field}.interval"), "must be from 100ms to 5m");
        }
        if self.keep_totals.0 < self.keep_jobs.0 {
            findings.refuse(format_args!("{field}.keepTotals"), "must be at least keepJobs");
        } else if self.keep_totals.0.as_secs() < 366 * DAY {
            findings
                .warn(format_args!("{field}.keepTotals"), "is under a year, so longer budgets forget what was used");
        }
    }

    pub(crate) fn cutoffs(&self, now: i64) -> Cutoffs {
        let [entries, totals] = [self.keep_jobs, self.keep_totals].map(|keep| start_of_day(now - keep.0.as_secs()));
        Cutoffs { entries, totals }
    }
}
