//! Node health: wrappers that move, and a slack queue that lends less.

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager, ManagerOptions, SimulatedNode, SimulatedNodes};
use serde_json::{Value, json};

use crate::{
    appwrapper::{WRAPPER, await_condition, await_ready, await_summary, in_queue, job, summary, tuned, wrapper},
    kit::{Api, Team, With, autoscaled_flavor, await_eq, manager, metric},
};

const GPU: &str = "nvidia.com/gpu";
const HEALTH: &str = "autopilot.ibm.com/gpuhealth";
const SLACK: &str = "slackQueue: {name: slack}";

fn gpu_quota(flavors: &[(&str, u32)]) -> Value {
    let flavor = |(name, gpus): &(&str, u32)| json!({"name": name, "resources": [{"name": GPU, "nominalQuota": gpus}]});
    let group = json!({"coveredResources": [GPU], "flavors": flavors.iter().map(flavor).collect::<Vec<_>>()});
    json!({"cohortName": "all", "resourceGroups": [group]})
}

fn gpu_wrapper(name: &str, gpus: u32) -> Value {
    let mut job = job(name, "sleep infinity");
    job["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"limits": {GPU: gpus}});
    wrapper(name, &[job]).with(in_queue()).with(tuned(&[("retryLimit", "0")]))
}

fn flag(api: &Api, node: &str, value: &str) {
    api.patch("Node", node, &json!({"metadata": {"labels": {HEALTH: value}}}));
}

/// The slack queue's limit for each flavor, with `-` for none.
fn limits(api: &Api) -> String {
    let flavors = api.get("ClusterQueue", "slack")["spec"]["resourceGroups"][0]["flavors"].clone();
    let limit = |flavor: &Value| flavor["resources"][0].get("lendingLimit").map_or("-".into(), Value::to_string);
    flavors.as_array().unwrap().iter().map(limit).collect::<Vec<_>>().join(" ").replace('"', "")
}

fn node_of(team: &Team) -> String {
    team.list("Pod").pop().unwrap_or_default()["spec"]["nodeName"].as_str().unwrap_or_default().to_owned()
}

fn gpu_nodes(cluster: &Cluster) -> Result<SimulatedNodes> {
    SimulatedNodes::start(cluster, ["one", "two"].map(|name| SimulatedNode::new(name).allocatable(GPU, "4")))
}

#[test]
fn a_sick_node_moves_its_wrapper_and_holds_back_a_borrower_until_it_heals() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let (api, _nodes) = (Api::new(&cluster), gpu_nodes(&cluster)?);
    let controllers = ["queue", "appwrapper", "node-health", "slack-queue"];
    let manager = Manager::under_chart(&cluster, &controllers, &json!({"config": {"slackQueue": {"name": "slack"}}}))?;
    // Quota alone decides, which is what the slack queue is for. `placement` has sick nodes of a fixed flavor.
    api.create(&autoscaled_flavor("default"));
    let [owner, borrower, _] = [("owner", 4), ("borrower", 0), ("slack", 4)]
        .map(|(name, gpus)| Team::new(&api, name, 0, gpu_quota(&[("default", gpus)])));
    owner.create(gpu_wrapper("train", 4));
    await_ready(&owner, "train");
    let (sick, admission) = (node_of(&owner), owner.workload("train")["status"]["admission"].clone());

    flag(&api, &sick, "EVICT");
    await_eq(true, || !["", &sick].contains(&node_of(&owner).as_str()));
    await_ready(&owner, "train");
    assert_eq!(
        (summary(&owner, "train").as_str(), &owner.workload("train")["status"]["admission"]),
        ("Running", &admission)
    );
    await_eq("0", || limits(&api));
    borrower.create(gpu_wrapper("extra", 4));
    borrower.await_states("extra=waiting");
    let flagged = metric(&manager, "berth_node_resource_health", &[&format!("node=\"{sick}\""), "NoExecute"]);
    assert_eq!(flagged.to_string(), "1");

    flag(&api, &sick, "PASS");
    await_ready(&borrower, "extra");
    assert_eq!((limits(&api).as_str(), node_of(&borrower)), ("-", sick.clone()));

    // With no healthy node free, a wrapper that has no retry and no grace still only waits.
    flag(&api, &sick, "EVICT");
    await_eq((1, String::new()), || (borrower.list("Pod").len(), node_of(&borrower)));
    borrower.patch(WRAPPER, "extra", tuned(&[("warmupGracePeriodDuration", "0s"), ("unknown", "")]));
    borrower.await_event("AppWrapper", "extra", "InvalidAnnotation");
    await_condition(&borrower, "extra", "berth.dev/Moving", "True AutopilotNoExecute");
    await_eq("Running", || summary(&borrower, "extra"));
    manager.ensure_within_rights()
}

