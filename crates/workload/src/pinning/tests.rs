use berth_api::kueue::{
    Admission, ClusterQueueSpec, Domain, Named, PodSetAssignment, TopologyAssignment, WorkloadSpec, names::topology,
};
use berth_quota::NodeInfo;
use serde_json::{from_value, json};

use super::*;

const NOW: Timestamp = Timestamp::constant(1000, 0);

/// `places` is such as `a=2 b=1`, and `request` is the pod set's `topologyRequest`.
fn admitted(places: &str, request: &Value) -> Workload {
    let domain = |text: &str| {
        let (host, count) = text.split_once('=').unwrap();
        Domain { values: vec![host.into()], count: count.parse().unwrap() }
    };
    let domains: Vec<_> = places.split(' ').map(domain).collect();
    let count: i32 = domains.iter().map(|domain| domain.count).sum();
    let placement = TopologyAssignment { levels: vec![label::HOSTNAME.into()], domains };
    let pod_set = json!({"name": "w", "count": count, "template": {}, "topologyRequest": request});
    let spec = WorkloadSpec { pod_sets: vec![berth_api::decode(&pod_set.to_string()).unwrap()], ..Default::default() };
    let mut workload = Workload { spec, ..Workload::default() };
    let assignment =
        PodSetAssignment { name: "w".into(), topology_assignment: Some(placement.encode()), ..Default::default() };
    let admission = Admission { pod_set_assignments: vec![assignment], ..Admission::default() };
    workload.reserve(admission, &ClusterQueueSpec::default(), NOW);
    workload
}

fn ranked(places: &str) -> Workload {
    admitted(places, &json!({"podIndexLabel": "index"}))
}

/// Written `INDEX[.SUBGROUP][@HOST][+trait]`. One with a host is pinned and bound there.
fn pod(text: &str) -> Value {
    let (text, r#trait) = text.split_once('+').unwrap_or((text, ""));
    let (name, host) = text.split_once('@').map_or((text, None), |(name, host)| (name, Some(host)));
    let (index, sub_group) = name.split_once('.').unwrap_or((name, ""));
    let mut pod = json!({
        "metadata": {"name": name, "labels": {label::POD_SET: "w", "index": index, "job": sub_group}},
        "spec": host.map_or(json!({}), |host| json!({"nodeName": host, "nodeSelector": {label::HOSTNAME: host}})),
    });
    match r#trait {
        "deleting" => pod["metadata"]["deletionTimestamp"] = json!(NOW),
        "ended" => pod["status"] = json!({"phase": "Failed"}),
        "unbound" => pod["spec"]["nodeName"] = "".into(),
        "unselected" => pod["spec"]["nodeSelector"] = json!({}),
        "unpinned" => pod["metadata"]["annotations"] = json!({names::UNPINNED: "true"}),
        "offset" => pod["metadata"]["annotations"] = json!({topology::INDEX_OFFSET: "1"}),
        "claim" => pod["spec"]["volumes"] = json!([{"persistentVolumeClaim": {"claimName": name}}]),
        "port" => pod["spec"]["containers"] = json!([{"ports": [{"hostPort": 80}]}]),
        _ => {}
    }
    pod
}

fn stored(pods: &str) -> Vec<Arc<Pod>> {
    pods.split_whitespace().map(|text| Arc::new(berth_api::decode(&pod(text).to_string()).unwrap())).collect()
}

