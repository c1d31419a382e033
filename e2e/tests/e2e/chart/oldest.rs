//! The chart and the manager on the oldest Kubernetes that Berth supports.

use anyhow::Result;
use berth_e2e::{Cluster, Manager, SimulatedNode, SimulatedNodes};
use serde_json::{Value, json};

use super::closed::closed_namespaces;
use crate::{
    appwrapper::{self, in_queue, wrapper},
    kit::{Api, Team, With, await_eq, condition, job, pods},
};

#[test]
fn on_kubernetes_1_30_jobs_queue_and_run_and_a_pod_level_request_lowers_no_charge() -> Result<()> {
    let cluster = Cluster::start_oldest()?;
    assert!(cluster.kubectl(&["get", "--raw=/version"])?.stdout.contains("\"v1.30."));
    let mut manager = Manager::under_chart(&cluster, &["queue", "appwrapper"], &json!({}))?;
    let _nodes = SimulatedNodes::start(&cluster, [SimulatedNode::new("node").allocatable("cpu", "100")])?;
    let api = Api::new(&cluster);
    let team = Team::new(&api, "team", 2, json!({}));

    team.create(job("first", "2", 0));
    team.await_states("first=admitted");
    await_eq([json!("Running")], || {
        team.list("Pod").iter().map(|pod| pod["status"]["phase"].clone()).collect::<Vec<_>>()
    });
    team.create(job("second", "2", 1));
    team.await_states("first=admitted second=waiting");
    team.delete("Job", "first");
    await_eq("True", || condition(&team.get("Job", "second"), "Complete")["status"].take());

    // A custom resource keeps the field, and this server then drops it from the pods.
    let template = pods("64", 0).with(json!({"spec": {"resources": {"requests": {"cpu": "1m"}}}}));
    let large = appwrapper::job("large", "").with(json!({"spec": {"template": template}}));
    team.create(wrapper("large", &[large]).with(in_queue()));
    team.await_states("large=waiting second=finished");
    assert_eq!(team.workload("large")["status"]["resourceRequests"][0]["resources"]["cpu"], "64");

    team.add_local_queue("default");
    await_eq(json!(["team"]), || closed_namespaces(&api));
    manager.ensure_within_rights()?;
    manager.kill()?;
    let plain = job("a", "1", 0).with(json!({"metadata": {"labels": Value::Null}}));
    await_eq(500, || team.dry_run(plain.clone()).code);
    let schedule = json!({"schedule": "0 0 * * *", "jobTemplate": {"spec": {"template": pods("1", 0)}}});
    let labelled = |kind, spec| crate::declared::object(kind, "a", spec);
    assert_eq!(team.dry_run(labelled("batch/v1/CronJob", &schedule)).code, 500);
    assert_eq!(team.dry_run(labelled("v1/Service", &json!({"ports": [{"port": 80}]}))).code, 201);
    Ok(())
}
