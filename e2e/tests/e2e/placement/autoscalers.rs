//! Where something can add nodes, quota alone decides.

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{GPU, await_reason, flavor, gpu_pods, team};
use crate::kit::{Api, With, await_eq, metric, workload};

const STATUS: &str = "cluster-autoscaler-status";

/// The status of a cluster-autoscaler that last wrote it so many seconds ago.
fn status(age: i64) -> Value {
    let time = (Timestamp::now() - SignedDuration::from_secs(age)).strftime("%F %T%.f +0000 UTC").to_string();
    let annotations = json!({"cluster-autoscaler.kubernetes.io/last-updated": time});
    json!({"kind": "ConfigMap", "metadata": {"name": STATUS, "namespace": "kube-system", "annotations": annotations}})
}

fn install_karpenter(api: &Api) {
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names = json!({"kind": "NodePool", "plural": "nodepools"});
    let spec = json!({"group": "karpenter.sh", "scope": "Cluster", "names": names, "versions": [version]});
    api.create(
        &json!({"kind": "CustomResourceDefinition", "metadata": {"name": "nodepools.karpenter.sh"}, "spec": spec}),
    );
    let pool = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "default"}});
    await_eq(201, || api.post(&pool, "").code);
}

#[test]
fn a_flavor_is_autoscaled_while_it_has_no_nodes_or_an_autoscaler_runs() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let (manager, api) = (Manager::under_chart(&cluster, &["queue"], &json!({}))?, Api::new(&cluster));
    api.create(&flavor("cloud"));
    let team = team(&api, &["cloud"], 100);
    let await_capacity = |capacity: &str, reason: &str| {
        let labels = ["flavor=\"cloud\"", &format!("capacity=\"{capacity}\""), &format!("reason=\"{reason}\"")];
        await_eq(1.0, || metric(&manager, "berth_flavor_capacity", &labels));
    };
    // No node that is there could hold it.
    let submit = |name| {
        team.create(workload(name, "1").with(json!({"spec": {"podSets": [{"template": gpu_pods(name, 16)}]}})));
    };
    submit("a");
    team.await_states("a=admitted");
    await_capacity("Autoscaled", "NoNodes");

    let labels = json!({"pool": "cloud", "kubernetes.io/hostname": "node"});
    let ready =
        json!({"allocatable": {GPU: 8, "cpu": 8, "pods": 110}, "conditions": [{"type": "Ready", "status": "True"}]});
    api.create(&json!({"kind": "Node", "metadata": {"name": "node", "labels": labels}, "status": ready}));
    api.patch("Node", "node", &json!({"spec": {"taints": null}}));
    // In a tenant's namespace, it means nothing.
    team.create(status(0));
    await_capacity("Fixed", "HasNodes");
    submit("b");
    await_reason(&team, "b", "NodesTooSmall");

    api.create(&status(0));
    team.await_states("a=admitted b=admitted");
    assert_eq!(team.workload("b")["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"], Value::Null);
    let annotate = |capacity: Value| json!({"metadata": {"annotations": {"berth.dev/capacity": capacity}}});
    api.patch("ResourceFlavor", "cloud", &annotate("Fixed".into()));
    await_capacity("Fixed", "Annotation");
    api.patch("ResourceFlavor", "cloud", &annotate(Value::Null));
    await_capacity("Autoscaled", "Autoscaler");
    // Its ten minutes run out with no further change.
    api.patch("ConfigMap", &format!("kube-system/{STATUS}"), &status(598));
    await_capacity("Fixed", "HasNodes");

    submit("c");
    await_reason(&team, "c", "NodesTooSmall");
    install_karpenter(&api);
    team.await_states("a=admitted b=admitted c=admitted");
    api.delete("karpenter.sh/v1/NodePool", "default");
    await_capacity("Fixed", "HasNodes");
    manager.ensure_within_rights()
}
