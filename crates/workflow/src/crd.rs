//! The CRD of FlyteWorkflow.

use berth_api::kinds;
use serde_json::{Value, json};

/// Flyte's own, with columns. It has no status subresource, so one write can set the status, labels and finalizers.
pub fn crds() -> Vec<Value> {
    let kind = kinds::FLYTE_WORKFLOW;
    let column = |name: &str, path: &str| json!({"name": name, "type": "string", "jsonPath": path});
    let wide = |name: &str, path: &str| json!({"name": name, "type": "string", "jsonPath": path, "priority": 1});
    let version = json!({
        "name": kind.version(),
        "served": true,
        "storage": true,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        "additionalPrinterColumns": [
            column("Workflow", ".metadata.labels.workflow-name"),
            column("Queue", r".metadata.labels.kueue\.x-k8s\.io/queue-name"),
            column("Phase", ".status.berth.state"),
            column("Nodes", ".status.berth.progress"),
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
            wide("Error", ".status.error.code"),
        ],
    });
    vec![json!({
        "apiVersion": kinds::CRD.api_version,
        "kind": kinds::CRD.name,
        "metadata": {"name": kind.crd_name()},
        "spec": {
            "group": kind.group(),
            "names": {"kind": kind.name, "plural": kind.plural, "singular": "flyteworkflow", "shortNames": ["fly"]},
            "scope": "Namespaced",
            "versions": [version],
        },
    })]
}
