//! A job with a `cronPolicy` is a template. It runs no pods, and is copied on a schedule.

use berth_api::{
    Key, Meta,
    cron::Schedule,
    elastic::{
        CronPolicy, ElasticBatchJob, JobSpec, JobStatus, KIND, State,
        names::{annotation, label},
        stored,
    },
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
    tick.wake = schedule.next(job.metadata.created(), now);
    let served = job.status.last_schedule_time.as_ref().map_or(job.metadata.created(), |time| time.0);
    let Some(due) = schedule.last(job.metadata.created(), now).filter(|&last| last > served) else { return tick };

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
