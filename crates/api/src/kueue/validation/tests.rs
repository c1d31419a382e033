use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::Findings;

/// Sets each JSON pointer of `edits` in a copy of `base`; null removes the field.
fn edited<T: DeserializeOwned>(base: &Value, edits: &Value) -> T {
    let mut object = base.clone();
    for (pointer, value) in edits.as_object().unwrap() {
        let (parent, field) = pointer.rsplit_once('/').unwrap();
        let fields = object.pointer_mut(parent).unwrap().as_object_mut().unwrap();
        if value.is_null() {
            fields.remove(field)
        } else {
            fields.insert(field.to_owned(), value.clone())
        };
    }
    serde_json::from_value(object).unwrap()
}

/// `want` is part of the only error, or empty for none.
#[track_caller]
fn assert_refused(findings: &Findings, want: &str, case: &Value) {
    let errors = &findings.errors;
    assert_eq!(errors.len(), usize::from(!want.is_empty()), "{case}: {errors:?}");
    assert!(errors.iter().all(|error| error.contains(want)), "{case}: {errors:?}");
}

#[test]
fn cluster_queues() {
    let group = json!({"coveredResources": ["cpu"], "flavors": [
        {"name": "spot", "resources": [{"name": "cpu", "nominalQuota": 4, "lendingLimit": 2}]},
    ]});
    let base = json!({"metadata": {}, "spec": {"cohortName": "all", "resourceGroups": [group]}});
    let quota = |field| format!("/spec/resourceGroups/0/flavors/0/resources/0/{field}");
    let other_group = json!({"coveredResources": ["cpu"], "flavors": [
        {"name": "other", "resources": [{"name": "cpu", "nominalQuota": 4}]},
    ]});
    let cases = [
        (json!({}), ""),
        (json!({quota("borrowingLimit"): "-1"}), "resources[0].borrowingLimit: must not be negative"),
        (json!({quota("lendingLimit"): "4001m"}), "lendingLimit: must not exceed nominalQuota"),
        (json!({quota("name"): "memory"}), "must list the coveredResources in order: cpu"),
        (json!({"/spec/cohortName": null}), "lendingLimit: needs spec.cohortName"),
        (json!({"/spec/resourceGroups": [group, other_group]}), "[1].coveredResources[0]: \"cpu\" is covered twice"),
        (json!({"/spec/fairSharing": {"weight": "1n"}}), "spec.fairSharing.weight"),
        (json!({"/spec/fairSharing": {"weight": 0}}), ""),
        (json!({"/spec/flavorFungibility": {"preference": "PreemptionOverBorrowing"}}), "preference: needs"),
        (json!({"/spec/preemption": {"borrowWithinCohort": {"policy": "LowerPriority"}}}), "borrowWithinCohort: needs"),
        (json!({"/spec/namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}), "In needs values"),
        (
            json!({"/spec/admissionChecksStrategy": {"admissionChecks": [{"name": "c", "onFlavors": ["x"]}]}}),
            "onFlavors",
        ),
        (json!({"/metadata/annotations": {"berth.dev/maximum-wait": "soon"}}), "\"soon\" is not a duration"),
    ];
    for (edits, want) in cases {
        assert_refused(&cluster_queue(&edited(&base, &edits), None), want, &edits);
    }
}

#[test]
fn flavors() {
    let taint = json!({"key": "gpu", "effect": "NoSchedule"});
    let cases = [
        (json!({"nodeLabels": {"example.com/gpu": "a100"}, "nodeTaints": [taint]}), ""),
        (json!({"nodeLabels": {"a b": "c"}}), "spec.nodeLabels[a b]"),
        (json!({"nodeTaints": [taint, taint]}), "spec.nodeTaints[1]: repeats"),
        (json!({"nodeTaints": [{"key": "gpu", "effect": "Never"}]}), "spec.nodeTaints[0].effect"),
        (json!({"tolerations": [{"operator": "Exists"}]}), ""),
        (json!({"tolerations": [{"value": "x"}]}), "an empty key needs operator Exists"),
        (json!({"tolerations": [{"key": "a", "operator": "Exists", "value": "x"}]}), "takes no value"),
        (json!({"tolerations": [{"key": "a", "tolerationSeconds": 1}]}), "needs effect NoExecute"),
        (json!({"topologyName": "racks"}), "needs at least one of spec.nodeLabels"),
    ];
    for (spec, want) in cases {
        assert_refused(&resource_flavor(&edited(&json!({}), &json!({"/spec": spec}))), want, &spec);
    }
    let cases = [
        (json!({"annotations": {"berth.dev/capacity": "Fixed"}}), "", 0),
        (json!({"annotations": {"berth.dev/capacity": "fixed"}}), "\"fixed\" is not Fixed or Autoscaled", 0),
        (json!({"annotations": {"berth.dev/capacty": "Fixed"}}), "", 1),
        (json!({"labels": {"berth.dev/capacity": "Fixed"}}), "", 1),
    ];
    for (metadata, want, warnings) in cases {
        let findings = resource_flavor(&edited(&json!({}), &json!({"/metadata": metadata})));
        assert_refused(&findings, want, &metadata);
        assert_eq!(findings.warnings.len(), warnings, "{metadata}");
    }
}

#[test]
fn topologies() {
    let of = |levels: &str| {
        let levels: Vec<_> = levels.split(' ').map(|level| json!({"nodeLabel": level})).collect();
        edited(&json!({}), &json!({"/spec": {"levels": levels}}))
    };
    let cases = [
        ("a.b/block rack kubernetes.io/hostname", None, ""),
        ("rack rack", None, "levels[1].nodeLabel: repeats"),
        ("kubernetes.io/hostname rack", None, "can only be the last level"),
        ("rack/", None, "levels[0].nodeLabel: \"rack/\" must be"),
        ("block rack", Some("rack"), "spec.levels: cannot change"),
        ("rack", Some("rack"), ""),
    ];
    for (levels, old, want) in cases {
        assert_refused(&topology(&of(levels), old.map(of).as_ref()), want, &json!(levels));
    }
}

#[test]
fn groups_and_slices_must_suit_their_pod_sets() {
    let grouped = |mode: &str| json!({mode: "rack", "podSetGroupName": "g"});
    let sliced = json!({"podSetSliceRequiredTopology": "rack", "podSetSliceSize": 4});
    let cases = [
        (vec![(1, grouped("required")), (4, grouped("required")), (6, sliced.clone())], ""),
        (vec![(1, grouped("required"))], "needs two pod sets, and has 1"),
        (vec![(2, grouped("required")), (4, grouped("required"))], "needs a pod set of one pod, and has 2 and 4"),
        (vec![(1, grouped("required")), (4, grouped("preferred"))], "needs the same"),
        (vec![(3, sliced)], "its slice size, 4, is above its 3 pods"),
    ];
    for (pod_sets, want) in cases {
        let pod_set = |(count, request): (i32, Value)| {
            (String::new(), edited(&json!({"template": {}}), &json!({"/count": count, "/topologyRequest": request})))
        };
        let mut findings = Findings::default();
        new_pod_sets(&pod_sets.into_iter().map(pod_set).collect::<Vec<_>>(), &mut findings);
        let errors = findings.errors;
        assert!(
            errors.is_empty() == want.is_empty() && errors.iter().all(|it| it.contains(want)),
            "{want}: {errors:?}"
        );
    }
}

fn admitted_workload() -> Value {
    let condition = |r#type| json!({"type": r#type, "status": "True", "reason": "R", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    json!({
        "spec": {
            "queueName": "team",
            "priority": 1,
            "priorityClassRef": {"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": "low"},
            "podSets": [{"count": 4, "template": {"spec": {"containers": [{"resources": {"requests": {"cpu": 1}}}]}}}],
        },
        "status": {
            "conditions": [condition("QuotaReserved"), condition("Admitted")],
            "admission": {"clusterQueue": "a", "podSetAssignments": [{"count": 4, "resourceUsage": {"cpu": 4}}]},
            "reclaimablePods": [{"name": "main", "count": 1}],
        },
    })
}

const PLACEMENT: &str = "/status/admission/podSetAssignments/0/topologyAssignment";
const REQUESTS: &str = "/spec/podSets/0/template/spec/containers/0/resources/requests";

#[test]
fn new_workloads() {
    let cases = [
        (json!({}), ""),
        (json!({REQUESTS: null}), ""),
        (json!({REQUESTS: {"cpu": "-1"}}), "containers[0].resources.requests[cpu]: must not be negative"),
        (json!({REQUESTS: {"pods": 1}}), "requests[pods]: is reserved"),
        (json!({REQUESTS: {"cpu": "lots"}}), "template.spec.containers[0].resources.requests.cpu: \"lots\" is not"),
        (json!({"/spec/podSets/0/minCount": 5}), "minCount: must not exceed count"),
        (json!({"/spec/priority": null}), "spec.priority: must be set"),
        (json!({"/spec/priorityClassRef/group": "scheduling.k8s.io"}), "priorityClassRef.group"),
        (json!({"/status/admission": null}), "status.admission: must be set"),
        (json!({"/status/admission/podSetAssignments/0/name": "other"}), "one entry for each pod set"),
        (json!({"/status/admission/podSetAssignments/0/count": 3}), "multiple of the count"),
        (json!({"/status/reclaimablePods/0/count": 5}), "exceeds the pod set's count"),
        (json!({"/spec/podSets/0/topologyRequest": {"podSetSliceSize": 2}}), "topologyRequest: a slice needs both"),
        (json!({PLACEMENT: {"levels": ["rack"], "slices": [{"domainCount": 1}]}}), "topologyAssignment: must give"),
    ];
    for (edits, want) in cases {
        assert_refused(&workload(&edited(&admitted_workload(), &edits), None), want, &edits);
    }
}

#[test]
fn changes_to_a_workload_that_holds_quota() {
    let old = edited(&admitted_workload(), &json!({}));
    let slice = json!({"domainCount": 1, "valuesPerLevel": [{"universal": "r1"}], "podCounts": {"universal": 4}});
    let cases = [
        (json!({PLACEMENT: {"levels": ["rack"], "slices": [slice]}}), ""),
        (json!({"/spec/priority": 9, "/spec/priorityClassRef/name": "high", "/spec/active": false}), ""),
        (json!({"/spec/podSets/0/count": 2}), ""),
        (json!({"/status/reclaimablePods/0/count": 2}), ""),
        (json!({"/status": {}}), ""),
        (json!({REQUESTS: {"cpu": 2}}), "spec.podSets: cannot change"),
        (json!({"/spec/queueName": "other"}), "spec.queueName: cannot change"),
        (json!({"/metadata": {"annotations": {"kueue.x-k8s.io/workload-slice-name": "a"}}}), "name]: cannot change"),
        (json!({"/metadata": {"labels": {"berth.dev/opportunistic": "j"}}}), "opportunistic]: cannot change"),
        (json!({"/spec/priorityClassRef": null}), "spec.priorityClassRef: cannot change"),
        (json!({"/spec/maximumExecutionTimeSeconds": 5}), "cannot change while admitted"),
        (json!({"/status/admission/clusterQueue": "b"}), "status.admission: cannot change"),
        (json!({"/status/reclaimablePods": null}), "cannot fall"),
    ];
    for (edits, want) in cases {
        assert_refused(&workload(&edited(&admitted_workload(), &edits), Some(&old)), want, &edits);
    }
}

#[test]
fn what_has_no_effect_draws_a_warning() {
    let annotated = |key: &str| json!({"/spec/podSets/0/template/metadata": {"annotations": {key: "rack"}}});
    let cases = [
        (json!({"/spec/podSets/0/topologyRequest": {"podIndexLabel": "index"}}), None),
        (json!({"/spec/podSets/0/topologyRequest": {"preferred": "rack"}}), None),
        (annotated("kueue.x-k8s.io/podset-required-topology"), Some("differs from the annotations")),
        (annotated("kueue.x-k8s.io/podset-require-topology"), Some("podset-required-topology")),
        (json!({"/spec/podSets/0/template/spec/resourceClaims": [{}]}), Some("names no ResourceClaimTemplate")),
        (json!({"/metadata": {"annotations": {"kueue.x-k8s.io/priority-boost": "1"}}}), Some("spec.priority alone")),
    ];
    for (edits, want) in cases {
        let Findings { errors, warnings } = workload(&edited(&admitted_workload(), &edits), None);
        assert_eq!((errors.len(), warnings.len()), (0, usize::from(want.is_some())), "{edits}");
        assert!(want.is_none_or(|want| warnings[0].contains(want)), "{edits}: {warnings:?}");
    }
}
