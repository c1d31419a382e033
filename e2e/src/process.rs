//! Child processes: short ones that are run for their output, and long ones that write a log.

use std::{
    env,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::{self, Child, Command, ExitStatus, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

use crate::wait;

/// What a successful command printed.
#[derive(Debug)]
pub struct Output {
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command to its end, or kills it at a limit.
pub trait Run {
    /// Failure is an error that carries what the command printed.
    fn run_with_stdin(&mut self, stdin: &str) -> Result<Output>;

    fn run(&mut self) -> Result<Output> {
        self.run_with_stdin("")
    }

    /// For a command that may fail.
    fn capture(&mut self) -> Result<process::Output>;
}

impl Run for Command {
    fn run_with_stdin(&mut self, stdin: &str) -> Result<Output> {
        let output = capture(self, stdin, wait::command_limit())?;
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        ensure!(output.status.success(), "`{}` failed ({}):\n{stderr}{stdout}", line(self), output.status);
        Ok(Output { stdout, stderr })
    }

    fn capture(&mut self) -> Result<process::Output> {
        capture(self, "", wait::command_limit())
    }
}

fn line(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

fn capture(command: &mut Command, stdin: &str, limit: Duration) -> Result<process::Output> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("starting `{}`", line(command)))?;
    let handle = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
    let (pipe, stdin, (sender, ended)) = (child.stdin.take(), stdin.to_owned(), mpsc::channel());
    // A command that stops reading explains itself better than the broken pipe does.
    thread::spawn(move || pipe.map(|mut pipe| pipe.write_all(stdin.as_bytes())));
    #[expect(clippy::disallowed_methods, reason = "nothing waits for this thread past the limit")]
    thread::spawn(move || sender.send(child.wait_with_output()));
    let Ok(output) = ended.recv_timeout(limit) else {
        let _ = pidfd_send_signal(handle, Signal::KILL);
        bail!("`{}` did not end within {limit:?}", line(command));
    };
    Ok(output?)
}

/// Waits for a child to exit, and kills it if it does not.
pub fn await_exit(child: &mut Child) -> Result<ExitStatus> {
    let status = wait::until("a process to exit", || child.try_wait()?.context("it is still running"));
    child.kill()?;
    status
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
        await_exit(&mut self.child).with_context(|| self.name.clone())
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        // Once the exit has been collected, the pid may be another process's.
        if self.child.try_wait()?.is_none() {
            self.signal(Signal::TERM)?;
        }
        self.wait()
    }

    /// Sends SIGKILL and waits for the exit.
    pub fn kill(&mut self) -> Result<ExitStatus> {
        self.child.kill()?;
        #[expect(clippy::disallowed_methods, reason = "it has been killed")]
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_never_ends_is_given_up() {
        let error = capture(Command::new("sleep").arg("600"), "", Duration::from_millis(50)).unwrap_err();
        assert_eq!(error.to_string(), "`sleep 600` did not end within 50ms");
    }
}
