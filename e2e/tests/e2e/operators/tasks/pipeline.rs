//! The program of docs/training-pipeline.md, from its registration to the download of its model.

use std::fs;

use anyhow::Result;
use berth_e2e::{berth_binary, require_root};
use serde_json::{Value, json};

use super::stage::{COPIER, Stage};
use crate::{
    kit::{With, await_eq, job},
    workflow::{FLY, await_end, berth},
};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/examples/training");

#[test]
#[ignore = "needs what `make operator-tasks` fetches"]
fn the_training_pipeline_runs_on_its_schedule_survives_a_preemption_and_leaves_its_model() -> Result<()> {
    require_root!();
    let (stage, sources) = (Stage::start()?, fs::canonicalize(SOURCES)?.display().to_string());
    stage.cluster.load_image(COPIER, &berth_binary()?)?;
    let (manager, team) = (stage.manager()?, stage.team("vision", &sources));
    let cli = |args: &[&str]| berth(&stage.cluster, &team, args).inspect(|out| println!("$ {}\n{out}", args.join(" ")));
    stage.api.create(&json!({"kind": "WorkloadPriorityClass", "metadata": {"name": "urgent"}, "value": 100}));

    let package = stage.package(&sources, "pipeline")?;
    cli(&["register", &package, "--version=v1", "--queue=main", "--overlap=Skip"]).unwrap();
    cli(&["schedules"]).unwrap();
    team.patch("berth.dev/v1alpha1/WorkflowSchedule", "nightly", json!({"spec": {"schedule": "* * * * *"}}));
    await_eq(1, || team.list(FLY).len());
    cli(&["pause", "nightly"]).unwrap();
    let run = team.list(FLY)[0]["metadata"].take();
    let name = run["name"].as_str().unwrap();

    let has_logged = |text| berth(&stage.cluster, &team, &["logs", name, "n1"]).is_ok_and(|log| log.contains(text));
    await_eq(true, || has_logged("epoch 3 is saved"));
    let urgent = json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": "urgent"}}});
    team.create(job("evaluation", "1500m", 0).with(urgent));
    team.await_states(&format!("evaluation=admitted {name}=finished {name}=waiting"));
    await_eq(1, || team.get(FLY, name)["status"]["nodeStatus"]["n1"]["berth"]["relaunches"].clone());
    cli(&["get", name]).unwrap();
    team.delete("Job", "evaluation");
    let training = await_end(&team, name, "Success")["status"]["nodeStatus"]["n1"].take();
    assert!(training["berth"]["relaunches"] == 1 && training["attempts"].is_null(), "{training}");

    team.delete(FLY, name);
    await_eq((Value::Null, 0), || (team.get(FLY, name), team.list("Pod").len()));
    let (store, into) = (format!("--store=file://{}", stage.store.display()), stage.cluster.scratch_path("model"));
    assert!(cli(&["list", &store]).unwrap().contains(name));
    let logs = cli(&["logs", name, "n1", &store]).unwrap();
    assert!(logs.contains("epoch 1 is saved") && logs.contains("epoch 30 is saved"), "both runs' logs are kept");
    cli(&["get", name, &store, "--download", into.to_str().unwrap()]).unwrap();
    let model: Value = fs::read_to_string(into.join("o0/model.json"))?.parse()?;
    println!("{model}");
    let is_near = |field: &str, want: f64| (model[field].as_f64().unwrap() - want).abs() < 0.01;
    assert!(is_near("slope", 3.0) && is_near("intercept", 2.0) && model["resumedFrom"].as_u64() >= Some(3), "{model}");
    let time = |text: &Value| text.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert_eq!(time(&model["night"]), time(&run["annotations"]["berth.dev/scheduled-time"]));
    manager.ensure_within_rights()
}
