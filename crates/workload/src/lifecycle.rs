//! The decisions about a Workload that exists, whatever kind of job it is for.

use berth_api::{
    Condition, Meta,
    kueue::{
        PriorityClassRef, ReclaimablePods, Workload,
        names::{RESOURCE_IN_USE, annotation, condition, label},
    },
};
use berth_runtime::Priority;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{ComposeError, LivePods, Request, Step, is_movable, same_footprint};

/// Why no pod may run under a Workload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopReason<'a> {
    Finished,
    Deleted,
    Evicted(&'a Condition),
    NotAdmitted,
}

impl<'a> StopReason<'a> {
    pub fn of(workload: &'a Workload) -> Option<Self> {
        match workload.eviction() {
            _ if workload.is_finished() => Some(Self::Finished),
            _ if workload.metadata.is_deleting() => Some(Self::Deleted),
            Some(eviction) => Some(Self::Evicted(eviction)),
            None => (!workload.is_admitted()).then_some(Self::NotAdmitted),
        }
    }

    pub fn message(self) -> &'static str {
        match self {
            Self::Finished => "Its Workload has finished",
            Self::Deleted => "Its Workload is being deleted",
            Self::Evicted(_) => "Its Workload is evicted",
            Self::NotAdmitted => "Its Workload is not admitted",
        }
    }
}

pub fn may_run(workload: &Workload) -> bool {
    StopReason::of(workload).is_none()
}

/// Whether it will never be admitted again.
pub fn is_over(workload: &Workload) -> bool {
    workload.is_finished() || workload.metadata.is_deleting()
}

/// A Workload and its pods at one moment. The steps that give its quota up wait until the pods have stopped.
/// Those after which its job could start again also wait until it has stopped on its worker cluster.
#[derive(Clone, Copy)]
pub struct Lifecycle<'a> {
    pub workload: &'a Workload,
    pub pods: LivePods,
    pub now: Timestamp,
}

