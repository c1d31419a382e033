//! SparkApplication, RayService and TrainJob, under the chart's rights and with their children's kinds off.

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager};
use serde_json::{Value, json};

use super::{RAY_SERVICE, SPARK, TRAIN_JOB, WORKLOAD, await_pods, await_why, pod_sets};
use crate::{
    declared::{JOB_SET, RAY_CLUSTER, child_of, install, object},
    kit::{Api, Team, With, await_eq, condition, pods, quota, workload},
};

#[test]
fn each_kind_is_charged_for_the_pods_that_its_operator_makes() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    [SPARK, RAY_SERVICE, RAY_CLUSTER, TRAIN_JOB, JOB_SET].iter().for_each(|kind| install(&api, kind, None));
    let frameworks =
        ["batch/job", "sparkoperator.k8s.io/sparkapplication", "ray.io/rayservice", "trainer.kubeflow.org/trainjob"];
    let values = json!({"config": {"queue": {"integrations": {"frameworks": frameworks}}}});
    let mut manager = Manager::under_chart(&cluster, &["queue"], &values)?;
    api.create(
        &json!({"kind": "ResourceFlavor", "metadata": {"name": "spot"}, "spec": {"nodeLabels": {"pool": "spot"}}}),
    );
    let team = |name| {
        let mut groups = quota(&[("spot", 4.into())]);
        groups[0]["coveredResources"] = json!(["cpu", "memory"]);
        let memory = json!({"name": "memory", "nominalQuota": "8Gi"});
        groups[0]["flavors"][0]["resources"].as_array_mut().unwrap().push(memory);
        Team::new(
            &api,
            name,
            0,
            json!({"resourceGroups": groups, "preemption": {"withinClusterQueue": "LowerPriority"}}),
        )
    };
    spark_application(&cluster, &team("spark"));
    ray_service(&cluster, &mut manager, &team("ray"))?;
    train_job(&cluster, &team("train"));
    manager.ensure_within_rights()
}

fn pod_of(owner: &Value, template: &Value, name: &str) -> Value {
    child_of(owner, template.clone().with(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}})))
}

fn preempt(team: &Team) {
    team.create(workload("urgent", "4").with(json!({"spec": {"priority": 9}})));
}

#[track_caller]
fn await_suspend(team: &Team, kind: &str, name: &str, want: bool) -> Value {
    let flag = if kind == RAY_SERVICE { "/spec/rayClusterConfig/suspend" } else { "/spec/suspend" };
    await_eq(Some(want), || team.get(kind, name).pointer(flag).and_then(Value::as_bool));
    team.get(kind, name)
}

fn spark_application(cluster: &Cluster, team: &Team) {
    let spec = json!({"type": "Scala", "mode": "cluster", "driver": {"memory": "1g"}, "executor": {"instances": 2}});
    let unbounded = spec.clone().with(json!({"dynamicAllocation": {"enabled": true}}));
    assert!(team.dry_run(object(SPARK, "pi", &unbounded)).refusal().contains("maxExecutors"));
    assert_eq!(team.create(object(SPARK, "pi", &spec))["spec"]["suspend"], true);
    let started = await_suspend(team, SPARK, "pi", false);
    assert_eq!(pod_sets(&team.workload("pi")), "driver=1 executor=2");
    await_eq("4224Mi", || team.cluster_queue()["status"]["flavorsReservation"][0]["resources"][1]["total"].clone());

    let template = |role: &str| {
        let (own, mut template) = (&started["spec"][role], pods("1", 0));
        template["spec"]["containers"][0]["resources"]["requests"]["memory"] = "1408Mi".into();
        template.with(json!({"metadata": {"labels": own["labels"], "annotations": own["annotations"]}}))
    };
    let driver = team.create(pod_of(&started, &template("driver"), "driver"));
    for name in ["e1", "e2", "e3"] {
        team.create(pod_of(&driver, &template("executor"), name));
    }
    await_pods(team, "driver e1 e2 -e3");
    assert_eq!(team.get("Pod", "e1")["spec"]["nodeSelector"]["pool"], "spot");

    let report = |state: &str| team.patch(SPARK, "pi", json!({"status": {"applicationState": {"state": state}}}));
    report("RUNNING");
    preempt(team);
    assert_eq!(await_suspend(team, SPARK, "pi", true)["spec"], spec.with(json!({"suspend": true})));
    team.await_states("pi=evicted urgent=waiting");
    ["e3", "e2", "e1", "driver"].iter().for_each(|name| team.delete("Pod", name));
    report("SUSPENDED");
    team.await_states("pi=waiting urgent=admitted");
    await_why(cluster, team, "sparkapplication/pi", "It was preempted by workload/urgent");
    team.delete("Workload", "urgent");
    await_suspend(team, SPARK, "pi", false);
    report("COMPLETED");
    team.await_states("pi=finished");
}

