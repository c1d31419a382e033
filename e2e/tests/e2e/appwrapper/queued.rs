//! Wrappers under quota.

use anyhow::Result;
use berth_e2e::{Cluster, Level, require_root};
use serde_json::{Value, json};

use super::{
    QUEUE, WRAPPER, await_condition, await_ready, await_summary, config_map, delete_and_await, deployment, in_queue,
    job, names, never_ready, object, running, summary, tuned, wrapper,
};
use crate::kit::{Api, Team, With, await_eq, condition, manager, quota, shared, workload};

fn queued(name: &str, objects: &[Value]) -> Value {
    wrapper(name, objects).with(in_queue())
}

fn used(team: &Team) -> Value {
    team.cluster_queue()["status"]["flavorsUsage"][0]["resources"][0]["total"].clone()
}

#[test]
fn real_pods_run_to_the_true_end_are_retried_to_the_limit_and_leave_nothing() -> Result<()> {
    require_root!();
    let cluster = Cluster::start(Level::Node)?;
    let (api, _manager) = (Api::new(&cluster), manager(&cluster, ""));
    let team = Team::new(&api, "team", "200m", json!({}));

    team.create(queued("waves", &[job("waves", "true").with(json!({"spec": {"parallelism": 2, "completions": 4}}))]));
    team.await_states("waves=admitted");
    team.create(queued("fails", &[job("fails", "exit 3")]).with(tuned(&[("retryLimit", "2")])));
    await_summary(&team, "waves", "Succeeded");
    assert_eq!(team.get("Job", "waves")["status"]["succeeded"], 4);

    await_summary(&team, "fails", "Failed FailedComponent 2");
    team.await_states("fails=finished waves=finished");
    assert_eq!(condition(&team.workload("fails"), "Finished")["reason"], "Failed");
    await_eq("0", || used(&team));
    assert_eq!(names(&team, "Job"), ["waves"]);
    let attempts = || team.list("Event").iter().filter(|event| event["reason"] == "BackoffLimitExceeded").count();
    await_eq(3, attempts);

    team.create(queued("serves", &[config_map("settings"), deployment("server", 2)]));
    await_ready(&team, "serves");
    ["waves", "fails", "serves"].into_iter().for_each(|name| delete_and_await(&team, name));
    assert_eq!(["Pod", "Job", "Deployment"].map(|kind| team.list(kind).len()), [0; 3]);
    assert_eq!(team.get("ConfigMap", "settings"), Value::Null);
    await_eq("0", || used(&team));
    Ok(())
}

#[test]
fn a_wrapper_is_admitted_whole_with_its_flavor_and_its_children_are_not_charged_again() {
    let (api, toleration) = (&shared().api, json!({"key": "spot", "operator": "Exists"}));
    let spec = json!({"nodeLabels": {"pool": "spot"}, "tolerations": [toleration]});
    api.create(&json!({"kind": "ResourceFlavor", "metadata": {"name": "wrapped"}, "spec": spec}));
    let team = Team::new(api, "aw-whole", 0, json!({"resourceGroups": quota(&[("wrapped", "500m".into())])}));
    // Anything here that was not seen to be the wrapper's would get a Workload of its own.
    team.add_default_queue();
    let mut spec = running("sleep infinity")["spec"].clone();
    spec["initContainers"] =
        json!([spec["containers"][0].clone().with(json!({"name": "side", "restartPolicy": "Always"}))]);
    (spec["tolerations"], spec["fieldOfTheFuture"]) = (Value::Null, 1.into());
    let mut pod = object("v1/Pod", "lone", Value::Null);
    pod["spec"] = spec;
    let objects = [job("job", "sleep infinity").with(in_queue()), deployment("server", 2), pod];
    let created = team.create(wrapper("v1.0", &objects));
    assert_eq!((&created["spec"]["suspend"], &created["metadata"]["labels"][QUEUE]), (&json!(true), &json!("default")));

    await_ready(&team, "v1.0");
    assert_eq!(team.states(), "v1.0=admitted");
    await_eq("500m", || used(&team));
    let sets = team.workload("v1.0")["spec"]["podSets"].clone();
    assert_eq!(
        [0, 1, 2].map(|i| format!("{}x{}", sets[i]["name"].as_str().unwrap(), sets[i]["count"])),
        ["v1-0-0x1", "v1-0-1x2", "v1-0-2x1"]
    );
    assert_eq!(team.list("Pod").iter().map(|pod| pod["spec"]["nodeName"].clone()).collect::<Vec<_>>(), ["spot"; 4]);
    await_eq("True", || condition(&team.workload("v1.0"), "PodsReady")["status"].clone());

    // A second `kubectl apply` sends the components as they were written. Forged infos are put right, too.
    let admitted = team.get(WRAPPER, "v1.0")["spec"].clone();
    let mut components = created["spec"]["components"].clone();
    assert_eq!(team.patch(WRAPPER, "v1.0", json!({"spec": {"components": components}}))["spec"], admitted);
    components[0]["podSetInfos"] = json!([{"nodeSelector": {"pool": "plain"}}]);
    team.patch(WRAPPER, "v1.0", json!({"spec": {"components": components}}));
    await_eq(admitted, || team.get(WRAPPER, "v1.0")["spec"].clone());

    team.patch_workload("v1.0", json!({"spec": {"active": false}}));
    team.await_states("v1.0=waiting");
    assert_eq!((team.list("Pod").len(), summary(&team, "v1.0").as_str()), (0, "Suspended"));
    let stopped = team.get(WRAPPER, "v1.0")["spec"].clone();
    assert!(stopped["suspend"] == true && !stopped.to_string().contains("podSetInfos"), "{stopped}");
    // The original, with its null, still applies.
    let original = json!([{"op": "replace", "path": "/spec", "value": created["spec"]}]);
    let url = "/apis/workload.codeflare.dev/v1beta2/namespaces/aw-whole/appwrappers/v1.0";
    api.request(http::Method::PATCH, url, "application/json-patch+json", &original).ok();
}

