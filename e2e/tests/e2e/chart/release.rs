//! Berth as pods on a real node, from `helm install` to `helm uninstall`.

use anyhow::{Context, Result};
use berth_e2e::{Cluster, Level, Prometheus, Run, berth_binary, chart, check_metrics, require_root, until};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::{client_configs, helm};
use crate::{
    faults::under_load,
    kit::{Api, Team, With, await_eq, condition, job},
    manager::{store_old_versions, stored_versions},
};

const SERVICE_MONITOR: &str = "monitoring.coreos.com/v1/ServiceMonitor";
const WAIT: [&str; 2] = ["--wait", "--timeout=3m"];

fn start() -> Result<(Cluster, Value)> {
    let cluster = Cluster::start(Level::Node)?;
    cluster.load_image("local/berth:test", &berth_binary()?)?;
    Ok((cluster, json!({"image": {"repository": "local/berth", "tag": "test", "pullPolicy": "Never"}})))
}

fn install(cluster: &Cluster, values: &Value, flags: &[&str]) -> Result<()> {
    helm(cluster, "install", values, &[&WAIT, flags].concat())?;
    // kube-proxy learns of the ready pods a moment after Helm does.
    chart::await_webhooks(cluster, &chart::render(values)?)
}

fn uninstall(cluster: &Cluster) -> Result<()> {
    cluster.helm(&[&["uninstall", "berth", "--namespace", chart::NAMESPACE][..], &WAIT].concat()).map(drop)
}

/// Submits a Job whose container runs until it is told to [`finish`].
fn submit(team: &Team, name: &str) {
    let mut job = job(name, "100m", 0);
    job["spec"]["template"]["spec"]["containers"][0]["command"] =
        json!(["sh", "-c", "until [ -e /tmp/done ]; do sleep 0.2; done"]);
    team.create(job);
    await_eq(false, || condition(&team.workload(name), "QuotaReserved").is_null());
}

fn finish(cluster: &Cluster, team: &Team, name: &str) -> Result<()> {
    // The delay lets the command return before its container ends.
    let script = "(sleep 0.5; touch /tmp/done) >/dev/null 2>&1 &";
    cluster.kubectl(&["exec", "--namespace", &team.name, &format!("job/{name}"), "--", "sh", "-c", script])?;
    await_eq("True", || condition(&team.get("Job", name), "Complete")["status"].clone());
    Ok(())
}

/// Waits until the team's pods, each by its Job, are in these phases.
#[track_caller]
fn await_pods(team: &Team, want: &str) {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let phase = |pod: &Value| text(&pod["metadata"]["labels"]["job-name"]) + "=" + &text(&pod["status"]["phase"]);
    await_eq(want, || team.list("Pod").iter().map(phase).collect::<Vec<_>>().join(" "));
}

fn replicas(api: &Api) -> Vec<Value> {
    let mut pods = api.list("Pod", chart::NAMESPACE);
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    pods
}

fn uids(objects: &[Value]) -> Vec<Value> {
    objects.iter().map(|object| object["metadata"]["uid"].clone()).collect()
}

#[test]
fn a_release_queues_real_jobs_and_loses_nothing_to_an_upgrade_or_a_reinstall() -> Result<()> {
    require_root!();
    let (cluster, values) = start()?;
    let api = Api::new(&cluster);
    crate::declared::install(&api, SERVICE_MONITOR, None);
    let values = values.with(json!({"serviceMonitor": {"enabled": true}}));
    install(&cluster, &values, &[])?;
    let team = Team::new(&api, "team", "200m", json!({}));

    three_jobs_share_quota_for_two(&cluster, &team)?;
    prometheus_scrapes_every_replica(&cluster, &api)?;
    people_get_the_aggregated_roles(&cluster);

    ["d", "e", "f"].into_iter().for_each(|name| submit(&team, name));
    let busy = "a=Succeeded b=Succeeded c=Succeeded d=Running e=Running";
    await_pods(&team, busy);
    let objects = || {
        let queues = ["ClusterQueue", "LocalQueue", "ResourceFlavor", "Workload"].map(|kind| api.list(kind, ""));
        (uids(&queues.concat()), uids(&team.list("Pod")), team.states())
    };
    let (before, old_replicas, configs) = (objects(), uids(&replicas(&api)), client_configs(&api));

    helm(&cluster, "upgrade", &values.clone().with(json!({"config": {"queue": {"fairSharng": {}}}})), &[])?;
    await_eq(true, || json!(replicas(&api)).to_string().contains("queue.fairSharng: unknown key"));
    let mut ready = replicas(&api);
    ready.retain(|pod| condition(pod, "Ready")["status"] == "True");
    assert_eq!(uids(&ready), old_replicas);

    let changed = values.with(json!({"config": {"queue": {"fairSharing": {}}}}));
    under_load(&api, || {
        helm(&cluster, "upgrade", &changed, &WAIT).unwrap();
        await_eq(false, || uids(&api.list("Pod", chart::NAMESPACE)).iter().any(|uid| old_replicas.contains(uid)));
    });
    assert_eq!((objects(), client_configs(&api)), (before.clone(), configs));

    uninstall(&cluster)?;
    assert_eq!(client_configs(&api), [] as [Value; 0]);
    assert_eq!(objects(), before);
    assert_eq!(api.get("Secret", "berth-system/berth-webhook-cert"), Value::Null);

    install(&cluster, &changed, &[])?;
    assert_eq!(objects(), before);
    finish(&cluster, &team, "d")?;
    await_pods(&team, "a=Succeeded b=Succeeded c=Succeeded d=Succeeded e=Running f=Running");
    assert_eq!(api.list("kueue.x-k8s.io/v1beta1/Workload", "team").len(), 6);
    Ok(())
}

