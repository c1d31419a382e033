//! What the records of the `accounting` controller tell the scheduler and the forecast.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use berth_api::{
    kueue::{Workload, names::condition},
    usage::{CLUSTER_USAGE_RECORD, DAY, Outcome, Records, Scan},
};
use berth_quota::PastUse;
use berth_runtime::{Api, ApiError, Context, Store};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

/// The longest that a new leader puts off its first admission for the records.
const PATIENCE: Duration = Duration::from_secs(5);
const HOUR: i64 = 3600;
/// Of each kind of job, and the most kinds. Past that, the half that has not run for longest is forgotten.
const RECENT_RUNS: usize = 7;
const MOST_KINDS: usize = 20_000;

/// A cluster without `accounting` has no records, or none that the manager may read.
async fn read(api: &Api, mut each: impl FnMut(Records)) -> Result<(), ApiError> {
    let (url, mut scan) = (format!("{}?", CLUSTER_USAGE_RECORD.collection_path("")), Scan::default());
    match api.list_in_pages(&url, |record| each(scan.add(&record))).await {
        Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(()),
        listed => listed.map(|()| each(scan.unended())),
    }
}

/// How long recent jobs ran, of those that succeeded with no eviction.
#[derive(Default)]
pub(crate) struct History {
    /// By similarity: when each ended and its seconds, oldest first.
    runs: Mutex<HashMap<u64, Vec<(i64, i64)>>>,
}

impl History {
    /// It keeps itself up to date, on every replica.
    pub(crate) fn start(context: &Context, workloads: &Store<Workload>) -> Arc<Self> {
        let history = Arc::<Self>::default();
        let (watching, loading, api) = (history.clone(), history.clone(), context.api.clone());
        let started = Timestamp::now().as_second();
        // What finished earlier comes from the records, which leave out the time of an outage.
        workloads.on_change(move |old, new| {
            if let Some(new) = new.filter(|_| old.is_some_and(Workload::holds_quota)) {
                watching.observe(new, started);
            }
        });
        let tasks = context.tasks.clone();
        context.tasks.spawn("run-time history", async move {
            while let Err(error) = read(&api, |records| loading.load(&records)).await {
                tracing::warn!(%error, "cannot read how long earlier jobs ran; trying again");
                tokio::time::sleep(Duration::from_secs(30)).await;
            }
            tasks.stopping().await;
        });
        history
    }

    /// The median.
    pub(crate) fn run_time(&self, similarity: u64) -> Option<SignedDuration> {
        let mut seconds: Vec<_> = self.runs.lock().get(&similarity)?.iter().map(|(_, seconds)| *seconds).collect();
        seconds.sort_unstable();
        seconds.get(seconds.len() / 2).copied().map(SignedDuration::from_secs)
    }

    fn observe(&self, workload: &Workload, started: i64) {
        let conditions = &workload.status.conditions;
        let succeeded = conditions.if_true(condition::FINISHED).filter(|finished| finished.reason == "Succeeded");
        let Some((admitted, finished)) = workload.running_since().zip(succeeded) else { return };
        let [admitted, finished] = [admitted, finished.since()].map(Timestamp::as_second);
        if admitted >= started && workload.status.scheduling_stats.is_none() {
            self.add(workload.similarity(), finished, finished - admitted);
        }
    }

    fn load(&self, records: &Records) {
        for entry in records.entries.iter().filter(|it| it.outcome == Some(Outcome::Succeeded) && it.evictions == 0) {
            if let Some(ended) = entry.ended.filter(|_| entry.admissions > 0) {
                self.add(entry.similarity, ended, entry.run_seconds(ended));
            }
        }
    }

    fn add(&self, similarity: u64, ended: i64, seconds: i64) {
        let mut all = self.runs.lock();
        let (runs, run) = (all.entry(similarity).or_default(), (ended, seconds.max(1)));
        if let Err(position) = runs.binary_search(&run) {
            runs.insert(position, run);
            runs.drain(..runs.len().saturating_sub(RECENT_RUNS));
        }
        if all.len() > MOST_KINDS {
            let mut latest: Vec<_> = all.values().filter_map(|runs| runs.last().copied()).collect();
            let (_, &mut middle, _) = latest.select_nth_unstable(MOST_KINDS / 2);
            all.retain(|_, runs| runs.last() > Some(&middle));
        }
    }
}

