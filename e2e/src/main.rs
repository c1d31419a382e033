//! The harness from a shell.

mod bench;
mod demo;

use std::{ffi::OsString, process::ExitCode};

use anyhow::{Context, Result};
use berth_e2e::{Cluster, Level, programs, reaper};
use clap::Parser;

/// Local Kubernetes clusters for Berth's tests.
#[derive(Parser)]
enum Action {
    /// Measure Berth, and any peer, on real API servers.
    Bench(bench::Options),
    /// Start a cluster and Berth, submit the samples, and show what happens to them.
    Demo {
        /// Keep the cluster afterwards, for kubectl and berth, until Ctrl-C.
        #[arg(long)]
        stay: bool,
    },
    /// Fetch every program that the tests need and this machine lacks.
    Fetch,
    /// Print the path of a program, fetching it if needed.
    Tool { name: String },
    /// Start a cluster, run a command in it, and remove the cluster.
    Up {
        level: Level,
        #[arg(last = true, default_value = "sh")]
        command: Vec<OsString>,
    },
    /// Make a cluster's folder, and clean up after the cluster once standard input closes.
    #[command(hide = true)]
    Reap,
}

fn main() -> Result<ExitCode> {
    match Action::parse() {
        Action::Bench(options) => bench::run(&options)?,
        Action::Demo { stay } => demo::run(stay)?,
        Action::Fetch => programs::fetch_all()?,
        Action::Tool { name } => println!("{}", programs::find(&name)?.display()),
        Action::Up { level, command } => return up(level, &command),
        Action::Reap => reaper::run()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn up(level: Level, command: &[OsString]) -> Result<ExitCode> {
    let (program, args) = command.split_first().context("no command to run")?;
    let cluster = Cluster::start(level)?;
    let mut command = tokio::process::Command::from(cluster.command(program));
    cluster.block_on(async {
        tokio::select! {
            // First, so that the handler is in place before the command starts.
            biased;
            _ = tokio::signal::ctrl_c() => Ok(ExitCode::from(130)),
            status = async { command.args(args).kill_on_drop(true).status().await } => {
                let code = status.with_context(|| format!("running {}", program.display()))?.code();
                Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
            }
        }
    })
}
