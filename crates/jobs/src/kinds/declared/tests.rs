use berth_api::{
    Findings, Labels,
    kueue::{PodSetUpdate, names::annotation},
};
use berth_workload::PodSetInfo;
use serde_json::{Value, json};

use super::{adapter::parse, path::Path, *};
use crate::{
    job::{Role, State},
    kinds::Adapter,
};

const FIXTURE: &str = include_str!("../../../fixtures/declaration-v1.yaml");

fn adapter(kind: &str) -> Declared {
    let fixture = parse(FIXTURE).unwrap();
    Declared::new(SHIPPED.iter().find(|declaration| declaration.kind().name == kind).unwrap_or(&fixture))
}

fn pods() -> Value {
    json!({"metadata": {}, "spec": {"containers": [{"name": "c", "image": "i"}]}})
}

fn with(mut job: Value, path: &str, value: impl Into<Value>) -> Value {
    *Path::try_from(path.to_owned()).unwrap().entry(&mut job).unwrap() = value.into();
    job
}

fn example(kind: &str) -> Value {
    let replicated = |name, replicas, parallelism, completions: Option<i32>| {
        let spec = json!({"parallelism": parallelism, "completions": completions, "template": pods()});
        json!({"name": name, "replicas": replicas, "template": {"spec": spec}})
    };
    let ray = json!({"headGroupSpec": {"template": pods()}, "workerGroupSpecs": [
        {"groupName": "TPU", "replicas": 2, "numOfHosts": 4, "template": pods()},
        {"groupName": "cpu", "replicas": 0, "minReplicas": 3, "template": pods()},
    ]});
    let roles = |first: &str| json!({"Worker": {"replicas": 4, "template": pods()}, first: {"template": pods()}});
    let spec = match kind {
        "JobSet" => json!({"replicatedJobs": [replicated("z", 2, 5, Some(3)), replicated("a", 3, 4, None)]}),
        "RayJob" => json!({"rayClusterSpec": ray, "submissionMode": "K8sJobMode", "shutdownAfterJobFinishes": true}),
        "RayCluster" => ray,
        "PyTorchJob" => json!({"pytorchReplicaSpecs": roles("Master")}),
        "TFJob" => json!({"tfReplicaSpecs": roles("PS")}),
        "XGBoostJob" => json!({"xgbReplicaSpecs": roles("Master")}),
        "PaddleJob" => json!({"paddleReplicaSpecs": roles("Master")}),
        "JAXJob" => json!({"jaxReplicaSpecs": {"Worker": {"replicas": 4, "template": pods()}}}),
        "MPIJob" => json!({"mpiReplicaSpecs": roles("Launcher")}),
        _ => json!({"solvers": [{"id": "a", "rows": 3, "spares": 9, "pods": pods()}]}),
    };
    json!({"metadata": {"annotations": {"example.com/image": "i"}}, "spec": spec})
}

/// Each pod set as `name=count`, with how many pods it still needs and its extra containers, or else the error.
fn sizes(kind: &str, job: &Value) -> String {
    let describe = |Role { pod_set, needed, .. }: &Role| {
        let needs = if *needed < pod_set.count { format!("({needed})") } else { String::new() };
        let added = "+".repeat(pod_set.template.to_value()["spec"]["containers"].as_array().unwrap().len() - 1);
        format!("{}={}{needs}{added}", pod_set.name, pod_set.count)
    };
    adapter(kind)
        .read(job)
        .map_or_else(|error| error.to_string(), |job| job.roles.iter().map(describe).collect::<Vec<_>>().join(" "))
}

#[test]
fn rays_autoscaler_needs_slices_and_is_charged_to_the_head() {
    for (kind, cluster) in [("RayCluster", "spec"), ("RayJob", "spec.rayClusterSpec")] {
        let job = with(example(kind), &format!("{cluster}.enableInTreeAutoscaling"), true);
        assert!(sizes(kind, &job).contains("needs the annotation kueue.x-k8s.io/elastic-job"), "{kind}");
        let job = with(job, "metadata.annotations[kueue.x-k8s.io/elastic-job]", "true");
        let cpu = |job: &Value| {
            let head = adapter(kind).read(job).unwrap().roles[0].pod_set.template.to_value();
            head["spec"]["containers"][1]["resources"]["requests"]["cpu"].clone()
        };
        assert_eq!(cpu(&job), "500m");
        assert_eq!(cpu(&with(job, &format!("{cluster}.autoscalerOptions.resources.requests.cpu"), "2")), "2");
    }
}

