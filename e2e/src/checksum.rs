//! File digests.

use std::{path::Path, process::Command};

use anyhow::{Context, Result};

use crate::Run;

/// The SHA-256 of a file in hex. The files are large, and a hash compiled without optimisation takes seconds on each.
pub(crate) fn sha256(file: &Path) -> Result<String> {
    let output = Command::new("sha256sum").arg(file).run()?;
    Ok(output.stdout.split_whitespace().next().context("sha256sum printed nothing")?.to_owned())
}
