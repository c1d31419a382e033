//! Conversion between `v1beta1` and `v1beta2`. It works on JSON, so whatever the versions share passes untouched.

use serde_json::{Value, json};

use super::{PriorityClassRef, TopologyAssignment};
use crate::{DecodeError, Fields, Kind, RawJson, kinds};

pub const V1BETA1: &str = "kueue.x-k8s.io/v1beta1";
const V1BETA2: &str = "kueue.x-k8s.io/v1beta2";

/// The kinds that need the conversion webhook. The rest differ by their version alone.
pub const CONVERTED: [Kind; 5] =
    [kinds::CLUSTER_QUEUE, kinds::COHORT, kinds::LOCAL_QUEUE, kinds::MULTIKUEUE_CLUSTER, kinds::WORKLOAD];

/// In `v1beta1` these stand in a MultiKueueCluster's `spec` itself.
const CLUSTER_SOURCES: [&str; 2] = ["kubeConfig", "clusterProfileRef"];

/// (kind, section, name in `v1beta1`, name in `v1beta2`)
pub(super) const RENAMED: [(&str, &str, &str, &str); 3] = [
    ("ClusterQueue", "spec", "cohort", "cohortName"),
    ("LocalQueue", "status", "flavorUsage", "flavorsUsage"),
    ("Workload", "status", "accumulatedPastExexcutionTimeSeconds", "accumulatedPastExecutionTimeSeconds"),
];

/// (kind, section, name) of the fields that `v1beta1` lacks.
pub(super) const ADDED: [(&str, &str, &str); 3] = [
    ("ClusterQueue", "spec", "concurrentAdmissionPolicy"),
    ("Workload", "spec", "preemptionGates"),
    ("Workload", "status", "preemptionGates"),
];

pub(super) static PRIORITY_SOURCES: [(&str, Kind); 2] = [
    ("kueue.x-k8s.io/workloadpriorityclass", kinds::WORKLOAD_PRIORITY_CLASS),
    ("scheduling.k8s.io/priorityclass", kinds::PRIORITY_CLASS),
];