impl Lifecycle<'_> {
    /// Gives back the quota of a Workload that is evicted, finished or being deleted. Nothing for any other.
    pub fn release(self) -> Option<Step> {
        if is_over(self.workload) {
            return Some(self.remove_finalizer());
        }
        let release = || self.set_status(Priority::Urgent, |workload| workload.release(self.now));
        (self.workload.holds_quota() && self.workload.eviction().is_some()).then(|| self.once_stopped(release))
    }

    /// Ends the Workload, and keeps it as a record.
    pub fn finish(self, reason: &str, message: &str) -> Step {
        if is_over(self.workload) {
            return self.remove_finalizer();
        }
        match self.pods.have_stopped() {
            true => self.set_status(Priority::Urgent, |workload| workload.finish(reason, message, self.now)),
            false => Step::Wait(self.pods.deadline()),
        }
    }

    /// Leaves no record, and makes way for a new Workload of the same name.
    pub fn discard(self) -> Step {
        if self.workload.metadata.is_deleting() {
            return self.remove_finalizer();
        }
        if self.workload.worker().is_some() {
            return self.delete("Its job must stop on its worker cluster".into());
        }
        self.once_stopped(|| Step::Discard(self.meta()))
    }

    pub fn remove_finalizer(self) -> Step {
        let has_finalizer = self.workload.metadata.has_finalizer(RESOURCE_IN_USE);
        self.once_stopped(|| if has_finalizer { Step::RemoveFinalizer(self.meta()) } else { Step::Wait(None) })
    }

    /// Deletes it at once, which makes the job stop.
    pub fn delete(self, why: String) -> Step {
        Step::Delete(self.meta(), why)
    }

    /// Reports whether the pods are ready. Berth's own queue puts `PodsReady` on the Workloads that need it, so the
    /// condition is added only beside another scheduler.
    pub fn report_ready(self, is_ready: bool, has_own_queue: bool) -> Option<Step> {
        let conditions = &self.workload.status.conditions;
        // For a job on a worker cluster, it is taken from the Workload there.
        let is_wanted =
            (!has_own_queue || conditions.get(condition::PODS_READY).is_some()) && self.workload.worker().is_none();
        (is_wanted && is_ready != conditions.is_true(condition::PODS_READY))
            .then(|| self.set_status(Priority::Routine, |workload| workload.set_pods_ready(is_ready, self.now)))
    }

    /// `freed` is how many pods of each pod set will not run again. While quota is held, the counts only rise.
    pub fn reclaim(self, freed: impl IntoIterator<Item = i32>) -> Option<Step> {
        let workload = self.workload;
        let counts = workload.spec.pod_sets.iter().zip(freed).map(|(stored, freed)| {
            let floor = if workload.holds_quota() { workload.reclaimable(&stored.name) } else { 0 };
            ReclaimablePods { name: stored.name.clone(), count: freed.max(floor) }
        });
        let counts: Vec<_> = counts.collect();
        let changed = counts.iter().any(|pods| pods.count != workload.reclaimable(&pods.name));
        changed.then(|| Step::Reclaim(self.meta(), counts.into_iter().filter(|pods| pods.count > 0).collect()))
    }

    /// Makes a prebuilt Workload the job's.
    pub fn adopt(self, request: &Request) -> Step {
        let (stored, wanted) = (&self.workload.metadata, &request.metadata);
        let missing = wanted.finalizers.iter().filter(|ours| !stored.has_finalizer(ours));
        self.patch(json!({"metadata": {
            "ownerReferences": wanted.owner_references,
            "labels": {label::JOB_UID: wanted.label(label::JOB_UID)},
            "finalizers": stored.finalizers.iter().chain(missing).collect::<Vec<_>>(),
        }}))
    }

    /// Follows the hold annotation of a job. It may lift only a hold of its own, and not an administrator's or the queue's.
    pub fn hold(self, request: &Request) -> Option<Step> {
        let (is_active, is_own) =
            (request.spec.active, self.workload.metadata.annotations.contains_key(annotation::HOLD));
        let mark = || json!({annotation::HOLD: request.metadata.annotation(annotation::HOLD)});
        (if is_active { is_own } else { self.workload.spec.active })
            .then(|| self.patch(json!({"metadata": {"annotations": mark()}, "spec": {"active": is_active}})))
    }

    /// Keeps the label that lets the scheduler move it in step with the job's.
    pub fn set_movable(self, wanted: bool) -> Option<Step> {
        (wanted != is_movable(&self.workload.metadata))
            .then(|| self.patch(json!({"metadata": {"labels": {label::MOVABLE: wanted.then_some("true")}}})))
    }

    /// Follows the edits of a job. A Workload that waits is edited in place, which keeps its position in its queue.
    /// The priority moves only to a class that `follows_class` accepts.
    pub fn update(self, request: &Request, follows_class: fn(&PriorityClassRef) -> bool) -> Option<Step> {
        let (workload, wanted, stored) = (self.workload, &request.spec, &self.workload.spec);
        let mut patch = Value::Null;
        if !workload.holds_quota() {
            // It would be admitted with no regard to the topology that its job means to ask for.
            if matches!(request.obstacle, Some(ComposeError::Topology(..))) {
                return Some(self.discard());
            }
            if wanted.pod_sets != stored.pod_sets {
                patch["spec"]["podSets"] = json!(wanted.pod_sets);
                // What pods of the old templates requested says nothing of the new ones.
                let mut pairs = wanted.pod_sets.iter().zip(&stored.pod_sets);
                if workload.metadata.annotations.contains_key(annotation::POD_REQUESTS)
                    && pairs.any(|(new, old)| !same_footprint(&new.template, &old.template))
                {
                    patch["metadata"]["annotations"][annotation::POD_REQUESTS] = Value::Null;
                }
            }
            if wanted.queue_name != stored.queue_name {
                patch["spec"]["queueName"] = json!(Some(&wanted.queue_name).filter(|name| !name.is_empty()));
            }
            if wanted.maximum_execution_time_seconds != stored.maximum_execution_time_seconds {
                patch["spec"]["maximumExecutionTimeSeconds"] = json!(wanted.maximum_execution_time_seconds);
            }
        }
        // An admission was given to one user, and for no later a deadline.
        let deadline =
            (!workload.holds_quota() || !request.outlasts(workload)).then_some(annotation::ACTIVE_DEADLINE_SECONDS);
        let followed = [annotation::ADMISSION_GATED_BY, annotation::EXPECTED_RUN_TIME].into_iter().chain(deadline);
        let keys = request.metadata.annotations.keys().chain(workload.metadata.annotations.keys()).map(String::as_str);
        let parameters = keys.filter(|key| key.starts_with(annotation::PROVISIONING_PARAMETER));
        let while_waiting = parameters.chain([annotation::SUBMITTER]).filter(|_| !workload.holds_quota());
        for key in followed.chain(while_waiting) {
            if request.metadata.annotation(key) != workload.metadata.annotation(key) {
                patch["metadata"]["annotations"][key] = json!(request.metadata.annotation(key));
            }
        }
        let class = &wanted.priority_class_ref;
        if class.as_ref().is_some_and(follows_class) && *class != stored.priority_class_ref {
            (patch["spec"]["priorityClassRef"], patch["spec"]["priority"]) = (json!(class), json!(wanted.priority));
        }
        (!patch.is_null()).then(|| self.patch(patch)).or_else(|| self.set_movable(is_movable(&request.metadata)))
    }

    pub fn patch(self, patch: Value) -> Step {
        Step::Update(self.meta(), patch)
    }

    fn once_stopped(self, step: impl FnOnce() -> Step) -> Step {
        if self.pods.have_stopped() && self.workload.worker().is_none() {
            step()
        } else {
            Step::Wait(self.pods.deadline())
        }
    }

    fn set_status(self, priority: Priority, change: impl FnOnce(&mut Workload)) -> Step {
        let mut changed = self.workload.clone();
        change(&mut changed);
        Step::SetStatus(Box::new(changed), priority)
    }

    fn meta(self) -> Box<Meta> {
        Box::new(self.workload.metadata.clone())
    }
}

