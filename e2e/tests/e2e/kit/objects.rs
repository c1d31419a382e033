//! Small manifests, to be changed with [`With::with`].

use berth_e2e::BUSYBOX;
use serde_json::{Value, json};

pub(crate) trait With {
    /// Applies a merge patch.
    fn with(self, patch: Value) -> Value;
}

impl With for Value {
    fn with(mut self, patch: Value) -> Value {
        json_patch::merge(&mut self, &patch);
        self
    }
}

/// A pod template. A number of seconds of 0 runs for ever.
pub(crate) fn pods(cpu: &str, seconds: u32) -> Value {
    let command = json!(["sleep", if seconds == 0 { "infinity".to_owned() } else { seconds.to_string() }]);
    let container =
        json!({"name": "main", "image": BUSYBOX, "command": command, "resources": {"requests": {"cpu": cpu}}});
    json!({"spec": {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [container]}})
}

/// A Job for the LocalQueue `main`.
pub(crate) fn job(name: &str, cpu: &str, seconds: u32) -> Value {
    let metadata = json!({"name": name, "labels": {"kueue.x-k8s.io/queue-name": "main"}});
    json!({"kind": "Job", "metadata": metadata, "spec": {"template": pods(cpu, seconds)}})
}

/// A patch that gives a job workload slices.
pub(crate) fn elastic() -> Value {
    json!({"metadata": {"annotations": {"kueue.x-k8s.io/elastic-job": "true"}}})
}

/// A patch that resizes an Indexed Job.
pub(crate) fn sized(count: u32) -> Value {
    json!({"spec": {"completionMode": "Indexed", "parallelism": count, "completions": count}})
}

/// A Workload of one pod for the LocalQueue `main`, with no job behind it.
pub(crate) fn workload(name: &str, cpu: &str) -> Value {
    json!({"kind": "Workload", "metadata": {"name": name}, "spec": {"queueName": "main", "podSets": [{"template": pods(cpu, 0)}]}})
}

/// `resourceGroups` for CPU alone. Each flavor has a nominal quota, or the fields of its quota.
pub(crate) fn quota(flavors: &[(&str, Value)]) -> Value {
    let flavor = |(name, cpu): &(&str, Value)| {
        let fields = if cpu.is_object() { cpu.clone() } else { json!({"nominalQuota": cpu}) };
        json!({"name": name, "resources": [fields.with(json!({"name": "cpu"}))]})
    };
    json!([{"coveredResources": ["cpu"], "flavors": flavors.iter().map(flavor).collect::<Vec<_>>()}])
}

/// A flavor on which quota alone decides, whatever nodes there are.
pub(crate) fn autoscaled_flavor(name: &str) -> Value {
    json!({"kind": "ResourceFlavor", "metadata": {"name": name, "annotations": {"berth.dev/capacity": "Autoscaled"}}})
}

/// A ClusterQueue for all namespaces, with CPU of the flavor `default`.
pub(crate) fn cluster_queue(name: &str, cpu: Value) -> Value {
    let spec = json!({"namespaceSelector": {}, "resourceGroups": quota(&[("default", cpu)])});
    json!({"kind": "ClusterQueue", "metadata": {"name": name}, "spec": spec})
}

/// `Null` if the object has no such condition.
pub(crate) fn condition(object: &Value, r#type: &str) -> Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == r#type).cloned().unwrap_or_default()
}
