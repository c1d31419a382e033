//! Admission on nodes.

use berth_api::kueue::{Capacity, names::annotation};
use serde_json::{Value, from_value, json};

use super::{
    cluster::{asking, cluster, placing, racks},
    site::{Site, key, pod_set},
};
use crate::{Accelerators, CapacityReason, NodeInfo, PodDefaults, PodInfo, Policy, Sickness};

const HOST: &str = "kubernetes.io/hostname";
const NO_ROOM: &str = "Pod set main does not fit: the nodes of flavor default have no room for its pods";

/// One pod of one CPU, with these fields in its spec.
fn pod_with(fields: &Value, count: i32) -> Value {
    let mut pods = pod_set("main", count, &json!({"cpu": 1}));
    pods["template"]["metadata"] = json!({"labels": {"app": "mine"}});
    fields.as_object().unwrap().iter().for_each(|(field, value)| pods["template"]["spec"][field] = value.clone());
    json!({"podSets": [pods]})
}

#[test]
fn small_pods_are_packed_so_that_whole_nodes_and_racks_stay_free() {
    let mut site = cluster("a1=8 a2=8 b1=8 b2=8");
    site.start("a0=1@b2").submit("a1=1 a2=4 a3=1x3 a4=8");
    assert_eq!(["a1", "a2", "a3", "a4"].map(|name| site.nodes_of(name)), ["b2", "b2", "b1 b2*2", "a1"]);
}

#[test]
fn among_equally_full_nodes_work_that_ends_together_goes_together() {
    let cases = [("1:50", "n1"), ("1:150", "n3"), ("1:4000", "n2"), ("1:9000", "n4"), ("1", "n4")];
    for (job, want) in cases {
        let mut site = cluster("n1=8 n2=8 n3=8 n4=8");
        site.submit("a1=5:100").submit("a2=5:5000").submit("a3=5?1000").submit("a4=5");
        assert_eq!(site.submit(&format!("a5={job}")).nodes_of("a5"), want, "{job}");
    }
}

#[test]
fn a_workload_waits_for_room_on_nodes_and_gets_it_from_any_tree_or_pod() {
    let mut site = cluster("n1=8 n2=8");
    site.queue("b", "100", &json!({"cohortName": null})).start("b1=1@n1").run_pod("other", "n2", 1, None);
    site.submit("a1=8 a2=8");
    assert_eq!((site.holders().as_str(), site.why("a1")), ("b1", NO_ROOM));
    assert_eq!(site.finish("b1").holders(), "a1");
    assert_eq!(site.end_pod("other", None).holders(), "a1 a2");
}

#[test]
fn a_workload_that_lacks_accelerators_is_admitted_once_its_flavor_is_autoscaled() {
    let mut site = Site::new(placing());
    assert_eq!(site.queue("a", "100", &json!({})).nodes("n1=8").submit("a1=8 a2=8").why("a2"), NO_ROOM);
    site.scheduler.set_autoscaler(true);
    assert_eq!(site.settle().holders(), "a1 a2");
}

#[test]
fn trees_that_share_nodes_get_freed_room_by_priority() {
    let mut site = cluster("n1=8");
    site.queue("b", "100", &json!({"cohortName": null})).queue("c", "100", &json!({"cohortName": null}));
    assert_eq!(site.submit("a1=8^9 a2=8 b1=8^1 c1=8^2").finish("a1").holders(), "c1");
}

#[test]
fn the_reason_says_when_no_node_could_ever_hold_it_and_nothing_is_evicted() {
    let cases = [
        (json!({}), 16, 1, "a pod needs 16 cpu, and no node of flavor default can give more than 7"),
        (json!({}), 7, 3, "the usable nodes of flavor default would not hold its pods even if nothing else ran"),
        (
            json!({"rack": "z"}),
            1,
            1,
            "no node of flavor default matches its node selector, affinity, tolerations and volumes",
        ),
    ];
    for (selector, cpu, count, want) in cases {
        let mut site = cluster("n1=8 n2=8 n3=8");
        for node in ["n1", "n2", "n3"] {
            site.run_pod(node, node, 1, None);
            site.set_pod(node, Some(PodInfo { is_daemon: true, ..site.pods[node].clone() }));
        }
        let mut pods = pod_set("main", count, &json!({"cpu": cpu}));
        pods["template"]["spec"]["nodeSelector"] = selector;
        site.cordon("n3").submit("a1=4").submit_spec("a2", &json!({"priority": 9, "podSets": [pods]}));
        assert_eq!((site.holders().as_str(), site.why("a2")), ("a1", &*format!("Pod set main does not fit: {want}")));
    }
}

