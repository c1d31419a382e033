//! KubeRay's kinds. No Ray runs on a simulated node, so the test answers for it.

use anyhow::Result;
use axum::Router;
use berth_e2e::{BUSYBOX, Cluster, Level, Process};
use http::Uri;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime};

use super::life::{Case, Site, live, template};
use crate::{
    declared::{RAY_CLUSTER, RAY_JOB, object},
    kinds::RAY_SERVICE,
    kit::{Team, With, await_eq, elastic, workload},
    operators::programs::Operator,
};

/// KubeRay, with a proxy on loopback that stands for every Ray.
pub(crate) fn start_kuberay(cluster: &Cluster) -> Result<(Process, Runtime)> {
    let server = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let (client, listener) = (server.block_on(cluster.client()), server.block_on(TcpListener::bind("127.0.0.1:0"))?);
    let mut operator = Operator::kuberay(cluster, "kuberay")?;
    operator.command.env("HTTP_PROXY", format!("http://{}", listener.local_addr()?));
    operator.command.env_remove("NO_PROXY").env_remove("no_proxy");
    // That container waits for the head, which on a simulated node takes for ever.
    operator.command.env("ENABLE_INIT_CONTAINER_INJECTION", "false");
    let router =
        Router::new().fallback(async move |uri: Uri| answer(client, &uri).await.unwrap_or_default().to_string());
    server.spawn(async { axum::serve(listener, router).await });
    Ok((operator.start()?, server))
}

/// A job ends as its submitter does, and a Serve application runs at once.
async fn answer(client: kube::Client, uri: &Uri) -> Result<Value> {
    let namespace = uri.host().and_then(|service| service.split('.').nth(1)).unwrap_or("default");
    let api = kube::Api::<Pod>::namespaced(client, namespace);
    if uri.path().starts_with("/api/jobs/") {
        let submitters = api.list(&ListParams::default().labels("job-name")).await?;
        let phase = submitters.into_iter().find_map(|pod| pod.status?.phase.filter(|phase| phase != "Pending"));
        return Ok(json!({"status": phase.unwrap_or("Running".into()).to_uppercase(), "stopped": true}));
    }
    // A service is ready once it has endpoints, and a simulated pod has no address.
    let address = Patch::Merge(json!({"status": {"podIP": "192.0.2.1"}}));
    for pod in api.list(&ListParams::default().fields("status.phase=Running,status.podIP=")).await? {
        api.patch_status(&pod.name_any(), &PatchParams::default(), &address).await?;
    }
    Ok(json!({"applications": {"app": {"status": "RUNNING"}}}))
}

fn ray_cluster(workers: u32) -> Value {
    let mut head = template("ray").with(json!({"spec": {"restartPolicy": null}}));
    let group =
        json!({"groupName": "workers", "replicas": workers, "minReplicas": 0, "maxReplicas": 9, "template": head});
    let ports = [("dashboard", 8265), ("serve", 8000)].map(|(name, port)| json!({"name": name, "containerPort": port}));
    head["spec"]["containers"][0]["ports"] = json!(ports);
    json!({"headGroupSpec": {"template": head}, "workerGroupSpecs": [group]})
}

pub(crate) fn cases() -> [Case; 3] {
    let pods = "head=1 workers=2";
    let job = json!({
        "rayClusterSpec": ray_cluster(2), "entrypoint": "work", "shutdownAfterJobFinishes": true,
        "submitterConfig": {"backoffLimit": 0},
    });
    let service = json!({
        "rayClusterConfig": ray_cluster(2), "serveConfigV2": "applications: []", "rayClusterDeletionDelaySeconds": 1,
    });
    [
        Case { name: "cluster", kind: RAY_CLUSTER, spec: ray_cluster(2), pods, ends_with: &[] },
        Case { name: "service", kind: RAY_SERVICE, spec: service, pods, ends_with: &[] },
        Case { name: "job", kind: RAY_JOB, spec: job, pods: "head=1 submitter=1 workers=2", ends_with: &["submitter"] },
    ]
}

