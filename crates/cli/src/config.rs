//! `berth config check`.

use std::{io::Write, path::PathBuf};

use anyhow::ensure;
use berth_manager::{config::ConfigFile, resources::check_templates};
use clap::Subcommand;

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
    let ConfigFile { config, document, warnings } = ConfigFile::read(&file)?;
    let templates = check_templates(config.into_resources());
    for warning in warnings.iter().map(ToString::to_string).chain(templates.warnings.iter().map(ToString::to_string)) {
        eprintln!("warning: {}: {warning}", file.display());
    }
    ensure!(templates.errors.is_empty(), "templates of {}: {}", file.display(), templates.errors.join("\n  "));
    let text = if show { serde_saphyr::to_string(&document)? } else { format!("{} is valid\n", file.display()) };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
