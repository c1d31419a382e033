//! Child processes: short ones that are run for their output, and long ones that write a log.

use std::{
    env,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    thread,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::wait;

/// What a successful command printed.
#[derive(Debug)]
pub struct Output {
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command to its end. Failure is an error that carries what the command printed.
pub trait Run {
    fn run_with_stdin(&mut self, stdin: &str) -> Result<Output>;

    fn run(&mut self) -> Result<Output> {
        self.run_with_stdin("")
    }
}

impl Run for Command {
    fn run_with_stdin(&mut self, stdin: &str) -> Result<Output> {
        let words = [self.get_program()].into_iter().chain(self.get_args());
        let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn().with_context(|| format!("starting `{line}`"))?;
        let pipe = child.stdin.take();
        let output = thread::scope(|scope| {
            // A command that stops reading explains itself better than the broken pipe does.
            scope.spawn(|| pipe.map(|mut pipe| pipe.write_all(stdin.as_bytes())));
            child.wait_with_output()
        })?;
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        ensure!(output.status.success(), "`{line}` failed ({}):\n{stderr}{stdout}", output.status);
        Ok(Output { stdout, stderr })
    }
}

/// A long-running process of a cluster. Dropping it kills it.
#[derive(Debug)]
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
}

impl Process {
    pub(crate) fn spawn(name: &str, command: &mut Command, log: PathBuf) -> Result<Self> {
        let file = File::create(&log).with_context(|| format!("creating {}", log.display()))?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let child = command.spawn().with_context(|| format!("starting {name}"))?;
        Ok(Self { name: name.to_owned(), child, log })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Its standard output and error so far.
    pub fn log(&self) -> String {
        match fs::read(&self.log) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => format!("cannot read {}: {error}", self.log.display()),
        }
    }

    /// Fails, with the end of the log, if the process has exited.
    pub fn ensure_running(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let log = self.log();
        let tail: Vec<_> = log.lines().skip(log.lines().count().saturating_sub(30)).collect();
        bail!("{} ended ({status}); {} ends:\n{}", self.name, self.log.display(), tail.join("\n"))
    }

    /// Waits for the process to exit by itself.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        let what = format!("{} to exit", self.name);
        wait::blocking(&what, || Ok(()), || self.child.try_wait()?.context("it is still running"))
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        // Once the exit has been collected, the pid may be another process's.
        if self.child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        }
        self.wait()
    }

    /// Sends SIGKILL and waits for the exit.
    pub fn kill(&mut self) -> Result<ExitStatus> {
        self.child.kill()?;
        Ok(self.child.wait()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

/// A binary of this workspace, from the same build as the running one. Tests run from `deps`, one folder down.
pub(crate) fn workspace_binary(name: &str) -> Result<PathBuf> {
    let running = env::current_exe()?;
    let found = running.ancestors().skip(1).take(2).map(|dir| dir.join(name)).find(|path| Path::is_file(path));
    found.with_context(|| format!("no {name} beside {}; run `cargo build -p {name}`", running.display()))
}
