//! Whether a Workload still describes its job. Only what decides quota and placement is compared, so that
//! defaults and other webhooks' additions restart nothing.

use berth_api::{
    RawJson,
    kueue::{PodSet, Workload},
    pod::{PodSpec, PodTemplate},
};

use super::{Job, Request, Role, State};

/// What is different, if the job could use more than the Workload is charged for, or other nodes.
pub(super) fn mismatch(job: &Job, request: &Request, workload: &Workload) -> Option<String> {
    let stored = &workload.spec;
    if !request.prebuilt && request.spec.queue_name != stored.queue_name {
        return Some("its queue differs".into());
    }
    if !request.prebuilt && request.spec.maximum_execution_time_seconds != stored.maximum_execution_time_seconds {
        return Some("its maximum execution time differs".into());
    }
    reshaped(job, workload)
}

/// The same, for the pods alone.
pub(crate) fn reshaped(job: &Job, workload: &Workload) -> Option<String> {
    let stored = &workload.spec;
    if !job.roles.iter().map(|role| &role.pod_set.name).eq(stored.pod_sets.iter().map(|pod_set| &pod_set.name)) {
        return Some("its pod sets differ".into());
    }
    job.roles.iter().zip(&stored.pod_sets).find_map(|(role, pod_set)| {
        let what = role_mismatch(role, job.state, pod_set, workload)?;
        Some(format!("pod set {} differs in {what}", pod_set.name))
    })
}

fn role_mismatch(role: &Role, state: State, stored: &PodSet, workload: &Workload) -> Option<&'static str> {
    let assignments = workload.reservation().into_iter().flat_map(|admission| &admission.pod_set_assignments);
    let charge =
        assignments.filter(|assignment| assignment.name == stored.name).map(|each| workload.charged(each)).next();
    // Partial admission shrinks a job as it starts, so until then it may be larger than what it is charged for.
    let will_shrink = stored.min_count.is_some() && state == State::Suspended;
    let has_shrunk = stored.min_count.is_some() && charge.is_some_and(|(assigned, _)| assigned == role.pod_set.count);
    let is_scaled_down = state == State::Running && stored.min_count.is_none() && role.pod_set.count < stored.count;
    if role.pod_set.count != stored.count && !has_shrunk && !is_scaled_down {
        return Some("its count");
    }
    if !will_shrink && charge.is_some_and(|(_, charged)| role.needed > charged) {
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

/// Whether pods of two templates are charged the same and may go to the same flavors.
pub fn same_footprint(a: &RawJson, b: &RawJson) -> bool {
    let both = || a.read::<PodTemplate>().ok().zip(b.read::<PodTemplate>().ok());
    a.get() == b.get()
        || both()
            .is_some_and(|(a, b)| footprint(&a.spec) == footprint(&b.spec) && placement(&a.spec) == placement(&b.spec))
}

pub(crate) fn footprint(spec: &PodSpec) -> impl PartialEq {
    (
        &spec.containers,
        &spec.init_containers,
        &spec.resources,
        &spec.overhead,
        &spec.runtime_class_name,
        spec.resource_claims.len(),
    )
}

pub(crate) fn placement(spec: &PodSpec) -> impl PartialEq {
    (&spec.node_selector, spec.required_node_terms(), &spec.tolerations)
}
