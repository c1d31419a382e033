//! Runs the scheduler on into the future, to find who waits only for guaranteed run times to end.

use std::collections::{BTreeSet, HashMap};

use berth_api::{
    GoDuration, Key,
    kueue::{
        ClusterQueue, Workload,
        names::{annotation, condition},
    },
};
use berth_quota::{Decision, Scheduler};
use jiff::{SignedDuration, Timestamp};

use crate::snapshot::Snapshot;

/// The most cycles that are spent on looking ahead.
const MAX_CYCLES: usize = 64;

pub(crate) struct Guarded {
    /// The Workloads that it would preempt, and may not yet.
    pub(crate) victims: Vec<Key>,
    /// When the last of their guarantees ends.
    pub(crate) until: Timestamp,
}

pub(crate) fn run_time(queue: Option<&ClusterQueue>) -> Option<SignedDuration> {
    let time = GoDuration::parse(queue?.metadata.annotation(annotation::GUARANTEED_RUN_TIME)?).ok()?;
    Some(time.0).filter(SignedDuration::is_positive)
}

fn guaranteed_until(snapshot: &Snapshot, workload: &Workload) -> Option<Timestamp> {
    let since =
        workload.status.conditions.if_true(condition::QUOTA_RESERVED).filter(|_| workload.holds_quota())?.since();
    let run_time = run_time(snapshot.cluster_queue(snapshot.cluster_queue_of(workload)))?;
    // The scheduler adds a second, since the time is stored cut down to one.
    since.checked_add(run_time + SignedDuration::from_secs(1)).ok()
}

/// Lets time pass with no Workload ending, and notes who claims what as each guarantee runs out.
pub(crate) fn guarded(snapshot: &Snapshot, mut scheduler: Scheduler, now: Timestamp) -> HashMap<Key, Guarded> {
    let mut guarantees = HashMap::new();
    for (key, workload) in &snapshot.workloads {
        if let Some(end) = guaranteed_until(snapshot, workload).filter(|end| *end > now) {
            guarantees.insert(&workload.metadata.uid, (key, end));
        }
    }
    let ends = Vec::from_iter(guarantees.values().map(|(_, end)| *end).collect::<BTreeSet<_>>());
    let mut guarded = HashMap::new();
    for &time in ends.chunks(ends.len().div_ceil(MAX_CYCLES).max(1)).filter_map(<[_]>::last) {
        for key in scheduler.schedule(time, &|| true).touched {
            let decision = snapshot.workloads.get(&key).and_then(|workload| scheduler.decision(&workload.metadata));
            let Some(Decision::Nominate(nomination)) = decision else { continue };
            let victims: Vec<_> = nomination.victims.iter().flatten().filter_map(|uid| guarantees.get(uid)).collect();
            if let Some(until) = victims.iter().map(|(_, end)| *end).max() {
                let victims = victims.iter().map(|(victim, _)| (*victim).clone()).collect();
                guarded.entry(key).or_insert(Guarded { victims, until });
            }
        }
    }
    guarded
}
