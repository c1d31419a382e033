//! Kueue's topology API, and pods that are held to the nodes of their admission.

mod api;
mod kinds;
mod lost;
mod placing;
pub(crate) mod provisioning;

use std::sync::LazyLock;

use berth_e2e::{Cluster, Level, Manager, SimulatedNode, SimulatedNodes};
use serde_json::{Value, json};

use crate::{
    appwrapper::{in_queue, tuned, wrapper},
    declared::object,
    kit::{Api, Team, With, await_eq, job, pods},
    workflow,
};

const GPU: &str = "nvidia.com/gpu";
const HOST: &str = "kubernetes.io/hostname";
const RACK: &str = "example.com/rack";
const JOB_INDEX: &str = "batch.kubernetes.io/job-completion-index";

/// A cluster with the Topology `racks`, whose manager has the chart's rights.
struct Site {
    cluster: &'static Cluster,
    api: Api,
    manager: Manager<'static>,
}

fn site() -> &'static Site {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(Level::Control).unwrap());
    static SITE: LazyLock<Site> = LazyLock::new(|| {
        let values = json!({"config": {"workflow": workflow::config(&CLUSTER.scratch_path("store"))}});
        let controllers = ["queue", "node-health", "appwrapper", "elastic-batch", "workflow", "provisioning"];
        let (api, manager) = (Api::new(&CLUSTER), Manager::under_chart(&CLUSTER, &controllers, &values).unwrap());
        api.create(&topology("racks", &[RACK, HOST]));
        Site { cluster: &CLUSTER, api, manager }
    });
    &SITE
}

fn topology(name: &str, levels: &[&str]) -> Value {
    let levels: Value = levels.iter().map(|level| json!({"nodeLabel": level})).collect();
    json!({"kind": "Topology", "metadata": {"name": name}, "spec": {"levels": levels}})
}

/// A team with a flavor and nodes of its own, and more quota than they have room for.
struct Pool {
    team: Team<'static>,
    _nodes: SimulatedNodes,
}

impl Pool {
    /// `nodes` is such as `a1=4 b1=2`: each node's GPUs. The first letter is its rack. No node's name is its hostname.
    fn new(name: &str, topology: Option<&str>, nodes: &str) -> Self {
        let site = site();
        let node = |text: &str| {
            let (node, gpus) = text.split_once('=').unwrap();
            let node = SimulatedNode::new(format!("{name}.{node}")).label(HOST, &format!("{name}-{node}"));
            node.label("pool", name).label(RACK, &text[..1]).allocatable(GPU, gpus)
        };
        let nodes = SimulatedNodes::start(site.cluster, nodes.split(' ').map(node)).unwrap();
        let spec = json!({"nodeLabels": {"pool": name}, "topologyName": topology});
        site.api.create(&json!({"kind": "ResourceFlavor", "metadata": {"name": name}}).with(json!({"spec": spec})));
        let covered = ["cpu", "memory", GPU];
        let resources = covered.map(|resource| json!({"name": resource, "nominalQuota": "1T"}));
        let groups = json!([{"coveredResources": covered, "flavors": [{"name": name, "resources": resources}]}]);
        Self { team: Team::new(&site.api, name, 0, json!({"resourceGroups": groups})), _nodes: nodes }
    }

    fn node(&self, node: &str) -> String {
        format!("{}.{node}", self.team.name)
    }

    fn patch_node(&self, node: &str, patch: &Value) {
        self.team.api.patch("Node", &self.node(node), patch);
    }

    fn sicken(&self, node: &str) {
        self.patch_node(node, &json!({"metadata": {"labels": {"autopilot.ibm.com/gpuhealth": "EVICT"}}}));
    }

    /// The pods whose names start so, and that run and are not being deleted.
    fn running(&self, prefix: &str) -> Vec<Value> {
        let mut pods = self.team.list("Pod");
        pods.retain(|pod| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null());
        pods.retain(|pod| text(&pod["metadata"]["name"]).starts_with(prefix));
        pods
    }

