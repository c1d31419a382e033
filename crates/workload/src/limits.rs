//! The limit that a job states: its label, and the deadline that its own controller enforces.

use berth_api::{
    Finding, Findings, Key, Meta,
    kueue::{
        expected_run_time,
        names::{annotation, label},
    },
};
use jiff::SignedDuration;

use crate::{ComposeError, Policies, max_execution_time};

/// Why a deadline may not be raised, after the name of its field.
pub const DEADLINE_IS_FIXED: &str =
    "cannot be raised or removed while the job runs, since other work is planned around its end";

/// Refuses an expected run time that cannot be read.
pub fn check_expected_run_time(job: &Meta, old: Option<&Meta>, findings: &mut Findings) {
    let key = annotation::EXPECTED_RUN_TIME;
    if old.is_none_or(|old| old.annotation(key) != job.annotation(key)) {
        findings
            .errors
            .extend(expected_run_time(job).map_err(ComposeError::ExpectedRunTime).err().map(Finding::general));
    }
}

/// What a job asks of its queue's policy.
#[derive(PartialEq, Eq)]
pub struct StatedLimit {
    queue: Key,
    seconds: Option<i64>,
}

impl StatedLimit {
    pub fn of(job: &Meta, deadline: Option<i64>) -> Self {
        let labelled = max_execution_time(job).ok().flatten().map(i64::from);
        Self {
            queue: Key::new(&job.namespace, job.label(label::QUEUE_NAME).unwrap_or_default()),
            seconds: labelled.into_iter().chain(deadline).min(),
        }
    }

    /// One that is stored already passes, so that a job which predates its policy can still be edited.
    pub fn check(&self, old: Option<&Self>, policies: &Policies, findings: &mut Findings) {
        if old != Some(self) {
            findings.errors.extend(policies.check_limit(&self.queue, self.seconds.map(SignedDuration::from_secs)));
        }
    }
}
