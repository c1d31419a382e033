//! Making room on nodes: by preemption, by moving Workloads, and by keeping nodes for one that waits.

use berth_api::kueue::{Workload, names::annotation};
use serde_json::json;

use super::{
    cluster::{asking, cluster, placing, racks},
    site::{Site, fair, key, pod_set},
};
use crate::{PodState, Policy};

#[test]
fn the_cheapest_victims_that_clear_a_placement_are_evicted() {
    let cases = [
        // (running, preemptor, victims, its nodes)
        ("a1=4@n1 a2=4@n1 a3=4@n2 a4=4^9@n2", "a9=8^5", "a1 a2", "n1"),
        ("a1=4@n1 a2=4@n1 a3=1@n2", "a9=8^5", "a3", "n2"),
        ("a1=1^2@n1 a2=4^1@n2 a3=4^1@n2", "a9=8^5", "a2 a3", "n2"),
        ("a1=1@n1 a2=7@n1 a3=8@n2", "a9=1^5", "a1", "n1"),
        ("a1=4@n1 a2=2@n1 a3=2@n1 a4=8^9@n2", "a9=4^5", "a1", "n1"),
        ("a1=5x2@n1,n2 a2=3@n1 a3=3@n2", "a9=5x2^5", "a1", "n1 n2"),
        ("a1=4^9@n1 a2=4@n1 a3=4^9@n2 a4=4@n2", "a9=8^5", "", ""),
    ];
    for (running, preemptor, victims, nodes) in cases {
        let mut site = cluster("n1=8 n2=8");
        site.start(running).submit(preemptor).release().evictions.sort();
        assert_eq!((site.evictions.join(" ").as_str(), site.nodes_of("a9").as_str()), (victims, nodes), "{running}");
    }
}

