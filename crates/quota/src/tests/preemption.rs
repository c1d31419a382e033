//! Who is evicted, without fair sharing.

use serde_json::json;

use super::site::{Site, pod_set};
use crate::Policy;

#[test]
fn within_a_queue_the_fewest_and_least_important_go() {
    let cases = [
        ("Never", "a1=4 a2=4^9", ""),
        ("LowerPriority", "a1=4 a2=4", ""),
        ("LowerPriority", "a1=2^1 a2=2 a3=2^9", "a2"),
        ("LowerPriority", "a1=2 a2=2 a3=2^9", "a2"),
        ("LowerPriority", "a1=1 a2=1 a3=1 a4=3^9", "a3 a2"),
        // The small ones are taken first, and spared when the large one turns out to be enough.
        ("LowerPriority", "a1=3^1 a2=1 a3=3^9", "a1"),
        ("LowerPriority", "a1=2^9 a2=2 a3=4^5", ""),
        ("LowerPriority", "a1=2^9 a2=2 a3=1x4/2^5", "a2"),
    ];
    for (policy, workloads, want) in cases {
        let mut site = Site::new(Policy::default());
        site.queue("a", "4", &json!({"preemption": {"withinClusterQueue": policy}})).submit(workloads);
        assert_eq!(site.evictions.join(" "), want, "{policy}: {workloads}");
    }
}

#[test]
fn a_victim_gets_its_old_place_among_those_of_the_same_second() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "4", &json!({"preemption": {"withinClusterQueue": "LowerPriority"}})).settle();
    let start = site.now;
    for workload in ["a2=4", "a1=4", "a3=4^9"] {
        site.now = start;
        site.submit(workload);
    }
    assert_eq!(site.release().finish("a3").holders(), "a2");
}

#[test]
fn a_resumed_workload_gets_its_old_place_among_those_of_the_same_second() {
    let mut site = Site::new(Policy::default());
    let start = site.queue("a", "4", &json!({})).submit("a1=4").now;
    for workload in ["a3=4", "a2=4"] {
        site.now = start;
        site.submit(workload);
    }
    for active in [false, true] {
        site.change("a3", |workload, _| workload.spec.active = active);
    }
    assert_eq!(site.finish("a1").holders(), "a3");
}

#[test]
fn an_older_workload_may_evict_the_equals_that_overtook_it() {
    for (policy, want) in [("LowerPriority", "a3"), ("LowerOrNewerEqualPriority", "a2")] {
        let mut site = Site::new(Policy::default());
        site.queue("a", "4", &json!({"preemption": {"withinClusterQueue": policy}})).submit("a1=2 a2=4 a3=2");
        assert_eq!(site.finish("a1").release().holders(), want, "{policy}");
    }
}

#[test]
fn a_queue_reclaims_only_what_others_borrow() {
    let cases = [
        ("Never", "b1=2 b2=2 a1=2^9", "b1 b2"),
        ("LowerPriority", "b1=2 b2=2 a1=2", "b1 b2"),
        ("LowerPriority", "b1=2 b2=2 a1=2^1", "b1 b2!InCohortReclamation"),
        ("Any", "b1=2^9 b2=2^9 a1=2", "b1 b2!InCohortReclamation"),
        ("Any", "b1=1 b2=1 b3=1 b4=1 a1=3", "b1 b2 b3 b4"),
        // Borrowers go before its own.
        ("Any", "a1=1 b1=2^9 b2=1^9 a2=1^5", "a1 b1 b2!InCohortReclamation"),
        ("Any", "a1=1 b1=2^9 b2=1^9 a2=2^5", "a1!InClusterQueue b1 b2!InCohortReclamation"),
        ("Any", "a1=2 b1=2 a2=2^5", "a1!InClusterQueue b1"),
    ];
    for (reclaim, workloads, want) in cases {
        let mut site = Site::new(Policy::default());
        let rules = json!({"preemption": {"reclaimWithinCohort": reclaim, "withinClusterQueue": "LowerPriority"}});
        site.queue("a", "2", &rules).queue("b", "2", &json!({})).submit(workloads);
        assert_eq!(site.holders(), want, "{reclaim}: {workloads}");
    }
}

#[test]
fn a_borrower_evicts_only_below_its_own_priority_and_the_threshold() {
    let cases = [
        (json!({}), "b1=4 a1=4^9", "b1"),
        (json!({"policy": "LowerPriority"}), "b1=4 a1=4^9", "b1!InCohortReclaimWhileBorrowing"),
        (json!({"policy": "LowerPriority"}), "b1=4^9 a1=4^9", "b1"),
        (json!({"policy": "LowerPriority", "maxPriorityThreshold": 5}), "b1=4^6 a1=4^9", "b1"),
        (
            json!({"policy": "LowerPriority", "maxPriorityThreshold": 5}),
            "b1=4^5 a1=4^9",
            "b1!InCohortReclaimWhileBorrowing",
        ),
    ];
    for (borrow, workloads, want) in cases {
        let mut site = Site::new(Policy::default());
        site.queue("a", "0", &json!({"preemption": {"reclaimWithinCohort": "Any", "borrowWithinCohort": borrow}}));
        site.queue("b", "0", &json!({})).cohort("all", "4", &json!({})).submit(workloads);
        assert_eq!(site.holders(), want, "{borrow}: {workloads}");
    }
}