#[test]
fn pod_sets_have_the_names_order_and_counts_of_their_kind() {
    let edited = |kind, path, value: Value| (kind, with(example(kind), path, value));
    let plain = |kind| (kind, example(kind));
    let one_done = edited("JobSet", "status.replicatedJobsStatus", json!([{"name": "a", "succeeded": 1}]));
    let cases = [
        (plain("JobSet"), "z=6 a=12"),
        (one_done.clone(), "z=6 a=12(8)"),
        (("JobSet", with(one_done.1, "spec.failurePolicy.maxRestarts", 1)), "z=6 a=12"),
        (plain("RayJob"), "head=1 tpu=8 cpu=3 submitter=1"),
        (edited("RayJob", "spec.submissionMode", "HTTPMode".into()), "head=1 tpu=8 cpu=3"),
        (edited("RayJob", "spec.submissionMode", "SidecarMode".into()), "head=1+ tpu=8 cpu=3"),
        (plain("RayCluster"), "head=1 tpu=8 cpu=3"),
        (edited("RayCluster", "spec.workerGroupSpecs", Value::Null), "head=1"),
        (plain("PyTorchJob"), "master=1 worker=4"),
        (edited("PyTorchJob", "spec.pytorchReplicaSpecs.Master", Value::Null), "worker=4"),
        (plain("MPIJob"), "launcher=1 worker=4"),
        (edited("TFJob", "spec.tfReplicaSpecs.Evaluator.template", pods()), "ps=1 worker=4 evaluator=1"),
        (plain("XGBoostJob"), "master=1 worker=4"),
        (plain("PaddleJob"), "master=1 worker=4"),
        (plain("JAXJob"), "worker=4"),
        (plain("Simulation"), "driver=1 a=9"),
        (edited("Simulation", "spec.proxy", true.into()), "driver=1+ a=9"),
        (edited("Simulation", "status.solvers", json!([{"id": "a", "done": 99}])), "driver=1 a=9(0)"),
    ];
    for ((kind, job), want) in cases {
        assert_eq!(sizes(kind, &job), want, "{kind} {job}");
    }
}

#[test]
fn a_job_that_cannot_be_sized_says_which_field_is_at_fault() {
    let cases = [
        ("Simulation", "spec.solvers[0].rows", Value::Null, "spec.solvers[0].rows: is missing"),
        ("Simulation", "spec.solvers[0].columns", json!(-1), "spec.solvers[0].columns: is something else"),
        ("Simulation", "spec.solvers[0].rows", json!(u64::MAX), "spec.solvers[0].pods: 18446744073709551615 pods"),
        ("Simulation", "spec.solvers[0].id", json!(7), "spec.solvers[0].id: is something else"),
        ("Simulation", "spec.solvers[0].pods", json!({"spec": 1}), "spec.solvers[0].pods: is something else"),
        ("Simulation", "spec.solvers", json!("many"), "spec.solvers: is something else"),
        ("Simulation", "metadata", json!({}), "metadata.annotations[example.com/image]: is missing"),
        ("MPIJob", "spec.mpiReplicaSpecs", json!({}), "spec: has none of the pod sets"),
        ("JobSet", "spec", json!([]), "spec.replicatedJobs: is missing"),
        ("RayCluster", "spec.enableInTreeAutoscaling", json!(true), "spec.enableInTreeAutoscaling: needs the"),
    ];
    for (kind, path, value, want) in cases {
        let error = sizes(kind, &with(example(kind), path, value));
        assert!(error.starts_with(want), "{error}");
    }
}

/// The status of the example JobSet.
fn stages(mut z: Value, mut a: Value) -> Value {
    (z["name"], a["name"]) = ("z".into(), "a".into());
    json!({"replicatedJobsStatus": [z, a]})
}

#[test]
fn a_job_set_is_ready_without_the_stages_whose_turn_has_not_come() {
    let staged =
        with(example("JobSet"), "spec.replicatedJobs[1].dependsOn", json!([{"name": "z", "status": "Complete"}]));
    let cases = [
        (stages(json!({"active": 2, "ready": 1}), json!({"active": 0})), false),
        (stages(json!({"active": 2, "ready": 2}), json!({"active": 0})), true),
        (stages(json!({"succeeded": 2}), json!({"active": 3, "ready": 2})), false),
        (stages(json!({"succeeded": 2}), json!({"active": 3, "ready": 3})), true),
    ];
    for (status, want) in cases {
        assert_eq!(
            adapter("JobSet").read(&with(staged.clone(), "status", status.clone())).unwrap().ready,
            want,
            "{status}"
        );
    }
}

