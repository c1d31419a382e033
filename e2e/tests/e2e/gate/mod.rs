//! What runs is what was charged: a job's real pods against its Workload.

mod places;
mod restore;
mod scaling;
mod slices;
mod stopping;

use serde_json::{Value, json};

use crate::{
    declared::{child_of, install, object},
    kit::{Team, With, await_eq, pods, shared},
};

const ELASTIC: &str = "inference.kubedl.io/v1alpha1/ElasticBatchJob";
const MPI_JOB: &str = "kubeflow.org/v2beta1/MPIJob";
const PYTORCH_JOB: &str = "kubeflow.org/v1/PyTorchJob";

fn team(name: &str, cpu: u32) -> Team<'static> {
    Team::new(&shared().api, name, cpu, json!({"preemption": {"withinClusterQueue": "LowerPriority"}}))
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// A pod as the controller of `owner` would make it.
fn pod_of(owner: &Value, template: &Value, name: &str) -> Value {
    child_of(owner, template.clone().with(json!({"kind": "Pod", "metadata": {"name": name}})))
}

/// A pod template whose pods take this long to stop.
fn slow_to_stop(seconds: u32) -> Value {
    let mut template = pods("1", 0).with(json!({"spec": {"terminationGracePeriodSeconds": seconds + 1}}));
    template["spec"]["containers"][0]["lifecycle"] = json!({"preStop": {"sleep": {"seconds": seconds}}});
    template
}

/// Creates a Kubeflow job of workers alone, and once it has started, their pods `w0`, `w1` and so on.
fn run_workers(team: &Team, kind: &str, count: u32) -> Value {
    let field = if kind == MPI_JOB { "mpiReplicaSpecs" } else { "pytorchReplicaSpecs" };
    install(team.api, kind, None);
    team.create(object(kind, "job", &json!({field: {"Worker": {"replicas": count, "template": pods("1", 0)}}})));
    await_eq(false, || team.get(kind, "job")["spec"]["runPolicy"]["suspend"].clone());
    let job = team.get(kind, "job");
    for i in 0..count {
        team.create(pod_of(&job, &job["spec"][field]["Worker"]["template"], &format!("w{i}")));
    }
    await_counts(team, [count as usize, 0]);
    job
}

fn is_gated(pod: &Value) -> bool {
    !pod["spec"]["schedulingGates"].is_null()
}

/// The pods that are past every gate and have not ended, whether or not they are being deleted.
fn started(team: &Team) -> Vec<Value> {
    let mut pods = team.list("Pod");
    pods.retain(|pod| !is_gated(pod) && ["Pending", "Running"].contains(&pod["status"]["phase"].as_str().unwrap()));
    pods
}

fn uids(pods: &[Value]) -> Vec<Value> {
    pods.iter().map(|pod| pod["metadata"]["uid"].clone()).collect()
}

/// Waits for this many pods that run, and this many that are gated.
#[track_caller]
fn await_counts(team: &Team, want: [usize; 2]) {
    await_eq(want, || {
        let pods = team.list("Pod");
        let runs = |pod: &&Value| pod["status"]["phase"] == "Running";
        [pods.iter().filter(runs).count(), pods.iter().filter(|pod| is_gated(pod)).count()]
    });
}
