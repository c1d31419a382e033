use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;

fn at(hour: i64) -> Timestamp {
    Timestamp::from_second(hour * 3600).unwrap()
}

fn reservation(start: i64, end: i64, queues: &[&str]) -> Reservation {
    let spec = json!({"start": at(start), "end": at(end), "nodeSelector": {"rack": "r3"}, "clusterQueues": queues});
    serde_json::from_value(json!({"spec": spec})).unwrap()
}

fn policy(name: &str, created: i64, spec: &Value) -> QueuePolicy {
    serde_json::from_value(json!({"metadata": {"name": name, "creationTimestamp": at(created)}, "spec": spec})).unwrap()
}

#[test]
fn a_period_is_one_of_the_calendar_in_utc() {
    let cases = [
        (Period::Day, "2028-02-29", "2028-03-01"),
        (Period::Week, "2028-02-28", "2028-03-06"),
        (Period::Month, "2028-02-01", "2028-03-01"),
        (Period::Quarter, "2028-01-01", "2028-04-01"),
        (Period::Year, "2028-01-01", "2029-01-01"),
    ];
    let midnight = |day: &str| format!("{day}T00:00:00Z").parse::<Timestamp>().unwrap();
    for (period, start, end) in cases {
        let want = (midnight(start), midnight(end));
        assert_eq!(period.around("2028-02-29T23:59:59Z".parse().unwrap()), want, "{period:?}");
        assert_eq!((period.around(want.0), period.around(want.1).0), (want, want.1), "{period:?}");
    }
}

#[test]
fn the_older_policy_holds_for_a_queue_that_two_name() {
    let policies = [
        policy("a", 2, &json!({"clusterQueues": ["x", "y", "z"]})),
        policy("c", 1, &json!({"clusterQueues": ["x", "y"]})),
        policy("b", 1, &json!({"clusterQueues": ["x"]})),
    ];
    let names: Vec<_> = in_force(&policies).into_iter().map(|(queue, it)| (queue, it.metadata.name.as_str())).collect();
    assert_eq!(names, [("x", "b"), ("y", "c"), ("z", "a")]);
}

#[test]
fn a_reservation_excludes_other_queues_work_that_would_run_in_its_time() {
    let cases = [("b", 1, 8, false), ("b", 1, 9, true), ("b", 8, 8, true), ("b", 12, 20, false), ("a", 9, 10, false)];
    for (queue, now, until, want) in cases {
        let excludes = reservation(8, 12, &["a"]).spec.excludes(queue, at(now), at(until));
        assert_eq!(excludes, want, "{queue} from {now} to {until}");
    }
}

#[test]
fn reservations_conflict_if_they_overlap_and_are_for_different_queues() {
    let booking = reservation(8, 12, &["a", "b"]).spec;
    let cases: [(_, _, &[&str], _); 4] =
        [(11, 13, &[], true), (11, 13, &["a"], true), (11, 13, &["b", "a"], false), (12, 13, &[], false)];
    for (start, end, queues, want) in cases {
        let other = reservation(start, end, queues).spec;
        assert_eq!([booking.conflicts_with(&other), other.conflicts_with(&booking)], [want; 2], "{other:?}");
    }
}

#[test]
fn a_refusal_names_the_field_and_the_cause() {
    let cases = [
        ("clusterQueues", json!([]), "spec.clusterQueues: must name at least one ClusterQueue"),
        ("clusterQueues", json!(["a", "a"]), "spec.clusterQueues[1]: \"a\" is listed twice"),
        ("perUser", json!({"runningJobs": -1}), "spec.perUser.runningJobs: must not be negative"),
        ("perUser", json!({"resources": {"cpu": "-1"}}), "spec.perUser.resources[cpu]: must not be negative"),
        ("runTime", json!({"maximum": "0"}), "spec.runTime.maximum: must be at least 1s; leave it out for no limit"),
        ("runTime", json!({"default": "90m", "maximum": "1h"}), "spec.runTime.default: 1h30m is above the maximum, 1h"),
        (
            "budget",
            json!({"period": "Day", "resourceHours": {}}),
            "spec.budget.resourceHours: must name at least one resource",
        ),
    ];
    for (field, value, want) in cases {
        let mut spec = json!({"clusterQueues": ["a"]});
        spec[field] = value;
        assert_eq!(validation::queue_policy(&policy("p", 0, &spec)).errors, [want]);
    }
    let want = "spec.end: 1970-01-01T01:00:00Z is not after the start, 1970-01-01T02:00:00Z";
    assert_eq!(validation::reservation(&reservation(2, 1, &[])).errors, [want]);
}
