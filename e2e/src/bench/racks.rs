//! Gangs that each require one rack, and between them fill 94% of the GPUs.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use berth_e2e::SimulatedNode;
use serde_json::json;

use super::{
    client::{Collection, Watch},
    objects::{self, QUEUE_NAME},
    report::Figures,
    stage::{Stage, shrunk},
};

const RACKS: usize = 40;
const NODES_IN_A_RACK: usize = 16;
const GANGS: usize = 300;
/// Each has 4 GPUs, and a node has 8, so a rack holds eight gangs.
const PODS_IN_A_GANG: usize = 4;
const GPU: &str = "nvidia.com/gpu";
const RACK: &str = "example.com/rack";
const HOSTNAME: &str = "kubernetes.io/hostname";

pub(super) fn nodes(percent: u16) -> Vec<SimulatedNode> {
    let node = |i| {
        let rack = format!("rack-{}", i / NODES_IN_A_RACK);
        SimulatedNode::new(format!("{rack}-node-{i}")).label("pool", "gpu").label(RACK, &rack).allocatable(GPU, "8")
    };
    (0..shrunk(RACKS, percent) * NODES_IN_A_RACK).map(node).collect()
}

pub(super) async fn play(stage: &Stage<'_>) -> Result<Figures> {
    let levels = json!({"levels": [{"nodeLabel": RACK}, {"nodeLabel": HOSTNAME}]});
    stage.client.create_when_served(&objects::kueue("Topology", "", &stage.name, &levels)).await?;
    let flavor = json!({"topologyName": stage.name, "nodeLabels": {"pool": "gpu"}});
    let resources = json!([{"name": "cpu", "nominalQuota": "100k"}, {"name": GPU, "nominalQuota": "100k"}]);
    let group = json!({"coveredResources": ["cpu", GPU], "flavors": [{"name": stage.name, "resources": resources}]});
    stage.make_queues_of(&flavor, 1, |_| json!({"namespaceSelector": {}, "resourceGroups": [group]})).await?;

    let gang = |i| {
        let name = format!("gang-{i}");
        let metadata = json!({"annotations": {"kueue.x-k8s.io/podset-required-topology": RACK}});
        let template = json!({"metadata": metadata, "spec": objects::pod_spec(&name, &json!({"cpu": 8, GPU: 4}))});
        let spec = json!({
            "suspend": true,
            "completionMode": "Indexed",
            "parallelism": PODS_IN_A_GANG,
            "completions": PODS_IN_A_GANG,
            "template": template,
        });
        objects::labelled(objects::object("batch/v1", "Job", &stage.name, &name, &spec), QUEUE_NAME, &stage.queue(0))
    };
    let (gangs, pods) = (stage.size(GANGS), stage.client.watch(&Collection::new("v1", "Pod", &stage.name)).await?);
    let work = async |_| {
        tokio::try_join!(stage.client.create_all((0..gangs).map(gang)), await_ungated(pods, gangs * PODS_IN_A_GANG))?;
        Ok(Figures::default())
    };
    stage.measure(work).await
}

/// Fails if a pod is ungated with no node, or with one in another rack than the rest of its gang.
async fn await_ungated(mut pods: Watch, count: usize) -> Result<()> {
    let (mut ungated, mut racks) = (HashSet::new(), HashMap::new());
    while ungated.len() < count {
        let (_, pod) = pods.next().await.with_context(|| format!("{} of {count} pods are ungated", ungated.len()))?;
        if !pod.spec.scheduling_gates.is_empty() {
            continue;
        }
        let name = pod.metadata.name;
        let node = pod.spec.node_selector.get(HOSTNAME).with_context(|| format!("pod {name} selects no node"))?;
        let rack = node.split("-node-").next().unwrap_or_default();
        let first = racks.entry(pod.metadata.labels.get("job-name").cloned()).or_insert(rack.to_owned());
        ensure!(first == rack, "pod {name} is in {rack}, and its gang in {first}");
        ungated.insert(name);
    }
    Ok(())
}
