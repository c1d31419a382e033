//! What keeps a large or important Workload from being passed by: claims, guaranteed run time and maximum wait.

use berth_api::kueue::{
    Workload,
    names::{annotation, condition},
};
use serde_json::json;

use super::site::{Site, key};
use crate::{Decision, Policy, cycle::NOMINATION_LIFE};

/// `a3` has preempted `a1` and `a2`, which have not stopped yet.
fn preempting() -> Site {
    let mut site = Site::new(Policy::default());
    site.queue("a", "5", &json!({"preemption": {"withinClusterQueue": "LowerPriority"}})).submit("a1=2 a2=2 a3=5^9");
    assert_eq!(site.holders(), "a1!InClusterQueue a2!InClusterQueue");
    site
}

#[test]
fn the_claim_is_stored_before_anyone_is_evicted() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "1", &json!({"preemption": {"withinClusterQueue": "LowerPriority"}})).submit("a1=1");
    site.queue_up("a2=1^9");
    site.cycle();
    let decision = |site: &Site, name| site.scheduler.decision(&site.workloads[&key(name)].metadata);
    let [None, Some(claim @ Decision::Nominate(_))] = ["a1", "a2"].map(|name| decision(&site, name)) else {
        panic!("no claim comes first")
    };
    site.write(&key("a2"), &claim);
    site.tell(&key("a2"));
    assert!(matches!(decision(&site, "a1"), Some(Decision::Evict(_))));
}

#[test]
fn freed_quota_goes_to_the_preemptor_and_not_to_victims_or_newcomers_even_across_restarts() {
    for restarts in [false, true] {
        let mut site = preempting();
        site.change("a1", Workload::release).queue_up("a4=1");
        if restarts {
            site.restart();
        }
        assert_eq!(site.settle().holders(), "a2!InClusterQueue");
        assert_eq!(site.release().holders(), "a3");
        assert_eq!((site.evictions.len(), site.has_claim("a3")), (2, false));
    }
}

#[test]
fn a_claim_expires_if_a_victim_never_leaves() {
    let mut site = preempting();
    site.change("a1", Workload::release).sleep(NOMINATION_LIFE.as_secs() - 1).restart().settle();
    assert_eq!((site.holders().as_str(), site.has_claim("a3")), ("a2!InClusterQueue", true));
    site.sleep(1);
    assert_eq!((site.holders().as_str(), site.has_claim("a3")), ("a1 a2!InClusterQueue", false));
}

#[test]
fn a_claim_ends_with_its_preemptor_or_its_quota() {
    assert_eq!(preempting().delete("a3").release().holders(), "a1 a2");
    let mut site = preempting();
    assert_eq!(site.queue("a", "4", &json!({})).settle().release().holders(), "a1 a2");
    assert!(!site.has_claim("a3"));
}

#[test]
fn a_workload_is_safe_for_its_queues_guaranteed_run_time() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "2", &json!({"preemption": {"reclaimWithinCohort": "Any"}}));
    site.queue("b", "0", &json!({annotation::GUARANTEED_RUN_TIME: "1m"})).submit("b1=2 a1=2");
    assert_eq!(site.sleep(59).holders(), "b1");
    assert_eq!(site.sleep(1).holders(), "b1!InCohortReclamation");
}

#[test]
fn past_the_maximum_wait_a_large_workload_gathers_what_a_stream_of_small_ones_frees() {
    for (spec, starved) in [(json!({}), true), (json!({annotation::MAXIMUM_WAIT: "1m"}), false)] {
        let mut site = Site::new(Policy::default());
        site.queue("a", "8", &spec).submit("a-never=9 a0=1 a1=1 a2=1 a3=1 a-large=8");
        for i in 0..20 {
            site.sleep(10).submit(&format!("a{}=1", i + 4)).delete(&format!("a{i}"));
            assert!(i > 4 || site.holders().split(' ').count() == 4, "small ones pass until it is overdue");
        }
        assert_eq!(site.holders(), if starved { "a20 a21 a22 a23" } else { "a-large" });
    }
}

#[test]
fn an_overdue_workload_holds_up_only_those_that_want_its_flavor() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "big:8 small:1", &json!({annotation::MAXIMUM_WAIT: "1m"})).submit("a1=1 a2=8").sleep(60);
    assert_eq!(site.submit("a3=1 a4=1").holders(), "a1@big a3@small");
    assert_eq!(site.why("a4"), "The unused quota is kept for a Workload that goes first");
}

#[test]
fn a_preemptor_whose_victim_never_leaves_turns_to_another() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "2", &json!({"preemption": {"withinClusterQueue": "LowerPriority"}})).submit("a1=1 a2=1 a3=1^9");
    assert_eq!(site.sleep(NOMINATION_LIFE.as_secs()).change("a1", Workload::release).holders(), "a2!InClusterQueue a3");
}

