//! References, launch plans that dynamic tasks call, and a task by itself.

use anyhow::Result;
use serde_json::json;

use super::stage::{SOURCES, Stage, package};
use crate::workflow::berth;

pub(super) fn calls_reach_the_package_and_the_namespace(stage: &Stage) -> Result<()> {
    let _manager = stage.manager();
    let team = stage.team("calls", Some(SOURCES))?;
    let archive = package(SOURCES.as_ref(), "calls", &[], &stage.cluster.scratch_path("calls.tgz"))?;
    let run = |args: &[&str]| berth(&stage.cluster, &team, &[&["run", &archive], args].concat());
    let refusal = run(&["calls.referred"]).unwrap_err();
    assert!(refusal.contains("of version v1, in the package or registered in the namespace"), "{refusal}");

    berth(&stage.cluster, &team, &["register", &stage.archive, "--version=v1", "--no-schedules"]).unwrap();
    run(&["calls.referred", "--name=referred"]).unwrap();
    run(&["calls.planned", "--name=planned", "-i", "x=4"]).unwrap();
    let flags = ["--name=alone", "--env=N=5", "--label=team=vision", "-i", "script=echo $N > /out/n"];
    stage.run(&team, "raw.run", &flags).unwrap();

    assert_eq!(stage.result(&team, "referred"), json!({"o0": [1, 2], "o1": 3}));
    assert_eq!(stage.result(&team, "planned"), json!({"o0": 4}));
    assert_eq!(stage.result(&team, "alone"), json!({"n": 5}));
    assert_eq!(team.get("Pod", "alone-n0-0")["metadata"]["labels"]["team"], "vision");
    Ok(())
}
