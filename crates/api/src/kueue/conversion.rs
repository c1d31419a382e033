//! Conversion between `v1beta1` and `v1beta2`. It works on JSON, so whatever the versions share passes untouched.

use serde_json::{Value, json};

use super::{PriorityClassRef, topology};
use crate::{Kind, kinds};

pub const V1BETA1: &str = "kueue.x-k8s.io/v1beta1";
const V1BETA2: &str = "kueue.x-k8s.io/v1beta2";

/// The kinds that need the conversion webhook. The rest differ by their version alone.
pub const CONVERTED: [Kind; 4] = [kinds::CLUSTER_QUEUE, kinds::COHORT, kinds::LOCAL_QUEUE, kinds::WORKLOAD];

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

/// Rewrites an object in another version of its group.
pub fn convert(object: &mut Value, to: &str) -> Result<(), String> {
    let text = |field| object.get(field).and_then(Value::as_str).unwrap_or_default().to_owned();
    let (kind, from) = (text("kind"), text("apiVersion"));
    match (from.as_str(), to) {
        (V1BETA1, V1BETA2) => up(&kind, object),
        (V1BETA2, V1BETA1) => down(&kind, object),
        (V1BETA1, V1BETA1) | (V1BETA2, V1BETA2) => {}
        _ => return Err(format!("cannot convert a {kind} from {from:?} to {to:?}")),
    }
    object["apiVersion"] = to.into();
    Ok(())
}

fn up(kind: &str, object: &mut Value) {
    for (_, section, old, new) in RENAMED.iter().filter(|row| row.0 == kind) {
        rename(object, section, old, new);
    }
    match kind {
        "ClusterQueue" => {
            let names = take(object, "spec", "admissionChecks");
            let names = names.iter().filter_map(Value::as_array).flatten();
            let rules: Vec<_> = names.map(|name| json!({"name": name})).collect();
            if !rules.is_empty() {
                object["spec"]["admissionChecksStrategy"] = json!({"admissionChecks": rules});
            }
            for (field, old) in [("whenCanBorrow", "Borrow"), ("whenCanPreempt", "Preempt")] {
                let policy = object.pointer_mut(&format!("/spec/flavorFungibility/{field}"));
                if let Some(policy) = policy.filter(|policy| *policy == old) {
                    *policy = "MayStopSearch".into();
                }
            }
            take(object, "status", "pendingWorkloadsStatus");
        }
        "LocalQueue" => drop(take(object, "status", "flavors")),
        "Workload" => {
            let (name, source) =
                (take(object, "spec", "priorityClassName"), take(object, "spec", "priorityClassSource"));
            let class =
                PRIORITY_SOURCES.iter().find(|(known, _)| source.as_ref().is_some_and(|source| source == known));
            if let Some(((_, class), name)) = class.zip(name.as_ref().and_then(Value::as_str)) {
                object["spec"]["priorityClassRef"] = json!(PriorityClassRef::new(class, name));
            }
            each(object, "/status/admission/podSetAssignments", "topologyAssignment", topology::domains_to_slices);
        }
        _ => {}
    }
}

fn down(kind: &str, object: &mut Value) {
    for (_, section, old, new) in RENAMED.iter().filter(|row| row.0 == kind) {
        rename(object, section, new, old);
    }
    for (_, section, name) in ADDED.iter().filter(|row| row.0 == kind) {
        take(object, section, name);
    }
    if kind == "Workload" {
        if let Some(class) = take(object, "spec", "priorityClassRef") {
            let source = PRIORITY_SOURCES.iter().find(|(_, known)| class["kind"] == *known.name);
            object["spec"]["priorityClassName"] = class["name"].clone();
            object["spec"]["priorityClassSource"] = source.map_or("", |(source, _)| source).into();
        }
        each(object, "/status/admission/podSetAssignments", "topologyAssignment", topology::slices_to_domains);
    }
}

fn take(object: &mut Value, section: &str, name: &str) -> Option<Value> {
    object.get_mut(section)?.as_object_mut()?.remove(name)
}

fn rename(object: &mut Value, section: &str, from: &str, to: &str) {
    if let Some(value) = take(object, section, from) {
        object[section][to] = value;
    }
}

/// Changes one field of every item of a list.
fn each(object: &mut Value, list: &str, field: &str, change: fn(&mut Value)) {
    let items = object.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
    items.filter_map(|item| item.get_mut(field)).for_each(change);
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
                    "valuesPerLevel": [{"individual": {"roots": ["r1"]}}],
                    "podCounts": {"individual": [2]},
                }]}))}),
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
    fn a_packed_topology_unfolds() {
        let mut assignment = json!({"levels": ["block", "host"], "slices": [{
            "domainCount": 2,
            "valuesPerLevel": [{"universal": "b"}, {"individual": {"prefix": "n-", "roots": ["1", "2"], "suffix": "x"}}],
            "podCounts": {"universal": 4},
        }]});
        topology::slices_to_domains(&mut assignment);
        let want = json!([{"values": ["b", "n-1x"], "count": 4}, {"values": ["b", "n-2x"], "count": 4}]);
        assert_eq!(assignment["domains"], want);
    }

    #[test]
    fn an_unknown_version_is_an_error() {
        let mut object = json!({"apiVersion": V1BETA1, "kind": "Cohort"});
        assert!(convert(&mut object, "kueue.x-k8s.io/v9").unwrap_err().contains("v9"));
        assert!(convert(&mut json!(7), V1BETA2).is_err());
    }
}