#[test]
fn a_queue_reclaims_its_cohorts_quota_from_the_rest_of_the_tree_and_not_from_a_sibling() {
    for (workloads, want) in [("c1=4^9 a1=4", "c1!InCohortReclamation"), ("b1=4 a1=4", "b1")] {
        let (mut site, in_left) = (Site::new(Policy::default()), json!({"cohortName": "left"}));
        site.cohort("left", "4", &json!({"parentName": "all"})).queue("b", "0", &in_left).queue("c", "0", &json!({}));
        site.queue("a", "0", &json!({"cohortName": "left", "preemption": {"reclaimWithinCohort": "Any"}}));
        assert_eq!(site.submit(workloads).holders(), want, "{workloads}");
    }
}

#[test]
fn only_holders_of_the_flavor_that_is_short_are_evicted() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "x:1 y:2", &json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    assert_eq!(site.submit("a1=1 a2=2^1 a3=2^9").holders(), "a1@x a2@y!InClusterQueue");
}

#[test]
fn a_closed_preemption_gate_keeps_a_workload_from_evicting() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "1", &json!({"preemption": {"withinClusterQueue": "LowerPriority"}})).submit("a1=1");
    let pods = pod_set("main", 1, &json!({"cpu": 1}));
    site.submit_spec("a2", &json!({"priority": 9, "podSets": [pods], "preemptionGates": [{"name": "g"}]}));
    site.submit_spec("a3", &json!({"podSets": [pods], "preemptionGates": [{"name": "g"}]}));
    assert_eq!(site.holders(), "a1");
    let says_so = |name| site.why(name).contains("preemption gates");
    assert!(says_so("a2") && !says_so("a3"), "only one of them has a victim");
    let open = json!([{"name": "g", "position": "Open", "lastTransitionTime": site.now}]);
    site.change("a2", |a2, _| a2.status.preemption_gates = serde_json::from_value(open).unwrap());
    assert_eq!(site.release().holders(), "a2");
}

#[test]
fn a_borrower_does_not_evict_those_that_would_reclaim_from_it_at_once() {
    for (reclaim, want) in [("Never", "a1"), ("Any", "b1 b2")] {
        let mut site = Site::new(Policy::default());
        let rules = json!({"reclaimWithinCohort": "Any", "borrowWithinCohort": {"policy": "LowerPriority"}});
        site.queue("a", "3", &json!({"preemption": rules}));
        site.queue("b", "1", &json!({"preemption": {"reclaimWithinCohort": reclaim}}));
        assert_eq!(site.submit("b1=2 b2=1 a1=4^9").release().holders(), want, "{reclaim}");
        assert_eq!(site.evictions.is_empty(), reclaim == "Any");
    }
}

#[test]
fn of_the_ways_to_make_room_the_one_that_costs_its_own_queue_least_is_taken() {
    let cases = [
        // Within its own quota it may take from the borrower, and so loses one of its own instead of two.
        ("a1=1 a2=1 a3=1 b1=4 b2=1 a4=2^1", "b2 a3"),
        // To get within its own quota would cost two, and borrowing what is idle costs one.
        ("a1=1 a2=1 a3=1 a4=1 b1=3 a5=2^1", "a4"),
    ];
    for (workloads, want) in cases {
        let mut site = Site::new(Policy::default());
        let rules = json!({"preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}});
        site.queue("a", "4", &rules).queue("b", "4", &json!({})).submit(workloads);
        site.evictions.sort_by(|a, b| b.cmp(a));
        assert_eq!(site.evictions.join(" "), want, "{workloads}");
    }
}

#[test]
fn a_cohort_that_is_over_its_quota_through_a_stopped_queue_still_gives_way() {
    let (mut site, in_left) = (Site::new(Policy::default()), json!({"cohortName": "left"}));
    site.cohort("left", "0", &json!({"parentName": "all"})).queue("a", "4", &in_left).queue("b", "4", &in_left);
    site.queue("z", "8", &json!({"preemption": {"reclaimWithinCohort": "Any"}})).submit("a1=6 b1=6");
    site.queue("b", "4", &json!({"cohortName": "left", "stopPolicy": "Hold"}));
    assert_eq!(site.submit("z1=6").holders(), "a1!InCohortReclamation b1");
}

#[test]
fn one_that_is_larger_than_its_queue_and_the_rest_of_its_cohorts_quota_evicts_no_one() {
    for parent in [None, Some("top")] {
        let mut site = Site::new(Policy::default());
        site.cohort("all", "0", &json!({"parentName": parent})).queue("b", "2", &json!({}));
        site.queue("a", "2", &json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
        assert_eq!(site.submit("a1=1 a2=4^9").holders(), "a1", "{parent:?}");
    }
}

#[test]
fn a_borrower_gets_no_turn_before_one_that_would_reclaim_from_it() {
    for (reclaim, want) in [("Never", "a1 b1"), ("Any", "a1 a2")] {
        let mut site = Site::new(Policy::default());
        site.queue("a", "2", &json!({"preemption": {"reclaimWithinCohort": reclaim}})).queue("b", "0", &json!({}));
        site.queue_up("b1=1 a1=1 a2=1");
        // Each decision has a cycle to itself, so none can be taken back.
        for _ in 0..9 {
            let cycle = site.cycle_for(0);
            site.due.extend(cycle.touched);
        }
        assert_eq!((site.settle().holders().as_str(), site.evictions.len()), (want, 0), "{reclaim}");
    }
}
