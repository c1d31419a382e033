//! `berth workflow`. It needs only the API server, except for deleted executions and to move files.

mod download;
mod executions;
mod list;
mod logs;
mod overrides;
mod progress;
mod references;
mod register;
mod registered;
mod schedule_options;
mod schedules;
mod show;
mod signal;
mod store;
mod submit;
mod upload;
mod wait;

use anyhow::Context;
use berth_api::kinds;
use berth_manager::{ClusterOptions, namespace};
use clap::{Args, Subcommand};
use kube::Client;

use self::executions::{Executions, dynamic};
use crate::output::Format;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: ClusterOptions,
    /// Otherwise that of the kubeconfig's context.
    #[arg(long, short, global = true, value_name = "NS", value_parser = namespace)]
    namespace: Option<String>,
    /// The manager's workflow.storage.url: for deleted executions, local files as inputs, downloads and --fast packages.
    #[arg(long, global = true, value_name = "URL", env = "BERTH_STORE")]
    store: Option<String>,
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
    /// Lists executions, newest first.
    List(list::Options),
    /// Shows an execution's inputs, nodes and decks, and its outputs or its error.
    Get(show::Options),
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
    /// Stops an execution, and deletes it once its pods are gone. It stays in the history.
    Abort {
        execution: String,
        /// Return only when it is gone.
        #[arg(long)]
        wait: bool,
    },
    /// Runs an execution again as a new one. Unless it had succeeded, the nodes that had finished are reused.
    Retry {
        execution: String,
        #[command(flatten)]
        start: submit::StartOptions,
    },
}

pub async fn run(Options { command, cluster, namespace, store }: Options) -> anyhow::Result<()> {
    let store = store.filter(|url| !url.is_empty());
    let connect = async || {
        let config = cluster.config().await?;
        let namespace = namespace.clone().unwrap_or(config.default_namespace.clone());
        let watcher = berth_runtime::Api::new(config.clone()).context("cannot set up a client for the cluster")?;
        let client = Client::try_from(config).context("cannot set up a client for the cluster")?;
        let api = dynamic(&client, &namespace, &kinds::FLYTE_WORKFLOW);
        let store = store.as_deref().map(store::open).transpose()?;
        anyhow::Ok(Executions { client, namespace, api, watcher, store })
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
        Command::List(options) => connect().await?.list(options).await,
        Command::Get(options) => connect().await?.show(options).await,
    }
}
