//! Which pods stop and which start.

use std::{cmp::Reverse, collections::BTreeMap};

use berth_api::{
    Labels,
    elastic::{Indexes, Role, names::annotation},
    kueue::{Admission, Workload},
};
use berth_workload::may_run;

use super::{
    Step,
    planner::{Planner, count},
    quota::{Coverage, Quota, extra_index},
};
use crate::{
    member::{Member, Phase},
    render,
};

/// The most pods that one reconcile creates, so that a large job does not keep the writer to itself.
const BURST: u32 = 128;
/// The most opportunistic Workloads of one job that wait at a time.
pub(super) const WINDOW: usize = 32;
/// How long the pods of a queued job may run on after its end, and hold its quota.
const LINGER_SECONDS: i64 = 30;

impl<'a> Planner<'a> {
    pub(super) fn stop(&mut self, pod: &Member<'a>) {
        if !pod.meta.is_deleting() && self.stopping.insert(&pod.meta.name) {
            self.plan.steps.push(Step::DeletePod(pod.meta));
        }
    }

    /// Live, and not on its way out.
    pub(super) fn stays(&self, pod: &Member) -> bool {
        pod.is_live() && !pod.meta.is_deleting() && !self.stopping.contains(pod.meta.name.as_str())
    }

    pub(super) fn stop_pods(&mut self, quota: &Quota) {
        let (seen, spec) = (self.seen, &self.job.spec);
        let coverage = Coverage::of(&seen.workloads);
        let is_uncharged = |pod: &Member| seen.request.is_some() && coverage.over(pod).is_none();
        let lingers = seen.request.is_some() && self.has_ended() && seen.pods.iter().any(|pod| self.stays(pod));
        let ended = self.plan.status.completion_time.as_ref().filter(|_| lingers).map(|time| time.0);
        let is_overdue = ended.is_some_and(|ended| self.has_elapsed(LINGER_SECONDS, ended));
        for pod in &seen.pods {
            if let Some((role, index)) = pod.replica {
                let is_done = role == Role::Worker && self.plan.status.succeeded_indexes.contains(index);
                let is_unwanted = match spec.clean_pod_policy.as_deref() {
                    _ if !self.has_ended() && pod.phase == Phase::Disrupted => true,
                    _ if !self.has_ended() && pod.has_failed() => !self.is_monitored(),
                    _ if !self.has_ended() => index >= spec.replicas(role) || (pod.is_live() && is_done),
                    Some("All") => true,
                    Some("Running") => pod.is_live(),
                    _ => pod.is_live() && is_overdue,
                };
                let is_displaced = is_uncharged(pod) || (!self.has_ended() && (pod.must_move || !quota.allows_pods()));
                if is_unwanted || (pod.is_live() && is_displaced) {
                    self.stop(pod);
                }
            }
            if pod.is_live() && coverage.over(pod) == Some(false) {
                self.stop(pod);
            }
            self.track(pod);
        }

        // Opportunistic workers go first, and then those that have had least time to get work done.
        let mut workers: Vec<_> = seen.pods.iter().filter(|pod| pod.is(Role::Worker) && self.stays(pod)).collect();
        let gang = quota.gang().map(|gang| gang.metadata.name.as_str());
        workers.sort_by_key(|pod| (pod.workload() == gang, Reverse(pod.meta.created()), Reverse(pod.replica)));
        let excess = if self.has_ended() { 0 } else { workers.len().saturating_sub(spec.most_workers() as usize) };
        for pod in workers.into_iter().take(excess) {
            self.stop(pod);
        }
    }

    /// Keeps a pod's finalizer until nothing more can be learnt from it.
    fn track(&mut self, pod: &Member<'a>) {
        // One on a node that is cut off may yet report that its shard is done, unless it was deleted by force.
        let may_report = pod.is_lost() && pod.meta.deletion_grace_period_seconds != Some(0);
        let is_gone = pod.meta.is_deleting() && !pod.is_live() && !may_report;
        let is_recorded = is_gone || pod.phase == Phase::Succeeded || pod.replica.is_none() || self.has_ended();
        if let Some(deadline) = pod.life.deadline() {
            self.wake_at(deadline);
        }
        if pod.is_tracked() && is_recorded {
            self.plan.steps.push(Step::RemoveFinalizers(pod.meta));
        } else if pod.replica.is_some() && pod.meta.controller().is_none() && !pod.meta.is_deleting() {
            self.plan.steps.push(Step::Adopt(pod.meta));
        }
    }

    pub(super) fn workers_may_start(&self) -> bool {
        let is_up = |pod: &Member| pod.is(Role::Master) && pod.phase == Phase::Running && self.stays(pod);
        self.job.spec.replica(Role::Master).is_none()
            || (self.job.metadata.annotation(annotation::AIMASTER) == Some("ready")
                && (self.unfinished(Role::Master) == 0 || self.seen.pods.iter().any(is_up)))
    }

