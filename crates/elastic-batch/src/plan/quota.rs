//! The job's Workloads: asking for quota, and giving it back once the pods that used it have stopped.

use std::collections::HashMap;

use berth_api::{
    elastic::{ElasticBatchJob, Role, State, names::label},
    kueue::{
        self, PodSet, Workload,
        names::{condition, reason},
    },
};
use berth_workload::{
    self as workload, Lifecycle, LivePods, Request, is_movable, is_over, may_run, same_footprint, same_topology,
};

use super::{
    Step,
    planner::{Planner, count},
};
use crate::member::{Member, Phase};

/// Workers come and go all the time, so the gang stops being ready only if one takes this long to start.
const SLOW_START_SECONDS: i64 = 60;

/// Whether the job may run.
pub(super) enum Quota<'a> {
    Unqueued,
    Admitted(&'a Workload),
    /// With the message for its status.
    Pending(String),
    Suspended,
}

impl<'a> Quota<'a> {
    pub(super) fn allows_pods(&self) -> bool {
        matches!(self, Self::Unqueued | Self::Admitted(_))
    }

    pub(super) fn gang(&self) -> Option<&'a Workload> {
        if let Self::Admitted(gang) = self { Some(gang) } else { None }
    }
}

/// By the name of each of a job's Workloads, whether pods may run under it.
pub(super) struct Coverage<'a>(HashMap<&'a str, bool>);

impl<'a> Coverage<'a> {
    pub(super) fn of(workloads: &[&'a Workload]) -> Self {
        Self(workloads.iter().map(|workload| (workload.metadata.name.as_str(), may_run(workload))).collect())
    }

    /// Nothing for a pod that is charged to none of them.
    pub(super) fn over(&self, pod: &Member) -> Option<bool> {
        self.0.get(pod.workload()?).copied()
    }
}

/// The worker that an opportunistic Workload is for.
pub(super) fn extra_index(workload: &Workload, job: &ElasticBatchJob) -> Option<u32> {
    workload
        .metadata
        .label(label::REPLICA_INDEX)
        .filter(|_| workload.metadata.is_controlled_by(&job.metadata))?
        .parse()
        .ok()
}

fn role_of(pod_set: &PodSet) -> Role {
    if pod_set.name == Role::Master.label() { Role::Master } else { Role::Worker }
}

/// How many pods of a role the Workload is charged for, or would be.
pub(super) fn charged(workload: &Workload, role: Role) -> u32 {
    let given = workload.reservation().into_iter().flat_map(|admission| &admission.pod_set_assignments);
    let given = given.filter(|pods| pods.name == role.label()).map(|pods| workload.charged(pods).1).next();
    let asked =
        || workload.spec.pod_sets.iter().find(|pods| pods.name == role.label()).map(|pods| workload.needed(pods));
    given.or_else(asked).unwrap_or(0).max(0).unsigned_abs()
}

impl<'a> Planner<'a> {
    fn gang(&self) -> Option<&'a Workload> {
        let name = &self.seen.request.as_ref()?.metadata.name;
        self.seen.workloads.iter().copied().find(|workload| workload.metadata.name == *name)
    }

