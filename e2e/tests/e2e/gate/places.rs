//! A pod runs only while its pod set has a free place of at least its size.

use http::Method;
use serde_json::{Value, json};

use super::{
    ELASTIC, MPI_JOB, PYTORCH_JOB, await_counts, is_gated, name, pod_of, run_workers, slow_to_stop, started, team, uids,
};
use crate::{
    declared::{RAY_CLUSTER, RAY_JOB, child_of, install, object},
    kit::{Team, With, await_eq, condition, job, pods, quota, shared},
};

/// Fails if a pod gets past the gate before the job has been stopped again.
fn await_stop_with_at_most(team: &Team, most: usize) {
    await_eq(true, || {
        let pods = started(team);
        assert!(pods.len() <= most, "{} pods have started", pods.len());
        team.get("Job", "a")["spec"]["suspend"] == true && team.list("Pod").is_empty()
    });
}

#[test]
fn the_cluster_of_a_ray_job_cannot_outgrow_it() {
    let team = team("gate-ray", 2);
    [RAY_JOB, RAY_CLUSTER].into_iter().for_each(|kind| install(team.api, kind, None));
    let workers = json!([{"groupName": "workers", "replicas": 1, "template": pods("1", 0)}]);
    let cluster = json!({"headGroupSpec": {"template": pods("1", 0)}, "workerGroupSpecs": workers});
    team.create(object(RAY_JOB, "a", &json!({"rayClusterSpec": cluster, "shutdownAfterJobFinishes": true})));
    await_eq(false, || team.get(RAY_JOB, "a")["spec"]["suspend"].clone());
    let parent = team.get(RAY_JOB, "a");
    let cluster = team.create(child_of(&parent, object(RAY_CLUSTER, "child", &parent["spec"]["rayClusterSpec"])));
    let worker = &cluster["spec"]["workerGroupSpecs"][0]["template"];
    team.create(pod_of(&cluster, &cluster["spec"]["headGroupSpec"]["template"], "head"));
    for i in 0..4 {
        team.create(pod_of(&cluster, worker, &format!("w{i}")));
    }
    team.create(pod_of(&cluster, &pods("1", 0), "of-a-new-group"));
    await_counts(&team, [2, 4]);
    team.await_event("Pod", "w3", "NoQuotaForPod");

    let (annotation, label) = ("kueue.x-k8s.io/workload", "kueue.x-k8s.io/podset");
    let cases = [
        ("w3", json!({"spec": {"schedulingGates": null}}), "only Berth lifts berth.dev/quota"),
        ("w0", json!({"metadata": {"annotations": {annotation: null}}}), "cannot change"),
        ("w0", json!({"metadata": {"labels": {label: "head"}}}), "cannot change"),
        ("w0", json!({"metadata": {"labels": {"kueue.x-k8s.io/managed": "true"}}}), "managed]: cannot change"),
    ];
    for (pod, patch, want) in cases {
        let refusal = team.api.try_patch("Pod", &team.key(pod), &patch).refusal();
        assert!(refusal.contains(want), "{refusal}");
    }
    team.delete("Pod", "w0");
    await_counts(&team, [2, 3]);
    assert_eq!(started(&team).iter().map(name).collect::<Vec<_>>(), ["head", "w1"]);
    assert_eq!(team.states(), "a=admitted");
}

#[test]
fn a_job_that_is_grown_or_resumed_by_hand_starts_no_pod_beyond_its_charge() {
    let team = team("gate-grown", 2);
    team.create(
        job("a", "1", 0).with(json!({"spec": {"parallelism": 2, "completions": 20, "template": slow_to_stop(2)}})),
    );
    await_counts(&team, [2, 0]);
    team.patch("Job", "a", json!({"spec": {"parallelism": 20}}));
    await_stop_with_at_most(&team, 2);
    team.await_states("a=waiting");
    // The manager may stop it again before the Job controller has made a pod, so the test makes one too.
    let resumed = team.patch("Job", "a", json!({"spec": {"suspend": false}}));
    assert!(is_gated(&team.dry_run(pod_of(&resumed, &resumed["spec"]["template"], "early")).ok()));
    await_stop_with_at_most(&team, 0);
}

#[test]
fn a_replacement_waits_for_the_pod_that_it_replaces_to_stop() {
    let team = team("gate-replaced", 2);
    team.create(
        job("a", "1", 0).with(json!({"spec": {"parallelism": 2, "completions": 2, "template": slow_to_stop(15)}})),
    );
    await_counts(&team, [2, 0]);
    let old = started(&team).remove(0);
    team.delete("Pod", name(&old));
    await_eq(true, || {
        let pods = started(&team);
        assert!(pods.len() <= 2, "the replacement has started beside the old pod");
        pods.len() == 2 && !uids(&pods).contains(&old["metadata"]["uid"])
    });
}

