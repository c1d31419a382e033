//! The demo, which also applies every sample.

use std::{
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::Result;
use berth_e2e::{Run, await_exit, lines, root};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use crate::kit::await_eq;

fn files(path: &Path) -> Vec<PathBuf> {
    let below = |entries: fs::ReadDir| entries.flat_map(|entry| files(&entry.unwrap().path())).collect();
    fs::read_dir(path).map_or_else(|_| vec![path.to_owned()], below)
}

#[test]
fn the_demo_plays_stays_up_for_kubectl_and_goes_at_ctrl_c() -> Result<()> {
    let temp = TempDir::new()?;
    // As in the background of a script, where SIGINT is ignored.
    let mut demo = Command::new("sh");
    demo.args(["-c", r#"trap "" INT; exec "$@""#, "sh", env!("CARGO_BIN_EXE_berth-e2e")]);
    demo.args(["demo", "--stay"]).env("TMPDIR", temp.path()).env_remove("BERTH_KEEP_LOGS");
    let mut demo = demo.process_group(0).stdout(Stdio::piped()).spawn()?;
    let mut lines = lines(demo.stdout.take().unwrap());
    let told = lines.by_ref().take_while(|line| !line.contains("In another terminal")).collect::<Vec<_>>().join("\n");
    let advice = lines.by_ref().take(3).collect::<Vec<_>>().join("\n");
    let workloads = Command::new("sh").args(["-ec", &format!("{advice}\nberth list -A --finished")]).run();
    kill_process_group(Pid::from_child(&demo), Signal::INT)?;
    await_exit(&mut demo)?;

    assert!(told.contains(if root::available() { "Pods are real" } else { "Pods are simulated" }), "{told}");
    assert!(!told.contains("Warning"), "{told}");
    for job in ["vision/train-1", "vision/train-2", "vision/train-3", "speech/transcribe"] {
        assert!(told.lines().any(|line| line.contains(job) && line.ends_with(" finished")), "{told}");
    }
    assert!(told.contains("running, attempt 2") && told.contains(" succeeded"), "{told}");
    assert!(told.contains("release  Success"), "{told}");
    let fits = |job| told.find(job).unwrap_or_else(|| panic!("no {job:?} in {told}"));
    assert!(fits("2 pods of 5 GPUs") < fits("running, after a move"), "{told}");
    assert_eq!(told.matches("running, after a move").count(), 1, "{told}");
    assert!(told.contains("job/train in robotics (8)") && told.contains("moved to make room for job/train"), "{told}");
    assert!(
        told.contains("It is expected to start at ") && told.contains("going by the limits of other work"),
        "{told}"
    );
    let is_kept_out = |line: &str| line.starts_with("job/archive ") && line.contains(" Waiting ");
    assert!(told.lines().any(is_kept_out) && told.contains("climate/plot "), "{told}");
    assert!(told.contains("waiting for a healthy node") && told.contains("lends 2 GPUs"), "{told}");
    assert!(told.contains("local: 0 created, 1 updated, 10 already there"), "{told}");
    assert!(told.contains("appwrapper/pretrain is ") && told.contains("nvidia.com/gpu is NoExecute"), "{told}");
    for sample in files(Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../config/samples"))) {
        let (_, name) = sample.to_str().unwrap().rsplit_once("/../").unwrap();
        assert!(told.contains(name), "the demo does not use {name}");
    }
    let workloads = workloads?.stdout;
    assert!(workloads.contains("job-train-3") && workloads.contains("Succeeded"), "{workloads}");
    await_eq(0, || fs::read_dir(temp.path()).unwrap().count());
    Ok(())
}