#[test]
fn each_controller_can_be_switched_off_alone() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let (api, _nodes) = (Api::new(&cluster), gpu_nodes(&cluster)?);
    let without = |name: &str| {
        let args = vec![format!("--controllers=*,-{name}")];
        Manager::start(&cluster, ManagerOptions { config: Some(SLACK.into()), args, ..ManagerOptions::default() })
    };
    let manager = without("node-health")?;
    assert!(manager.log().contains("slack-queue stays idle: it needs node-health"));
    // On a fixed flavor, `queue` would move pods too.
    api.create(&autoscaled_flavor("default"));
    let team = Team::new(&api, "slack", 0, gpu_quota(&[("default", 6)]));
    team.create(gpu_wrapper("a", 1));
    await_ready(&team, "a");
    let sick = node_of(&team);
    flag(&api, &sick, "EVICT");
    let other = Team::new(&api, "other", 0, gpu_quota(&[("default", 1)]));
    other.create(gpu_wrapper("b", 1));
    await_ready(&other, "b");
    assert_ne!(node_of(&other), sick, "new pods still avoid it");
    assert_eq!((node_of(&team), limits(&api).as_str()), (sick.clone(), "-"));
    drop(manager);

    let manager = without("appwrapper")?;
    await_eq("2", || limits(&api));
    team.create(gpu_wrapper("c", 1));
    team.await_states("a=admitted c=admitted");
    assert_eq!((node_of(&team), summary(&team, "c").as_str()), (sick.clone(), ""));
    team.delete(WRAPPER, "c");
    drop(manager);

    flag(&api, if sick == "one" { "two" } else { "one" }, "TESTING");
    let _manager = without("slack-queue")?;
    await_eq((1, String::new()), || (team.list("Pod").len(), node_of(&team)));
    await_summary(&team, "a", "Running");
    assert_eq!(limits(&api), "2");
    Ok(())
}

fn add_node(api: &Api, name: &str, pool: &str) {
    let status = json!({"capacity": {GPU: "5"}, "allocatable": {GPU: "4"}});
    api.create(&json!({"kind": "Node", "metadata": {"name": name, "labels": {"pool": pool}}, "status": status}));
    // The API server taints a new node as not ready, and no controller here lifts that.
    api.patch("Node", name, &json!({"spec": {"taints": null}}));
}

fn edit_quota(api: &Api, field: &str, value: u32) {
    await_eq(200, || {
        let mut queue = api.get("ClusterQueue", "slack");
        queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0][field] = value.into();
        let patch =
            json!({"metadata": {"resourceVersion": queue["metadata"]["resourceVersion"]}, "spec": queue["spec"]});
        api.try_patch("ClusterQueue", "slack", &patch).code
    });
}

