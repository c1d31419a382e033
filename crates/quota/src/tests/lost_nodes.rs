//! Workloads whose nodes fail, turn sick or are no longer needed.

use berth_api::{
    kueue::{Named, ReclaimablePods, names::reason},
    pod::names::IS_GROUP_WORKLOAD,
};
use serde_json::{Value, from_value, json};

use super::{
    cluster::{asking, cluster, racks},
    site::{Site, key, pod_set},
};
use crate::{Decision, PodState, Sickness};

/// A gang with one pod of 8 CPUs on each of these nodes, which runs.
fn gang(site: &mut Site, nodes: &str, request: &Value) {
    let count = nodes.split(' ').count().try_into().unwrap();
    site.submit_spec("a1", &json!({"podSets": [asking("main", 8, count, request)]}));
    assert_eq!(site.nodes_of("a1"), nodes);
    for node in nodes.split(' ') {
        site.run_pod(node, node, 8, Some("a1"));
    }
}

fn delete(site: &mut Site, nodes: &str) {
    nodes.split(' ').for_each(|node| site.set_node(node, None));
    site.settle();
}

#[test]
fn several_lost_nodes_are_replaced_in_one_write_within_the_required_rack() {
    let mut site = racks("a1=8 a2=8 a3=8 a4=8 a5=8 b1=8 b2=8");
    gang(&mut site, "a1 a2 a3", &json!({"required": "rack"}));
    let writes = site.writes;
    delete(&mut site, "a1 a3");
    assert_eq!((site.nodes_of("a1").as_str(), site.writes - writes), ("a2 a4 a5", 1));

    delete(&mut site, "a4");
    assert_eq!(site.sleep(5).evictions.len(), 0);
    let eviction = site.sleep(6).workloads[&key("a1")].eviction().unwrap();
    assert_eq!((eviction.reason.as_str(), eviction.message.as_str()), (reason::NODE_FAILURES, "a4"));
}

#[test]
fn a_cordoned_node_is_left_only_once_its_pod_has_gone_and_a_sick_one_at_once() {
    let mut site = cluster("n1=8 n2=8 n3=8 n4=8");
    gang(&mut site, "n1 n2", &json!(null));
    assert_eq!(site.cordon("n1").nodes_of("a1"), "n1 n2");
    assert_eq!(site.end_pod("n1", Some(PodState::Terminating)).nodes_of("a1"), "n2 n3");
    site.change_nodes("n2", |node| node.sick = [("cpu".to_owned(), Sickness::NoExecute)].into());
    assert_eq!(site.nodes_of("a1"), "n3 n4");
}

#[test]
fn a_node_on_which_its_pod_did_not_start_is_replaced() {
    let mut site = cluster("n1=8 n2=8");
    site.submit("a1=8").change("a1", |workload, _| workload.status.unhealthy_nodes = vec![Named { name: "n1".into() }]);
    assert_eq!(site.nodes_of("a1"), "n2");
}

#[test]
fn a_replacement_goes_before_waiting_work_and_displaces_opportunists() {
    let mut site = cluster("n1=8 n2=8 n3=8");
    gang(&mut site, "n1 n2", &json!(null));
    site.submit("a2=4~x a3=4~x");
    delete(&mut site, "n1");
    assert_eq!(site.submit("a4=1").restart().settle().holders(), "a1 a2!InClusterQueue a3!InClusterQueue");
    assert_eq!(site.sleep(60).release().holders(), "a1");
    assert_eq!(site.nodes_of("a1"), "n2 n3");
}

#[test]
fn a_preemptor_does_not_take_the_places_of_a_reassignment_that_is_being_written() {
    let mut site = cluster("n1=8 n2=8");
    site.start("a1=2^9@n1 a2=4@n2").set_node("n1", None);
    site.decide();
    site.queue_up("a3=4^5").decide();
    assert_eq!(site.settle().holders(), "a1 a2!InClusterQueue");
}

#[test]
fn a_broken_slice_is_made_whole_in_its_own_domain() {
    let mut site = racks("a1=8 a2=8 b1=8 b2=8");
    gang(&mut site, "a1 a2 b1 b2", &json!({"podSetSliceRequiredTopology": "rack", "podSetSliceSize": 2}));
    site.nodes("a3=8 b3=9 c1=8");
    delete(&mut site, "b1");
    assert_eq!(site.nodes_of("a1"), "a1 a2 b2 b3");
}

#[test]
fn a_leader_that_loses_its_node_stays_with_its_workers() {
    let request = json!({"required": "rack", "podSetGroupName": "g"});
    let mut site = racks("a1=1 b1=1 b2=8 b3=2");
    site.submit_spec("a1", &json!({"podSets": [asking("leader", 1, 1, &request), asking("main", 8, 1, &request)]}));
    delete(&mut site, "b1");
    assert_eq!(site.nodes_of("a1"), "b3; b2");
}

