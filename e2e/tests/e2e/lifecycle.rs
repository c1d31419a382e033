//! Evictions other than preemption: checks, stop policies, pods that are not ready; and retention.

use berth_e2e::{Cluster, Level};
use serde_json::{Value, json};

use crate::{
    declared::child_of,
    kit::{Api, Team, With, await_eq, condition, job, manager, quota, shared, workload},
};

fn reason(team: &Team, name: &str, r#type: &str) -> Value {
    condition(&team.workload(name), r#type)["reason"].clone()
}

fn set_check_active(api: &Api, name: &str, status: &str) {
    let active = json!({"type": "Active", "status": status, "reason": "Test", "message": "", "lastTransitionTime": jiff::Timestamp::now()});
    api.patch("AdmissionCheck", name, &json!({"status": {"conditions": [active]}}));
}

/// A team whose queue has one active check of the team's name.
fn checked_team(name: &str) -> Team<'static> {
    let api = &shared().api;
    api.create(
        &json!({"kind": "AdmissionCheck", "metadata": {"name": name}, "spec": {"controllerName": "example.com/test"}}),
    );
    let team = Team::new(api, name, 1, json!({"admissionChecksStrategy": {"admissionChecks": [{"name": name}]}}));
    await_eq("AdmissionCheckInactive", || condition(&team.cluster_queue(), "Active")["reason"].clone());
    set_check_active(api, name, "True");
    team
}

#[test]
fn an_outside_controllers_check_retries_admits_and_rejects() {
    // A check for only some flavors leaves the Workload's status each time that it loses its quota.
    let team = checked_team("life-check");
    team.api.create(&json!({"kind": "ResourceFlavor", "metadata": {"name": "life-unchecked"}}));
    let spec = json!({
        "resourceGroups": quota(&[("default", 1.into()), ("life-unchecked", 0.into())]),
        "admissionChecksStrategy": {"admissionChecks": [{"name": team.name, "onFlavors": ["default"]}]},
    });
    team.api.patch("ClusterQueue", &team.name, &json!({"spec": spec}));
    await_eq("life-unchecked", || team.cluster_queue()["status"]["flavorsUsage"][1]["name"].clone());
    let answer = |state: &str, more: Value| {
        let check =
            json!({"name": team.name, "state": state, "message": "", "lastTransitionTime": jiff::Timestamp::now()});
        let key = team.key(team.workload("a")["metadata"]["name"].as_str().unwrap());
        team.api.apply_status("Workload", &key, "checker", &json!({"admissionChecks": [check.with(more)]})).ok();
    };
    team.create(job("a", "1", 0));
    team.await_states("a=reserved");
    assert_eq!(team.get("Job", "a")["spec"]["suspend"], true);

    answer("Retry", json!({"requeueAfterSeconds": 1}));
    await_eq("BackoffFinished", || reason(&team, "a", "Requeued"));
    team.await_states("a=reserved");
    assert_eq!(team.workload("a")["status"]["admissionChecks"][0]["state"], "Pending");

    answer("Ready", json!({"podSetUpdates": [{"name": "main", "labels": {"checked": "yes"}}]}));
    await_eq("yes", || team.get("Job", "a")["spec"]["template"]["metadata"]["labels"]["checked"].clone());
    answer("Rejected", json!({}));
    team.await_states("a=waiting");
    assert_eq!(reason(&team, "a", "Evicted"), "DeactivatedDueToAdmissionCheck");
    assert_eq!(team.workload("a")["spec"]["active"], false);
}

#[test]
fn a_deleted_queue_does_not_wait_for_a_check_that_will_never_answer() {
    let team = checked_team("life-dead-check");
    team.create(workload("a", "1"));
    team.await_states("a=reserved");
    set_check_active(team.api, &team.name, "False");
    team.api.delete("AdmissionCheck", &team.name);
    team.api.delete("ClusterQueue", &team.name);
    team.await_states("a=waiting");
    await_eq([Value::Null, Value::Null], || [team.cluster_queue(), team.api.get("AdmissionCheck", &team.name)]);
}

#[test]
fn a_held_queue_lets_its_jobs_run_and_a_draining_one_stops_them() {
    for (kind, name) in [("ClusterQueue", "life-stop-cluster"), ("LocalQueue", "life-stop-local")] {
        let team = Team::new(&shared().api, name, 2, json!({}));
        let key = if kind == "LocalQueue" { team.key("main") } else { team.name.clone() };
        let set = |policy: &str| team.api.patch(kind, &key, &json!({"spec": {"stopPolicy": policy}}));
        team.create(job("a", "1", 0));
        team.await_states("a=admitted");
        set("Hold");
        await_eq("Stopped", || condition(&team.api.get(kind, &key), "Active")["reason"].clone());
        team.create(job("b", "1", 0));
        team.await_states("a=admitted b=waiting");

        set("HoldAndDrain");
        team.await_states("a=waiting b=waiting");
        assert_eq!(reason(&team, "a", "Evicted"), format!("{kind}Stopped"));
        set("None");
        team.await_states("a=admitted b=admitted");
        assert_eq!(reason(&team, "a", "Requeued"), format!("{kind}Restarted"));
    }
}

