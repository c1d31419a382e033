//! The controller, which follows its inputs with no restart.

use std::{
    fs::{self, File},
    net::TcpListener,
    os::unix::fs::symlink,
    path::Path,
};

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager, ManagerOptions, Run, SimulatedNode, SimulatedNodes, chart};
use serde_json::{Value, json};

use super::{QUOTA, Site, hard, replace, writes};
use crate::kit::{Api, With, await_eq, condition, job, metric};

fn start<'a>(site: &Site<'a>) -> Result<Manager<'a>> {
    let args = vec!["--controllers=cluster-resources".into(), format!("--config={}", site.config.display())];
    Manager::start(site.cluster, ManagerOptions { args, skip_install: true, ..ManagerOptions::default() })
}

/// Waits for a sync that began after the call, and had no error.
fn await_sync(manager: &Manager) {
    let syncs = || metric(manager, "berth_cluster_resources_syncs_total", &["result=\"ok\""]);
    let before = syncs();
    await_eq(true, || syncs() >= before + 2.0);
}

#[test]
fn changes_are_applied_and_drift_is_repaired_with_no_restart() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let (api, site) = (Api::new(&cluster), Site::new(&cluster));
    replace(&site.config, "");
    let manager = start(&site)?;
    await_eq(true, || manager.log().contains("cluster-resources is idle"));
    let cpu = || hard(&api, "a-dev")["limits.cpu"].clone();

    site.configure(&["a"], json!({}));
    await_eq("1", cpu);
    let by_domain = json!({"customData": [{"dev": [{"cpu": {"value": "2"}}]}]});
    site.configure(&["a"], by_domain.clone());
    await_eq("2", cpu);
    site.configure(&[], by_domain.with(json!({"projects": [{"name": "a", "attributes": {"dev": {"cpu": "3"}}}]})));
    await_eq("3", cpu);

    // As the kubelet does it. The new file has the old one's size and time.
    let (link, swap) = (site.templates.join("ab_quota.yml"), site.templates.join(".swap"));
    let edited = cluster.write_file("quota", &QUOTA.replace("1024Mi", "2048Mi"))?;
    File::options().write(true).open(&edited)?.set_modified(fs::metadata(&link)?.modified()?)?;
    symlink(edited, &swap)?;
    fs::rename(swap, &link)?;
    let want = json!({"limits.cpu": "3", "limits.memory": "2Gi"});
    await_eq(want.clone(), || hard(&api, "a-dev"));

    // Drift is repaired even while the configuration is broken.
    replace(&site.config, "clusterResources: {projcts: []}");
    await_eq(1.0, || metric(&manager, "berth_cluster_resources_stale", &[]));
    assert!(manager.log().contains("clusterResources.projcts: unknown key"));
    api.delete("ResourceQuota", "a-dev/quota");
    await_eq(want.clone(), || hard(&api, "a-dev"));
    for edit in [json!("9"), Value::Null] {
        api.patch("ResourceQuota", "a-dev/quota", &json!({"spec": {"hard": {"limits.cpu": edit}}}));
        await_eq(want.clone(), || hard(&api, "a-dev"));
    }

    api.patch("ResourceQuota", "a-dev/quota", &json!({"metadata": {"labels": {"theirs": "kept"}}}));
    let settled = writes(&cluster);
    await_sync(&manager);
    assert_eq!(writes(&cluster), settled);
    let objects = |result: &str| metric(&manager, "berth_cluster_resources_objects_total", &[result]).to_string();
    assert_eq!(["created", "updated", "errored"].map(objects), ["3", "5", "0"]);

    fs::remove_file(link)?;
    site.configure(&["a"], json!({}));
    await_eq(1.0, || metric(&manager, "berth_cluster_resources_orphans", &[]));
    assert!(manager.log().contains("orphaned ResourceQuota a-dev/quota"));
    assert_eq!(hard(&api, "a-dev"), want);
    Ok(())
}

