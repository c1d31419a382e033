//! How a running job asks for more pods: with a larger slice, which waits while the job runs on.

use std::sync::Arc;

use berth_api::{
    Meta,
    kueue::{
        PodSet, Workload, WorkloadSpec,
        names::{RESOURCE_IN_USE, annotation, reason},
    },
    pod::Pod,
};
use berth_workload::{Lifecycle, LivePods, Step as WorkloadStep, may_run, pod_set_of};
use jiff::Timestamp;
use serde_json::json;

use super::next_step::Step;
use crate::job::{Job, State};

/// A job that has a slice.
pub(crate) struct Growth<'a> {
    pub(crate) job: &'a Job,
    pub(crate) base: &'a Workload,
    pub(crate) replacements: &'a [Arc<Workload>],
    /// Whether a MultiKueue manager makes and resizes its slices.
    pub(crate) is_copy: bool,
    pub(crate) now: Timestamp,
}

impl Growth<'_> {
    /// What goes before `step`, the base's own. A replacement is admitted on top of what its base holds, so it must be
    /// gone before the base changes. `name` gives one for a new slice.
    pub(crate) fn plan(&self, step: Step, name: impl FnOnce() -> String) -> Step {
        let is_idle = matches!(step, Step::Workload(WorkloadStep::Wait(_)));
        // The only status that a running job's slice gets is its readiness.
        let stays = is_idle || matches!(step, Step::Start(_) | Step::Workload(WorkloadStep::SetStatus(..)));
        if self.is_copy && stays {
            return step;
        }
        let mut wanted = self.wanted().filter(|_| stays);
        if self.replacements.is_empty() {
            let create = |pod_sets| WorkloadStep::Create(Box::new(self.replacement(name(), pod_sets))).into();
            return wanted.filter(|_| is_idle).map_or(step, create);
        }
        let mut steps = self.replacements.iter().map(|it| follow(it, wanted.take(), self.now));
        steps.find(|step| step.target().is_some()).map_or(step, Step::Workload)
    }

    /// While it waits to grow, its own status counts pods that cannot start.
    pub(crate) fn is_ready_as_admitted(&self, pods: &[Arc<Pod>]) -> bool {
        let pod_sets = &self.base.spec.pod_sets;
        let is_ready = |pod_set: &PodSet| {
            let own = pods.iter().filter(|pod| pod_set_of(pod_sets, pod).is_some_and(|its| its.name == pod_set.name));
            let ready = own.filter(|pod| pod.is("Ready") || pod.status.phase == "Succeeded").count();
            usize::try_from(self.base.pods_held(&pod_set.name)).is_ok_and(|held| ready >= held)
        };
        self.wanted().is_some() && pod_sets.iter().all(is_ready)
    }

    /// Nothing unless it needs more pods than it holds. A pod set that shrinks does so as its pods stop.
    fn wanted(&self) -> Option<Vec<PodSet>> {
        let Self { job, base, .. } = self;
        let pairs =
            || job.roles.iter().zip(&base.spec.pod_sets).map(|(role, it)| (role.needed, it, base.pods_held(&it.name)));
        let runs = job.state == State::Running && job.ending.is_none() && base.is_slice() && may_run(base);
        (runs && pairs().any(|(needed, _, held)| needed > held))
            .then(|| pairs().map(|(needed, it, held)| PodSet { count: needed.max(held), ..it.clone() }).collect())
    }

    /// The templates are the base's, since those of the job have what its start added.
    fn replacement(&self, name: String, pod_sets: Vec<PodSet>) -> Workload {
        let Meta { namespace, labels, mut annotations, owner_references, .. } = self.base.metadata.clone();
        annotations.insert(annotation::SLICE_REPLACEMENT_FOR.into(), self.base.metadata.key().to_string());
        let finalizers = vec![RESOURCE_IN_USE.into()];
        Workload {
            metadata: Meta { name, namespace, labels, annotations, finalizers, owner_references, ..Meta::default() },
            spec: WorkloadSpec { pod_sets, ..self.base.spec.clone() },
            ..Workload::default()
        }
    }
}

/// It is finished and not deleted, since only such a write fails if an admission has come first.
pub(crate) fn withdraw(replacement: &Workload, now: Timestamp) -> WorkloadStep {
    let lifecycle = Lifecycle { workload: replacement, pods: LivePods::None, now };
    lifecycle.finish(reason::OUT_OF_SYNC, "The job no longer waits for this slice")
}

/// One that waits is resized in place, which keeps its position in its queue.
fn follow(replacement: &Workload, wanted: Option<Vec<PodSet>>, now: Timestamp) -> WorkloadStep {
    let Some(wanted) = wanted else { return withdraw(replacement, now) };
    let lifecycle = Lifecycle { workload: replacement, pods: LivePods::None, now };
    let sizes = replacement.spec.pod_sets.iter().map(|pod_set| replacement.needed(pod_set));
    match lifecycle.release() {
        Some(release) => release,
        None if sizes.eq(wanted.iter().map(|pod_set| pod_set.count)) => WorkloadStep::Wait(None),
        None if replacement.holds_quota() || !replacement.status.reclaimable_pods.is_empty() => {
            withdraw(replacement, now)
        }
        None => lifecycle.patch(json!({"spec": {"podSets": wanted}})),
    }
}
