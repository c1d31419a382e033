//! The job's Workloads: asking for quota, and giving it back once the pods that used it have stopped.

use std::collections::HashMap;

use berth_api::{
    elastic::{ElasticBatchJob, Role, State, names::label},
    kueue::{
        self, PodSet, ReclaimablePods, Workload,
        names::{RESOURCE_IN_USE, condition, reason},
    },
};
use berth_jobs::same_footprint;
use berth_runtime::Event;
use serde_json::json;

use super::{Draft, Request, Step, count};
use crate::{
    is_owned_by,
    member::{Member, Phase},
};

/// Workers come and go all the time, so the gang stops being ready only if one takes this long to start.
const SLOW_START_SECONDS: i64 = 60;

/// Whether the job may run.
pub(super) enum Leave<'a> {
    Unqueued,
    Admitted(&'a Workload),
    Wait(String),
    Suspended,
}

impl<'a> Leave<'a> {
    pub(super) fn is_given(&self) -> bool {
        matches!(self, Self::Unqueued | Self::Admitted(_))
    }

    pub(super) fn gang(&self) -> Option<&'a Workload> {
        if let Self::Admitted(gang) = self { Some(gang) } else { None }
    }
}

/// Whether pods may run under it.
pub(super) fn covers(workload: &Workload) -> bool {
    workload.is_admitted() && workload.eviction().is_none() && !is_over(workload)
}

/// By the name of each of a job's Workloads, whether pods may run under it.
pub(super) struct Coverage<'a>(HashMap<&'a str, bool>);

impl<'a> Coverage<'a> {
    pub(super) fn of(workloads: &[&'a Workload]) -> Self {
        Self(workloads.iter().map(|workload| (workload.metadata.name.as_str(), covers(workload))).collect())
    }

    /// Nothing for a pod that is charged to none of them.
    pub(super) fn over(&self, pod: &Member) -> Option<bool> {
        self.0.get(pod.workload()?).copied()
    }
}

fn is_over(workload: &Workload) -> bool {
    workload.is_finished() || workload.metadata.is_deleting()
}

/// The worker that an opportunistic Workload is for.
pub(super) fn extra_index(workload: &Workload, job: &ElasticBatchJob) -> Option<u32> {
    workload
        .metadata
        .label(label::REPLICA_INDEX)
        .filter(|_| is_owned_by(&workload.metadata, &job.metadata))?
        .parse()
        .ok()
}

pub(super) fn discard(workload: &Workload) -> Option<Step<'_>> {
    let meta = &workload.metadata;
    (meta.has_finalizer(RESOURCE_IN_USE) || !meta.is_deleting()).then_some(Step::DiscardWorkload(meta))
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

impl<'a> Draft<'a> {
    fn gang(&self) -> Option<&'a Workload> {
        let name = &self.seen.request.as_ref()?.gang.metadata.name;
        self.seen.workloads.iter().copied().find(|workload| workload.metadata.name == *name)
    }

    /// How many pods of a role the gang should have quota for from now on.
    pub(super) fn gang_size(&self, role: Role) -> u32 {
        let minimum = self.job.spec.min_available().map_or(self.job.spec.most_workers(), i32::unsigned_abs);
        self.unfinished(role).min(if role == Role::Worker { minimum } else { 1 })
    }

    fn live_under(&self, workload: &Workload) -> impl Iterator<Item = &'a Member<'a>> {
        self.seen.pods.iter().filter(|pod| pod.is_live() && pod.workload() == Some(&workload.metadata.name))
    }

    pub(super) fn free_slots(&self, gang: Option<&Workload>, role: Role) -> u32 {
        let Some(gang) = gang else { return u32::MAX };
        charged(gang, role)
            .min(self.gang_size(role))
            .saturating_sub(count(self.live_under(gang).filter(|pod| pod.is(role))))
    }

