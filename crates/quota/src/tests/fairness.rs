//! Fair sharing between ClusterQueues, and between the LocalQueues of one.

use serde_json::{Value, json};

use super::site::{Site, fair, key};
use crate::{Policy, Strategy};

fn weighted(weight: &str) -> Value {
    json!({"fairSharing": {"weight": weight}, "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}})
}

fn ones(queue: &str, count: usize) -> String {
    (0..count).map(|i| format!("{queue}{i}=1")).collect::<Vec<_>>().join(" ")
}

fn split(site: &Site) -> [String; 2] {
    ["a", "b"].map(|queue| site.reserved(queue))
}

#[test]
fn shared_quota_is_divided_by_weight_by_admission_or_by_the_fewest_evictions() {
    let cases =
        [("1", "1", 4), ("1", "3", 6), ("0", "0", 4), ("10000000", "10000000", 4), ("0", "1", 8), ("1", "0", 0)];
    for (a, b, for_b) in cases {
        let want = [8 - for_b, for_b].map(|cpus| cpus.to_string());
        for together in [true, false] {
            let mut site = Site::new(fair());
            site.cohort("all", "8", &json!({})).queue("a", "0", &weighted(a)).queue("b", "0", &weighted(b));
            let workloads = format!("{} {}", ones("a", 8), ones("b", 8));
            let site = if together { site.queue_up(&workloads).settle() } else { site.submit(&workloads) };
            assert_eq!(split(site.release()), want, "weights {a} and {b}");
            assert_eq!(site.evictions.len(), if together { 0 } else { for_b }, "weights {a} and {b}");
        }
    }
}

#[test]
fn only_the_second_strategy_evicts_a_victim_that_then_has_less_than_the_preemptor() {
    let cases = [
        (Strategy::LessThanOrEqualToFinalShare, "a1=6 b1=4", "a1"),
        (Strategy::LessThanInitialShare, "a1=6 b1=4", "a1!InCohortFairSharing"),
        (Strategy::LessThanOrEqualToFinalShare, "a1=4 a2=4 b1=4", "a1 a2!InCohortFairSharing"),
        (Strategy::LessThanInitialShare, "a1=6 b1=6", "a1"),
    ];
    for (strategy, workloads, want) in cases {
        let mut site = Site::new(Policy { fair_sharing: Some(vec![strategy]), ..Policy::default() });
        site.cohort("all", "8", &json!({})).queue("a", "0", &weighted("1")).queue("b", "0", &weighted("1"));
        assert_eq!(site.submit(workloads).holders(), want, "{strategy:?}: {workloads}");
    }
}

#[test]
fn the_highest_share_loses_first_and_a_queue_within_its_quota_always_reclaims() {
    let mut site = Site::new(fair());
    site.queue("a", "6", &weighted("1")).queue("b", "0", &weighted("100")).queue("c", "0", &weighted("1"));
    site.submit("c1=1 c2=1 b1=2 b2=2 a1=1");
    assert_eq!(site.holders(), "b1 b2 c1 c2!InCohortReclamation");
    let share = |queue| format!("{:.2}", site.scheduler.cluster_queue(queue).unwrap().share.unwrap());
    assert_eq!(["a", "b", "c"].map(share), ["0.00", "6.67", "333.33"]);
}

#[test]
fn shares_are_compared_where_the_tree_forks() {
    let mut site = Site::new(fair());
    site.cohort("all", "8", &json!({})).cohort("left", "0", &json!({"parentName": "all"}));
    let mut in_left = weighted("1");
    in_left["cohortName"] = "left".into();
    site.queue("a", "0", &in_left).queue("b", "0", &in_left).queue("c", "0", &weighted("1"));
    site.submit(&["a", "b", "c"].map(|queue| ones(queue, 8)).join(" ")).release();
    assert_eq!(["a", "b", "c"].map(|queue| site.reserved(queue)), ["2", "2", "4"]);
}

#[test]
fn a_victim_with_the_lower_share_does_not_take_its_place_back() {
    let mut site = Site::new(fair());
    site.queue("a", "150m", &weighted("1")).queue("b", "150m", &weighted("1")).queue("e", "0", &weighted("1"));
    site.submit("a1=250m^9 e1=50m a2=50m^9").release();
    assert_eq!((site.holders().as_str(), site.evictions.len()), ("a1 e1", 0));
}

#[test]
fn the_local_queue_that_has_used_least_recently_goes_first() {
    let sharing = serde_json::from_value(json!({"usageHalfLifeTime": "10m", "usageSamplingInterval": "1m"})).unwrap();
    let mut site = Site::new(Policy { usage_sharing: Some(sharing), ..Policy::default() });
    site.queue("a", "4", &json!({"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}));
    site.local_queue("b", &json!({"clusterQueue": "a"})).settle().submit("a1=4").sleep(600);
    let used = site.scheduler.local_queue(&key("a")).unwrap().recent_usage;
    assert!((2.0..2.2).contains(&used), "half of 4 after one half-life, and a little for the admission: {used}");

    assert_eq!(site.submit("a2=4^9 b1=4").finish("a1").holders(), "b1");
    assert_eq!(site.sleep(1200).submit("b2=4^9").finish("b1").holders(), "a2");
}

#[test]
fn admissions_count_at_once_so_local_queues_take_turns_between_samples() {
    let sharing = serde_json::from_value(json!({"usageHalfLifeTime": "1h"})).unwrap();
    let mut site = Site::new(Policy { usage_sharing: Some(sharing), ..Policy::default() });
    site.queue("a", "4", &json!({"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}));
    site.local_queue("b", &json!({"clusterQueue": "a"})).queue_up(&ones("a", 4)).queue_up(&ones("b", 4));
    assert_eq!(site.settle().holders(), "a0 a1 b0 b1");
}

/// The cohort `owner` has 2 reserved CPUs, and its queue `a` borrows much spot. `b` is outside it.
fn with_reserved_cpus() -> Site {
    let (mut site, mut in_owner) = (Site::new(fair()), weighted("1"));
    in_owner["cohortName"] = "owner".into();
    site.cohort("all", "spot:8", &json!({})).cohort("owner", "reserved:2", &json!({"parentName": "all"}));
    site.queue("a", "spot:0 reserved:0", &in_owner).queue("b", "reserved:0", &weighted("1")).submit("a0=8^9");
    site
}

#[test]
fn a_cohort_reclaims_its_own_flavor_however_much_it_borrows_of_another() {
    let mut site = with_reserved_cpus();
    assert_eq!(site.submit("b1=2 a1=2").holders(), "a0@spot b1@reserved!InCohortReclamation");
    assert_eq!((site.release().holders().as_str(), site.evictions.len()), ("a0@spot a1@reserved", 1));
}

#[test]
fn a_lower_share_takes_nothing_that_a_cohort_owns() {
    assert_eq!(with_reserved_cpus().submit("a1=2 b1=2").holders(), "a0@spot a1@reserved");
}

#[test]
fn a_cohort_reclaims_what_it_still_lacks_after_evicting_its_own() {
    let mut site = with_reserved_cpus();
    let want = "a0@spot a1@reserved!InClusterQueue b1@reserved!InCohortReclamation";
    assert_eq!(site.submit("a1=1 b1=1 a2=2^1").holders(), want);
}

/// 12 CPUs, which `s` and `b` fill with low priorities. `s` has weight 0.5, and the cohort `lab` has `a`, `b` and `h`,
/// which has weight 2.
fn lab_and_side(reclaim: &str) -> Site {
    let spec = |cohort, weight| json!({"cohortName": cohort, "fairSharing": {"weight": weight}, "preemption": {"reclaimWithinCohort": reclaim}});
    let mut site = Site::new(fair());
    site.cohort("all", "12", &json!({})).cohort("lab", "0", &json!({"parentName": "all"}));
    site.queue("a", "0", &spec("lab", "1")).queue("b", "0", &spec("lab", "1"));
    site.queue("h", "0", &spec("lab", "2")).queue("s", "0", &spec("all", "0.5"));
    site.submit(&ones("s", 6)).submit(&ones("b", 6));
    site
}

#[test]
fn preemptors_that_arrive_while_victims_stop_end_at_their_shares_with_no_eviction_to_spare() {
    for reclaim in ["LowerPriority", "Any"] {
        for turn in ["abhs", "bahs", "hsba", "sbha"] {
            // With more arrivals between two flushes, a claim's evictions are still unwritten when the next one comes.
            for arrivals_per_flush in [1, 2, 3, 5, 24] {
                let mut site = lab_and_side(reclaim);
                for (i, queue) in turn.chars().cycle().take(24).enumerate() {
                    site.queue_up(&format!("{queue}-high-{i}=1^9")).decide();
                    if (i + 1) % arrivals_per_flush == 0 {
                        site.settle();
                    }
                }
                site.settle().restart().settle().release();
                let held = ["a", "b", "h", "s"].map(|queue| site.reserved(queue)).join(" ");
                let case = format!("{reclaim}, in the order {turn}, {arrivals_per_flush} at a time");
                assert_eq!((held.as_str(), site.evictions.len()), ("2 2 4 4", 6), "{case}");
            }
        }
    }
}
