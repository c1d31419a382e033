//! Nodes that are provisioned once the quota is reserved. The tests play the autoscaler.

use berth_e2e::{SimulatedNode, SimulatedNodes};
use serde_json::{Value, json};

use super::{GPU, HOST, Pool, RACK, gang, site, text};
use crate::{
    declared::install,
    kinds::await_why,
    kit::{With, await_eq, condition},
};

pub(crate) const REQUEST: &str = "autoscaling.x-k8s.io/v1/ProvisioningRequest";

/// Gives the pool's queue a check of its name, and waits until that is in force.
fn provision(Pool { team, .. }: &Pool, config: Value) {
    let (api, name) = (team.api, &team.name);
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": name});
    let spec = json!({"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters});
    api.create(&json!({"kind": "AdmissionCheck", "metadata": {"name": name}, "spec": spec}));
    let rules = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": name}]}});
    api.patch("ClusterQueue", name, &json!({"spec": rules}));
    await_eq("BadParametersRef", || condition(&api.get("AdmissionCheck", name), "Active")["reason"].clone());
    await_eq("False", || condition(&team.cluster_queue(), "Active")["status"].clone());

    install(api, REQUEST, None);
    let spec = json!({"provisioningClassName": "queued.example.com", "parameters": {"hours": "1"}}).with(config);
    let kind = json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ProvisioningRequestConfig"});
    api.create(&kind.with(json!({"metadata": {"name": name}, "spec": spec})));
    await_eq("True", || condition(&team.cluster_queue(), "Active")["status"].clone());
}

/// Waits until that attempt has the only request.
#[track_caller]
fn await_request(Pool { team, .. }: &Pool, attempt: u32) -> Value {
    let mut requests = Vec::new();
    await_eq(vec![attempt.to_string()], || {
        requests = team.list(REQUEST);
        let attempt = |request: &Value| text(&request["metadata"]["name"]).rsplit('-').next().unwrap().to_owned();
        requests.iter().map(attempt).collect::<Vec<_>>()
    });
    requests.remove(0)
}

/// The status of a request that has this condition.
pub(crate) fn reported(r#type: &str) -> Value {
    let since = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
    let holds = json!({"type": r#type, "status": "True", "reason": r#type, "message": "", "lastTransitionTime": since});
    json!({"conditions": [holds], "provisioningClassDetails": {"group": "new"}})
}

fn report(Pool { team, .. }: &Pool, request: &Value, r#type: &str) {
    let status = reported(r#type);
    team.api.apply_status(REQUEST, &team.key(text(&request["metadata"]["name"])), "autoscaler", &status).ok();
}

#[test]
fn a_gang_starts_in_one_rack_of_the_nodes_that_were_provisioned_for_it() {
    let pool = Pool::new("provisioned", Some("racks"), "a1=4");
    let selector = json!({"key": "group", "valueFromProvisioningClassDetail": "group"});
    provision(&pool, json!({"podSetUpdates": {"nodeSelector": [selector]}}));
    let own_parameter = json!({"metadata": {"annotations": {"provreq.kueue.x-k8s.io/hours": "2"}}});
    pool.team.create(gang("train", 2, &[("required-topology", RACK)]).with(own_parameter));

    let request = await_request(&pool, 1);
    let pod_set = &request["spec"]["podSets"][0];
    assert_eq!((&request["spec"]["parameters"], &pod_set["count"]), (&json!({"hours": "2"}), &json!(2)));
    let template = || pool.team.get("PodTemplate", text(&pod_set["podTemplateRef"]["name"]));
    assert_eq!(template()["template"]["spec"]["nodeSelector"], json!({"pool": "provisioned"}));
    await_eq("ProvisioningRequest", || template()["metadata"]["ownerReferences"][0]["kind"].clone());

    let name = text(&request["metadata"]["name"]);
    await_why(site().cluster, &pool.team, "job/train", &format!("It waits for ProvisioningRequest {name}"));

    report(&pool, &request, "Provisioned");
    let status = || pool.team.workload("train")["status"].take();
    await_eq("Ready", || status()["admissionChecks"][0]["state"].clone());
    assert_eq!(status()["admission"]["podSetAssignments"][0]["delayedTopologyRequest"], "Pending");
    assert!(pool.team.list("Pod").is_empty());
    await_why(site().cluster, &pool.team, "job/train", "when the nodes that were provisioned for it are ready");

    let node = |name: &str| {
        let node = SimulatedNode::new(pool.node(name)).label(HOST, &format!("provisioned-{name}"));
        node.label("pool", "provisioned").label("group", "new").label(RACK, &name[..1]).allocatable(GPU, "1")
    };
    let _nodes = SimulatedNodes::start(site().cluster, ["b1", "c1", "c2"].map(node)).unwrap();
    assert_eq!(pool.await_nodes("train", 2), ["c1", "c2"]);
    let annotations = &pool.running("train")[0]["metadata"]["annotations"];
    assert_eq!(annotations["autoscaling.x-k8s.io/consume-provisioning-request"], request["metadata"]["name"]);

    pool.team.patch_workload("train", json!({"spec": {"active": false}}));
    await_eq(0, || pool.team.list(REQUEST).len());
}

#[test]
fn a_request_that_fails_is_made_again_until_the_retries_are_spent() {
    let pool = Pool::new("unprovisioned", None, "a1=1");
    provision(&pool, json!({"retryStrategy": {"backoffLimitCount": 1, "backoffBaseSeconds": 1}}));
    // A Job may have these, and a server-side apply may not.
    let mut job = gang("train", 2, &[]);
    job["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "TWICE"}, {"name": "TWICE"}]);
    pool.team.create(job);
    for attempt in [1, 2] {
        report(&pool, &await_request(&pool, attempt), "Failed");
    }
    await_eq(false, || pool.team.workload("train")["spec"]["active"].clone());
    await_eq(0, || pool.team.list(REQUEST).len());
    pool.team.await_usage("0");
    site().manager.ensure_within_rights().unwrap();
}
