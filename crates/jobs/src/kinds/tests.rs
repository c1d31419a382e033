//! The adapters that are more than a declaration.

use berth_api::{
    Findings,
    kueue::{
        PodSetUpdate,
        names::{annotation, label},
    },
};
use berth_workload::PodSetInfo;
use serde_json::{Value, json};

use super::shipped::named;
use crate::job::{Job, State};

fn pods(cpu: &str) -> Value {
    json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}})
}

fn infos(job: &Job) -> Vec<PodSetInfo> {
    let update = |name: &String| PodSetUpdate {
        name: name.clone(),
        labels: [(label::POD_SET.into(), name.clone())].into(),
        annotations: [(annotation::WORKLOAD.into(), "w".into())].into(),
        node_selector: [("flavor".into(), "spot".into())].into(),
        ..PodSetUpdate::default()
    };
    job.roles.iter().map(|role| PodSetInfo { update: update(&role.pod_set.name), ..PodSetInfo::default() }).collect()
}

/// Each pod set's count, and the requests of its first container.
fn sizes(job: &Job) -> String {
    let sizes = job.pod_sets().into_iter().map(|pod_set| {
        let requests = pod_set.template.to_value()["spec"]["containers"][0]["resources"]["requests"].take();
        let amounts = ["cpu", "memory"].into_iter().filter_map(|resource| requests[resource].as_str());
        format!("{}x{}", pod_set.count, amounts.collect::<Vec<_>>().join("+"))
    });
    sizes.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_spark_application_is_charged_what_spark_asks_for() {
    let conf = json!({"spark.executor.instances": "5", "spark.executor.memory": "8g", "spark.driver.cores": "3"});
    let dynamic = |most: Value| json!({"dynamicAllocation": {"enabled": true, "maxExecutors": most}});
    let cases = [
        (json!({"type": "Scala"}), "1x1+1408Mi 1x1+1408Mi"),
        (json!({"type": "Python", "executor": {"instances": 2, "cores": 4}}), "1x1+1433Mi 2x4+1433Mi"),
        (json!({"type": "Python", "memoryOverheadFactor": "0"}), "1x1+1408Mi 1x1+1408Mi"),
        (json!({"driver": {"cores": 2, "coreRequest": "500m", "memoryOverhead": "1g"}}), "1x500m+2048Mi 1x1+1408Mi"),
        (json!({"sparkConf": conf}), "1x3+1408Mi 5x1+9011Mi"),
        (json!({"sparkConf": conf, "executor": {"instances": 2, "memory": "512m"}}), "1x3+1408Mi 2x1+896Mi"),
        (json!({"driver": {"template": pods("9")}}), "1x1+1408Mi 1x1+1408Mi"),
        (dynamic(7.into()), "1x1+1408Mi 7x1+1408Mi"),
        (dynamic(Value::Null), "spark.dynamicAllocation.maxExecutors: is needed with dynamic allocation"),
        (json!({"driver": {"memory": "1Gi"}}), "spark.driver.memory: must be a size such as 512m or 4g"),
        (json!({"driver": {"template": {"spec": {"containers": 1}}}}), "spec.containers: must be a list"),
        (json!({"mode": "client"}), "spec.mode: must be cluster, or the driver would have no pod to charge"),
    ];
    for (spec, want) in cases {
        let (spark, job, mut findings) = (named("SparkApplication"), json!({"spec": spec}), Findings::default());
        spark.check(&job, None, &mut findings);
        assert_eq!(spark.read(&job).map_or_else(|_| findings.errors.concat(), |job| sizes(&job)), want, "{spec}");
    }
}

#[test]
fn a_spark_pod_has_all_that_the_operator_adds_and_a_stop_undoes_a_start() {
    let executor = json!({
        "gpu": {"name": "nvidia.com/gpu", "quantity": 2}, "sidecars": [{"name": "logs"}], "labels": {"a": "b"},
        "tolerations": [{"key": "own"}], "volumeMounts": [{"name": "data"}],
        "template": {"spec": {"tolerations": [{"key": "template"}]}},
    });
    let conf =
        json!({"spark.executor.resource.fpga.amount": "1", "spark.executor.resource.fpga.vendor": "example.com"});
    let written = json!({"spec": {
        "suspend": true, "nodeSelector": {"zone": "a"}, "volumes": [{"name": "data"}, {"name": "other"}],
        "sparkConf": conf, "driver": {}, "executor": executor,
    }});
    let (spark, mut job) = (named("SparkApplication"), written.clone());
    let read = spark.read(&job).unwrap();
    let limits = json!({"memory": "1408Mi", "nvidia.com/gpu": "2", "example.com/fpga": "1"});
    let resources = json!({"requests": {"cpu": "1", "memory": "1408Mi"}, "limits": limits});
    let want = json!({
        "containers": [{"name": "spark-kubernetes-executor", "resources": resources}, {"name": "logs"}],
        "nodeSelector": {"zone": "a"}, "tolerations": [{"key": "template"}, {"key": "own"}], "volumes": [{"name": "data"}],
    });
    assert_eq!(read.pod_sets()[1].template.to_value()["spec"], want);

    spark.start(&mut job, &infos(&read)).unwrap();
    let started = spark.read(&job).unwrap();
    assert_eq!((started.state, started.pod_sets()), (State::Running, read.pod_sets()));
    assert_eq!(job["spec"]["driver"]["labels"][label::POD_SET], "driver");
    // As Kueue would have added them.
    job["spec"]["executor"]["nodeSelector"] = json!({"flavor": "spot"});
    job["spec"]["executor"]["tolerations"] = json!([{"key": "own"}, {"key": "spot"}]);
    spark.suspend(&mut job).unwrap();
    assert_eq!(spark.read(&job).unwrap().state, State::Stopping);
    spark.stop(&mut job, &read.pod_sets()).unwrap();
    assert_eq!(job, written);
}

#[test]
fn a_spark_application_ends_only_where_its_operator_stops_trying() {
    let cases = [
        // (state, an executor's, active, ready, succeeded)
        ("", "", false, false, None),
        ("SUSPENDED", "", false, false, None),
        ("SUSPENDING", "", true, false, None),
        ("SUBMISSION_FAILED", "", true, false, None),
        ("RUNNING", "PENDING", true, false, None),
        ("RUNNING", "RUNNING", true, true, None),
        ("FAILING", "FAILED", true, false, None),
        ("FAILED", "FAILED", true, false, Some(false)),
        ("COMPLETED", "COMPLETED", true, false, Some(true)),
    ];
    for (state, executor, active, ready, succeeded) in cases {
        let status = json!({"applicationState": {"state": state}, "executorState": {"e": executor}});
        let job = named("SparkApplication").read(&json!({"status": status})).unwrap();
        assert_eq!((job.active, job.ready, job.ending.map(|end| end.succeeded)), (active, ready, succeeded), "{state}");
    }
}

#[test]
fn a_ray_service_runs_at_the_size_of_its_oldest_cluster_and_keeps_its_templates() {
    let cluster = |cpu, suspend| json!({"suspend": suspend, "headGroupSpec": {"template": pods(cpu)}});
    let children =
        [("1", true), ("2", false), ("3", false)].map(|(cpu, suspend)| json!({"spec": cluster(cpu, suspend)}));
    let (ray, mut service) =
        (named("RayService"), json!({"spec": {"rayClusterConfig": cluster("4", true)}, "children": children}));
    ray.prepare(&mut service).unwrap();
    let (prepared, waiting) = (service.clone(), ray.read(&service).unwrap());
    assert_eq!((waiting.state, sizes(&waiting)), (State::Suspended, "1x4".into()));

    ray.start(&mut service, &infos(&waiting)).unwrap();
    assert_eq!(sizes(&ray.read(&service).unwrap()), "1x2");
    ray.stop(&mut service, &[]).unwrap();
    assert_eq!(service, prepared);
    // As Kueue starts it.
    infos(&waiting)[0].inject(&mut service["spec"]["rayClusterConfig"]["headGroupSpec"]["template"]).unwrap();
    ray.stop(&mut service, &waiting.pod_sets()).unwrap();
    assert_eq!(service, prepared);
}

#[test]
fn a_train_job_is_patched_only_while_trainer_allows_it() {
    let (trainer, mut job) = (named("TrainJob"), json!({"spec": {"suspend": true}}));
    assert_eq!(trainer.read(&job).unwrap().roles, []);
    let nodes = json!({"name": "node", "template": {"spec": {"parallelism": 3, "template": pods("2")}}});
    job["children"] = json!([{"spec": {"replicatedJobs": [nodes]}}]);
    let read = trainer.read(&job).unwrap();
    assert_eq!((read.state, sizes(&read)), (State::Stopping, "3x2".into()));
    trainer.stop(&mut job, &[]).unwrap();
    assert_eq!(job["spec"]["runtimePatches"][0]["manager"], "kueue.x-k8s.io/manager");
    let states = [(); 2].map(|()| {
        trainer.start(&mut job, &infos(&read)).unwrap();
        trainer.read(&job).unwrap().state
    });
    assert_eq!(states, [State::Suspended, State::Running]);

    // As Kueue starts it.
    let patched = "/spec/runtimePatches/0/trainingRuntimeSpec/template/spec/replicatedJobs";
    let marks = job.pointer(patched).unwrap().clone();
    let pods = &mut job.pointer_mut(patched).unwrap()[0]["template"]["spec"]["template"];
    (pods["spec"], pods["metadata"]["annotations"]["a"]) = (json!({"nodeSelector": {"a": "b"}}), "b".into());
    for (active, want) in [(1, job.pointer(patched).unwrap().clone()), (0, marks)] {
        job["children"][0]["status"] = json!({"replicatedJobsStatus": [{"name": "node", "active": active}]});
        trainer.stop(&mut job, &[]).unwrap();
        assert_eq!(job.pointer(patched), Some(&want));
        assert_eq!(trainer.read(&job).unwrap().state, State::Suspended);
    }
}