#[test]
fn a_ray_job_keeps_its_pods_for_its_time_to_live() {
    let ended = with(example("RayJob"), "status.jobDeploymentStatus", "Complete");
    let keep = |job: &Value| adapter("RayJob").read(job).unwrap().ending.unwrap().keep.as_secs();
    assert_eq!([keep(&ended), keep(&with(ended.clone(), "spec.ttlSecondsAfterFinished", 600))], [0, 600]);
}

#[test]
fn signals_come_from_the_status() {
    let condition = |r#type, status| json!({"conditions": [{"type": r#type, "status": status, "message": "m"}]});
    let ray = |deployment, job| json!({"jobDeploymentStatus": deployment, "jobStatus": job, "message": "m"});
    let cases = [
        ("JobSet", json!({}), ""),
        ("JobSet", stages(json!({"ready": 2}), json!({"active": 3, "ready": 2})), "active"),
        ("JobSet", stages(json!({"ready": 2}), json!({"ready": 2, "succeeded": 1})), "ready"),
        ("JobSet", stages(json!({"ready": 2}), json!({})), ""),
        ("JobSet", condition("Completed", "False"), ""),
        ("JobSet", condition("Failed", "True"), "failed m"),
        ("RayJob", ray("", ""), ""),
        ("RayJob", ray("Suspended", ""), ""),
        ("RayJob", ray("Waiting", ""), "ready"),
        ("RayCluster", condition("RayClusterSuspended", "False"), "active"),
        ("RayCluster", condition("RayClusterSuspended", "True"), ""),
        ("RayJob", ray("Running", "SUCCEEDED"), "active"),
        ("RayJob", ray("Complete", "SUCCEEDED"), "active succeeded m"),
        ("RayJob", ray("Complete", "STOPPED"), "active failed m"),
        ("RayJob", ray("ValidationFailed", ""), "active failed m"),
        ("RayCluster", json!({"state": "ready"}), "active ready"),
        ("RayCluster", json!({"state": "failed"}), ""),
        ("MPIJob", json!({"replicaStatuses": {"Launcher": {}, "Worker": {"active": 1}}}), "active"),
        ("PyTorchJob", condition("Running", "True"), "ready"),
        ("Simulation", json!({"solvers": [{"running": 2}, {"running": 1}]}), "active ready"),
        ("Simulation", json!({"phase": "Broken", "why": "w"}), "failed w"),
        ("Simulation", condition("Done", "True"), "succeeded m"),
        ("Simulation", json!({"solvers": 1, "conditions": [1], "phase": []}), ""),
    ];
    for (kind, status, want) in cases {
        let job = adapter(kind).read(&with(example(kind), "status", status.clone())).unwrap();
        let ending =
            job.ending.map(|end| format!("{} {}", if end.succeeded { "succeeded" } else { "failed" }, end.message));
        let words = [job.active.then_some("active"), job.ready.then_some("ready"), ending.as_deref()];
        assert_eq!(words.into_iter().flatten().collect::<Vec<_>>().join(" "), want, "{kind} {status}");
    }
}

#[test]
fn each_kind_says_how_its_pods_are_numbered() {
    let of_jobs = json!({"podIndexLabel": "batch.kubernetes.io/job-completion-index", "subGroupIndexLabel": "jobset.sigs.k8s.io/job-index", "subGroupCount": 3});
    let of_replicas = json!({"podIndexLabel": "training.kubeflow.org/replica-index"});
    let last = |job: &Value, kind| adapter(kind).read(job).unwrap().roles.pop().unwrap().pod_set;
    let cases = [
        ("JobSet", of_jobs),
        ("PyTorchJob", of_replicas.clone()),
        ("MPIJob", of_replicas),
        ("RayCluster", Value::Null),
        ("Simulation", Value::Null),
    ];
    for (kind, want) in cases {
        assert_eq!(json!(last(&example(kind), kind).topology_request), want, "{kind}");
    }
    let offset = |job: &Value| last(job, "MPIJob").template.to_value()["metadata"]["annotations"].take();
    assert_eq!(offset(&example("MPIJob")), Value::Null);
    let want = json!({"kueue.x-k8s.io/pod-index-offset": "1"});
    assert_eq!(offset(&with(example("MPIJob"), "spec.runLauncherAsWorker", true)), want);
}

