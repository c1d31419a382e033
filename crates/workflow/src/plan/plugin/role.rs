//! How the pods of one role differ from the task's own, and the edits that operators need of their templates.

use berth_api::json::{self as edit, TypeError};
use berth_flyte::names::PRIMARY_CONTAINER;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::metadata::{AWAITED, REPLACEABLE};

#[derive(Debug, Default)]
pub(in crate::plan) struct Role {
    /// The name that the operator expects of the primary container.
    pub(super) container: &'static str,
    /// What is laid over the pod, and over its primary container.
    pub(in crate::plan) pod: Value,
    pub(in crate::plan) primary: Value,
    /// It runs the task's function and ends by itself, perhaps after the operator has declared a success.
    pub(super) is_awaited: bool,
    /// The rest of the gang carries on if one is lost.
    pub(super) is_replaceable: bool,
    pub(in crate::plan) avoids_interruption: bool,
}

/// A role's own pod in a task's settings.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RolePod {
    metadata: Value,
    pod_spec: Value,
    primary_container_name: String,
}

impl Role {
    pub(super) fn new(container: &'static str, own: &RolePod) -> Self {
        let mut pod = json!({"metadata": own.metadata, "spec": own.pod_spec});
        let names = [container, &own.primary_container_name, "primary"];
        let primary = pod.pointer_mut("/spec/containers").and_then(Value::as_array_mut).and_then(|containers| {
            let index = containers.iter().position(|it| names.iter().any(|name| it["name"] == *name))?;
            Some(containers.remove(index))
        });
        Self { container, pod, primary: primary.unwrap_or_default(), ..Self::default() }
    }

    /// Operators go by the first container, and wait for all of a pod's. So the others become native sidecars, which
    /// the kubelet stops.
    pub(in crate::plan) fn template(&self, mut pod: Value) -> Result<Value, TypeError> {
        let primary = pod["metadata"]["annotations"][PRIMARY_CONTAINER].clone();
        for mut container in std::mem::take(edit::list(&mut pod, &["spec", "containers"])?) {
            let (list, field, value) = match container["name"] == primary {
                true => ("containers", "name", self.container),
                false => ("initContainers", "restartPolicy", "Always"),
            };
            edit::set(&mut container, &[], field, value)?;
            edit::list(&mut pod, &["spec", list])?.push(container);
        }
        let annotations = edit::object(&mut pod, &["metadata", "annotations"])?;
        annotations.insert(PRIMARY_CONTAINER.into(), self.container.into());
        for (key, is_set) in [(AWAITED, self.is_awaited), (REPLACEABLE, self.is_replaceable)] {
            annotations.remove(key);
            annotations.extend(is_set.then(|| (key.to_owned(), "true".into())));
        }
        let metadata = json!({"labels": pod["metadata"]["labels"], "annotations": pod["metadata"]["annotations"]});
        Ok(json!({"metadata": metadata, "spec": pod["spec"].take()}))
    }
}

/// Of a template that [`Role::template`] made.
pub(super) fn primary(template: &mut Value) -> &mut Value {
    &mut template["spec"]["containers"][0]
}

/// Takes the command line out of a template, for an operator that gives the container its own.
pub(super) fn take_command(template: &mut Value) -> Vec<String> {
    let Some(container) = primary(template).as_object_mut() else { return Vec::new() };
    let lists = ["command", "args"].into_iter().filter_map(|field| container.remove(field));
    lists.flat_map(|list| Vec::<String>::deserialize(list).unwrap_or_default()).collect()
}

/// A variable whose value is a field of the pod.
pub(super) fn field_variable(name: &str, path: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}})
}
