//! Order, borrowing and flavors, with no preemption.

use berth_api::kueue::{InactiveReason, ReclaimablePods, names::annotation};
use serde_json::{Value, json};

use super::site::{Site, key, pod_set};
use crate::{Decision, Policy};

fn site() -> Site {
    Site::new(Policy::default())
}

fn one_group(resources: &[(&str, &str)]) -> Value {
    let quotas: Vec<_> = resources.iter().map(|(name, quota)| json!({"name": name, "nominalQuota": quota})).collect();
    let covered: Vec<_> = resources.iter().map(|(name, _)| name).collect();
    json!({"resourceGroups": [{"coveredResources": covered, "flavors": [{"name": "default", "resources": quotas}]}]})
}

#[test]
fn a_queue_goes_by_priority_then_age_and_only_a_strict_one_stops_at_its_head() {
    let cases = [
        ("BestEffortFIFO", "a1=2 a2=2 a3=2", "a1 a2"),
        ("BestEffortFIFO", "a1=2 a2=2 a3=2^1", "a1 a3"),
        ("BestEffortFIFO", "a1=3 a2=3 a3=1", "a1 a3"),
        ("BestEffortFIFO", "a1=5 a2=1", "a2"),
        ("StrictFIFO", "a1=3 a2=3 a3=1", "a1"),
        ("StrictFIFO", "a1=5 a2=1", ""),
        ("StrictFIFO", "a1=5 a2=1^1", "a2"),
    ];
    for (strategy, workloads, want) in cases {
        let mut site = site();
        site.queue("a", "4", &json!({"queueingStrategy": strategy})).queue_up(workloads).settle();
        assert_eq!(site.holders(), want, "{strategy}: {workloads}");
    }
}

#[test]
fn borrowing_stays_within_both_queues_limits() {
    let cases = [
        // (quota of a, quota of b, Workloads, holders)
        ("2", "4", "a1=6 b1=1", "a1"),
        ("2", "4", "a1=7", ""),
        ("2+1", "4", "a1=4 a2=3", "a2"),
        ("2", "4-1", "a1=4 a2=3 b1=3 b2=1", "a2 b1"),
        ("2+0", "4-0", "a1=3 a2=2 b1=4", "a2 b1"),
        ("2-0", "4", "b1=5 a1=6", "a1"),
        ("0", "other:4", "a1=1", ""),
    ];
    for (a, b, workloads, want) in cases {
        let mut site = site();
        site.queue("a", a, &json!({})).queue("b", b, &json!({})).submit(workloads);
        assert_eq!(site.holders(), want, "a has {a}, b has {b}: {workloads}");
    }
}

#[test]
fn those_within_their_own_quota_go_before_borrowers() {
    let mut site = site();
    site.queue("a", "0", &json!({})).queue("b", "4", &json!({})).queue_up("a1=4^9 b1=4").settle();
    assert_eq!(site.holders(), "b1");
    assert_eq!(site.finish("b1").holders(), "a1");
}

#[test]
fn cohorts_have_quota_and_limits_of_their_own() {
    let cases = [
        // (quota of the cohort left, of the cohort right, Workloads, holders); the root has 2, and each queue 1
        ("2", "2", "a1=8 b1=1", "a1"),
        ("2+0", "2", "a1=4 a2=3 b1=5", "a2 b1"),
        ("2+1", "2", "a1=5 a2=4", "a2"),
        ("2", "2-1", "a1=7 a2=6 b1=2 b2=1", "a2 b1"),
    ];
    for (left, right, workloads, want) in cases {
        let (mut site, under_root) = (site(), json!({"parentName": "root"}));
        site.cohort("root", "2", &json!({})).cohort("left", left, &under_root).cohort("right", right, &under_root);
        site.queue("a", "1", &json!({"cohortName": "left"})).queue("b", "1", &json!({"cohortName": "right"}));
        assert_eq!(site.submit(workloads).holders(), want, "left has {left}, right has {right}: {workloads}");
    }
}