#[test]
fn stopping_undoes_starting() {
    for kind in ["JobSet", "RayJob", "RayCluster", "PyTorchJob", "MPIJob", "TFJob", "JAXJob", "Simulation"] {
        let (adapter, mut job) = (adapter(kind), example(kind));
        adapter.suspend(&mut job).unwrap();
        let before = adapter.read(&job).unwrap();
        let info = |role: &Role| {
            let name = role.pod_set.name.clone();
            let one = |key: &str| Labels::from([(key.to_owned(), name.clone())]);
            let (node_selector, annotations) = (one("pool"), one(annotation::WORKLOAD));
            PodSetInfo {
                update: PodSetUpdate { name, node_selector, annotations, ..PodSetUpdate::default() },
                has_topology: true,
                ..PodSetInfo::default()
            }
        };
        adapter.start(&mut job, &before.roles.iter().map(info).collect::<Vec<_>>()).unwrap();
        let running = adapter.read(&job).unwrap();
        for Role { pod_set, .. } in &running.roles {
            let spec = &pod_set.template.to_value()["spec"];
            assert_eq!(
                json!([spec["nodeSelector"]["pool"], spec["containers"][0]["image"]]),
                json!([pod_set.name, "i"])
            );
        }
        adapter.suspend(&mut job).unwrap();
        let states = [before.state, running.state, adapter.read(&job).unwrap().state];
        assert_eq!(states, [State::Suspended, State::Running, State::Stopping], "{kind}");
        adapter.stop(&mut job, &before.pod_sets()).unwrap();
        assert_eq!(adapter.read(&job).unwrap(), before, "{kind}");
    }
}

#[test]
fn a_rule_refuses_only_the_change_that_breaks_it() {
    let (fine, scaling) = (example("Simulation"), with(example("Simulation"), "spec.autoscale", true));
    let errors = [None, Some(&fine), Some(&scaling)].map(|old| {
        let mut findings = Findings::default();
        adapter("Simulation").check(&scaling, old, &mut findings);
        findings.errors.join("")
    });
    assert_eq!(errors, ["spec.autoscale: must be off", "spec.autoscale: must be off", ""]);
}

#[test]
fn a_mistake_in_a_declaration_is_named_with_its_path() {
    let errors = |declaration: &Declaration| {
        let mut findings = Findings::default();
        declaration.check("d", &mut findings);
        findings.errors.join("; ")
    };
    for declaration in SHIPPED.iter().chain([&parse(FIXTURE).unwrap()]) {
        assert_eq!(errors(declaration), "");
    }
    let cases = [
        ("formatVersion: 1", "formatVersion: 2", "d.formatVersion: this release reads only 1"),
        ("example.com/v1", "v1", "d.apiVersion: must be a custom resource's"),
        ("kind: Simulation", "kind: simulation", "d.kind: must be"),
        ("plural: simulations", "plural: a/b", "d.plural: \"a/b\" must be"),
        ("spec.control.paused", "status.paused", "d.suspend: status.paused must lead to one place in the spec"),
        ("spec.control.paused", "/spec/paused", "suspend: \"/spec/paused\" is not a path"),
        ("item.pods", "item.pods[*]", "d.podSets[1].template: item.pods[*] must lead to one place"),
        ("item.pods", "spec.pods", "d.podSets[1].template: must start with `item`"),
        ("count: 1", "count: item.size", "d.podSets[0].count: item.size needs a pod set that has `each`"),
        ("count: 1", "count: -1", "podSets[0].count: invalid type: integer `-1`"),
        ("count: 1", "count: {product: []}", "d.podSets[0].count: has an empty list"),
        ("firstOf", "first", "podSets[1].count.sum[0].product[1]"),
        ("nameFrom: item.id", "name: a", "d.podSets[1].name: cannot go with `each`"),
        ("- name: driver\n   ", "-", "d.podSets[0]: needs `name`"),
        ("cpu: 100m", "cpu: lots", "d.podSets[0].addedContainers[0]: spec.containers[0].resources.requests.cpu"),
        ("[{name: driver}]", "[]", "d.podSets[0].defaultTemplate: needs a container"),
        ("[Broken]", "[]", "d.failed: has an empty list"),
        ("reruns:", "rerun:", "rerun: unknown field"),
    ];
    for (right, wrong, want) in cases {
        let error =
            parse(&FIXTURE.replace(right, wrong)).map_or_else(|error| error.to_string(), |parsed| errors(&parsed));
        assert!(error.starts_with(want), "{wrong}: {error}");
    }
}