    /// Waits for so many, and returns the node of each, by the Job's index and then by name. Each must be pinned there.
    #[track_caller]
    fn await_nodes(&self, prefix: &str, count: usize) -> Vec<String> {
        let mut pods = Vec::new();
        await_eq(count, || {
            pods = self.running(prefix);
            pods.len()
        });
        pods.sort_by_key(|pod| pod["metadata"]["labels"][JOB_INDEX].as_str().map(|it| it.parse::<u32>().unwrap()));
        let node = |pod: &Value| {
            let node = text(&pod["spec"]["nodeName"]);
            assert_eq!(pod["spec"]["nodeSelector"][HOST], node.replace('.', "-"), "{}", pod["metadata"]["name"]);
            node_of(pod).to_owned()
        };
        pods.iter().map(node).collect()
    }

    /// The node of each place in the admission of a job's pod set, in order. It is read in `v1beta1`, which spells it out.
    fn places(&self, job: &str, pod_set: usize) -> Vec<String> {
        let name = self.team.workload(job)["metadata"]["name"].take();
        let workload = self.team.get("kueue.x-k8s.io/v1beta1/Workload", text(&name));
        let domains = &workload["status"]["admission"]["podSetAssignments"][pod_set]["topologyAssignment"]["domains"];
        let places = |domain: &Value| {
            let node = text(&domain["values"][0]).rsplit('-').next().unwrap().to_owned();
            vec![node; domain["count"].as_u64().unwrap().try_into().unwrap()]
        };
        domains.as_array().into_iter().flatten().flat_map(places).collect()
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn node_of(pod: &Value) -> &str {
    text(&pod["spec"]["nodeName"]).rsplit('.').next().unwrap()
}

/// The template of a pod with one GPU. The annotations are named without `kueue.x-k8s.io/podset-`.
fn on_gpu(asks: &[(&str, &str)]) -> Value {
    let annotations: Value = asks.iter().map(|(key, value)| (format!("kueue.x-k8s.io/podset-{key}"), *value)).collect();
    let mut template = pods("10m", 0).with(json!({"metadata": {"annotations": annotations}}));
    template["spec"]["containers"][0]["resources"]["limits"] = json!({GPU: 1});
    template
}

/// An Indexed Job that one failed pod fails.
fn gang(name: &str, size: u32, asks: &[(&str, &str)]) -> Value {
    let spec = json!({"completionMode": "Indexed", "parallelism": size, "completions": size, "backoffLimit": 0});
    job(name, "10m", 0).with(json!({"spec": spec.with(json!({"template": on_gpu(asks)}))}))
}

/// A Deployment or a StatefulSet.
fn service(kind: &str, name: &str, replicas: u32) -> Value {
    let labels = json!({"app": name});
    let template = on_gpu(&[]).with(json!({"metadata": {"labels": labels}, "spec": {"restartPolicy": null}}));
    object(kind, name, &json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}))
}

const ELASTIC: &str = "inference.kubedl.io/v1alpha1/ElasticBatchJob";

fn elastic(name: &str, replicas: u32, minimum: u32) -> Value {
    let template = on_gpu(&[]).with(json!({"spec": {"restartPolicy": null}}));
    let workers = json!({"Worker": {"replicas": replicas, "template": template}});
    let spec =
        json!({"elasticBatchReplicaSpecs": workers, "backoffLimit": 0, "schedulingPolicy": {"minAvailable": minimum}});
    object(ELASTIC, name, &spec)
}

/// A workflow of one task with one GPU.
fn flow(name: &str) -> Value {
    let task = workflow::task("sleep infinity").with(json!({"resources": {"limits": {GPU: "1"}}}));
    workflow::of_nodes(name, json!({"n0": task})).with(workflow::in_queue())
}

/// A queued AppWrapper with no retries, of one Pod of the same name.
fn wrapped_pod(name: &str) -> Value {
    let pod = on_gpu(&[]).with(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}));
    wrapper(name, &[pod]).with(in_queue()).with(tuned(&[("retryLimit", "0")]))
}
