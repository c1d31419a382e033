//! The command tree.

use std::path::PathBuf;

use anyhow::ensure;
use berth_cli::{
    config, copier, doctor, hold, list, nodes, resources, simulate, status, uninstall, usage, why, workflow,
};
use berth_manager::{DEFAULT_NAMESPACE, RunOptions};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;

/// A Kubernetes operator for batch work.
#[derive(Parser)]
#[command(name = "berth", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// How log lines are written.
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    pub(crate) log_format: LogFormat,
    /// error, warn, info, debug or trace. Modules can have their own after it, each as MODULE=LEVEL.
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info", value_parser = log_level)]
    pub(crate) log_level: String,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Shows who uses, borrows and lends the quota, and the nodes behind it.
    Status(status::Options),
    /// Lists work of every kind, with its place in line.
    List(list::Options),
    /// Shows the free accelerators by node and rack, what runs on each, and the largest job that would fit.
    Nodes(nodes::Options),
    /// Says why a job is not running, and what would change that.
    Why(why::Options),
    /// Shows who used what, in resource-hours. It includes jobs that are gone.
    Usage(usage::Options),
    /// Stops a queue from admitting, or takes jobs out of their queue. A job that runs is stopped.
    Hold(hold::Options),
    /// Undoes hold and drain.
    Resume(hold::Options),
    /// Holds a queue, and stops its running work. Jobs wait for it to be resumed; it asks before deleting any for good.
    Drain(hold::DrainOptions),
    /// Tries a list of jobs on a set of quotas, or on two, in virtual time.
    Simulate(simulate::Options),
    /// Prints the script that completes commands and flags in a shell.
    Completion { shell: Shell },
    /// Serves a read-only page: quota, waiting jobs, nodes and workflows.
    Ui(berth_ui::Options),
    /// Runs the manager.
    Run(Box<RunOptions>),
    /// Runs Flyte workflows and looks after them.
    Workflow(Box<workflow::Options>),
    /// Prints the CRDs.
    Crds {
        /// Where the manager runs, for the conversion webhook.
        #[arg(long, short, value_name = "NS", default_value = DEFAULT_NAMESPACE)]
        namespace: String,
    },
    /// The namespaces and objects that templates give each project.
    #[command(subcommand)]
    Resources(resources::Command),
    /// Removes a stopped manager's webhooks. The CRDs and their objects stay, and can still be read.
    Uninstall(uninstall::Options),
    /// Checks whether a cluster is fit for Berth, and for a takeover from Kueue. It changes nothing.
    Doctor(doctor::Options),
    /// The manager's configuration file.
    #[command(subcommand)]
    Config(config::Command),
    /// Copies the inputs or the outputs of a raw container, in its pod.
    #[command(hide = true)]
    Copy(copier::Options),
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

impl Cli {
    pub(crate) fn read() -> Self {
        let program = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
        let is_plugin = program.file_stem().is_some_and(|name| name == "kubectl-berth");
        let matches = Self::command().bin_name(if is_plugin { "kubectl berth" } else { "berth" }).get_matches();
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }
}

/// The filter's own parser would take a mistyped level for a module's name, and log nothing.
fn log_level(text: &str) -> anyhow::Result<String> {
    let overall = text.split(',').next().unwrap_or_default();
    ensure!(overall.parse::<tracing::Level>().is_ok(), "it must start with error, warn, info, debug or trace");
    Ok(text.to_owned())
}
