use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{POLICY, User, enact, lone_pod, policy};
use crate::kit::{Team, With, await_eq, cluster_queue, condition, job, shared, workload};

#[test]
fn a_policy_that_cannot_hold_is_refused_or_says_why() {
    let team = Team::new(&shared().api, "ruled", 1, json!({}));
    enact(&team, json!({}));
    let cases = [
        (policy("second", "ruled", json!({})), "ClusterQueue ruled is under QueuePolicy ruled already"),
        (policy("second", "a", json!({"runTime": {"default": "2h", "maximum": "1h"}})), "2h is above the maximum, 1h"),
        (policy("second", "a", json!({"runTime": {"maximum": "3d"}})), "\"3d\" is not a duration such as"),
    ];
    for (policy, want) in cases {
        let refusal = team.api.post(&policy, "").refusal();
        assert!(refusal.contains(want), "{refusal}");
    }

    let reply = team.api.post(&policy("early", "ruled-later", json!({"perUser": {"resources": {"gpu": 1}}})), "");
    assert!(reply.warnings.concat().contains("there is no ClusterQueue \"ruled-later\""), "{reply:?}");
    let reason = || condition(&team.api.get(POLICY, "early"), "Active")["reason"].clone();
    await_eq("UnknownClusterQueue", reason);
    team.api.create(&cluster_queue("ruled-later", 1.into()));
    await_eq("UnknownResource", reason);
    team.api.patch(POLICY, "early", &json!({"spec": {"perUser": null}}));
    await_eq("Ready", reason);
}

#[test]
fn users_take_turns_and_each_is_held_to_the_cap() {
    let team = Team::new(&shared().api, "turns", 1, json!({}));
    let (ada, grace) = (User::new(&team, "ada"), User::new(&team, "grace"));
    enact(&team, json!({"perUser": {"runningJobs": 1}}));
    ada.create(workload("a1", "1"));
    team.await_states("a1=admitted");
    let used = Timestamp::now() + SignedDuration::from_secs(2);
    ada.create(workload("a2", "1"));
    ada.create(workload("a3", "1"));
    grace.create(workload("g1", "1"));
    team.await_states("a1=admitted a2=waiting a3=waiting g1=waiting");
    await_eq(true, || Timestamp::now() > used);
    team.finish("a1");
    team.await_states("a1=finished a2=waiting a3=waiting g1=admitted");

    team.api.patch("ClusterQueue", "turns", &json!({"spec": cluster_queue("turns", 10.into())["spec"]}));
    team.await_states("a1=finished a2=admitted a3=waiting g1=admitted");
    await_eq(true, || condition(&team.workload("a3"), "berth.dev/PendingReason").to_string().contains("UserLimit"));
    team.finish("a2");
    team.await_states("a1=finished a2=finished a3=admitted g1=admitted");
}

#[test]
fn work_with_no_limit_gets_the_default_and_none_may_ask_for_more_than_the_maximum() {
    let team = Team::new(&shared().api, "run-times", 10, json!({}));
    enact(&team, json!({"runTime": {"default": "2s", "maximum": "1h"}}));
    let deadline = |seconds: Value| json!({"spec": Value::from_iter([("activeDeadlineSeconds", seconds)])});
    let expected = |time: &str| json!({"metadata": {"annotations": {"berth.dev/expected-run-time": time}}});
    let too_long = "its limit of 2h is above the 1h that QueuePolicy run-times allows";
    let labelled = json!({"metadata": {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "7200"}}});
    let cases = [
        (job("a", "1", 0).with(labelled), too_long),
        (job("a", "1", 0).with(deadline(7200.into())), too_long),
        (lone_pod("a").with(deadline(7200.into())), too_long),
        (workload("a", "1").with(json!({"spec": {"maximumExecutionTimeSeconds": 7200}})), too_long),
        (job("a", "1", 0).with(expected("2 hours")), "\"2 hours\" is not a duration such as 90s, 5m or 1h30m"),
    ];
    for (object, want) in cases {
        let refusal = team.dry_run(object).refusal();
        assert!(refusal.contains(want), "{refusal}");
    }

    team.create(job("bounded", "1", 0).with(deadline(3000.into())).with(expected("10m")));
    team.create(lone_pod("lone").with(deadline(2000.into())));
    await_eq(false, || team.get("Job", "bounded")["spec"]["suspend"].clone());
    team.await_states("bounded=admitted lone=admitted");
    let stated = |job, key: &str| team.workload(job)["metadata"]["annotations"][format!("berth.dev/{key}")].clone();
    assert_eq!(
        [stated("bounded", "active-deadline-seconds"), stated("lone", "active-deadline-seconds")],
        ["3000", "2000"]
    );
    assert_eq!(stated("bounded", "expected-run-time"), "10m");
    for later in [deadline(3001.into()), deadline(Value::Null)] {
        assert!(team.api.try_patch("Job", &team.key("bounded"), &later).refusal().contains("cannot be raised"));
    }
    team.patch("Job", "bounded", deadline(2999.into()).with(expected("20m")));
    await_eq("20m", || stated("bounded", "expected-run-time"));
    assert_eq!(stated("bounded", "active-deadline-seconds"), "2999");

    team.create(job("unbounded", "1", 0));
    let eviction = || condition(&team.workload("unbounded"), "Evicted");
    await_eq("DeactivatedDueToMaximumExecutionTimeExceeded", || eviction()["reason"].clone());
    assert_eq!(eviction()["message"], "It has run for the 2s that QueuePolicy run-times gave it");
    team.await_states("bounded=admitted lone=admitted unbounded=waiting");
}
