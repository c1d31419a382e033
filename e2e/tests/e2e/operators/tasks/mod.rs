//! Distributed tasks in real pods, with flytekit's own plugins.

mod pipeline;
mod stage;

use anyhow::Result;
use berth_e2e::require_root;
use serde_json::{Value, json};

use self::stage::Stage;
use crate::{
    kit::await_eq,
    workflow::{await_end, berth},
};

const GANGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/operators");

#[test]
#[ignore = "needs what `make operator-tasks` fetches"]
fn pytorch_tensorflow_and_ray_tasks_run_under_a_queue() -> Result<()> {
    require_root!();
    let stage = Stage::start()?;
    let (mut manager, team, package) = (stage.manager()?, stage.team("gangs", GANGS), stage.package(GANGS, "gangs")?);
    let cli = |args: &[&str]| berth(&stage.cluster, &team, args).unwrap();
    let run = |name: &str, args: &[&str]| cli(&[&["run", &package, "--queue=main", "--name", name], args].concat());
    let output = |name: &str| {
        await_end(&team, name, "Success");
        cli(&["get", name, "-o", "json"]).parse::<Value>().unwrap()["outputs"]["o0"].take()
    };

    run("sum", &["gangs.pytorch"]);
    await_eq(3, || team.list("Pod").len());
    manager.restart()?;
    assert_eq!(output("sum"), 3);
    run("cached", &["gangs.pytorch"]);
    assert_eq!((output("cached"), team.states()), (json!(3), "sum=finished".into()));

    run("failing", &["gangs.pytorch", "-i", "failing_rank=2"]);
    let error = await_end(&team, "failing", "Failed USER:RuntimeError")["status"]["error"]["message"].to_string();
    assert!(error.contains("pod failing-n0-0-worker-1") && error.contains("rank 2 gives up"), "{error}");

    run("roles", &["gangs.tensorflow"]);
    assert_eq!(output("roles"), "chief ps worker");

    run("squares", &["gangs.on_ray"]);
    await_eq(true, || team.get("ray.io/v1/RayJob", "squares-n0-0")["status"]["jobDeploymentStatus"] == "Running");
    assert_eq!(output("squares"), 14);
    assert_eq!(team.states(), "failing=finished roles=finished squares=finished sum=finished");
    team.await_usage("0");
    manager.ensure_within_rights()
}
