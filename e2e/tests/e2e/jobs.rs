//! batch/v1 Jobs, run by the real Job controller on simulated nodes.

use serde_json::{Value, json};

use crate::kit::{Team, With, await_eq, condition, job, pods, quota, shared, workload};

const QUEUE: &str = "kueue.x-k8s.io/queue-name";

fn team(name: &str, cpu: u32) -> Team<'static> {
    Team::new(&shared().api, name, cpu, json!({}))
}

fn labelled(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"labels": {key: value.into()}}})
}

fn await_running(team: &Team, count: usize) {
    await_eq(count, || team.list("Pod").iter().filter(|pod| pod["status"]["phase"] == "Running").count());
}

/// Keeps the team's pods from going away, as a slow shutdown would. `finalizers` is null to let them go.
fn pin_pods(team: &Team, finalizers: &Value) {
    for pod in team.list("Pod") {
        team.patch("Pod", pod["metadata"]["name"].as_str().unwrap(), json!({"metadata": {"finalizers": finalizers}}));
    }
}

#[test]
fn a_job_waits_while_the_quota_is_full_and_runs_when_it_is_not() {
    let team = team("job-waits", 2);
    let created = team.create(job("first", "2", 0).with(labelled("copied", "yes")));
    assert_eq!(created["spec"]["suspend"], true);
    team.await_states("first=admitted");
    team.create(job("second", "1", 1));
    team.await_states("first=admitted second=waiting");

    let (first, second) = (team.workload("first"), team.workload("second"));
    assert_eq!(
        first["metadata"]["labels"],
        json!({"copied": "yes", "kueue.x-k8s.io/job-uid": created["metadata"]["uid"]})
    );
    assert_eq!(first["metadata"]["finalizers"], json!(["kueue.x-k8s.io/resource-in-use"]));
    let assignment = json!({"name": "main", "count": 1, "flavors": {"cpu": "default"}, "resourceUsage": {"cpu": "2"}});
    assert_eq!(first["status"]["admission"], json!({"clusterQueue": "job-waits", "podSetAssignments": [assignment]}));
    assert_eq!(second["status"]["resourceRequests"], json!([{"name": "main", "resources": {"cpu": "1"}}]));
    let why = "Pod set main does not fit: it needs 1 cpu, and flavor default has insufficient unused quota";
    assert_eq!(condition(&second, "QuotaReserved")["message"], why);
    assert_eq!(team.get("Job", "second")["spec"]["suspend"], true);
    await_eq("Started", || condition(&team.workload("first"), "PodsReady")["reason"].clone());

    team.delete("Job", "first");
    team.await_states("second=finished");
    assert_eq!(condition(&team.workload("second"), "Finished")["reason"], "Succeeded");
    await_eq(Value::Null, || team.workload("second")["metadata"]["finalizers"].clone());
    for reason in ["CreatedWorkload", "Started", "FinishedWorkload"] {
        team.await_event("Job", "second", reason);
    }
    await_eq(["Admitted", "Pending", "QuotaReserved"], || {
        team.events("Workload", second["metadata"]["name"].as_str().unwrap())
    });
}

