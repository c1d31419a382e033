//! The `berth` command.

mod command;

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use anyhow::{Context, anyhow};
use berth_cli::{
    config, copier, doctor,
    hold::{self, Action},
    list, nodes, resources, safe_lines, simulate, status, uninstall, usage, why, workflow,
};
use berth_manager::crds;
use clap::CommandFactory;
use tracing_subscriber::EnvFilter;

use crate::command::{Cli, Command, LogFormat};

/// glibc's allocator keeps a heap for each thread, and those grow for as long as workflows run.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> ExitCode {
    let cli = Cli::read();
    let format = cli.log_format;
    let Err(error) = run(cli) else { return ExitCode::SUCCESS };
    match format {
        LogFormat::Json if tracing::enabled!(tracing::Level::ERROR) => tracing::error!("{error:#}"),
        _ => eprintln!("berth: {}", safe_lines(&format!("{error:#}"))),
    }
    ExitCode::FAILURE
}

fn run(cli: Cli) -> anyhow::Result<()> {
    #[expect(deprecated, reason = "kube and rcgen use ring, and one provider is enough")]
    let provider = rustls::crypto::ring::default_provider();
    provider.install_default().map_err(|_| anyhow!("cannot set up TLS"))?;
    start_logging(cli.log_format, &cli.log_level)?;
    let result = match cli.command {
        Command::Status(options) => block_on(status::run(options)),
        Command::List(options) => block_on(list::run(options)),
        Command::Nodes(options) => block_on(nodes::run(options)),
        Command::Why(options) => block_on(why::run(options)),
        Command::Usage(options) => block_on(usage::run(options)),
        Command::Hold(options) => block_on(hold::run(Action::Hold, options)),
        Command::Resume(options) => block_on(hold::run(Action::Resume, options)),
        Command::Drain(options) => block_on(hold::drain(options)),
        Command::Simulate(options) => block_on(simulate::run(options)),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "berth", &mut script);
            io::stdout().write_all(&script).map_err(Into::into)
        }
        Command::Ui(options) => block_on(berth_ui::run(options)),
        Command::Run(options) => return block_on(berth_manager::run(*options)),
        Command::Workflow(options) => block_on(workflow::run(*options)),
        Command::Crds { namespace } => io::stdout().write_all(crds::yaml(&namespace)?.as_bytes()).map_err(Into::into),
        Command::Resources(command) => block_on(resources::run(command)),
        Command::Uninstall(options) => block_on(uninstall::run(options)),
        Command::Doctor(options) => block_on(doctor::run(options)),
        Command::Config(command) => config::run(command),
        Command::Copy(options) => block_on(copier::run(options)),
    };
    match result {
        // A reader such as `head` has seen enough.
        Err(error) if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe) => {
            Ok(())
        }
        result => result,
    }
}

fn block_on(task: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    // The API server is the limit, so a node with many cores would gain only idle threads and their memory.
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    // The walk over a recursive workflow goes deep. A stack takes memory only as far as it is used.
    let runtime = builder.worker_threads(threads).thread_stack_size(16 << 20).enable_all().build()?;
    let result = runtime.block_on(task);
    runtime.shutdown_background();
    result
}

fn start_logging(format: LogFormat, level: &str) -> anyhow::Result<()> {
    // These log each failed request, which its caller reports in better words, and with no part of a kubeconfig.
    let filter = EnvFilter::try_new(format!("kube_client=off,hyper_util=off,rustls=off,{level}"))
        .with_context(|| format!("--log-level {level}"))?;
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match format {
        LogFormat::Text => logger.with_ansi(std::io::stderr().is_terminal()).with_target(false).init(),
        LogFormat::Json => logger.json().flatten_event(true).with_span_list(false).init(),
    }
    Ok(())
}
