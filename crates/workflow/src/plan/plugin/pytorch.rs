//! `pytorch` tasks, as PyTorchJobs.

use berth_api::Kind;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    gang::{Gang, Plugin, PluginError, Request},
    kubeflow::{self, Job, Replica, RunPolicy, TRAINING_OPERATOR},
    role::Role,
};

pub(super) static PLUGIN: Plugin = Plugin {
    task_type: "pytorch",
    kind: Kind::new("kubeflow.org/v1", "PyTorchJob", "pytorchjobs"),
    operator: TRAINING_OPERATOR,
    build,
    state: kubeflow::state,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    master_replicas: Replica,
    worker_replicas: Replica,
    run_policy: RunPolicy,
    elastic_config: Option<Elastic>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Elastic {
    rdzv_backend: String,
    min_replicas: u32,
    max_replicas: u32,
    #[serde(rename(serialize = "nProcPerNode"))]
    nproc_per_node: u32,
    max_restarts: u32,
}

fn build(request: &Request) -> Result<Gang, PluginError> {
    let Settings { master_replicas: master, worker_replicas: worker, run_policy, elastic_config } =
        kubeflow::settings(request, &[("workers", "workerReplicas")])?;
    let is_replaceable = elastic_config.as_ref().is_some_and(|elastic| elastic.max_restarts > 0);
    let role = |replica: &Replica| Role { is_awaited: true, is_replaceable, ..replica.role("pytorch") };
    let mut job = Job::new("pytorchReplicaSpecs", &run_policy);
    match elastic_config {
        None => job.add("Master", 1, &master, master.template(request, &role(&master))?),
        Some(_) if worker.count() == 0 => return Err(PluginError::NoWorkers),
        Some(elastic) => job.spec["elasticPolicy"] = json!(elastic),
    }
    if worker.count() > 0 {
        job.add("Worker", worker.count(), &worker, worker.template(request, &role(&worker))?);
    }
    job.finish()
}
