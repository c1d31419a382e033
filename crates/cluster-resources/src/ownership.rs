//! The marks that a sync leaves on an object, and what they and its managed fields say about it. No I/O.

use std::collections::BTreeSet;

use berth_api::{Key, Labels};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub(crate) const MANAGER: &str = "berth-cluster-resources";
pub(crate) const LABEL: &str = "berth.dev/templated";
/// Absent from an object that several projects share.
pub(crate) const PROJECT: &str = "berth.dev/project";
pub(crate) const TEMPLATE: &str = "berth.dev/template";
pub(crate) const CHECKSUM: &str = "berth.dev/checksum";
/// Flyte's sync names no field manager, so its writes carry the name of the program that it ran in.
const FLYTE: [&str; 2] = ["flyteadmin", "flyte"];

/// The metadata of an object in a target.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LiveMeta {
    namespace: String,
    name: String,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    pub(crate) deletion_timestamp: Option<String>,
    annotations: Labels,
    managed_fields: Vec<Value>,
}

fn is_ours(entry: &Value) -> bool {
    entry["manager"] == MANAGER && entry["operation"] == "Apply"
}

fn is_flytes(entry: &Value) -> bool {
    FLYTE.iter().any(|name| entry["manager"] == *name)
        && entry["operation"] == "Update"
        && entry["subresource"].is_null()
}

impl LiveMeta {
    pub(crate) fn of(object: &Value) -> Self {
        Self::deserialize(&object["metadata"]).unwrap_or_default()
    }

    pub(crate) fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub(crate) fn project(&self) -> Option<&str> {
        self.annotations.get(PROJECT).map(String::as_str)
    }

    /// The label alone does not tell, since controllers copy labels to what they make.
    pub(crate) fn is_ours(&self) -> bool {
        self.managed_fields.iter().any(is_ours)
    }

    /// Covers the rendered object, and which fields are ours. Whoever edits or removes one of those takes it from us,
    /// so the sum shows drift as well as a new template, whatever the server has defaulted or respelled.
    pub(crate) fn checksum(&self, body: &Value) -> String {
        let fields = self.managed_fields.iter().find(|entry| is_ours(entry)).map(|entry| &entry["fieldsV1"]);
        let digest = Sha256::digest(json!([body, fields]).to_string());
        format!("1:{:032x}", digest.iter().take(16).fold(0, |sum, &byte| sum << 8 | u128::from(byte)))
    }

    pub(crate) fn is_current(&self, body: &Value) -> bool {
        self.annotations.get(CHECKSUM) == Some(&self.checksum(body)) && !self.managed_fields.iter().any(is_flytes)
    }

    /// The patch that makes Flyte's fields ours, so that an apply removes those that the template has dropped.
    pub(crate) fn adoption(&self) -> Option<Value> {
        let version = &self.managed_fields.iter().find(|entry| is_flytes(entry))?["apiVersion"];
        let (taken, mut entries): (Vec<_>, Vec<_>) =
            self.managed_fields.iter().cloned().partition(|entry| is_ours(entry) || is_flytes(entry));
        let fields = taken.iter().map(|entry| entry["fieldsV1"].clone()).reduce(union);
        entries.push(json!({
            "manager": MANAGER, "operation": "Apply", "apiVersion": version, "fieldsType": "FieldsV1", "fieldsV1": fields,
        }));
        Some(json!({"metadata": {"resourceVersion": self.resource_version, "managedFields": entries}}))
    }

    /// The fields that Flyte alone holds, which an adoption removes or returns to their defaults.
    pub(crate) fn left_by_flyte(&self) -> Vec<String> {
        let (mut flytes, mut others) = (BTreeSet::new(), BTreeSet::new());
        for entry in &self.managed_fields {
            paths(&entry["fieldsV1"], "", if is_flytes(entry) { &mut flytes } else { &mut others });
        }
        flytes.difference(&others).cloned().collect()
    }
}

/// In a set of fields, `{}` is a member with no members below it, and `.` marks one that has some.
fn union(a: Value, b: Value) -> Value {
    let (Value::Object(mut a), Value::Object(b)) = (a, b) else { return json!({}) };
    if a.is_empty() != b.is_empty() {
        a.insert(".".into(), json!({}));
    }
    for (name, below) in b {
        let joined = a.remove(&name).map_or_else(|| below.clone(), |ours| union(ours, below.clone()));
        a.insert(name, joined);
    }
    a.into()
}

fn paths(fields: &Value, path: &str, found: &mut BTreeSet<String>) {
    let Some(below) = fields.as_object().filter(|below| !below.is_empty()) else {
        found.insert(path.trim_start_matches('.').to_owned());
        return;
    };
    for (name, fields) in below {
        match name.split_once(':') {
            Some(("f", field)) => paths(fields, &format!("{path}.{field}"), found),
            Some((_, item)) => paths(fields, &format!("{path}[{item}]"), found),
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn live(entries: &[(&str, &str, Value)]) -> LiveMeta {
        let entry = |(manager, operation, spec): &(_, _, _)| json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": {"f:spec": spec}});
        LiveMeta { managed_fields: entries.iter().map(entry).collect(), ..LiveMeta::default() }
    }

    #[test]
    fn the_checksum_changes_with_the_body_and_with_our_fields_alone() {
        let ours = (MANAGER, "Apply", json!({"f:a": {}, "f:b": {}}));
        let stored = live(std::slice::from_ref(&ours)).checksum(&json!({"a": 1}));
        assert_eq!(
            stored, "1:d93feebc27e165c5ebde69c0126347df",
            "another sum would rewrite every object after an upgrade"
        );
        assert_eq!(live(&[ours.clone(), ("other", "Update", json!({"f:c": {}}))]).checksum(&json!({"a": 1})), stored);
        assert_ne!(live(&[ours]).checksum(&json!({"a": 2})), stored);
        assert_ne!(live(&[(MANAGER, "Apply", json!({"f:a": {}}))]).checksum(&json!({"a": 1})), stored);
    }

    #[test]
    fn an_adoption_takes_flytes_fields_and_nobody_elses() {
        let other = ("kubectl", "Update", json!({"f:c": {}}));
        assert_eq!(live(std::slice::from_ref(&other)).adoption(), None);
        let flyte = ("flyteadmin", "Update", json!({"f:a": {}, "f:b": {}, "f:c": {}}));
        let object = live(&[flyte, other, (MANAGER, "Apply", json!({"f:a": {"f:x": {}}}))]);
        let entries = &object.adoption().unwrap()["metadata"]["managedFields"];
        assert_eq!([&entries[0]["manager"], &entries[1]["manager"]], ["kubectl", MANAGER]);
        assert_eq!(entries[1]["fieldsV1"]["f:spec"], json!({"f:a": {".": {}, "f:x": {}}, "f:b": {}, "f:c": {}}));
        assert_eq!(object.left_by_flyte(), ["spec.a", "spec.b"]);
    }
}
