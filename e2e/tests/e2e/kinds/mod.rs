//! The kinds that are more than a declaration. The tests play their operators.

mod leader_worker_set;
mod suspended;

use berth_e2e::{Cluster, Run, berth_binary};
use serde_json::Value;

use crate::kit::{Team, await_eq};

pub(crate) const TRAIN_JOB: &str = "trainer.kubeflow.org/v1alpha1/TrainJob";
pub(crate) const RAY_SERVICE: &str = "ray.io/v1/RayService";
pub(crate) const SPARK: &str = "sparkoperator.k8s.io/v1beta2/SparkApplication";
pub(crate) const LEADER_WORKER_SET: &str = "leaderworkerset.x-k8s.io/v1/LeaderWorkerSet";
const WORKLOAD: &str = "kueue.x-k8s.io/workload";

/// Such as `head=1 workers=2`.
fn pod_sets(workload: &Value) -> String {
    let sets = workload["spec"]["podSets"].as_array().into_iter().flatten();
    sets.map(|set| format!("{}={}", set["name"].as_str().unwrap(), set["count"])).collect::<Vec<_>>().join(" ")
}

/// Waits until these pods exist, with `-` before each that is gated.
#[track_caller]
fn await_pods(team: &Team, want: &str) {
    let show = |pod: &Value| {
        let mark = if pod["spec"]["schedulingGates"].is_null() { "" } else { "-" };
        format!("{mark}{}", pod["metadata"]["name"].as_str().unwrap())
    };
    await_eq(want, || team.list("Pod").iter().map(show).collect::<Vec<_>>().join(" "));
}

/// Waits until `berth why` says this of a job.
#[track_caller]
pub(crate) fn await_why(cluster: &Cluster, team: &Team, job: &str, words: &str) {
    await_eq(words, || {
        let answer = cluster.command(berth_binary().unwrap()).args(["why", job, "-n", &team.name]).capture().unwrap();
        let said = String::from_utf8([answer.stdout, answer.stderr].concat()).unwrap();
        if said.contains(words) { words.to_owned() } else { said }
    });
}
