//! The busy cluster that the page is shown on.

use berth_e2e::SimulatedNode;
use serde_json::{Value, json};

use crate::kit::{Api, Team, With, await_eq, job};

pub(super) const GPU: &str = "nvidia.com/gpu";
pub(super) const HEALTH: &str = "autopilot.ibm.com/gpuhealth";
pub(super) const WORKFLOW: &str = "flyte.lyft.com/v1alpha1/FlyteWorkflow";

/// Three to a rack.
pub(super) fn node(number: u32) -> SimulatedNode {
    SimulatedNode::new(format!("gpu-{number}")).allocatable(GPU, "8").label("rack", &format!("r{}", number.div_ceil(3)))
}

/// 48 GPUs, of which 8 are sick and the rest are taken.
pub(super) fn fill(api: &Api) -> [Team<'_>; 3] {
    api.create(&json!({"kind": "ResourceFlavor", "metadata": {"name": "h100"}}));
    for (name, health) in [("gpu-6", "EVICT"), ("gpu-2", "WARN")] {
        api.patch("Node", name, &json!({"metadata": {"labels": {HEALTH: health}}}));
    }
    let [vision, speech, language, slack] =
        [("vision", 16), ("speech", 8), ("language", 16), ("slack", 8)].map(|(name, gpus)| {
            let flavors = json!([{"name": "h100", "resources": [{"name": GPU, "nominalQuota": gpus}]}]);
            let groups = json!([{"coveredResources": [GPU], "flavors": flavors}]);
            Team::new(api, name, 0, json!({"cohortName": "research", "resourceGroups": groups}))
        });
    await_eq(true, || slack.cluster_queue()["spec"].to_string().contains("lendingLimit"));
    let submit = |team: &Team, name, pods: u32| {
        let mut job = job(name, "10m", 0).with(json!({"spec": {"parallelism": pods}}));
        job["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"limits": {GPU: 4}});
        team.create(job);
    };
    submit(&vision, "pretrain", 6);
    submit(&speech, "transcribe", 2);
    vision.await_states("pretrain=admitted");
    speech.await_states("transcribe=admitted");
    language.create(release());
    await_eq(2, || language.list("Pod").iter().filter(|pod| pod["spec"].to_string().contains("infinity")).count());
    submit(&vision, "finetune", 2);
    submit(&speech, "scale-up", 16);
    [vision, speech, language]
}

pub(super) fn flyte_workflow(name: &str, parts: Value) -> Value {
    let metadata = json!({"name": name, "labels": {"kueue.x-k8s.io/queue-name": "main"}});
    json!({"apiVersion": "flyte.lyft.com/v1alpha1", "kind": "FlyteWorkflow", "metadata": metadata}).with(parts)
}

pub(super) fn task(seconds: &str, gpus: &str) -> Value {
    let resources = json!({"limits": [{"name": "GPU", "value": gpus}]});
    json!({"type": "container", "container": {"image": "task", "command": ["sleep", seconds], "resources": resources}})
}

/// Of its three trainings, which never end, two fit.
fn release() -> Value {
    let [quick, train] = ["quick", "train"].map(|task| json!({"kind": "task", "task": task}));
    let nodes = json!({
        "fetch": quick, "tokenize": quick, "train-a": train, "train-b": train, "train-c": train, "evaluate": quick, "publish": quick,
    });
    let edges = json!({
        "downstream": {"fetch": ["tokenize"], "tokenize": ["train-a", "train-b", "train-c"], "evaluate": ["publish"]},
        "upstream": {"evaluate": ["train-a", "train-b", "train-c"]},
    });
    let tasks = json!({"quick": task("0", "1"), "train": task("infinity", "4")});
    flyte_workflow("release", json!({"tasks": tasks, "spec": {"nodes": nodes, "edges": edges}}))
}
