//! Who may use room that is kept for a Workload that has waited long.

use berth_api::kueue::names::annotation;
use serde_json::json;

use super::{
    cluster::cluster,
    site::{Site, key, pod_set},
};
use crate::Policy;

/// `a9` waits for all 8 CPUs of the quota, or of the one node, and the 4 that are free are kept for it.
fn gathering(by_nodes: bool, running: &str) -> Site {
    let mut site = if by_nodes { cluster("n1=8") } else { Site::new(Policy::default()) };
    if !by_nodes {
        site.queue("a", "8", &json!({annotation::MAXIMUM_WAIT: "30m"}));
    }
    site.queue("b", "0", &json!({})).submit(running).submit("a9=8").sleep(1800);
    site
}

#[test]
fn only_work_whose_limit_ends_before_the_owner_could_start_is_let_in() {
    let cases = [
        ("a1=4:2400", "a2=4:500", "a1 a2"),
        ("a1=4:2400", "b2=4:500", "a1 b2"),
        ("a1=4:2400", "a2=4:700", "a1"),
        ("a1=4:2400", "b2=4:700", "a1"),
        ("a1=4:2400", "a2=4", "a1"),
        // Nothing enforces a stated run time.
        ("a1=4:2400", "a2=4?5", "a1"),
        ("a1=4?2400", "a2=4:500", "a1 a2"),
        ("a1=4:9000?2400", "a2=4:700", "a1"),
        // It could end at any moment.
        ("a1=4", "a2=4:5", "a1"),
        ("a0=2 a1=2:2400", "a2=4:500", "a0 a1 a2"),
        // The short ones of a class need not be its first.
        ("a1=4:2400", "a2=2:900 a3=2 a4=2:500 a5=2:400 a6=2:300", "a1 a4 a5"),
    ];
    for (by_nodes, (running, arrivals, want)) in [false, true].into_iter().flat_map(|it| cases.map(|case| (it, case))) {
        let mut site = gathering(by_nodes, running);
        assert_eq!(site.queue_up(arrivals).settle().holders(), want, "{by_nodes} {running} {arrivals}");
    }
}

#[test]
fn backfill_that_comes_and_goes_costs_no_writes_to_those_that_wait() {
    let mut site = cluster("n1=8 n2=8");
    site.queue("a", "16", &json!({})).queue("b", "0", &json!({}));
    site.submit("a0=5:9000").submit("a1=5:9000").submit("a8=6 b9=6").sleep(1800).submit("a2=3 a3=3");
    let mut writes_of_backfill = || {
        let before = site.writes;
        assert_eq!(site.submit("b1=3:100 b2=3:100 b3=3:100").delete("b1").holders(), "a0 a1 b2 b3");
        assert_eq!(site.delete("b2").delete("b3").holders(), "a0 a1");
        site.writes - before
    };
    // Three admissions and one wait. Only the first time do the others hear of it.
    assert!(writes_of_backfill() > 4);
    assert_eq!(writes_of_backfill(), 4);
}

#[test]
fn a_grace_period_and_a_policys_default_limit_count() {
    for (grace, want) in [(400, "a1 a2"), (600, "a1")] {
        let mut pods = pod_set("main", 1, &json!({"cpu": 4}));
        pods["template"]["spec"]["terminationGracePeriodSeconds"] = grace.into();
        let mut site = gathering(false, "a1=4:2400");
        assert_eq!(site.submit_spec("a2", &json!({"podSets": [pods]})).holders(), "a1");
        assert_eq!(site.policy("a", &json!({"runTime": {"default": "100s"}})).settle().holders(), want);
    }
}

#[test]
fn the_short_one_is_found_behind_any_number_that_are_each_a_little_shorter_than_the_last() {
    let mut site = gathering(false, "a1=4:3000");
    let long: Vec<_> = (0..40).map(|i| format!("a{}=4:{}", 10 + i, 5000 - i)).collect();
    assert_eq!(site.queue_up(&long.join(" ")).submit("a99=4:60").holders(), "a1 a99");
}

#[test]
fn one_that_the_owner_could_evict_gives_no_time_for_backfill() {
    let mut site = Site::new(Policy::default());
    let spec = json!({annotation::MAXIMUM_WAIT: "1s", "preemption": {"withinClusterQueue": "LowerPriority"}});
    site.queue("a", "8", &spec).submit("a1=2:9000 a2=2^5:100 a9=8^5").sleep(2);
    assert_eq!(site.submit("a3=2^5:500 a4=2^5:50").holders(), "a1 a2 a4");
}

#[test]
fn movable_work_needs_no_limit_and_is_evicted_when_the_owner_can_start_also_after_a_restart() {
    for (by_nodes, restarts) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut site = gathering(by_nodes, "a1=4");
        assert_eq!(site.submit("a2=4").make_movable("a2").holders(), "a1 a2");
        if restarts {
            site.restart().settle();
        }
        assert_eq!(site.finish("a1").holders(), "a2!Backfill");
        assert_eq!(site.release().holders(), "a9");
    }
}

#[test]
fn movable_work_that_started_before_the_room_was_kept_is_not_backfill() {
    for by_nodes in [false, true] {
        let mut site = gathering(by_nodes, "a1=2 a2=2");
        assert_eq!(site.make_movable("a2").finish("a1").holders(), "a2");
    }
}

#[test]
fn a_strict_queue_stays_strict() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "8", &json!({"queueingStrategy": "StrictFIFO", annotation::MAXIMUM_WAIT: "1s"}));
    assert_eq!(site.submit("a1=4:9000 a9=8").sleep(2).submit("a2=1:5").holders(), "a1");
}

#[test]
fn the_nodes_that_come_free_first_are_kept() {
    let mut site = cluster("n1=8 n2=8");
    site.start("a1=4:9000@n1 a2=2:5000@n2 a3=2:4000@n2").submit("a9=8").sleep(1800);
    assert_eq!(site.scheduler.kept_nodes(&key("a9")), ["n2"]);
}
