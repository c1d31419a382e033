use std::fs;

use anyhow::Result;
use berth_e2e::Cluster;
use serde_json::{Value, json};

use super::{
    Scene,
    stage::{Stage, sample},
};

pub(super) const SCENE: Scene = Scene { title: "A workflow runs its tasks under the team's quota", play };

/// The controller's configuration, with a folder of this machine as the store.
pub(super) fn config(cluster: &Cluster) -> Result<Value> {
    let folder = cluster.scratch_path("store");
    fs::create_dir(&folder)?;
    let storage = json!({"url": format!("file://{}", folder.display()), "volume": {"hostPath": {"path": folder}}});
    Ok(json!({"storage": storage}))
}

fn play(stage: &Stage) -> Result<()> {
    stage.apply(sample!("workflow.yaml"))?;
    stage.berth("workflow signal release publish true --namespace vision")?;
    stage.berth("workflow get release --wait --namespace vision")?;
    stage.berth("workflow get release --namespace vision")?;
    stage.show("get flyteworkflows --all-namespaces")
}
