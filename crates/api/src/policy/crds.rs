use serde_json::{Value, json};

use super::{QueuePolicySpec, QueuePolicyStatus, ReservationSpec, ReservationStatus};
use crate::{
    kinds,
    schema::{self, column},
};

pub fn crds() -> Vec<Value> {
    let queues = column("Queues", "string", ".spec.clusterQueues");
    let active = column("Active", "string", ".status.conditions[?(@.type=='Active')].status");
    let reason = column("Reason", "string", ".status.conditions[?(@.type=='Active')].reason");
    let age = column("Age", "date", ".metadata.creationTimestamp");
    let policy = schema::crd::<QueuePolicySpec, QueuePolicyStatus>(
        &kinds::QUEUE_POLICY,
        "Rules for some ClusterQueues: caps for each user, run times, who may use a priority class, and a budget.",
        &[queues.clone(), active.clone(), reason.clone(), age],
    );
    let reservation = schema::crd::<ReservationSpec, ReservationStatus>(
        &kinds::RESERVATION,
        "Keeps nodes for some ClusterQueues, or empty, from one time to another.",
        &[column("Start", "string", ".spec.start"), column("End", "string", ".spec.end"), queues, active, reason],
    );
    let mut crds = vec![policy, reservation];
    for crd in &mut crds {
        crd["spec"]["scope"] = json!("Cluster");
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["required"] = json!(["spec"]);
    }
    crds
}
