//! The five kinds of work: how each is written, and how it tells its end.

use berth_e2e::BUSYBOX;
use serde_json::{Value, json};

use super::{
    facts::GPU,
    history::{items, text},
};
use crate::kit::{With, condition};

/// The WorkloadPriorityClass of work that preempts.
pub(super) const URGENT: &str = "urgent";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Job,
    Group,
    Wrapper,
    Elastic,
    Workflow,
}

/// A pod of one CPU that runs until the test ends it. Once deleted it runs on for a second, which is the time in
/// which quota that is given back too soon shows.
pub(super) fn pod(run: &str, part: Option<u32>) -> Value {
    let command: Vec<_> =
        ["work".to_owned(), run.to_owned()].into_iter().chain(part.map(|it| it.to_string())).collect();
    let container = json!({
        "name": "main", "image": BUSYBOX, "command": command, "resources": {"requests": {"cpu": "1"}},
        "lifecycle": {"preStop": {"sleep": {"seconds": 1}}},
    });
    json!({"spec": {"restartPolicy": "Never", "containers": [container]}})
}

/// Makes each pod in a manifest ask for so many GPUs.
pub(super) fn add_gpus(manifest: &mut Value, gpus: u32) {
    if let Some(resources) = manifest.pointer_mut("/containers/0/resources").filter(|_| gpus > 0) {
        resources["limits"][GPU] = gpus.to_string().into();
    }
    match manifest {
        Value::Array(items) => items.iter_mut().for_each(|item| add_gpus(item, gpus)),
        Value::Object(fields) => fields.values_mut().for_each(|field| add_gpus(field, gpus)),
        _ => {}
    }
}

impl Kind {
    pub(super) const ALL: [Self; 5] = [Self::Job, Self::Group, Self::Wrapper, Self::Elastic, Self::Workflow];

    pub(super) fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The version and name of the kind that its user creates, and the plural.
    pub(super) fn api(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Job => ("batch/v1", "Job", "jobs"),
            Self::Group => ("v1", "Pod", "pods"),
            Self::Wrapper => ("workload.codeflare.dev/v1beta2", "AppWrapper", "appwrappers"),
            Self::Elastic => ("inference.kubedl.io/v1alpha1", "ElasticBatchJob", "elasticbatchjobs"),
            Self::Workflow => ("flyte.lyft.com/v1alpha1", "FlyteWorkflow", "flyteworkflows"),
        }
    }

    /// How many pods must succeed, when `size` of them run at once.
    pub(super) fn parts(self, size: u32) -> u32 {
        size + u32::from(matches!(self, Self::Elastic | Self::Workflow))
    }

    /// For a group, the pod that does `part`. None of them has a retry to spend.
    pub(super) fn manifest(self, name: &str, run: &str, size: u32, part: u32) -> Value {
        let job = json!({"spec": {
            "completionMode": "Indexed", "parallelism": size, "completions": size, "template": pod(run, None),
            "podReplacementPolicy": "Failed",
        }});
        let body = match self {
            Self::Job => job,
            Self::Group => pod(run, Some(part)).with(json!({"metadata": {
                "labels": {"kueue.x-k8s.io/pod-group-name": name},
                "annotations": {"kueue.x-k8s.io/pod-group-total-count": size.to_string()},
            }})),
            Self::Wrapper => {
                let object = |version, kind| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}});
                json!({
                    "metadata": {"annotations": {"workload.codeflare.dev.appwrapper/retryLimit": "0"}},
                    "spec": {"components": [
                        {"template": object("v1", "ConfigMap")},
                        {"template": object("batch/v1", "Job").with(job)},
                    ]},
                })
            }
            Self::Elastic => json!({"spec": {
                "elasticBatchReplicaSpecs": {"Worker": {"replicas": self.parts(size), "template": pod(run, None)}},
                "schedulingPolicy": {"minAvailable": 1}, "parallelism": size, "backoffLimit": 0,
            }}),
            Self::Workflow => workflow(name, run, size),
        };
        let (version, kind, _) = self.api();
        let metadata = json!({"name": name, "labels": {"kueue.x-k8s.io/queue-name": "main"}});
        body.with(json!({"apiVersion": version, "kind": kind, "metadata": metadata}))
    }

    /// Nothing until it ends, and then whether it has succeeded with no retry spent. A group has no object to tell.
    pub(super) fn outcome(self, object: &Value) -> Option<bool> {
        let status = &object["status"];
        let state = match self {
            Self::Job => ["Complete", "Failed"].into_iter().find(|end| condition(object, end)["status"] == "True")?,
            Self::Group => return None,
            Self::Wrapper => text(&status["phase"]),
            Self::Elastic => text(&items(&status["conditions"]).last()?["type"]),
            Self::Workflow => {
                object["metadata"]["labels"].get("termination-status").and(status["berth"]["state"].as_str())?
            }
        };
        let nodes = status["nodeStatus"].as_object().into_iter().flat_map(|nodes| nodes.values());
        let has_retried = nodes.flat_map(|node| [&node["attempts"], &node["systemFailures"]]).any(Value::is_number);
        match state {
            "Complete" | "Succeeded" | "Success" => Some(!has_retried),
            "Failed" | "Aborted" => Some(false),
            _ => None,
        }
    }
}

/// `size` tasks side by side, and one after them.
fn workflow(name: &str, run: &str, size: u32) -> Value {
    let id = |part: u32| format!("n{part}");
    let task = |part| {
        let target = json!({"podSpec": pod(run, Some(part))["spec"], "primaryContainerName": "main"});
        (id(part), json!({"id": {"name": "step"}, "type": "container", "k8sPod": target}))
    };
    let node = |part| (id(part), json!({"kind": "task", "task": id(part), "resources": {}}));
    json!({
        "metadata": {"finalizers": ["flyte.org/finalizer"]},
        "executionId": {"project": "p", "domain": run, "name": name},
        "tasks": (0..=size).map(task).collect::<Value>(),
        "spec": {
            "nodes": (0..=size).map(node).collect::<Value>(),
            "edges": {"upstream": {id(size): (0..size).map(id).collect::<Value>()}},
        },
        "status": {"phase": 0},
    })
}
