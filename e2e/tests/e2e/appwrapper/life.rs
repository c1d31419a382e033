//! Standalone wrappers, from creation to clean-up, on simulated nodes.

use serde_json::{Value, json};

use super::{
    TRACKING, WRAPPER, await_condition, await_ready, await_summary, cause, config_map, delete_and_await, deployment,
    job, names, never_ready, object, running, summary, tuned, wrapper,
};
use crate::kit::{Team, With, await_eq, condition, metric, shared};

fn team(name: &str) -> Team<'static> {
    Team::without_queues(&shared().api, name)
}

#[test]
fn a_wrapper_runs_is_suspended_runs_again_and_leaves_nothing() {
    let team = team("aw-life");
    let pod = object("v1/Pod", "lone", running("sleep infinity")["spec"].clone());
    let created = team.create(wrapper("a", &[config_map("settings"), deployment("server", 2), pod]));
    assert_eq!(created["metadata"]["labels"]["workload.codeflare.dev/user"], "admin");
    await_ready(&team, "a");
    let (stored, server) = (team.get(WRAPPER, "a"), team.get("Deployment", "server"));
    assert_eq!(stored["metadata"]["finalizers"], json!(["workload.codeflare.dev/finalizer"]));
    assert_eq!(server["metadata"]["ownerReferences"][0]["uid"], created["metadata"]["uid"]);
    let status = &stored["status"]["componentStatus"];
    assert_eq!(status[0]["podSets"], json!([]));
    let want = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "server", "podSets": [{"path": "template.spec.template", "replicas": 2}]});
    assert_eq!(status[1].clone().with(json!({"conditions": null})), want);
    assert_eq!(status[1]["conditions"][0]["reason"], "ComponentCreatedSuccessfully");
    assert_eq!(team.list("Pod").iter().filter(|pod| pod["metadata"]["labels"][TRACKING] == "a").count(), 3);
    assert_eq!(team.list("Workload").len(), 0);
    let table = shared().cluster.kubectl(&["get", "aw", "--namespace", &team.name]).unwrap().stdout;
    assert!(table.split_whitespace().collect::<Vec<_>>().join(" ").contains("UNHEALTHY AGE a Running True True False"));

    let is_empty = || {
        team.list("Pod").is_empty() && team.list("Deployment").is_empty() && team.get("ConfigMap", "settings").is_null()
    };
    team.patch(WRAPPER, "a", json!({"spec": {"suspend": true}}));
    await_condition(&team, "a", "QuotaReserved", "False Suspended");
    assert!(is_empty());
    assert_eq!(team.get(WRAPPER, "a")["status"]["componentStatus"][1]["conditions"][0]["reason"], "CompononetDeleted");
    team.await_event("AppWrapper", "a", "Suspending");

    team.patch(WRAPPER, "a", json!({"spec": {"suspend": false}}));
    await_ready(&team, "a");
    delete_and_await(&team, "a");
    assert!(is_empty());
    let entered =
        |phase: &str| metric(&shared().manager, "appwrapper_phase_total", &["\"aw-life\"", phase]).to_string();
    assert_eq!(
        ["Suspended", "Resuming", "Running", "Suspending", "Terminating"].map(entered),
        ["2", "2", "2", "1", "0"]
    );
}

#[test]
fn a_wrapper_of_another_controller_is_left_alone() {
    let team = team("aw-foreign");
    let managed_by = |name: &str| json!({"spec": {"managedBy": name}});
    team.create(wrapper("theirs", &[job("theirs", "true")]).with(managed_by("example.com/other")));
    team.create(
        wrapper("ours", &[job("ours", "true")]).with(managed_by("workload.codeflare.dev/appwrapper-controller")),
    );
    await_summary(&team, "ours", "Succeeded");
    assert_eq!(
        (team.get(WRAPPER, "theirs")["status"].clone(), names(&team, "Job")),
        (Value::Null, vec!["ours".into()])
    );
}

