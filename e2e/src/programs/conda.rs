//! Packages from conda-forge.

use std::{path::Path, process::Command};

use anyhow::Result;

use crate::Run;

/// The packages hold self-contained binaries, so they need no dependencies and the folder can be renamed afterwards.
pub(super) fn fetch(conda: &Path, spec: &str, into: &Path) -> Result<()> {
    Command::new(conda)
        .args(["create", "--yes", "--quiet", "--no-deps", "--override-channels", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(into)
        .arg(spec)
        .envs([("CONDA_REGISTER_ENVS", "false"), ("MAMBA_REGISTER_ENVS", "false")])
        .run()?;
    Ok(())
}
