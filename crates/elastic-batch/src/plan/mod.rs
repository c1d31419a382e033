//! What to do for one job. The status is written first and the steps follow, so that a pod is never deleted, nor its
//! finalizer removed, before its result is stored.

mod failover;
mod planner;
mod pods;
mod progress;
mod quota;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::HashSet;

use berth_api::kueue::Workload;
use berth_workload::{Lifecycle, LivePods};
use jiff::Timestamp;

use self::planner::Planner;
pub(crate) use self::planner::{Observed, Plan, Step};
use crate::member::Member;

pub(crate) fn plan<'a>(seen: &'a Observed<'a>, now: Timestamp) -> Plan<'a> {
    let plan = Plan { status: seen.job.known_status(), ..Plan::default() };
    let mut planner = Planner { seen, job: seen.job, plan, stopping: HashSet::new(), now };
    if let Some(adoption) = planner.adopt_gang() {
        return Plan { steps: vec![adoption], ..planner.plan };
    }
    // Its copy runs the pods, and its status comes from there.
    if seen.workloads.iter().any(|workload| workload.worker().is_some()) {
        let quota = planner.quota();
        planner.sync_workloads(&quota, &[]);
        return planner.plan;
    }
    planner.record_results();
    let quota = planner.quota();
    planner.check_deadline(&quota);
    planner.follow_monitor();
    planner.stop_pods(&quota);
    planner.start_pods(&quota);
    planner.report(&quota);
    planner.expire();
    planner.plan
}

/// For a job that is gone or going. Its pods can outlive it, and their quota stays held until they stop.
pub(crate) fn plan_deleted<'a>(pods: &[Member<'a>], workloads: &[&'a Workload], now: Timestamp) -> Plan<'a> {
    let live = || pods.iter().filter(|pod| pod.is_live());
    let in_use: HashSet<_> = live().filter_map(Member::workload).collect();
    let unused = workloads.iter().filter(|workload| !in_use.contains(workload.metadata.name.as_str()));
    let discards = unused.map(|workload| Lifecycle { workload, pods: LivePods::None, now }.discard());
    let untrack = pods.iter().filter(|pod| pod.is_tracked()).map(|pod| Step::RemoveFinalizers(pod.meta));
    // A finalizer can keep the job, and so its pods, for ever. They must still give way.
    let coverage = quota::Coverage::of(workloads);
    let evicted = live().filter(|pod| !pod.meta.is_deleting() && coverage.over(pod) == Some(false));
    Plan {
        steps: untrack
            .chain(evicted.map(|pod| Step::DeletePod(pod.meta)))
            .chain(discards.filter(|step| step.target().is_some()).map(Step::Workload))
            .collect(),
        wake: live().filter_map(|pod| pod.life.deadline()).min(),
        ..Plan::default()
    }
}