#[test]
fn two_clusters_are_synced_while_a_third_does_not_answer() -> Result<()> {
    let (own, other) = (Cluster::start(Level::Api)?, Cluster::start(Level::Api)?);
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let kubeconfig = json!({
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", silent.local_addr()?)}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
    });
    let clusters = json!({"clusters": [
        {"name": "silent", "kubeconfig": own.write_file("kubeconfig", &kubeconfig.to_string())?, "context": "c"},
        {"name": "own"},
        {"name": "other", "kubeconfig": other.kubeconfig()},
    ]});
    let site = Site::new(&own);
    site.configure(&["a"], clusters.clone());
    let manager = start(&site)?;
    let apis = [Api::new(&own), Api::new(&other)];
    let has = |namespace| apis.each_ref().map(|api| hard(api, namespace).is_object());
    await_eq([true; 2], || has("a-dev"));
    site.configure(&["a", "b"], clusters);
    await_eq([true; 2], || has("b-dev"));

    drop(silent);
    let errors = |cluster: &str| metric(&manager, "berth_cluster_resources_errors", &[cluster]) > 0.0;
    await_eq([true, false, false], || ["silent", "own", "other"].map(errors));
    assert!(manager.log().contains("cannot reach the cluster"));
    Ok(())
}

/// Writes the chart's ConfigMap where a pod would have it mounted.
fn mount(objects: &[Value], folder: &Path) {
    for (name, text) in chart::find(objects, "ConfigMap", "berth-cluster-resources")["data"].as_object().unwrap() {
        replace(&folder.join(name), &text.as_str().unwrap().replace("/etc/berth/resources", folder.to_str().unwrap()));
    }
}

#[test]
fn under_the_chart_a_new_project_runs_a_job_through_its_own_queue() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let (api, _nodes) = (Api::new(&cluster), SimulatedNodes::start(&cluster, [SimulatedNode::new("node")])?);
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "owners"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"},
        "subjects": [{"kind": "Group", "name": "{{ project }}"}],
    });
    let rules = json!([
        {"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["rolebindings"], "verbs": ["get", "list", "create", "patch"]},
        {"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["clusterroles"], "resourceNames": ["edit"], "verbs": ["bind"]},
    ]);
    let values = |projects: Value| {
        json!({
            "controllers": {"cluster-resources": {"templates": {"ba_owners.yaml": binding.to_string()}, "rules": rules}},
            "config": {"clusterResources": {"refreshInterval": "1h", "domains": ["production"], "projects": projects}},
        })
    };
    let controllers = ["queue", "cluster-resources"];
    let one = values(json!([{"name": "speech"}]));
    let two = values(json!([{"name": "speech"}, {"name": "vision", "attributes": {"production": {"gpuQuota": 8}}}]));
    let render = |values: &Value| chart::render(&chart::with_only(&controllers, values)?);
    let (idle, before, after) = (render(&json!({}))?, render(&one)?, render(&two)?);
    assert_eq!(chart::find(&idle, "Deployment", "berth"), chart::find(&after, "Deployment", "berth"));
    assert!(chart::find(&idle, "ClusterRole", "berth-cluster-resources").is_null());

    let folder = cluster.scratch_path("mounted");
    fs::create_dir(&folder)?;
    mount(&before, &folder);
    let args = vec![format!("--resources-config={}/berth.conf", folder.display())];
    let manager = Manager::under_chart_with(&cluster, &controllers, &one, args)?;
    await_eq(true, || api.get("LocalQueue", "speech-production/default").is_object());

    mount(&after, &folder);
    await_eq(true, || api.get("rbac.authorization.k8s.io/v1/RoleBinding", "vision-production/owners").is_object());
    await_eq(true, || api.get("LocalQueue", "vision-production/default").is_object());
    let metadata = json!({"namespace": "vision-production", "labels": {"kueue.x-k8s.io/queue-name": "default"}});
    let spec = json!({"template": {"spec": {"serviceAccountName": "runner"}}});
    api.create(&job("train", "100m", 1).with(json!({"metadata": metadata, "spec": spec})));
    await_eq("True", || condition(&api.get("Job", "vision-production/train"), "Complete")["status"].clone());
    assert_eq!(
        api.list("Workload", "vision-production")[0]["status"]["admission"]["clusterQueue"],
        "vision-production"
    );
    let queue = &api.get("ClusterQueue", "vision-production")["spec"];
    assert_eq!(queue["cohortName"], "projects");
    assert_eq!(queue["resourceGroups"][0]["flavors"][0]["resources"][2]["nominalQuota"], "8");
    manager.ensure_within_rights()?;

    for question in
        ["bind clusterroles/edit", "escalate clusterroles", "create namespaces", "impersonate serviceaccounts/other"]
    {
        let ask =
            format!("auth can-i --as=system:serviceaccount:berth-system:berth --namespace=berth-system {question}");
        assert_eq!(cluster.command("kubectl").args(ask.split(' ')).capture()?.stdout, b"no\n", "{question}");
    }
    Ok(())
}
