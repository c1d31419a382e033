//! From a Kueue that runs the kinds that are more than a declaration, has charged a claim, and has asked for nodes.

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager};
use serde_json::{Value, json};

use super::{
    doctor,
    left::{self, KUEUE_LEASE, Site, hold, owned_by, started, workload_name},
};
use crate::{
    declared::{JOB_SET, RAY_CLUSTER, child_of, install, object},
    devices::{claims, class},
    kinds::{LEADER_WORKER_SET, RAY_SERVICE, SPARK, TRAIN_JOB},
    kit::{Api, With, await_eq, condition, job, pods},
    topology::provisioning::{REQUEST, reported},
};

const FRAMEWORKS: &str = "batch/job ray.io/rayservice trainer.kubeflow.org/trainjob \
    leaderworkerset.x-k8s.io/leaderworkerset sparkoperator.k8s.io/sparkapplication";

#[test]
fn berth_restarts_none_of_these_kinds_and_keeps_kueues_charges_and_requests() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let api = Api::new(&cluster);
    for kind in [TRAIN_JOB, JOB_SET, RAY_SERVICE, RAY_CLUSTER, LEADER_WORKER_SET, SPARK, REQUEST] {
        install(&api, kind, None);
    }
    left::installation_with(&cluster, &api, &["provisioning"])?;
    let site = Site::new(&api, 9);
    let team = &site.0;
    train_job(&site);
    ray_service(&site);
    let replica = leader_worker_set(&site);
    claim(&site);
    let request = provisioning_request(&site);
    let mappings = json!([{"name": "gpus", "deviceClassNames": ["gpu.io"]}]);
    let integrations = json!({"frameworks": FRAMEWORKS.split_whitespace().collect::<Vec<_>>()});
    let config = json!({"queue": {"integrations": integrations, "resources": {"deviceClassMappings": mappings}}});

    // Berth would charge its pods' overhead too, so it has to end first.
    let spark =
        site.create(object(SPARK, "pi", &json!({"type": "Scala", "mode": "cluster", "driver": {}, "executor": {}})));
    site.workload("spark", &[owned_by(&spark, true)], ("driver", 1), true);
    let file = cluster.write_file("berth.yaml", &config.to_string())?;
    let (_, report) = doctor(&cluster, &["--controllers=queue,provisioning", "--config", file.to_str().unwrap()]);
    let report: Value = report.parse()?;
    let findings = &report["checks"][1]["findings"];
    assert_eq!(findings.as_array().unwrap().len(), 1, "{findings}");
    assert!(findings[0]["objects"].to_string().starts_with(r#"["Workload team/spark: "#), "{findings}");
    assert_eq!(findings[0]["objects"].as_array().unwrap().len(), 1, "{findings}");
    team.patch("Workload", "spark", json!({"metadata": {"finalizers": null}}));
    [("Workload", "spark"), (SPARK, "pi")].iter().for_each(|(kind, name)| team.delete(kind, name));

    let running = || {
        let admissions = team.list("Workload").into_iter().map(|mut it| it["status"]["admission"].take());
        let specs = [TRAIN_JOB, RAY_SERVICE, RAY_CLUSTER].map(|kind| team.list(kind)[0]["spec"].take());
        json!([team.list("Pod"), admissions.collect::<Value>(), specs])
    };
    let before = running();
    let manager = Manager::under_chart(&cluster, &["queue", "provisioning"], &json!({"config": config}))?;
    hold(&api, KUEUE_LEASE, "", 1);
    api.apply_status(REQUEST, &team.key("job-new-nodes-1"), "autoscaler", &reported("Provisioned")).ok();
    await_eq(false, || team.get("Job", "new")["spec"]["suspend"].clone());
    assert_eq!(team.list(REQUEST)[0]["metadata"]["uid"], request["metadata"]["uid"]);
    // The fixtures report no readiness, so each has been looked at once that is taken back.
    await_eq(["False"; 2], || ["tune", "serve"].map(|it| condition(&team.workload(it), "PodsReady")["status"].clone()));
    await_eq("1", || team.cluster_queue()["status"]["flavorsUsage"][0]["resources"][1]["total"].clone());
    assert_eq!(team.states(), format!("claim=admitted {replica}=admitted new=admitted serve=admitted tune=admitted"));
    assert_eq!(running(), before);

    for name in ["tune", "serve", &replica] {
        team.patch_workload(name, json!({"spec": {"active": false}}));
    }
    await_eq([true; 2], || {
        [(TRAIN_JOB, "tune"), (RAY_CLUSTER, "serve")]
            .map(|(kind, name)| team.get(kind, name)["spec"]["suspend"] == true)
    });
    await_eq(Value::Null, || team.get("Pod", "llm-0"));
    await_eq(false, || {
        json!([team.get(TRAIN_JOB, "tune")["spec"], team.get(RAY_SERVICE, "serve")["spec"]])
            .to_string()
            .contains("pool")
    });
    manager.ensure_within_rights()
}

/// Its child has the spec, and one pod.
fn run_below(site: &Site, job: &Value, (kind, spec): (&str, &Value), template: Value) {
    let name = job["metadata"]["name"].as_str().unwrap();
    let child = site.create(child_of(job, object(kind, name, spec)));
    site.run_pod(name, child_of(&child, template));
}

fn train_job(site: &Site) {
    let jobs =
        |template: &Value| json!({"replicatedJobs": [{"name": "node", "template": {"spec": {"template": template}}}]});
    let start = started("trainjob-tune", "node");
    let patch =
        json!({"manager": "kueue.x-k8s.io/manager", "trainingRuntimeSpec": {"template": {"spec": jobs(&start)}}});
    let job = site.create(object(TRAIN_JOB, "tune", &json!({"runtimePatches": [patch]})));
    let template = pods("1", 0).with(start);
    run_below(site, &job, (JOB_SET, &jobs(&template)), template);
    site.workload("trainjob-tune", &[owned_by(&job, true)], ("node", 1), true);
}

fn ray_service(site: &Site) {
    let template = pods("1", 0).with(started("rayservice-serve", "head"));
    let config = json!({"suspend": false, "headGroupSpec": {"template": template}});
    let service = site.create(object(RAY_SERVICE, "serve", &json!({"rayClusterConfig": config})));
    run_below(site, &service, (RAY_CLUSTER, &config), template);
    site.workload("rayservice-serve", &[owned_by(&service, true)], ("head", 1), true);
}

/// Of one replica of one pod. Returns the name of its Workload.
fn leader_worker_set(site: &Site) -> String {
    let annotations = json!({
        "kueue.x-k8s.io/pod-suspending-parent": "leaderworkerset.x-k8s.io/leaderworkerset",
        "kueue.x-k8s.io/pod-group-serving": "true",
    });
    let labels = json!({"leaderworkerset.sigs.k8s.io/name": "llm"});
    let template = pods("1", 0)
        .with(json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": {"restartPolicy": "Always"}}));
    let set =
        site.create(object(LEADER_WORKER_SET, "llm", &json!({"leaderWorkerTemplate": {"workerTemplate": template}})));
    let leaders = site.create(child_of(
        &set,
        json!({
            "kind": "StatefulSet", "metadata": {"name": "llm", "labels": labels},
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        }),
    ));
    let workload = workload_name(&set, "llm-0");
    let annotations = json!({
        "kueue.x-k8s.io/pod-group-name": workload, "kueue.x-k8s.io/prebuilt-workload-name": workload,
        "kueue.x-k8s.io/pod-group-total-count": "1", "kueue.x-k8s.io/role-hash": "main",
    });
    let marks = json!({"metadata": {"annotations": annotations, "finalizers": null}});
    let pod = Site::managed_pod().with(template).with(marks).with(started(&workload, "main"));
    let pod = site.run_pod("llm-0", child_of(&leaders, pod));
    site.workload(&workload, &[owned_by(&set, false), owned_by(&pod, false)], ("main", 1), true);
    workload
}

/// A Job whose claim's template has been deleted since, so that only its admission tells the charge.
fn claim(site: &Site) {
    let (team, marks) = (&site.0, claims("one"));
    team.api.create(&class("gpu.io", None));
    let template = pods("1", 0).with(started("job-claim", "main")).with(marks.clone());
    let job = site.create(job("claim", "1", 0).with(json!({"spec": {"template": template}})));
    site.run_pod("claim", child_of(&job, template));
    let charge = json!({"flavors": {"gpus": "default"}, "resourceUsage": {"gpus": "1"}});
    site.workload_with("job-claim", &[owned_by(&job, true)], ("main", 1), true, (marks, charge));
}

/// A Job that has quota on a flavor of its own, and waits for its nodes.
fn provisioning_request(site: &Site) -> Value {
    let (team, api, named) = (&site.0, site.0.api, json!({"metadata": {"name": "nodes"}}));
    let config = json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ProvisioningRequestConfig"});
    let class = json!({"provisioningClassName": "example.com"});
    api.create(&named.clone().with(config).with(json!({"spec": class})));
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": "nodes"});
    let check = json!({"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters});
    api.create(&named.clone().with(json!({"kind": "AdmissionCheck", "spec": check})));
    api.create(&named.with(json!({"kind": "ResourceFlavor"})));
    let resources = ["cpu", "gpus"].map(|name| json!({"name": name, "nominalQuota": 9}));
    let flavors = ["default", "nodes"].map(|name| json!({"name": name, "resources": resources}));
    let spec = json!({
        "resourceGroups": [{"coveredResources": ["cpu", "gpus"], "flavors": flavors}],
        "admissionChecksStrategy": {"admissionChecks": [{"name": "nodes", "onFlavors": ["nodes"]}]},
    });
    api.patch("ClusterQueue", "team", &json!({"spec": spec}));

    let job = site.create(job("new", "1", 0).with(json!({"spec": {"suspend": true}})));
    let flavor = json!({"flavors": {"cpu": "nodes"}});
    site.workload_with("job-new", &[owned_by(&job, true)], ("main", 1), true, (json!({}), flavor));
    let workload = team.get("Workload", "job-new");
    let reserved = condition(&workload, "QuotaReserved");
    let pending = json!({"name": "nodes", "state": "Pending", "message": "", "lastTransitionTime": reserved["lastTransitionTime"]});
    team.patch("Workload", "job-new", json!({"status": {"conditions": [reserved], "admissionChecks": [pending]}}));
    let pod_sets = json!([{"podTemplateRef": {"name": "ppt-job-new-nodes-1-main"}, "count": 1}]);
    let request = object(REQUEST, "job-new-nodes-1", &class.with(json!({"podSets": pod_sets})));
    let labels = json!({"kueue.x-k8s.io/queue-name": null, "kueue.x-k8s.io/managed": "true"});
    site.create(child_of(&workload, request.with(json!({"metadata": {"labels": labels}}))))
}
