//! The commands for those who use and run the queues. Each acts with the caller's own credentials.

mod hold;
mod list;
mod losses;
mod output;
mod selection;
mod simulate;
mod status;
mod target;
#[cfg(test)]
mod tests;
mod why;

use std::io::{self, Write};

use anyhow::{bail, ensure};
use berth_api::Key;
use clap::{Args, CommandFactory, Subcommand};
use clap_complete::Shell;

use self::hold::Action;
pub(crate) use self::output::Format;
use crate::{
    cli::{Cli, ClusterOptions, NamespaceOptions},
    overview::{Snapshot, suggestion},
    reader::{Reach, Reader},
};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Shows who uses, borrows and lends the quota, and the nodes behind it.
    Status(status::Options),
    /// Lists work of every kind, with its place in line.
    List(list::Options),
    /// Says why a job is not running, and what would change that.
    Why(why::Options),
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
}

pub(crate) async fn run(command: Command) -> anyhow::Result<()> {
    let result = match command {
        Command::Status(options) => status::run(options).await,
        Command::List(options) => list::run(options).await,
        Command::Why(options) => why::run(options).await,
        Command::Hold(options) => hold::run(Action::Hold, options).await,
        Command::Resume(options) => hold::run(Action::Resume, options).await,
        Command::Drain(options) => hold::drain(options).await,
        Command::Simulate(options) => simulate::run(options).await,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "berth", &mut script);
            io::stdout().write_all(&script).map_err(Into::into)
        }
    };
    // A reader such as `head` has seen enough.
    let has_left = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
    };
    result.or_else(|error| if has_left(&error) { Ok(()) } else { Err(error) })
}

#[derive(Args)]
struct Place {
    #[command(flatten)]
    namespaces: NamespaceOptions,
    #[command(flatten)]
    cluster: ClusterOptions,
}

impl Place {
    async fn connect(&self) -> anyhow::Result<(Reader, Reach)> {
        let reader = Reader::connect(&self.cluster).await?;
        let namespace = self.namespaces.namespace.clone().unwrap_or(reader.namespace.clone());
        Ok((reader, Reach { namespace, everywhere: self.namespaces.all_namespaces, events: false }))
    }
}

impl Reach {
    fn covers(&self, key: &Key) -> bool {
        self.everywhere || key.namespace() == self.namespace
    }

    fn words(&self) -> String {
        if self.everywhere { "any namespace".to_owned() } else { format!("namespace {}", self.namespace) }
    }

    /// An answer for the wrong place would look like an empty one.
    pub(crate) fn check(&self, snapshot: &Snapshot) -> anyhow::Result<()> {
        let Self { namespace, everywhere, .. } = self;
        if *everywhere {
            ensure!(
                snapshot.has_all(&["Workload"]),
                "you may not list Workloads in all namespaces; choose one with -n"
            );
        } else if snapshot.has_all(&["Namespace"]) && !snapshot.namespaces.contains_key(&Key::cluster(namespace)) {
            bail!(
                "there is no namespace {namespace}{}",
                suggestion(namespace, snapshot.namespaces.keys().map(Key::name))
            );
        }
        Ok(())
    }
}
