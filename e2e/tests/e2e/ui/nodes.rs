//! Nodes, racks and sickness.

use anyhow::Result;
use berth_e2e::{Cluster, Run, berth_binary};
use serde_json::json;

use super::{
    Page,
    site::{GPU, HEALTH},
};
use crate::kit::Api;

pub(super) fn it_shows_racks_and_warns_of_quota_above_the_hardware(page: &mut Page, cluster: &Cluster) -> Result<()> {
    let warning = "quota is 8 above what work can have";
    let status = cluster.command(berth_binary()?).arg("status").run()?.stdout;
    assert!(status.contains(warning), "{status}");
    for view in ["Overview", "Quota"] {
        page.go(view)?;
        page.shows("#quota .warnings li", &["h100", warning])?;
    }
    page.go("Nodes")?;
    page.shows("#hardware tr", &[GPU, "h100", "48", warning])?;
    page.shows("#accelerators tr", &["Rack r1", "0 of 24 gpu"])?;
    page.shows("#accelerators tr", &["Rack r2", "0 of 24 gpu"])?;
    page.shows("#accelerators tr", &["gpu-", "0 of 8 gpu", "vision/pretrain (8)"])?;
    page.screenshot("nodes")
}

pub(super) fn a_sick_node_and_its_jobs_lead_to_each_other(page: &mut Page, api: &Api) -> Result<()> {
    let pods = api.list("Pod", "vision");
    let node = pods.iter().filter_map(|pod| pod["spec"]["nodeName"].as_str()).find(|it| *it != "gpu-2").unwrap();
    let label = |health: Option<&str>| api.patch("Node", node, &json!({"metadata": {"labels": {HEALTH: health}}}));
    label(Some("WARN"));
    page.shows("#health li", &[node, "Runs", "vision/pretrain"])?;
    page.click("#health b a", node)?;
    page.shows("#jobs tr", &["pretrain", "Running", "It runs on the sick node", node])?;
    assert!(!page.texts("#jobs")?.concat().contains("finetune"));
    page.click("#jobs a", "pretrain")?;
    page.shows("#why .lead", &[&format!("{node} (nvidia.com/gpu is PreferNoSchedule)")])?;
    page.click("#why a", node)?;
    page.shows("#accelerators tr", &[node, "vision/pretrain"])?;
    assert_eq!(page.texts("#health li b")?, [node]);
    label(None);
    page.shows("#health", &["No sick node matches"])
}
