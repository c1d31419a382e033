//! Reservations: maintenance windows and bookings.

use serde_json::json;

use super::cluster::{cluster, racks};

#[test]
fn work_that_would_overrun_a_window_goes_elsewhere_or_waits() {
    let cases = [
        // (start, Workload, whether the other node is full, where it goes)
        (600, "a1=4:500", false, "m1"),
        (600, "a1=4:700", false, "n1"),
        (600, "a1=4:700", true, ""),
        (600, "a1=4?60", true, ""),
        // With no limit it is taken to run for a day, or for longer if it says so.
        (90_000, "a1=4", false, "n1"),
        (90_000, "a1=4", true, "m1"),
        (90_000, "a1=4?100000", true, ""),
        (600, "a1=4~x", true, "m1"),
        (-5, "a1=4:1~x", true, ""),
    ];
    for (start, workload, is_full, want) in cases {
        for mut site in [cluster("m1=4 n1=8"), racks("m1=4 n1=8")] {
            site.start(if is_full { "a0=8@n1" } else { "" }).reserve("m", (start, 200_000), &[]).submit(workload);
            assert_eq!(site.nodes_of("a1"), want, "{start} {workload}");
            assert_eq!(site.why("a1").contains("Reservation work has nodes of flavor default from"), want.is_empty());
        }
    }
}

#[test]
fn a_window_is_empty_by_its_start_with_no_needless_eviction_and_opens_at_its_end() {
    let mut site = cluster("m1=8 n1=2");
    site.start("a1=2:580@m1 a2=3@m1 a3=3:700@m1 a4=2@n1").reserve("m", (600, 900), &[]);
    assert_eq!(site.run_for(564).holders(), "a1 a2 a3 a4");
    assert_eq!(site.run_for(2).restart().holders(), "a1 a3 a4");
    assert_eq!(site.run_for(30).holders(), "a4");
    assert_eq!(site.evictions, ["a2", "a3"]);
    assert_eq!(site.run_for(303).holders(), "a4");
    assert_eq!(site.run_for(1).holders(), "a2 a3 a4");
}

#[test]
fn a_booking_keeps_nodes_for_its_queues_until_it_is_deleted() {
    let mut site = cluster("m1=8");
    site.queue("b", "8", &json!({})).submit("a1=2 b1=2").reserve("m", (0, 900), &["b"]).release();
    assert_eq!(site.submit("a2=1:1 b2=2").holders(), "b1 b2");
    assert_eq!(site.reservation("work", None).settle().holders(), "a1 a2 b1 b2");
}

#[test]
fn no_one_is_evicted_and_no_quota_is_kept_for_work_that_a_window_rules_out() {
    let mut site = cluster("m1=8 n1=2");
    let spec = json!({"berth.dev/maximum-wait": "1s", "preemption": {"withinClusterQueue": "LowerPriority"}});
    site.queue("a", "9", &spec).start("a1=8:500@m1").reserve("m", (600, 900), &[]).submit("a9=8^5").sleep(5);
    assert_eq!(site.submit("a2=1^5").holders(), "a1 a2");
}

#[test]
fn pods_that_lose_their_node_do_not_go_to_a_reserved_one() {
    let mut site = cluster("m1=4 n1=4 n2=8");
    site.start("a1=4@n1").reserve("m", (600, 900), &[]).set_node("n1", None);
    assert_eq!(site.settle().nodes_of("a1"), "n2");
}

#[test]
fn a_claim_ends_once_its_preemptor_would_overrun_the_window() {
    let mut site = cluster("m1=8");
    site.submit("a1=8:500").reserve("m", (600, 900), &[]).submit("a9=8^5:500").sleep(200).release();
    assert_eq!(site.holders(), "a1");
    assert!(site.why("a9").contains("Reservation work"), "{}", site.why("a9"));
}

#[test]
fn movable_work_is_not_let_back_in_at_the_moment_that_it_must_leave() {
    let mut site = cluster("m1=8");
    site.submit("a1=8").make_movable("a1").reserve("m", (600, 900), &[]).sleep(565).release();
    assert_eq!((site.holders().as_str(), site.evictions.len()), ("", 1));
}
