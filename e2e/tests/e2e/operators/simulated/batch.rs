//! JobSet and Kubeflow's kinds.

use anyhow::Result;
use berth_e2e::{BUSYBOX, Cluster, Level};
use serde_json::{Value, json};

use super::life::{Case, Site, template};
use crate::{
    declared::{JOB_SET, object},
    kinds::TRAIN_JOB,
    kit::{Api, Team, With, await_eq},
    operators::programs::Operator,
};

/// Such as `Master=1 Worker=2`.
pub(super) fn roles(counts: &str, container: &str) -> Value {
    let role = |(name, count): (&str, &str)| {
        let replicas: u32 = count.parse().unwrap();
        (name.to_owned(), json!({"replicas": replicas, "restartPolicy": "Never", "template": template(container)}))
    };
    counts.split(' ').map(|each| role(each.split_once('=').unwrap())).collect()
}

fn replicated_job(name: &str, replicas: u32, pods: u32) -> Value {
    let spec = json!({"parallelism": pods, "completions": pods, "backoffLimit": 0, "template": template(name)});
    json!({"name": name, "replicas": replicas, "template": {"spec": spec}})
}

/// Creates the runtime of the last.
pub(crate) fn job_sets(api: &Api) -> [Case; 3] {
    let step =
        json!({"template": {"metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}}});
    let jobs = [replicated_job("node", 1, 1).with(step)];
    api.create(&json!({
        "apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "ClusterTrainingRuntime", "metadata": {"name": "torch"},
        "spec": {"mlPolicy": {"numNodes": 1, "torch": {}}, "template": {"spec": {"replicatedJobs": jobs}}},
    }));

    let job_set = json!({"replicatedJobs": [replicated_job("driver", 1, 1), replicated_job("workers", 2, 2)]});
    let mut staged =
        job_set.clone().with(json!({"successPolicy": {"operator": "All", "targetReplicatedJobs": ["driver"]}}));
    staged["replicatedJobs"][1]["dependsOn"] = json!([{"name": "driver", "status": "Ready"}]);
    let pods = "driver=1 workers=4";
    let trainer = json!({"numNodes": 3, "resourcesPerNode": {"requests": {"cpu": "2"}}});
    let train_job = json!({"runtimeRef": {"name": "torch"}, "trainer": trainer});
    [
        Case { name: "job-set", kind: JOB_SET, spec: job_set, pods, ends_with: &["driver", "workers"] },
        Case { name: "staged", kind: JOB_SET, spec: staged, pods, ends_with: &["driver"] },
        Case { name: "train-job", kind: TRAIN_JOB, spec: train_job, pods: "node=3", ends_with: &["node"] },
    ]
}

#[test]
#[ignore = "needs what `make operators` fetches"]
fn job_sets_and_train_jobs_are_started_preempted_resumed_ended_and_deleted() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let _operators = [Operator::job_set(&cluster)?.start()?, Operator::trainer(&cluster)?.start()?];
    let mut site = Site::start(&cluster)?;
    let cases = job_sets(&site.api);
    leave_the_flavor_that_kueue_gave(&site.team("from-kueue"), &cases[2]);
    site.play(&cases)
}

/// Trainer must get the patch out of the JobSet, which it cannot do for every edit.
fn leave_the_flavor_that_kueue_gave(team: &Team, train_job: &Case) {
    let started = json!({
        "metadata": {"labels": {"kueue.x-k8s.io/podset": "node"}, "annotations": {"kueue.x-k8s.io/workload": "old"}},
        "spec": {
            "nodeSelector": {"pool": "racks"}, "tolerations": [{"key": "old", "operator": "Exists"}],
            "schedulingGates": [{"name": "kueue.x-k8s.io/topology"}],
        },
    });
    let jobs = json!([{"name": "node", "template": {"spec": {"template": started}}}]);
    let patch = json!({"manager": "kueue.x-k8s.io/manager", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}});
    let job = object(TRAIN_JOB, "job", &train_job.spec);
    let spec = json!({"suspend": true, "runtimePatches": [patch]});
    team.create(job.clone().with(json!({"metadata": {"labels": null}, "spec": spec})));
    await_eq(1, || team.list(JOB_SET).len());
    team.patch(TRAIN_JOB, "job", json!({"metadata": job["metadata"]}));
    train_job.await_running(team, "spot");
}

#[test]
#[ignore = "needs what `make operators` fetches"]
fn the_training_operators_kinds_are_started_preempted_resumed_ended_and_deleted() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let mut operator = Operator::training(&cluster)?;
    // The usual one waits for the master's name, which on a simulated node takes for ever.
    let init =
        json!([{"name": "init", "image": BUSYBOX, "command": ["true"], "resources": {"requests": {"cpu": "50m"}}}]);
    operator.command.arg("--pytorch-init-container-template-file").arg(cluster.write_file("init", &init.to_string())?);
    let _operator = operator.start()?;

    let pods = "master=1 worker=2";
    Site::start(&cluster)?.play(&[
        Case {
            name: "pytorch",
            kind: "kubeflow.org/v1/PyTorchJob",
            spec: json!({"pytorchReplicaSpecs": roles("Master=1 Worker=2", "pytorch")}),
            pods,
            ends_with: &["master", "worker"],
        },
        Case {
            name: "tensorflow",
            kind: "kubeflow.org/v1/TFJob",
            spec: json!({"tfReplicaSpecs": roles("Chief=1 PS=1 Worker=2", "tensorflow")}),
            pods: "chief=1 ps=1 worker=2",
            ends_with: &["chief", "worker"],
        },
        Case {
            name: "xgboost",
            kind: "kubeflow.org/v1/XGBoostJob",
            spec: json!({"xgbReplicaSpecs": roles("Master=1 Worker=2", "xgboost")}),
            pods,
            ends_with: &["master", "worker"],
        },
        Case {
            name: "paddle",
            kind: "kubeflow.org/v1/PaddleJob",
            spec: json!({"paddleReplicaSpecs": roles("Master=1 Worker=2", "paddle")}),
            pods,
            ends_with: &["master", "worker"],
        },
        Case {
            name: "jax",
            kind: "kubeflow.org/v1/JAXJob",
            spec: json!({"jaxReplicaSpecs": roles("Worker=2", "jax")}),
            pods: "worker=2",
            ends_with: &["worker"],
        },
    ])
}

#[test]
#[ignore = "needs what `make operators` fetches"]
fn mpi_jobs_are_started_preempted_resumed_ended_and_deleted() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let _operator = Operator::mpi(&cluster)?.start()?;
    let case = |name, patch| {
        let policy = json!({"backoffLimit": 0, "cleanPodPolicy": "Running"});
        let spec = json!({"mpiReplicaSpecs": roles("Launcher=1 Worker=2", "mpi"), "runPolicy": policy}).with(patch);
        Case { name, kind: "kubeflow.org/v2beta1/MPIJob", spec, pods: "launcher=1 worker=2", ends_with: &["launcher"] }
    };
    Site::start(&cluster)?.play(&[
        case("mpi", json!({})),
        case("late-launcher", json!({"launcherCreationPolicy": "WaitForWorkersReady", "runLauncherAsWorker": true})),
    ])
}
