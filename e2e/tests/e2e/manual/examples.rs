//! The YAML of the manual: each block is part of a file, and each file is accepted.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use berth_e2e::{Cluster, Level, Manager, Run, berth_binary, chart};
use serde_json::{Value, json};

use super::{
    page::{Page, dedent, files, root},
    terminal::{Reading, Terminal},
};
use crate::{
    declared::{RAY_CLUSTER, install},
    kinds::{LEADER_WORKER_SET, SPARK},
    kit::{Api, With},
};

/// Of the chart.
const VALUES: &str = "docs/examples/values";
/// Of the manager.
const CONFIGURATIONS: [&str; 2] = ["config/berth.yaml", "config/samples/tenants/berth.yaml"];

fn manifests() -> Vec<PathBuf> {
    let all = ["docs/examples", "config/samples", "config/multikueue"].into_iter().flat_map(|it| files(it, "yaml"));
    all.filter(|path| !path.starts_with(root().join(VALUES)) && !CONFIGURATIONS.iter().any(|it| path.ends_with(it)))
        .collect()
}

fn values(name: &str) -> Result<Value> {
    Ok(serde_saphyr::from_str(&fs::read_to_string(root().join(VALUES).join(name))?)?)
}

#[test]
fn every_block_of_yaml_is_a_run_of_lines_of_an_example() {
    let paths = [manifests(), files(VALUES, "yaml"), CONFIGURATIONS.map(|path| root().join(path)).into()].concat();
    let texts: Vec<_> = paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    let examples: Vec<Vec<_>> = texts.iter().map(|text| text.lines().collect()).collect();
    let mut strays = Vec::new();
    for page in Page::manual() {
        for block in page.blocks.iter().filter(|block| block.language == "yaml") {
            let shown: Vec<_> = block.text.lines().collect();
            if !examples.iter().flat_map(|lines| lines.windows(shown.len())).any(|part| dedent(part) == shown) {
                strays.push(page.at(block.line));
            }
        }
    }
    assert!(strays.is_empty(), "these are in no file of docs/examples or config: {strays:#?}");
}

#[test]
fn the_chart_and_the_manager_accept_every_example_of_settings() -> Result<()> {
    let check = |config: &str| {
        Command::new(berth_binary()?).args(["config", "check", "/dev/stdin"]).current_dir(root()).run_with_stdin(config)
    };
    for path in CONFIGURATIONS {
        check(&fs::read_to_string(root().join(path))?).context(path)?;
    }
    for path in files(VALUES, "yaml") {
        let render = || {
            let objects = chart::render(&serde_saphyr::from_str(&fs::read_to_string(&path)?)?)?;
            check(chart::config(&objects)?)?;
            // The chart keeps these sections apart, so that a change restarts nothing.
            let apart = &chart::find(&objects, "ConfigMap", "berth-cluster-resources")["data"]["berth.conf"];
            apart.as_str().map(check).transpose()
        };
        render().with_context(|| path.display().to_string())?;
    }
    Ok(())
}

#[test]
fn the_api_server_and_the_webhooks_accept_every_manifest_and_a_declared_kind_is_queued() -> Result<()> {
    let cluster = Cluster::start(Level::Api)?;
    let (api, terminal) = (Api::new(&cluster), Terminal::open(&cluster)?);
    [RAY_CLUSTER, SPARK, LEADER_WORKER_SET].into_iter().for_each(|kind| install(&api, kind, None));
    install(&api, "kubeflow.org/v2beta1/MPIJob", None);
    install(&api, "trainer.kubeflow.org/v1alpha1/TrainJob", None);

    let mut settings = json!({"config": {"workflow": {"storage": {"volume": {"emptyDir": {}}}}}});
    let store = cluster.scratch_path("store");
    fs::create_dir(&store)?;
    settings["config"]["workflow"]["storage"]["url"] = format!("file://{}", store.display()).into();
    for name in ["declaration.yaml", "devices.yaml", "spark.yaml", "wrappable-kinds.yaml"] {
        settings = settings.with(values(name)?);
    }
    let controllers = ["queue", "appwrapper", "elastic-batch", "workflow", "provisioning", "multikueue"];
    let manager = Manager::under_chart(&cluster, &controllers, &settings)?;

    let mut page = Reading::open("docs/adding-a-kind.md");
    page.follow_to(&terminal, "helm upgrade")?;
    page.follow_to(&terminal, "## In Rust")?;
    // A dry run of a job with the same name would be one of an edit.
    terminal.run("kubectl delete --filename docs/examples/declared/training.yaml")?;

    // A dry run creates no namespace for the objects that follow it.
    for name in ["climate", "language", "multikueue", "research", "robotics"] {
        api.create(&json!({"kind": "Namespace", "metadata": {"name": name}}));
    }
    let mut apply = cluster.command("kubectl");
    apply.args(["apply", "--dry-run=server", "--validate=strict"]);
    apply.args(manifests().iter().map(|path| format!("--filename={}", path.display()))).run()?;

    let faulty = "sed 's/lendingLimit: 16/lendingLimit: 33/' docs/examples/tutorial/quotas.yaml";
    let refusal = terminal.run(&format!("{faulty} | kubectl apply --dry-run=server --filename -")).unwrap_err();
    assert!(refusal.to_string().contains("denied the request"), "{refusal}");
    manager.ensure_within_rights()
}
