//! What became of a job that no longer exists, from the records of usage.

use berth_api::usage::{Entry, Outcome, Records};
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    usage::{By, Row, Summary, end_order, time},
    words::{count, figure, span},
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gone {
    #[serde(flatten)]
    pub row: Row,
    /// How it ended.
    pub reason: String,
    pub details: Vec<String>,
}

/// Of several jobs among these entries, it tells of the latest.
pub fn gone(mut entries: Vec<Entry>, now: Timestamp) -> Option<Gone> {
    let latest = entries.iter().max_by_key(|entry| entry.created)?.job_uid.clone();
    entries.retain(|entry| entry.job_uid == latest);
    let last = entries.iter().max_by_key(|entry| end_order(entry.ended, entry.outcome))?.clone();
    let all_runs = Entry { runs: entries.iter().flat_map(|entry| entry.runs.clone()).collect(), ..Entry::default() };
    let evicted = entries.iter().filter(|entry| entry.evictions > 0).max_by_key(|entry| entry.created).cloned();
    let mut summary = Summary::new(By::Job, Timestamp::UNIX_EPOCH..time(i64::from(u32::MAX)), now);
    summary.add(&Records { entries, ..Records::default() });
    let row = summary.report().rows.pop()?;

    let verb = match last.outcome {
        Some(Outcome::Succeeded) => "succeeded",
        Some(Outcome::Failed) => "failed",
        Some(Outcome::Deleted) => "was deleted",
        Some(Outcome::Unknown) | None => "ended",
    };
    let message = if last.message.is_empty() { String::new() } else { format!(": {}", last.message) };
    let reason = match last.ended {
        Some(ended) => format!("It {verb} {} ago, at {}{message}", span(now.as_second() - ended), time(ended)),
        None => "How it ended is not on record yet".to_owned(),
    };
    let named = |before: &str, name: &str| if name.is_empty() { String::new() } else { format!(" {before} {name}") };
    let (user, queue) = (named("by", &last.user), named("to ClusterQueue", &last.queue));
    let mut details = vec![format!("It was submitted{user}{queue} at {}", row.job.as_ref()?.created?)];
    details.push(if row.counts.admissions == 0 {
        "It was never admitted".to_owned()
    } else {
        let ran = span(all_runs.run_seconds(now.as_second()));
        format!("It waited {} and ran for {ran}", span(row.counts.waited_seconds))
    });
    details.extend(evicted.map(|entry| {
        let evictions = count(usize::try_from(row.counts.evictions).unwrap_or(usize::MAX), "eviction");
        format!("It had {evictions}{}", named("and the last reason was", &entry.eviction))
    }));
    let hours = row.resource_hours.iter().map(|(resource, hours)| format!("{resource}={}", figure(resource, *hours)));
    details.extend(hours.reduce(|a, b| format!("{a}, {b}")).map(|hours| format!("Its resource-hours were {hours}")));
    Some(Gone { row, reason, details })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::usage::tests::entry;

    #[test]
    fn the_latest_job_of_a_name_is_told_of() {
        let earlier = Entry { job_uid: "earlier".into(), ..entry("train", "bob", 1, Some((2, Outcome::Succeeded))) };
        let failed = Entry {
            evictions: 2,
            eviction: "Preempted".into(),
            message: "Job has reached the specified backoff limit".into(),
            ..entry("train", "ada", 3, Some((5, Outcome::Failed)))
        };
        let Gone { reason, details, .. } = gone(vec![failed, earlier], time(6 * 3600)).unwrap();
        assert_eq!(reason, "It failed 1h ago, at 1970-01-01T05:00:00Z: Job has reached the specified backoff limit");
        let want = [
            "It was submitted by ada to ClusterQueue vision at 1970-01-01T02:59:00Z",
            "It waited 1m and ran for 2h",
            "It had 2 evictions and the last reason was Preempted",
            "Its resource-hours were nvidia.com/gpu=4",
        ];
        assert_eq!(details, want);
        assert_eq!(gone(Vec::new(), time(0)), None);
    }
}