    /// Whether a pod made from the job as it now is would be rightly charged to this Workload.
    fn describes_job(&self, workload: &Workload) -> bool {
        let Some(Request { gang: wanted, .. }) = &self.seen.request else { return false };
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
    /// or one that cannot be made since its flavor is gone.
    fn is_outgrown(&self, gang: &Workload) -> bool {
        let is_flavorless = self.seen.flavorless.contains(gang.metadata.name.as_str());
        let lacks = |role| {
            (charged(gang, role) == 0 && self.gang_size(role) > 0)
                || (is_flavorless && self.free_slots(Some(gang), role) > 0)
        };
        lacks(Role::Master) || lacks(Role::Worker)
    }

    pub(super) fn leave_to_run(&self) -> Leave<'a> {
        let wait = |why: &str| Leave::Wait(why.to_owned());
        let Some(request) = self.seen.request.as_ref().filter(|_| !self.job.spec.is_suspended()) else {
            return if self.job.spec.is_suspended() { Leave::Suspended } else { Leave::Unqueued };
        };
        let Some(gang) = self.gang() else { return wait(request.obstacle.as_deref().unwrap_or("It waits for quota")) };
        let said = gang.status.conditions.if_false(condition::QUOTA_RESERVED).or(gang.eviction());
        match said {
            _ if covers(gang) && self.describes_job(gang) && !self.is_outgrown(gang) => Leave::Admitted(gang),
            _ if covers(gang) || is_over(gang) => wait("Its Workload is being replaced"),
            Some(said) => wait(&said.message),
            None if gang.holds_quota() => wait("It waits for its admission checks"),
            None => wait("It waits for quota"),
        }
    }

    fn wanted_gang(&self, request: &Request) -> Workload {
        let mut gang = request.gang.clone();
        gang.spec.pod_sets.iter_mut().for_each(|pods| pods.count = self.gang_size(role_of(pods)).cast_signed());
        gang
    }

    pub(super) fn request_extra(&mut self, index: u32) {
        let Some(request) = self.seen.request.as_ref().filter(|request| request.obstacle.is_none()) else { return };
        let mut extra = request.gang.clone();
        extra.spec.pod_sets.retain(|pods| role_of(pods) == Role::Worker);
        extra.spec.pod_sets.iter_mut().for_each(|pods| pods.count = 1);
        extra.spec.maximum_execution_time_seconds = None;
        let meta = &mut extra.metadata;
        meta.name = format!("{}-{index}", meta.name);
        meta.annotations.clear();
        meta.labels.insert(kueue::names::label::OPPORTUNISTIC.to_owned(), self.job.metadata.name.clone());
        meta.labels.insert(label::REPLICA_INDEX.to_owned(), index.to_string());
        self.plan.steps.push(Step::CreateWorkload(Box::new(extra)));
    }

    /// `idle` are the opportunistic Workloads that are wanted though they have no live pod.
    pub(super) fn tend_workloads(&mut self, leave: &Leave, idle: &[&Workload]) {
        let (seen, gang) = (self.seen, self.gang());
        let in_use: HashMap<_, _> =
            seen.pods.iter().filter(|pod| pod.is_live()).filter_map(|pod| Some((pod.workload()?, pod))).collect();
        for &extra in seen.workloads.iter().filter(|&&each| gang.is_none_or(|gang| !std::ptr::eq(each, gang))) {
            let step = match in_use.get(extra.metadata.name.as_str()) {
                Some(pod) if pod.phase == Phase::Running && covers(extra) => self.say_ready(extra, true),
                Some(_) => None,
                None if idle.iter().any(|&kept| std::ptr::eq(kept, extra)) => self.release_if_evicted(extra),
                None => discard(extra),
            };
            self.plan.steps.extend(step);
        }

        let Some(request) = &seen.request else { return };
        let step = match (gang, &request.obstacle) {
            (Some(gang), _) => self.tend_gang(gang, request, leave),
            _ if self.has_ended() || self.job.spec.is_suspended() => None,
            (None, None) => Some(Step::CreateWorkload(Box::new(self.wanted_gang(request)))),
            (None, Some(obstacle)) => {
                self.plan.events.push(Event::warning("ErrWorkloadCompose", obstacle));
                None
            }
        };
        self.plan.steps.extend(step);
    }

    fn tend_gang(&mut self, gang: &'a Workload, request: &Request, leave: &Leave) -> Option<Step<'a>> {
        let is_stale = gang.holds_quota() && (!self.describes_job(gang) || self.is_outgrown(gang));
        let live = self.live_under(gang).next();
        match live {
            Some(_) if !covers(gang) => None,
            None if self.has_ended() && !gang.metadata.is_deleting() => self.finish(gang),
            None if is_over(gang) || is_stale || self.job.spec.is_suspended() => discard(gang),
            _ if !gang.holds_quota() => self.update_waiting(gang, request),
            _ => (self.release_if_evicted(gang))
                .or_else(|| self.reclaim(gang))
                .or_else(|| leave.gang().and_then(|_| self.report_readiness(gang))),
        }
    }

    fn edited(&self, workload: &Workload, edit: impl FnOnce(&mut Workload, jiff::Timestamp)) -> Step<'a> {
        let mut workload = workload.clone();
        edit(&mut workload, self.now);
        Step::WorkloadStatus(Box::new(workload))
    }