    /// A copy on a worker cluster finds its gang made by the manager.
    pub(super) fn adopt_gang(&self) -> Option<Step<'a>> {
        let workload = self.gang().filter(|gang| gang.metadata.owner_references.is_empty())?;
        let lifecycle = Lifecycle { workload, pods: LivePods::None, now: self.now };
        Some(Step::Workload(lifecycle.adopt(self.seen.request.as_ref()?)))
    }

    /// How many pods of a role the gang should have quota for from now on.
    pub(super) fn gang_size(&self, role: Role) -> u32 {
        let minimum = self.job.spec.min_available().map_or(self.job.spec.most_workers(), i32::unsigned_abs);
        self.unfinished(role).min(if role == Role::Worker { minimum } else { 1 })
    }

    fn live_under(&self, workload: &Workload) -> impl Iterator<Item = &'a Member<'a>> {
        self.seen.pods.iter().filter(|pod| pod.is_live() && pod.workload() == Some(&workload.metadata.name))
    }

    pub(super) fn free_places(&self, gang: Option<&Workload>, role: Role) -> u32 {
        let Some(gang) = gang else { return u32::MAX };
        charged(gang, role)
            .min(self.gang_size(role))
            .saturating_sub(count(self.live_under(gang).filter(|pod| pod.is(role))))
    }

    /// Whether a pod made from the job as it now is would be rightly charged to this Workload.
    fn describes_job(&self, workload: &Workload) -> bool {
        let Some(wanted) = &self.seen.request else { return false };
        let is_wanted = |stored: &PodSet| {
            wanted
                .spec
                .pod_sets
                .iter()
                .any(|pods| pods.name == stored.name && same_footprint(&pods.template, &stored.template))
        };
        workload.spec.queue_name == wanted.spec.queue_name && workload.spec.pod_sets.iter().all(is_wanted)
    }

    /// One that was deactivated is kept too. A new one would be rejected as it was, without end.
    pub(super) fn is_reusable(&self, extra: &Workload) -> bool {
        !is_over(extra) && self.describes_job(extra) && !self.seen.flavorless.contains(extra.metadata.name.as_str())
    }

    /// An admitted gang cannot grow. It is given up if it lacks a pod that no opportunist can stand in for,
    /// or one that cannot be made since its flavor is gone. So is one that has no pod, and was placed by another topology.
    fn is_outgrown(&self, gang: &Workload) -> bool {
        let is_flavorless = self.seen.flavorless.contains(gang.metadata.name.as_str());
        let lacks = |role| {
            (charged(gang, role) == 0 && self.gang_size(role) > 0)
                || (is_flavorless && self.free_places(Some(gang), role) > 0)
        };
        let is_misplaced = !self.asks_alike(gang) && self.live_under(gang).next().is_none();
        lacks(Role::Master) || lacks(Role::Worker) || is_misplaced
    }

    fn asks_alike(&self, gang: &Workload) -> bool {
        self.seen.request.as_ref().is_none_or(|wanted| same_topology(&wanted.spec.pod_sets, &gang.spec.pod_sets))
    }

    pub(super) fn quota(&self) -> Quota<'a> {
        let wait = |why: &str| Quota::Pending(why.to_owned());
        let Some(request) = self.seen.request.as_ref().filter(|_| !self.job.spec.is_suspended()) else {
            return if self.job.spec.is_suspended() { Quota::Suspended } else { Quota::Unqueued };
        };
        let Some(gang) = self.gang() else {
            return match self.create(request) {
                workload::Step::Blocked(event) => Quota::Pending(event.note),
                _ => wait("It waits for quota"),
            };
        };
        let condition = gang.status.conditions.if_false(condition::QUOTA_RESERVED).or(gang.eviction());
        match condition {
            _ if may_run(gang) && self.describes_job(gang) && !self.is_outgrown(gang) => Quota::Admitted(gang),
            _ if may_run(gang) || is_over(gang) => wait("Its Workload is being replaced"),
            Some(condition) => wait(&condition.message),
            None if gang.holds_quota() => wait("It waits for its admission checks"),
            None => wait("It waits for quota"),
        }
    }

    fn create(&self, request: &Request) -> workload::Step {
        self.seen.password.map_or_else(|| request.create(), |password| workload::Step::blocked(&password))
    }

    fn wanted_gang(&self, request: &Request) -> Request {
        let mut gang = request.clone();
        gang.spec.pod_sets.iter_mut().for_each(|pods| pods.count = self.gang_size(role_of(pods)).cast_signed());
        gang
    }

    pub(super) fn request_extra(&mut self, index: u32) {
        let Some(mut extra) = self.seen.request.clone() else { return };
        extra.spec.pod_sets.retain(|pods| role_of(pods) == Role::Worker);
        // On its own a worker is in no domain, slice or group.
        extra.spec.pod_sets.iter_mut().for_each(|pods| (pods.count, pods.topology_request) = (1, None));
        extra.set_movable(false);
        extra.prebuilt = false;
        extra.spec.maximum_execution_time_seconds = None;
        let meta = &mut extra.metadata;
        meta.name = format!("{}-{index}", meta.name);
        meta.annotations.retain(|key, _| {
            key == kueue::names::annotation::SUBMITTER
                || key.starts_with(kueue::names::annotation::PROVISIONING_PARAMETER)
        });
        meta.labels.insert(kueue::names::label::OPPORTUNISTIC.to_owned(), self.job.metadata.name.clone());
        meta.labels.insert(label::REPLICA_INDEX.to_owned(), index.to_string());
        self.add_write(Some(self.create(&extra)));
    }

    /// The pods' own deadlines wake the job, so a step that only waits is left out.
    fn add_write(&mut self, step: Option<workload::Step>) {
        self.plan.steps.extend(step.filter(|step| step.target().is_some()).map(Step::Workload));
    }

    /// `idle` are the opportunistic Workloads that are wanted though they have no live pod.
    pub(super) fn sync_workloads(&mut self, quota: &Quota, idle: &[&Workload]) {
        let (seen, gang, now) = (self.seen, self.gang(), self.now);
        let in_use: HashMap<_, _> =
            seen.pods.iter().filter(|pod| pod.is_live()).filter_map(|pod| Some((pod.workload()?, pod))).collect();
        for &extra in seen.workloads.iter().filter(|&&each| gang.is_none_or(|gang| !std::ptr::eq(each, gang))) {
            let pod = in_use.get(extra.metadata.name.as_str());
            let lifecycle = Lifecycle { workload: extra, pods: pod.map_or(LivePods::None, |pod| pod.life), now };
            self.add_write(match pod {
                Some(pod) if pod.phase == Phase::Running && may_run(extra) => {
                    lifecycle.report_ready(true, seen.is_elastic)
                }
                _ if idle.iter().any(|&kept| std::ptr::eq(kept, extra)) => lifecycle.release(),
                _ => Some(lifecycle.discard()),
            });
        }

        let Some(request) = &seen.request else { return };
        let step = match gang {
            Some(gang) => self.sync_gang(gang, request, quota),
            None if self.has_ended() || self.job.spec.is_suspended() => None,
            None => Some(self.create(&self.wanted_gang(request))),
        };
        match step {
            Some(workload::Step::Blocked(event)) => self.plan.events.push(event),
            step => self.add_write(step),
        }
    }

    fn sync_gang(&mut self, gang: &'a Workload, request: &Request, quota: &Quota) -> Option<workload::Step> {
        let pods = self.live_under(gang).map(|pod| pod.life).max().unwrap_or_default();
        let lifecycle = Lifecycle { workload: gang, pods, now: self.now };
        let is_stale = gang.holds_quota() && (!self.describes_job(gang) || self.is_outgrown(gang));
        let needed = |role| self.gang_size(role).max(count(self.live_under(gang).filter(|pod| pod.is(role))));
        let freed = gang.spec.pod_sets.iter().map(|pods| pods.count.saturating_sub_unsigned(needed(role_of(pods))));
        match pods.have_stopped() {
            false if !may_run(gang) => None,
            true if self.has_ended() => {
                let reason = if self.plan.status.state() == Some(State::Succeeded) { "Succeeded" } else { "Failed" };
                Some(lifecycle.finish(reason, "The job has ended"))
            }
            true if is_over(gang) || is_stale || self.job.spec.is_suspended() => Some(lifecycle.discard()),
            _ if !gang.holds_quota() => self.update_waiting(lifecycle, request),
            _ => lifecycle.release().or_else(|| lifecycle.reclaim(freed)).or_else(|| {
                let is_ready = self.is_ready(quota.gang()?);
                let label = || lifecycle.set_movable(is_movable(&request.metadata));
                lifecycle.report_ready(is_ready, self.seen.is_elastic).or_else(label)
            }),
        }
    }

    fn update_waiting(&self, lifecycle: Lifecycle, request: &Request) -> Option<workload::Step> {
        let (gang, mut wanted) = (lifecycle.workload, self.wanted_gang(request));
        // Another scheduler's CRD may fill in defaults, so templates are compared only by what they are charged.
        let has_size = Role::ALL.into_iter().all(|role| charged(gang, role) == self.gang_size(role));
        if self.describes_job(gang) && self.asks_alike(gang) && has_size {
            wanted.spec.pod_sets.clone_from(&gang.spec.pod_sets);
        } else if let Some(reset) = lifecycle.reclaim(std::iter::repeat(0)) {
            return Some(reset);
        }
        lifecycle.update(&wanted, |_| true)
    }

    fn is_ready(&mut self, gang: &Workload) -> bool {
        let oldest_pending = self.live_under(gang).filter(|pod| pod.is_pending()).map(|pod| pod.meta.created()).min();
        if gang.status.conditions.is_true(condition::PODS_READY) {
            oldest_pending.is_none_or(|created| !self.has_elapsed(SLOW_START_SECONDS, created))
        } else {
            let is_creating =
                |step: &Step| matches!(step, Step::CreatePod { under: Some(under), .. } if std::ptr::eq(*under, gang));
            // Quick workers may never all be seen running at once, so a result counts as well.
            let has_started = self.plan.status.succeeded_indexes != self.job.status.succeeded_indexes
                && gang
                    .status
                    .conditions
                    .get(condition::PODS_READY)
                    .is_none_or(|condition| condition.reason != reason::WAIT_FOR_RECOVERY);
            let all_run = oldest_pending.is_none() && !self.plan.steps.iter().any(is_creating);
            has_started || (all_run && (self.workers_may_start() || self.unfinished(Role::Worker) == 0))
        }
    }
}
