//! The visibility API, through a real API server's aggregation layer and under the chart's rights.

use anyhow::Result;
use berth_e2e::{Cluster, Extras, Level, Manager, ManagerOptions, Run, berth_binary, chart, free_port};
use http::Method;
use serde_json::{Value, json};

use crate::kit::{Api, Reply, Team, With, await_eq, condition, job, workload};

const GROUP: &str = "visibility.kueue.x-k8s.io";
const API_SERVICE: &str = "apiregistration.k8s.io/v1/APIService";

/// The chart's Service is made to lead to the manager's process, which serves the API on `port`.
fn install(cluster: &Cluster, port: u16) -> Result<Manager<'_>> {
    let mut objects = chart::render(&chart::with_only(&["queue"], &json!({"visibility": {"enabled": true}}))?)?;
    let config = chart::config(&objects)?.to_owned();
    objects.retain(|object| object["kind"] != "Deployment");
    for object in &mut objects {
        if object["kind"] == "Service" {
            object["spec"] = json!({"type": "ExternalName", "externalName": "localhost"});
        } else if object["kind"] == "APIService" {
            object["spec"]["service"]["port"] = port.into();
        }
    }
    chart::apply(cluster, &objects)?;
    let webhooks = free_port()?;
    let flags = format!(
        "--controllers=queue --webhook-url=https://127.0.0.1:{webhooks} --visibility-bind-address=127.0.0.1:{port}"
    );
    let options = ManagerOptions {
        config: Some(config),
        args: flags.split(' ').map(str::to_owned).collect(),
        skip_install: true,
        kubeconfig: Some(cluster.kubeconfig_for(chart::NAMESPACE, "berth")?),
        webhook_port: Some(webhooks),
        ..ManagerOptions::default()
    };
    let manager = Manager::start(cluster, options)?;
    chart::await_webhooks(cluster, &objects).map(|()| manager)
}

fn ask(api: &Api, queue: &str, query: &str) -> Reply {
    api.request(Method::GET, &format!("/apis/{GROUP}/{queue}/pendingworkloads?{query}"), "", &Value::Null)
}

/// Each Workload with its positions in its ClusterQueue and its LocalQueue, or else the code of the refusal.
fn line(api: &Api, queue: &str, query: &str) -> String {
    let Reply { code, body, .. } = ask(api, queue, query);
    let item = |it: &Value| {
        let name = it["metadata"].pointer("/ownerReferences/0").unwrap_or(&it["metadata"])["name"].as_str().unwrap();
        format!("{name}:{}:{}", it["positionInClusterQueue"], it["positionInLocalQueue"])
    };
    body["items"].as_array().map_or(code.to_string(), |items| items.iter().map(item).collect::<Vec<_>>().join(" "))
}

fn doctor(cluster: &Cluster) -> Result<String> {
    Ok(String::from_utf8(cluster.command(berth_binary()?).args(["doctor", "--controllers=queue"]).capture()?.stdout)?)
}

#[test]
fn positions_are_served_to_those_who_may_see_them_and_namespaces_can_be_deleted() -> Result<()> {
    let (cluster, port) = (
        Cluster::start_with_extras(Level::Control, Extras { external_names: true, ..Extras::default() })?,
        free_port()?,
    );
    let (api, mut manager) = (Api::new(&cluster), install(&cluster, port)?);
    let team = Team::new(&api, "team", 1, json!({}));
    team.add_local_queue("other");
    team.create(workload("running", "1"));
    team.await_states("running=admitted");
    team.create(workload("low", "1").with(json!({"spec": {"priority": -1}})));
    team.create(job("job", "1", 0));
    team.create(workload("high", "1").with(json!({"spec": {"priority": 5, "queueName": "other"}})));

    let (all, main) = ("v1beta2/clusterqueues/team", "v1beta2/namespaces/team/localqueues/main");
    for (queue, query, want) in [
        (all, "", "high:0:0 job:1:0 low:2:1"),
        ("v1beta1/clusterqueues/team", "offset=2", "low:2:1"),
        (main, "", "job:1:0 low:2:1"),
        ("v1beta1/namespaces/team/localqueues/main", "limit=1", "job:1:0"),
        (main, "offset=1", "low:2:1"),
        (all, "limit=all", "400"),
        ("v1beta2/clusterqueues/none", "", "404"),
        ("v1beta2/namespaces/default/localqueues/main", "", "404"),
    ] {
        await_eq(want, || line(&api, queue, query));
    }
    let stored = &team.workload("high")["metadata"];
    let metadata = json!({"name": "high", "namespace": "team", "creationTimestamp": stored["creationTimestamp"]});
    let item = json!({"metadata": metadata, "priority": 5, "localQueueName": "other", "positionInClusterQueue": 0, "positionInLocalQueue": 0});
    let summary = json!({"apiVersion": format!("{GROUP}/v1beta2"), "kind": "PendingWorkloadsSummary", "metadata": {}, "items": [item]});
    assert_eq!(ask(&api, all, "limit=1").ok(), summary);

    let tenant = Api::with(&cluster, &cluster.kubeconfig_for("team", "default")?);
    assert_eq!(line(&tenant, main, ""), "403");
    cluster.kubectl(&[
        "create",
        "rolebinding",
        "view",
        "-n",
        "team",
        "--clusterrole=view",
        "--serviceaccount=team:default",
    ])?;
    await_eq("job:1:0 low:2:1", || line(&tenant, main, ""));
    assert_eq!(line(&tenant, all, ""), "403");
    // Only the API server may name a user.
    let (server, path) =
        (format!("--server=https://127.0.0.1:{port}"), format!("/apis/{GROUP}/{all}/pendingworkloads"));
    let direct = cluster.kubectl(&["get", &server, "--insecure-skip-tls-verify", "--raw", &path]).unwrap_err();
    assert!(direct.to_string().contains("certificate required"), "{direct}");
    // The API server has checked the rights too, so only this shows that the manager does.
    let request = http::Request::get(&path).body(Vec::new())?;
    let proxied =
        cluster.block_on(async { Ok(cluster.front_proxy_client(port, "ada")?.request_text(request).await) })?;
    assert!(matches!(&proxied, Err(kube::Error::Api(status)) if status.code == 403), "{proxied:?}");

    Team::in_namespace(&api, "leaving");
    api.delete("Namespace", "leaving");
    await_eq(Value::Null, || api.get("Namespace", "leaving"));
    let report = doctor(&cluster)?;
    assert!(!report.contains("visibility"), "{report}");
    manager.ensure_within_rights()?;

    manager.kill()?;
    // A change has the API server look again at once.
    let name = format!("v1beta2.{GROUP}");
    api.patch(API_SERVICE, &name, &json!({"metadata": {"labels": {"looked-at": "again"}}}));
    await_eq("False", || condition(&api.get(API_SERVICE, &name), "Available")["status"].clone());
    let report = doctor(&cluster)?;
    assert!(report.contains("The visibility API does not answer"), "{report}");
    manager.restart()?;
    await_eq("high:0:0 job:1:0 low:2:1", || line(&api, all, ""));
    Ok(())
}
