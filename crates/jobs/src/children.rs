//! A job below a queued one runs only while that is admitted.

use std::sync::Arc;

use berth_api::{
    Condition, json,
    kueue::{
        SliceRole, Workload,
        names::{annotation, condition},
    },
};
use berth_runtime::{Event, Outcome};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::Value;

use crate::{
    controller::JobKind,
    gate::STOP_GRACE,
    job::State,
    kinds::{JobObject, to_value},
};

/// How long after an admission a parent's own controller has to resume its children. It goes first, since it may have
/// new templates to pass on.
const RESUME_GRACE: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Copy)]
struct Child {
    runs: bool,
    has_pods: bool,
    /// Berth has suspended it, which its parent's controller may not undo.
    is_held: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum Step {
    Suspend,
    Resume,
    Wait(Option<Timestamp>),
}

pub(crate) fn resume_time(workload: &Workload) -> Option<Timestamp> {
    workload.status.conditions.get(condition::ADMITTED).map(Condition::since)?.checked_add(RESUME_GRACE).ok()
}

fn plan(child: Child, workloads: &[Arc<Workload>], now: Timestamp) -> Step {
    let Some(workload) = workloads.iter().find(|workload| workload.is_admitted()) else {
        return if child.runs { Step::Suspend } else { Step::Wait(None) };
    };
    // One with no pods is about to end by itself.
    if workload.is_finished() && child.runs && child.has_pods {
        return Step::Suspend;
    }
    // The gate is about to delete its pods, and its controller would replace them.
    if let Some(eviction) = workload.eviction().filter(|_| child.runs && child.has_pods) {
        let due = berth_api::after(eviction.since(), STOP_GRACE);
        return if now < due { Step::Wait(Some(due)) } else { Step::Suspend };
    }
    match resume_time(workload) {
        _ if !child.is_held || workload.eviction().is_some() || workload.is_finished() => Step::Wait(None),
        Some(due) if !child.runs && now < due => Step::Wait(Some(due)),
        _ => Step::Resume,
    }
}

impl JobKind {
    pub(crate) async fn hold_child(&self, object: &JobObject, ancestor: &OwnerReference) -> Outcome {
        let mut workloads = self.jobs.scope.workloads_of(&object.metadata.namespace, ancestor);
        let slices = workloads.clone();
        workloads.retain(|workload| workload.role_among(&slices) == SliceRole::Current);
        let value = to_value(object);
        let job = self.adapter.read(&value).ok().filter(|job| job.ending.is_none());
        let child = Child {
            runs: job.as_ref().is_some_and(|job| job.state == State::Running),
            has_pods: job.is_some_and(|job| job.active),
            is_held: object.metadata.annotations.contains_key(annotation::SUSPENDED_FOR_PARENT),
        };
        let (suspend, event) = match plan(child, &workloads, Timestamp::now()) {
            Step::Wait(until) => return Ok(until),
            Step::Suspend => {
                (true, Some(Event::normal("Suspended", format!("{} {} is not admitted", ancestor.kind, ancestor.name))))
            }
            Step::Resume => (false, None),
        };
        let change = |job: &mut Value| {
            let marks = json::object(job, &["metadata", "annotations"])?;
            marks.remove(annotation::SUSPENDED_FOR_PARENT);
            marks.extend(suspend.then(|| (annotation::SUSPENDED_FOR_PARENT.into(), "true".into())));
            self.adapter.set_suspend(job, suspend)
        };
        self.edit(object, &value, change, event).await
    }
}

#[cfg(test)]
mod tests {
    use berth_api::kueue::{Admission, ClusterQueueSpec};

    use super::*;

    #[test]
    fn a_child_is_suspended_without_quota_and_resumed_only_if_berth_suspended_it() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let (waiting, mut admitted) = (Workload::default(), Workload::default());
        admitted.reserve(Admission::default(), &ClusterQueueSpec::default(), at(0));
        let mut finished = admitted.clone();
        finished.finish("Failed", "", at(0));
        let mut evicted = admitted.clone();
        evicted.set_condition(condition::EVICTED, true, "Preempted", "", at(0));
        let running = Child { runs: true, has_pods: true, is_held: false };
        let stopped = Child { runs: false, has_pods: false, is_held: false };
        let held = Child { is_held: true, ..stopped };
        let cases = [
            (running, &waiting, 0, Step::Suspend),
            (running, &admitted, 0, Step::Wait(None)),
            (running, &finished, 0, Step::Suspend),
            (Child { has_pods: false, ..running }, &finished, 0, Step::Wait(None)),
            (running, &evicted, 29, Step::Wait(Some(at(30)))),
            (running, &evicted, 30, Step::Suspend),
            (held, &evicted, 60, Step::Wait(None)),
            (stopped, &admitted, 60, Step::Wait(None)),
            (held, &admitted, 0, Step::Wait(Some(at(10)))),
            (held, &admitted, 10, Step::Resume),
            (held, &finished, 10, Step::Wait(None)),
        ];
        for (i, (child, workload, now, want)) in cases.into_iter().enumerate() {
            assert_eq!(plan(child, &[Arc::new(workload.clone())], at(now)), want, "case {i}");
        }
    }
}
