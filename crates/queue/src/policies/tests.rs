use std::sync::Arc;

use berth_api::kueue::{
    Workload,
    names::{annotation, label},
};
use berth_workload::ClassDenied;
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json};

use super::{
    faults::{Cluster, Fault},
    policy_limit,
    workloads::check_priority,
};

fn named<K: DeserializeOwned>(name: &str, spec: &Value) -> K {
    from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
}

fn window(selector: &Value, queues: &[&str]) -> Value {
    json!({"start": "2027-02-01T08:00:00Z", "end": "2027-02-01T12:00:00Z", "nodeSelector": selector, "clusterQueues": queues})
}

fn cluster() -> Cluster {
    let quota = json!({"resourceGroups": [{"coveredResources": ["nvidia.com/gpu"], "flavors": []}]});
    let node = |name: &str, rack: &str| (name.to_owned(), from_value(json!({"rack": rack, "name": name})).unwrap());
    Cluster {
        queues: ["vision", "speech"].map(|name| Arc::new(named(name, &quota))).into(),
        classes: vec!["urgent".into()],
        policies: vec![Arc::new(named("first", &json!({"clusterQueues": ["speech"]})))],
        reservations: vec![Arc::new(named("first", &window(&json!({"rack": "r1"}), &["vision"])))],
        nodes: vec![node("a", "r1"), node("b", "r2")],
        has_accounting: false,
    }
}

fn text(faults: &[Fault]) -> String {
    faults.iter().map(|fault| format!("{}: {}", fault.reason, fault.message)).collect::<Vec<_>>().join("; ")
}

#[test]
fn a_policys_fault_names_its_cause() {
    let cases = [
        ("priorityClasses", json!([{"name": "urgent"}]), ""),
        ("clusterQueues", json!(["speech"]), "Conflict: ClusterQueue speech is under QueuePolicy first already"),
        (
            "clusterQueues",
            json!(["visoin"]),
            "UnknownClusterQueue: there is no ClusterQueue \"visoin\"; did you mean vision?",
        ),
        (
            "priorityClasses",
            json!([{"name": "low"}]),
            "UnknownPriorityClass: there is no WorkloadPriorityClass or PriorityClass \"low\"",
        ),
        (
            "perUser",
            json!({"resources": {"gpu": 1}}),
            "UnknownResource: none of its queues has quota for \"gpu\"; did you mean nvidia.com/gpu?",
        ),
        (
            "budget",
            json!({"period": "Day", "resourceHours": {"nvidia.com/gpu": 1}}),
            "AccountingOff: nothing counts its use, since the controller `accounting` is off",
        ),
    ];
    for (field, value, want) in cases {
        let mut spec = json!({"clusterQueues": ["vision"]});
        spec[field] = value;
        assert_eq!(text(&cluster().policy_faults(&named("second", &spec))), want);
    }
    assert_eq!(cluster().policy_faults(&cluster().policies[0]), []);
}

#[test]
fn a_reservation_conflicts_only_on_a_node_that_both_select() {
    let conflict = "Conflict: Reservation first has node a from 2027-02-01T08:00:00Z to 2027-02-01T12:00:00Z, \
                    and not for the same queues";
    let cases = [
        ("second", window(&json!({"name": "a"}), &[]), conflict),
        ("second", window(&json!({"name": "a"}), &["vision"]), ""),
        ("first", window(&json!({"name": "a"}), &[]), ""),
        ("second", window(&json!({"name": "b"}), &[]), ""),
        ("second", window(&json!({"name": "c"}), &[]), "NoNodes: matches no node"),
    ];
    for (name, spec, want) in cases {
        assert_eq!(text(&cluster().reservation_faults(&named(name, &spec))), want, "{spec}");
    }
}

#[test]
fn work_with_no_limit_gets_the_default_or_else_the_maximum() {
    let (both, deadline) = (json!({"default": "1h", "maximum": "2h"}), annotation::ACTIVE_DEADLINE_SECONDS);
    let cases = [
        (&both, json!({}), Some("1h")),
        (&json!({"maximum": "2h"}), json!({}), Some("2h")),
        (&json!({}), json!({}), None),
        (&both, json!({"spec": {"maximumExecutionTimeSeconds": 5000}}), None),
        (&both, json!({"metadata": {"annotations": {deadline: "5000"}}}), Some("2h1m")),
        (&both, json!({"metadata": {"labels": {label::OPPORTUNISTIC: "job"}}}), None),
    ];
    for (run_time, workload, want) in cases {
        let given = policy_limit(&named("p", &json!({"runTime": run_time})), &from_value(workload.clone()).unwrap());
        assert_eq!(given.map(|given| given.limit.to_string()).as_deref(), want, "{run_time} {workload}");
    }
}

#[test]
fn a_number_does_not_get_around_a_restricted_class() {
    let classes = [("scavenger", -5), ("urgent", 100), ("open", 200)];
    let value = |name: &str| classes.iter().find(|(class, _)| *class == name).map(|(_, value)| *value);
    let denied =
        ["scavenger", "urgent"].map(|class| ClassDenied { policy: "p".into(), user: "u".into(), class: class.into() });
    let cases = [
        ("", 0, None),
        ("", 99, None),
        ("", 100, Some("spec.priority")),
        ("urgent", 1, Some("spec.priorityClassRef")),
        ("open", 200, None),
        ("open", 201, Some("spec.priority")),
        ("unknown", 100, Some("spec.priority")),
    ];
    for (class, priority, want) in cases {
        let class = json!({"group": "", "kind": "", "name": class});
        let workload: Workload = named("w", &json!({"priority": priority, "priorityClassRef": class}));
        let refusal = check_priority(&workload, &denied, &value);
        assert_eq!(refusal.as_ref().map(berth_api::Finding::field), want, "{class} {priority}");
    }
}