/// Unit-seconds by ClusterQueue, user, resource and time.
type Sums = BTreeMap<(String, String, String, i64), f64>;

/// By the hour for the last two days, and by the day before that.
fn add_uses(sums: &mut Sums, records: &Records, now: i64) {
    let mut add = |names: [&str; 3], (time, step): (i64, i64), seconds: f64| {
        let ([queue, user, resource], middle) = (names.map(str::to_owned), time - time.rem_euclid(step) + step / 2);
        *sums.entry((queue, user, resource, middle.min(now))).or_default() += seconds;
    };
    for entry in &records.entries {
        for (window, step) in [(0..now - 2 * DAY, DAY), (now - 2 * DAY..now, HOUR)] {
            for held in entry.uses(&window, now).flat_map(|held| held.split(step)) {
                add([held.queue, &entry.user, held.resource], (held.from, step), held.unit_seconds());
            }
        }
    }
    for total in records.totals.iter().filter(|total| total.day > now - 90 * DAY) {
        for (resource, seconds) in &total.unit_seconds {
            add([&total.queue, &total.user, resource], (total.day, DAY), *seconds);
        }
    }
}

/// As much as can be read in time.
pub(crate) async fn past_use(api: &Api) -> Vec<PastUse> {
    let (mut sums, now) = (Sums::new(), Timestamp::now().as_second());
    match tokio::time::timeout(PATIENCE, read(api, |records| add_uses(&mut sums, &records, now))).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::warn!(%error, "cannot read what users have used, so some of it does not count"),
        Err(_) => tracing::warn!("reading what users have used takes too long, so some of it does not count"),
    }
    let past_use = |((cluster_queue, user, resource, at), unit_seconds)| {
        Some(PastUse { cluster_queue, user, resource, unit_seconds, at: Timestamp::from_second(at).ok()? })
    };
    sums.into_iter().filter_map(past_use).collect()
}

#[cfg(test)]
mod tests {
    use berth_api::usage::{Charge, Entry, Run};

    use super::*;

    fn ran(start: i64, seconds: i64, outcome: Outcome, evictions: u32) -> Entry {
        let per_pod = vec![Charge { flavor: String::new(), resource: "gpu".into(), amount: 2.0 }];
        let runs = vec![Run { per_pod, pods: 1, start, ..Run::default() }];
        let mut entry = Entry { similarity: 7, admissions: 1, evictions, runs, ..Entry::default() };
        entry.end(outcome, start + seconds);
        entry
    }

    #[test]
    fn a_run_time_is_the_median_of_the_recent_jobs_that_ran_through() {
        let old = (0..20).map(|start| ran(start, 5, Outcome::Succeeded, 0));
        let recent = [50, 60, 70, 9000].map(|seconds| ran(1000, seconds, Outcome::Succeeded, 0));
        let others =
            (0..9).flat_map(|n| [ran(2000 + n, 1, Outcome::Failed, 0), ran(2000 + n, 1, Outcome::Succeeded, 1)]);
        let history = History::default();
        history.load(&Records { entries: others.chain(recent).chain(old).collect(), ..Records::default() });
        assert_eq!([7, 8].map(|kind| history.run_time(kind)), [Some(SignedDuration::from_secs(50)), None]);
    }

    #[test]
    fn past_use_is_told_by_the_hour_if_it_is_recent() {
        let entries = vec![ran(0, 2 * HOUR, Outcome::Failed, 0), ran(5 * DAY, 2 * HOUR, Outcome::Failed, 0)];
        let mut sums = Sums::new();
        add_uses(&mut sums, &Records { entries, ..Records::default() }, 6 * DAY);
        let sums: Vec<_> = sums.into_iter().map(|((.., at), seconds)| (at, seconds)).collect();
        assert_eq!(sums, [(DAY / 2, 14400.0), (5 * DAY + 1800, 7200.0), (5 * DAY + 5400, 7200.0)]);
    }
}