fn three_jobs_share_quota_for_two(cluster: &Cluster, team: &Team) -> Result<()> {
    ["a", "b", "c"].into_iter().for_each(|name| submit(team, name));
    await_pods(team, "a=Running b=Running");
    team.await_states("a=admitted b=admitted c=waiting");
    finish(cluster, team, "a")?;
    await_pods(team, "a=Succeeded b=Running c=Running");
    finish(cluster, team, "b")?;
    finish(cluster, team, "c")?;
    team.await_states("a=finished b=finished c=finished");

    let pods = team.list("Pod");
    let ended = &pods[0]["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"];
    assert!(ended.as_str().unwrap() <= pods[2]["metadata"]["creationTimestamp"].as_str().unwrap());
    Ok(())
}

fn prometheus_scrapes_every_replica(cluster: &Cluster, api: &Api) -> Result<()> {
    let monitor = api.get(SERVICE_MONITOR, "berth-system/berth");
    let credentials = &monitor["spec"]["endpoints"][0]["authorization"]["credentials"];
    let secret = api.get("Secret", &format!("berth-system/{}", credentials["name"].as_str().context("no token")?));
    let ByteString(token) = serde_json::from_value(secret["data"][credentials["key"].as_str().unwrap()].clone())?;
    let token = String::from_utf8(token)?;
    let tenants = cluster.kubectl(&["create", "token", "default", "--namespace=team"])?.stdout;
    let mut targets = Vec::new();
    for pod in replicas(api) {
        let address = format!("{}:8080", pod["status"]["podIP"].as_str().unwrap());
        check_metrics(&cluster.get_as(address.parse()?, "/metrics", &token)?.1)?;
        for (token, want) in [("", 401), ("wrong", 401), (tenants.trim(), 403)] {
            let (status, body) = cluster.get_as(address.parse()?, "/metrics", token)?;
            assert!(status == want && !body.contains("kueue_"), "{status}: {body}");
        }
        let log =
            cluster.kubectl(&["logs", "--namespace", chart::NAMESPACE, pod["metadata"]["name"].as_str().unwrap()]);
        chart::ensure_nothing_denied(&log?.stdout)?;
        assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0);
        targets.push(address);
    }
    let prometheus = Prometheus::start(
        cluster,
        &json!([{"job_name": "berth", "authorization": {"credentials": token}, "static_configs": [{"targets": targets}]}]).to_string(),
    )?;
    for query in
        ["sum(up) == 2", "sum(berth_leader) == 1", r#"sum(kueue_admitted_workloads_total{cluster_queue="team"}) == 3"#]
    {
        until(query, || prometheus.query(query)?.pop().context("it does not hold"))?;
    }
    Ok(())
}

fn people_get_the_aggregated_roles(cluster: &Cluster) {
    let questions = ["list workloads", "create jobs", "create localqueues", "delete clusterqueues", "list nodes"];
    for (role, want) in
        [("view", "yes no no no no"), ("berth-user", "yes yes no no no"), ("berth-admin", "yes yes yes yes yes")]
    {
        cluster.kubectl(&["create", "clusterrolebinding", role, "--clusterrole", role, "--user", role]).unwrap();
        let ask = |question: &str| {
            let output =
                cluster.command("kubectl").args(["auth", "can-i", "--as", role]).args(question.split(' ')).capture();
            String::from_utf8(output.unwrap().stdout).unwrap().trim().to_owned()
        };
        await_eq(want, || questions.map(ask).join(" "));
    }
}

#[test]
fn a_release_starts_on_objects_stored_as_v1beta1() -> Result<()> {
    require_root!();
    let (cluster, values) = start()?;
    let api = Api::new(&cluster);
    let team = store_old_versions(&cluster, &api, "200m")?;
    install(&cluster, &values.with(json!({"replicas": 1})), &["--take-ownership", "--force-conflicts"])?;

    three_jobs_share_quota_for_two(&cluster, &team)?;
    await_eq(json!(["v1beta2"]), || stored_versions(&api));
    uninstall(&cluster)?;
    assert_eq!(team.cluster_queue()["spec"]["cohortName"], "all");
    Ok(())
}
