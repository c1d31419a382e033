//! The `berth` command.

mod cli;
mod commands;
mod config;
mod controllers;
mod crds;
mod doctor;
mod finalizers;
mod gates;
mod http;
mod install;
mod manager;
mod overview;
mod reader;
mod resources;
mod rivals;
mod scrapers;
mod terminal;
mod ui;
mod webhooks;
mod workflow;

use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
};

use anyhow::{Context, anyhow};
use tracing_subscriber::EnvFilter;

use crate::cli::{Cli, Command, LogFormat};

fn main() -> ExitCode {
    let cli = Cli::read();
    let format = cli.log_format;
    let Err(error) = run(cli) else { return ExitCode::SUCCESS };
    match format {
        LogFormat::Json if tracing::enabled!(tracing::Level::ERROR) => tracing::error!("{error:#}"),
        _ => eprintln!("berth: {}", terminal::safe_lines(&format!("{error:#}"))),
    }
    ExitCode::FAILURE
}

fn run(cli: Cli) -> anyhow::Result<()> {
    #[expect(deprecated, reason = "kube and rcgen use ring, and one provider is enough")]
    let provider = rustls::crypto::ring::default_provider();
    provider.install_default().map_err(|_| anyhow!("cannot set up TLS"))?;
    start_logging(cli.log_format, &cli.log_level)?;
    match cli.command {
        Command::Queues(command) => block_on(commands::run(command)),
        Command::Run(options) => block_on(manager::run(*options)),
        Command::Resources(command) => block_on(resources::run(command)),
        Command::Ui(options) => block_on(ui::run(options)),
        Command::Config(command) => config::run(command),
        Command::Doctor(options) => block_on(doctor::run(options)),
        Command::Uninstall(options) => block_on(install::uninstall(options)),
        Command::Workflow(options) => block_on(workflow::run(*options)),
        Command::Crds { namespace } => match std::io::stdout().write_all(crds::yaml(&namespace)?.as_bytes()) {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        },
    }
}

fn block_on(task: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    // The API server is the limit, so a node with many cores would gain only idle threads and their memory.
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let result = runtime.block_on(task);
    runtime.shutdown_background();
    result
}

fn start_logging(format: LogFormat, level: &str) -> anyhow::Result<()> {
    // kube logs each failed request, which its caller reports in better words.
    let filter = EnvFilter::try_new(format!("kube_client::client::builder=off,{level}"))
        .with_context(|| format!("--log-level {level}"))?;
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match format {
        LogFormat::Text => logger.with_ansi(std::io::stderr().is_terminal()).with_target(false).init(),
        LogFormat::Json => logger.json().flatten_event(true).with_span_list(false).init(),
    }
    Ok(())
}
