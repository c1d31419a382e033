//! Kinds that a declaration describes. Their CRDs are small ones of our own, and the tests play their controllers.

use berth_e2e::{Cluster, Level};
use serde_json::{Value, json};

use crate::kit::{Api, Team, With, await_eq, condition, job, manager, pods, quota, shared, workload};

pub(crate) const JOB_SET: &str = "jobset.x-k8s.io/v1alpha2/JobSet";
pub(crate) const RAY_JOB: &str = "ray.io/v1/RayJob";
pub(crate) const RAY_CLUSTER: &str = "ray.io/v1/RayCluster";

/// A kind, a job of it with several roles, and what its controller would report.
struct Example {
    kind: &'static str,
    spec: Value,
    suspend: &'static str,
    pod_sets: &'static str,
    running: Value,
    stopped: Value,
    /// Nothing for a kind that never finishes.
    succeeded: Option<Value>,
}

/// Installs a CRD that takes any status, and any spec unless `spec` gives its schema.
pub(crate) fn install(api: &Api, kind: &str, spec: Option<Value>) {
    let [group, version, name] = kind.split('/').collect::<Vec<_>>()[..] else { panic!("{kind}") };
    let (plural, open) =
        (name.to_lowercase() + "s", json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
    let schema = json!({"type": "object", "properties": {"spec": spec.unwrap_or(open.clone()), "status": open}});
    let version = json!({
        "name": version, "served": true, "storage": true, "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema},
    });
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": name, "plural": plural}, "versions": [version]});
    // A group under k8s.io needs the annotation.
    let metadata =
        json!({"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}});
    let crd = json!({"kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec});
    let reply = api.post(&crd, "");
    assert!([201, 409].contains(&reply.code), "{reply:?}");
    await_eq("True", || {
        condition(&api.get("CustomResourceDefinition", &format!("{plural}.{group}")), "Established")["status"].clone()
    });
}

pub(crate) fn object(kind: &str, name: &str, spec: &Value) -> Value {
    let (version, kind) = kind.rsplit_once('/').unwrap();
    json!({"apiVersion": version, "kind": kind, "metadata": job(name, "1", 0)["metadata"], "spec": spec})
}

pub(crate) fn child_of(parent: &Value, child: Value) -> Value {
    let (kind, meta) = (json!({"apiVersion": parent["apiVersion"], "kind": parent["kind"]}), &parent["metadata"]);
    let owner = kind.with(json!({"name": meta["name"], "uid": meta["uid"], "controller": true}));
    child.with(json!({"metadata": {"ownerReferences": [owner]}}))
}

fn is_true(r#type: &str) -> Value {
    json!({"conditions": [{"type": r#type, "status": "True"}]})
}

pub(crate) fn job_set() -> Value {
    let replicated = |name, replicas, parallelism, completions| {
        let spec = json!({"parallelism": parallelism, "completions": completions, "template": pods("1", 0)});
        json!({"name": name, "replicas": replicas, "template": {"spec": spec}})
    };
    json!({"replicatedJobs": [replicated("workers", 2, 3, 2), replicated("driver", 1, 1, 5)]})
}

fn ray_cluster() -> Value {
    let workers = json!({"groupName": "hosts", "replicas": 2, "numOfHosts": 2, "template": pods("1", 0)});
    json!({"headGroupSpec": {"template": pods("1", 0)}, "workerGroupSpecs": [workers]})
}

fn ray_job() -> Value {
    json!({"rayClusterSpec": ray_cluster(), "submissionMode": "K8sJobMode", "shutdownAfterJobFinishes": true})
}

fn kubeflow(kind: &'static str, field: &str, first: &str, pod_sets: &'static str) -> Example {
    let workers = |active| json!({"replicaStatuses": {"Worker": {"active": active}}});
    Example {
        kind,
        spec: json!({field: {"Worker": {"replicas": 4, "template": pods("1", 0)}, first: {"template": pods("1", 0)}}}),
        suspend: "/spec/runPolicy/suspend",
        pod_sets,
        running: is_true("Running").with(workers(4)),
        stopped: is_true("Suspended").with(workers(0)),
        succeeded: Some(is_true("Succeeded")),
    }
}

/// How often the flavor's node label stands in a job.
fn injections(job: &Value) -> usize {
    job["spec"].to_string().matches(r#""pool":"plain""#).count()
}

impl Example {
    /// Takes the job through admission, preemption, a second admission and its end. It fills most of the quota.
    fn lives(&self) {
        let (api, kind) = (&shared().api, self.kind);
        let name = format!("declared-{}", kind.rsplit('/').next().unwrap().to_lowercase());
        install(api, kind, None);
        api.create(
            &json!({"kind": "ResourceFlavor", "metadata": {"name": name}, "spec": {"nodeLabels": {"pool": "plain"}}}),
        );
        let mut groups = quota(&[(&name, 6.into())]);
        groups[0]["coveredResources"] = json!(["cpu", "memory"]);
        groups[0]["flavors"][0]["resources"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "memory", "nominalQuota": "1Gi"}));
        let preemption = json!({"withinClusterQueue": "LowerPriority"});
        let team = Team::new(api, &name, 0, json!({"resourceGroups": groups, "preemption": preemption}));
        let report = |status: &Value| team.patch(kind, "a", json!({"status": status}));
        let await_suspended = |want: bool| {
            await_eq(Some(want), || team.get(kind, "a").pointer(self.suspend).and_then(Value::as_bool));
            let want = if want { 0 } else { self.pod_sets.split(' ').count() };
            assert_eq!(injections(&team.get(kind, "a")), want);
        };

        assert_eq!(team.create(object(kind, "a", &self.spec)).pointer(self.suspend), Some(&json!(true)));
        await_suspended(false);
        let first = team.workload("a");
        let sizes = first["spec"]["podSets"].as_array().unwrap().iter();
        let sizes: Vec<_> = sizes.map(|set| format!("{}={}", set["name"].as_str().unwrap(), set["count"])).collect();
        assert_eq!(sizes.join(" "), self.pod_sets);
        report(&self.running);
        await_eq("True", || condition(&team.workload("a"), "PodsReady")["status"].clone());

        team.create(workload("urgent", "2").with(json!({"spec": {"priority": 9}})));
        await_suspended(true);
        team.await_states("a=evicted urgent=waiting");
        report(&self.stopped);
        team.await_states("a=waiting urgent=admitted");
        team.delete("Workload", "urgent");
        await_suspended(false);
        assert_eq!(team.workload("a")["metadata"]["uid"], first["metadata"]["uid"]);

        if let Some(succeeded) = &self.succeeded {
            report(succeeded);
            await_eq("Succeeded", || condition(&team.workload("a"), "Finished")["reason"].clone());
        } else {
            team.delete(kind, "a");
        }
        await_eq(0, || team.cluster_queue()["status"]["reservingWorkloads"].clone());
    }
}

#[test]
fn a_job_set_is_admitted_evicted_and_finished() {
    let jobs = |n| json!({"replicatedJobsStatus": [{"name": "workers", "active": 2 * n, "ready": 2 * n}, {"name": "driver", "ready": n}]});
    Example {
        kind: JOB_SET,
        spec: job_set(),
        suspend: "/spec/suspend",
        pod_sets: "workers=4 driver=1",
        running: jobs(1),
        stopped: jobs(0),
        succeeded: Some(is_true("Completed")),
    }
    .lives();
}

#[test]
fn a_ray_job_is_admitted_evicted_and_finished() {
    Example {
        kind: RAY_JOB,
        spec: ray_job(),
        suspend: "/spec/suspend",
        pod_sets: "head=1 hosts=4 submitter=1",
        running: json!({"jobDeploymentStatus": "Running", "rayClusterStatus": {"state": "ready"}}),
        stopped: json!({"jobDeploymentStatus": "Suspended", "rayClusterStatus": null}),
        succeeded: Some(json!({"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"})),
    }
    .lives();
}

#[test]
fn a_ray_cluster_is_admitted_evicted_and_deleted() {
    Example {
        kind: RAY_CLUSTER,
        spec: ray_cluster(),
        suspend: "/spec/suspend",
        pod_sets: "head=1 hosts=4",
        running: json!({"state": "ready"}),
        stopped: json!({"state": "suspended"}),
        succeeded: None,
    }
    .lives();
}

#[test]
fn a_pytorch_job_is_admitted_evicted_and_finished() {
    kubeflow("kubeflow.org/v1/PyTorchJob", "pytorchReplicaSpecs", "Master", "master=1 worker=4").lives();
}

#[test]
fn an_mpi_job_is_admitted_evicted_and_finished() {
    kubeflow("kubeflow.org/v2beta1/MPIJob", "mpiReplicaSpecs", "Launcher", "launcher=1 worker=4").lives();
}

#[test]
fn the_children_of_a_queued_job_are_not_charged_again_and_run_only_while_it_is_admitted() {
    let team = Team::new(&shared().api, "declared-children", 5, json!({}));
    [RAY_JOB, RAY_CLUSTER].into_iter().for_each(|kind| install(team.api, kind, None));
    let parent = team.create(object(RAY_JOB, "parent", &ray_job().with(json!({"submissionMode": "HTTPMode"}))));
    team.await_states("parent=admitted");
    let cluster = team.create(child_of(&parent, object(RAY_CLUSTER, "child", &ray_cluster())));
    let grandchild = team.create(child_of(&cluster, job("grandchild", "1", 0)));
    assert_eq!(json!([cluster["spec"]["suspend"], grandchild["spec"]["suspend"]]), json!([null, false]));
    await_eq(1, || team.get("Job", "grandchild")["status"]["ready"].clone());
    assert_eq!(team.states(), "parent=admitted");

    team.patch_workload("parent", json!({"spec": {"active": false}}));
    await_eq(true, || team.get(RAY_CLUSTER, "child")["spec"]["suspend"].clone());
    await_eq(true, || team.get("Job", "grandchild")["spec"]["suspend"].clone());
    assert_eq!(team.states(), "parent=waiting");
}

#[test]
fn a_child_goes_by_its_own_parents_workload_and_not_by_that_of_an_earlier_one_of_the_name() {
    let team = Team::new(&shared().api, "declared-namesakes", 10, json!({}));
    install(team.api, RAY_JOB, None);
    let manifest = object(RAY_JOB, "parent", &ray_job().with(json!({"submissionMode": "HTTPMode"})));
    team.create(manifest.clone());
    team.await_states("parent=admitted");
    team.patch_workload("parent", json!({"metadata": {"finalizers": ["example.com/kept"]}}));
    team.delete(RAY_JOB, "parent");
    team.await_states("parent=finished");

    let parent = team.create(manifest);
    team.await_states("parent=admitted parent=finished");
    team.create(child_of(&parent, job("child", "1", 2)));
    await_eq("True", || condition(&team.get("Job", "child"), "Complete")["status"].clone());
    assert!(!team.events("Job", "child").contains(&"Suspended".to_owned()));
}

#[test]
fn ray_settings_that_would_make_quota_wrong_are_refused_and_an_existing_cluster_is_not_charged() {
    let team = Team::new(&shared().api, "declared-refused", 9, json!({}));
    [RAY_JOB, RAY_CLUSTER].into_iter().for_each(|kind| install(team.api, kind, None));
    let (scaling, selector) =
        (json!({"enableInTreeAutoscaling": true}), json!({"clusterSelector": {"ray.io/cluster": "c"}}));
    let second_head = json!({"workerGroupSpecs": [{"groupName": "head", "template": pods("1", 0)}]});
    let cases = [
        (RAY_JOB, ray_job().with(json!({"rayClusterSpec": scaling})), "spec.rayClusterSpec.enableInTreeAutoscaling: "),
        (RAY_JOB, ray_job().with(json!({"shutdownAfterJobFinishes": null})), "spec.shutdownAfterJobFinishes: "),
        (RAY_JOB, ray_job().with(selector.clone()), "spec.clusterSelector: "),
        (RAY_CLUSTER, ray_cluster().with(scaling), "spec.enableInTreeAutoscaling: "),
        (RAY_CLUSTER, ray_cluster().with(second_head), "spec.workerGroupSpecs[0].template: another pod set is named"),
    ];
    for (kind, spec, want) in cases {
        let refusal = team.dry_run(object(kind, "a", &spec)).refusal();
        assert!(refusal.contains(want), "{refusal}");
    }

    let guest = object(RAY_JOB, "guest", &selector);
    assert!(team.dry_run(guest.clone()).warnings[0].contains("has no effect: it runs on an existing RayCluster"));
    let guest = team.create(guest);
    team.create(child_of(&guest, job("submitter", "1", 1).with(json!({"metadata": {"labels": null}}))));
    await_eq("True", || condition(&team.get("Job", "submitter"), "Complete")["status"].clone());
    assert_eq!((&team.get(RAY_JOB, "guest")["spec"], team.states().as_str()), (&selector, ""));
}

#[test]
fn an_administrator_declares_a_kind_and_hears_of_paths_that_lead_nowhere() {
    const RUN: &str = "example.com/v1/Run";
    const STRICT: &str = "example.com/v1/Strict";
    let declare = |kind: &str| {
        json!({
            "formatVersion": 1, "apiVersion": "example.com/v1", "kind": kind, "plural": kind.to_lowercase() + "s",
            "suspend": "spec.paused", "priorityClass": "spec.class", "ready": {"condition": "Ready"},
            "podSets": [{"name": "all", "template": "spec.pods", "count": "spec.size"}],
        })
    };
    let config =
        json!({"queue": {"integrations": {"frameworks": [], "declarations": [declare("Run"), declare("Strict")]}}});
    let cluster = Cluster::start(Level::Api).unwrap();
    let (_manager, api) = (manager(&cluster, &config.to_string()), Api::new(&cluster));
    let team = Team::new(&api, "team", 2, json!({}));
    api.create(&json!({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 7}));
    install(&api, RUN, None);
    let dispatched = json!({"pods": pods("1", 0), "size": 1, "managedBy": "kueue.x-k8s.io/multikueue"});
    let refusal = team.dry_run(object(RUN, "a", &dispatched)).refusal();
    assert!(refusal.contains("MultiKueue cannot send this kind to a worker"), "{refusal}");

    team.create(object(RUN, "a", &json!({"pods": pods("1", 0), "class": "high"})));
    team.await_event("Run", "a", "ErrWorkloadCompose");
    assert!(json!(team.list("Event")).to_string().contains("spec.size: is missing"));
    assert_eq!((&team.get(RUN, "a")["spec"]["paused"], team.states().as_str()), (&json!(true), ""));
    team.patch(RUN, "a", json!({"spec": {"size": 2}}));
    await_eq(false, || team.get(RUN, "a")["spec"]["paused"].clone());
    assert_eq!(team.workload("a")["spec"]["priority"], 7);

    team.patch(RUN, "a", json!({"spec": {"size": "many"}}));
    team.await_states("");
    assert_eq!(team.get(RUN, "a")["spec"]["paused"], true);

    // A CRD that is removed and comes back is watched again.
    api.delete("CustomResourceDefinition", "runs.example.com");
    await_eq(Value::Null, || api.get("CustomResourceDefinition", "runs.example.com"));
    install(&api, RUN, None);
    let spec = json!({"pods": pods("1", 0), "size": 1});
    team.create(object(RUN, "b", &spec));
    team.await_states("b=admitted");

    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    install(&api, STRICT, Some(json!({"type": "object", "properties": {"pods": open, "size": {"type": "integer"}}})));
    let unheld = team.create(object(STRICT, "c", &spec));
    team.await_event("Strict", "c", "FailedUpdate");
    let pod =
        team.dry_run(child_of(&unheld, pods("1", 0).with(json!({"kind": "Pod", "metadata": {"name": "p"}})))).ok();
    assert_eq!(pod["spec"]["schedulingGates"], json!([{"name": "berth.dev/quota"}]));
}

#[test]
fn the_kubeflow_kinds_that_are_off_by_default_are_queued_once_they_are_listed() {
    let kinds = [("TFJob", "tf"), ("XGBoostJob", "xgb"), ("PaddleJob", "paddle"), ("JAXJob", "jax")];
    let frameworks = kinds.map(|(kind, _)| format!("kubeflow.org/{}", kind.to_lowercase()));
    let cluster = Cluster::start(Level::Api).unwrap();
    let config = json!({"queue": {"integrations": {"frameworks": frameworks}}});
    let (_manager, api) = (manager(&cluster, &config.to_string()), Api::new(&cluster));
    let team = Team::new(&api, "team", 2, json!({}));
    for (kind, prefix) in kinds {
        let (kind, roles) = (format!("kubeflow.org/v1/{kind}"), format!("{prefix}ReplicaSpecs"));
        install(&api, &kind, None);
        team.create(object(&kind, prefix, &json!({roles: {"Worker": {"replicas": 2, "template": pods("1", 0)}}})));
        await_eq(false, || team.get(&kind, prefix)["spec"]["runPolicy"]["suspend"].clone());
        team.await_usage("2");
        team.patch(&kind, prefix, json!({"status": is_true("Succeeded")}));
        team.await_usage("0");
    }
    for (role, replicas) in [("ps", None), ("WORKER", Some(8))] {
        let roles =
            json!({"Chief": {"template": pods("1", 0)}, role: {"replicas": replicas, "template": pods("1", 0)}});
        let refusal = team.dry_run(object("kubeflow.org/v1/TFJob", "a", &json!({"tfReplicaSpecs": roles}))).refusal();
        assert!(refusal.contains("write the roles as"), "{refusal}");
    }
}
