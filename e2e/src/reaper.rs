//! Clean-up that does not depend on destructors.
//!
//! Statics are never dropped and signals skip every `Drop`, so each cluster has a reaper: a process in a session of
//! its own that reads pids from a pipe. The pipe closes however its owner ends, and the reaper then kills those
//! processes and removes the cluster's cgroups and folder.

use std::{
    env, fs,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal, setsid};

use crate::{
    cluster::cgroup,
    logs::{FAILED, keep_logs_on_panic, live_folders},
    process::workspace_binary,
    wait,
};

/// The owner's end of a reaper. Dropping it cleans up and waits for that to finish.
#[derive(Debug)]
pub(crate) struct Reaper {
    child: Child,
    dir: PathBuf,
}

impl Reaper {
    pub(crate) fn start() -> Result<Self> {
        keep_logs_on_panic();
        let mut command = Command::new(workspace_binary("berth-e2e")?);
        command.arg("reap").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().context("starting the reaper")?;
        let output = child.stdout.take().context("the reaper has no output")?;
        let dir = PathBuf::from(wait::lines(output).next().context("the reaper did not make the cluster's folder")?);
        live_folders().push(dir.clone());
        Ok(Self { child, dir })
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(crate) fn adopt(&self, pid: u32) -> Result<()> {
        let mut pipe = self.child.stdin.as_ref().context("the reaper has no input")?;
        // A single write, so that lines from several threads do not mix.
        pipe.write_all(format!("{pid}\n").as_bytes()).context("the reaper is gone")
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        live_folders().retain(|dir| *dir != self.dir);
        // This closes the pipe before it waits.
        #[expect(clippy::disallowed_methods, reason = "its own waits have limits")]
        let _ = self.child.wait();
    }
}

/// The reaper process itself.
pub fn run() -> Result<()> {
    // Out of reach of Ctrl-C before there is anything to clean up.
    setsid().context("leaving the terminal's session")?;
    let private = fs::Permissions::from_mode(0o700);
    let dir = tempfile::Builder::new().prefix("berth-e2e-").permissions(private).tempdir()?.keep();
    for part in ["logs", "state"] {
        fs::create_dir(dir.join(part))?;
    }
    // If the owner is gone already, so is the pipe, and the clean-up follows at once.
    let _ = writeln!(io::stdout(), "{}", dir.display());

    // A pidfd goes on naming the same process after its pid has been reused.
    let open = |line: String| pidfd_open(Pid::from_raw(line.parse().ok()?)?, PidfdFlags::empty()).ok();
    let processes: Vec<_> = io::stdin().lines().map_while(Result::ok).filter_map(open).collect();
    for process in processes {
        let _ = pidfd_send_signal(process, Signal::KILL);
    }

    let keep = dir.join(FAILED).exists() || env::var_os("BERTH_KEEP_LOGS").is_some();
    let doomed = if keep { dir.join("state") } else { dir.clone() };
    // Both fail for as long as a killed process lingers.
    let files = wait::blocking("the cluster's files to go", || Ok(()), || Ok(fs::remove_dir_all(&doomed)?));
    let cgroups = wait::blocking("the cluster's cgroups to empty", || Ok(()), || cgroup::remove(&dir));
    if keep {
        eprintln!("The cluster's logs are kept in {}", dir.join("logs").display());
    }
    files.and(cgroups)
}