#[test]
fn a_node_that_joins_changes_the_reason_and_then_admits() {
    let mut site = cluster("n1=4");
    site.submit("a1=8").run_pod("other", "n2", 1, None).nodes("n2=8").settle();
    assert_eq!(site.why("a1"), NO_ROOM);
    assert_eq!(site.nodes("n3=8").settle().nodes_of("a1"), "n3");
}

#[test]
fn a_fragmented_flavor_gives_way_to_one_with_room() {
    let mut site = Site::new(placing());
    site.flavor("p", &json!({"nodeLabels": {"rack": "p"}})).flavor("q", &json!({"nodeLabels": {"rack": "q"}}));
    site.queue("a", "p:16 q:16", &json!({}))
        .nodes("p1=8 p2=8 q1=8")
        .run_pod("x", "p1", 1, None)
        .run_pod("y", "p2", 1, None);
    assert_eq!(site.submit("a1=8 a2=7").holders(), "a1@q a2@p");
}

#[test]
fn flavors_of_two_resource_groups_are_chosen_for_the_nodes_that_they_share() {
    let quota = |flavor, resource| json!({"name": flavor, "resources": [{"name": resource, "nominalQuota": 99}]});
    let groups = json!([
        {"coveredResources": ["cpu"], "flavors": [quota("p", "cpu"), quota("q", "cpu")]},
        {"coveredResources": ["memory"], "flavors": [quota("any", "memory")]},
    ]);
    let mut site = Site::new(placing());
    site.flavor("p", &json!({"nodeLabels": {"rack": "p"}})).flavor("q", &json!({"nodeLabels": {"rack": "q"}}));
    site.queue("a", "0", &json!({"resourceGroups": groups})).nodes("p1=8 q1=8").run_pod("x", "p1", 1, None);
    site.submit_spec("a1", &json!({"podSets": [pod_set("main", 1, &json!({"cpu": 8, "memory": 1}))]}));
    assert_eq!(site.nodes_of("a1"), "q1");
}

#[test]
fn quota_alone_decides_on_an_autoscaled_flavor() {
    let cases = [
        // (annotation, nodes, autoscaler, why, admitted)
        (None, "n1=1", false, (Capacity::Fixed, CapacityReason::HasNodes), ""),
        (None, "", false, (Capacity::Autoscaled, CapacityReason::NoNodes), "a1"),
        (None, "n1=1", true, (Capacity::Autoscaled, CapacityReason::Autoscaler), "a1"),
        (Some("Autoscaled"), "n1=1", false, (Capacity::Autoscaled, CapacityReason::Annotation), "a1"),
        (Some("Fixed"), "", true, (Capacity::Fixed, CapacityReason::Annotation), ""),
    ];
    for (stated, nodes, has_autoscaler, why, want) in cases {
        let mut site = cluster(nodes);
        site.submit("a1=8").delete("a1").queue_up("a1=8").scheduler.set_autoscaler(has_autoscaler);
        site.flavor("default", &stated.map_or(json!({}), |stated| json!({annotation::CAPACITY: stated}))).settle();
        let report = &site.scheduler.flavors()["default"];
        assert_eq!(
            ((report.capacity, report.why), site.holders(), site.nodes_of("a1")),
            (why, want.into(), String::new())
        );
    }
}

#[test]
fn taints_cordons_sickness_and_affinity_decide_the_node() {
    let term = |key, value| json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    let required = |term| json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}});
    let preferred = json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term("rack", "z")}]}}});
    let cases = [
        (json!({}), "e1"),
        (json!({"tolerations": [{"key": "mine", "operator": "Exists"}]}), "a1"),
        (json!({"nodeSelector": {"rack": "d"}}), "d1"),
        (json!({"nodeSelector": {"rack": "c"}}), ""),
        (json!({"nodeName": "z1"}), "z1"),
        (required(term("rack", "z")), "z1"),
        (required(json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["e1"]}]})), "z1"),
        (preferred, "z1"),
    ];
    for (fields, want) in cases {
        let mut site = cluster("a1=1 b1=2 c1=3 d1=4 e1=5 z1=6");
        let sick = |sickness| move |node: &mut NodeInfo| node.sick = [("cpu".to_owned(), sickness)].into();
        site.change_nodes("a1", |node| {
            node.taints = from_value(json!([{"key": "mine", "effect": "NoSchedule"}])).unwrap()
        });
        site.cordon("b1")
            .change_nodes("c1", sick(Sickness::NoSchedule))
            .change_nodes("d1", sick(Sickness::PreferNoSchedule));
        assert_eq!(site.submit_spec("a1", &pod_with(&fields, 1)).nodes_of("a1"), want, "{fields}");
    }
}