#[test]
fn a_victim_that_preempts_in_turn_waits_for_its_own_victim() {
    let mut site = Site::new(Policy::default());
    let rules = json!({"preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}});
    site.queue("a", "2", &rules).queue("b", "1", &rules).submit("b1=1^1 b2=1^1 b3=1^1 a1=2");
    site.change("b3", |b3, now| {
        b3.release(now);
        b3.spec.priority = Some(5);
    });
    assert_eq!(site.holders(), "b1!InClusterQueue b2!InCohortReclamation");
    assert_eq!(site.change("b2", Workload::release).holders(), "a1 b1!InClusterQueue");
    assert_eq!(site.release().holders(), "a1 b3");
}

#[test]
fn a_victim_that_has_come_back_does_not_let_its_next_preemptor_take_the_first_ones_room() {
    let mut site = Site::new(Policy::default());
    let rules = json!({"preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}});
    site.queue("a", "4", &rules).queue("b", "2", &rules).submit("a0=1^9 a1=1 a2=1 a3=1 b1=1 b2=1").submit("a4=3^9");
    site.finish("b2").change("a1", Workload::release).submit("b3=1");
    assert_eq!(site.holders(), "a0 a1!InCohortReclamation a2!InClusterQueue a3!InClusterQueue b1");
}

#[test]
fn a_preemptor_does_not_let_its_victim_off_at_the_cost_of_a_later_one() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "2", &json!({"preemption": {"withinClusterQueue": "LowerPriority"}})).submit("a1=1^1 a2=1");
    // Nothing that this cycle decides is written yet, so `a2` is to be evicted and runs on.
    site.queue_up("a3=1^9");
    site.cycle();
    assert_eq!(site.submit("a4=1^8").holders(), "a1!InClusterQueue a2");
    assert_eq!(site.release().holders(), "a2 a4");
}

#[test]
fn small_preemptors_share_what_one_victim_frees_and_do_not_wait_for_it_to_evict_the_next() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "8", &json!({"preemption": {"withinClusterQueue": "LowerPriority"}})).submit("a1=4 a2=4");
    site.queue_up("a3=1^9 a4=1^9 a5=1^9 a6=1^9 a7=1^9").settle();
    assert_eq!(site.holders(), "a1!InClusterQueue a2!InClusterQueue");
    assert_eq!(site.change("a2", Workload::release).holders(), "a1!InClusterQueue a3 a4 a5 a6");
}

#[test]
fn a_nomination_that_cannot_be_written_evicts_no_one_and_says_why() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "1", &json!({"preemption": {"withinClusterQueue": "LowerPriority"}})).submit("a1=1");
    site.queue_up("a2=1^9").decide();
    site.scheduler.write_refused(&site.workloads[&key("a2")].metadata, "too large".into(), site.now);
    assert_eq!(site.settle().holders(), "a1");
    assert_eq!(site.why("a2"), "Its admission was refused and will be tried again: too large");
    assert_eq!(site.sleep(30).release().holders(), "a2");
}

#[test]
fn a_claim_of_format_version_1_keeps_its_room() {
    let mut site = preempting();
    site.change("a1", Workload::release).edit(&key("a3"), |a3, now| {
        let admission =
            r#"{"clusterQueue":"a","podSetAssignments":[{"name":"main","flavors":{"cpu":"default"},"count":1}]}"#;
        let stored = format!(r#"{{"formatVersion":"1","since":"{now}","admission":{admission}}}"#);
        let message = format!("This quota is kept for it while its victims stop: {stored}");
        a3.set_condition(condition::QUOTA_CLAIMED, true, "Preempting", &message, now);
        // It could make no new claim.
        a3.spec.priority = Some(0);
    });
    assert_eq!(site.restart().settle().holders(), "a2!InClusterQueue");
    assert_eq!(site.release().holders(), "a3");
}

#[test]
fn quota_that_is_being_released_goes_to_the_next_in_order_and_not_to_whoever_could_preempt() {
    let (mut site, rules) =
        (Site::new(Policy::default()), json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    site.queue("a", "4", &json!({})).queue("b", "4", &rules).queue("c", "6", &rules);
    site.submit("b1=3^9 b2=1 c1=10 a1=4 b3=4^5 c2=6^9");
    assert_eq!(site.release().holders(), "a1 b1 b2 c2");
}

#[test]
fn a_reservation_keeps_no_queue_off_its_own_quota_of_another_flavor() {
    for (borrower, want) in [("", "a1@g x1@f"), ("y1=4", "a1@g x1@f")] {
        let mut site = Site::new(Policy::default());
        site.queue("x", "f:8", &json!({"queueingStrategy": "StrictFIFO"})).queue("y", "g:0", &json!({}));
        site.queue("a", "f:0 g:4", &json!({"preemption": {"reclaimWithinCohort": "Any"}}));
        assert_eq!(site.submit("x1=4 x2=8").submit(borrower).submit("a1=4").release().holders(), want, "{borrower}");
    }
}
