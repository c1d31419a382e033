//! What one role of a distributed task lays over the task's pod.

use berth_flyte::names::GPU;
use serde_json::{Value, json};

use super::{
    base::merge,
    builder::{PodError, containers},
};
use crate::plan::plugin::Role;

pub(super) fn apply(pod: &mut Value, primary: &str, role: &Role) -> Result<(), PodError> {
    let mut over = json!({"metadata": role.pod["metadata"], "spec": role.pod["spec"]});
    let mut added: Vec<_> = containers(&mut over, "containers")?.map(Value::take).collect();
    for container in containers(pod, "containers")? {
        let name = container["name"].clone();
        for own in added.extract_if(.., |own| own["name"] == name) {
            merge(container, &own);
        }
        if name == primary && role.primary.is_object() {
            // flytekit's other name for GPUs would go before the role's.
            for field in ["requests", "limits"].into_iter().filter(|it| !role.primary["resources"][it][GPU].is_null()) {
                container.pointer_mut(&format!("/resources/{field}")).and_then(|it| it.as_object_mut()?.remove("gpu"));
            }
            merge(container, &role.primary);
            container["name"] = name;
        }
    }
    over["spec"]["containers"] = added.into();
    merge(pod, &over);
    Ok(())
}
