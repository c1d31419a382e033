use serde_json::{Value, json};

use super::{AppWrapperSpec, AppWrapperStatus, names::condition};
use crate::{kinds, schema};

pub fn crds() -> Vec<Value> {
    let kind = kinds::APP_WRAPPER;
    let column = |name, r#type, path: &str| json!({"name": name, "type": r#type, "jsonPath": path});
    let status = |name, r#type| column(name, "string", &format!(".status.conditions[?(@.type=='{type}')].status"));
    let schema = json!({
        "type": "object",
        "description": "A set of objects that are admitted, retried and cleaned up as one unit.",
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": schema::of::<AppWrapperSpec>(),
            "status": schema::of::<AppWrapperStatus>(),
        },
    });
    vec![json!({
        "apiVersion": kinds::CRD.api_version,
        "kind": kinds::CRD.name,
        "metadata": {"name": kind.crd_name()},
        "spec": {
            "group": kind.group(),
            "scope": "Namespaced",
            "names": {
                "kind": kind.name,
                "listKind": "AppWrapperList",
                "plural": kind.plural,
                "singular": "appwrapper",
                "shortNames": ["aw"],
            },
            "versions": [{
                "name": kind.version(),
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": schema},
                "additionalPrinterColumns": [
                    column("Status", "string", ".status.phase"),
                    status("Quota Reserved", condition::QUOTA_RESERVED),
                    status("Resources Deployed", condition::RESOURCES_DEPLOYED),
                    status("Unhealthy", condition::UNHEALTHY),
                    column("Age", "date", ".metadata.creationTimestamp"),
                ],
            }],
        },
    })]
}