#[test]
fn victims_for_nodes_also_free_the_quota() {
    let mut site = cluster("n1=8 n2=8");
    site.queue("a", "16", &json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    site.start("a1=4@n1 a2=4^9@n2 a3=4@n1 a4=4@n2").submit("a9=8^5").release();
    assert_eq!(site.holders(), "a2 a4 a9");
    assert_eq!(site.evictions.len(), 2);
}

#[test]
fn one_that_holds_only_memory_is_evicted_from_the_node_too() {
    let quota = |name| json!({"name": name, "nominalQuota": 99});
    let groups = json!([{"coveredResources": ["cpu", "memory"], "flavors": [{"name": "default", "resources": [quota("cpu"), quota("memory")]}]}]);
    let mut site = cluster("n1=8");
    site.queue("a", "0", &json!({"resourceGroups": groups, "preemption": {"withinClusterQueue": "LowerPriority"}}));
    site.submit("a1=8").submit_spec("a2", &json!({"podSets": [pod_set("main", 1, &json!({"memory": 8}))]}));
    site.submit_spec("a9", &json!({"priority": 1, "podSets": [pod_set("main", 1, &json!({"cpu": 8, "memory": 1}))]}));
    assert_eq!(site.release().holders(), "a9");
}

#[test]
fn the_cheapest_rack_is_cleared_whole_or_in_slices() {
    let in_slices = json!({"podSetSliceRequiredTopology": "rack", "podSetSliceSize": 2});
    for request in [json!({"required": "rack"}), in_slices] {
        let mut site = racks("a1=8 a2=8 b1=8 b2=8");
        site.start("a1=1@a1 a2=8@a2 a3=2@b1 a4=2@b2");
        site.submit_spec("a9", &json!({"priority": 1, "podSets": [asking("main", 8, 2, &request)]}));
        assert_eq!(site.holders(), "a1 a2 a3!InClusterQueue a4!InClusterQueue", "{request}");
        assert_eq!(site.release().nodes_of("a9"), "b1 b2");
    }
}

#[test]
fn another_queue_loses_its_nodes_only_as_far_as_it_borrows() {
    let cases = [("8", "b1 b2 b3"), ("4", "b1!InCohortReclamation b2 b3"), ("0", "b1!InCohortReclamation b2 b3")];
    for policy in [placing(), Policy { fair_sharing: fair().fair_sharing, ..placing() }] {
        for (quota, want) in cases {
            let mut site = Site::new(policy.clone());
            site.queue("a", "100", &json!({"preemption": {"reclaimWithinCohort": "Any"}})).queue(
                "b",
                quota,
                &json!({}),
            );
            site.nodes("n1=8 n2=8").start("b1=2@n1 b2=2@n2 b3=2@n2").submit("a1=8");
            assert_eq!(site.holders(), want, "{quota}");
        }
    }
    // Clearing either node would take more than it borrows.
    let mut site = Site::new(placing());
    site.queue("a", "100", &json!({"preemption": {"reclaimWithinCohort": "Any"}})).queue("b", "7", &json!({}));
    site.nodes("n1=8 n2=8").start("b1=2@n1 b2=2@n1 b3=2@n2 b4=2@n2").submit("a1=8");
    assert_eq!(site.holders(), "b1 b2 b3 b4");
}

#[test]
fn a_guaranteed_run_time_holds_on_nodes() {
    let mut site = cluster("n1=8");
    let spec = json!({"preemption": {"withinClusterQueue": "LowerPriority"}, annotation::GUARANTEED_RUN_TIME: "60s"});
    assert_eq!(site.queue("a", "99", &spec).submit("a1=1 a2=8^1").sleep(50).holders(), "a1");
    assert_eq!(site.sleep(20).release().holders(), "a2");
}

#[test]
fn a_claim_keeps_its_nodes_across_a_restart() {
    let mut site = cluster("n1=8 n2=8");
    site.start("a1=2@n1 a2=2@n1 a3=8^9@n2").submit("a9=8^5");
    site.change("a1", Workload::release).restart().submit("a4=1^7");
    assert_eq!(site.holders(), "a2!InClusterQueue a3");
    assert_eq!((site.change("a2", Workload::release).nodes_of("a9").as_str(), site.evictions.len()), ("n1", 3));
}

#[test]
fn a_claim_on_a_node_that_is_lost_is_made_anew() {
    let mut site = cluster("n1=8 n2=8");
    site.start("a1=1@n1 a2=2@n2").submit("a9=8^5").cordon("n1").release();
    assert_eq!((site.nodes_of("a9").as_str(), site.evictions.join(" ").as_str()), ("n2", "a1 a2"));
}

#[test]
fn opportunists_of_any_tree_give_way_on_nodes_and_before_any_other() {
    let mut site = cluster("n1=8 n2=8 n3=8");
    site.queue("b", "100", &json!({"cohortName": null}));
    site.start("a1=1@n1 b1=4~x@n2 b2=4~x@n2 b3=4~x@n3").submit("a9=8^5");
    assert_eq!(site.release().holders(), "a1 a9 b1 b2 b3");
    assert_eq!((site.nodes_of("a9").as_str(), site.evictions.join(" ").as_str()), ("n3", "b3"));
}

#[test]
fn the_least_movable_work_is_moved_and_gets_its_new_node() {
    let mut site = cluster("n1=8 n2=8 n3=8");
    site.queue("b", "8", &json!({"cohortName": null}));
    site.start("b1=2@n1 b2=2@n1 b3=3@n2 a1=5@n3").make_movable("b1 b2 b3").submit("a9=8 a2=3 b4=2");
    assert_eq!(site.holders(), "a1 a2 b1 b2 b3!Defragmentation");
    assert_eq!(site.release().holders(), "a1 a2 a9 b1 b2 b3");
    assert_eq!(["a9", "b3", "a2"].map(|name| site.nodes_of(name)), ["n2", "n3", "n1"]);
}

#[test]
fn nothing_is_moved_that_is_unlabelled_as_large_or_has_nowhere_to_go() {
    let cases =
        [("a1=2@n1 a2=2@n2", "", "a9=8"), ("a1=5@n1 a2=5@n2", "a1 a2", "a9=6"), ("a1=3x2@n1 a2=2@n2", "a1", "a9=3x2")];
    for (running, movable, waiter) in cases {
        let mut site = cluster("n1=8 n2=8");
        site.start(running).make_movable(movable).cordon(if waiter == "a9=3x2" { "n2" } else { "" }).submit(waiter);
        assert_eq!(site.holders(), "a1 a2", "{running}");
    }
}

#[test]
fn a_rack_is_cleared_by_moving() {
    let mut site = racks("a1=8 a2=8 b1=8 b2=8");
    site.start("a1=8@a1 a2=4@b1").make_movable("a1 a2");
    site.submit_spec("a9", &json!({"podSets": [asking("main", 8, 2, &json!({"required": "rack"}))]})).release();
    assert_eq!(["a9", "a1", "a2"].map(|name| site.nodes_of(name)), ["b1 b2", "a1", "a2"]);
}

#[test]
fn nodes_are_kept_for_a_workload_that_has_waited_long_also_after_a_restart() {
    let mut site = cluster("n1=8 n2=8");
    site.queue("a", "16", &json!({})).start("a1=4@n1 a2=2@n2 a3=2@n2").submit("a9=8");
    assert!(site.sleep(60).scheduler.kept_nodes(&key("a9")).is_empty());
    assert_eq!(site.sleep(3600).scheduler.kept_nodes(&key("a9")), ["n1"]);

    site.submit("a4=4 a5=2").restart().settle();
    assert_eq!(site.holders(), "a1 a2 a3 a4");
    assert!(site.why("a5").ends_with("are kept for a Workload that goes first"), "{}", site.why("a5"));
    assert_eq!(site.submit("a6=1^1 a7=1~x").finish("a6").finish("a1").release().holders(), "a2 a3 a4 a9");
}

#[test]
fn kept_nodes_move_to_one_that_has_come_closer_to_being_free_before_it_is_filled_again() {
    let mut site = cluster("n1=8 n2=8");
    site.start("a1=4@n1 a2=4@n1 a3=2@n2 a4=2@n2 a5=4@n2").submit("a9=8 a6=6").sleep(3600);
    assert_eq!(site.scheduler.kept_nodes(&key("a9")), ["n1"]);
    for name in ["a4", "a5"] {
        site.workloads.remove(&key(name));
        site.tell(&key(name));
    }
    assert_eq!(
        (site.settle().holders().as_str(), site.scheduler.kept_nodes(&key("a9"))),
        ("a1 a2 a3", vec!["n2".into()])
    );
}

#[test]
fn no_nodes_are_kept_for_one_that_would_lack_the_quota() {
    let mut site = cluster("n1=8 n2=8");
    site.queue("a", "10", &json!({})).start("a1=1@n1 a2=1@n2").submit("a9=8").start("a3=3@n1 a4=3@n2");
    assert!(site.sleep(3600).scheduler.kept_nodes(&key("a9")).is_empty());
}

#[test]
fn nodes_that_are_kept_for_a_borrower_are_open_to_one_that_could_reclaim_them() {
    for (reclaim, want) in [("Never", "a1"), ("Any", "a1 a2")] {
        let mut site = cluster("n1=8");
        site.queue("a", "99", &json!({"preemption": {"reclaimWithinCohort": reclaim}})).queue("b", "0", &json!({}));
        assert_eq!(site.submit("a1=1 b9=8").sleep(3600).submit("a2=1 b1=1").holders(), want);
    }
}

#[test]
fn a_pod_that_is_terminating_is_waited_for_but_not_for_ever() {
    let mut site = cluster("n1=8 n2=8");
    site.start("a1=8@n1").run_pod("deleted", "n2", 8, None).end_pod("deleted", Some(PodState::Terminating));
    assert_eq!(site.submit("a9=8^5").sleep(240).holders(), "a1");
    assert_eq!(site.sleep(400).holders(), "a1!InClusterQueue");
}

#[test]
fn an_opportunist_that_must_go_for_the_quota_spares_another_on_its_node() {
    let mut site = cluster("n1=8");
    site.queue("a", "5", &json!({"cohortName": null})).queue("b", "9", &json!({}));
    site.start("a1=4~x@n1 b1=3~x@n1").submit("a9=2").release();
    assert_eq!(site.evictions, ["a1"]);
}

#[test]
fn a_later_preemptor_does_not_spare_its_victim_to_take_the_room_that_an_earlier_one_has_gathered() {
    let mut site = cluster("n1=8");
    site.start("a1=2@n1 a2=3@n1 a3=3^1@n1").submit("a8=5^1");
    assert_eq!(site.change("a1", Workload::release).holders(), "a2!InClusterQueue a3");
    assert_eq!(site.submit("a9=2^3").release().holders(), "a8 a9");
    assert_eq!(site.evictions, ["a2", "a1", "a3"]);
}

#[test]
fn the_stored_reason_comes_to_say_that_nodes_were_lacking_so_that_a_restart_keeps_them_again() {
    let mut site = cluster("n1=8 n2=8");
    site.queue("a", "16", &json!({})).start("a1=4@n1 a2=4@n2 a3=2@n2").submit("a9=8");
    assert!(!site.why("a9").contains("no room"));
    site.workloads.remove(&key("a3"));
    site.tell(&key("a3"));
    site.submit("a4=2");
    assert!(site.why("a9").contains("no room"), "{}", site.why("a9"));
}
