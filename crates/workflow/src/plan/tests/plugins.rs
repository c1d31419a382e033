//! What each distributed type makes of the settings that flytekit writes.

use serde_json::{Value, json};

use super::{Harness, merged, plain, queued, workflow};
use crate::{
    config::DISTRIBUTED_TYPES,
    plan::plugin::{JobState, PLUGINS, plugins_for},
};

/// A queued workflow of one task, whose pod has two GPUs and a second container.
pub(super) fn distributed(r#type: &str, custom: &Value) -> Harness {
    let main = json!({
        "name": "primary", "image": "i", "args": ["mpirun", "{{.outputPrefix}}", "", "it's"],
        "resources": {"requests": {"gpu": "2"}},
    });
    let pod = json!({"podSpec": {"containers": [{"name": "proxy", "image": "p"}, main]}});
    let config = json!({"primary_container_name": "primary"});
    let interface = json!({"outputs": {"variables": {"o0": {}}}});
    let task = json!({"type": r#type, "custom": custom, "k8sPod": pod, "config": config, "interface": interface});
    let node = merged(plain(), &json!({"task": "d"}));
    workflow(&json!({"n0": node}), &merged(queued(), &json!({"tasks": {"d": task}})))
}

/// Such as `master=1x1/1Gi/2`: the count, and the CPU, memory and GPUs of the first container.
fn charge(harness: &Harness) -> String {
    let pod_sets = harness.workloads.values().flat_map(|workload| &workload.spec.pod_sets);
    let each = pod_sets.map(|pod_set| {
        let requests = pod_set.template.to_value()["spec"]["containers"][0]["resources"]["requests"].take();
        let amounts = ["cpu", "memory", "nvidia.com/gpu"].map(|name| requests[name].as_str().unwrap_or("-"));
        format!("{}={}x{}", pod_set.name, pod_set.count, amounts.join("/"))
    });
    each.collect::<Vec<_>>().join(" ")
}

fn spec(r#type: &str, custom: &Value) -> Value {
    let mut harness = distributed(r#type, custom);
    harness.settle();
    harness.admit();
    harness.jobs.remove("w-n0-0").unwrap().0.gang.spec
}

fn ray_groups(groups: &Value) -> Value {
    json!({"rayCluster": {"workerGroupSpec": groups}})
}

fn spark(conf: &Value) -> Value {
    json!({"mainApplicationFile": "local:///e.py", "executorPath": "/py", "databricksConf": {}, "sparkConf": conf})
}

#[test]
fn every_type_has_a_plugin_and_every_plugin_a_type() {
    let mut types = PLUGINS.map(|plugin| plugin.task_type).to_vec();
    types.dedup();
    assert_eq!(types, DISTRIBUTED_TYPES);
}

#[test]
fn the_whole_gang_is_charged_in_one_workload() {
    let two = json!({"replicas": 2.0, "resources": {}});
    let one_gpu = json!({"replicas": 2.0, "resources": {"limits": [{"name": "GPU", "value": "1"}]}});
    let elastic = json!({"rdzvBackend": "c10d", "minReplicas": 1.0, "maxReplicas": 2.0, "nprocPerNode": 2.0});
    let amounts = json!({"cpu": 3.0, "nvidia.com/gpu": 1.0});
    let worker = json!({"name": "ray-worker", "resources": {"requests": amounts, "limits": amounts}});
    let group =
        json!({"groupName": "G", "replicas": 2.0, "maxReplicas": 4.0, "k8sPod": {"podSpec": {"containers": [worker]}}});
    let autoscaled = merged(ray_groups(&json!([group])), &json!({"rayCluster": {"enableAutoscaling": true}}));
    let large = json!({
        "spark.executor.instances": "3", "spark.executor.cores": "4", "spark.executor.memory": "2g",
        "spark.executor.pyspark.memory": "100m", "spark.driver.memory": "512M",
        "spark.driver.cores": "2", "spark.kubernetes.driver.request.cores": "500m",
    });
    let dynamic = json!({
        "spark.dynamicAllocation.enabled": "true", "spark.dynamicAllocation.maxExecutors": "9",
        "spark.executor.memoryOverhead": "1g", "spark.driver.memoryOverheadFactor": "1",
    });
    let cases = [
        ("pytorch", json!({"workerReplicas": one_gpu}), "master=1x1/1Gi/2 worker=2x1/1Gi/1"),
        ("pytorch", json!({"workers": 3.0}), "master=1x1/1Gi/2 worker=3x1/1Gi/2"),
        ("pytorch", json!({"workerReplicas": {"replicas": 9, "common": two}}), "master=1x1/1Gi/2 worker=2x1/1Gi/2"),
        ("pytorch", json!({"workerReplicas": two, "elasticConfig": elastic}), "worker=2x1/1Gi/2"),
        (
            "tensorflow",
            json!({"workerReplicas": two, "psReplicas": 1, "chiefReplicas": {}}),
            "ps=1x1/1Gi/2 worker=2x1/1Gi/2",
        ),
        ("mpi", json!({"workerReplicas": two, "slots": 2.0}), "launcher=1x1/1Gi/2 worker=2x1/1Gi/2"),
        ("ray", ray_groups(&json!([group])), "head=1x1/1Gi/2 g=2x3/1Gi/1 submitter=1x500m/200Mi/-"),
        ("ray", autoscaled, "head=1x1/1Gi/2 g=4x3/1Gi/1 submitter=1x500m/200Mi/-"),
        ("spark", spark(&json!({})), "driver=1x1/1433Mi/2 executor=1x1/1433Mi/2"),
        ("spark", spark(&large), "driver=1x500m/896Mi/2 executor=3x4/2967Mi/2"),
        ("spark", spark(&dynamic), "driver=1x1/2048Mi/2 executor=9x1/2048Mi/2"),
        ("spark", json!({"applicationType": "SCALA"}), "driver=1x1/1408Mi/2 executor=1x1/1408Mi/2"),
    ];
    for (r#type, custom, want) in cases {
        let mut harness = distributed(r#type, &custom);
        harness.settle();
        assert_eq!((charge(&harness).as_str(), harness.jobs.len()), (want, 0), "{custom}: {}", harness.status.message);
    }
}

#[test]
fn settings_that_cannot_be_run_fail_the_task_before_it_is_queued() {
    let group = |name: &str| json!({"groupName": name, "replicas": 1});
    let odd_pod = json!({"groupName": "g", "k8sPod": {"podSpec": {"containers": [3]}}});
    let store = json!({"name": "ray-worker", "volumeMounts": [{"name": "berth-store", "mountPath": "/all"}]});
    let cases = [
        ("pytorch", json!({"workerReplicas": {"replicas": -1}}), "workerReplicas.replicas"),
        ("pytorch", json!({"wrokers": 2}), "unknown field `wrokers`"),
        ("pytorch", json!({"workers": 10_001}), "role worker has more than 10000 pods"),
        ("pytorch", json!({"elasticConfig": {}}), "at least one worker"),
        ("tensorflow", json!({}), "at least one worker"),
        ("mpi", json!({"numWorkers": 1, "numLauncherReplicas": 2}), "launcher.replicas: must be 1"),
        ("ray", ray_groups(&json!([group("head")])), "are named head"),
        ("ray", ray_groups(&json!([group("a_b")])), "worker group \"a_b\""),
        ("ray", ray_groups(&json!(vec![group("a"); 17])), "more than 18 roles"),
        ("ray", ray_groups(&json!([odd_pod])), "must be a list of objects"),
        ("ray", ray_groups(&json!([{"k8sPod": {"podSpec": 3}}])), "spec"),
        ("ray", ray_groups(&json!([{"k8sPod": {"podSpec": {"containers": [store]}}}])), "may not mount"),
        ("spark", spark(&json!({"spark.driver.memory": "1.5g"})), "spark.driver.memory: must be a size"),
        ("spark", spark(&json!({"spark.kubernetes.namespace": "other"})), "namespace: cannot be set"),
        ("spark", spark(&json!({"spark.dynamicAllocation.enabled": "true"})), "maxExecutors: is needed"),
    ];
    for (r#type, custom, want) in cases {
        let mut harness = distributed(r#type, &custom);
        "file:///store".clone_into(&mut harness.config.storage.url);
        harness.settle();
        assert_eq!(
            (harness.ending().as_str(), harness.workloads.len()),
            ("Failed BadTaskSpecification", 0),
            "{custom}"
        );
        assert!(harness.status.message.contains(want), "{custom}: {}", harness.status.message);
    }
}

#[test]
fn each_operator_gets_the_object_that_it_expects() {
    const FOLDER: &str = "s3://b/ns/metadata/propeller/p-d-w/n0/data/0";
    let worker = json!({"replicas": 2, "image": "own", "restartPolicy": "RESTART_POLICY_ON_FAILURE"});
    let policy = json!({"cleanPodPolicy": "CLEANPOD_POLICY_ALL", "backoffLimit": 2.0});
    let pytorch = spec("pytorch", &json!({"workerReplicas": worker, "runPolicy": policy}));
    let elastic = spec("pytorch", &json!({"workers": 2, "elasticConfig": {"nprocPerNode": 4}}));
    let mpi = spec("mpi", &json!({"numWorkers": 2, "slots": 4}));
    let ray = spec("ray", &merged(ray_groups(&json!([{"groupName": "g"}])), &json!({"runtimeEnv": "e30="})));
    let spark = spec("spark", &spark(&json!({"spark.driver.cores": "2"})));
    let cases = [
        (&pytorch, "/runPolicy", json!({"cleanPodPolicy": "All", "backoffLimit": 2})),
        (&pytorch, "/pytorchReplicaSpecs/Master/restartPolicy", json!("Never")),
        (&pytorch, "/pytorchReplicaSpecs/Master/template/spec/containers/0/name", json!("pytorch")),
        (&pytorch, "/pytorchReplicaSpecs/Master/template/spec/containers/1", Value::Null),
        (&pytorch, "/pytorchReplicaSpecs/Master/template/spec/initContainers/0/restartPolicy", json!("Always")),
        (&pytorch, "/pytorchReplicaSpecs/Master/template/metadata/labels/kueue.x-k8s.io~1queue-name", Value::Null),
        (&pytorch, "/pytorchReplicaSpecs/Master/template/metadata/finalizers", Value::Null),
        (&pytorch, "/pytorchReplicaSpecs/Worker/restartPolicy", json!("OnFailure")),
        (&pytorch, "/pytorchReplicaSpecs/Worker/template/spec/containers/0/image", json!("own")),
        (&elastic, "/elasticPolicy/nProcPerNode", json!(4)),
        (&mpi, "/slotsPerWorker", json!(4)),
        (&mpi, "/runPolicy/backoffLimit", json!(0)),
        (
            &mpi,
            "/mpiReplicaSpecs/Launcher/template/spec/containers/0/args/2",
            json!("FLYTE_INTERNAL_EXECUTION_WORKFLOW"),
        ),
        (&mpi, "/mpiReplicaSpecs/Worker/template/spec/containers/0/args", Value::Null),
        (&ray, "/entrypoint", json!(format!(r"mpirun {FOLDER} '' 'it'\''s'"))),
        (&ray, "/runtimeEnvYAML", json!("{}")),
        (&ray, "/rayClusterSpec/workerGroupSpecs/0/template/spec/containers/0/args", Value::Null),
        (&spark, "/type", json!("Python")),
        (&spark, "/arguments/1", json!(FOLDER)),
        (&spark, "/sparkConf/spark.pyspark.python", json!("/py")),
        (&spark, "/sparkConf/spark.kubernetes.driver.limit.cores", json!("2")),
        (&spark, "/driver/serviceAccount", json!("spark")),
        (&spark, "/executor/template/spec/containers/0/name", json!("spark-kubernetes-executor")),
    ];
    for (spec, pointer, want) in cases {
        assert_eq!(spec.pointer(pointer).unwrap_or(&Value::Null), &want, "{pointer}");
    }
}

#[test]
fn each_status_has_its_meaning() {
    let is = |r#type: &str, status: &str| json!({"conditions": [{"type": r#type, "status": status, "reason": "Why"}]});
    let ray = |deployment: &str, job: &str| json!({"jobDeploymentStatus": deployment, "jobStatus": job});
    let spark = |state: &str| json!({"applicationState": {"state": state}});
    let cases = [
        ("pytorch", Value::Null, "starting"),
        ("pytorch", is("Running", "True"), "ready"),
        ("pytorch", is("Failed", "False"), "starting"),
        ("tensorflow", is("Succeeded", "True"), "succeeded"),
        ("mpi", is("Failed", "True"), "User Why"),
        ("ray", ray("Initializing", ""), "starting"),
        ("ray", ray("Running", "SUCCEEDED"), "ready"),
        ("ray", ray("Complete", "SUCCEEDED"), "succeeded"),
        ("ray", ray("Complete", "STOPPED"), "System RayJobFailed"),
        ("ray", ray("Failed", "FAILED"), "System RayJobFailed"),
        ("spark", spark("SUBMISSION_FAILED"), "starting"),
        ("spark", spark("RUNNING"), "ready"),
        ("spark", spark("COMPLETED"), "succeeded"),
        ("spark", spark("FAILED"), "User SparkApplicationFailed"),
    ];
    for (r#type, status, want) in cases {
        let brief = match (plugins_for(r#type).next().unwrap().state)(&status) {
            JobState::Live { is_ready, .. } => if is_ready { "ready" } else { "starting" }.to_owned(),
            JobState::Succeeded { .. } => "succeeded".to_owned(),
            JobState::Failed(failure) => format!("{:?} {}", failure.kind, failure.code),
        };
        assert_eq!(brief, want, "{status}");
    }
}