/// Where each new pod goes, in turn. The node `gone` does not exist, and `off` is cordoned.
fn start(workload: &Workload, running: &str, new: &str) -> String {
    let mut pins = Pins::new(workload, &stored(running), NOW);
    let hosts =
        |host: &str| (host != "gone").then(|| NodeInfo { is_schedulable: host != "off", ..NodeInfo::default() });
    let info = PodSetInfo { update: PodSetUpdate { name: "w".into(), ..Default::default() }, ..Default::default() };
    let place = |text: &str| {
        let mut pod = pod(text);
        match pins.start(&mut pod, &info, &hosts) {
            Ok(()) if pod["metadata"]["annotations"][names::UNPINNED] == "true" => "unpinned".to_owned(),
            Ok(()) => from_value(pod["spec"]["nodeSelector"][label::HOSTNAME].clone()).unwrap(),
            Err(StartError::NodeUnavailable(host)) => format!("!{host}"),
            Err(StartError::NoPlace) => "-".to_owned(),
            Err(other) => panic!("{other}"),
        }
    };
    new.split(' ').map(place).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_pod_goes_to_the_place_of_its_rank_or_else_to_the_first_that_is_free() {
    let sub_groups = json!({"podIndexLabel": "index", "subGroupIndexLabel": "job", "subGroupCount": 2});
    let no_sub_groups = json!({"podIndexLabel": "index", "subGroupIndexLabel": "job", "subGroupCount": 0});
    let cases = [
        (ranked("b=2 a=1"), "", "2 0 1", "a b b"),
        (ranked("a=1 b=1 c=1"), "1@b", "2 0", "c a"),
        (admitted("b=2 a=1", &Value::Null), "", "2 0 1 3", "b b a -"),
        (ranked("a=1 b=1"), "0@a+ended 1@b", "7", "a"),
        (ranked("a=1 b=1"), "", "x 0", "a b"),
        (ranked("a=1 b=1"), "", "1 1", "b a"),
        (ranked("a=1 b=1"), "", "2+offset 1+offset", "b a"),
        (admitted("a=1 b=1 c=1 d=1", &sub_groups), "", "1.1 0.1 1.0 0.0", "d c b a"),
        (admitted("a=1 b=1", &no_sub_groups), "", "1.0 0.0", "a b"),
        // A pod that started with no pin takes a place on its node.
        (ranked("a=1 b=1"), "x@a+unselected", "y", "b"),
        // The place of a pod that is stopping is for the next one of its rank.
        (ranked("a=1 b=1"), "0@a+deleting", "0 1", "- b"),
        (ranked("a=1 b=1"), "0@a+ended", "0", "a"),
        // Two nodes were replaced, which shifted the list. The ranks that shared one still do.
        (ranked("a=2 b=2 x=2 y=2"), "2@a 3@a 4@b 5@b", "6 0 7 1", "y x y x"),
    ];
    for (workload, running, new, want) in cases {
        assert_eq!(start(&workload, running, new), want, "{new} beside {running}");
    }
}

#[test]
fn the_workers_of_a_group_are_numbered_after_its_leader() {
    let mut workload = admitted("a=1 b=1", &json!({"podIndexLabel": "index", "podSetGroupName": "g"}));
    let leader = PodSet { name: "leader".into(), count: 1, ..workload.spec.pod_sets[0].clone() };
    workload.spec.pod_sets.push(leader);
    assert_eq!(start(&workload, "", "2 1"), "b a");
}

#[test]
fn a_pod_waits_while_its_place_is_on_a_node_that_would_not_take_it() {
    let mut listed = ranked("a=1 b=1");
    listed.status.unhealthy_nodes = vec![Named { name: "a".into() }];
    let cases = [
        (ranked("off=1 b=1"), "0 1", "!off b"),
        (ranked("gone=1 b=1"), "x y z", "b !gone !gone"),
        (listed, "0 1", "!a b"),
    ];
    for (workload, new, want) in cases {
        assert_eq!(start(&workload, "", new), want, "{new}");
    }
}

#[test]
fn a_pod_with_constraints_of_its_own_is_pinned_only_if_its_job_requires_a_level() {
    let required = || admitted("a=1 b=1", &json!({"required": "rack"}));
    let cases = [
        (ranked("a=1 b=1"), "0+claim 1+port", "unpinned unpinned"),
        (ranked("a=1 b=1"), "0@b+unbound 1", "b a"),
        (ranked("a=1 b=1"), "0@z+unbound 1", "unpinned b"),
        (required(), "0+claim 1@z+unbound", "a -"),
    ];
    for (workload, new, want) in cases {
        assert_eq!(start(&workload, "", new), want, "{new}");
    }
}

#[test]
fn a_pod_tolerates_the_taints_of_its_devices() {
    let amounts = json!({"cpu": 1, "example.com/gpu": 1, "example.com/none": 0});
    let mut pod = json!({"spec": {"containers": [{"resources": {"requests": amounts, "limits": amounts}}]}});
    let info = PodSetInfo { update: PodSetUpdate { name: "w".into(), ..Default::default() }, ..Default::default() };
    let hosts = |_: &str| Some(NodeInfo { is_schedulable: true, ..NodeInfo::default() });
    Pins::new(&ranked("a=1"), &[], NOW).start(&mut pod, &info, &hosts).unwrap();
    let want = json!([{"key": "example.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]);
    assert_eq!(pod["spec"]["tolerations"], want);
}

#[test]
fn pods_beyond_the_places_of_their_node_are_misplaced() {
    let cases = [
        ("0@a 1@b 2@b", ""),
        ("0@a 1@z 2@y+unbound", "1 2"),
        ("0@a+unbound 1@a 2@b", "0"),
        ("0@a 1@a+deleting 2@z+ended", ""),
        ("0@z+unpinned 1@z+unselected", ""),
    ];
    for (pods, want) in cases {
        let pods = stored(pods);
        let names: Vec<_> = misplaced(&ranked("a=1 b=2"), &pods).iter().map(|pod| &*pod.metadata.name).collect();
        assert_eq!(names.join(" "), want);
    }
}
