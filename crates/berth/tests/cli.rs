//! The command line, with no cluster.
#![allow(clippy::unwrap_used)]

use std::{
    fs,
    os::unix::process::CommandExt,
    process::{Command, Output},
};

fn berth() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command.env_clear();
    command
}

#[track_caller]
fn failure(output: &Output) -> String {
    assert!(!output.status.success());
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn a_wrong_configuration_stops_start_up_with_the_file_and_the_closest_key() {
    let file = format!("{}/wrong.yaml", env!("CARGO_TARGET_TMPDIR"));
    fs::write(&file, "queue:\n  fairSharng: {}\n").unwrap();
    let error = failure(&berth().args(["run", "--config", &file]).output().unwrap());
    assert_eq!(
        error,
        format!(
            "berth: configuration {file}: queue.fairSharng: unknown key; the closest valid key is \"fairSharing\"\n"
        )
    );
}

#[test]
fn wrong_flags_are_refused_with_the_cause() {
    let cases: [(&[_], _); 7] = [
        (&["--controllers=*,-workflw"], "the closest is \"workflow\""),
        (&["--install"], "--webhook-url"),
        (&["--webhook-url", "http://127.0.0.1:1"], "must be https://HOST:PORT"),
        (&["--metrics-bind-address", "8080"], "must be HOST:PORT or :PORT"),
        (&["--log-level", "loud"], "must start with error, warn"),
        (&["--kubeconfig", "/nonexistent"], "cannot use the kubeconfig /nonexistent"),
        (&[], "no cluster"),
    ];
    for (flags, want) in cases {
        let error = failure(&berth().arg("run").args(flags).output().unwrap());
        assert!(error.contains(want), "{flags:?}: {error}");
    }
}

#[test]
fn it_also_works_as_a_kubectl_plugin() {
    let help = berth().arg0("/usr/local/bin/kubectl-berth").arg("--help").output().unwrap();
    assert!(String::from_utf8_lossy(&help.stdout).contains("Usage: kubectl berth"));
}
