//! Queues and flavors as objects: status, finalizers, versions, refusals and warnings.

use berth_e2e::{Cluster, Level, check_metrics};
use serde_json::{Value, json};

use crate::kit::{
    Api, Team, With, autoscaled_flavor, await_eq, cluster_queue, condition, job, manager, metric, quota, shared,
    workload,
};

fn usage(total: &str, borrowed: &str) -> Value {
    json!([{"name": "default", "resources": [{"name": "cpu", "total": total, "borrowed": borrowed}]}])
}

fn counts(queue: &Value) -> Value {
    json!(["pendingWorkloads", "reservingWorkloads", "admittedWorkloads"].map(|count| &queue["status"][count]))
}

fn active(queue: &Value) -> Value {
    condition(queue, "Active")["reason"].clone()
}

#[test]
fn status_and_metrics_show_what_is_held_borrowed_and_waiting() {
    let (shared, in_cohort) = (shared(), || json!({"cohortName": "queue-status"}));
    let lender = Team::new(&shared.api, "queue-lender", json!({"nominalQuota": 4, "lendingLimit": 1}), in_cohort());
    let team = Team::new(&shared.api, "queue-borrower", "1500m", in_cohort());
    team.create(workload("a", "2"));
    team.await_states("a=admitted");
    team.create(workload("b", "1"));
    team.await_states("a=admitted b=waiting");

    await_eq(json!([1, 1, 1]), || counts(&team.cluster_queue()));
    await_eq(json!([1, 1, 1]), || counts(&team.get("LocalQueue", "main")));
    assert_eq!(team.cluster_queue()["status"]["flavorsUsage"], usage("2", "500m"));
    assert_eq!(lender.cluster_queue()["status"]["flavorsReservation"], usage("0", "0"));
    let of_queue = |name, label| metric(&shared.manager, name, &["cluster_queue=\"queue-borrower\"", label]);
    let seen = [
        of_queue("kueue_pending_workloads", "status=\"inadmissible\""),
        of_queue("kueue_admitted_workloads_total", "replica_role=\"standalone\""),
        of_queue("kueue_admission_wait_time_seconds_count", ""),
        of_queue("kueue_cluster_queue_resource_usage", "cohort=\"queue-status\""),
        metric(&shared.manager, "kueue_cohort_subtree_quota", &["cohort=\"queue-status\""]),
        metric(&shared.manager, "kueue_local_queue_admitted_active_workloads", &["namespace=\"queue-borrower\""]),
    ];
    assert_eq!(seen.as_slice(), [1.0, 1.0, 1.0, 2.0, 2.5, 1.0]);
    let is_unused = |line: &str| line.starts_with("berth_resource_seconds_total{cluster_queue=\"queue-lender\"");
    assert!(shared.manager.metrics().unwrap().lines().any(is_unused), "a series must start before its first use");
    check_metrics(&shared.manager.metrics().unwrap()).unwrap();

    shared.api.patch(
        "ClusterQueue",
        &lender.name,
        &json!({"spec": {"resourceGroups": quota(&[("default", 4.into())])}}),
    );
    team.await_states("a=admitted b=admitted");
}

#[test]
fn a_queue_says_what_it_lacks_and_admits_once_that_exists() {
    let (api, team) = (&shared().api, Team::without_queues(&shared().api, "queue-lacks"));
    team.add_local_queue("main");
    team.create(workload("a", "1"));
    await_eq("ClusterQueueDoesNotExist", || active(&team.get("LocalQueue", "main")));
    await_eq("Inadmissible", || condition(&team.workload("a"), "QuotaReserved")["reason"].clone());

    let selector = json!({"matchLabels": {"queue-lacks": "no"}});
    let spec = json!({"resourceGroups": quota(&[("queue-lacks", 1.into())]), "namespaceSelector": selector});
    api.create(&cluster_queue(&team.name, 0.into()).with(json!({"spec": spec})));
    await_eq("FlavorNotFound", || active(&team.cluster_queue()));
    await_eq("ClusterQueueIsInactive", || active(&team.get("LocalQueue", "main")));

    api.create(&json!({"kind": "ResourceFlavor", "metadata": {"name": "queue-lacks"}}));
    await_eq("Ready", || active(&team.get("LocalQueue", "main")));
    let why = "The namespaceSelector of ClusterQueue queue-lacks leaves out this namespace";
    await_eq(why, || condition(&team.workload("a"), "QuotaReserved")["message"].clone());
    api.patch("Namespace", &team.name, &json!({"metadata": {"labels": {"queue-lacks": "no"}}}));
    team.await_states("a=admitted");
}

