//! Whether a Workload still describes its job. Only what decides quota and placement is compared, so that
//! defaults and other webhooks' additions restart nothing.

use berth_api::{
    kueue::{PodSet, Workload},
    pod::PodTemplate,
};
use berth_workload::{Request, footprint, placement, same_topology};

use crate::job::{Job, Role, State};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Mismatch {
    #[error("its queue differs")]
    Queue,
    #[error("its maximum execution time differs")]
    MaxExecutionTime,
    #[error("its deadline is later")]
    Deadline,
    #[error("the topology that it asks for differs")]
    Topology,
    #[error("its pod sets differ")]
    PodSets,
    #[error("pod set {name} differs in {aspect}")]
    PodSet { name: String, aspect: &'static str },
}

/// What is different, if the job could use more than the Workload is charged for, or other nodes.
pub(super) fn mismatch(job: &Job, request: &Request, workload: &Workload) -> Option<Mismatch> {
    let stored = &workload.spec;
    if !request.prebuilt && request.spec.queue_name != stored.queue_name {
        return Some(Mismatch::Queue);
    }
    if !request.prebuilt && request.spec.maximum_execution_time_seconds != stored.maximum_execution_time_seconds {
        return Some(Mismatch::MaxExecutionTime);
    }
    if !request.prebuilt && request.outlasts(workload) {
        return Some(Mismatch::Deadline);
    }
    // A job that has started is left where it is, and its template may have gained an annotation.
    let is_held_back = !request.prebuilt && job.state == State::Suspended;
    let is_misplaced = is_held_back && !same_topology(&request.spec.pod_sets, &stored.pod_sets);
    reshaped(job, workload).or(is_misplaced.then_some(Mismatch::Topology))
}

/// The same, for the pods alone.
pub(crate) fn reshaped(job: &Job, workload: &Workload) -> Option<Mismatch> {
    let stored = &workload.spec;
    if !job.roles.iter().map(|role| &role.pod_set.name).eq(stored.pod_sets.iter().map(|pod_set| &pod_set.name)) {
        return Some(Mismatch::PodSets);
    }
    job.roles.iter().zip(&stored.pod_sets).find_map(|(role, pod_set)| {
        let aspect = role_mismatch(role, job.state, pod_set, workload)?;
        Some(Mismatch::PodSet { name: pod_set.name.clone(), aspect })
    })
}

fn role_mismatch(role: &Role, state: State, stored: &PodSet, workload: &Workload) -> Option<&'static str> {
    let charge = workload.assignment(&stored.name).map(|assignment| workload.charged(assignment));
    // Partial admission shrinks a job as it starts, so until then it may be larger than what it is charged for.
    let will_shrink = stored.min_count.is_some() && state == State::Suspended;
    let has_shrunk = stored.min_count.is_some() && charge.is_some_and(|(assigned, _)| assigned == role.pod_set.count);
    let is_scaled_down = state == State::Running && stored.min_count.is_none() && role.pod_set.count < stored.count;
    let may_grow = state == State::Running && workload.is_slice();
    if role.pod_set.count != stored.count && !has_shrunk && !is_scaled_down && !may_grow {
        return Some("its count");
    }
    if !will_shrink && !may_grow && charge.is_some_and(|(_, charged)| role.needed > charged) {
        return Some("the pods that it still needs");
    }

    let spec = |pod_set: &PodSet| pod_set.template.read::<PodTemplate>().map(|template| template.spec);
    let (Ok(live), Ok(stored)) = (spec(&role.pod_set), spec(stored)) else { return Some("its template") };
    if footprint(&live) != footprint(&stored) {
        return Some("its resources");
    }
    // A job that has started carries its flavors' selectors and tolerations, which the Workload does not.
    (state == State::Suspended && placement(&live) != placement(&stored)).then_some("its placement")
}
