//! The tutorial, and then the user's page and the runbook on the site that it builds.

use std::fs;

use anyhow::Result;
use berth_e2e::{Cluster, Level, Manager, SimulatedNode, SimulatedNodes};
use serde_json::{Value, json};

use super::{
    metrics::assert_documented,
    terminal::{Reading, Terminal},
};
use crate::kit::{Api, await_eq, condition, workload};

const JOBS: &str = "docs/examples/tutorial/jobs";

/// What the tutorial starts from: its eight nodes, and Berth with the chart's defaults.
fn install(cluster: &Cluster) -> Result<(SimulatedNodes, Manager<'_>)> {
    let models = [("a100", "NVIDIA-A100-SXM4-80GB"), ("h100", "NVIDIA-H100-80GB-HBM3")];
    let nodes = models.into_iter().flat_map(|(model, product)| {
        (1..=4).map(move |number| {
            SimulatedNode::new(format!("{model}-{number}"))
                .label("nvidia.com/gpu.product", product)
                .taint("nvidia.com/gpu", "present", "NoSchedule")
                .allocatable("cpu", "100")
                .allocatable("memory", "1100Gi")
                .allocatable("nvidia.com/gpu", "8")
        })
    });
    let controllers = ["queue", "appwrapper", "node-health", "slack-queue", "accounting", "elastic-batch"];
    Ok((SimulatedNodes::start(cluster, nodes)?, Manager::under_chart(cluster, &controllers, &json!({}))?))
}

/// The terminal of a user who has only what the tutorial gives the group `vision`.
fn member_of_vision(cluster: &Cluster) -> Result<Terminal<'_>> {
    let mut config: Value = serde_saphyr::from_str(&fs::read_to_string(cluster.kubeconfig())?)?;
    config["users"][0]["user"]["as"] = "ada".into();
    config["users"][0]["user"]["as-groups"] = json!(["vision"]);
    Ok(Terminal { kubeconfig: cluster.write_file("kubeconfig", &config.to_string())?, ..Terminal::open(cluster)? })
}

fn submit_and_be_evicted(admin: &Terminal) -> Result<()> {
    let (user, mut page) = (member_of_vision(admin.cluster)?, Reading::open("docs/user-guide.md"));
    admin.run(&format!("kubectl apply --filename {JOBS}/pretrain.yaml --filename {JOBS}/transcribe.yaml"))?;
    admin.await_output(
        "berth list -A",
        "speech job/transcribe main admin Running ...\nvision job/pretrain main admin Running ...",
    )?;
    page.follow_to(&user, "## Watch it run")?;
    admin.run("kubectl delete job transcribe --namespace speech")?;
    page.follow_to(&user, "## Learn why it was evicted")?;
    admin.run(&format!("kubectl apply --filename {JOBS}/transcribe.yaml"))?;
    page.finish(&user)
}

fn restore_elsewhere(old: &Terminal, mut runbook: Reading) -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let (_nodes, mut manager) = install(&cluster)?;
    let new = Terminal { cluster: &cluster, kubeconfig: cluster.kubeconfig().to_owned(), folder: old.folder.clone() };
    Reading::open("docs/tutorial.md").follow_to(&new, "## 3.")?;
    runbook.follow_to(&new, "kubectl rollout restart")?;
    manager.restart()?;
    runbook.follow_to(&new, "### Jobs")?;

    let by_job = "berth usage --all-namespaces --by job --output csv | grep finetune";
    assert_eq!(new.run(by_job)?, old.run(by_job)?);
    // One of the two ran as the backup was made, and must have been given an end.
    let ended = "berth usage --namespace vision --by job --output csv | grep -c '^job/pretrain,.*Z,.*Z,'";
    new.await_output(ended, "2")?;

    let (api, user) = (Api::new(&cluster), member_of_vision(&cluster)?);
    user.run("kubectl apply --filename docs/examples/user/train.yaml")?;
    user.await_output("berth list --namespace vision", "job/train main ada Running ...")?;
    await_eq(false, || api.list("berth.dev/v1alpha1/UsageRecord", "vision").is_empty());
    let seen = user.run("berth usage --namespace vision --by job")?;
    assert!(!seen.contains("job/sweep"), "{seen}");
    manager.ensure_within_rights()
}

/// The metrics of admission checks have no series until a Workload has passed one.
fn pass_an_admission_check(api: &Api) {
    api.create(&json!({"kind": "AdmissionCheck", "metadata": {"name": "review"}, "spec": {"controllerName": "test"}}));
    let time = "2020-01-01T00:00:00Z";
    let active =
        json!({"type": "Active", "status": "True", "reason": "Active", "message": "", "lastTransitionTime": time});
    api.patch("AdmissionCheck", "review", &json!({"status": {"conditions": [active]}}));
    let checks = json!({"admissionChecks": [{"name": "review"}]});
    api.patch("ClusterQueue", "language", &json!({"spec": {"admissionChecksStrategy": checks}}));
    let mut object = workload("reviewed", "1");
    object["metadata"]["namespace"] = "language".into();
    object["spec"]["queueName"] = "main".into();
    object["spec"]["podSets"][0]["template"]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    api.create(&object);
    let status = |r#type| condition(&api.get("Workload", "language/reviewed"), r#type)["status"].clone();
    await_eq("True", || status("QuotaReserved"));
    let ready = json!({"name": "review", "state": "Ready", "message": "", "lastTransitionTime": time});
    api.patch("Workload", "language/reviewed", &json!({"status": {"admissionChecks": [ready]}}));
    await_eq("True", || status("Admitted"));
}

#[test]
fn the_tutorial_the_user_guide_and_the_runbook_work_as_printed() -> Result<()> {
    let cluster = Cluster::start(Level::Control)?;
    let (_nodes, manager) = install(&cluster)?;
    let admin = Terminal::open(&cluster)?;
    Reading::open("docs/tutorial.md").finish(&admin)?;
    submit_and_be_evicted(&admin)?;

    // The manager is no pod here, so the commands that read its log or replace it are left out.
    let mut runbook = Reading::open("docs/runbook.md");
    runbook.skip_to("## Alerts")?;
    runbook.follow_to(&admin, "### Restore")?;
    restore_elsewhere(&admin, runbook)?;

    pass_an_admission_check(&Api::new(&cluster));
    await_eq(true, || manager.metrics().unwrap().contains("kueue_local_queue_admission_checks_wait_time_seconds"));
    assert_documented(&manager.metrics()?);
    manager.ensure_within_rights()
}
