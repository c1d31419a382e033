//! `tensorflow` tasks, as TFJobs.

use berth_api::Kind;
use serde::Deserialize;

use super::{
    gang::{Gang, Plugin, PluginError, Request},
    kubeflow::{self, Job, Replica, RunPolicy, TRAINING_OPERATOR},
    role::Role,
};

pub(super) static PLUGIN: Plugin = Plugin {
    task_type: "tensorflow",
    kind: Kind::new("kubeflow.org/v1", "TFJob", "tfjobs"),
    operator: TRAINING_OPERATOR,
    build,
    state: kubeflow::state,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    chief_replicas: Replica,
    ps_replicas: Replica,
    worker_replicas: Replica,
    evaluator_replicas: Replica,
    run_policy: RunPolicy,
}

const COUNTS: [(&str, &str); 4] = [
    ("chiefReplicas", "chiefReplicas"),
    ("psReplicas", "psReplicas"),
    ("workers", "workerReplicas"),
    ("evaluatorReplicas", "evaluatorReplicas"),
];

fn build(request: &Request) -> Result<Gang, PluginError> {
    let settings: Settings = kubeflow::settings(request, &COUNTS)?;
    if settings.worker_replicas.count() == 0 {
        return Err(PluginError::NoWorkers);
    }
    let roles = [
        ("Chief", &settings.chief_replicas),
        ("PS", &settings.ps_replicas),
        ("Worker", &settings.worker_replicas),
        ("Evaluator", &settings.evaluator_replicas),
    ];
    let mut job = Job::new("tfReplicaSpecs", &settings.run_policy);
    for (name, replica) in roles.into_iter().filter(|(_, replica)| replica.count() > 0) {
        // A parameter server never ends, and with one of those, nor do the workers.
        let role = Role { is_awaited: settings.ps_replicas.count() == 0, ..replica.role("tensorflow") };
        job.add(name, replica.count(), replica, replica.template(request, &role)?);
    }
    job.finish()
}