#[test]
fn the_slack_queue_follows_the_nodes_and_survives_a_restart() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    ["one", "two"].into_iter().for_each(|name| add_node(&api, name, "a"));
    let mut manager = manager(&cluster, SLACK);
    let read = |manager: &Manager, name: &str, labels: &[&str]| metric(manager, name, labels).to_string();
    await_eq("1", || read(&manager, "berth_slack_queue_blocked", &["NotFound"]));
    let slack = Team::new(&api, "slack", 0, gpu_quota(&[("default", 6)]));
    let (original, events) = (slack.cluster_queue()["spec"].clone(), Team { api: &api, name: "default".into() });
    let cordon = |node| drop(api.patch("Node", node, &json!({"spec": {"unschedulable": true}})));

    for (node, value, want) in
        [("one", "EVICT", "2"), ("two", "TESTING", "0"), ("one", "WARN", "2"), ("two", "PASS", "-")]
    {
        flag(&api, node, value);
        await_eq(want, || limits(&api));
        assert_eq!(read(&manager, "berth_slack_queue_shortfall", &[]), if want == "0" { "2" } else { "0" });
    }
    assert_eq!(
        (&slack.cluster_queue()["spec"], &slack.cluster_queue()["metadata"]["annotations"]),
        (&original, &Value::Null)
    );
    events.await_event("ClusterQueue", "slack", "SlackExhausted");
    cordon("one");
    await_eq("2", || limits(&api));
    edit_quota(&api, "nominalQuota", 8);
    await_eq("4", || limits(&api));

    // Neither a heartbeat nor the loss of a healthy node is a change.
    let changes: f64 = read(&manager, "berth_node_health_changes_total", &[]).parse()?;
    let heartbeat = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T00:00:00Z"});
    api.patch("Node", "one", &json!({"status": {"conditions": [heartbeat]}}));
    api.delete("Node", "two");
    await_eq("1", || read(&manager, "berth_cached_objects", &["\"Node\""]));
    assert_eq!(
        (read(&manager, "berth_node_health_changes_total", &[]), limits(&api)),
        (changes.to_string(), "4".into())
    );
    api.delete("Node", "one");
    await_eq("-", || limits(&api));

    // Its GPUs drop out of the node's status, which a restarted manager cannot see for itself.
    add_node(&api, "three", "a");
    flag(&api, "three", "EVICT");
    edit_quota(&api, "nominalQuota", 6);
    api.patch("Node", "three", &json!({"status": {"capacity": {GPU: "0"}, "allocatable": {GPU: "0"}}}));
    await_eq(true, || slack.cluster_queue()["metadata"]["annotations"].to_string().contains("three"));
    await_eq("2", || limits(&api));
    let generation = slack.cluster_queue()["metadata"]["generation"].clone();
    manager.restart()?;
    await_eq(false, || read(&manager, "berth_passes_total", &["slack-queue"]) == "0");
    assert_eq!(slack.cluster_queue()["metadata"]["generation"], generation);
    api.delete("Node", "three");
    await_eq("-", || limits(&api));
    Ok(())
}

#[test]
fn the_slack_queue_charges_each_flavor_for_its_own_nodes_under_the_administrators_limit() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let (api, manager) = (Api::new(&cluster), manager(&cluster, SLACK));
    for pool in ["a", "b"] {
        add_node(&api, pool, pool);
        api.create(
            &json!({"kind": "ResourceFlavor", "metadata": {"name": pool}, "spec": {"nodeLabels": {"pool": pool}}}),
        );
    }
    Team::new(&api, "slack", 0, gpu_quota(&[("a", 6), ("b", 5)]).with(json!({"cohortName": null})));
    flag(&api, "b", "EVICT");
    Team { api: &api, name: "default".into() }.await_event("ClusterQueue", "slack", "NoCohort");
    assert_eq!(
        (metric(&manager, "berth_slack_queue_blocked", &["NoCohort"]).to_string(), limits(&api)),
        ("1".into(), "- -".into())
    );

    api.patch("ClusterQueue", "slack", &json!({"spec": {"cohortName": "all"}}));
    await_eq("- 1", || limits(&api));
    edit_quota(&api, "lendingLimit", 3);
    flag(&api, "a", "EVICT");
    await_eq("2 1", || limits(&api));
    ["a", "b"].into_iter().for_each(|node| flag(&api, node, "PASS"));
    await_eq("3 -", || limits(&api));
    Ok(())
}
