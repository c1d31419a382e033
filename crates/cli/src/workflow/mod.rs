//! `berth workflow`. It needs only the API server, except to upload the code of a `--fast` package.

mod executions;
mod logs;
mod register;
mod registered;
mod schedule_options;
mod schedules;
mod signal;
mod submit;
mod wait;

use anyhow::Context;
use berth_api::kinds;
use berth_manager::{ClusterOptions, namespace};
use berth_overview::execution::Report;
use clap::{Args, Subcommand};
use kube::Client;

use self::executions::{Executions, View, dynamic, print};
use crate::{output::Format, terminal::Page};

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: ClusterOptions,
    /// Otherwise that of the kubeconfig's context.
    #[arg(long, short, global = true, value_name = "NS", value_parser = namespace)]
    namespace: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Compiles a workflow from an archive of `pyflyte package`, or takes a registered one, and starts it.
    Run(submit::RunOptions),
    /// Keeps a package's launch plans and tasks in the namespace, and starts their schedules.
    Register(register::Options),
    /// Lists the registered launch plans, or the versions of one.
    Plans {
        launch_plan: Option<String>,
        #[arg(long, short, value_name = "FORMAT", default_value = "text")]
        output: Format,
    },
    /// Lists the schedules.
    Schedules {
        #[arg(long, short, value_name = "FORMAT", default_value = "text")]
        output: Format,
    },
    /// Stops schedules from starting runs. Those under way go on.
    Pause {
        /// Their names, or those of their launch plans.
        #[arg(required = true)]
        schedules: Vec<String>,
    },
    /// Lets paused schedules start runs again, from their next tick.
    Resume {
        /// Their names, or those of their launch plans.
        #[arg(required = true)]
        schedules: Vec<String>,
    },
    /// Shows an execution's nodes, and its outputs or its error.
    Get {
        execution: String,
        #[command(flatten)]
        view: View,
    },
    /// Prints what an execution's tasks have printed.
    Logs(logs::Options),
    /// Answers a gate that waits for approval or for an input.
    Signal {
        execution: String,
        /// The name that the workflow gives it.
        signal: String,
        /// true or false for an approval, and otherwise a value of the input's type.
        #[arg(allow_negative_numbers = true)]
        value: String,
    },
    /// Stops an execution, and deletes it once its pods are gone.
    Abort {
        execution: String,
        /// Return only when it is gone.
        #[arg(long)]
        wait: bool,
    },
    /// Runs a failed execution again as a new one, which reuses the nodes that had finished.
    Retry {
        execution: String,
        #[command(flatten)]
        start: submit::StartOptions,
    },
}

pub async fn run(Options { command, cluster, namespace }: Options) -> anyhow::Result<()> {
    let connect = async || {
        let config = cluster.config().await?;
        let namespace = namespace.clone().unwrap_or(config.default_namespace.clone());
        let watcher = berth_runtime::Api::new(config.clone()).context("cannot set up a client for the cluster")?;
        let client = Client::try_from(config).context("cannot set up a client for the cluster")?;
        let api = dynamic(&client, &namespace, &kinds::FLYTE_WORKFLOW);
        anyhow::Ok(Executions { client, namespace, api, watcher })
    };
    match command {
        Command::Run(options) => submit::run(options, connect).await,
        Command::Register(options) => connect().await?.register(options).await,
        Command::Plans { launch_plan, output } => connect().await?.plans(launch_plan.as_deref(), output).await,
        Command::Schedules { output } => connect().await?.schedules(output).await,
        Command::Pause { schedules } => connect().await?.suspend(&schedules, true).await,
        Command::Resume { schedules } => connect().await?.suspend(&schedules, false).await,
        Command::Retry { execution, start } => connect().await?.retry(&execution, start).await,
        Command::Logs(options) => connect().await?.logs(options).await,
        Command::Signal { execution, signal, value } => connect().await?.signal(&execution, &signal, &value).await,
        Command::Abort { execution, wait } => connect().await?.abort(&execution, wait).await,
        Command::Get { execution, view } => {
            let executions = connect().await?;
            let object = executions.get(&execution).await?;
            if view.wait {
                return executions.wait(object, view.output).await;
            }
            let report = executions.report(&object).await?;
            print(&if view.output.is_text() {
                tree(&report) + &report.result()
            } else {
                view.output.encode(&report)?
            })
        }
    }
}

fn tree(report: &Report) -> String {
    let mut page = Page::default();
    page.line(report.heading());
    page.gap();
    let rows = report.nodes.iter().map(|row| row.cells().map(Into::into).into());
    page.table(&["NODE", "NAME", "PHASE", "DURATION", "DETAIL"], rows);
    page.render(false)
}
