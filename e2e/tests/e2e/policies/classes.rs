use serde_json::json;

use super::{User, cron_job, deployment, enact, lone_pod, submitters};
use crate::kit::{Team, With, await_eq, job, shared, workload};

#[test]
fn a_restricted_class_is_for_its_users_alone_however_it_is_asked_for() {
    let team = Team::new(&shared().api, "classes", 10, json!({}));
    let (ada, grace) = (User::new(&team, "ada"), User::new(&team, "grace"));
    for (kind, name) in
        [("WorkloadPriorityClass", "on-call"), ("WorkloadPriorityClass", "staff"), ("PriorityClass", "paged")]
    {
        team.api.create(&json!({"kind": kind, "metadata": {"name": name}, "value": 500}));
    }
    let rules = json!([
        {"name": "on-call", "users": [ada.name]},
        {"name": "paged", "users": [ada.name]},
        {"name": "staff", "groups": ["system:serviceaccounts:classes"]},
    ]);
    enact(&team, json!({"priorityClasses": rules}));
    let class = |name: &str| json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": name}}});

    let urgent = job("urgent", "1", 0).with(class("on-call"));
    let ways = [
        urgent.clone(),
        job("by-pods", "1", 0).with(json!({"spec": {"template": {"spec": {"priorityClassName": "paged"}}}})),
        lone_pod("lone").with(class("on-call")),
        deployment("server").with(class("on-call")),
        cron_job("nightly", &urgent),
        workload("by-hand", "1").with(json!({"spec": {"priority": 500}})),
    ];
    for object in ways {
        let refusal = grace.dry_run(object.clone()).refusal();
        assert!(refusal.contains(&format!("QueuePolicy classes does not let \"{}\" use", grace.name)), "{refusal}");
        ada.dry_run(object).ok();
    }

    grace.create(job("hers", "1", 0).with(class("staff")));
    grace.create(lone_pod("her-pod").with(class("staff")));
    for (kind, name) in [("Job", "hers"), ("Pod", "her-pod")] {
        assert!(grace.patch(kind, name, &class("on-call")).refusal().contains("the priority class \"on-call\""));
        ada.patch(kind, name, &class("on-call")).ok();
        grace.patch(kind, name, &json!({"metadata": {"labels": {"tier": "test"}}})).ok();
    }

    // The controllers that make these are in no rule.
    grace.create(cron_job("nightly", &job("", "1", 0).with(class("staff"))));
    ada.create(deployment("server").with(class("on-call")));
    await_eq(json!([grace.name]), || submitters(&team, "job-nightly"));
    await_eq(json!([ada.name]), || submitters(&team, "pod-server"));
    team.delete("batch/v1/CronJob", "nightly");
}
