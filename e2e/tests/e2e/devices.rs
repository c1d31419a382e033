//! Dynamic resource allocation, with the real kube-scheduler allocating the claims, under the chart's rights.

use berth_e2e::{Cluster, Extras, Level, Manager, Run, SimulatedNode, SimulatedNodes, berth_binary, chart};
use serde_json::{Value, json};

use crate::kit::{Api, Team, With, await_eq, condition, job, pods};

const VERSION: &str = "resource.k8s.io/v1";

fn values() -> Value {
    let counter =
        json!({"name": "memory", "driver": "mig.io", "deviceSelector": selectors("device.driver == 'mig.io'")[0]});
    let mappings = json!([
        {"name": "whole-gpus", "deviceClassNames": ["gpu.io"]},
        {"name": "gpu.memory", "deviceClassNames": ["mig.io"], "sources": [{"counter": counter}]},
    ]);
    json!({"config": {"queue": {"resources": {"deviceClassMappings": mappings}}}, "replicas": 0})
}

fn selectors(expression: &str) -> Value {
    json!([{"cel": {"expression": expression}}])
}

fn object(kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub(crate) fn class(driver: &str, extended: Option<&str>) -> Value {
    let selectors = selectors(&format!("device.driver == '{driver}'"));
    object("DeviceClass", driver, &json!({"selectors": selectors, "extendedResourceName": extended}))
}

pub(crate) fn slice(node: &str, driver: &str, models: &[&str]) -> Value {
    let device = |(i, model)| json!({"name": format!("d{i}"), "attributes": {"model": {"string": model}}});
    let (pool, devices) =
        (json!({"name": node, "generation": 1, "resourceSliceCount": 1}), models.iter().enumerate().map(device));
    let spec = json!({"driver": driver, "nodeName": node, "pool": pool, "devices": devices.collect::<Value>()});
    object("ResourceSlice", node, &spec)
}

/// An empty `model` stands for any.
pub(crate) fn template(name: &str, class: &str, count: u32, model: &str) -> Value {
    let selectors = (!model.is_empty()).then(|| selectors(&format!("device.attributes['{class}'].model == '{model}'")));
    let request = json!({"name": "r", "exactly": {"deviceClassName": class, "count": count, "selectors": selectors}});
    object("ResourceClaimTemplate", name, &json!({"spec": {"devices": {"requests": [request]}}}))
}

pub(crate) fn claims(template: &str) -> Value {
    json!({"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": template}]}})
}

fn claiming(name: &str, template: &str) -> Value {
    job(name, "1", 0).with(json!({"spec": {"template": claims(template)}}))
}

/// With more quota than the nodes have devices.
fn team<'a>(api: &'a Api, name: &str) -> Team<'a> {
    let covered = ["cpu", "whole-gpus", "gpu.memory"];
    let resources = covered.map(|name| json!({"name": name, "nominalQuota": "1Ti"}));
    let group = json!({"coveredResources": covered, "flavors": [{"name": "default", "resources": resources}]});
    Team::new(api, name, 0, json!({"resourceGroups": [group]}))
}

/// Waits until a job's pod runs. Returns its node, and what the job is charged beside CPU.
#[track_caller]
fn running(team: &Team, job: &str) -> (Value, Value) {
    let is_it = |pod: &Value| pod["metadata"]["labels"]["job-name"] == job && pod["status"]["phase"] == "Running";
    let node = || team.list("Pod").into_iter().find(is_it).unwrap_or_default()["spec"]["nodeName"].take();
    await_eq(true, || node().is_string());
    let usage = team.workload(job)["status"]["admission"]["podSetAssignments"][0]["resourceUsage"].take();
    (node(), usage.with(json!({"cpu": null})))
}

#[track_caller]
fn await_reason(team: &Team, job: &str, words: &str) {
    await_eq(words, || {
        let message = condition(&team.workload(job), "QuotaReserved")["message"].to_string();
        if message.contains(words) { words.to_owned() } else { message }
    });
}

fn berth(cluster: &Cluster, arguments: &str) -> String {
    cluster.command(berth_binary().unwrap()).args(arguments.split(' ')).run().unwrap().stdout
}

/// The Deployment has no replicas, and tells the commands of the mappings.
fn start() -> (Cluster, Api) {
    let extras = Extras { feature_gates: "DRAExtendedResource=true,DRAPartitionableDevices=true", ..Extras::default() };
    let cluster = Cluster::start_with_extras(Level::Control, extras).unwrap();
    chart::apply(&cluster, &[chart::find(&chart::render(&values()).unwrap(), "Deployment", "berth").clone()]).unwrap();
    let api = Api::new(&cluster);
    (cluster, api)
}