#[test]
fn a_name_clash_fails_the_wrapper_and_leaves_the_other_object_untouched() {
    let team = team("aw-clash");
    let other = team.create(config_map("taken").with(json!({"metadata": {"labels": {TRACKING: "a"}}})));
    team.create(wrapper("a", &[job("first", "sleep infinity"), config_map("taken")]));
    await_condition(&team, "a", "QuotaReserved", "False Failed");
    assert_eq!((summary(&team, "a").as_str(), team.list("Job").len()), ("Failed CreateFailed", 0));
    assert_eq!(
        cause(&team, "a"),
        "ConfigMap taken cannot be created: an object of that name exists, and is not this wrapper's"
    );
    delete_and_await(&team, "a");
    assert_eq!(team.get("ConfigMap", "taken"), other);
}

#[test]
fn a_wrapper_that_expects_no_pods_has_not_thereby_succeeded() {
    let team = team("aw-idle");
    team.create(wrapper("a", &[deployment("idle", 0)]));
    await_ready(&team, "a");
    assert_eq!(summary(&team, "a"), "Running");
}

#[test]
fn a_job_with_its_own_time_to_live_succeeds_and_then_goes() {
    let team = team("aw-job-ttl");
    team.create(wrapper("a", &[job("brief", "true").with(json!({"spec": {"ttlSecondsAfterFinished": 0}}))]));
    await_summary(&team, "a", "Succeeded");
    await_eq(0, || team.list("Job").len());
    assert_eq!(summary(&team, "a"), "Succeeded");
}

#[test]
fn the_success_time_to_live_runs_from_the_success() {
    let team = team("aw-ttl");
    team.create(wrapper("a", &[job("long", "sleep 3")]).with(tuned(&[("successTTLDuration", "2s")])));
    let removed = await_condition(&team, "a", "ResourcesDeployed", "False Succeeded");
    assert!(removed >= await_condition(&team, "a", "QuotaReserved", "False Succeeded") + 2);
    assert_eq!((summary(&team, "a").as_str(), team.list("Job").len(), team.list("Pod").len()), ("Succeeded", 0, 0));
}

#[test]
fn the_failure_hold_keeps_everything_from_the_last_failure_until_it_ends() {
    let team = team("aw-hold");
    let hold = |period| tuned(&[("retryLimit", "1"), ("deletionOnFailureGracePeriodDuration", period)]);
    team.create(wrapper("a", &[job("fails", "sleep 1; exit 1")]).with(hold("1h")));
    await_summary(&team, "a", "Failed FailedComponent 1");
    let held = await_condition(&team, "a", "DeletingResources", "False DeletionPaused");
    assert_eq!(held, await_condition(&team, "a", "Unhealthy", "True FailedComponent"));
    assert_eq!(
        (team.list("Pod").len(), &condition(&team.get(WRAPPER, "a"), "QuotaReserved")["status"]),
        (1, &json!("True"))
    );
    team.await_event("AppWrapper", "a", "Unhealthy");

    team.patch(WRAPPER, "a", hold("1s"));
    await_condition(&team, "a", "QuotaReserved", "False Failed");
    assert_eq!(team.list("Pod").len(), 0);
}

#[test]
fn pods_that_stop_being_ready_get_the_whole_grace_again() {
    let team = team("aw-unready");
    team.create(wrapper("a", &[deployment("server", 1)]));
    let ready = await_ready(&team, "a");
    let periods = [
        ("admissionGracePeriodDuration", "2s"),
        ("warmupGracePeriodDuration", "2s"),
        ("retryPausePeriodDuration", "1h"),
    ];
    team.patch(WRAPPER, "a", tuned(&periods));
    await_eq(true, || jiff::Timestamp::now().as_second() > ready + 2);
    team.patch("Deployment", "server", never_ready());
    await_summary(&team, "a", "Resetting InsufficientPodsReady 1");
    let unready = await_condition(&team, "a", "PodsReady", "False InsufficientPodsReady");
    assert!(await_condition(&team, "a", "Unhealthy", "True InsufficientPodsReady") >= unready + 2);
}

