//! The objects that the scenarios submit.

use serde_json::{Value, json};

pub(super) const KUEUE: &str = "kueue.x-k8s.io/v1beta2";
pub(super) const QUEUE_NAME: &str = "kueue.x-k8s.io/queue-name";
pub(super) const GPU: &str = "example.com/gpu";

pub(super) fn object(api_version: &str, kind: &str, namespace: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

pub(super) fn kueue(kind: &str, namespace: &str, name: &str, spec: &Value) -> Value {
    object(KUEUE, kind, namespace, name, spec)
}

/// The spec of a ClusterQueue that has these CPUs, memory to spare, and one GPU.
pub(super) fn quota(flavor: &str, cpus: usize) -> Value {
    let resources = json!([
        {"name": "cpu", "nominalQuota": cpus},
        {"name": "memory", "nominalQuota": "100Ti"},
        {"name": GPU, "nominalQuota": 1},
    ]);
    let group =
        json!({"coveredResources": ["cpu", "memory", GPU], "flavors": [{"name": flavor, "resources": resources}]});
    json!({"namespaceSelector": {}, "resourceGroups": [group]})
}

/// A pod spec of a small job's size. No two are equal, so a manager gains nothing by sharing them.
pub(super) fn pod_spec(name: &str, requests: &Value) -> Value {
    let container = json!({
        "name": "main",
        "image": "registry.example.com/research/trainer:2.4.1",
        "command": ["python", "-m", "trainer", "--epochs=10", "--output=/results"],
        "env": [{"name": "RUN_NAME", "value": name}, {"name": "DATASET", "value": "/data/training"}],
        "resources": {"requests": requests, "limits": requests},
    });
    json!({"restartPolicy": "Never", "containers": [container]})
}

pub(super) fn small() -> Value {
    json!({"cpu": "1", "memory": "1Gi"})
}

pub(super) fn workload(namespace: &str, name: &str, queue: &str, priority: i32, requests: &Value) -> Value {
    let pod_set = json!({"name": "main", "count": 1, "template": {"spec": pod_spec(name, requests)}});
    let spec = json!({"queueName": queue, "priority": priority, "podSets": [pod_set]});
    labelled(kueue("Workload", namespace, name, &spec), "team", "research")
}

pub(super) fn labelled(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["labels"][key] = value.into();
    object
}
