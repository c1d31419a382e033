//! Admission that knows nodes, with the real kube-scheduler.

mod autoscalers;
mod fragments;
mod lost_nodes;
mod preemption;
mod reservations;
mod slices;

use std::{collections::BTreeMap, sync::LazyLock};

use berth_e2e::{Cluster, Level, Manager, SimulatedNode, SimulatedNodes};
use serde_json::{Value, json};

use crate::{
    appwrapper::{in_queue, tuned, wrapper},
    kit::{Api, Team, With, await_eq, condition, job, manager, pods},
};

const GPU: &str = "nvidia.com/gpu";
const KEEP_NODES_AFTER: jiff::SignedDuration = jiff::SignedDuration::from_secs(2);

/// A cluster in which each test has nodes of its own.
struct Site {
    cluster: &'static Cluster,
    api: Api,
    manager: Manager<'static>,
}

fn site() -> &'static Site {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(Level::Control).unwrap());
    static SITE: LazyLock<Site> = LazyLock::new(|| {
        let config = format!("queue: {{placement: {{keepNodesAfter: {KEEP_NODES_AFTER:#}}}}}");
        Site { cluster: &CLUSTER, api: Api::new(&CLUSTER), manager: manager(&CLUSTER, &config) }
    });
    &SITE
}

impl Site {
    /// The flavor `name`, with the nodes `name-0`, `name-1` and so on. Each has 8 GPUs.
    fn pool(&self, name: &str, nodes: u32) -> SimulatedNodes {
        let node = |i| SimulatedNode::new(format!("{name}-{i}")).label("pool", name).allocatable(GPU, "8");
        let started = SimulatedNodes::start(self.cluster, (0..nodes).map(node)).unwrap();
        self.api.create(&flavor(name));
        self.await_gpus("free", name, 8 * nodes);
        started
    }

    /// Waits until the manager counts so many. That also shows that it has seen what was done to the nodes.
    #[track_caller]
    fn await_gpus(&self, state: &str, flavor: &str, want: u32) {
        let (name, label) = (format!("berth_flavor_accelerators_{state}"), format!("flavor=\"{flavor}\""));
        await_eq(f64::from(want), || crate::kit::metric(&self.manager, &name, &[&label]));
    }
}

fn flavor(name: &str) -> Value {
    json!({"kind": "ResourceFlavor", "metadata": {"name": name}, "spec": {"nodeLabels": {"pool": name}}})
}

/// It is named after its first flavor, and preempts by priority. Its quota of each flavor is `gpus`, and ample CPU.
fn team<'a>(api: &'a Api, flavors: &[&str], gpus: u32) -> Team<'a> {
    let resources = json!([{"name": GPU, "nominalQuota": gpus}, {"name": "cpu", "nominalQuota": 1000}]);
    let quotas: Value = flavors.iter().map(|name| json!({"name": name, "resources": resources})).collect();
    let group = json!({"coveredResources": [GPU, "cpu"], "flavors": quotas});
    let spec = json!({"resourceGroups": [group], "preemption": {"withinClusterQueue": "LowerPriority"}});
    Team::new(api, flavors[0], 0, spec)
}

/// A template for pods that run for ever, and carry the name of their job.
fn gpu_pods(name: &str, gpus: u32) -> Value {
    let mut template = pods("1", 0).with(json!({"metadata": {"labels": {"app": name}}}));
    template["spec"]["containers"][0]["resources"]["limits"] = json!({GPU: gpus});
    template
}

fn gpu_job(name: &str, gpus: u32) -> Value {
    job(name, "1", 0).with(json!({"spec": {"template": gpu_pods(name, gpus)}}))
}

/// It has no retry to spend.
fn gpu_wrapper(name: &str, gpus: u32) -> Value {
    let spec = json!({"backoffLimit": 0, "template": gpu_pods(name, gpus)});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec});
    wrapper(name, &[job]).with(in_queue()).with(tuned(&[("retryLimit", "0")]))
}

fn gpu_pod(name: &str, gpus: u32) -> Value {
    gpu_pods(name, gpus).with(json!({"kind": "Pod", "metadata": {"name": name}})).with(in_queue())
}

/// A pod of no queue.
fn foreign_pod(name: &str, gpus: u32, node: &str) -> Value {
    gpu_pods(name, gpus).with(json!({"kind": "Pod", "metadata": {"name": name}, "spec": {"nodeName": node}}))
}

/// A patch that gives a job a priority.
fn priority(api: &Api, value: i32) -> Value {
    let name = format!("priority-{value}");
    let reply = api.post(&json!({"kind": "WorkloadPriorityClass", "metadata": {"name": name}, "value": value}), "");
    assert!([201, 409].contains(&reply.code), "{reply:?}");
    json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": name}}})
}

/// The nodes of each job's running pods.
fn running(team: &Team) -> BTreeMap<String, Vec<String>> {
    let (mut jobs, text) = (BTreeMap::<_, Vec<_>>::new(), |value: &Value| value.as_str().unwrap().to_owned());
    let is_up = |pod: &&Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
    for pod in team.list("Pod").iter().filter(is_up) {
        jobs.entry(text(&pod["metadata"]["labels"]["app"])).or_default().push(text(&pod["spec"]["nodeName"]));
    }
    jobs
}

/// Waits until just these jobs run, given in the order of their names.
#[track_caller]
fn await_running(team: &Team, jobs: &str) {
    await_eq(jobs, || running(team).into_keys().collect::<Vec<_>>().join(" "));
}

/// Waits until a job has a running pod, and returns that pod's node.
#[track_caller]
fn node_of(team: &Team, job: &str) -> String {
    let mut node = None;
    await_eq(true, || {
        node = running(team).remove(job).and_then(|mut nodes| nodes.pop());
        node.is_some()
    });
    node.unwrap()
}

/// Submits a job, and returns its node once it runs.
#[track_caller]
fn run(team: &Team, job: Value) -> String {
    node_of(team, team.create(job)["metadata"]["name"].as_str().unwrap())
}

/// Waits until a job's stored reason for waiting has this word.
#[track_caller]
fn await_reason(team: &Team, job: &str, word: &str) {
    await_eq(word, || {
        let reason = condition(&team.workload(job), "berth.dev/PendingReason")["message"].to_string();
        if reason.contains(word) { word.to_owned() } else { reason }
    });
}

/// One entry for each time that a job was evicted, such as `a:Preempted`, sorted.
fn evictions(team: &Team) -> Vec<String> {
    let mut all = Vec::new();
    for workload in team.list("Workload") {
        let job = workload["metadata"].pointer("/ownerReferences/0").unwrap_or(&workload["metadata"])["name"]
            .as_str()
            .unwrap();
        for count in workload["status"]["schedulingStats"]["evictions"].as_array().into_iter().flatten() {
            let entry = format!("{job}:{}", count["reason"].as_str().unwrap());
            all.extend((0..count["count"].as_u64().unwrap()).map(|_| entry.clone()));
        }
    }
    all.sort();
    all
}

#[track_caller]
fn assert_nothing_evicted(team: &Team) {
    assert_eq!(evictions(team), [""; 0]);
}