#[test]
fn a_job_replaces_a_failed_pod_within_its_own_backoff_limit() {
    let team = team("aw-backoff");
    let job = job("sturdy", "sleep infinity").with(json!({"spec": {"backoffLimit": 1}}));
    team.create(wrapper("a", &[job]).with(tuned(&[("failureGracePeriodDuration", "0s")])));
    await_ready(&team, "a");
    team.patch("Pod", &names(&team, "Pod")[0], json!({"status": {"phase": "Failed"}}));
    await_eq(2, || team.list("Pod").len());
    await_ready(&team, "a");
    assert_eq!(summary(&team, "a"), "Running");
}

#[test]
fn a_terminal_exit_code_is_not_retried_even_from_an_init_container() {
    let team = team("aw-codes");
    let mut spec = running("sleep infinity")["spec"].clone();
    spec["initContainers"] = json!([running("exit 2")["spec"]["containers"][0].clone().with(json!({"name": "init"}))]);
    let cases = [
        ("terminal", ("terminalExitCodes", "1, 2"), "Failed FoundFailedPods"),
        ("unlisted", ("retryableExitCodes", "1"), "Failed FoundFailedPods"),
        ("retryable", ("retryableExitCodes", "1, 2"), "Failed FoundFailedPods 1"),
    ];
    for (name, codes, _) in cases {
        let settings = tuned(&[codes, ("retryLimit", "1"), ("failureGracePeriodDuration", "0s")]);
        team.create(wrapper(name, &[object("v1/Pod", name, spec.clone())]).with(settings));
    }
    cases.into_iter().for_each(|(name, _, want)| await_summary(&team, name, want));
    assert_eq!(cause(&team, "terminal"), "Pod terminal has failed; exit code 2 is terminal");
}

#[test]
fn pods_that_an_earlier_namesake_left_are_neither_counted_nor_deleted() {
    let team = team("aw-namesake");
    let leftover = object("v1/Pod", "leftover", running("false")["spec"].clone());
    team.create(leftover.with(json!({"metadata": {"labels": {TRACKING: "a"}}})));
    await_eq("Failed", || team.get("Pod", "leftover")["status"]["phase"].clone());
    let strict = [
        ("failureGracePeriodDuration", "0s"),
        ("forcefulDeletionGracePeriodDuration", "0s"),
        ("terminalExitCodes", "1"),
    ];
    team.create(wrapper("a", &[job("new", "true")]).with(tuned(&strict)));
    await_summary(&team, "a", "Succeeded");
    delete_and_await(&team, "a");
    assert_eq!(names(&team, "Pod"), ["leftover"]);
}

#[test]
fn a_lost_status_write_makes_no_twin_of_a_generated_name() {
    let team = team("aw-twin");
    let job = job("", "sleep infinity").with(json!({"metadata": {"name": null, "generateName": "train-"}}));
    team.create(wrapper("a", &[job]));
    await_ready(&team, "a");
    let before = names(&team, "Job");
    team.patch(WRAPPER, "a", json!({"status": {"phase": "Resuming", "componentStatus": null}}));
    await_summary(&team, "a", "Running");
    assert_eq!((names(&team, "Job"), before[0].len()), (before.clone(), "train-".len() + 5));
}

#[test]
fn a_deletion_that_orphans_leaves_the_components() {
    let team = team("aw-orphan");
    team.create(wrapper("a", &[job("kept", "sleep infinity")]));
    await_ready(&team, "a");
    team.api.try_delete(WRAPPER, &team.key("a"), "propagationPolicy=Orphan").ok();
    await_eq(false, || team.get(WRAPPER, "a")["metadata"]["finalizers"].to_string().contains("codeflare"));
    assert_eq!(names(&team, "Job"), ["kept"]);
}