#[test]
fn a_flavor_is_injected_at_the_start_and_taken_out_at_the_stop() {
    let (api, toleration) = (&shared().api, json!({"key": "spot", "operator": "Exists"}));
    let spec = json!({"nodeLabels": {"pool": "spot"}, "tolerations": [toleration]});
    api.create(&json!({"kind": "ResourceFlavor", "metadata": {"name": "injected"}, "spec": spec}));
    let team = Team::new(api, "job-flavor", 0, json!({"resourceGroups": quota(&[("injected", 1.into())])}));
    let original = team.create(job("a", "1", 0))["spec"]["template"].clone();
    await_running(&team, 1);

    let pod = team.list("Pod").remove(0);
    assert_eq!((&pod["spec"]["nodeName"], &pod["spec"]["tolerations"][0]), (&json!("spot"), &toleration));
    assert_eq!(pod["metadata"]["annotations"]["kueue.x-k8s.io/workload"], team.workload("a")["metadata"]["name"]);
    for (label, want) in [("podset", "main"), ("local-queue-name", "main"), ("cluster-queue-name", "job-flavor")] {
        assert_eq!(pod["metadata"]["labels"][format!("kueue.x-k8s.io/{label}")], want);
    }

    team.patch_workload("a", json!({"spec": {"active": false}}));
    team.await_states("a=waiting");
    let stopped = team.get("Job", "a");
    assert_eq!((&stopped["spec"]["template"], &stopped["spec"]["suspend"]), (&original, &json!(true)));
    assert_eq!(stopped["metadata"]["annotations"], json!({"berth.dev/submitter": "admin"}));

    team.patch_workload("a", json!({"spec": {"active": true}}));
    await_running(&team, 1);
    assert_eq!(condition(&team.workload("a"), "Requeued")["reason"], "Reactivated");

    let annotated =
        |key: &str, value: Value| json!({"metadata": {"annotations": {format!("kueue.x-k8s.io/{key}"): value}}});
    let warnings = api.try_patch("Job", &team.key("a"), &annotated("priority-boost", "1".into())).warnings;
    assert!(warnings.len() == 1 && warnings[0].contains("priority-boost]: has no effect"), "{warnings:?}");
    let spoilt = annotated("job-min-parallelism", "abc".into());
    assert!(api.try_patch("Job", &team.key("a"), &spoilt).refusal().contains("\"abc\" is not a positive"));
    // Sent as the manager sends its own writes, it is stored as if there were no webhook.
    let url = "/apis/batch/v1/namespaces/job-flavor/jobs/a?fieldValidation=Ignore";
    api.request(http::Method::PATCH, url, "application/merge-patch+json", &spoilt).ok();
    team.await_states("");
    assert_eq!(team.get("Job", "a")["spec"]["template"], original);
    team.patch("Job", "a", annotated("job-min-parallelism", Value::Null));
    team.await_states("a=admitted");
    assert_eq!(team.workload("a")["spec"]["podSets"][0]["template"]["spec"]["nodeSelector"], Value::Null);
}

#[test]
fn quota_is_held_until_the_pods_of_a_deactivated_or_deleted_job_have_stopped() {
    // A pod that is bound to no node has no kubelet to end it.
    let unplaced =
        |name| job(name, "1", 0).with(json!({"spec": {"template": {"spec": {"nodeSelector": {"pool": "none"}}}}}));
    for (name, ends_by_deletion) in [("job-deactivated", false), ("job-deleted", true)] {
        let team = Team::autoscaled(&shared().api, name, 1);
        team.create(unplaced("old"));
        // A pod that is still gated uses no quota.
        await_eq(1, || team.list("Pod").iter().filter(|pod| pod["spec"]["schedulingGates"].is_null()).count());
        pin_pods(&team, &json!(["example.com/slow"]));
        if ends_by_deletion {
            team.delete("Job", "old");
        } else {
            team.patch_workload("old", json!({"spec": {"active": false}}));
        }
        await_eq(false, || team.list("Pod")[0]["metadata"]["deletionTimestamp"].is_null());
        team.create(workload("next", "1"));
        team.await_states(if ends_by_deletion { "next=waiting old=admitted" } else { "next=waiting old=evicted" });
        pin_pods(&team, &Value::Null);
        team.await_states(if ends_by_deletion { "next=admitted" } else { "next=admitted old=waiting" });
    }
}

#[test]
fn edits_to_a_suspended_job_reach_its_workload() {
    let team = team("job-edits", 2);
    team.create(job("a", "1", 0).with(json!({"spec": {"parallelism": 3}})).with(labelled(QUEUE, "typo")));
    team.await_states("a=waiting");
    let before = team.workload("a");
    assert_eq!(condition(&before, "QuotaReserved")["reason"], "Inadmissible");

    team.patch("Job", "a", labelled(QUEUE, "main"));
    await_eq(true, || {
        condition(&team.workload("a"), "QuotaReserved")["message"].to_string().contains("can give at most 2")
    });
    team.patch(
        "Job",
        "a",
        json!({"spec": {"parallelism": 2, "template": {"spec": {"nodeSelector": {"pool": "plain"}}}}}),
    );
    await_running(&team, 2);
    let after = team.workload("a");
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(after["spec"]["podSets"][0]["template"]["spec"]["nodeSelector"], json!({"pool": "plain"}));
}

