//! What is said of the manager's forecast, and of the waits that policies and Reservations cause.

use std::sync::Arc;

use super::*;

impl Site {
    fn told(mut self, mut status: Value) -> Self {
        status = with(json!({"at": now()}), &status);
        self.0.forecast = Some(Ok(Arc::new(serde_json::from_value(status).unwrap())));
        self
    }
}

fn busy() -> Site {
    Site::new().gpus("a", 8).running("a/r", 8).waiting("a/x", 8).waiting("a/y", 8)
}

fn after(minutes: i64) -> Timestamp {
    now() + jiff::SignedDuration::from_mins(minutes)
}

fn in_use() -> Value {
    let flavor = json!({"reason": "InUse", "flavor": "a100", "resource": GPU, "request": "8"});
    json!({"reason": "NoFlavor", "podSet": "main", "flavors": [flavor]})
}

#[test]
fn a_tenant_is_told_the_position_the_start_and_its_basis_or_why_there_is_none() {
    let cases = [
        (
            json!({"expectedStart": after(90), "basis": ["Limits", "History"]}),
            "It is expected to start at 2030-03-17 19:16:40 UTC, in 1h30m, going by the limits of other work and how long similar jobs have run",
        ),
        (json!({"expectedStart": after(-1)}), "It is expected to start at any moment"),
        (
            json!({"unknown": "NoRunTimes"}),
            "It has no expected start, since work that it waits for has no limit, and has no known run time or has outrun it",
        ),
    ];
    for (estimate, want) in cases {
        let estimate = with(json!({"position": 7, "reason": in_use()}), &estimate);
        let why = busy().for_tenant().told(json!({"estimates": {"Workload-x": estimate}})).why("a/x");
        assert_eq!(why.details[..2], ["It is seventh in line", want]);
        assert_eq!((why.row.position, &json!(why.row)["expectedStart"]), (Some(7), &estimate["expectedStart"]));
    }
    let mut unanswered = busy();
    unanswered.0.forecast = Some(Err("no manager answered".into()));
    assert_eq!(
        unanswered.why("a/x").details[..2],
        ["It is first in line", "There is no forecast: no manager answered"]
    );
}

#[test]
fn the_managers_order_stands_if_it_knows_the_whole_queue() {
    let estimates = json!({"Workload-x": {"position": 2}, "Workload-y": {"position": 1}});
    assert_eq!(
        busy().told(json!({"estimates": estimates})).why("a/x").details[0],
        "It is second in line, behind job/y"
    );
    let partly = busy().told(json!({"estimates": {"Workload-y": {"position": 1}}}));
    assert_eq!([partly.why("a/x").row.position, partly.why("a/y").row.position], [Some(1), Some(2)]);
}

#[test]
fn an_estimate_from_before_an_admission_is_not_shown() {
    let estimates = json!({"Workload-r": {"expectedEnd": after(5), "basis": ["Limits"]}});
    let end = |at| busy().told(json!({"at": at, "estimates": estimates})).why("a/r").row.expectation.expected_end;
    assert_eq!([end(now()), end(after(-1))], [Some(after(5)), None]);
}

#[test]
fn running_work_is_told_of_the_reservation_that_will_evict_it() {
    let estimates = json!({"Workload-r": {"eviction": {"reservation": "fw", "at": after(90)}}});
    assert_eq!(
        busy().for_tenant().told(json!({"estimates": estimates})).why("a/r").details[0],
        "Reservation fw needs its nodes, and evicts it at 2030-03-17 19:16:40 UTC, in 1h30m, if it still runs"
    );
}

#[test]
fn a_policy_a_reservation_or_a_guarantee_is_named_to_a_tenant() {
    let reserved =
        json!({"reason": "Reserved", "flavor": "a100", "reservation": "fw", "start": after(60), "end": after(120)});
    let cases = [
        (
            json!({"reason": {"reason": "UserLimit", "policy": "p", "resource": GPU, "most": "4", "isTooLarge": true}}),
            (State::Blocked, Cause::UserLimit),
            "QueuePolicy p allows each user 4 GPUs in this queue, and it alone needs more",
        ),
        (
            json!({"reason": {"reason": "UserLimit", "policy": "p", "most": "1", "isTooLarge": false}}),
            (State::Waiting, Cause::UserLimit),
            "QueuePolicy p allows each user 1 running job in this queue, and it would take its submitter past that",
        ),
        (
            json!({"reason": {"reason": "RunTimeTooLong", "policy": "p", "maximum": "72h"}}),
            (State::Blocked, Cause::RunTimeTooLong),
            "Its limit is longer than the 3d that QueuePolicy p allows",
        ),
        (
            json!({"reason": {"reason": "BudgetSpent", "clusterQueue": "a", "resource": GPU, "until": after(60)}}),
            (State::Waiting, Cause::BudgetSpent),
            "ClusterQueue a has spent its budget of nvidia.com/gpu until 2030-03-17 18:46:40 UTC",
        ),
        (
            json!({"reason": with(in_use(), &json!({"flavors": [reserved]}))}),
            (State::Waiting, Cause::Reserved),
            "The nodes of flavor a100 that it could use are kept by Reservation fw, from 2030-03-17 18:46:40 UTC until 2030-03-17 19:46:40 UTC",
        ),
        (
            json!({"reason": in_use(), "guaranteedUntil": after(60)}),
            (State::Waiting, Cause::GuaranteedRunTime),
            "It would preempt other work, whose guaranteed run time lasts until 2030-03-17 18:46:40 UTC",
        ),
    ];
    for (estimate, (state, cause), reason) in cases {
        let row = busy().for_tenant().told(json!({"estimates": {"Workload-x": estimate}})).why("a/x").row;
        assert_eq!((row.state, row.cause, row.reason.as_str()), (state, Some(cause), reason));
    }
}

#[test]
fn what_is_left_of_a_budget_comes_from_the_policy_or_else_from_the_manager() {
    let budget = json!({"period": "Month", "resourceHours": {GPU: "100"}});
    let status = |end| json!({"clusterQueue": "a", "periodStart": after(-600), "periodEnd": end, "asOf": now(), "used": {GPU: "37500m"}});
    let policy =
        |end| json!({"spec": {"clusterQueues": ["a"], "budget": budget}, "status": {"budgets": [status(end)]}});
    let mut tenant = busy()
        .for_tenant()
        .told(json!({"budgets": [{"clusterQueue": "a", "budget": budget, "status": status(after(60))}]}));
    tenant.0.limits.insert("QueuePolicy".into(), None);
    for site in [busy().put("QueuePolicy", "p", &policy(after(60))), tenant] {
        let want = "ClusterQueue a has 62.5 GPU-hours left of its 100 GPU-hours, until 2030-03-17 18:46:40 UTC";
        assert_eq!(site.why("a/x").details.last().unwrap(), want);
    }
    let last_period = busy().put("QueuePolicy", "p", &policy(after(-1)));
    assert_eq!(Model::new(&last_period.0, now()).status().budgets[0].left, None);
}