#[test]
fn a_pod_with_a_constraint_that_is_not_modelled_needs_room_and_is_not_pinned() {
    let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
        {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "mine"}}},
    ]}}});
    let claim = json!({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]});
    let cases = [
        (&apart, 2, "a1"),
        (&apart, 3, ""),
        (&claim, 4, "a1"),
        (&claim, 5, ""),
        (&json!({"schedulerName": "x"}), 1, "a1"),
    ];
    for (fields, count, want) in cases {
        let mut site = cluster("n1=2 n2=2");
        site.submit_spec("a1", &pod_with(fields, count));
        assert_eq!((site.holders().as_str(), site.nodes_of("a1").as_str()), (want, ""), "{count} of {fields}");
    }
}

#[test]
fn a_pod_is_pinned_where_its_bound_volume_is() {
    let mut site = cluster("a1=1 b1=8");
    let key = site.create("a1", &pod_with(&json!({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}), 1));
    let terms = json!([{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["b"]}]}]);
    let defaults =
        PodDefaults { volumes: [("data".to_owned(), from_value(terms).unwrap())].into(), ..PodDefaults::default() };
    site.scheduler.set_workload(&key, site.workloads.get(&key), &|_| defaults.clone());
    assert_eq!(site.settle().nodes_of("a1"), "b1");
}