#[test]
fn a_forged_child_gets_no_more_than_a_free_place_on_the_jobs_flavor() {
    let api = &shared().api;
    api.create(
        &json!({"kind": "ResourceFlavor", "metadata": {"name": "gate"}, "spec": {"nodeLabels": {"pool": "plain"}}}),
    );
    let team = Team::new(api, "gate-forged", 0, json!({"resourceGroups": quota(&[("gate", 1.into())])}));
    let owner = run_workers(&team, PYTORCH_JOB, 1);
    team.delete("Pod", "w0");
    team.create(pod_of(&owner, &pods("64", 0), "large"));
    team.create(pod_of(&owner, &pods("1", 0).with(json!({"spec": {"nodeSelector": {"pool": "spot"}}})), "astray"));
    team.create(pod_of(&owner, &pods("1", 0).with(json!({"spec": {"nodeName": "plain"}})), "bound"));
    let child = job("child", "1", 0).with(json!({"metadata": {"labels": null}, "spec": {"parallelism": 3}}));
    team.create(child_of(&owner, child));
    await_counts(&team, [1, 5]);
    let runs = team.get("Pod", "bound");
    assert_eq!(json!([runs["spec"]["nodeName"], runs["spec"]["nodeSelector"]]), json!(["plain", {"pool": "plain"}]));
    assert_eq!(team.states(), "job=admitted");

    let stale = owner.with(json!({"metadata": {"uid": "00000000-0000-0000-0000-000000000000"}}));
    let late = pod_of(&stale, &stale["spec"]["pytorchReplicaSpecs"]["Worker"]["template"], "late");
    assert!(team.dry_run(late).refusal().contains("PyTorchJob job no longer exists"));
}

#[test]
fn a_child_that_was_made_before_the_start_runs_on_the_flavor_of_each_admission() {
    let api = &shared().api;
    for pool in ["plain", "spot"] {
        let spec = json!({"nodeLabels": {"pool": pool}, "tolerations": [{"key": pool, "operator": "Exists"}]});
        api.create(&json!({"kind": "ResourceFlavor", "metadata": {"name": format!("gate-{pool}")}, "spec": spec}));
    }
    let groups = |spot: u32| json!({"resourceGroups": quota(&[("gate-spot", spot.into()), ("gate-plain", 3.into())])});
    let team = Team::new(api, "gate-launcher", 0, groups(3));
    install(api, MPI_JOB, None);
    let roles = json!({"Launcher": {"template": pods("2", 0)}, "Worker": {"template": pods("1", 0)}});
    let owner = team.create(object(MPI_JOB, "a", &json!({"mpiReplicaSpecs": roles})));
    let launcher = team.create(child_of(&owner, job("launcher", "2", 0).with(json!({"metadata": {"labels": null}}))));
    assert_eq!(launcher["spec"]["template"]["metadata"]["labels"]["kueue.x-k8s.io/podset"], "");
    let places = || {
        let place = |pod: &Value| json!([pod["metadata"]["labels"]["kueue.x-k8s.io/podset"], pod["spec"]["nodeName"]]);
        started(&team).iter().map(place).collect::<Value>()
    };
    await_eq(json!([["launcher", "spot"]]), places);

    // This child keeps what the first admission added.
    let stale = team.get(MPI_JOB, "a")["spec"]["mpiReplicaSpecs"]["Launcher"]["template"].clone();
    team.delete("Job", "launcher");
    team.patch_workload("a", json!({"spec": {"active": false}}));
    team.await_states("a=waiting");
    api.patch("ClusterQueue", &team.name, &json!({"spec": groups(0)}));
    await_eq(team.cluster_queue()["metadata"]["generation"].clone(), || {
        condition(&team.cluster_queue(), "Active")["observedGeneration"].clone()
    });
    team.patch_workload("a", json!({"spec": {"active": true}}));
    team.await_states("a=admitted");
    team.create(child_of(&owner, json!({"kind": "Job", "metadata": {"name": "stale"}, "spec": {"template": stale}})));
    await_eq(json!([["launcher", "plain"]]), places);
}

#[test]
fn a_pod_cannot_be_resized_past_its_place() {
    let team = Team::autoscaled(&shared().api, "gate-resized", 9);
    // Simulated nodes do not offer resizing, but a pod that is on no node can be resized.
    let unplaced = pods("2", 0).with(json!({"spec": {"nodeSelector": {"pool": "none"}}}));
    team.create(job("a", "2", 0).with(json!({"spec": {"template": unplaced}})));
    team.create(unplaced.with(json!({"kind": "Pod", "metadata": job("lone", "2", 0)["metadata"]})));
    await_eq(2, || started(&team).len());
    for pod in started(&team) {
        let resize = |cpu: &str| {
            let patch = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}});
            let url = format!("/api/v1/namespaces/gate-resized/pods/{}/resize", name(&pod));
            team.api.request(Method::PATCH, &url, "application/strategic-merge-patch+json", &patch)
        };
        let refusal = resize("30").refusal();
        assert!(refusal.contains("requests 30 cpu, and pod set main is charged 2 for each pod"), "{refusal}");
        resize("1").ok();
        resize("2").ok();
    }
    assert_eq!(team.states(), "a=admitted lone=admitted");
}