#[test]
#[ignore = "needs what `make operators` fetches"]
fn rays_kinds_are_started_preempted_resumed_ended_and_deleted() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let _operator = start_kuberay(&cluster)?;
    let in_mode = |(name, mode)| {
        let [.., job] = cases();
        let spec = job.spec.with(json!({"submissionMode": mode, "submitterConfig": null}));
        Case { name, spec, pods: "head=1 workers=2", ends_with: &[], ..job }
    };
    let modes = [("sidecar", "SidecarMode"), ("http", "HTTPMode"), ("interactive", "InteractiveMode")].map(in_mode);
    Site::start(&cluster)?.play(&cases().into_iter().chain(modes).collect::<Vec<_>>())
}

#[test]
#[ignore = "needs what `make operators` fetches"]
fn a_ray_cluster_is_resized_and_a_service_is_upgraded_running_or_not() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let _operator = start_kuberay(&cluster)?;
    let (site, [ray, service, _]) = (Site::start(&cluster)?, cases());

    let team = site.team(ray.name);
    team.create(object(ray.kind, "job", &ray.spec).with(elastic()));
    ray.await_running(&team, "spot");
    let first = uids(&team);
    team.patch(ray.kind, "job", json!({"spec": ray_cluster(4)}));
    team.await_slices("1+2=WorkloadSliceReplaced 1+4=admitted");
    await_eq(5, || live(&team).len());
    team.patch(ray.kind, "job", json!({"spec": ray_cluster(9)}));
    team.await_slices("1+2=WorkloadSliceReplaced 1+4=admitted 1+9=waiting");
    await_eq([10, 5], || [team.list("Pod").len(), live(&team).len()]);
    assert!(first.iter().all(|uid| uids(&team).contains(uid)));
    team.patch(ray.kind, "job", json!({"spec": ray_cluster(0)}));
    team.await_usage("1");

    upgrade(&site.team(service.name), &service);
    site.manager.ensure_within_rights()
}

fn upgrade(team: &Team, service: &Case) {
    let edit = |image: &str| {
        let mut config = ray_cluster(2);
        config["headGroupSpec"]["template"]["spec"]["containers"][0]["image"] = image.into();
        team.patch(service.kind, "job", json!({"spec": {"rayClusterConfig": config}}));
    };
    let await_serving = |image: &str| {
        await_eq(json!([[image], true]), || {
            let (clusters, status) = (team.list(RAY_CLUSTER), team.get(service.kind, "job")["status"].take());
            let head = |cluster: &Value| cluster["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0].clone();
            let is_active = |it: &Value| it["metadata"]["name"] == status["activeServiceStatus"]["rayClusterName"];
            let images: Value = clusters.iter().map(|cluster| head(cluster)["image"].take()).collect();
            json!([images, clusters.iter().all(is_active)])
        });
        service.await_running(team, "spot");
    };
    let await_stuck_upgrade = |image: &str| {
        let serving = uids(team);
        team.create(workload("other", "3").with(json!({"spec": {"priority": 9}})));
        team.await_states("job=admitted other=admitted");
        edit(image);
        team.await_states("job=admitted job=waiting other=admitted");
        await_eq(6, || team.list("Pod").len());
        assert_eq!(uids(team), serving);
    };
    team.create(object(service.kind, "job", &service.spec));
    await_serving(BUSYBOX);
    await_stuck_upgrade("second");
    team.delete("Workload", "other");
    await_serving("second");

    // KubeRay does nothing for a service while one of its clusters is suspended.
    service.preempt(team, "spot");
    edit("edited-while-waiting");
    team.delete("Workload", "urgent");
    await_eq(3, || live(team).len());
    assert!(json!(live(team)).to_string().contains("edited-while-waiting"), "the old image has started");
    await_serving("edited-while-waiting");

    await_stuck_upgrade("held-and-resumed");
    let is_main = |it: &Value| it["metadata"]["name"] != "other" && it["status"]["admission"].is_object();
    let main = team.list("Workload").into_iter().find(is_main).unwrap();
    let set_active =
        |is: bool| team.patch("Workload", main["metadata"]["name"].as_str().unwrap(), json!({"spec": {"active": is}}));
    set_active(false);
    team.await_states("job=waiting other=admitted");
    set_active(true);
    await_eq(true, || team.list(RAY_CLUSTER).len() == 1 && live(team).len() == 3);
    team.delete("Workload", "other");
    await_serving("held-and-resumed");
}

fn uids(team: &Team) -> Vec<Value> {
    live(team).iter().map(|pod| pod["metadata"]["uid"].clone()).collect()
}
