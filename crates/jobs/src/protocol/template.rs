//! Edits to a pod template's JSON. Whatever they do not name stays as the user wrote it.

use berth_api::{
    Labels,
    kueue::{
        PodSetUpdate,
        names::{annotation, label},
    },
    pod::Toleration,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

const LABELS: [&str; 2] = ["metadata", "labels"];
const ANNOTATIONS: [&str; 2] = ["metadata", "annotations"];
const NODE_SELECTOR: [&str; 2] = ["spec", "nodeSelector"];
const TOLERATIONS: [&str; 2] = ["spec", "tolerations"];

/// The keys that tie a pod to its Workload and queues.
pub(crate) const MARKS: [(&str, &[&str]); 2] = [
    ("labels", &[label::POD_SET, label::LOCAL_QUEUE_NAME, label::CLUSTER_QUEUE_NAME]),
    ("annotations", &[annotation::WORKLOAD]),
];

/// Sets a nested field, making the objects on the way. Unlike indexing, it cannot panic on a tenant's JSON.
pub(crate) fn set(mut place: &mut Value, path: &[&str], value: Value) -> Result<(), String> {
    for field in path {
        if place.is_null() {
            *place = Map::new().into();
        }
        let fields =
            place.as_object_mut().ok_or_else(|| format!("{}: {field} is not inside an object", path.join(".")))?;
        place = fields.entry(*field).or_insert(Value::Null);
    }
    *place = value;
    Ok(())
}

pub(crate) fn is_injected(template: &Value) -> bool {
    !template["metadata"]["annotations"][annotation::WORKLOAD].is_null()
}

/// Adds to a template. A key that already has another value is an error, since either value could be the right one.
pub(crate) fn inject(template: &mut Value, update: &PodSetUpdate) -> Result<(), String> {
    unmark(template);
    let maps: [(_, &Labels); 3] =
        [(LABELS, &update.labels), (ANNOTATIONS, &update.annotations), (NODE_SELECTOR, &update.node_selector)];
    for ([section, field], entries) in maps {
        for (key, value) in entries {
            match &template[section][field][key] {
                Value::Null => set(template, &[section, field, key], value.clone().into())?,
                present if present == value => {}
                present => return Err(format!("{section}.{field}[{key}] is {present}, and must be {value:?}")),
            }
        }
    }
    let mut tolerations = template["spec"]["tolerations"].as_array().cloned().unwrap_or_default();
    for wanted in &update.tolerations {
        if !tolerations.iter().any(|present| Toleration::deserialize(present).is_ok_and(|present| present == *wanted)) {
            tolerations.push(json!(wanted));
            set(template, &TOLERATIONS, tolerations.clone().into())?;
        }
    }
    Ok(())
}

/// Puts back every field that [`inject`] may have changed.
pub(crate) fn restore(template: &mut Value, original: &Value) -> Result<(), String> {
    for path @ [section, field] in [LABELS, ANNOTATIONS, NODE_SELECTOR, TOLERATIONS] {
        match &original[section][field] {
            Value::Null => {
                drop(template.get_mut(section).and_then(Value::as_object_mut).map(|fields| fields.remove(field)))
            }
            value => set(template, &path, value.clone())?,
        }
    }
    unmark(template);
    Ok(())
}

/// Removes the marks of an earlier start, which a copy of a running job carries too.
pub(crate) fn unmark(template: &mut Value) {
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