#[test]
fn a_running_job_cannot_get_around_its_quota() {
    let team = team("job-cheats", 2);
    team.create(job("a", "1", 0).with(json!({"spec": {"parallelism": 1}})));
    await_running(&team, 1);
    for patch in [labelled(QUEUE, "other"), labelled(QUEUE, Value::Null)] {
        let refusal = team.api.try_patch("Job", &team.key("a"), &patch).refusal();
        assert!(refusal.contains("queue-name]: can change only while the job is suspended"), "{refusal}");
    }

    team.patch("Job", "a", json!({"spec": {"parallelism": 3}}));
    await_eq(3, || team.workload("a")["spec"]["podSets"][0]["count"].clone());
    team.await_states("a=waiting");
    await_running(&team, 0);

    team.patch("Job", "a", json!({"spec": {"suspend": false}}));
    await_eq(true, || team.get("Job", "a")["spec"]["suspend"].clone());
}

#[test]
fn a_namespaces_default_queue_takes_the_jobs_that_name_none() {
    let team = team("job-default", 1);
    let unlabelled = |name| job(name, "1", 0).with(labelled(QUEUE, Value::Null));
    assert_eq!(team.create(unlabelled("before"))["spec"]["suspend"], false);
    team.add_default_queue();
    assert_eq!(team.create(unlabelled("after"))["metadata"]["labels"][QUEUE], "default");
    team.await_states("after=admitted");
}

#[test]
fn finished_pods_give_their_quota_back() {
    let team = team("job-reclaims", 3);
    team.create(job("a", "1", 0).with(json!({"spec": {"parallelism": 3, "completions": 3}})));
    await_running(&team, 3);
    team.create(workload("b", "2"));
    team.await_states("a=admitted b=waiting");
    for pod in &team.list("Pod")[..2] {
        team.patch("Pod", pod["metadata"]["name"].as_str().unwrap(), json!({"status": {"phase": "Succeeded"}}));
    }
    team.await_states("a=admitted b=admitted");
    assert_eq!(team.workload("a")["status"]["reclaimablePods"], json!([{"name": "main", "count": 2}]));
}

#[test]
fn a_job_that_allows_it_starts_smaller_and_gets_its_size_back_when_it_stops() {
    let team = team("job-partial", 3);
    let elastic =
        json!({"metadata": {"annotations": {"kueue.x-k8s.io/job-min-parallelism": "2"}}, "spec": {"parallelism": 5}});
    team.create(job("a", "1", 0).with(elastic));
    await_running(&team, 3);
    assert_eq!(team.get("Job", "a")["spec"]["parallelism"], 3);
    team.patch_workload("a", json!({"spec": {"active": false}}));
    team.await_states("a=waiting");
    assert_eq!(team.get("Job", "a")["spec"]["parallelism"], 5);
}

#[test]
fn priority_comes_from_the_label_or_the_pods_and_follows_its_class() {
    let team = team("job-priority", 0);
    let class = |kind, name, value| team.api.create(&json!({"kind": kind, "metadata": {"name": name}, "value": value}));
    let priority = |name| {
        let spec = team.workload(name)["spec"].clone();
        (spec["priority"].as_i64(), spec["priorityClassRef"]["kind"].as_str().map(str::to_owned))
    };
    class("PriorityClass", "job-priority", 7);
    team.create(
        job("by-pods", "1", 0).with(json!({"spec": {"template": {"spec": {"priorityClassName": "job-priority"}}}})),
    );
    await_eq((Some(7), Some("PriorityClass".into())), || priority("by-pods"));

    team.create(job("by-label", "1", 0).with(labelled("kueue.x-k8s.io/priority-class", "job-priority")));
    team.await_event("Job", "by-label", "ErrWorkloadCompose");
    class("WorkloadPriorityClass", "job-priority", 100);
    await_eq((Some(100), Some("WorkloadPriorityClass".into())), || priority("by-label"));
    team.api.patch("WorkloadPriorityClass", "job-priority", &json!({"value": 200}));
    await_eq(Some(200), || priority("by-label").0);
    assert_eq!(priority("by-pods").0, Some(7));
}

