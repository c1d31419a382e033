//! The parts of a pod that decide its quota and its flavors.

use berth_api::{
    RawJson,
    kueue::PodSet,
    pod::{PodSpec, PodTemplate},
};

/// Whether pods of two templates are charged the same and may go to the same flavors.
pub fn same_footprint(a: &RawJson, b: &RawJson) -> bool {
    let both = || a.read::<PodTemplate>().ok().zip(b.read::<PodTemplate>().ok());
    a.get() == b.get()
        || both()
            .is_some_and(|(a, b)| footprint(&a.spec) == footprint(&b.spec) && placement(&a.spec) == placement(&b.spec))
}

/// Whether two lists of the same pod sets ask for the same topology. How their pods are numbered does not matter.
pub fn same_topology(a: &[PodSet], b: &[PodSet]) -> bool {
    a.iter().zip(b).all(|(a, b)| a.asked() == b.asked())
}

pub fn footprint(spec: &PodSpec) -> impl PartialEq {
    let sizes = [&spec.containers, &spec.init_containers]
        .map(|list| list.iter().map(|it| (&it.name, &it.resources, &it.restart_policy)).collect::<Vec<_>>());
    (sizes, &spec.resources, &spec.overhead, &spec.runtime_class_name, &spec.resource_claims)
}

pub fn placement(spec: &PodSpec) -> impl PartialEq {
    (&spec.node_selector, spec.required_node_terms(), &spec.tolerations)
}
