//! Workloads whose flavors cannot be chosen one pod set at a time.

use serde_json::{Value, json};

use super::site::{Site, key, pod_set};
use crate::Policy;

/// A pod set for each amount of CPU.
fn gang(cpus: &[u32]) -> Value {
    let pod_sets = cpus.iter().enumerate().map(|(i, cpu)| pod_set(&format!("set-{i}"), 1, &json!({"cpu": cpu})));
    json!({"priority": 5, "podSets": pod_sets.collect::<Value>()})
}

fn preempting() -> Value {
    json!({"preemption": {"withinClusterQueue": "LowerPriority"}})
}

#[test]
fn a_combination_that_fits_is_admitted_and_evicts_no_one() {
    let cases: [(&str, &str, &[u32], &str); 5] = [
        ("big:2 small:1", "", &[1, 2], "a1@small@big"),
        ("big:2 small:1", "", &[2, 1], "a1@big@small"),
        ("big:3 small:1", "a0=1", &[1, 2], "a0@big a1@small@big"),
        ("x:3 y:2 z:1", "", &[1, 2, 3], "a1@z@y@x"),
        ("x:6 y:6", "", &[2, 2, 4, 4], "a1@x@y@x@y"),
    ];
    for (quota, running, cpus, want) in cases {
        let mut site = Site::new(Policy::default());
        site.queue("a", quota, &preempting()).submit(running).submit_spec("a1", &gang(cpus));
        assert_eq!(site.holders(), want, "{cpus:?} in {quota}");
    }
}

#[test]
fn the_largest_of_many_pod_sets_finds_its_only_flavor() {
    let mut site = Site::new(Policy::default());
    let cpus = [[1; 17].as_slice(), &[20]].concat();
    site.queue("a", "big:20 v:4 w:4 x:4 y:4 z:1", &json!({})).submit_spec("a1", &gang(&cpus));
    assert_eq!(site.reserved("a"), "20 4 4 4 4 1");
}

#[test]
fn a_pod_set_leaves_the_flavor_that_a_later_one_is_tied_to() {
    let (mut site, mut spec) = (Site::new(Policy::default()), gang(&[1, 1]));
    spec["podSets"][1]["template"]["spec"]["nodeSelector"] = json!({"arch": "arm"});
    site.flavor("x86", &json!({"nodeLabels": {"arch": "x86"}})).queue("a", "arm:1 x86:1", &json!({}));
    assert_eq!(site.submit_spec("a1", &spec).holders(), "a1@x86@arm");
}

#[test]
fn the_flavors_of_one_pod_set_agree_about_its_nodes() {
    let group = |resource: &str, flavors: &[&str]| {
        let flavor = |name| json!({"name": name, "resources": [{"name": resource, "nominalQuota": 1}]});
        json!({"coveredResources": [resource], "flavors": flavors.iter().map(flavor).collect::<Value>()})
    };
    let spec = json!({"podSets": [pod_set("main", 1, &json!({"cpu": 1, "gpu": 1}))]});
    let cases: [(&[&str], &[&str], &str); 3] = [
        (&["x86"], &["gpu-arm", "gpu-x86"], "a1@x86@gpu-x86"),
        (&["x86", "arm"], &["gpu-arm"], "a1@arm@gpu-arm"),
        (&["x86"], &["gpu-arm"], ""),
    ];
    for (cpus, gpus, want) in cases {
        let mut site = Site::new(Policy::default());
        for name in cpus.iter().chain(gpus) {
            site.flavor(name, &json!({"nodeLabels": {"arch": name.trim_start_matches("gpu-")}}));
        }
        site.queue("a", "", &json!({"resourceGroups": [group("cpu", cpus), group("gpu", gpus)]}));
        assert_eq!(site.submit_spec("a1", &spec).holders(), want, "{cpus:?} {gpus:?}");
        assert_eq!(site.submit_spec("a2", &spec).finish("a1").holders(), want.replace("a1", "a2"));
    }
}

#[test]
fn a_combination_that_needs_victims_gets_them() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "big:2 small:1", &preempting()).submit("a0=2 a2=1").submit_spec("a1", &gang(&[1, 2]));
    assert_eq!(site.release().holders(), "a1@small@big");
}

#[test]
fn a_combination_that_is_only_in_use_is_not_said_never_to_fit() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "big:2 small:1", &json!({})).submit("a0=2 a2=1").submit_spec("a1", &gang(&[1, 2]));
    let never_fits = |site: &Site, name| site.workloads[&key(name)].pending_reason().unwrap().never_fits();
    assert!(!never_fits(&site, "a1"), "{}", site.why("a1"));
    assert_eq!(site.finish("a0").finish("a2").holders(), "a1@small@big");
    assert!(never_fits(site.submit_spec("a3", &gang(&[2, 2])), "a3"));
}

#[test]
fn the_search_borrows_last_where_the_queue_says_so() {
    for (when_can_borrow, want) in [("MayStopSearch", "a1@lent@big"), ("TryNextFlavor", "a1@small@big")] {
        let mut site = Site::new(Policy::default());
        let spec = json!({"flavorFungibility": {"whenCanBorrow": when_can_borrow}});
        site.queue("b", "lent:1", &json!({})).queue("a", "big:2 lent:0 small:1", &spec);
        assert_eq!(site.submit_spec("a1", &gang(&[1, 2])).holders(), want);
    }
}

#[test]
fn a_search_with_too_many_combinations_ends() {
    let mut site = Site::new(Policy::default());
    let quota: Vec<_> = (0..17).map(|i| format!("f{i}:199")).collect();
    site.queue("a", &quota.join(" "), &preempting()).submit_spec("a1", &gang(&(100..118).collect::<Vec<_>>()));
    assert!(site.why("a1").contains("does not fit"), "{}", site.why("a1"));
}
