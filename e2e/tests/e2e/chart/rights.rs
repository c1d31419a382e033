//! The manager under the chart's rights and webhooks, with no node.

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager, Run};
use serde_json::{Value, json};

use crate::kit::{Api, Team, With, await_eq, job, workload};

#[test]
fn the_queue_controller_needs_no_more_than_its_rights_and_fails_closed_only_where_it_should() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let values = json!({
        "webhooks": {"closedNamespaces": ["closed"]},
        "config": {"queue": {"fairSharing": {}, "objectRetentionPolicies": {"workloads": {"afterFinished": "0s"}}}},
    });
    let mut manager = Manager::under_chart(&cluster, &["queue"], &values)?;
    let api = Api::new(&cluster);
    api.create(&json!({"kind": "Cohort", "metadata": {"name": "all"}}));
    api.create(&json!({"kind": "AdmissionCheck", "metadata": {"name": "check"}, "spec": {"controllerName": "other"}}));
    api.create(&json!({"kind": "WorkloadPriorityClass", "metadata": {"name": "high"}, "value": 10}));
    let spec = json!({"cohortName": "all", "preemption": {"withinClusterQueue": "LowerPriority"}});
    let team = Team::new(&api, "open", 1, spec);

    team.create(job("low", "1", 0));
    await_eq(false, || team.get("Job", "low")["spec"]["suspend"].clone());
    team.patch("Job", "low", json!({"status": {"startTime": "2020-01-01T00:00:00Z"}}));
    team.create(job("high", "1", 0).with(json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": "high"}}})));
    team.await_states("high=admitted low=waiting");
    team.await_event("Job", "high", "Started");
    let finished = json!({"type": "Finished", "status": "True", "reason": "Succeeded", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    team.create(workload("done", "1"));
    await_eq(true, || {
        api.try_patch("Workload", "open/done", &json!({"status": {"conditions": [finished]}})).code == 404
    });
    await_eq(true, || api.get("Cohort", "all")["status"].is_object());
    await_eq(true, || api.get("AdmissionCheck", "check")["metadata"]["finalizers"].is_array());
    let policy = json!({"kind": "QueuePolicy", "metadata": {"name": "open"}, "spec": {"clusterQueues": ["open"]}});
    api.create(&policy.with(json!({"apiVersion": "berth.dev/v1alpha1"})));
    await_eq(true, || api.get("berth.dev/v1alpha1/QueuePolicy", "open")["status"].is_object());
    manager.ensure_within_rights()?;

    // A feature that is not asked for, or a kind that is not installed, is not watched.
    let metrics = manager.metrics()?;
    let watches: String = metrics.lines().filter(|line| line.starts_with("berth_watch_staleness_seconds")).collect();
    let unused = "TrainJob JobSet RayService RayCluster LeaderWorkerSet SparkApplication TFJob ProvisioningRequest \
        ProvisioningRequestConfig DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice APIService";
    let kinds = ["Job"].into_iter().chain(unused.split_whitespace());
    assert_eq!(kinds.filter(|kind| watches.contains(&format!("\"{kind}\""))).collect::<Vec<_>>(), ["Job"]);

    for question in [
        "get secrets/other --namespace=berth-system",
        "list secrets --namespace=open",
        "create pods --namespace=open",
        "bind clusterroles",
        "create podtemplates --namespace=open",
        "list resourceslices.resource.k8s.io",
        "escalate clusterroles",
        "patch customresourcedefinitions/other",
        "patch mutatingwebhookconfigurations/other",
    ] {
        let ask = format!("auth can-i --as=system:serviceaccount:berth-system:berth {question}");
        let answer = cluster.command("kubectl").args(ask.split(' ')).capture()?.stdout;
        assert_eq!(String::from_utf8(answer)?, "no\n", "{question}");
    }

    // The check above would have seen a missing right.
    api.delete("rbac.authorization.k8s.io/v1/ClusterRoleBinding", "berth-queue");
    await_eq(true, || {
        team.create(workload("", "1").with(json!({"metadata": {"generateName": "denied-"}})));
        manager.ensure_within_rights().is_err()
    });

    Team::without_queues(&api, "closed");
    manager.kill()?;
    let queued = job("late", "1", 0);
    let plain = queued.clone().with(json!({"metadata": {"labels": Value::Null}}));
    let template = json!({"metadata": {"labels": queued["metadata"]["labels"]}, "spec": queued["spec"]});
    let spec = json!({"schedule": "@daily", "jobTemplate": template});
    let cron = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "late"}, "spec": spec});
    let forged = cron.clone().with(json!({"metadata": {"annotations": {"berth.dev/submitter": "grace"}}}));
    let cases = [
        ("open", &cron, true),
        ("open", &forged, false),
        ("open", &queued, false),
        ("open", &plain, true),
        ("open", &workload("late", "1"), false),
        ("closed", &queued, false),
        ("closed", &plain, false),
        ("kube-system", &queued, true),
        ("berth-system", &queued, true),
    ];
    for (namespace, object, allowed) in cases {
        let reply = api.post(&object.clone().with(json!({"metadata": {"namespace": namespace}})), "dryRun=All");
        assert_eq!(reply.code, if allowed { 201 } else { 500 }, "{namespace}: {}", object["metadata"]);
    }
    Ok(())
}
