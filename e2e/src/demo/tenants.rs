use std::fs;

use anyhow::Result;
use serde_json::Value;

use super::session::{ROOT, Scenario, Session, sample};

pub(super) const SCENARIO: Scenario =
    Scenario { title: "A project gets its namespaces and queues from templates", run };

const SYNC: &str = "resources sync --config config/samples/tenants/berth.yaml";

fn run(session: &Session) -> Result<()> {
    let (name, yaml) = sample!("tenants/berth.yaml");
    println!("\nThe running manager's configuration gains config/samples/{name}.");
    let mut config: Value = serde_saphyr::from_str(yaml)?;
    let section = &mut config["clusterResources"];
    section["templatePath"] = format!("{ROOT}/{}", section["templatePath"].as_str().unwrap_or_default()).into();
    // So that the command, and not the manager's next round, is what undoes the edit below.
    section["refreshInterval"] = "1h".into();
    fs::write(session.projects, config.to_string())?;
    session.await_some(2, "localqueues", |queue| queue["metadata"]["labels"]["berth.dev/templated"].is_string())?;
    session.show("get clusterqueues --selector berth.dev/templated")?;
    session.show(
        r#"patch resourcequota project-pods --namespace search-development --patch {"spec":{"hard":{"pods":"9"}}}"#,
    )?;
    session.berth(&format!("{SYNC} --dry-run"))?;
    session.berth(SYNC)
}