#[test]
fn a_cycle_of_cohorts_stops_only_the_queues_below_it() {
    let mut site = site();
    site.cohort("x", "1", &json!({"parentName": "y"})).cohort("y", "1", &json!({"parentName": "x"}));
    site.cohort("below", "1", &json!({"parentName": "x"}));
    site.queue("a", "1", &json!({"cohortName": "below"})).queue("b", "1", &json!({})).submit("a1=1 b1=1");
    assert_eq!(site.holders(), "b1");
    let inactive = site.scheduler.cluster_queue("a").unwrap().inactive;
    assert_eq!(inactive, Some(InactiveReason::CohortCycle { cohort: "below".into() }));
    assert_eq!(site.why("a1"), "ClusterQueue a is inactive. The parents of its cohort below form a cycle");
    assert_eq!(site.cohort("y", "1", &json!({})).settle().holders(), "a1 b1");
}

#[test]
fn a_blocked_strict_head_keeps_its_idle_quota_unless_it_could_take_it_back() {
    for (reclaim, want) in [("Never", "a1"), ("Any", "a1 b1")] {
        let mut site = site();
        site.queue(
            "a",
            "4",
            &json!({"queueingStrategy": "StrictFIFO", "preemption": {"reclaimWithinCohort": reclaim}}),
        );
        site.queue("b", "0", &json!({})).submit("a1=2 a2=4 b1=2");
        assert_eq!(site.holders(), want, "{reclaim}");
    }
}

#[test]
fn the_search_for_a_flavor_stops_where_the_queue_says() {
    let (next, stop) = ("TryNextFlavor", "MayStopSearch");
    let cases = [
        // Flavor x can be borrowed, y can be had by preemption, and z is free.
        ("x:0 y:2 z:2", json!({}), "a0@y a1@x"),
        ("x:0 y:2 z:2", json!({"whenCanBorrow": next}), "a0@y a1@z"),
        ("y:2 z:2", json!({}), "a0@y a1@z"),
        ("y:2 z:2", json!({"whenCanPreempt": stop}), "a1@y a0@z"),
        ("y:2 x:0", json!({"whenCanBorrow": next}), "a0@y a1@x"),
        ("y:2 x:0", json!({"whenCanBorrow": next, "preference": "PreemptionOverBorrowing"}), "a1@y a0@x"),
    ];
    for (quota, fungibility, want) in cases {
        let mut site = site();
        site.queue("a", "y:2", &json!({})).queue("b", "x:2", &json!({})).submit("a0=2");
        let spec = json!({"flavorFungibility": fungibility, "preemption": {"withinClusterQueue": "LowerPriority"}});
        let mut want: Vec<_> = want.split(' ').collect();
        want.sort_unstable();
        assert_eq!(site.queue("a", quota, &spec).submit("a1=2^1").release().holders(), want.join(" "), "{spec}");
    }
}

