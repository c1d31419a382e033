//! The pod as its task describes it, laid over a PodTemplate.

use berth_flyte::{
    names::PRIMARY_CONTAINER,
    proto::{Container, K8sPod, Resources, container::Architecture, struct_to_json, task_template::Target},
};
use serde_json::{Value, json};

use super::builder::{PodError, containers};
use crate::plan::scope::Task;

/// Objects are merged and lists are appended, except for a command line. What is empty changes nothing.
pub(super) fn merge(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            let is_empty = |value: &Value| value.is_null() || *value == json!([]) || *value == json!({});
            for (key, value) in over {
                match base.get_mut(key) {
                    Some(_) if is_empty(value) => {}
                    Some(inner) if key != "command" && key != "args" => merge(inner, value),
                    _ if value.is_null() => {}
                    _ => drop(base.insert(key.clone(), value.clone())),
                }
            }
        }
        (Value::Array(base), Value::Array(over)) => base.extend(over.iter().cloned()),
        (base, over) => over.clone_into(base),
    }
}

fn of_container(container: &Container, name: &str) -> Value {
    let Resources { requests, limits } = container.resources.clone().unwrap_or_default();
    let env = container.env.iter().map(|pair| json!({"name": pair.key, "value": pair.value}));
    let ports = container.ports.iter().map(|port| json!({"containerPort": port.container_port, "name": port.name}));
    let mut pod = json!({"spec": {"containers": [{
        "name": name,
        "image": container.image,
        "command": container.command,
        "args": container.args,
        "env": env.collect::<Value>(),
        "ports": ports.collect::<Value>(),
        "resources": {"requests": Resources::list(&requests), "limits": Resources::list(&limits)},
    }]}});
    let architecture = match container.architecture() {
        Architecture::Unknown => return pod,
        Architecture::Amd64 => "amd64",
        Architecture::Arm64 => "arm64",
        Architecture::ArmV6 | Architecture::ArmV7 => "arm",
    };
    pod["spec"]["nodeSelector"] = json!({"kubernetes.io/arch": architecture});
    pod
}

fn of_pod(pod: &K8sPod) -> Value {
    let metadata = pod.metadata.clone().unwrap_or_default();
    let spec = pod.pod_spec.as_ref().map(struct_to_json);
    json!({"metadata": {"labels": metadata.labels, "annotations": metadata.annotations}, "spec": spec})
}

/// The pod, whose `spec` is an object, and the name of its primary container.
pub(super) fn of(task: &Task, name: &str, template: Option<&Value>) -> Result<(Value, String), PodError> {
    let configured = task.template.config.get(PRIMARY_CONTAINER).cloned().unwrap_or_default();
    let custom = task.template.custom.as_ref().map(struct_to_json);
    let (mut pod, primary) = match (&task.node.pod_template, &task.template.target, custom) {
        (Some(pod), ..) | (None, Some(Target::K8sPod(pod)), _) => {
            let own = Some(pod.primary_container_name.clone()).filter(|name| !name.is_empty());
            (of_pod(pod), own.unwrap_or(configured))
        }
        // The first two versions of the sidecar task kept the pod in `custom`.
        (None, _, Some(custom)) if task.template.r#type == "sidecar" => match task.template.task_type_version {
            0 => {
                let metadata = json!({"labels": custom["labels"], "annotations": custom["annotations"]});
                let primary = custom["primaryContainerName"].as_str().unwrap_or_default();
                (json!({"metadata": metadata, "spec": custom["podSpec"]}), primary.to_owned())
            }
            _ => (json!({"spec": custom}), configured),
        },
        (None, Some(Target::Container(container)), _) => (of_container(container, name), name.to_owned()),
        (None, None, _) => return Err(PodError::NoTarget),
    };
    if !containers(&mut pod, "containers")?.any(|container| container["name"] == primary) {
        return Err(PodError::NoPrimary(primary));
    }
    let Some(template) = template else { return Ok((pod, primary)) };

    let mut base = template.clone();
    for (list, default, first) in
        [("containers", "default", "primary"), ("initContainers", "default-init", "primary-init")]
    {
        let mut offered: Vec<_> = containers(&mut base, list)?.map(Value::take).collect();
        let mut used = vec![json!(default), json!(first)];
        for container in containers(&mut pod, list)? {
            let is_first = list == "initContainers" || container["name"] == primary;
            let names = [json!(default), if is_first { json!(first) } else { Value::Null }, container["name"].clone()];
            let mut merged = json!({});
            for (_, name) in names.iter().enumerate().filter(|(i, name)| !names[..*i].contains(name)) {
                offered.iter().filter(|layer| layer["name"] == *name).for_each(|layer| merge(&mut merged, layer));
            }
            used.push(container["name"].clone());
            merge(&mut merged, container);
            *container = merged;
        }
        // The rest run beside the task's own.
        offered.retain(|container| !used.contains(&container["name"]));
        base["spec"][list] = offered.into();
    }
    merge(&mut base, &pod);
    Ok((base, primary))
}