#[test]
fn whole_devices_are_charged_and_admitted_only_where_a_node_has_them_free() {
    let (cluster, api) = start();
    let mut manager = Manager::under_chart(&cluster, &["queue"], &values()).unwrap();
    let _nodes = SimulatedNodes::start(&cluster, ["a", "h", "plain"].map(SimulatedNode::new)).unwrap();
    for object in
        [class("gpu.io", Some("gpu.io/gpu")), slice("a", "gpu.io", &["A"; 2]), slice("h", "gpu.io", &["H"; 4])]
    {
        api.create(&object);
    }
    let team = team(&api, "team");

    // It waits for its template. The tightest node would be the other.
    team.create(claiming("first", "one-h").with(json!({"spec": {"completions": 2}})));
    await_reason(&team, "first", "ResourceClaimTemplate one-h does not exist");
    assert_eq!(condition(&team.workload("first"), "QuotaReserved")["reason"], "Inadmissible");
    let why = berth(&cluster, "why job/first -n team");
    assert!(why.contains("It joins its queue once one-h is created"), "{why}");
    team.create(template("one-h", "gpu.io", 1, "H"));
    assert_eq!(running(&team, "first"), (json!("h"), json!({"whole-gpus": "1"})));

    // A pod of no queue leaves one free on each node.
    team.create(template("two-h", "gpu.io", 2, "H"));
    team.create(pods("1", 0).with(claims("two-h")).with(json!({"kind": "Pod", "metadata": {"name": "foreign"}})));
    let mut extended = job("extended", "1", 0);
    extended["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = json!({"gpu.io/gpu": 1});
    await_eq("Running", || team.get("Pod", "foreign")["status"]["phase"].clone());
    team.create(
        extended.with(json!({"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "a"}}}}})),
    );
    assert_eq!(running(&team, "extended"), (json!("a"), json!({"whole-gpus": "1"})));
    team.create(template("two", "gpu.io", 2, ""));
    team.create(claiming("pair", "two"));
    await_reason(&team, "pair", "no room");
    let why = berth(&cluster, "why job/pair -n team");
    assert!(why.contains("are free, and no node has 2"), "{why}");

    // The next manager counts the same, and lets in a Workload that Kueue had set aside.
    team.create(claiming("late", "six"));
    await_reason(&team, "late", "six does not exist");
    let mut conditions = team.workload("late")["status"]["conditions"].take();
    let set_aside = condition(&team.workload("late"), "QuotaReserved").with(json!({"type": "Requeued"}));
    conditions.as_array_mut().unwrap().push(set_aside);
    team.patch_workload("late", json!({"status": {"conditions": conditions}}));
    manager.ensure_within_rights().unwrap();
    manager.restart().unwrap();
    team.create(template("six", "gpu.io", 6, ""));
    await_reason(&team, "late", "no node of flavor default can give more than 4");
    assert_eq!(team.states(), "extended=admitted first=admitted late=waiting pair=waiting");
    team.delete("Pod", "foreign");
    assert_eq!(running(&team, "pair"), (json!("h"), json!({"whole-gpus": "2"})));

    // A template that has grown since the admission lets no larger pod in.
    team.delete(&format!("{VERSION}/ResourceClaimTemplate"), "one-h");
    let is_known = || team.dry_run(claiming("probe", "one-h")).warnings.is_empty();
    await_eq(false, is_known);
    team.create(template("one-h", "gpu.io", 3, "H"));
    await_eq(true, is_known);
    let pod = team.list("Pod").into_iter().find(|pod| pod["metadata"]["labels"]["job-name"] == "first").unwrap();
    team.patch("Pod", pod["metadata"]["name"].as_str().unwrap(), json!({"status": {"phase": "Succeeded"}}));
    await_reason(&team, "first", "no room");
    assert_eq!(team.workload("first")["status"]["resourceRequests"][0]["resources"]["whole-gpus"], "3");
}

#[test]
fn partitions_are_charged_by_their_counters_and_a_node_holds_no_more_than_it_has() {
    let (cluster, api) = start();
    let manager = Manager::under_chart(&cluster, &["queue"], &values()).unwrap();
    let _nodes = SimulatedNodes::start(&cluster, [SimulatedNode::new("mig")]).unwrap();
    let team = team(&api, "team");
    for object in [class("mig.io", None), class("other.io", None)] {
        api.create(&object);
    }
    for (name, class, model) in [("half", "mig.io", "half"), ("any", "mig.io", ""), ("other", "other.io", "")] {
        team.create(template(name, class, 1, model));
    }
    team.create(claiming("half", "half"));
    await_reason(&team, "half", "It asks for 1 of DeviceClass mig.io, and 0 in the cluster match");
    let warning = "DeviceClass other.io is not in queue.resources.deviceClassMappings, so the job will wait";
    await_eq(true, || team.dry_run(claiming("other", "other")).warnings.concat().contains(warning));

    let (mut gpu, memory) =
        (slice("mig", "mig.io", &["half", "half", "whole"]), |size| json!({"memory": {"value": size}}));
    gpu["spec"]["sharedCounters"] = json!([{"name": "gpu", "counters": memory("80Gi")}]);
    for (i, size) in ["40Gi", "40Gi", "80Gi"].into_iter().enumerate() {
        gpu["spec"]["devices"][i]["consumesCounters"] = json!([{"counterSet": "gpu", "counters": memory(size)}]);
    }
    api.create(&gpu);
    assert_eq!(running(&team, "half"), (json!("mig"), json!({"gpu.memory": "40Gi"})));
    team.create(claiming("any", "any"));
    await_reason(&team, "any", "no room");
    team.create(
        pods("1", 0).with(claims("half")).with(json!({"kind": "Pod", "metadata": job("pod", "1", 0)["metadata"]})),
    );
    await_eq("Running", || team.get("Pod", "pod")["status"]["phase"].clone());
    team.delete("Pod", "pod");
    team.delete("Job", "half");
    assert_eq!(running(&team, "any"), (json!("mig"), json!({"gpu.memory": "80Gi"})));
    manager.ensure_within_rights().unwrap();
}
