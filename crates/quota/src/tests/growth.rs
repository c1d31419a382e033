//! The scheduler's work is in proportion to what changes, and can be cut into cycles of any length.

use berth_api::kueue::names::annotation;
use serde_json::{Value, json};

use super::site::{Site, fair};
use crate::Policy;

const QUEUES: &str = "abcdefghijklmnopqrstuvwxyz";

fn with_rules(mut spec: Value) -> Value {
    spec["preemption"] = json!({"withinClusterQueue": "LowerOrNewerEqualPriority", "reclaimWithinCohort": "Any"});
    spec
}

/// Each is a class of its own, and has a priority and a size that have nothing to do with each other.
fn distinct(queue: char, count: usize) -> String {
    (0..count).map(|i| format!("{queue}{i}={}m^{} ", 500 + i * 37 % 500, i * 53 % count)).collect::<Vec<_>>().concat()
}

/// Runs every Workload to its end, one at a time, and returns the attempts for each time that one was queued.
fn attempts_to_drain(site: &mut Site) -> usize {
    let count = site.settle().workloads.len();
    while let Some(key) = site.release().workloads.iter().find(|(_, it)| it.holds_quota()).map(|(key, _)| key.clone()) {
        site.delete(key.name());
    }
    assert!(site.workloads.is_empty());
    site.attempts / (count + site.evictions.len())
}

#[test]
fn a_release_tries_only_those_of_a_queue_that_could_use_it() {
    for spec in [json!({}), json!({"queueingStrategy": "StrictFIFO"}), json!({annotation::GUARANTEED_RUN_TIME: "1h"})] {
        let mut site = Site::new(Policy::default());
        site.queue("a", "5", &with_rules(spec.clone())).submit(&distinct('a', 200));
        let attempts = attempts_to_drain(&mut site);
        assert!(attempts < 6, "{attempts} for each, with {spec}");
    }
}

#[test]
fn a_release_tries_only_the_queues_of_a_cohort_that_could_use_it() {
    for policy in [Policy::default(), fair()] {
        let mut site = Site::new(policy);
        for queue in QUEUES.chars() {
            site.queue(&queue.to_string(), "2", &with_rules(json!({})));
        }
        for queue in QUEUES.chars() {
            site.queue_up(&distinct(queue, 4)).settle().release();
        }
        let attempts = attempts_to_drain(&mut site);
        assert!(attempts < 8, "{attempts} for each");
    }
}

#[test]
fn a_cycle_with_no_time_hands_over_one_decision_and_trees_take_turns() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "100", &json!({})).queue("b", "1", &json!({"cohortName": null}));
    site.queue_up(&(0..100).map(|i| format!("a{i}=1 ")).collect::<Vec<_>>().concat()).queue_up("b1=1");
    assert_eq!(site.cycle_for(0).admitted, 0, "only the first of the two classes has its place");
    let cycles = [(); 2].map(|()| site.cycle_for(0));
    assert!(cycles.iter().all(|cycle| cycle.admitted == 1 && cycle.next == Some(site.now)));
    assert!(cycles.iter().any(|cycle| cycle.touched[0].name() == "b1"));
    assert_eq!(site.cycle().admitted, 99);
}

#[test]
fn those_that_have_too_few_victims_are_not_tried_again() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "8", &json!({"preemption": {"reclaimWithinCohort": "LowerPriority"}})).queue("b", "0", &json!({}));
    site.submit("b1=7^999 b2=100m^-1").submit(&(0..50).map(|i| format!("a{i}=3^{i} ")).collect::<Vec<_>>().concat());
    let before = site.attempts;
    assert_eq!(site.submit("b3=100m^999").attempts, before + 1);
}