    pub(super) fn start_pods(&mut self, quota: &Quota<'a>) {
        let (seen, gang) = (self.seen, quota.gang());
        let is_running = quota.allows_pods() && !self.has_ended();
        let mut kept = Vec::new();
        if is_running && self.unfinished(Role::Master) > 0 {
            self.plan.steps.extend((!seen.has_service).then_some(Step::CreateService));
            if !self.is_failing_over()
                && self.free_places(gang, Role::Master) > 0
                && !self.taken_replicas().contains_key(&(Role::Master, 0))
            {
                self.plan.steps.push(Step::CreatePod { role: Role::Master, index: 0, under: gang });
            }
        }
        if is_running && self.workers_may_start() && !self.is_failing_over() {
            kept = self.start_workers(gang);
        }
        self.sync_workloads(quota, &kept);
    }

    /// A pod's name stays taken until the pod is gone, whichever job it was of.
    fn taken_replicas(&self) -> BTreeMap<(Role, u32), &'a Member<'a>> {
        let named = |pod: &Member| render::replica_in(&pod.meta.name, &self.job.metadata.name);
        self.seen.pods.iter().filter_map(|pod| Some((pod.replica.or_else(|| named(pod))?, pod))).collect()
    }

    /// Returns the opportunistic Workloads that have no live pod and are still wanted.
    fn start_workers(&mut self, gang: Option<&'a Workload>) -> Vec<&'a Workload> {
        let (seen, replicas, taken) = (self.seen, self.job.spec.replicas(Role::Worker), self.taken_replicas());
        let (done, in_backoff) = (self.plan.status.succeeded_indexes.clone(), self.backing_off());
        let is_due = |index: u32| {
            index < replicas && !done.contains(index) && in_backoff.iter().all(|tier| !tier.contains(index))
        };
        let pod_of = |index: u32| taken.get(&(Role::Worker, index));

        let extras: BTreeMap<_, _> =
            seen.workloads.iter().filter_map(|&each| Some((extra_index(each, self.job)?, each))).collect();
        let will_be_free =
            |index| pod_of(index).is_none_or(|pod| pod.meta.is_deleting() && !pod.is_live() && !pod.is_lost());
        let mut idle: Vec<_> = extras.iter().map(|(&index, &workload)| (index, workload)).collect();
        idle.retain(|&(index, workload)| is_due(index) && will_be_free(index) && self.is_reusable(workload));
        idle.sort_by_key(|&(index, workload)| (!may_run(workload), index));
        let mut fresh =
            done.missing_below(replicas).filter(|&i| is_due(i) && pod_of(i).is_none() && !extras.contains_key(&i));

        let live = count(seen.pods.iter().filter(|pod| pod.is(Role::Worker) && pod.is_live()));
        let (mut room, mut places) =
            (self.job.spec.most_workers().saturating_sub(live), self.free_places(gang, Role::Worker));
        for _ in 0..room.min(places).min(BURST) {
            let least_advanced =
                || idle.iter().rposition(|&(index, _)| pod_of(index).is_none()).map(|i| idle.remove(i).0);
            let Some(index) = fresh.next().or_else(least_advanced) else { break };
            self.plan.steps.push(Step::CreatePod { role: Role::Worker, index, under: gang });
            (room, places) = (room - 1, places - 1);
        }
        let Some(gang) = gang.filter(|_| seen.is_elastic) else { return Vec::new() };
        if places > 0 && room > 0 && fresh.next().is_some() {
            // The burst is used up, and the gang's own places come first.
            return idle.into_iter().map(|(_, workload)| workload).collect();
        }
        self.transfer_into(gang, places, &extras);

        let admitted = idle.iter().take_while(|(_, workload)| may_run(workload)).count();
        idle.truncate((admitted + WINDOW).min(room as usize));
        for &(index, workload) in idle.iter().filter(|&&(index, workload)| may_run(workload) && pod_of(index).is_none())
        {
            self.plan.steps.push(Step::CreatePod { role: Role::Worker, index, under: Some(workload) });
        }
        let wanted = (admitted + WINDOW).min(room as usize) - idle.len();
        fresh.take(wanted).for_each(|index| self.request_extra(index));
        idle.into_iter().map(|(_, workload)| workload).collect()
    }

    /// The indexes whose backoff has yet to end.
    fn backing_off(&mut self) -> Vec<Indexes> {
        let mut tiers = if self.is_monitored() { Vec::new() } else { self.plan.status.failing_indexes.clone() };
        tiers.retain(|tier| !self.has_elapsed(0, tier.retry_at()));
        tiers.into_iter().map(|tier| tier.indexes).collect()
    }

    /// Near the end the gang has places and no index to put in them. Workers that run on the same flavors then move
    /// in, which makes them safe and frees the quota that they had.
    fn transfer_into(&mut self, gang: &'a Workload, places: u32, extras: &BTreeMap<u32, &'a Workload>) {
        fn flavors(workload: &Workload) -> Option<&Labels> {
            let Admission { pod_set_assignments, .. } = workload.reservation()?;
            pod_set_assignments.iter().find(|pods| pods.name == Role::Worker.label()).map(|pods| &pods.flavors)
        }
        let can_move = |pod: &&Member| {
            let own = pod
                .replica
                .and_then(|(_, index)| extras.get(&index))
                .filter(|own| pod.workload() == Some(&own.metadata.name));
            self.stays(pod) && own.is_some_and(|own| self.is_reusable(own) && flavors(own) == flavors(gang))
        };
        let moving: Vec<_> = self.seen.pods.iter().filter(can_move).take(places as usize).collect();
        self.plan.steps.extend(moving.into_iter().map(|pod| Step::Transfer(pod.meta, gang)));
    }
}
