//! The pods of an admitted job that wait behind Berth's gate, for a place in their pod set.

use std::collections::HashMap;

use berth_api::{
    event::NO_QUOTA_FOR_POD,
    kueue::{Workload, names::label},
    pod::{Pod, PodSpec, PodTemplate, names::QUOTA_GATE},
};

use crate::{
    finding::Finding,
    hardware::requests,
    model::Model,
    views::{Cause, State},
    words::{amount, clause, count},
};

/// How many pods of one pod set have passed the gate.
#[derive(Clone, Copy, Default)]
struct Started {
    all: usize,
    stopping: usize,
}

impl<'a> Model<'a> {
    /// Nothing if no pod waits, or the manager is only about to start them.
    pub(crate) fn of_gated_pods(&self, pods: &[&Pod], workload: &Workload) -> Option<Finding<'a>> {
        let (gated, started): (Vec<&Pod>, Vec<&Pod>) =
            pods.iter().filter(|pod| !pod.has_ended()).partition(|pod| pod.has_gate(QUOTA_GATE));
        let gated: Vec<_> = gated.into_iter().filter(|pod| !pod.metadata.is_deleting()).collect();
        let mut by_pod_set = HashMap::<_, Started>::new();
        for pod in &started {
            let count = by_pod_set.entry(pod.metadata.label(label::POD_SET)).or_default();
            count.all += 1;
            count.stopping += usize::from(pod.metadata.is_deleting());
        }
        let beside = |pod: &Pod| by_pod_set.get(&pod.metadata.label(label::POD_SET)).copied().unwrap_or_default();
        let (why, remedy) = gated.iter().find_map(|pod| self.obstacle(pod, beside(pod), workload))?;
        let runs = started.iter().any(|pod| pod.status.phase == "Running" && !pod.metadata.is_deleting());
        let waits = if gated.len() == 1 { "waits" } else { "wait" };
        let reason =
            format!("It has its quota, but {} {waits} behind the gate {QUOTA_GATE}: {why}", count(gated.len(), "pod"));
        let state = if runs { State::Running } else { State::Starting };
        Some(Finding::new(state, Cause::NoQuotaForPod, reason).remedy(remedy.to_owned()))
    }

    /// Why one pod has no place, and what would give it one.
    fn obstacle(&self, pod: &Pod, started: Started, workload: &Workload) -> Option<(String, &'static str)> {
        let name = pod.metadata.label(label::POD_SET).unwrap_or_default();
        let assignments = &workload.reservation()?.pod_set_assignments;
        let pod_set = workload.spec.pod_sets.iter().find(|pod_set| pod_set.name == name);
        if let Some((pod_set, assignment)) = pod_set.zip(assignments.iter().find(|it| it.name == name)) {
            let stated = requests(&pod_set.template.read::<PodTemplate>().unwrap_or_default().spec);
            let asked = requests(&pod.spec.read::<PodSpec>().unwrap_or_default());
            let places = usize::try_from(assignment.count.unwrap_or(pod_set.count)).unwrap_or(0);
            if started.all >= places {
                let why = format!("pod set {name} is full, with {} in use", count(places, "place"));
                return Some(match started.stopping {
                    0 => (why, "They start as its other pods end. To run more at once, submit a larger job"),
                    _ => (why, "A place comes free when the pod that is being deleted has stopped"),
                });
            }
            let is_larger = |(resource, most): &(&String, &_)| asked.get(*resource) > Some(*most);
            if let Some((resource, most)) = stated.iter().find(is_larger) {
                let (asked, most) = (amount(resource, asked[resource]), amount(resource, *most));
                let why = format!("pod {} asks for {asked}, and pod set {name} has {most} for each", pod.metadata.name);
                return Some((why, "Undo the change to the pod's requests, or submit a job that asks for that much"));
            }
        }
        let warnings = self.warnings.get(&*pod.metadata.uid)?;
        let refusal =
            warnings.iter().filter(|it| it.reason == NO_QUOTA_FOR_POD).max_by_key(|it| it.metadata.version())?;
        Some((clause(&refusal.message), "If that lasts, submit a job whose pod sets have room for these pods"))
    }
}
