use std::fs;

use anyhow::Result;
use berth_e2e::Cluster;
use serde_json::{Value, json};

use super::session::{Scenario, Session, sample};

pub(super) const SCENARIO: Scenario = Scenario { title: "A workflow runs its tasks under the team's quota", run };

/// The controller's configuration, with a folder of this machine as the store.
pub(super) fn config(cluster: &Cluster) -> Result<Value> {
    let folder = cluster.scratch_path("store");
    fs::create_dir(&folder)?;
    let storage = json!({"url": format!("file://{}", folder.display()), "volume": {"hostPath": {"path": folder}}});
    Ok(json!({"storage": storage}))
}

fn run(session: &Session) -> Result<()> {
    session.apply(sample!("workflow.yaml"))?;
    session.berth("workflow signal release publish true --namespace vision")?;
    session.berth("workflow get release --wait --namespace vision")?;
    session.berth("workflow get release --namespace vision")?;
    session.show("get flyteworkflows --all-namespaces")
}