    fn release_if_evicted(&self, workload: &Workload) -> Option<Step<'a>> {
        (workload.holds_quota() && workload.eviction().is_some()).then(|| self.edited(workload, Workload::release))
    }

    fn finish(&self, gang: &'a Workload) -> Option<Step<'a>> {
        let reason = if self.plan.status.state() == Some(State::Succeeded) { "Succeeded" } else { "Failed" };
        match gang.is_finished() {
            true => gang.metadata.has_finalizer(RESOURCE_IN_USE).then_some(Step::ReleaseWorkload(&gang.metadata)),
            false => Some(self.edited(gang, |gang, now| gang.finish(reason, "The job has ended", now))),
        }
    }

    /// A gang that waits is edited in place, which keeps its place in line.
    fn update_waiting(&self, gang: &'a Workload, request: &Request) -> Option<Step<'a>> {
        let Workload { spec, metadata, .. } = self.wanted_gang(request);
        let gates = kueue::names::annotation::ADMISSION_GATED_BY;
        let class =
            spec.priority_class_ref.as_ref().filter(|_| spec.priority_class_ref != gang.spec.priority_class_ref);
        let is_current = self.describes_job(gang)
            && Role::ALL.into_iter().all(|role| charged(gang, role) == self.gang_size(role))
            && metadata.annotation(gates) == gang.metadata.annotation(gates)
            && class.is_none();
        if is_current {
            return None;
        }
        if !gang.status.reclaimable_pods.is_empty() {
            return Some(Step::Reclaim(&gang.metadata, Vec::new()));
        }
        let mut patch = json!({
            "metadata": {"annotations": {gates: metadata.annotation(gates)}},
            "spec": {"podSets": spec.pod_sets, "queueName": spec.queue_name},
        });
        if let Some(class) = class {
            (patch["spec"]["priorityClassRef"], patch["spec"]["priority"]) = (json!(class), json!(spec.priority));
        }
        Some(Step::EditWorkload(&gang.metadata, patch))
    }

    fn reclaim(&self, gang: &'a Workload) -> Option<Step<'a>> {
        let reclaimable = |pods: &PodSet| {
            let role = role_of(pods);
            let needed = self.gang_size(role).max(count(self.live_under(gang).filter(|pod| pod.is(role))));
            let count = pods.count.saturating_sub_unsigned(needed).max(gang.reclaimable(&pods.name));
            ReclaimablePods { name: pods.name.clone(), count }
        };
        let counts: Vec<_> = gang.spec.pod_sets.iter().map(reclaimable).filter(|pods| pods.count > 0).collect();
        counts
            .iter()
            .any(|pods| pods.count != gang.reclaimable(&pods.name))
            .then_some(Step::Reclaim(&gang.metadata, counts))
    }

    fn report_readiness(&mut self, gang: &Workload) -> Option<Step<'a>> {
        let oldest_pending = self.live_under(gang).filter(|pod| pod.is_pending()).map(|pod| pod.meta.created()).min();
        let is_ready = if gang.status.conditions.is_true(condition::PODS_READY) {
            oldest_pending.is_none_or(|created| !self.has_passed(SLOW_START_SECONDS, created))
        } else {
            let is_creating =
                |step: &Step| matches!(step, Step::CreatePod { under: Some(under), .. } if std::ptr::eq(*under, gang));
            // Quick workers may never all be seen running at once, so a result counts as well.
            let has_started = self.plan.status.succeeded_indexes != self.job.status.succeeded_indexes
                && gang
                    .status
                    .conditions
                    .get(condition::PODS_READY)
                    .is_none_or(|said| said.reason != reason::WAIT_FOR_RECOVERY);
            let all_run = oldest_pending.is_none() && !self.plan.steps.iter().any(is_creating);
            has_started || (all_run && (self.workers_may_start() || self.unfinished(Role::Worker) == 0))
        };
        self.say_ready(gang, is_ready)
    }

    fn say_ready(&self, workload: &Workload, is_ready: bool) -> Option<Step<'a>> {
        let is_news = is_ready != workload.status.conditions.is_true(condition::PODS_READY);
        // Berth's own queue puts the condition on the Workloads that need it.
        let is_wanted = !self.seen.is_elastic || workload.status.conditions.get(condition::PODS_READY).is_some();
        (is_news && is_wanted).then(|| self.edited(workload, |workload, now| workload.set_pods_ready(is_ready, now)))
    }
}