#[test]
fn a_job_adopts_a_prebuilt_workload_if_it_matches() {
    let team = team("job-prebuilt", 5);
    for (name, cpu) in [("same", "1"), ("larger", "2")] {
        team.create(workload(&format!("for-{name}"), "1"));
        team.create(job(name, cpu, 0).with(labelled("kueue.x-k8s.io/prebuilt-workload-name", format!("for-{name}"))));
    }
    team.await_states("larger=finished same=admitted");
    await_running(&team, 1);
    assert_eq!(condition(&team.get("Workload", "for-larger"), "Finished")["reason"], "OutOfSync");
}

#[test]
fn a_job_that_runs_too_long_is_deactivated() {
    let team = team("job-overruns", 1);
    team.create(job("a", "1", 0).with(labelled("kueue.x-k8s.io/max-exec-time-seconds", "2")));
    await_eq("DeactivatedDueToMaximumExecutionTimeExceeded", || {
        condition(&team.workload("a"), "Evicted")["reason"].clone()
    });
    team.await_states("a=waiting");
    assert_eq!(
        (&team.workload("a")["spec"]["active"], &team.get("Job", "a")["spec"]["suspend"]),
        (&json!(false), &json!(true))
    );
}

#[test]
fn the_pods_of_an_orphaned_job_hold_its_quota_until_they_end() {
    let team = team("job-orphans", 1);
    team.create(job("a", "1", 0));
    await_running(&team, 1);
    team.api.try_delete("Job", &team.key("a"), "propagationPolicy=Orphan").ok();
    await_eq(Value::Null, || team.get("Job", "a"));
    team.create(workload("next", "1"));
    await_eq("False", || condition(&team.workload("next"), "QuotaReserved")["status"].clone());
    team.delete("Pod", team.list("Pod")[0]["metadata"]["name"].as_str().unwrap());
    await_eq("True", || condition(&team.workload("next"), "Admitted")["status"].clone());
}

#[test]
fn ordinary_mistakes_draw_a_warning_and_an_event() {
    let team = team("job-mistakes", 1);
    let requesting = |resources: Value| {
        let mut template = pods("1", 0);
        template["spec"]["containers"][0]["resources"] = resources;
        json!({"spec": {"template": template}})
    };
    let cases = [
        ("no-queue", labelled(QUEUE, "mian"), "QueueNotFound", "LocalQueue \"mian\" does not exist in namespace"),
        (
            "no-class",
            labelled("kueue.x-k8s.io/priority-class", "nope"),
            "ErrWorkloadCompose",
            "WorkloadPriorityClass \"nope\" does not",
        ),
        (
            "uncovered",
            requesting(json!({"limits": {"example.com/gpu": 1}})),
            "UncoveredResource",
            "no quota for example.com/gpu",
        ),
        ("no-requests", requesting(json!({})), "NoRequests", "requests no resources"),
    ];
    for (name, mistake, event, warning) in cases {
        let job = job(name, "1", 0).with(mistake);
        let warnings = team.dry_run(job.clone()).warnings;
        assert!(warnings.len() == 1 && warnings[0].contains(warning), "{name}: {warnings:?}");
        team.create(job);
        team.await_event("Job", name, event);
    }
    assert_eq!(team.dry_run(job("fine", "1", 0)).warnings, [""; 0]);
}

#[test]
fn a_job_with_unusable_settings_is_refused_with_the_field() {
    let team = team("job-refused", 1);
    let annotated = |key: &str, value| json!({"metadata": {"annotations": {format!("kueue.x-k8s.io/{key}"): value}}});
    let cases = [
        (labelled(QUEUE, "Not_A_Name"), "metadata.labels[kueue.x-k8s.io/queue-name]: \"Not_A_Name\" must be"),
        (labelled("kueue.x-k8s.io/max-exec-time-seconds", "0"), "max-exec-time-seconds]: \"0\" is not a positive"),
        (annotated("job-min-parallelism", "few"), "job-min-parallelism]: \"few\" is not a positive"),
        (annotated("job-min-parallelism", "1"), "must be below the Job's 1 pods"),
        (annotated("job-completions-equal-parallelism", "true"), "needs an Indexed Job"),
        (
            json!({"spec": {"managedBy": "kueue.x-k8s.io/multikueue"}}),
            "spec.managedBy: its ClusterQueue has no MultiKueue check",
        ),
    ];
    for (mistake, want) in cases {
        let refusal = team.dry_run(job("a", "1", 0).with(mistake)).refusal();
        assert!(refusal.contains(want), "{refusal}");
    }
}