#[test]
fn each_pod_set_gets_a_flavor_that_its_pods_can_run_on() {
    let mut site = site();
    site.flavor("spot", &json!({"nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]}));
    site.flavor("arm", &json!({"nodeLabels": {"arch": "arm"}})).queue("a", "spot:9 arm:2 x86:2", &json!({}));
    let placed = |name, field: &str, value| {
        let mut pods = pod_set(name, 1, &json!({"cpu": 2}));
        pods["template"]["spec"][field] = value;
        pods
    };
    let on_x86 = placed("first", "nodeSelector", json!({"arch": "x86"}));
    let tolerant = placed("second", "tolerations", json!([{"key": "spot", "operator": "Exists"}]));
    let anywhere = pod_set("third", 1, &json!({"cpu": 2}));
    site.submit_spec("a1", &json!({"podSets": [on_x86, tolerant, anywhere]}));
    assert_eq!(site.holders(), "a1@x86@spot@arm");
    assert!(site.submit("a2=1").why("a2").contains("flavor spot has the untolerated taint spot"), "{}", site.why("a2"));
}

#[test]
fn a_workload_whose_pods_did_not_start_tries_the_next_flavor_first() {
    for (timed_out, busy, want) in [("x", "", "a1@y"), ("z", "", "a1@x"), ("y", "b1=1", "a1@x b1@z")] {
        let mut site = site();
        site.queue("a", "x:1 y:1 z:1", &json!({})).queue("b", "z:0", &json!({})).submit(busy);
        let pods = pod_set("main", 1, &json!({"cpu": 1}));
        site.submit_spec("a1", &json!({"podSets": [pods], annotation::TIMED_OUT_FLAVORS: timed_out}));
        assert_eq!(site.holders(), want, "after {timed_out}");
    }
}

#[test]
fn partial_admission_takes_the_most_that_fits_and_never_grows() {
    for (workloads, want) in [("a1=1x5/2", "a1"), ("a1=1x9/2", "a1x5"), ("a0=2 a1=1x9/2", "a0 a1x3"), ("a1=1x9/6", "")]
    {
        assert_eq!(site().queue("a", "5", &json!({})).submit(workloads).holders(), want, "{workloads}");
    }
    assert_eq!(site().queue("a", "5", &json!({})).submit("a0=2 a1=1x9/2").finish("a0").holders(), "a1x3");
}

#[test]
fn quota_that_a_running_workload_gives_back_wakes_those_that_wait() {
    let mut site = site();
    site.queue("a", "48", &json!({})).submit("a1=16x3 a2=16 a3=16");
    site.change("a1", |a1, _| a1.status.reclaimable_pods = vec![ReclaimablePods { name: "main".into(), count: 1 }]);
    assert_eq!(site.holders(), "a1 a2");
    assert_eq!(site.change("a1", |a1, _| a1.spec.pod_sets[0].count = 2).holders(), "a1x3 a2 a3");
    assert_eq!(site.reserved("a"), "48");
}

#[test]
fn a_pod_set_of_no_pods_is_charged_nothing_and_still_gets_a_flavor_that_could_run_them() {
    let mut site = site();
    site.queue("a", "none:0 some:4", &json!({})).submit("a1=2x0");
    assert_eq!((site.holders().as_str(), site.reserved("a").as_str()), ("a1@some", "0 0"));
}

#[test]
fn huge_quantities_neither_wrap_nor_vanish() {
    let mut site = site();
    site.queue("a", "1E", &json!({})).queue("b", "1E", &json!({})).submit("a1=3 b1=3");
    site.queue("c", "0", &one_group(&[("example.com/gpu", "4")]));
    let gpus = |amount: i64, count| pod_set("main", count, &json!({"example.com/gpu": amount.to_string()}));
    let mut twice = gpus(i64::MAX, 1);
    let containers = twice["template"]["spec"]["containers"].as_array_mut().unwrap();
    containers.push(containers[0].clone());
    for (name, pods) in [("c1", twice), ("c2", gpus(1 << 62, 4)), ("c3", gpus(4, 1))] {
        site.submit_spec(name, &json!({"podSets": [pods]}));
    }
    assert_eq!(site.holders(), "a1 b1 c3");
    assert_eq!(site.scheduler.cluster_queue("c").unwrap().pending["example.com/gpu"], (1 << 65) - 2);
}

#[test]
fn a_backlog_that_does_not_fit_is_written_once_however_much_passes_it() {
    let mut site = site();
    site.queue("a", "0", &one_group(&[("cpu", "2000"), ("gpu", "200")]));
    for gpus in (101..=200).rev() {
        let pods = pod_set("main", 1, &json!({"cpu": 1, "gpu": gpus}));
        site.submit_spec(&format!("a-gpu-{gpus}"), &json!({"priority": 1, "podSets": [pods]}));
    }
    for i in 0..100 {
        site.submit(&format!("a-cpu-{i}=1")).finish(&format!("a-cpu-{i}"));
    }
    assert_eq!((site.holders().as_str(), site.writes), ("a-gpu-200", 200));
}

#[test]
fn a_waiting_workload_is_tried_again_only_for_what_it_lacks() {
    for preemption in [json!({}), json!({"withinClusterQueue": "LowerPriority"}), json!({"reclaimWithinCohort": "Any"})]
    {
        let (mut site, mut spec) = (site(), one_group(&[("cpu", "9"), ("gpu", "1")]));
        spec["preemption"] = preemption.clone();
        site.queue("a", "0", &spec).submit("a-cpu=1");
        for name in ["a1", "a2"] {
            site.submit_spec(name, &json!({"podSets": [pod_set("main", 1, &json!({"cpu": 1, "gpu": 1}))]}));
        }
        site.edit(&key("a-cpu"), |workload, now| workload.finish("Succeeded", "", now));
        site.tell(&key("a-cpu"));
        assert_eq!(site.cycle().attempts, 0, "{preemption}");
        assert_eq!(site.finish("a1").holders(), "a2", "{preemption}");
    }
}

#[test]
fn each_obstacle_is_named_and_its_removal_admits() {
    let mut site = site();
    assert_eq!(site.submit("a1=2").why("a1"), "LocalQueue a does not exist");
    site.local_queue("a", &json!({"clusterQueue": "a"}));
    assert_eq!(site.settle().why("a1"), "ClusterQueue a does not exist");
    let queues = [
        ("2", json!({"stopPolicy": "Hold"}), "ClusterQueue a is inactive. It is stopped"),
        ("2", json!({"namespaceSelector": null}), "The namespaceSelector of ClusterQueue a leaves out this namespace"),
        ("2", one_group(&[("memory", "1")]), "Pod set main requests cpu, for which the ClusterQueue has no quota"),
        ("1", json!({}), "Pod set main does not fit: it needs 2 cpu, and flavor default can give at most 1"),
    ];
    for (quota, spec, want) in queues {
        assert_eq!(site.queue("a", quota, &spec).settle().why("a1"), want);
    }
    site.queue("a", "2", &json!({})).local_queue("a", &json!({"clusterQueue": "a", "stopPolicy": "Hold"}));
    assert_eq!(site.settle().why("a1"), "LocalQueue a is stopped");
    assert_eq!(site.local_queue("a", &json!({"clusterQueue": "a"})).settle().holders(), "a1");
}

#[test]
fn with_block_admission_one_workload_starts_at_a_time_across_all_queues() {
    let mut site = Site::new(Policy { block_admission: true, ..Policy::default() });
    site.queue("a", "9", &json!({})).queue("b", "9", &json!({"cohortName": null})).submit("a1=1 b1=1 a2=1");
    assert_eq!(site.holders(), "a1");
    assert_eq!(site.why("b1"), "It waits until the pods of every admitted Workload are ready");
    assert_eq!(site.change("a1", |a1, now| a1.set_pods_ready(true, now)).holders(), "a1 b1");
    assert_eq!(site.finish("b1").holders(), "a1 a2");
}

#[test]
fn a_refused_admission_stands_aside_and_an_unanswered_one_keeps_its_quota() {
    for (unanswered, want) in [(false, "a2"), (true, "a1")] {
        let mut site = site();
        site.queue("a", "1", &json!({})).queue_up("a1=1 a2=1");
        site.cycle();
        let meta = site.workloads[&key("a1")].metadata.clone();
        assert!(matches!(site.scheduler.decision(&meta), Some(Decision::Admit(_))));
        if unanswered {
            site.scheduler.admission_unanswered(&meta);
        }
        site.scheduler.write_refused(&meta, "no".into(), site.now);
        let retry = site.scheduler.decision(&meta).unwrap();
        site.write(&key("a1"), &retry);
        site.tell(&key("a1"));
        assert_eq!(site.settle().holders(), want);
        if !unanswered {
            assert_eq!(site.finish("a2").holders(), "");
            assert_eq!(site.sleep(30).holders(), "a1");
        }
    }
}
