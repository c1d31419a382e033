use serde_json::{Value, json};

use super::{JobSpec, JobStatus, KIND};
use crate::schema::{self, column};

pub fn crds() -> Vec<Value> {
    let description = "Batch inference: each of a number of workers must succeed once, on as much quota as is idle.";
    let columns = [
        column("State", "string", ".status.conditions[-1:].type"),
        column("Active", "integer", ".status.replicaStatuses.Worker.active"),
        column("Succeeded", "integer", ".status.replicaStatuses.Worker.succeeded"),
        column("Workers", "integer", ".spec.elasticBatchReplicaSpecs.Worker.replicas"),
        column("Age", "date", ".metadata.creationTimestamp"),
        column("Max-Lifetime", "integer", ".spec.activeDeadlineSeconds"),
        column("TTL-After-Finished", "integer", ".spec.ttlSecondsAfterFinished"),
    ];
    let mut crd = schema::crd::<JobSpec, JobStatus>(&KIND, description, &columns);
    crd["spec"]["versions"][0]["subresources"]["scale"] = json!({
        "specReplicasPath": ".spec.parallelism",
        "statusReplicasPath": ".status.currentWorkers",
        "labelSelectorPath": ".status.selector",
    });
    vec![crd]
}
