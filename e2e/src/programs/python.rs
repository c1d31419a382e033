//! Python packages, for the machine's own `python3`.

use std::{path::Path, process::Command};

use anyhow::Result;

use crate::Run;

/// Unlike a virtual environment, the folder can be renamed. Its programs need it on `PYTHONPATH`.
pub(super) fn fetch(requirements: &[&str], into: &Path) -> Result<()> {
    Command::new("python3").args(["-m", "pip", "install", "--quiet", "--target"]).arg(into).args(requirements).run()?;
    Ok(())
}
