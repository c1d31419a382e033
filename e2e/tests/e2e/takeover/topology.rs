//! From a Kueue that places by topology, and that stopped before it had pinned every pod.

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager};
use serde_json::{Value, json};

use super::left::{self, KUEUE_LEASE, Site, hold, owned_by, started};
use crate::kit::{Api, With, await_eq, job, pods};

const HOST: &str = "kubernetes.io/hostname";

fn add_node(api: &Api, name: &str) {
    let status = json!({"allocatable": {"cpu": 2, "pods": 9}, "conditions": [{"type": "Ready", "status": "True"}]});
    let metadata = json!({"name": name, "labels": {"pool": "a", HOST: name}});
    api.create(&json!({"kind": "Node", "metadata": metadata, "status": status}));
    api.patch("Node", name, &json!({"spec": {"taints": null}}));
}

/// Gives each pod of an admitted Workload one of these nodes.
fn place(site: &Site, workload: &str, nodes: &[&str]) {
    let mut admission = site.0.get("Workload", workload)["status"]["admission"].take();
    let slice = json!({"domainCount": nodes.len(), "valuesPerLevel": [{"individual": {"roots": nodes}}], "podCounts": {"universal": 1}});
    admission["podSetAssignments"][0]["topologyAssignment"] = json!({"levels": [HOST], "slices": [slice]});
    site.0.patch("Workload", workload, json!({"status": {"admission": admission}}));
}

#[test]
fn berth_pins_the_pods_that_kueue_had_not_and_restarts_none() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    left::installation(&cluster, &api)?;
    let site = Site::new(&api, 9);
    api.create(&json!({"kind": "Topology", "metadata": {"name": "hosts"}, "spec": {"levels": [{"nodeLabel": HOST}]}}));
    api.patch("ResourceFlavor", "default", &json!({"spec": {"topologyName": "hosts"}}));
    ["a", "b", "c"].iter().for_each(|name| add_node(&api, name));

    let placed = json!({
        "metadata": {"annotations": {"kueue.x-k8s.io/podset-unconstrained-topology": "true"}},
        "spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/topology"}]},
    });
    let template = pods("1", 0).with(started("job-j", "main")).with(placed.clone());
    let spec = json!({"completionMode": "Indexed", "parallelism": 3, "completions": 3, "template": template});
    let job = site.create(job("j", "1", 0).with(json!({"spec": spec})));
    site.workload("job-j", &[owned_by(&job, true)], ("main", 3), true);
    place(&site, "job-j", &["a", "b", "c"]);
    let pod = |name: &str, index: &str| {
        let labels = json!({"batch.kubernetes.io/job-completion-index": index});
        let metadata = json!({"name": name, "labels": labels, "ownerReferences": [owned_by(&job, true)]});
        job["spec"]["template"].clone().with(json!({"kind": "Pod", "metadata": metadata}))
    };
    let bound = json!({"spec": {"schedulingGates": null, "nodeName": "a", "nodeSelector": {HOST: "a"}}});
    let running = site.run_pod("j-0", pod("j-0", "0").with(bound));
    site.create(pod("j-2", "2"));
    let lone = Site::managed_pod().with(started("pod-lone", "main")).with(placed);
    let lone = site.create(lone.with(json!({"kind": "Pod", "metadata": {"name": "lone"}})));
    site.workload("pod-lone", &[owned_by(&lone, true)], ("main", 1), true);
    place(&site, "pod-lone", &["b"]);

    let manager = Manager::under_chart(&cluster, &["queue"], &json!({}))?;
    hold(&api, KUEUE_LEASE, "", 1);
    let team = &site.0;
    let pin = |name: &str| {
        let spec = team.get("Pod", name)["spec"].take();
        json!([spec["nodeSelector"][HOST], spec["schedulingGates"]])
    };
    await_eq(json!([["c", null], ["b", null]]), || json!([pin("j-2"), pin("lone")]));
    // This one is made under Berth, from Kueue's template.
    team.create(pod("j-1", "1"));
    await_eq(json!(["b", null]), || pin("j-1"));
    assert_eq!((team.get("Pod", "j-0"), team.get("Job", "j")), (running, job));
    assert_eq!(team.states(), "j=admitted lone=admitted");
    await_eq(json!([left::IN_USE]), || api.get("Topology", "hosts")["metadata"]["finalizers"].take());

    team.patch_workload("j", json!({"spec": {"active": false}}));
    await_eq([Value::Null, Value::Null], || {
        let mut template = team.get("Job", "j")["spec"]["template"].take();
        [template["metadata"]["annotations"].take(), template["spec"]["schedulingGates"].take()]
    });
    manager.ensure_within_rights()
}