#[test]
fn a_queue_and_its_flavor_outlive_their_deletion_while_in_use() {
    let api = &shared().api;
    api.create(&json!({"kind": "ResourceFlavor", "metadata": {"name": "queue-going"}}));
    let team = Team::new(api, "queue-going", 0, json!({"resourceGroups": quota(&[("queue-going", 2.into())])}));
    team.create(workload("a", "2"));
    team.await_states("a=admitted");

    let shrunk = json!({"spec": {"resourceGroups": quota(&[("queue-going", 1.into())])}});
    let warnings = api.try_patch("ClusterQueue", &team.name, &shrunk).warnings;
    assert!(warnings.concat().contains("drops to 1, below the 2 in use"), "{warnings:?}");
    api.delete("ResourceFlavor", "queue-going");
    let warnings = api.try_delete("ClusterQueue", &team.name, "").warnings;
    assert!(warnings.concat().contains("is busy"), "{warnings:?}");
    await_eq("Terminating", || active(&team.cluster_queue()));
    team.create(workload("b", "0"));
    team.await_states("a=admitted b=waiting");
    assert!(!api.get("ResourceFlavor", "queue-going").is_null());

    team.finish("a");
    await_eq([Value::Null, Value::Null], || [team.cluster_queue(), api.get("ResourceFlavor", "queue-going")]);
    // One more scrape has its last resource-seconds.
    await_eq(false, || shared().manager.metrics().unwrap().contains("cluster_queue=\"queue-going\""));
}

#[test]
fn a_flavor_that_no_queue_names_stays_for_the_workloads_that_were_given_it() {
    let api = &shared().api;
    let flavors = ["queue-held", "queue-held-empty", "queue-unheld"];
    for name in flavors {
        api.create(&json!({"kind": "ResourceFlavor", "metadata": {"name": name}}));
    }
    let team = Team::new(api, "queue-held", 0, json!({}));
    let offer = |flavor| {
        api.patch("ClusterQueue", &team.name, &json!({"spec": {"resourceGroups": quota(&[(flavor, 1.into())])}}));
        await_eq(flavor, || team.cluster_queue()["status"]["flavorsUsage"][0]["name"].clone());
    };
    offer(flavors[0]);
    team.create(workload("a", "1"));
    team.await_states("a=admitted");
    offer(flavors[1]);
    team.create(workload("b", "0"));
    team.await_states("a=admitted b=admitted");
    offer("default");

    let left = || flavors.map(|name| api.get("ResourceFlavor", name).is_object());
    flavors.into_iter().for_each(|name| api.delete("ResourceFlavor", name));
    await_eq([true, true, false], left);
    team.finish("a");
    await_eq([false, true, false], left);
    team.delete("Workload", "b");
    await_eq([false; 3], left);
}

#[test]
fn a_check_that_says_retry_after_the_eviction_only_delays_the_workload() {
    let (api, checks) = (&shared().api, ["queue-check-a", "queue-check-b"]);
    for name in checks {
        api.create(
            &json!({"kind": "AdmissionCheck", "metadata": {"name": name}, "spec": {"controllerName": "example.com/x"}}),
        );
        let now = jiff::Timestamp::now();
        let active =
            json!({"type": "Active", "status": "True", "reason": "Active", "message": "", "lastTransitionTime": now});
        api.patch("AdmissionCheck", name, &json!({"status": {"conditions": [active]}}));
    }
    let rules = json!({"admissionChecks": checks.map(|name| json!({"name": name}))});
    let team = Team::new(api, "queue-checks", 1, json!({"admissionChecksStrategy": rules}));
    let retry = |name: &str| {
        let now = jiff::Timestamp::now();
        let check =
            json!({"name": name, "state": "Retry", "message": "", "lastTransitionTime": now, "requeueAfterSeconds": 1});
        api.apply_status("Workload", &team.key("w"), name, &json!({"admissionChecks": [check]})).ok();
    };
    team.create(workload("w", "1"));
    team.await_states("w=reserved");
    retry(checks[0]);
    team.await_states("w=evicted");
    retry(checks[1]);
    team.release("w");
    team.await_states("w=reserved");
    for check in team.workload("w")["status"]["admissionChecks"].as_array().unwrap() {
        assert_eq!(
            json!([check["state"], check["retryCount"], check["requeueAfterSeconds"]]),
            json!(["Pending", 1, 1])
        );
    }
}

