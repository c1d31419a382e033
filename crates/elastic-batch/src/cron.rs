//! A job with a `cronPolicy` is a template. It runs no pods, and is copied on a schedule.

use berth_api::{
    DurationError, GoDuration, Key, Meta,
    elastic::{
        CronPolicy, ElasticBatchJob, JobSpec, JobStatus, KIND, State,
        names::{annotation, label},
        stored,
    },
};
use chrono::DateTime;
use croner::{
    Cron,
    errors::CronError,
    parser::{CronParser, Seconds, Year},
};
use jiff::Timestamp;
use serde_json::{Value, json};

/// These belong to one run, or to the template itself.
const NOT_COPIED: [&str; 5] = [
    annotation::AIMASTER,
    annotation::RESTART_PODS,
    annotation::START_WORKERS,
    annotation::LAST_FAILOVER,
    "kubectl.kubernetes.io/last-applied-configuration",
];

pub(crate) enum Schedule {
    Calendar(Box<Cron>),
    /// In seconds, counted from the template's creation.
    Every(i64),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ScheduleError {
    #[error(transparent)]
    Interval(#[from] DurationError),
    #[error("@every needs at least 1s")]
    TooOften,
    #[error("{0:?} is not five cron fields in UTC, such as \"0 3 * * *\": {1}")]
    Malformed(String, CronError),
    #[error("{0:?} never comes")]
    Never(String),
}

impl Schedule {
    pub(crate) fn parse(text: &str) -> Result<Self, ScheduleError> {
        if let Some(interval) = text.strip_prefix("@every ") {
            let seconds = GoDuration::parse(interval.trim())?.0.as_secs();
            return if seconds > 0 { Ok(Self::Every(seconds)) } else { Err(ScheduleError::TooOften) };
        }
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
        let cron = parser.parse(if text == "@midnight" { "@daily" } else { text });
        let cron = cron.map_err(|why| ScheduleError::Malformed(text.to_owned(), why))?;
        let schedule = Self::Calendar(Box::new(cron));
        let start = Timestamp::UNIX_EPOCH;
        schedule.around(start, start).1.map(|_| schedule).ok_or_else(|| ScheduleError::Never(text.to_owned()))
    }

    /// The last time that is not after `now`, and the first that is.
    fn around(&self, created: Timestamp, now: Timestamp) -> (Option<Timestamp>, Option<Timestamp>) {
        let (last, next) = match self {
            Self::Every(seconds) => {
                let last = now.as_second() - (now.as_second() - created.as_second()).rem_euclid(*seconds);
                (Some(last), last.checked_add(*seconds))
            }
            Self::Calendar(cron) => {
                let now = DateTime::from_timestamp(now.as_second(), 0).unwrap_or_default();
                let times = [cron.find_previous_occurrence(&now, true), cron.find_next_occurrence(&now, false)];
                times.map(|time| Some(time.ok()?.timestamp())).into()
            }
        };
        [last, next].map(|second| Timestamp::from_second(second?).ok()).into()
    }
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Tick<'a> {
    pub(crate) delete: Vec<&'a Meta>,
    pub(crate) create: Option<(Key, Value)>,
    /// Written last. A run's name comes from its time, so a crash before that makes no second one.
    pub(crate) status: JobStatus,
    pub(crate) wake: Option<Timestamp>,
}

/// Of the runs that were missed, only the latest is made up for.
pub(crate) fn tick<'a>(
    job: &ElasticBatchJob,
    policy: &CronPolicy,
    runs: &[&'a ElasticBatchJob],
    now: Timestamp,
) -> Tick<'a> {
    let mut tick = Tick { status: job.status.clone(), ..Tick::default() };
    tick.status.enter(State::Created, "It is a template, from which runs are made on schedule", now);
    let (mut ended, active): (Vec<_>, Vec<_>) = runs.iter().copied().partition(|run| run.status.has_ended());
    ended.sort_by_key(|run| std::cmp::Reverse((run.metadata.created(), &run.metadata.name)));
    let kept = policy.history_limit.map_or(usize::MAX, |limit| limit.unsigned_abs() as usize);
    tick.delete.extend(ended.into_iter().skip(kept).map(|run| &run.metadata));

    let is_on = policy.suspend != Some(true)
        && !job.spec.is_suspended()
        && policy.deadline.as_ref().is_none_or(|end| now <= end.0);
    let Some(schedule) = Schedule::parse(&policy.schedule).ok().filter(|_| is_on) else { return tick };
    let (last, next) = schedule.around(job.metadata.created(), now);
    tick.wake = next;
    let served = job.status.last_schedule_time.as_ref().map_or(job.metadata.created(), |time| time.0);
    let Some(due) = last.filter(|&last| last > served) else { return tick };

    let name = format!("{}-{}", job.metadata.name, due.as_second());
    if runs.iter().all(|run| run.metadata.name != name) {
        match policy.concurrency_policy.as_deref() {
            Some("Forbid") if !active.is_empty() => return tick,
            Some("Replace") => tick.delete.extend(active.into_iter().map(|run| &run.metadata)),
            _ => {}
        }
        tick.create = Some((Key::new(&job.metadata.namespace, &name), copy(job)));
    }
    tick.status.last_schedule_time = Some(stored(due));
    tick
}

fn copy(ElasticBatchJob { metadata, spec, .. }: &ElasticBatchJob) -> Value {
    let (mut labels, mut annotations) = (metadata.labels.clone(), metadata.annotations.clone());
    labels.insert(label::CRON_NAME.to_owned(), metadata.name.clone());
    annotations.retain(|key, _| !NOT_COPIED.contains(&key.as_str()));
    json!({
        "metadata": {"labels": labels, "annotations": annotations, "ownerReferences": [metadata.as_controller(&KIND)]},
        "spec": JobSpec { cron_policy: None, ..spec.clone() },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::{START, job};

    #[test]
    fn schedules_read_as_cron_reads_them() {
        let now: Timestamp = "2030-01-02T10:20:30Z".parse().unwrap();
        let cases = [
            ("*/15 * * * *", "2030-01-02T10:30:00Z"),
            ("0 3 * * 0", "2030-01-06T03:00:00Z"),
            ("0 3 ? * MON-TUE", "2030-01-07T03:00:00Z"),
            // Either of the two days will do.
            ("0 0 20 * 5", "2030-01-04T00:00:00Z"),
            ("@midnight", "2030-01-03T00:00:00Z"),
            ("@every 90m", "2030-01-02T10:30:00Z"),
        ];
        for (text, want) in cases {
            assert_eq!(Schedule::parse(text).unwrap().around(START, now).1, want.parse().ok(), "{text}");
        }
        for text in
            ["", "* * * *", "* * * * * *", "61 * * * *", "0 0 30 2 *", "@every 0s", "@every day", "TZ=UTC 0 0 * * *"]
        {
            assert!(Schedule::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_run_starts_when_it_is_due_and_the_policy_allows() {
        let ended = json!({"replicaStatuses": {}, "conditions": [{"type": "Failed", "status": "True"}]});
        let runs = [("j-1", json!(null)), ("j-2", ended.clone()), ("j-3", ended)];
        let runs = runs.map(|(name, status)| job(&json!({"metadata": {"name": name}, "status": status})));
        let cases = [
            (json!({}), 59, ""),
            (json!({}), 200, "+j-1893456180"),
            (json!({"concurrencyPolicy": "Forbid"}), 200, ""),
            (json!({"concurrencyPolicy": "Replace"}), 60, "-j-1 +j-1893456060"),
            (json!({"suspend": true, "historyLimit": 1}), 60, "-j-2"),
            (json!({"deadline": "2030-01-01T00:00:59Z"}), 60, ""),
        ];
        for (mut policy, seconds, want) in cases {
            policy["schedule"] = "* * * * *".into();
            let mut job =
                job(&json!({"metadata": {"annotations": {"aimaster": "ready"}}, "spec": {"cronPolicy": policy}}));
            let (policy, now) =
                (job.spec.cron_policy.clone().unwrap(), START + jiff::SignedDuration::from_secs(seconds));
            let Tick { delete, create, status, .. } = tick(&job, &policy, &runs.each_ref(), now);
            let changes = delete
                .iter()
                .map(|run| format!("-{}", run.name))
                .chain(create.iter().map(|run| format!("+{}", run.0.name())));
            assert_eq!(changes.collect::<Vec<_>>().join(" "), want, "{policy:?}");
            assert!(create.is_none_or(
                |(_, run)| run["metadata"]["annotations"] == json!({}) && run["spec"]["cronPolicy"].is_null()
            ));
            job.status = status;
            assert_eq!(tick(&job, &policy, &runs.each_ref(), now).create, None);
        }
    }
}
