//! What is said of nodes, and of work that waits for them.

use super::*;

/// Each node has a job of 5 GPUs, and the first two are in one rack.
fn fragmented(queue: &Value) -> Site {
    let mut site = Site::new().queue("a", &json!({"nominalQuota": 64}), queue);
    for (node, rack) in [("n1", "r1"), ("n2", "r1"), ("n3", "r2")] {
        let labels = json!({"metadata": {"labels": {"rack": rack}}});
        site = site.node_with(node, &labels).running_on(&format!("a/on-{node}"), 5, node);
    }
    site.0.policy.placement.keep_nodes_after = berth_api::GoDuration::from_secs(7200);
    site
}

fn with_racks(site: Site) -> Site {
    let levels = json!([{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]);
    let site = site.put("Topology", "racks", &json!({"spec": {"levels": levels}}));
    site.put("ResourceFlavor", "a100", &json!({"spec": {"topologyName": "racks"}}))
}

/// For [`Site::job`].
fn gang(pods: u32, gpus: u32, patch: &Value) -> Value {
    let template = json!({"spec": {"containers": [{"resources": {"requests": {GPU: gpus}}}]}});
    json!({"spec": {"podSets": [with(json!({"count": pods, "template": template}), patch)]}})
}

#[test]
fn a_wait_for_nodes_is_told_with_what_is_free() {
    let (plain, none) = (|| fragmented(&json!({})), json!({}));
    let (in_a_rack, cordoned) =
        (json!({"topologyRequest": {"required": "rack"}}), json!({"spec": {"unschedulable": true}}));
    let elsewhere = json!({"template": {"spec": {"nodeSelector": {"pool": "gone"}}}});
    let cases = [
        (
            plain(),
            gang(1, 8, &none),
            Cause::NoRoomOnNodes,
            "The nodes of flavor a100 have no room for its pod: 9 GPUs are free, and no node has 8",
        ),
        (
            plain(),
            gang(4, 2, &none),
            Cause::NoRoomOnNodes,
            "its 4 pods: 9 GPUs are free, and only 3 of its pods would fit",
        ),
        (
            with_racks(plain()),
            gang(3, 3, &in_a_rack),
            Cause::NoRoomOnNodes,
            "its 3 pods within one rack: 9 GPUs are free, and at most 2 of its pods would fit together",
        ),
        (
            plain(),
            gang(1, 16, &none),
            Cause::NoNodeFits,
            "No node could ever hold its pod: it needs 16 GPUs, and the largest node of flavor a100 can give 8",
        ),
        (plain(), gang(4, 8, &none), Cause::NoNodeFits, "Ask for at most 3 of these pods"),
        (with_racks(plain()), gang(3, 8, &in_a_rack), Cause::NoNodeFits, "Prefer one rack instead of requiring it"),
        (plain().node_with("n4", &cordoned), gang(4, 8, &none), Cause::SickNodes, "Sick: n4 (cordoned)"),
        (plain(), gang(1, 1, &elsewhere), Cause::NoNodeFits, "No node is labelled pool=gone"),
        (plain(), gang(2, 1, &in_a_rack), Cause::NoMatchingFlavor, "which lacks the topology that it asks for"),
        (plain().put("NodePool", "gpus", &none), gang(1, 8, &none), Cause::NotYetTried, "It fits"),
    ];
    for (site, workload, cause, words) in cases {
        let why = site.job("a/it", 0, &workload).why("a/it");
        assert!(why.row.cause == Some(cause) && json!(why).to_string().contains(words), "{words}: {:#}", json!(why));
    }
}

#[test]
fn kept_nodes_are_named_to_both_sides() {
    let mut site = fragmented(&json!({})).job("a/large", 0, &gang(3, 8, &json!({}))).waiting("a/small", 1);
    site.0.policy.placement.keep_nodes_after = berth_api::GoDuration::from_secs(60);
    assert!(site.why("a/large").details.contains(&"Kept for it, as running work ends: n1, n2 and n3".to_owned()));
    let small = site.why("a/small").row;
    let reason = "It would fit, but the free nodes of flavor a100 are kept for job/large";
    assert_eq!((small.cause, small.reason.as_str()), (Some(Cause::NodesKept), reason));
    let nodes = Model::new(&site.0, now()).nodes().unwrap();
    assert_eq!((nodes.nodes[0].kept_for[0].name.as_str(), nodes.accelerators[0].largest_pods), ("large", 0));
}

#[test]
fn a_node_names_its_reservations_and_holds_no_job_while_one_lasts() {
    for (starts_in, pods) in [(600, 3), (-600, 1)] {
        let [start, end] = [starts_in, 900].map(|seconds| now() + jiff::SignedDuration::from_secs(seconds));
        let spec = json!({"spec": {"start": start, "end": end, "nodeSelector": {"rack": "r1"}}});
        let site = fragmented(&json!({})).put("Reservation", "firmware", &spec);
        let nodes = Model::new(&site.0, now()).nodes().unwrap();
        let reserved: Vec<_> = nodes.nodes.iter().map(|node| node.reservations.len()).collect();
        assert_eq!((reserved, nodes.accelerators[0].largest_pods), (vec![1, 1, 0], pods));
    }
}

#[test]
fn a_tenant_gets_the_managers_reason_and_no_figures() {
    let mut workload = Workload::default();
    let flavors = vec![FlavorReason::NoRoomOnNodes { flavor: "a100".into() }];
    workload.wait_for(&PendingReason::NoFlavor { pod_set: "main".into(), flavors }, now());
    let site = fragmented(&json!({})).job("a/it", 8, &json!({"status": workload.status})).for_tenant();
    let why = site.why("a/it");
    assert_eq!(why.row.reason, "The nodes of flavor a100 have no room for its pod");
    assert!(!why.details.concat().contains("may fit"), "{why:?}");
    assert_eq!(Model::new(&site.0, now()).nodes(), None);
}

#[test]
fn nodes_are_shown_with_what_runs_and_the_largest_job_that_fits() {
    let site = fragmented(&json!({})).node("n4", "EVICT").waiting("a/about-to-start", 3);
    let site = site.pod("default/notebook", 1, &json!({"spec": {"nodeName": "n2"}}));
    let Nodes { accelerators, nodes } = Model::new(&site.0, now()).nodes().unwrap();
    let AcceleratorRow { total, usable, free, stranded, largest_pod, largest_pods, largest_pods_in_a_rack, .. } =
        accelerators[0];
    assert_eq!(json!([total, usable, free, stranded, largest_pod]), json!([32.0, 24.0, 8.0, 8.0, 3.0]));
    assert_eq!((largest_pods, largest_pods_in_a_rack), (2, Some(1)));
    let row = |node: &NodeRow| {
        let work: Vec<_> = node.work.iter().map(|it| format!("{}/{} {}", it.kind, it.name, it.requests[GPU])).collect();
        format!("{:?} {} {}: {}", node.rack, node.name, node.free[GPU], work.join(", "))
    };
    let want = [
        "None n4 0: ",
        r#"Some("r1") n1 3: Job/on-n1 5"#,
        r#"Some("r1") n2 2: Job/on-n2 5, Pod/notebook 1"#,
        r#"Some("r2") n3 3: Job/on-n3 5"#,
    ];
    assert_eq!(nodes.iter().map(row).collect::<Vec<_>>(), want);
}

#[test]
fn each_flavor_says_whether_its_nodes_limit_admission() {
    let (plain, none) = (|| fragmented(&json!({})), json!({}));
    let annotated = |value| json!({"metadata": {"annotations": {"berth.dev/capacity": value}}});
    let mut unsure = plain();
    unsure.0.limits.insert("NodePool".into(), None);
    let cases = [
        (plain(), "Fixed: it has nodes, and no autoscaler is known to run []"),
        (unsure, "Fixed: it has nodes, unless an autoscaler runs, which you may not look up []"),
        (Site::new().gpus("a", 8), "Autoscaled: it has no nodes []"),
        (plain().put("NodePool", "gpus", &none), "Autoscaled: cluster-autoscaler or Karpenter runs []"),
        (
            plain().put("ResourceFlavor", "a100", &annotated("Autoscaled")),
            "Autoscaled: its annotation berth.dev/capacity says so []",
        ),
        (with_racks(plain()).node("stray", "PASS"), r#"Fixed: it has a Topology ["stray"]"#),
    ];
    for (site, want) in cases {
        let FlavorRow { capacity, why, left_out, .. } = Model::new(&site.0, now()).status().flavors.remove(0);
        assert_eq!(format!("{capacity:?}: {why} {left_out:?}"), want);
    }
}

#[test]
fn a_topology_that_the_caller_may_not_read_leaves_its_queue_active() {
    let mut site = with_racks(fragmented(&json!({}))).waiting("a/it", 1);
    site.0.clear("Topology");
    let inactive = |site: &Site| site.why("a/it").row.cause == Some(Cause::QueueInactive);
    assert!(inactive(&site));
    site.0.limits.insert("Topology".into(), None);
    assert!(!inactive(&site));
}

#[test]
fn a_wait_behind_a_guaranteed_run_time_says_until_when() {
    let queue = json!({
        "metadata": {"annotations": {"berth.dev/guaranteed-run-time": "90m"}},
        "spec": {"preemption": {"withinClusterQueue": "LowerPriority"}},
    });
    let urgent = json!({"spec": {"priority": 9}});
    let for_quota = || Site::new().queue("a", &json!({"nominalQuota": 8}), &queue).running("a/on-n1", 5);
    for site in [for_quota(), fragmented(&queue)] {
        let why = site.job("a/it", 8, &urgent).why("a/it");
        assert_eq!(why.row.cause, Some(Cause::GuaranteedRunTime), "{why:?}");
        assert!(why.row.reason.starts_with("It would preempt job/on-n"), "{why:?}");
        assert!(why.row.reason.ends_with("whose guaranteed run time lasts until 2030-03-17 19:16:41 UTC"), "{why:?}");
        assert!(why.remedies[0].starts_with("It preempts by itself in 1h30m"), "{why:?}");
    }
    // At an equal priority it could not preempt anyway.
    assert_eq!(for_quota().waiting("a/it", 8).why("a/it").row.cause, Some(Cause::QuotaFull));
}

#[test]
fn a_pod_on_a_dead_node_does_not_count_as_running() {
    let ready = |status| json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
    let site = |node: &str, patch: &Value| Site::new().gpus("a", 8).node_with(node, patch).running_on("a/it", 8, "n");
    let mut marked = site("n", &ready("Unknown"));
    let conditions = json!([{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "True"}]);
    let pod = std::sync::Arc::make_mut(marked.0.pods.values_mut().next().unwrap());
    pod.status.conditions = serde_json::from_value(conditions).unwrap();
    let cases = [
        (site("n", &ready("Unknown")), "is unreachable"),
        (site("n", &ready("False")), "is not ready"),
        (site("other", &ready("True")), "no longer exists"),
        (marked.for_tenant(), "has stopped reporting"),
    ];
    for (site, death) in cases {
        let Row { state, cause, reason, .. } = site.why("a/it").row;
        let want = format!("It has its quota, but pod it is on node n, which {death}");
        assert_eq!((state, cause, reason), (State::Starting, Some(Cause::NodesLost), want));
    }
    let cordoned = site("n", &json!({"spec": {"unschedulable": true}})).why("a/it").row;
    assert_eq!((cordoned.state, cordoned.cause), (State::Running, None));
}