#[test]
fn pods_that_are_not_pinned_are_followed_where_they_land_also_after_a_restart() {
    let mut site = Site::new(Policy::default());
    site.queue("a", "100", &json!({})).nodes("n1=4 n2=8").submit("a1=3x2");
    let booked = |site: &Site| format!("{:?}", site.scheduler.booked(&key("a1")));
    assert_eq!((site.nodes_of("a1").as_str(), booked(&site).as_str()), ("", r#"[("n1", 1), ("n2", 1)]"#));
    assert_eq!(site.restart().submit("a2=6").holders(), "a1");
    site.run_pod("p1", "n2", 3, Some("a1")).run_pod("p2", "n2", 3, Some("a1"));
    assert_eq!((booked(&site).as_str(), site.submit("a3=4").holders().as_str()), (r#"[("n2", 2)]"#, "a1 a3"));

    assert!(!site.cordon("n2").scheduler.lacks_nodes(&key("a1")));
    assert!(site.end_pod("p1", None).scheduler.lacks_nodes(&key("a1")));
    assert!(!site.finish("a3").scheduler.lacks_nodes(&key("a1")));
}

#[test]
fn topology_requests_are_placed_in_the_tightest_domains() {
    let sliced =
        |level, size| json!({"required": "rack", "podSetSliceRequiredTopology": level, "podSetSliceSize": size});
    let layers = json!([{"topology": "rack", "size": 4}, {"topology": HOST, "size": 2}]);
    let cases = [
        (3, json!({"required": "rack"}), "a1*3"),
        (5, json!({"required": "rack"}), "a1*4 a2"),
        (8, json!({"required": "rack"}), ""),
        (9, json!({"preferred": "rack"}), "a1*4 a2*2 b1*3"),
        (3, json!({"unconstrained": true}), "b1*3"),
        (5, json!({"unconstrained": true}), "a2*2 b1*2 b3"),
        (5, json!(null), "a2*2 b1*2 b3"),
        (4, sliced(HOST, 2), "b1*2 b2*2"),
        (3, sliced(HOST, 2), "b1*2 b2"),
        (8, json!({"podsetSliceRequiredTopologyConstraints": layers}), "a1*4 b1*2 b2*2"),
        (1, json!({"required": "row"}), ""),
        (2, sliced("block", 2), ""),
    ];
    for (count, request, want) in cases {
        let mut site = racks("a1=4 a2=2 b1=3 b2=3 b3=1");
        site.submit_spec("a1", &json!({"podSets": [asking("main", 1, count, &request)]}));
        assert_eq!(site.nodes_of("a1"), want, "{count} with {request}");
    }
}

#[test]
fn a_leader_shares_the_domain_of_its_workers_by_its_own_selector() {
    let request = json!({"required": "rack", "podSetGroupName": "g"});
    let mut leader = asking("leader", 1, 1, &request);
    let mut site = racks("a1=4 a2=4 b1=4 b2=4 b3=1 c1=4 c2=4 c3=2");
    site.submit_spec("a1", &json!({"podSets": [leader, asking("workers", 4, 2, &request)]}));
    assert_eq!(site.nodes_of("a1"), "b3; b1 b2");
    leader["template"]["spec"]["nodeSelector"] = json!({HOST: "c3"});
    site.submit_spec("a2", &json!({"podSets": [leader, asking("workers", 4, 1, &request)]}));
    assert_eq!(site.nodes_of("a2"), "c3; c1");
}

#[test]
fn only_a_pod_set_that_requires_a_topology_is_kept_from_a_plain_flavor() {
    let mut site = racks("a1=1");
    site.flavor("cloud", &json!({"nodeLabels": {"rack": "none"}})).queue("a", "default:9 cloud:9", &json!({}));
    for (name, request) in
        [("a1", json!({"required": "rack"})), ("a2", json!({"preferred": "rack"})), ("a3", json!(null))]
    {
        site.submit_spec(name, &json!({"podSets": [asking("main", 2, 1, &request)]}));
    }
    assert_eq!(site.holders(), "a2@cloud a3@cloud");
    assert!(site.why("a1").ends_with("flavor cloud does not have the topology that it asks for"));
}

#[test]
fn a_topology_with_no_hosts_names_racks_and_still_counts_single_nodes() {
    let mut site = racks("a1=4 a2=4 b1=6");
    site.topology("all", &["block", "rack"]).submit("a1=8 a2=6 a3=3x2 a4=2");
    assert_eq!((site.holders().as_str(), site.nodes_of("a3").as_str()), ("a2 a3", "false/a*2"));
    assert_eq!(site.restart().settle().holders(), "a2 a3");
}

#[test]
fn a_queue_is_inactive_until_its_topology_exists() {
    let mut site = cluster("a1=1");
    site.flavor("default", &json!({"topologyName": "all"})).submit("a1=1");
    assert!(site.why("a1").ends_with("Topologies that do not exist: all"));
    assert_eq!(site.topology("all", &[HOST]).settle().holders(), "a1");
}

#[test]
fn a_reason_about_nodes_is_not_written_again_as_the_quota_comes_and_goes() {
    let mut site = Site::new(placing());
    site.queue("a", "16", &json!({})).nodes("n1=8 n2=8").start("a1=4@n1 a2=4@n2").submit("a3=8");
    let version = site.workloads[&key("a3")].metadata.version();
    site.submit("a4=1").finish("a4").submit("a5=1").finish("a5");
    assert_eq!((site.why("a3"), site.workloads[&key("a3")].metadata.version()), (NO_ROOM, version));
}

#[test]
fn the_report_counts_stranded_accelerators() {
    let mut site = cluster("a1=8 a2=8 a3=8 b1=8 b2=8");
    site.start("a1=2@a1").run_pod("other", "b1", 5, None).cordon("b2");
    let [total, usable, free, stranded, most_on_a_node, most_in_a_rack] =
        [40, 32, 25, 9, 8, 22].map(|cpus| cpus * 1000);
    let want = Accelerators { total, usable, free, stranded, most_on_a_node, most_in_a_rack };
    assert_eq!(site.scheduler.flavors()["default"].accelerators["cpu"], want);
}

#[test]
fn a_pod_set_does_not_take_the_only_node_of_a_later_one() {
    let mut site = cluster("n1=8 n2=8");
    let mut tied = pod_set("tied", 1, &json!({"cpu": 4}));
    tied["template"]["spec"]["nodeSelector"] = json!({HOST: "n1"});
    site.submit_spec("a1", &json!({"podSets": [pod_set("main", 1, &json!({"cpu": 8})), tied]}));
    assert_eq!(site.nodes_of("a1"), "n2; n1");
}