#[cfg(test)]
mod tests {
    use berth_api::kueue::{Admission, ClusterQueueSpec, Eviction, names::reason};

    use super::*;

    const NOW: Timestamp = Timestamp::constant(1000, 0);

    fn word(step: Option<Step>) -> &'static str {
        match step {
            None => "-",
            Some(Step::Wait(_)) => "wait",
            Some(Step::SetStatus(wanted, _)) if wanted.is_finished() => "finish",
            Some(Step::SetStatus(wanted, _)) if !wanted.holds_quota() => "release",
            Some(Step::RemoveFinalizer(_)) => "finalizer",
            Some(Step::Discard(_)) => "discard",
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_job_on_a_worker_can_finish_but_makes_way_for_no_other_run() {
        let mut workload = Workload::default();
        workload.reserve(Admission::default(), &ClusterQueueSpec::default(), NOW);
        workload.status.cluster_name = Some("east".into());
        workload.evict(&Eviction::new(reason::PREEMPTED, ""), NOW);
        let lifecycle = Lifecycle { workload: &workload, pods: LivePods::None, now: NOW };
        assert_eq!([lifecycle.release(), Some(lifecycle.finish("Failed", ""))].map(word), ["wait", "finish"]);
        assert!(matches!(lifecycle.discard(), Step::Delete(..)));
    }

    #[test]
    fn quota_is_given_up_only_once_the_pods_have_stopped() {
        let mut admitted = Workload::default();
        admitted.metadata.finalizers.push(RESOURCE_IN_USE.into());
        admitted.reserve(Admission::default(), &ClusterQueueSpec::default(), NOW);
        let [mut evicted, mut finished, mut deleted] = [(); 3].map(|()| admitted.clone());
        evicted.evict(&Eviction::new(reason::PREEMPTED, ""), NOW);
        finished.finish("Succeeded", "", NOW);
        deleted.metadata.deletion_timestamp = serde_json::from_value(json!(NOW)).ok();
        let cases = [
            (&admitted, ["-", "finish", "discard"]),
            (&evicted, ["release", "finish", "discard"]),
            (&finished, ["finalizer", "finalizer", "discard"]),
            (&deleted, ["finalizer"; 3]),
        ];
        for (workload, once_stopped) in cases {
            for pods in [LivePods::None, LivePods::Lost, LivePods::Until(NOW), LivePods::Some] {
                let lifecycle = Lifecycle { workload, pods, now: NOW };
                let steps = [lifecycle.release(), Some(lifecycle.finish("Failed", "")), Some(lifecycle.discard())];
                let want = once_stopped.map(|step| if step == "-" || pods.have_stopped() { step } else { "wait" });
                assert_eq!(steps.map(word), want, "{pods:?}");
            }
        }
    }
}
