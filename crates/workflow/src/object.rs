//! The FlyteWorkflow object and its CRD.

use std::collections::BTreeMap;

use berth_api::{Meta, RawJson, kinds};
use berth_flyte::{
    execution::{ExecutionId, Settings},
    graph::Definition,
    status::Status,
};
use berth_runtime::watched;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Value, json};

/// On pods and Workloads: the ids from the top-level node down to theirs, joined by `/`.
pub const NODE_ANNOTATION: &str = "berth.dev/node";
/// The annotation that names the container whose end is the task's.
pub const PRIMARY_CONTAINER: &str = "primary_container_name";
/// On a pod whose primary container has ended: when its sidecars were told to stop.
pub(crate) const STOP_REQUESTED: &str = "berth.dev/stop-requested";
/// On a pod that has a grace period of its own, since the cache does not keep that part of a spec.
pub(crate) const GRACE_SECONDS: &str = "berth.dev/grace-seconds";
/// On the pods and Workloads of a task whose runs with equal inputs take turns: the cache key that it has the turn for.
pub(crate) const CACHE_KEY: &str = "berth.dev/cache-key";

/// The API server checks nothing but the metadata, so the rest is kept as text and any object can be cached.
#[derive(Clone, Debug, Default)]
pub struct FlyteWorkflow {
    pub metadata: Meta,
    pub(crate) status: RawJson,
    pub(crate) rest: BTreeMap<String, RawJson>,
}

watched!(FlyteWorkflow);

impl<'de> Deserialize<'de> for FlyteWorkflow {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut rest = BTreeMap::<String, RawJson>::deserialize(deserializer)?;
        let metadata = rest.remove("metadata").unwrap_or_default().read().map_err(D::Error::custom)?;
        Ok(Self { metadata, status: rest.remove("status").unwrap_or_default(), rest })
    }
}

impl FlyteWorkflow {
    pub fn status(&self) -> Result<Status, String> {
        let status: Status = self.status.read().map_err(|cause| format!("status.{cause}"))?;
        match status.berth.version {
            0 | 1 => Ok(status),
            version => Err(format!("status.berth: version {version} is not known")),
        }
    }

    /// Everything but the metadata and the status.
    pub fn body(&self) -> String {
        serde_json::to_string(&self.rest).unwrap_or_default()
    }

    pub(crate) fn settings(&self) -> Result<Settings, String> {
        Ok(berth_api::decode(&self.body())?)
    }

    /// It has no nodes if the closure is offloaded.
    pub fn definition(&self) -> Result<Definition, String> {
        berth_api::decode::<Definition>(&self.body())?.prepare()
    }

    pub fn execution_id(&self) -> ExecutionId {
        self.rest.get("executionId").and_then(|id| id.read().ok()).unwrap_or_default()
    }
}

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