/// Starts a job of one pod with no requests, gives the namespace a default of 8 CPUs, and deletes the pod.
fn add_default_after_admission(team: &Team, job: impl FnOnce(Value) -> Value) -> Value {
    let mut template = pods("1", 0);
    template["spec"]["containers"][0]["resources"] = json!({});
    team.create(job(template.clone()));
    await_counts(team, [1, 0]);
    let (first, limits) = (started(team).remove(0), json!([{"type": "Container", "defaultRequest": {"cpu": "8"}}]));
    team.create(json!({"kind": "LimitRange", "metadata": {"name": "large"}, "spec": {"limits": limits}}));
    let probe = template.with(json!({"kind": "Pod", "metadata": {"name": "probe"}}));
    await_eq("8", || team.dry_run(probe.clone()).ok()["spec"]["containers"][0]["resources"]["requests"]["cpu"].clone());
    team.delete("Pod", name(&first));
    first
}

#[test]
fn a_default_that_is_added_after_admission_is_charged_before_a_pod_runs_with_it() {
    let team = team("gate-default", 2);
    let first = add_default_after_admission(&team, |pods| job("a", "1", 0).with(json!({"spec": {"template": pods}})));
    await_eq("a=waiting", || {
        assert!(uids(&started(&team)).iter().all(|uid| *uid == first["metadata"]["uid"]), "a pod of 8 CPUs runs");
        team.states()
    });
    assert_eq!(condition(&team.workload("a"), "Evicted")["reason"], "PodsTooLarge");
    team.delete("LimitRange", "large");
    await_counts(&team, [1, 0]);
}

#[test]
fn such_a_default_is_charged_also_for_a_pod_that_berth_makes() {
    let team = team("gate-default-elastic", 9);
    add_default_after_admission(&team, |pods| {
        let spec = json!({"elasticBatchReplicaSpecs": {"Worker": {"template": pods}}});
        object(ELASTIC, "a", &spec)
    });
    team.await_usage("8");
    await_counts(&team, [1, 0]);
}

#[test]
fn the_gated_pods_of_a_job_that_leaves_its_queue_start() {
    let team = team("gate-left", 0);
    install(team.api, PYTORCH_JOB, None);
    let spec = json!({"pytorchReplicaSpecs": {"Worker": {"template": pods("1", 0)}}});
    let owner = team.create(object(PYTORCH_JOB, "a", &spec));
    team.create(pod_of(&owner, &pods("1", 0), "early"));
    await_counts(&team, [0, 1]);
    team.patch(PYTORCH_JOB, "a", json!({"metadata": {"labels": null}}));
    await_counts(&team, [1, 0]);
}

#[test]
fn a_job_whose_pods_gain_a_sidecar_is_admitted_again_at_their_size() {
    let team = team("gate-sidecar", 2);
    let owner = run_workers(&team, PYTORCH_JOB, 1);
    let before = team.workload("job");
    let mut injected = pod_of(&owner, &owner["spec"]["pytorchReplicaSpecs"]["Worker"]["template"], "meshed");
    let sidecar = pods("100m", 0)["spec"]["containers"][0].clone().with(json!({"name": "proxy"}));
    injected["spec"]["containers"].as_array_mut().unwrap().push(sidecar);
    team.delete("Pod", "w0");
    team.create(injected);
    team.await_usage("1100m");
    await_eq(["meshed"], || started(&team).iter().map(|pod| name(pod).to_owned()).collect::<Vec<_>>());
    let after = team.workload("job");
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(after["status"]["schedulingStats"]["evictions"][0]["count"], 1);
}

#[test]
fn a_copy_for_debugging_belongs_to_no_job() {
    let team = team("gate-debug", 1);
    team.add_default_queue();
    team.create(job("a", "1", 0));
    await_counts(&team, [1, 0]);
    let original = started(&team).remove(0);
    let metadata = json!({"name": "copy", "annotations": original["metadata"]["annotations"]});
    let spec = original["spec"].clone().with(json!({"nodeName": null}));
    team.create(json!({"kind": "Pod", "metadata": metadata, "spec": spec}));
    team.await_states("a=admitted copy=waiting");
    team.patch("Pod", name(&original), json!({"status": {"phase": "Succeeded"}}));
    team.await_states("a=finished copy=admitted");
    await_counts(&team, [1, 0]);
}