#[test]
fn an_evicted_wrapper_holds_its_quota_until_its_objects_are_gone_or_given_up() {
    let team =
        Team::new(&shared().api, "aw-evicted", 1, json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    let pinned = config_map("pinned").with(json!({"metadata": {"finalizers": ["example.com/never"]}}));
    team.create(queued("low", &[pinned, job("low", "sleep infinity")]));
    await_ready(&team, "low");
    team.create(workload("high", "1").with(json!({"spec": {"priority": 10}})));
    await_summary(&team, "low", "Suspending");
    await_eq(0, || team.list("Pod").len());
    team.await_states("high=waiting low=evicted");

    team.patch(WRAPPER, "low", tuned(&[("forcefulDeletionGracePeriodDuration", "0s")]));
    team.await_states("high=admitted low=waiting");
    team.await_event("AppWrapper", "low", "DeletionAbandoned");
    assert_eq!(team.get("ConfigMap", "pinned")["metadata"]["finalizers"], json!(["example.com/never"]));
}

#[test]
fn a_component_that_is_scaled_beyond_its_quota_is_reset() {
    let team = Team::new(&shared().api, "aw-scaled", 1, json!({}));
    team.create(queued("a", &[deployment("server", 1)]).with(tuned(&[("failureGracePeriodDuration", "0s")])));
    await_ready(&team, "a");
    team.patch("Deployment", "server", json!({"spec": {"replicas": 3}}));
    await_summary(&team, "a", "Running 1");
    assert_eq!(team.get("Deployment", "server")["spec"]["replicas"], 1);
}

#[test]
fn pods_that_a_wrapper_gains_after_its_success_queue_by_themselves() {
    let team = Team::new(&shared().api, "aw-late", "100m", json!({}));
    team.create(queued("a", &[job("quick", "true"), deployment("later", 0)]));
    team.await_states("a=finished");
    team.patch("Deployment", "later", json!({"spec": {"replicas": 2}}));
    await_eq([1, 1], || ["=admitted", "=waiting"].map(|state| team.states().matches(state).count()));
    await_eq(1, || team.list("Pod").iter().filter(|pod| !pod["spec"]["schedulingGates"].is_null()).count());
}

#[test]
fn a_wrapper_stays_charged_for_pods_that_a_retry_will_run_again() {
    let team = Team::new(&shared().api, "aw-rerun", "300m", json!({}));
    let quick = job("quick", "true").with(json!({"spec": {"parallelism": 2, "completions": 2}}));
    team.create(queued("a", &[quick, job("slow", "sleep infinity")]));
    await_eq("True", || condition(&team.get("Job", "quick"), "Complete")["status"].clone());
    await_ready(&team, "a");
    team.create(workload("b", "200m"));
    team.await_states("a=admitted b=waiting");

    let first = team.get("Job", "quick")["metadata"]["uid"].clone();
    let slow = names(&team, "Pod").into_iter().find(|name| name.starts_with("slow")).unwrap();
    team.patch("Pod", &slow, json!({"status": {"phase": "Failed"}}));
    await_summary(&team, "a", "Running 1");
    assert_ne!(team.get("Job", "quick")["metadata"]["uid"], first);
    assert_eq!((team.states().as_str(), used(&team)), ("a=admitted b=waiting", json!("300m")));

    team.patch_workload("a", json!({"spec": {"active": false}}));
    team.await_states("a=waiting b=admitted");
    team.patch_workload("a", json!({"spec": {"active": true}}));
    await_eq("Pending", || condition(&team.workload("a"), "QuotaReserved")["reason"].clone());
    assert_eq!((team.states().as_str(), team.list("Pod").len()), ("a=waiting b=admitted", 0));
}

#[test]
fn a_wrapper_that_does_not_recover_gives_up_its_quota_even_across_a_restart() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let _nodes = berth_e2e::SimulatedNodes::start(&cluster, [berth_e2e::SimulatedNode::new("node")])?;
    let config = "queue: {waitForPodsReady: {recoveryTimeout: 1s, requeuingStrategy: {backoffBaseSeconds: 1}}}";
    let (api, mut manager) = (Api::new(&cluster), manager(&cluster, config));
    let team = Team::new(&api, "team", "100m", json!({}));
    let pin = |finalizers: Value| json!({"metadata": {"finalizers": finalizers}});
    team.create(queued("a", &[deployment("server", 1), config_map("pinned").with(pin(json!(["example.com/pin"])))]));
    await_eq("True", || condition(&team.workload("a"), "PodsReady")["status"].clone());
    team.create(workload("b", "100m"));
    team.patch("Deployment", "server", never_ready());
    await_summary(&team, "a", "Suspending");
    team.await_states("a=evicted b=waiting");

    manager.kill()?;
    team.patch("ConfigMap", "pinned", pin(Value::Null));
    manager.restart()?;
    team.await_states("a=waiting b=admitted");
    await_condition(&team, "a", "QuotaReserved", "False Suspended");
    await_eq("BackoffFinished", || condition(&team.workload("a"), "Requeued")["reason"].clone());
    team.delete("Workload", "b");
    await_ready(&team, "a");
    assert_eq!(summary(&team, "a"), "Running");
    Ok(())
}
