//! Distributed tasks. The CRDs are small ones of our own, and the tests play the operators.

use berth_e2e::{Run, berth_binary};
use serde_json::{Value, json};

use super::{FLY, FOREVER, await_end, await_running, field, in_queue, of_nodes, plant, site, task, workflow};
use crate::{
    declared::{RAY_CLUSTER, RAY_JOB, child_of, install},
    kit::{Team, With, await_eq, condition, workload},
};

const PYTORCH_JOB: &str = "kubeflow.org/v1/PyTorchJob";
const SPARK: &str = "sparkoperator.k8s.io/v1beta2/SparkApplication";
const GPU: &str = "example.com/gpu";

/// Makes the task of [`FOREVER`] one of this type.
fn of_type(r#type: &str, custom: &Value) -> Value {
    json!({"tasks": {FOREVER: {"type": r#type, "custom": custom}}})
}

fn await_object(team: &Team, kind: &str, name: &str) -> Value {
    await_eq(true, || team.get(kind, name).is_object());
    team.get(kind, name)
}

fn create_pod(team: &Team, owner: &Value, template: &Value, name: &str) -> Value {
    let pod = json!({"kind": "Pod", "metadata": {"name": name}, "spec": {"restartPolicy": "Never"}});
    team.create(child_of(owner, template.clone().with(pod)))
}

/// Makes the pods of a PyTorchJob once there is one, and reports that they run.
fn operate(team: &Team, name: &str) -> Value {
    let (job, mut count) = (await_object(team, PYTORCH_JOB, name), 0);
    for (role, spec) in job["spec"]["pytorchReplicaSpecs"].as_object().unwrap() {
        for index in 0..spec["replicas"].as_u64().unwrap() {
            let labels = json!({"metadata": {"labels": {"training.kubeflow.org/replica-index": index.to_string()}}});
            let template = spec["template"].clone().with(labels);
            create_pod(team, &job, &template, &format!("{name}-{}-{index}", role.to_lowercase()));
            count += 1;
        }
    }
    await_running(team, count);
    report(team, name, "Running");
    job
}

fn report(team: &Team, job: &str, r#type: &str) {
    let conditions = json!([{"type": r#type, "status": "True", "reason": "Reported"}]);
    team.patch(PYTORCH_JOB, job, json!({"status": {"conditions": conditions}}));
}

fn team_with(name: &str, quotas: &[(&str, &str)]) -> Team<'static> {
    let resources: Value = quotas.iter().map(|(name, most)| json!({"name": name, "nominalQuota": most})).collect();
    let covered: Value = quotas.iter().map(|(name, _)| *name).collect();
    let group = json!({"coveredResources": covered, "flavors": [{"name": "default", "resources": resources}]});
    let spec = json!({"resourceGroups": [group], "preemption": {"withinClusterQueue": "LowerPriority"}});
    Team::new(&site().api, name, 0, spec)
}

#[test]
fn a_gang_has_one_workload_that_it_keeps_through_a_preemption_and_its_pods_are_gated_and_pinned() {
    let site = site();
    install(&site.api, PYTORCH_JOB, None);
    let team = team_with("gang", &[("cpu", "30m"), (GPU, "3")]);
    let rival = |cpu| workload("rival", cpu).with(json!({"spec": {"priority": 9}}));
    team.create(rival("10m"));
    team.await_states("rival=admitted");
    // The finished Workload of the first task must not pass for that of the second.
    let train = task(FOREVER).with(json!({"resources": {"limits": {GPU: "1"}}}));
    let spec = json!({"nodes": {"n0": task("true"), "n1": train}, "edges": {"upstream": {"n1": ["n0"]}}});
    team.create(workflow("w", json!({"spec": spec})).with(in_queue()).with(of_type("pytorch", &json!({"workers": 2}))));
    team.await_states("rival=admitted w=finished w=waiting");
    assert_eq!(team.list(PYTORCH_JOB), Vec::<Value>::new());
    let why = site.cluster.command(berth_binary().unwrap()).args(["why", "-n", "gang", "workflow/w"]).run().unwrap();
    assert!(why.stdout.contains("Task n1: it needs at least 0.03 CPUs"), "{}", why.stdout);

    team.delete("Workload", "rival");
    let job = operate(&team, "w-n1-0");
    let name = job["metadata"]["annotations"]["kueue.x-k8s.io/workload"].as_str().unwrap();
    let admitted = team.get("Workload", name);
    let sets = admitted["spec"]["podSets"].as_array().unwrap().iter().map(|set| json!([set["name"], set["count"]]));
    assert_eq!(sets.collect::<Value>(), json!([["master", 1], ["worker", 2]]));
    assert_eq!(admitted["metadata"]["annotations"]["berth.dev/submitter"], "admin");
    for pod in await_running(&team, 3) {
        assert_eq!(pod["spec"]["nodeSelector"]["kubernetes.io/hostname"], pod["spec"]["nodeName"]);
    }
    await_eq("True", || condition(&team.get("Workload", name), "PodsReady")["status"].clone());
    create_pod(&team, &job, &job["spec"]["pytorchReplicaSpecs"]["Worker"]["template"], "surplus");
    team.await_event("Pod", "surplus", "NoQuotaForPod");
    assert!(team.get(PYTORCH_JOB, "w-n1-0")["spec"]["runPolicy"]["suspend"].is_null());

    team.create(rival("30m"));
    team.await_states("rival=admitted w=finished w=waiting");
    await_eq((0, 1), || (team.list(PYTORCH_JOB).len(), team.list("Pod").len()));
    team.delete("Workload", "rival");
    let job = operate(&team, "w-n1-1");
    assert!(job["spec"].to_string().contains("p-d-w/n1/data/1"));
    report(&team, "w-n1-1", "Succeeded");
    let node = await_end(&team, "w", "Success")["status"]["nodeStatus"]["n1"].take();
    assert!(node["berth"]["relaunches"] == 1 && node["attempts"].is_null(), "{node}");
    assert_eq!(team.get("Workload", name)["metadata"]["uid"], admitted["metadata"]["uid"]);
    assert_eq!((team.states().as_str(), team.list("Pod").len()), ("w=finished w=finished", 1));
    site.manager.ensure_within_rights().unwrap();
}

#[test]
fn a_gang_with_no_queue_is_retried_and_fails_with_its_earliest_error() {
    let site = site();
    install(&site.api, PYTORCH_JOB, None);
    let team = Team::without_queues(&site.api, "gang-errors");
    let node = task(FOREVER).with(json!({"retry": {"minAttempts": 2}}));
    team.create(of_nodes("w", json!({"n0": node})).with(of_type("pytorch", &json!({"workers": 1}))));
    operate(&team, "w-n0-0");
    report(&team, "w-n0-0", "Failed");
    operate(&team, "w-n0-1");
    for (file, code, second) in [("a", "LostPeer", 2), ("b", "Cause", 1)] {
        let error = [field(1, code), field(5, [8, second]), field(6, file)].concat();
        plant(&site.store, &team, "w", &format!("n0/data/1/error-{file}.pb"), &field(1, error));
    }
    report(&team, "w-n0-1", "Failed");
    await_end(&team, "w", "Failed Cause");
    assert_eq!((team.list("Pod"), team.list("Workload")), (vec![], vec![]));

    team.create(of_nodes("absent", json!({"n0": task(FOREVER)})).with(of_type("mpi", &json!({"numWorkers": 1}))));
    let message = await_end(&team, "absent", "Failed OperatorMissing")["status"]["message"].take();
    assert!(message.as_str().unwrap().contains("MPI Operator (kubeflow.org/v2beta1 MPIJob)"), "{message}");
}

#[test]
fn pods_that_an_operator_makes_at_a_remove_run_under_the_tasks_quota_and_go_when_it_is_aborted() {
    let api = &site().api;
    [RAY_JOB, RAY_CLUSTER, SPARK].into_iter().for_each(|kind| install(api, kind, None));
    let team = team_with("gang-owners", &[("cpu", "1"), ("memory", "9Gi")]);
    let conf = json!({"spark.driver.cores": "10m", "spark.executor.cores": "10m"});
    for (name, custom) in [("ray", json!({})), ("spark", json!({"sparkConf": conf}))] {
        team.create(of_nodes(name, json!({"n0": task(FOREVER)})).with(in_queue()).with(of_type(name, &custom)));
    }
    let job = await_object(&team, RAY_JOB, "ray-n0-0");
    let spec = &job["spec"]["rayClusterSpec"];
    let cluster = json!({"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": "ray"}, "spec": spec});
    let head = create_pod(&team, &team.create(child_of(&job, cluster)), &spec["headGroupSpec"]["template"], "head");
    let application = await_object(&team, SPARK, "spark-n0-0");
    let driver = create_pod(&team, &application, &application["spec"]["driver"]["template"], "driver");
    let executor = create_pod(&team, &driver, &application["spec"]["executor"]["template"], "executor");
    for pod in [head, driver, executor] {
        assert_eq!(pod["spec"]["schedulingGates"], json!([{"name": "berth.dev/quota"}]));
    }
    await_running(&team, 3);
    assert_eq!(team.states(), "ray=admitted spark=admitted");

    ["ray", "spark"].into_iter().for_each(|name| team.delete(FLY, name));
    await_eq([0; 5], || [FLY, RAY_JOB, SPARK, "Workload", "Pod"].map(|kind| team.list(kind).len()));
    site().manager.ensure_within_rights().unwrap();
}
