//! Keeps Workloads in step with their pods, and cleans up the pods and Workloads that no node has a use for.

use std::{collections::HashMap, sync::Arc};

use berth_api::{
    Meta,
    kueue::{
        Workload,
        names::{RESOURCE_IN_USE, annotation, condition, label},
    },
    pod::Pod,
};
use berth_flyte::names::POD_FINALIZER;
use berth_runtime::Change;
use berth_workload::{Lifecycle, LivePods, Step};
use jiff::{SignedDuration, Timestamp};

use super::{
    children::Children,
    job::Job,
    output::InUse,
    plugin::JobState,
    pod_state::{pass_on_exit_code, primary_end},
};
use crate::metadata::{GRACE_SECONDS, STOP_REQUESTED, job_of};

#[derive(Debug, Default)]
pub(crate) struct Cleanup {
    pub(crate) workloads: Vec<Step>,
    /// These destroy what the status is worked out from, so they wait until it is stored.
    pub(crate) pods: Vec<Change>,
    /// These are deleted, and wait likewise.
    pub(crate) jobs: Vec<Arc<Job>>,
    /// Pods whose task has ended and whose sidecars run on. They wait likewise.
    pub(crate) with_sidecars: Vec<Arc<Pod>>,
    /// Whether one of them stops a pod that is running.
    pub(crate) is_urgent: bool,
    /// The pods and jobs that are stopped for an eviction with no walk to relaunch their tasks.
    pub(crate) evicted_pods: Vec<String>,
    pub(crate) wake: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The walk was cut short, so what it has not used may still be of use.
    Unsettled,
    Settled {
        delete_finished: bool,
    },
    /// An error keeps the walk from being made. Quota must still go back.
    InBackoff,
    Aborting,
    /// The workflow is gone or no longer ours to run. Its pods are the garbage collector's.
    Orphaned,
}

/// As if it were still running: a pod that is being deleted is waited for until it is gone, or given up for dead.
fn as_if_running(pod: &Pod, now: Timestamp) -> LivePods {
    let metadata = Meta { deletion_timestamp: pod.metadata.deletion_timestamp.clone(), ..Meta::default() };
    LivePods::one(&Pod { metadata, ..Pod::default() }, now)
}

fn has_gone(pod: &Pod, now: Timestamp) -> bool {
    if pod.metadata.is_deleting() { as_if_running(pod, now).have_stopped() } else { pod.has_ended() }
}

/// When a pod whose sidecars were told to stop is deleted after all, for a kubelet that has not done it.
fn stop_deadline(pod: &Pod) -> Option<Timestamp> {
    let requested: Timestamp = pod.metadata.annotation(STOP_REQUESTED)?.parse().ok()?;
    let grace = pod.metadata.annotation(GRACE_SECONDS).and_then(|text| text.parse::<u32>().ok()).unwrap_or(30);
    requested.checked_add(SignedDuration::from_secs(i64::from(grace) + 30)).ok()
}

/// Admitted so long ago that others should have the quota, at the cost of the task's position in the queue.
fn is_idle_reservation(workload: &Workload, now: Timestamp) -> bool {
    let admitted = workload.status.conditions.if_true(condition::ADMITTED).filter(|_| !workload.is_finished());
    admitted.is_some_and(|admitted| now.duration_since(admitted.since()) >= SignedDuration::from_mins(1))
}

/// Whether the workflow can be left alone for good.
pub(crate) fn is_clean(children: &Children, is_aborting: bool, now: Timestamp) -> bool {
    let is_released =
        |it: &Arc<Workload>| !is_aborting && it.is_finished() && !it.metadata.has_finalizer(RESOURCE_IN_USE);
    children.pods.values().all(|pod| has_gone(pod, now) && !pod.metadata.has_finalizer(POD_FINALIZER))
        && !children.jobs.values().any(|job| job.is_live())
        && children.workloads.values().all(is_released)
        // A workflow that has failed can be retried.
        && (is_aborting || !children.is_busy(""))
}

/// A job that has ended stays, and with it the logs of its pods.
fn clean_up_jobs(children: &Children, in_use: &InUse, stage: Stage) -> Cleanup {
    let mut cleanup = Cleanup::default();
    for (name, job) in children.jobs.iter().filter(|(_, job)| !job.metadata.is_deleting()) {
        let workload = job.workload().and_then(|name| children.workloads.get(name));
        let must_delete = match stage {
            Stage::Unsettled => false,
            Stage::InBackoff | Stage::Orphaned => job.is_live() && workload.is_some_and(|it| it.eviction().is_some()),
            _ if in_use.jobs.contains(name) => false,
            _ => job.is_live() || stage == Stage::Settled { delete_finished: true },
        };
        if must_delete {
            cleanup.jobs.push(job.clone());
            cleanup.is_urgent |= job.is_live();
            cleanup.evicted_pods.extend((stage == Stage::InBackoff).then(|| name.clone()));
        }
    }
    cleanup
}

