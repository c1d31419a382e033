//! Edits to a pod template's JSON. Whatever they do not name stays as the user wrote it.

use berth_api::{
    Labels,
    json::{self, TypeError},
    kueue::{
        PodSetUpdate,
        names::{annotation, label},
    },
    pod::{Toleration, names},
};
use serde::Deserialize;
use serde_json::{Value, json};

const LABELS: [&str; 2] = ["metadata", "labels"];
const ANNOTATIONS: [&str; 2] = ["metadata", "annotations"];
const NODE_SELECTOR: [&str; 2] = ["spec", "nodeSelector"];
const TOLERATIONS: [&str; 2] = ["spec", "tolerations"];
const GATES: &str = "schedulingGates";

/// The keys that tie a pod to its Workload and queues.
pub const MARKS: [(&str, &[&str]); 2] = [
    ("labels", &[label::POD_SET, label::LOCAL_QUEUE_NAME, label::CLUSTER_QUEUE_NAME, label::MULTIKUEUE_POD]),
    ("annotations", &[annotation::WORKLOAD, annotation::SLICE_NAME, names::UNPINNED]),
];

/// Why a pod cannot be given what its admission adds.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InjectError {
    #[error("pod set {0} is not admitted")]
    NotAdmitted(String),
    #[error("the admission lacks pod set {0}")]
    AssignmentNotFound(String),
    #[error("ResourceFlavor {0} no longer exists")]
    FlavorNotFound(String),
    #[error("its flavors and checks give {key} two values, {first:?} and {second:?}")]
    Ambiguous { key: String, first: String, second: String },
    #[error("{field}[{key}] is {present}, and must be {wanted:?}")]
    Conflict { field: String, key: String, present: Box<Value>, wanted: String },
    #[error(transparent)]
    Edit(#[from] TypeError),
}

pub fn is_injected(template: &Value) -> bool {
    !template["metadata"]["annotations"][annotation::WORKLOAD].is_null()
}

/// Adds to a template. A key that already has another value is an error, since either value could be the right one.
pub fn add(template: &mut Value, update: &PodSetUpdate) -> Result<(), InjectError> {
    let maps: [(_, &Labels); 3] =
        [(LABELS, &update.labels), (ANNOTATIONS, &update.annotations), (NODE_SELECTOR, &update.node_selector)];
    for (path, entries) in maps {
        for (key, wanted) in entries {
            let present = json::object(template, &path)?.entry(key).or_insert(Value::Null);
            if present.is_null() {
                *present = wanted.clone().into();
            } else if present != wanted {
                let (key, present, wanted) = (key.clone(), Box::new(present.clone()), wanted.clone());
                return Err(InjectError::Conflict { field: path.join("."), key, present, wanted });
            }
        }
    }
    for wanted in &update.tolerations {
        let tolerations = json::list(template, &TOLERATIONS)?;
        if !tolerations.iter().any(|present| Toleration::deserialize(present).is_ok_and(|present| present == *wanted)) {
            tolerations.push(json!(wanted));
        }
    }
    Ok(())
}

pub fn add_gates(template: &mut Value, names: &[&str]) -> Result<(), TypeError> {
    let gates = json::list(template, &["spec", GATES])?;
    for gate in names.iter().map(|name| json!({"name": name})) {
        if !gates.contains(&gate) {
            gates.push(gate);
        }
    }
    Ok(())
}

/// Puts back every field that [`add`] may have changed.
pub fn restore(template: &mut Value, original: &Value) -> Result<(), TypeError> {
    for [section, field] in [LABELS, ANNOTATIONS, NODE_SELECTOR, TOLERATIONS] {
        let value = &original[section][field];
        if !value.is_null() {
            json::set(template, &[section], field, value.clone())?;
        } else if let Some(fields) = template.get_mut(section).and_then(Value::as_object_mut) {
            fields.remove(field);
        }
    }
    unmark(template);
    Ok(())
}

/// Removes the marks of an earlier start, which a copy of a running job carries too.
pub fn unmark(template: &mut Value) {
    if let Some(spec) = template.get_mut("spec").and_then(Value::as_object_mut)
        && let Some(Value::Array(gates)) = spec.get_mut(GATES)
        && let Some(position) = gates.iter().position(|gate| gate["name"] == names::TOPOLOGY_GATE)
    {
        gates.remove(position);
        if gates.is_empty() {
            spec.remove(GATES);
        }
    }
    let Some(metadata) = template.get_mut("metadata").and_then(Value::as_object_mut) else { return };
    for (field, keys) in MARKS {
        if let Some(entries) = metadata.get_mut(field).and_then(Value::as_object_mut) {
            entries.retain(|key, _| !keys.contains(&key.as_str()));
            if entries.is_empty() {
                metadata.remove(field);
            }
        }
    }
}
