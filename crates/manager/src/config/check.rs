//! `berth config check`.

use std::{io::Write, path::PathBuf};

use anyhow::{Context, ensure};
use clap::Subcommand;

use super::{Reading, in_file};

#[derive(Subcommand)]
pub enum Command {
    /// Checks a configuration file, and the templates that it names, with no cluster.
    Check {
        file: PathBuf,
        /// Print the file's settings as Berth reads them.
        #[arg(long)]
        show: bool,
    },
}

pub fn run(Command::Check { file, show }: Command) -> anyhow::Result<()> {
    let read = || Reading::of(&std::fs::read(&file)?);
    let Reading { config, document, warnings } = read().with_context(|| in_file(&file))?;
    let templates = berth_cluster_resources::check_templates(config.into_resources());
    for warning in warnings.iter().chain(&templates.warnings) {
        eprintln!("warning: {}: {warning}", file.display());
    }
    ensure!(templates.errors.is_empty(), "templates of {}: {}", file.display(), templates.errors.join("\n  "));
    let text = if show { serde_saphyr::to_string(&document)? } else { format!("{} is valid\n", file.display()) };
    // A reader that has left does not make the file wrong.
    let _ = std::io::stdout().write_all(text.as_bytes());
    Ok(())
}