fn ray_service(cluster: &Cluster, manager: &mut Manager, team: &Team) -> Result<()> {
    let config = |cpu| json!({"rayClusterConfig": {"headGroupSpec": {"template": pods(cpu, 0)}}});
    // As KubeRay does: a cluster with the service's labels and its present settings, and that cluster's head.
    let add_head = |cluster: &Value| {
        let name = cluster["metadata"]["name"].as_str().unwrap();
        team.create(pod_of(cluster, &cluster["spec"]["headGroupSpec"]["template"], name));
    };
    let add_cluster = |name: &str| {
        let service = team.get(RAY_SERVICE, "llm");
        add_head(&team.create(child_of(&service, object(RAY_CLUSTER, name, &service["spec"]["rayClusterConfig"]))));
    };
    team.create(workload("other", "2"));
    team.create(object(RAY_SERVICE, "llm", &config("1")));
    await_suspend(team, RAY_SERVICE, "llm", false);
    add_cluster("a");
    await_pods(team, "a");
    team.await_usage("3");

    // The old cluster serves on while the new one waits for quota, and then both are charged.
    let head = team.get("Pod", "a")["metadata"]["uid"].clone();
    team.patch(RAY_SERVICE, "llm", json!({"spec": config("3")}));
    add_cluster("b");
    team.await_states("llm=admitted llm=waiting other=admitted");
    await_pods(team, "a -b");
    team.patch("Pod", "a", json!({"status": {"phase": "Running"}}));
    await_why(cluster, team, "rayservice/llm", "Running 1 of 2 clusters");
    team.delete("Workload", "other");
    await_pods(team, "a b");
    team.await_usage("4");
    assert_eq!(team.get("Pod", "a")["metadata"]["uid"], head);

    manager.kill()?;
    team.delete(RAY_CLUSTER, "a");
    team.delete("Pod", "a");
    manager.restart()?;
    team.await_states("llm=admitted");
    team.await_usage("3");
    assert_eq!(team.get("Pod", "b")["metadata"]["annotations"][WORKLOAD], team.workload("llm")["metadata"]["name"]);

    // KubeRay 1.7 passes neither a suspension nor a resumption on to a cluster.
    preempt(team);
    await_suspend(team, RAY_SERVICE, "llm", true);
    await_suspend(team, RAY_CLUSTER, "b", true);
    team.await_states("llm=evicted urgent=waiting");
    team.delete("Pod", "b");
    team.await_states("llm=waiting urgent=admitted");
    team.delete("Workload", "urgent");
    await_suspend(team, RAY_CLUSTER, "b", false);

    // The old cluster goes before the new one has a Workload, which the new one's pod waits for.
    let none = json!({"count/workloads.kueue.x-k8s.io": 0});
    team.create(json!({"kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": {"hard": none}}));
    team.patch("ResourceQuota", "none", json!({"status": {"hard": none, "used": none}}));
    await_eq(403, || team.dry_run(workload("probe", "1")).code);
    add_cluster("c");
    await_pods(team, "-c");
    team.delete(RAY_CLUSTER, "b");
    await_pods(team, "");
    add_head(&team.get(RAY_CLUSTER, "c"));
    await_pods(team, "c");
    team.await_states("llm=admitted");
    team.delete("ResourceQuota", "none");

    // KubeRay does not see an edit until the suspended cluster is gone.
    await_eq(201, || team.dry_run(workload("probe", "1")).code);
    preempt(team);
    await_suspend(team, RAY_CLUSTER, "c", true);
    team.delete("Pod", "c");
    team.patch(RAY_SERVICE, "llm", json!({"spec": config("2")}));
    team.await_states("llm=waiting urgent=admitted");
    team.delete("Workload", "urgent");
    await_eq(0, || team.list(RAY_CLUSTER).len());
    team.await_usage("2");
    Ok(())
}

fn train_job(cluster: &Cluster, team: &Team) {
    let created = team.create(object(TRAIN_JOB, "tune", &json!({"runtimeRef": {"name": "torch"}})));
    assert_eq!(created["spec"]["suspend"], true);
    let child = |owner, kind, spec: Value| {
        team.create(child_of(owner, object(kind, "tune", &spec)).with(json!({"metadata": {"labels": null}})))
    };
    let nodes = json!({"name": "node", "template": {"spec": {"parallelism": 2, "template": pods("2", 0)}}});
    let job_set = child(&created, JOB_SET, json!({"suspend": true, "replicatedJobs": [nodes]}));
    let started = await_suspend(team, TRAIN_JOB, "tune", false);
    assert_eq!(pod_sets(&team.workload("tune")), "node=2");

    let patch = &started["spec"]["runtimePatches"][0]["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"][0];
    let template = pods("2", 0).with(patch["template"]["spec"]["template"].clone());
    let job = child(&job_set, "batch/v1/Job", json!({"template": template}));
    ["n0", "n1"].iter().for_each(|name| drop(team.create(pod_of(&job, &template, name))));
    await_pods(team, "n0 n1");
    assert_eq!(team.get("Pod", "n0")["spec"]["nodeSelector"]["pool"], "spot");
    let report = |jobs: u32| {
        let status = json!({"replicatedJobsStatus": [{"name": "node", "active": jobs, "ready": jobs, "succeeded": 0}]});
        team.patch(JOB_SET, "tune", json!({"status": status}));
    };
    report(1);
    await_eq("True", || condition(&team.workload("tune"), "PodsReady")["status"].clone());

    preempt(team);
    await_suspend(team, TRAIN_JOB, "tune", true);
    ["n0", "n1"].iter().for_each(|name| team.delete("Pod", name));
    report(0);
    team.await_states("tune=waiting urgent=admitted");
    await_why(cluster, team, "trainjob/tune", "It was preempted by workload/urgent");
    team.delete("Workload", "urgent");
    await_suspend(team, TRAIN_JOB, "tune", false);
    team.patch(TRAIN_JOB, "tune", json!({"status": {"conditions": [{"type": "Complete", "status": "True"}]}}));
    team.await_states("tune=finished");
}