/// The cluster has no Job controller, so the test reports the pods.
#[test]
fn a_job_that_does_not_recover_gives_up_its_quota_even_across_a_restart() {
    let config = "queue: {waitForPodsReady: {recoveryTimeout: 2s, requeuingStrategy: {backoffBaseSeconds: 1}}}";
    let cluster = Cluster::start(Level::Api).unwrap();
    let (api, mut manager) = (Api::new(&cluster), manager(&cluster, config));
    for (name, restarts) in [("steady", false), ("restarted", true)] {
        let team = Team::new(&api, name, 4, json!({}));
        let report = |status: Value| team.patch("Job", "a", json!({"status": status}));
        let await_suspend = |want: bool| await_eq(want, || team.get("Job", "a")["spec"]["suspend"].clone());
        team.create(job("a", "4", 0));
        await_suspend(false);
        report(json!({"startTime": jiff::Timestamp::now(), "active": 1, "ready": 1}));
        await_eq("Started", || reason(&team, "a", "PodsReady"));
        team.create(workload("b", "4"));

        report(json!({"ready": 0}));
        await_suspend(true);
        team.await_states("a=evicted b=waiting");
        if restarts {
            manager.kill().unwrap();
        }
        report(json!({"active": 0}));
        if restarts {
            manager.restart().unwrap();
        }
        team.await_states("a=waiting b=admitted");
        await_eq("BackoffFinished", || reason(&team, "a", "Requeued"));
        team.finish("b");
        await_suspend(false);
    }
}

/// The test plays a Job controller that falls behind just as the Job starts.
#[test]
fn a_pod_that_is_made_after_its_job_was_evicted_waits_for_the_next_admission() {
    let cluster = Cluster::start(Level::Api).unwrap();
    let (api, _manager) = (Api::new(&cluster), manager(&cluster, ""));
    let team = Team::new(&api, "team", 1, json!({}));
    team.create(job("a", "1", 0));
    await_eq(false, || team.get("Job", "a")["spec"]["suspend"].clone());
    let started = team.get("Job", "a");
    team.patch_workload("a", json!({"spec": {"active": false}}));
    team.create(workload("b", "1"));
    team.await_states("a=waiting b=admitted");

    let late = started["spec"]["template"].clone().with(json!({"kind": "Pod", "metadata": {"name": "late"}}));
    let gates = || team.get("Pod", "late")["spec"]["schedulingGates"].clone();
    team.create(child_of(&started, late));
    team.patch_workload("a", json!({"spec": {"active": true}}));
    await_eq("Reactivated", || reason(&team, "a", "Requeued"));
    assert_eq!(gates(), json!([{"name": "berth.dev/quota"}]));
    team.finish("b");
    await_eq(Value::Null, gates);
}

#[test]
fn a_job_whose_pod_succeeds_while_it_is_evicted_ends_without_being_admitted_again() {
    let team = Team::new(&shared().api, "life-late-success", 0, json!({}));
    team.create(job("a", "1", 0));
    team.await_states("a=waiting");
    // The Job controller counts the pod only after the eviction has taken the start time away.
    let met = json!({
        "type": "SuccessCriteriaMet", "status": "True", "reason": "CompletionsReached",
        "lastTransitionTime": jiff::Timestamp::now(),
    });
    team.patch("Job", "a", json!({"status": {"succeeded": 1, "conditions": [met]}}));
    await_eq("Succeeded", || reason(&team, "a", "Finished"));
}

#[test]
fn pods_that_never_start_try_the_next_flavor_then_run_out_of_retries_and_are_cleared_away() {
    let config = "
        queue:
          waitForPodsReady: {timeout: 2s, requeuingStrategy: {backoffBaseSeconds: 1, backoffLimitCount: 1}}
          objectRetentionPolicies: {workloads: {afterFinished: 1s, afterDeactivatedByKueue: 1s}}";
    let cluster = Cluster::start(Level::Api).unwrap();
    let (api, _manager) = (Api::new(&cluster), manager(&cluster, config));
    api.create(&json!({"kind": "ResourceFlavor", "metadata": {"name": "second"}}));
    let team =
        Team::new(&api, "team", 0, json!({"resourceGroups": quota(&[("default", 1.into()), ("second", 1.into())])}));
    team.create(job("a", "1", 0));
    // Keeps both objects for a look, since this cluster has no garbage collector either.
    team.patch("Job", "a", json!({"metadata": {"finalizers": ["example.com/test"]}}));
    await_eq(true, || team.get("Job", "a")["metadata"]["deletionTimestamp"].is_string());
    let stuck = team.workload("a");
    assert_eq!(condition(&stuck, "Evicted")["reason"], "DeactivatedDueToRequeuingLimitExceeded");
    assert_eq!(stuck["metadata"]["annotations"]["berth.dev/timed-out-flavors"], "default");

    let marked = json!({"metadata": {"annotations": stuck["metadata"]["annotations"]}});
    team.create(workload("b", "1").with(marked));
    await_eq("second", || team.workload("b")["status"]["admission"]["podSetAssignments"][0]["flavors"]["cpu"].clone());
    team.finish("b");
    await_eq(Value::Null, || team.workload("b"));
}
