//! Queues whose nodes are provisioned once the quota is reserved.

use berth_api::kueue::{AdmissionCheck, CheckState, PodSetUpdate, names::label};
use serde_json::json;

use super::{
    cluster::{asking, cluster, racks},
    site::{Site, key, object},
};

fn provision(site: &mut Site, on_flavors: &[&str]) {
    let mut check: AdmissionCheck =
        object("nodes", json!({"controllerName": "kueue.x-k8s.io/provisioning-request"}), &json!({}));
    check.status.conditions.set(&check.metadata, "Active", true, "Active", "", site.now);
    site.scheduler.set_check("nodes", Some(&check));
    let rule = json!({"name": "nodes", "onFlavors": on_flavors});
    site.queue("a", "1000", &json!({"admissionChecksStrategy": {"admissionChecks": [rule]}}));
}

/// It may then use only the nodes of the second block.
fn pass(site: &mut Site) {
    site.change("a1", |workload, _| {
        let node_selector = [("block".to_owned(), "true".to_owned())].into();
        let check = &mut workload.status.admission_checks[0];
        check.state = CheckState::Ready;
        check.pod_set_updates = vec![PodSetUpdate { name: "main".into(), node_selector, ..PodSetUpdate::default() }];
    });
}

#[test]
fn quota_alone_decides_on_a_flavor_with_a_provisioning_check() {
    for (on_flavors, want) in [(&[][..], "a1"), (&["default"], "a1"), (&["other"], "")] {
        let mut site = cluster("n1=8");
        provision(&mut site, on_flavors);
        assert_eq!(site.submit("a1=8x2").holders(), want, "{on_flavors:?}");
    }
}

#[test]
fn with_a_topology_it_is_placed_once_its_checks_have_passed_and_its_nodes_are_there() {
    for (levels, want) in [(&["block", "rack", label::HOSTNAME][..], &["x1", "x2"][..]), (&["block", "rack"], &["x"])] {
        let mut site = racks("a1=8 a2=8");
        provision(site.topology("all", levels), &[]);
        let is_delayed = |site: &Site| site.workloads[&key("a1")].is_placement_delayed();
        site.submit_spec("a1", &json!({"podSets": [asking("main", 8, 2, &json!({"required": "rack"}))]}));
        assert!(is_delayed(&site) && site.holders() == "a1");
        pass(&mut site);
        assert!(is_delayed(site.nodes("x1=8 y1=8").sleep(600)) && site.holders() == "a1");
        assert!(!is_delayed(site.nodes("x2=8").settle()));
        let placement = site.workloads[&key("a1")].reservation().unwrap().pod_set_assignments[0].placement().unwrap();
        assert_eq!(placement.domains.iter().map(|it| it.values.last().unwrap()).collect::<Vec<_>>(), want);
    }
}
