//! What the scheduler knows of each flavor's nodes.

use std::collections::BTreeMap;

use berth_api::Quantity;
use berth_quota::FlavorReport;
use berth_runtime::Gauges;

type Metric = (&'static str, &'static str);

const CAPACITY: Metric =
    ("berth_flavor_capacity", "Always 1; the labels say whether admission looks at nodes, and why.");
const ALL: Metric = ("berth_flavor_accelerators", "Accelerators on the flavor's nodes.");
const USABLE: Metric = ("berth_flavor_accelerators_usable", "Those on nodes that take new pods.");
const FREE: Metric = ("berth_flavor_accelerators_free", "Usable ones that no pod or admitted Workload has.");
const STRANDED: Metric = ("berth_flavor_accelerators_stranded", "Free ones on nodes that are partly used.");
const ON_A_NODE: Metric = ("berth_flavor_accelerators_most_free_on_a_node", "The most that are free on one node.");
const IN_A_RACK: Metric = ("berth_flavor_accelerators_most_free_in_a_rack", "The most that are free in one rack.");

pub(super) fn report(gauges: &mut Gauges, flavors: &BTreeMap<String, FlavorReport>) {
    for (flavor, report) in flavors {
        let (capacity, reason) = (format!("{:?}", report.capacity), format!("{:?}", report.why));
        gauges.count(CAPACITY, &[("flavor", flavor), ("capacity", &capacity), ("reason", &reason)], 1);
        for (resource, counts) in &report.accelerators {
            let amounts = [
                (ALL, counts.total),
                (USABLE, counts.usable),
                (FREE, counts.free),
                (STRANDED, counts.stranded),
                (ON_A_NODE, counts.most_on_a_node),
                (IN_A_RACK, counts.most_in_a_rack),
            ];
            for (metric, amount) in amounts {
                let labels = [("flavor", &**flavor), ("resource", resource)];
                gauges.set(metric, &labels, Quantity::of(resource, amount).to_f64());
            }
        }
    }
}
