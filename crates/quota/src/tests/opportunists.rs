//! Workloads that run only on idle quota.

use berth_api::kueue::{Workload, names::annotation};
use serde_json::json;

use super::site::{Site, fair, key};
use crate::Policy;

/// Workloads of 1 CPU, such as `ax1` to `ax4` for the job `ax`.
fn workers(job: &str, count: usize) -> String {
    (1..=count).map(|i| format!("{job}{i}=1~{job}")).collect::<Vec<_>>().join(" ")
}

#[test]
fn an_ordinary_workload_takes_just_what_it_needs_whatever_the_rules_and_they_come_back_after_it() {
    let cases = [("a1=3", 2), ("b1=3", 2), ("b1=1", 0), ("b1=1x9/2", 5), ("a1=7", 0)];
    for policy in [Policy::default(), fair()] {
        for (workload, evictions) in cases {
            let mut site = Site::new(policy.clone());
            site.queue("a", "3", &json!({annotation::GUARANTEED_RUN_TIME: "1h"})).queue("b", "3", &json!({}));
            site.submit(&workers("ax", 5)).submit(workload).release();
            assert_eq!(site.evictions.len(), evictions, "{workload}");
            assert_eq!(site.why(&workload[..2]).is_empty(), workload != "a1=7", "{workload}");
            assert_eq!(site.delete(&workload[..2]).holders(), "ax1 ax2 ax3 ax4 ax5");
        }
    }
}

#[test]
fn they_never_preempt_and_go_before_any_ordinary_victim() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "3", &json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    assert_eq!(site.submit("a1=2 ax1=1^9~ax ax2=1^9~ax").holders(), "a1 ax1");
    assert_eq!(site.submit("a2=1^5").holders(), "a1 ax1!InClusterQueue");
    assert_eq!(site.change("ax1", Workload::release).holders(), "a1 a2");
}

#[test]
fn they_leave_alone_the_quota_that_an_ordinary_workload_waits_for_and_no_other() {
    let cases = [
        // (quota of b, its Workloads, how many of four start); a has 2 of its own
        ("2", "b1=1 b2=4", 0),
        ("2+0", "b1=2 b2=1", 2),
        ("2+0", "b1=1 b2=2", 2),
        ("2", "b1=5", 4),
        ("other:2", "b1=1 b2=2", 2),
    ];
    for (quota, workloads, want) in cases {
        let mut site = Site::new(Policy::default());
        site.queue("a", "2", &json!({})).queue("b", quota, &json!({})).submit(workloads).submit(&workers("ax", 4));
        assert_eq!(site.holders().matches("ax").count(), want, "b has {quota}: {workloads}");
    }
}

#[test]
fn jobs_get_and_lose_idle_quota_evenly() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "8", &json!({"queueingStrategy": "StrictFIFO"}));
    site.queue_up(&workers("ax", 8)).queue_up("ay1=2~ay ay2=2~ay ay3=2~ay").settle();
    assert_eq!(site.holders(), "ax1 ax2 ax3 ax4 ay1 ay2");
    assert_eq!(site.submit("a1=4").release().holders(), "a1 ax1 ax2 ay1");
    // What a worker frees goes to the job that has least, though the other's have waited longer.
    site.queue_up(&workers("az", 2)).settle();
    assert_eq!(site.finish("ax1").holders(), "a1 ax2 ay1 az1");
}

#[test]
fn each_is_evicted_in_the_name_of_the_workload_that_needs_its_room() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "4", &json!({})).submit(&workers("ax", 4)).submit("a1=1").submit("a2=1");
    let preemptor = |victim: &String| site.workloads[&key(victim)].eviction().unwrap().message.clone();
    assert_eq!(site.evictions.iter().map(preemptor).collect::<Vec<_>>(), ["a1", "a2"]);
}

#[test]
fn a_newcomer_does_not_take_the_idle_quota_that_an_earlier_workload_counts_on() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "4", &json!({})).submit(&workers("ax", 3)).submit("a1=2").submit("a2=1");
    assert_eq!(site.holders(), "ax1 ax2!InClusterQueue ax3!InClusterQueue");
    assert_eq!(site.change("ax3", Workload::release).holders(), "a1 ax1 ax2!InClusterQueue");
    assert_eq!(site.release().holders(), "a1 a2 ax1");
}
