//! What every random site has.

use berth_api::kueue::Workload;

pub(super) const FLAVORS: [&str; 2] = ["x", "y"];
pub(super) const RESOURCES: [&str; 2] = ["gpu", "fpga"];

pub(super) fn per_pod(workload: &Workload, pod_set: usize) -> [i64; 2] {
    let template = workload.spec.pod_sets[pod_set].template.to_value();
    RESOURCES.map(|name| template["spec"]["containers"][0]["resources"]["requests"][name].as_i64().unwrap())
}
