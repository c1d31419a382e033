//! QueuePolicies: turns and caps for users, run times, and spent budgets. Also fair sharing by recent use.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::site::{Site, fair};
use crate::{PastUse, Policy};

fn governed(quota: &str, policy: &Value) -> Site {
    let mut site = Site::new(Policy::default());
    site.queue("a", quota, &json!({})).policy("a", policy);
    site
}

fn budget(when_spent: &str) -> Value {
    json!({"budget": {"period": "Month", "resourceHours": {"cpu": 1000}, "whenSpent": when_spent}})
}

fn past_use(site: &Site, queue: &str, user: &str, unit_seconds: f64) -> Vec<PastUse> {
    vec![PastUse { cluster_queue: queue.into(), user: user.into(), resource: "cpu".into(), unit_seconds, at: site.now }]
}

#[test]
fn users_of_equal_priority_take_turns_in_a_queue_that_has_a_policy() {
    let waiting = "a1=1%ann a2=1%ann a3=1%ann a4=1%bob a5=1%bob a6=1^1%ann";
    let mut site = governed("2", &json!({}));
    site.submit("a0=2%cat").submit(waiting);
    assert_eq!(site.positions("a6 a4 a1 a5 a2 a3"), [1, 2, 3, 4, 5, 6]);
    assert_eq!(site.finish("a0").sleep(60).holders(), "a4 a6");
    assert_eq!(site.finish("a4").sleep(60).holders(), "a5 a6");

    let mut site = Site::new(Policy::default());
    assert_eq!(site.queue("a", "2", &json!({})).queue_up(waiting).settle().holders(), "a1 a6");
}

#[test]
fn use_counts_after_it_has_ended_and_after_a_restart_if_it_is_known() {
    let mut site = governed("1", &json!({}));
    site.submit("a1=1%ann a2=1%ann a3=1%bob a4=1%bob").sleep(600);
    assert_eq!(site.finish("a1").sleep(60).finish("a3").holders(), "a4");

    let uses = past_use(site.submit("a5=1%bob"), "a", "ann", 600.0);
    site.restart().scheduler.set_past_use(uses);
    assert_eq!(site.settle().finish("a4").holders(), "a5");
}

#[test]
fn a_user_at_a_cap_waits_and_holds_up_no_one() {
    let cases = [
        (json!({"resources": {"cpu": 4}}), "than the 4 cpu that QueuePolicy a allows one user"),
        (json!({"runningJobs": 2}), "than the 2 running jobs that QueuePolicy a allows one user"),
    ];
    for (per_user, why) in cases {
        let mut site = governed("99", &json!({"perUser": per_user}));
        site.queue("a", "99", &json!({"queueingStrategy": "StrictFIFO"}));
        site.queue_up("a1=2%ann a2=2%ann a3=2%ann a4=2%bob a5=2%ann~x").settle();
        assert_eq!(site.restart().settle().holders(), "a1 a2 a4 a5");
        assert!(site.why("a3").ends_with(why), "{}", site.why("a3"));
        assert_eq!(site.finish("a1").holders(), "a2 a3 a4 a5");
    }
}

#[test]
fn a_job_above_the_cap_is_cut_down_if_it_allows_that_and_is_otherwise_told_so() {
    let mut site = governed("99", &json!({"perUser": {"resources": {"cpu": 4}}}));
    assert_eq!(site.submit("a1=5%ann a2=1x9/1%ann").holders(), "a2x4");
    assert!(site.why("a1").starts_with("It alone is more than the 4 cpu"), "{}", site.why("a1"));
    assert_eq!(site.policy("a", &json!({})).settle().holders(), "a1 a2x4");
}

#[test]
fn a_limit_above_the_maximum_waits_until_the_policy_allows_it() {
    let mut site = governed("9", &json!({"runTime": {"maximum": "1m"}}));
    assert_eq!(site.submit("a1=1:60 a2=1:61 a3=1").holders(), "a1 a3");
    assert_eq!(site.why("a2"), "Its run-time limit is above the maximum of 1m that QueuePolicy a sets");
    assert_eq!(site.policy("a", &json!({"runTime": {"maximum": "2m"}})).settle().holders(), "a1 a2 a3");
}

#[test]
fn a_spent_budget_holds_the_queue_until_the_period_ends_and_evicts_nothing() {
    let mut site = governed("9", &budget("Hold"));
    assert_eq!(site.submit("a1=1").spend("a", 600).submit("a2=1").restart().settle().sleep(590).holders(), "a1");
    assert!(site.why("a2").starts_with("ClusterQueue a has spent its budget of cpu, and admits nothing until 2030"));
    assert_eq!(site.sleep(10).holders(), "a1 a2");
}

#[test]
fn what_starts_after_the_budget_is_spent_gives_way_until_the_period_ends() {
    for (wait, want) in [(0, "a1 b1"), (600, "a1 a2")] {
        let mut site = governed("4", &budget("Opportunistic"));
        site.queue("b", "0", &json!({})).submit("a1=2").spend("a", 600).submit("a2=2").restart().settle();
        assert_eq!(site.holders(), "a1 a2");
        assert_eq!(site.sleep(wait).submit("b1=2").release().holders(), want);
    }
}

#[test]
fn with_a_half_life_the_queue_that_has_borrowed_less_goes_first() {
    for (hours, want) in [(None, "a2 a3 b1 b2"), (Some(1), "b1 b2 b3 b4")] {
        let mut site = Site::new(Policy { fair_sharing_half_life: hours.map(SignedDuration::from_hours), ..fair() });
        site.cohort("all", "4", &json!({})).queue("a", "0", &json!({})).queue("b", "0", &json!({}));
        site.submit("a1=4 a2=1 a3=1 a4=1 b1=1 b2=1 b3=1 b4=1").sleep(4 * 3600);
        assert_eq!(site.finish("a1").holders(), want);
    }
}

#[test]
fn shares_by_recent_use_even_out_and_the_evictions_end() {
    let mut site = Site::new(Policy { fair_sharing_half_life: Some(SignedDuration::from_hours(1)), ..fair() });
    let spec = json!({"preemption": {"reclaimWithinCohort": "Any"}});
    site.cohort("all", "4", &json!({})).queue("a", "0", &spec).queue("b", "0", &spec);
    let uses = past_use(&site, "a", "", 20_000.0);
    site.scheduler.set_past_use(uses);
    assert_eq!(site.submit("a1=1 a2=1 a3=1 a4=1 b1=1 b2=1 b3=1 b4=1").release().holders(), "b1 b2 b3 b4");
    site.run_for(24 * 3600);
    assert_eq!((site.reserved("a").as_str(), site.evictions.len()), ("2", 6));
}
