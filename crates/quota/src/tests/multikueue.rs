//! Queues whose work runs on other clusters.

use berth_api::kueue::AdmissionCheck;
use serde_json::{Value, json};

use super::{
    cluster::cluster,
    site::{Site, object},
};

/// One node of 8 CPUs, and a queue of 20 with these rules for the checks `workers`, `others` and `nodes`.
fn dispatching(rules: &Value) -> Site {
    let mut site = cluster("n1=8");
    for (name, controller) in [("workers", "multikueue"), ("others", "multikueue"), ("nodes", "provisioning-request")] {
        let mut check: AdmissionCheck =
            object(name, json!({"controllerName": format!("kueue.x-k8s.io/{controller}")}), &json!({}));
        check.status.conditions.set(&check.metadata, "Active", true, "Active", "", site.now);
        site.scheduler.set_check(name, Some(&check));
    }
    site.queue("a", "20", &json!({"admissionChecksStrategy": {"admissionChecks": rules}}));
    site
}

#[test]
fn the_nodes_here_do_not_matter_and_a_job_is_charged_whole() {
    assert_eq!(dispatching(&json!([{"name": "workers"}])).submit("a1=16 a2=1x8/2").holders(), "a1");
    assert_eq!(dispatching(&json!([])).submit("a1=16").holders(), "");
}

#[test]
fn a_queue_that_could_send_a_job_twice_or_not_at_all_is_inactive() {
    let cases = [
        (json!([{"name": "workers"}, {"name": "others"}]), "more than one MultiKueue check: workers, others"),
        (json!([{"name": "workers", "onFlavors": ["other"]}]), "check workers must be for all flavors"),
        (json!([{"name": "workers"}, {"name": "nodes"}]), "belong on the workers: nodes"),
    ];
    for (rules, want) in cases {
        let mut site = dispatching(&rules);
        assert!(site.submit("a1=1").why("a1").ends_with(want), "{}", site.why("a1"));
    }
}