#[test]
fn pods_that_are_done_free_their_nodes_and_do_not_count_as_lost() {
    let mut site = cluster("n1=8 n2=8 n3=8");
    gang(&mut site, "n1 n2 n3", &json!(null));
    site.cordon("n1").end_pod("n1", Some(PodState::Succeeded)).end_pod("n2", Some(PodState::Succeeded));
    assert_eq!(site.submit("a2=8").sleep(60).holders(), "a1");
    site.change("a1", |workload, _| {
        workload.status.reclaimable_pods = vec![ReclaimablePods { name: "main".into(), count: 2 }]
    });
    assert_eq!([site.nodes_of("a1"), site.nodes_of("a2")], ["n3", "n2"]);
}

#[test]
fn a_pod_that_runs_on_another_node_takes_its_place_there() {
    let mut site = cluster("n1=8 n2=8 n3=8");
    site.submit("a1=8x2").run_pod("p", "n3", 8, Some("a1")).submit("a2=8");
    assert_eq!([site.nodes_of("a1"), site.nodes_of("a2")], ["n1 n3", "n2"]);
}

#[test]
fn a_lone_pod_that_has_started_keeps_its_assignment() {
    let mut site = cluster("n1=8 n2=8");
    gang(&mut site, "n1", &json!(null));
    let owner = json!([{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "p"}]);
    site.change("a1", |workload, _| workload.metadata.owner_references = from_value(owner).unwrap());
    delete(&mut site, "n1");
    assert_eq!((site.sleep(60).nodes_of("a1").as_str(), site.holders().as_str()), ("n1", "a1"));
}

#[test]
fn a_node_is_known_by_its_hostname_label() {
    let mut site = cluster("n1=8");
    site.change_nodes("n1", |node| drop(node.labels.insert("kubernetes.io/hostname".into(), "host".into())));
    assert_eq!(site.submit("a1=8 a2=8").restart().settle().sleep(60).holders(), "a1");
    assert_eq!(site.nodes_of("a1"), "host");
}

#[test]
fn two_replacements_that_wait_for_one_opportunist_survive_news_of_either() {
    let mut site = cluster("n1=8 n2=8");
    site.start("a1=4@n1 a2=4@n1 a3=8~x@n2").set_node("n1", None);
    site.decide();
    site.change("a1", |_, _| {}).release();
    assert_eq!([site.nodes_of("a1"), site.nodes_of("a2")], ["n2", "n2"]);
}

#[test]
fn a_pod_does_not_go_back_to_a_node_on_which_it_did_not_start() {
    let mut site = cluster("n1=8 n2=8 n3=8");
    site.submit("a1=8");
    for name in ["n1", "n2"] {
        site.change("a1", |workload, _| workload.status.unhealthy_nodes = vec![Named { name: name.into() }]);
    }
    assert_eq!(site.nodes_of("a1"), "n3");
}

#[test]
fn a_group_of_bare_pods_is_not_evicted_for_a_lost_node() {
    let mut site = cluster("n1=8 n2=8");
    gang(&mut site, "n1 n2", &json!(null));
    let owner = json!([{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "p"}]);
    site.change("a1", |workload, _| {
        workload.metadata.owner_references = from_value(owner).unwrap();
        workload.metadata.annotations.insert(IS_GROUP_WORKLOAD.into(), "true".into());
    });
    delete(&mut site, "n1");
    assert_eq!(site.sleep(60).evictions.len(), 0);
    assert_eq!(site.nodes("n3=8").settle().nodes_of("a1"), "n2 n3");
}

#[test]
fn an_overdrawn_resource_that_unpinned_pods_do_not_use_leaves_their_places_alone() {
    let mut site = cluster("n1=8 n2=8");
    site.queue("a", "0", &json!({"resourceGroups": [{"coveredResources": ["memory"], "flavors": [{"name": "default", "resources": [{"name": "memory", "nominalQuota": 99}]}]}]}));
    site.submit_spec("a1", &json!({"podSets": [pod_set("main", 2, &json!({"memory": 8}))]}));
    site.run_pod("other", "n1", 9, None).run_pod("brief", "n1", 1, None).cordon("n2").end_pod("brief", None);
    assert_eq!(site.scheduler.booked(&key("a1")), [("n1", 1)]);
}

#[test]
fn a_move_does_not_free_the_places_of_a_reassignment_that_is_being_written() {
    let mut site = cluster("n1=2 n2=8");
    site.start("a1=2@n1").make_movable("a1").set_node("n1", None);
    site.decide();
    site.nodes("n3=2").queue_up("a2=8").decide();
    assert!(matches!(site.scheduler.decision(&site.workloads[&key("a2")].metadata), Some(Decision::Nominate(_))));
}