#[test]
fn the_same_queue_written_in_v1beta1_behaves_the_same() {
    let (api, old) = (&shared().api, json!({"apiVersion": "kueue.x-k8s.io/v1beta1"}));
    Team::new(api, "queue-old-lender", 2, json!({"cohortName": "queue-old"}));
    let team = Team::without_queues(api, "queue-old");
    let spec =
        json!({"cohort": "queue-old", "flavorFungibility": {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"}});
    api.create(&cluster_queue(&team.name, 1.into()).with(json!({"spec": spec})).with(old.clone()));
    let local = json!({"kind": "LocalQueue", "metadata": {"name": "main"}, "spec": {"clusterQueue": team.name}});
    team.create(local.with(old.clone()));
    let class =
        json!({"priority": 7, "priorityClassName": "gold", "priorityClassSource": "scheduling.k8s.io/priorityclass"});
    team.create(workload("a", "3").with(json!({"spec": class})).with(old.clone()));
    team.await_states("a=admitted");
    team.create(workload("b", "1").with(old));
    team.await_states("a=admitted b=waiting");

    let stored = team.cluster_queue()["spec"].clone();
    assert_eq!([&stored["cohortName"], &stored["flavorFungibility"]["whenCanPreempt"]], ["queue-old", "MayStopSearch"]);
    let class = json!({"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": "gold"});
    assert_eq!(team.workload("a")["spec"]["priorityClassRef"], class);
    assert_eq!(api.get("kueue.x-k8s.io/v1beta1/ClusterQueue", &team.name)["spec"]["cohort"], "queue-old");
    // The conversion leaves these out of its answer, and counts on the API server to keep them.
    assert!(api.get("kueue.x-k8s.io/v1beta1/ClusterQueue", &team.name)["metadata"]["managedFields"][0].is_object());
    let old_local = || team.get("kueue.x-k8s.io/v1beta1/LocalQueue", "main");
    await_eq("3", || old_local()["status"]["flavorUsage"][0]["resources"][0]["total"].clone());
}

#[test]
fn invalid_objects_are_refused_with_the_field_and_doubtful_ones_draw_a_warning() {
    let (api, team) = (&shared().api, Team::new(&shared().api, "queue-input", 1, json!({})));
    let queue = |cpu: Value, more: Value| api.post(&cluster_queue("queue-dry", cpu).with(more), "dryRun=All");
    let spec = |spec: Value| queue(1.into(), json!({"spec": spec}));
    let negative = team.dry_run(workload("w", "-1"));
    let refusals = [
        (queue((-1).into(), json!({})), "spec.resourceGroups[0].flavors[0].resources[0].nominalQuota"),
        (queue("many".into(), json!({})), "nominalQuota"),
        (queue(json!({"nominalQuota": 1, "borrowingLimit": 1}), json!({})), "borrowingLimit"),
        (spec(json!({"queueingStrategy": "Random"})), "spec.queueingStrategy"),
        (queue(1.into(), json!({"metadata": {"annotations": {"berth.dev/maximum-wait": "soon"}}})), "not a duration"),
        (negative, "spec.podSets[0].template.spec.containers[0].resources.requests[cpu]"),
        (
            api.try_patch("LocalQueue", &team.key("main"), &json!({"spec": {"clusterQueue": "other"}})),
            "spec.clusterQueue",
        ),
    ];
    for (reply, want) in refusals {
        let message = reply.refusal();
        assert!(message.contains(want), "{message}");
    }
    let warnings = [
        (spec(json!({"namespaceSelector": null})), "spec.namespaceSelector: is left out"),
        (spec(json!({"namespaceSelector": {"matchLabels": {"no": "such"}}})), "matches no namespace"),
        (spec(json!({"cohortName": "queue-typo"})), "nothing to share"),
        (spec(json!({"fairSharing": {"weight": 2}})), "queue.fairSharing"),
    ];
    for (reply, want) in warnings {
        assert!(reply.code == 201 && reply.warnings.concat().contains(want), "{reply:?}");
    }
    assert_eq!(spec(json!({})).warnings, [""; 0]);
    for (key, count) in [("slack", 0), ("checksum", 0), ("project", 0), ("template", 0), ("maximum-weight", 1)] {
        let annotated = queue(1.into(), json!({"metadata": {"annotations": {format!("berth.dev/{key}"): "x"}}}));
        assert_eq!(annotated.warnings.len(), count, "{key}");
    }
}

#[test]
fn quantities_are_exact_at_both_ends_and_no_sum_overflows() {
    shared().api.create(&autoscaled_flavor("queue-huge"));
    let spec = json!({"resourceGroups": quota(&[("queue-huge", "1E".into())])});
    let team = Team::new(&shared().api, "queue-huge", 0, spec);
    let mut vast = workload("vast", "9223372036854775807");
    vast["spec"]["podSets"][0]["count"] = i32::MAX.into();
    for each in [vast, workload("thousand", "1e3"), workload("tiny", "0.1m")] {
        team.create(each);
    }
    team.await_states("thousand=admitted tiny=admitted vast=waiting");
    let used = || team.cluster_queue()["status"]["flavorsUsage"][0]["resources"].clone();
    await_eq(usage("1000001m", "0")[0]["resources"].take(), used);
}

#[test]
fn an_undecodable_object_is_counted_and_a_settled_cluster_gets_no_writes() {
    let cluster = Cluster::start(Level::Api).unwrap();
    let (api, mut manager) = (Api::new(&cluster), manager(&cluster, "queue: {fairSharing: {}}"));
    let team = Team::new(&api, "team", 1, json!({"cohortName": "all"}));
    api.create(&json!({"kind": "Cohort", "metadata": {"name": "all"}}));

    // As if it had been stored under a laxer schema, before there was a webhook.
    manager.kill().unwrap();
    api.delete("MutatingWebhookConfiguration", "berth");
    api.delete("ValidatingWebhookConfiguration", "berth");
    let crd = "workloads.kueue.x-k8s.io";
    let mut versions = api.get("CustomResourceDefinition", crd)["spec"]["versions"].clone();
    for version in versions.as_array_mut().unwrap() {
        version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["priority"] =
            json!({"type": "string"});
    }
    api.patch("CustomResourceDefinition", crd, &json!({"spec": {"versions": versions}}));
    let bad = workload("bad", "1").with(json!({"metadata": {"namespace": "team"}, "spec": {"priority": "high"}}));
    await_eq(201, || api.post(&bad, "").code);

    manager.restart().unwrap();
    team.create(workload("good", "1"));
    team.await_states("bad=new good=admitted");
    team.create(workload("later", "1"));
    team.await_states("bad=new good=admitted later=waiting");
    assert!(metric(&manager, "berth_undecodable_objects_total", &["Workload"]) >= 1.0);
    assert!(manager.log().contains("spec.priority"), "{}", manager.log());

    await_eq([json!([1, 1, 1]), json!([1, 1, 1])], || {
        [team.cluster_queue(), team.get("LocalQueue", "main")].map(|queue| counts(&queue))
    });
    await_eq(0, || api.get("Cohort", "all")["status"]["fairSharing"]["weightedShare"].clone());
    manager.restart().unwrap();
    for name in ["workload", "cluster-queue", "local-queue", "cohort"] {
        await_eq(true, || metric(&manager, "berth_passes_total", &[&format!("\"{name}\"")]) > 0.0);
    }
    await_eq(true, || metric(&manager, "berth_work_queue_depth", &[]) < 1.0);
    for kind in ["Workload", "ClusterQueue", "LocalQueue", "Cohort", "ResourceFlavor", "Event"] {
        assert!(metric(&manager, "berth_api_writes_total", &[&format!("kind=\"{kind}\"")]) < 1.0, "{kind} was written");
    }
}

#[test]
fn a_v1beta1_configuration_without_wait_for_pods_ready_writes_no_pods_ready() {
    let cluster = Cluster::start(Level::Api).unwrap();
    let config = "queue: {apiVersion: config.kueue.x-k8s.io/v1beta1, fairSharing: {enable: true}}";
    let (api, _manager) = (Api::new(&cluster), manager(&cluster, config));
    let team = Team::new(&api, "team", 1, json!({}));
    await_eq(0, || team.cluster_queue()["status"]["fairSharing"]["weightedShare"].clone());
    team.create(job("a", "1", 0));
    team.await_states("a=admitted");
    await_eq(false, || team.get("Job", "a")["spec"]["suspend"].clone());
    team.patch("Job", "a", json!({"status": {"startTime": jiff::Timestamp::now(), "active": 1, "ready": 1}}));
    team.create(job("b", "1", 0));
    team.await_states("a=admitted b=waiting");
    assert_eq!(["a", "b"].map(|name| condition(&team.workload(name), "PodsReady")), [Value::Null, Value::Null]);
}