pub(crate) fn plan_cleanup(children: &Children, in_use: &InUse, stage: Stage, now: Timestamp) -> Cleanup {
    let (mut cleanup, mut under) = (clean_up_jobs(children, in_use, stage), HashMap::<_, Vec<&Pod>>::new());
    for pod in children.pods.values() {
        let meta = &pod.metadata;
        under.entry(meta.annotation(annotation::WORKLOAD)).or_default().push(pod);
        cleanup.wake = cleanup.wake.into_iter().chain(as_if_running(pod, now).deadline()).min();
        // Its operator would only make it again.
        if job_of(meta).is_some_and(|name| cleanup.jobs.iter().any(|job| job.metadata.name == name)) {
            continue;
        }
        let workload = meta.annotation(annotation::WORKLOAD).and_then(|name| children.workloads.get(name));
        let is_evicted = workload.is_some_and(|it| it.eviction().is_some()) && !pod.has_ended() && !meta.is_deleting();
        // No walk will stop it, and a tenant can bring either stage about.
        if is_evicted && matches!(stage, Stage::InBackoff | Stage::Orphaned) {
            cleanup.pods.push(Change::delete(meta));
            cleanup.evicted_pods.push(meta.name.clone());
            cleanup.is_urgent = true;
            continue;
        }
        if matches!(stage, Stage::Unsettled | Stage::InBackoff) || in_use.pods.contains(&meta.name) {
            cleanup.pods.extend(pass_on_exit_code(pod));
            continue;
        }
        let keeps_log = stage == Stage::Settled { delete_finished: false } && primary_end(pod).is_some();
        if keeps_log && !pod.has_ended() && !meta.is_deleting() {
            match stop_deadline(pod) {
                None => {
                    cleanup.with_sidecars.push(pod.clone());
                    cleanup.is_urgent = true;
                    continue;
                }
                Some(deadline) if deadline > now => {
                    cleanup.wake = cleanup.wake.into_iter().chain([deadline]).min();
                    continue;
                }
                Some(_) => {}
            }
        }
        let must_delete = !pod.has_ended() || stage == Stage::Settled { delete_finished: true };
        if must_delete && !meta.is_deleting() && stage != Stage::Orphaned {
            cleanup.pods.push(Change::delete(meta));
            cleanup.is_urgent |= !pod.has_ended();
        } else if meta.has_finalizer(POD_FINALIZER) {
            cleanup.pods.push(Change::remove_finalizer(meta, POD_FINALIZER));
        }
    }
    for (name, workload) in &children.workloads {
        let (pods, live) = (under.remove(&Some(name)).unwrap_or_default(), children.charged_to(workload));
        cleanup.wake = cleanup.wake.into_iter().chain(live.deadline()).min();
        let lifecycle = Lifecycle { workload, pods: live, now };
        let step = match stage {
            Stage::Unsettled if in_use.workloads.contains(name) => None,
            Stage::InBackoff if workload.eviction().is_some() || !live.have_stopped() => {
                follow(lifecycle, &pods, children)
            }
            // The next walk asks for the quota again.
            Stage::InBackoff if pods.is_empty() && is_idle_reservation(workload, now) => Some(lifecycle.discard()),
            Stage::Unsettled | Stage::InBackoff
                if pods.is_empty() || pods.iter().any(|pod| pod.metadata.is_deleting()) =>
            {
                None
            }
            _ if in_use.workloads.contains(name) => follow(lifecycle, &pods, children),
            _ if stage == Stage::Aborting || in_use.outdated.contains(name) => Some(lifecycle.discard()),
            _ => Some(finish(lifecycle, &pods, children)),
        };
        cleanup.workloads.extend(step.filter(|step| step.target().is_some()));
    }
    cleanup
}

fn follow(lifecycle: Lifecycle, pods: &[&Pod], children: &Children) -> Option<Step> {
    if lifecycle.workload.eviction().is_some() {
        return lifecycle.release();
    }
    let is_ready = match last_job(lifecycle.workload, children) {
        Some(job) => !matches!(job.state, JobState::Live { is_ready: false, .. }),
        None => pods.iter().any(|pod| !pod.metadata.is_deleting() && (pod.is("Ready") || pod.is_winding_down())),
    };
    let ready = lifecycle.report_ready(is_ready, children.has_own_queue).filter(|_| lifecycle.workload.is_admitted());
    ready.or_else(|| lifecycle.set_movable(children.is_movable.unwrap_or_else(|| task_is_movable(lifecycle.workload))))
}

fn task_is_movable(workload: &Workload) -> bool {
    // Few have the label, and the rest are spared the decoding.
    let mut templates =
        workload.spec.pod_sets.iter().map(|it| &it.template).filter(|it| it.get().contains(label::MOVABLE));
    templates.any(|template| template.to_value()["metadata"]["labels"][label::MOVABLE] == "true")
}

fn last_job<'a>(workload: &Workload, children: &'a Children) -> Option<&'a Arc<Job>> {
    let own = children.jobs.values().filter(|job| job.workload() == Some(&workload.metadata.name));
    own.max_by_key(|job| (job.is_live(), job.metadata.created()))
}

fn finish(lifecycle: Lifecycle, pods: &[&Pod], children: &Children) -> Step {
    if let Some(job) = last_job(lifecycle.workload, children) {
        let reason = if matches!(job.state, JobState::Succeeded { .. }) { "Succeeded" } else { "Failed" };
        return lifecycle.finish(reason, &format!("The task's {} has ended", job.plugin.kind.name));
    }
    let last = pods.iter().max_by_key(|pod| pod.metadata.created());
    let has_succeeded = last.and_then(|pod| primary_end(pod)).is_some_and(|end| end.exit_code == 0);
    match last.map(|pod| if has_succeeded { "Succeeded" } else { &pod.status.phase }) {
        Some("Succeeded") => lifecycle.finish("Succeeded", "The task's pod has ended"),
        Some("Failed") => lifecycle.finish("Failed", "The task's pod has failed"),
        _ => lifecycle.finish("Failed", "The task's attempt is over"),
    }
}
