//! While no manager runs, no quota is given back. So that time is charged by what the pods did.

use std::{ops::RangeInclusive, sync::Arc};

use berth_api::{
    kueue::{Workload, names::label},
    pod::Pod,
    usage::Entry,
};

use crate::observe::{assignments, deleted_at, observe_admission, second, start_run};

/// Stops the entry's pods that no longer ran at the end of the outage, each at its own time. What the Workload still
/// holds for them is charged again from then.
pub(crate) fn recover(entry: &mut Entry, workload: &Workload, pods: &[Arc<Pod>], outage: RangeInclusive<i64>) {
    let (began, now) = outage.into_inner();
    observe_admission(entry, workload, now);
    let Some(admitted) = entry.admitted else { return };
    let (deleted, evicted) = (deleted_at(workload), workload.eviction().map(second));
    for (index, assignment) in assignments(workload).enumerate() {
        let name = &assignment.name;
        let is_own = |pod: &&Arc<Pod>| pod.metadata.label(label::POD_SET).map_or(index == 0, |its| its == name);
        let own = || pods.iter().filter(is_own);
        let live = own().filter(|pod| !pod.has_ended() && !pod.is_gated()).count();
        let mut ended: Vec<_> = own().filter_map(|pod| ended_at(pod)).filter(|at| *at >= admitted).collect();
        // A gated pod stands in for one that stopped, or that never started.
        let mut gated: Vec<_> =
            own().filter(|pod| pod.is_gated()).map(|pod| pod.metadata.created().as_second()).collect();
        ended.sort_unstable();
        gated.sort_unstable();

        let mut missing = entry.running(name) - i32::try_from(live).unwrap_or(i32::MAX);
        while missing > 0 {
            let count = if ended.is_empty() && gated.is_empty() { missing } else { 1 };
            let Some(at) = ended.pop().or(deleted).max(gated.pop()).max(evicted) else { break };
            entry.stop(name, count, at.max(began).min(now));
            missing -= count;
        }
        if workload.holds_quota() && deleted.or(evicted).is_none() {
            let idle = workload.charged(assignment).1 - entry.running(name);
            start_run(entry, workload, assignment, idle, now);
        }
    }
}

/// When the last of them ended, if all have.
pub(crate) fn all_ended_at(pods: &[Arc<Pod>]) -> Option<i64> {
    pods.iter().map(|pod| ended_at(pod)).collect::<Option<Vec<_>>>()?.into_iter().max()
}

fn ended_at(pod: &Pod) -> Option<i64> {
    if !pod.has_ended() {
        return None;
    }
    let containers = pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses);
    let finished = containers.filter_map(|container| container.state.terminated.as_ref()?.finished_at.as_ref());
    let unready = pod.status.conditions.iter().filter(|it| it.status == "False" || it.r#type == "DisruptionTarget");
    let changed = unready.filter_map(|condition| condition.last_transition_time.as_ref());
    finished.max().or(changed.max()).map(|time| time.0.as_second())
}
