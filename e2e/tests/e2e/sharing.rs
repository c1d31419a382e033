//! Preemption, cohorts and fair sharing, as the scheduler's decisions reach the API server.

use std::collections::BTreeSet;

use berth_e2e::{Cluster, Level, require_root};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::kit::{
    Api, Team, With, autoscaled_flavor, await_eq, condition, job, manager, metric, quota, shared, workload,
};

fn ranked(name: &str, cpu: &str, priority: i32) -> Value {
    workload(name, cpu).with(json!({"spec": {"priority": priority}}))
}

fn seconds_until_eviction(workload: &Value) -> i64 {
    let at = |r#type| condition(workload, r#type)["lastTransitionTime"].as_str().unwrap().parse::<Timestamp>().unwrap();
    at("Evicted").duration_since(at("QuotaReserved")).as_secs()
}

#[test]
fn with_real_pods_an_urgent_job_evicts_exactly_the_jobs_that_it_must_and_they_run_again() -> anyhow::Result<()> {
    require_root!();
    let cluster = Cluster::start(Level::Node)?;
    let (api, _manager) = (Api::new(&cluster), manager(&cluster, "queue: {}"));
    let team = Team::new(&api, "team", "400m", json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    let submit = |name: &str, cpu, priority: i32| {
        api.create(&json!({"kind": "WorkloadPriorityClass", "metadata": {"name": name}, "value": priority}));
        team.create(job(name, cpu, 0).with(json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": name}}})));
    };
    let await_pods = |want: &[&str]| {
        await_eq(want, || {
            let pods = team.list("Pod");
            let job_of = |pod: &Value| pod["metadata"]["labels"]["job-name"].as_str().unwrap().to_owned();
            let live =
                pods.iter().filter(|pod| ["Pending", "Running"].iter().any(|phase| pod["status"]["phase"] == *phase));
            let live: BTreeSet<_> = live.map(job_of).collect();
            assert!(!live.contains("urgent") || live.len() <= 3, "it started before its victim had stopped: {live:?}");
            pods.iter().filter(|pod| pod["status"]["phase"] == "Running").map(job_of).collect::<Vec<_>>()
        });
    };
    // The least important is too small to make room alone, and is not needed once the next one goes.
    for (name, cpu, priority) in [("least", "100m", 1), ("low", "200m", 2), ("medium", "100m", 3)] {
        submit(name, cpu, priority);
    }
    await_pods(&["least", "low", "medium"]);
    submit("urgent", "200m", 9);
    await_pods(&["least", "medium", "urgent"]);
    team.await_states("least=admitted low=waiting medium=admitted urgent=admitted");
    assert_eq!(condition(&team.workload("low"), "Preempted")["reason"], "InClusterQueue");

    team.delete("Job", "urgent");
    await_pods(&["least", "low", "medium"]);
    let evictions = ["least", "low", "medium"]
        .map(|name| team.workload(name)["status"]["schedulingStats"]["evictions"][0]["count"].clone());
    assert_eq!(json!(evictions), json!([null, 1, null]));
    Ok(())
}

#[test]
fn a_lender_reclaims_and_the_victims_controller_releases_the_quota() {
    let (shared, cohort) = (shared(), json!({"cohortName": "share-reclaim"}));
    let owner = Team::new(
        &shared.api,
        "share-owner",
        2,
        cohort.clone().with(json!({"preemption": {"reclaimWithinCohort": "Any"}})),
    );
    let borrower = Team::new(&shared.api, "share-borrower", 0, cohort);
    borrower.create(ranked("a", "2", 9));
    borrower.await_states("a=admitted");
    let job = json!({"apiVersion": "example.com/v1", "kind": "Outside", "name": "b", "uid": "job-of-b"});
    let metadata = json!({"labels": {"kueue.x-k8s.io/job-uid": "job-of-b"}, "ownerReferences": [job]});
    owner.create(workload("b", "1").with(json!({"metadata": metadata})));
    borrower.await_states("a=evicted");
    owner.await_states("b=waiting");
    let preempted = condition(&borrower.workload("a"), "Preempted");
    assert_eq!(preempted["reason"], "InCohortReclamation");
    let message = format!(
        "Preempted to accommodate a workload (UID: {}, JobUID: job-of-b) due to reclamation within the cohort; \
         preemptor path: /share-reclaim/share-owner; preemptee path: /share-reclaim/share-borrower",
        owner.workload("b")["metadata"]["uid"].as_str().unwrap()
    );
    assert_eq!([&preempted["message"], &condition(&borrower.workload("a"), "Evicted")["message"]], [&message; 2]);

    borrower.release("a");
    owner.await_states("b=admitted");
    borrower.await_states("a=waiting");
    borrower.await_event("Workload", "a", "EvictedDueToPreempted");
    owner.await_event("Workload", "b", "PreemptedWorkload");
    let preemptions =
        metric(&shared.manager, "kueue_preempted_workloads_total", &["\"share-owner\"", "InCohortReclamation"]);
    let evictions = metric(&shared.manager, "kueue_evicted_workloads_total", &["\"share-borrower\"", "Preempted"]);
    assert_eq!([preemptions, evictions].as_slice(), [1.0, 1.0]);
}

#[test]
fn a_cycle_of_cohorts_is_reported_on_its_queues_until_it_is_broken() {
    let api = &shared().api;
    for (name, parent) in [("share-x", "share-y"), ("share-y", "share-x")] {
        let spec = json!({"parentName": parent, "resourceGroups": quota(&[("default", 1.into())])});
        api.create(&json!({"kind": "Cohort", "metadata": {"name": name}, "spec": spec}));
    }
    let team = Team::new(api, "share-cycle", 0, json!({"cohortName": "share-x"}));
    await_eq("CohortCycle", || condition(&team.cluster_queue(), "Active")["reason"].clone());
    team.create(workload("a", "2"));
    team.await_states("a=waiting");
    api.patch("Cohort", "share-y", &json!({"spec": {"parentName": null}}));
    team.await_states("a=admitted");
}

#[test]
fn a_guaranteed_run_time_delays_a_preemption_with_no_further_event() {
    let team =
        Team::new(&shared().api, "share-guarantee", 1, json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    team.api.patch(
        "ClusterQueue",
        &team.name,
        &json!({"metadata": {"annotations": {"berth.dev/guaranteed-run-time": "3s"}}}),
    );
    await_eq(true, || team.cluster_queue()["status"]["pendingWorkloads"] == 0);
    team.create(workload("a", "1"));
    team.await_states("a=admitted");
    team.create(ranked("b", "1", 9));
    team.await_states("a=evicted b=waiting");
    assert!(seconds_until_eviction(&team.workload("a")) >= 3);
}

#[test]
fn in_a_queue_of_short_jobs_a_new_victim_gets_five_seconds_to_finish() {
    let team =
        Team::new(&shared().api, "share-short", 1, json!({"preemption": {"withinClusterQueue": "LowerPriority"}}));
    team.create(workload("a", "1"));
    team.await_states("a=admitted");
    let at_once = condition(&team.workload("a"), "QuotaReserved").with(json!({"type": "Finished"}));
    team.api.apply_status("Workload", &team.key("a"), "test", &json!({"conditions": [at_once]})).ok();
    team.create(workload("b", "1"));
    team.await_states("a=finished b=admitted");
    team.create(ranked("c", "1", 9));
    team.await_states("a=finished b=evicted c=waiting");
    assert!(seconds_until_eviction(&team.workload("b")) >= 5);
}

#[test]
fn fair_sharing_evens_out_and_its_claims_survive_a_restart() {
    let cluster = Cluster::start(Level::Api).unwrap();
    let (api, mut manager) = (Api::new(&cluster), manager(&cluster, "queue: {fairSharing: {}}"));
    let spec = json!({"cohortName": "all", "fairSharing": {"weight": 0}, "preemption": {"reclaimWithinCohort": "Any"}});
    let [first, second] = ["first", "second"].map(|name| Team::new(&api, name, 0, spec.clone()));
    let shared_quota = json!({"resourceGroups": quota(&[("default", 8.into())])});
    api.create(&json!({"kind": "Cohort", "metadata": {"name": "all"}, "spec": shared_quota}));
    let count = |team: &Team, state| team.states().matches(state).count();
    let submit = |team: &Team| (0..8).for_each(|i| drop(team.create(workload(&format!("w{i}"), "1"))));
    submit(&first);
    await_eq(8, || count(&first, "admitted"));
    submit(&second);
    await_eq([4, 8], || [count(&first, "evicted"), count(&second, "waiting")]);

    manager.kill().unwrap();
    api.delete("ValidatingWebhookConfiguration", "berth");
    let victims = first.states();
    let victims = victims.split(' ').filter_map(|state| state.strip_suffix("=evicted"));
    victims.for_each(|name| await_eq(200, || first.try_release(name).code));
    manager.restart().unwrap();
    await_eq([4, 4, 4], || [count(&first, "admitted"), count(&first, "waiting"), count(&second, "admitted")]);
    await_eq(i64::MAX, || second.cluster_queue()["status"]["fairSharing"]["weightedShare"].clone());
    let evicted = [first, second].map(|team| team.list("Workload")).concat();
    let evictions =
        evicted.iter().filter_map(|each| each["status"]["schedulingStats"]["evictions"][0]["count"].as_u64());
    assert_eq!(evictions.sum::<u64>(), 4);

    let share = || metric(&manager, "kueue_cluster_queue_weighted_share", &["\"second\""]).to_string();
    assert_eq!(share(), "NaN");
    api.patch("ClusterQueue", "second", &json!({"spec": {"fairSharing": {"weight": 16}}}));
    await_eq("31.25", share);
    await_eq(32, || api.get("ClusterQueue", "second")["status"]["fairSharing"]["weightedShare"].clone());
}

#[test]
fn resources_are_transformed_and_local_queues_are_served_by_their_usage() {
    let config = "
        queue:
          admissionFairSharing: {usageHalfLifeTime: 1h, usageSamplingInterval: 1s}
          resources:
            excludeResourcePrefixes: [example.com/free]
            transformations: [{input: example.com/slice, strategy: Replace, outputs: {cpu: 500m}}]";
    let cluster = Cluster::start(Level::Api).unwrap();
    let (api, _manager) = (Api::new(&cluster), manager(&cluster, config));
    let team =
        Team::new(&api, "team", 100, json!({"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}));
    team.add_local_queue("modest");
    let by_age = Team::new(&api, "by-age", 1, json!({}));
    await_eq(true, || {
        by_age.get("LocalQueue", "main")["status"]["fairSharing"]["admissionFairSharingStatus"].is_object()
    });
    let mut first = workload("a", "98");
    let requests = json!({"cpu": 98, "example.com/slice": 4, "example.com/free": 1});
    first["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"]["requests"] = requests;
    team.create(first);
    team.await_states("a=admitted");
    assert_eq!(
        team.workload("a")["status"]["admission"]["podSetAssignments"][0]["resourceUsage"],
        json!({"cpu": "100"})
    );

    let consumed = || team.get("LocalQueue", "main")["status"]["fairSharing"]["admissionFairSharingStatus"].clone();
    await_eq(true, || consumed()["consumedResources"]["cpu"].is_string());
    team.create(ranked("b", "100", 9));
    team.create(workload("c", "100").with(json!({"spec": {"queueName": "modest"}})));
    team.await_states("a=admitted b=waiting c=waiting");
    team.finish("a");
    team.await_states("a=finished b=waiting c=admitted");
}

#[test]
fn a_cohorts_series_go_with_it_whether_it_was_declared_or_only_named() {
    let (api, manager) = (&shared().api, &shared().manager);
    api.create(
        &json!({"kind": "Cohort", "metadata": {"name": "share-gone"}, "spec": {"parentName": "share-gone-root"}}),
    );
    let team = Team::new(api, "share-leaver", 1, json!({"cohortName": "share-gone"}));
    await_eq(true, || manager.metrics().unwrap().contains("root_cohort=\"share-gone-root\""));
    team.create(workload("a", "1"));
    await_eq(2.0, || metric(manager, "kueue_cohort_subtree_admitted_workloads_total", &["\"share-gone"]));
    api.patch("ClusterQueue", &team.name, &json!({"spec": {"cohortName": null}}));
    api.delete("Cohort", "share-gone");
    await_eq(false, || manager.metrics().unwrap().contains("cohort=\"share-gone"));
}

#[test]
fn a_stored_claim_keeps_its_room_in_version_1_and_with_a_placement_on_a_thousand_nodes() {
    let nodes: Vec<_> = (0..1000).map(|i| format!("{i:063}")).collect();
    let slice = json!({"domainCount": 1000, "podCounts": {"universal": 1}, "valuesPerLevel": [{"individual": {"roots": nodes}}]});
    let placement = json!({"topologyAssignment": {"levels": ["kubernetes.io/hostname"], "slices": [slice]}});
    // On a fixed flavor, a claim on nodes that do not exist would rightly be dropped.
    shared().api.create(&autoscaled_flavor("share-claim"));
    let sentence = "This quota is kept for it while its victims stop: ";
    let cases = [("1", sentence, "default", json!({})), ("2", "", "share-claim", placement)];
    for (version, sentence, flavor, placement) in cases {
        let spec = json!({"resourceGroups": quota(&[(flavor, 1.into())])});
        let team = Team::new(&shared().api, &format!("share-claim-{version}"), 0, spec);
        team.create(workload("leaving", "1"));
        team.await_states("leaving=admitted");
        team.patch_workload("leaving", json!({"spec": {"active": false}}));
        team.create(ranked("ahead", "1", 9));
        team.create(workload("claimant", "1"));
        team.await_states("ahead=waiting claimant=waiting leaving=evicted");

        let now = jiff::Timestamp::now();
        let pod_set = json!({"name": "main", "flavors": {"cpu": flavor}, "count": 1}).with(placement);
        let admission = json!({"clusterQueue": team.name, "podSetAssignments": [pod_set]});
        let text = format!("{sentence}{}", json!({"formatVersion": version, "since": now, "admission": admission}));
        let part = |(bytes, suffix)| {
            let (r#type, message) = (format!("berth.dev/QuotaClaimed{suffix}"), str::from_utf8(bytes).unwrap());
            json!({"type": r#type, "status": "True", "reason": "Preempting", "message": message, "lastTransitionTime": now})
        };
        let parts: Value = text.as_bytes().chunks(32 * 1024).zip(["", "2", "3", "4"]).map(part).collect();
        team.api.apply_status("Workload", &team.key("claimant"), "earlier-leader", &json!({"conditions": parts})).ok();

        team.release("leaving");
        await_eq("True", || condition(&team.workload("claimant"), "Admitted")["status"].clone());
        await_eq(false, || team.workload("claimant")["status"].to_string().contains("QuotaClaimed"));
        assert_eq!(condition(&team.workload("ahead"), "berth.dev/PendingReason")["reason"], "Pending");
    }
}