#[derive(Debug, thiserror::Error)]
pub enum ConversionError {
    #[error("cannot convert a {kind} from {from:?} to {to:?}")]
    UnknownVersion { kind: String, from: String, to: String },
    #[error(transparent)]
    Decode(#[from] DecodeError),
}

/// Rewrites an object in another version of its group.
pub fn convert(object: &mut Value, to: &str) -> Result<(), ConversionError> {
    if object["apiVersion"] != to {
        *object = json!(convert_fields(crate::decode(&object.to_string())?, to)?);
    }
    Ok(())
}

/// Like [`convert`], but parses only the fields that differ. The API server keeps a cache of each served version, so
/// it has every write converted, whether or not anyone reads the old one.
pub fn convert_fields(mut object: Fields, to: &str) -> Result<Fields, ConversionError> {
    let [kind, from] = ["kind", "apiVersion"].map(|name| object.read::<String>(name).unwrap_or_default());
    let step = match (from.as_str(), to) {
        (V1BETA1, V1BETA2) => up,
        (V1BETA2, V1BETA1) => down,
        (V1BETA1, V1BETA1) | (V1BETA2, V1BETA2) => return Ok(object),
        _ => return Err(ConversionError::UnknownVersion { kind, from, to: to.to_owned() }),
    };
    for section in ["spec", "status"] {
        object.edit(section, |fields| step(&kind, section, fields));
    }
    object.put("apiVersion", &to);
    Ok(object)
}

fn up(kind: &str, section: &str, fields: &mut Fields) {
    for (.., old, new) in RENAMED.iter().filter(|row| (row.0, row.1) == (kind, section)) {
        fields.rename(old, new);
    }
    match (kind, section) {
        ("ClusterQueue", "spec") => {
            let names: Vec<Value> = fields.take("admissionChecks").unwrap_or_default();
            let rules: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
            if !rules.is_empty() {
                fields.put("admissionChecksStrategy", &json!({"admissionChecks": rules}));
            }
            fields.edit("flavorFungibility", |policies: &mut Fields| {
                for (name, old) in [("whenCanBorrow", "Borrow"), ("whenCanPreempt", "Preempt")] {
                    if policies.read::<String>(name).is_some_and(|policy| policy == old) {
                        policies.put(name, &"MayStopSearch");
                    }
                }
            });
        }
        ("ClusterQueue", "status") => fields.remove("pendingWorkloadsStatus"),
        ("LocalQueue", "status") => fields.remove("flavors"),
        ("MultiKueueCluster", "spec") => {
            let sources = CLUSTER_SOURCES.map(|name| Some((name, fields.take::<Value>(name)?)));
            // Go clients write an empty `kubeConfig` beside a profile.
            let source = sources.into_iter().flatten().next_back();
            fields.put("clusterSource", &source.into_iter().collect::<Value>());
        }
        ("Workload", "spec") => {
            let [name, source] = ["priorityClassName", "priorityClassSource"].map(|name| fields.take::<String>(name));
            let class = PRIORITY_SOURCES.iter().find(|(known, _)| source.as_deref() == Some(known));
            if let Some(((_, class), name)) = class.zip(name) {
                fields.put("priorityClassRef", &PriorityClassRef::new(class, &name));
            }
        }
        ("Workload", "status") => each_topology(fields, |old| Some(old.read::<TopologyAssignment>().ok()?.encode())),
        _ => {}
    }
}

fn down(kind: &str, section: &str, fields: &mut Fields) {
    for (.., old, new) in RENAMED.iter().filter(|row| (row.0, row.1) == (kind, section)) {
        fields.rename(new, old);
    }
    for (.., name) in ADDED.iter().filter(|row| (row.0, row.1) == (kind, section)) {
        fields.remove(name);
    }
    match (kind, section) {
        ("MultiKueueCluster", "spec") => {
            let source: Value = fields.take("clusterSource").unwrap_or_default();
            for name in CLUSTER_SOURCES.into_iter().filter(|name| !source[name].is_null()) {
                fields.put(name, &source[name]);
            }
        }
        ("Workload", "spec") => {
            if let Some(class) = fields.take::<Value>("priorityClassRef") {
                let source = PRIORITY_SOURCES.iter().find(|(_, known)| class["kind"] == *known.name);
                fields.put("priorityClassName", &class["name"]);
                fields.put("priorityClassSource", &source.map_or("", |(source, _)| source));
            }
        }
        ("Workload", "status") => each_topology(fields, |new| Some((&json!(TopologyAssignment::decode(new)?)).into())),
        _ => {}
    }
}

/// One that is malformed stays as it is, for the webhook to refuse. An error here would fail every list of Workloads.
fn each_topology(status: &mut Fields, convert: fn(&RawJson) -> Option<RawJson>) {
    if !status.mentions("admission", "topologyAssignment") {
        return;
    }
    status.edit("admission", |admission: &mut Fields| {
        admission.edit("podSetAssignments", |pod_sets: &mut Vec<Fields>| {
            for pod_set in pod_sets {
                if let Some(converted) = pod_set.read("topologyAssignment").as_ref().and_then(convert) {
                    pod_set.put("topologyAssignment", &converted);
                }
            }
        });
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn converted(kind: &str, from: &str, to: &str, mut body: Value) -> Value {
        (body["kind"], body["apiVersion"]) = (kind.into(), from.into());
        convert(&mut body, to).unwrap();
        let fields = body.as_object_mut().unwrap();
        assert_eq!(fields.remove("apiVersion").unwrap(), to);
        fields.remove("kind");
        body
    }

    #[test]
    fn renamed_and_reshaped_fields_convert_both_ways() {
        let placed = |topology| json!({"admission": {"podSetAssignments": [{"topologyAssignment": topology}]}});
        let cases = [
            ("ClusterQueue", json!({"spec": {"cohort": "a", "x": 1}}), json!({"spec": {"cohortName": "a", "x": 1}})),
            ("LocalQueue", json!({"status": {"flavorUsage": [1]}}), json!({"status": {"flavorsUsage": [1]}})),
            ("Cohort", json!({}), json!({})),
            (
                "MultiKueueCluster",
                json!({"spec": {"kubeConfig": {"location": "a"}}}),
                json!({"spec": {"clusterSource": {"kubeConfig": {"location": "a"}}}}),
            ),
            (
                "Workload",
                json!({
                    "spec": {"priorityClassName": "high", "priorityClassSource": "scheduling.k8s.io/priorityclass"},
                    "status": {"accumulatedPastExexcutionTimeSeconds": 3},
                }),
                json!({
                    "spec": {"priorityClassRef": {"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": "high"}},
                    "status": {"accumulatedPastExecutionTimeSeconds": 3},
                }),
            ),
            (
                "Workload",
                json!({"status": placed(json!({"levels": ["rack"], "domains": [{"values": ["r1"], "count": 2}]}))}),
                json!({"status": placed(json!({"levels": ["rack"], "slices": [{
                    "domainCount": 1,
                    "valuesPerLevel": [{"universal": "r1"}],
                    "podCounts": {"universal": 2},
                }]}))}),
            ),
            (
                "Workload",
                json!({"status": placed(json!({"levels": 7}))}),
                json!({"status": placed(json!({"levels": 7}))}),
            ),
        ];
        for (kind, old, new) in cases {
            assert_eq!(converted(kind, V1BETA1, V1BETA2, old.clone()), new, "{kind} up");
            assert_eq!(converted(kind, V1BETA2, V1BETA1, new), old, "{kind} down");
        }
    }

    #[test]
    fn old_spellings_convert_upwards() {
        let old = json!({"spec": {
            "admissionChecks": ["budget"],
            "flavorFungibility": {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"},
        }});
        let new = json!({"spec": {
            "admissionChecksStrategy": {"admissionChecks": [{"name": "budget"}]},
            "flavorFungibility": {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "MayStopSearch"},
        }});
        assert_eq!(converted("ClusterQueue", V1BETA1, V1BETA2, old), new);
    }

    #[test]
    fn what_the_versions_share_keeps_its_text_however_deep_it_is() {
        let deep = format!("{}1.50{}", "[".repeat(200), "]".repeat(200));
        let workload =
            |version| format!(r#"{{"apiVersion":"{version}","kind":"Workload","spec":{{"podSets":{deep}}}}}"#);
        let converted = convert_fields(crate::decode(&workload(V1BETA2)).unwrap(), V1BETA1).unwrap();
        assert_eq!(serde_json::to_string(&converted).unwrap(), workload(V1BETA1));
    }

    #[test]
    fn an_unknown_version_is_an_error() {
        let mut object = json!({"apiVersion": V1BETA1, "kind": "Cohort"});
        assert!(convert(&mut object, "kueue.x-k8s.io/v9").unwrap_err().to_string().contains("v9"));
        assert!(convert(&mut json!(7), V1BETA2).is_err());
    }
}
