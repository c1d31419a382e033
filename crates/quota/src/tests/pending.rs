//! Which waiting Workloads are reported as active, and which as inadmissible.

use berth_api::kueue::{Workload, names::condition};
use serde_json::json;

use super::site::{Site, key};
use crate::Policy;

fn active_and_inadmissible(site: &Site) -> [usize; 2] {
    let counts = site.scheduler.cluster_queue("a").unwrap().counts;
    assert_eq!(counts, site.scheduler.local_queue(&key("a")).unwrap().counts);
    [counts.active, counts.inadmissible]
}

#[test]
fn those_behind_a_preemptor_are_active_until_it_is_admitted() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "4", &json!({"preemption": {"withinClusterQueue": "LowerPriority"}})).submit("a1=2 a2=2 a3=3");
    assert_eq!(active_and_inadmissible(&site), [0, 1]);
    assert_eq!(active_and_inadmissible(site.submit("a4=4^9 a5=1 a6=1")), [3, 1], "a3 was set aside before");
    assert_eq!(active_and_inadmissible(site.change("a1", Workload::release)), [5, 0], "a release brings it back");
    assert_eq!(active_and_inadmissible(site.release()), [0, 5]);
}

#[test]
fn in_a_strict_queue_all_are_active_that_are_not_backing_off() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "2", &json!({"queueingStrategy": "StrictFIFO"})).submit("a1=2");
    site.submit_spec("a-invalid", &json!({"podSets": []})).submit("a2=2 a3=1 a4=1");
    assert_eq!(active_and_inadmissible(&site), [4, 0]);
    site.change("a4", |a4, now| a4.set_condition(condition::REQUEUED, false, "PodsReadyTimeout", "", now));
    assert_eq!(active_and_inadmissible(&site), [3, 1]);
    site.queue("a", "2", &json!({"queueingStrategy": "StrictFIFO", "stopPolicy": "Hold"})).settle();
    assert_eq!(active_and_inadmissible(&site), [0, 4]);
}
