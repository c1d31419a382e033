//! What this machine is, and has installed.

use std::{
    env,
    os::unix::fs::PermissionsExt,
    path::{self, Path, PathBuf},
};

/// Go's name for this machine's architecture, which releases and images use.
pub fn architecture() -> &'static str {
    match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

pub(super) fn installed(program: &str) -> Option<PathBuf> {
    let lists = ["KUBEBUILDER_ASSETS", "PATH"].map(env::var_os);
    let dirs = lists.iter().flatten().flat_map(env::split_paths);
    dirs.filter_map(|dir| path::absolute(dir.join(program)).ok()).find(|path| is_usable(path))
}

pub(super) fn is_usable(path: &Path) -> bool {
    let Ok(target) = path.canonicalize() else { return false };
    // The Google Cloud SDK's kubectl is a dispatcher that asks the server for its version before it starts another.
    let is_dispatcher = target.iter().any(|part| part == "google-cloud-sdk" || part == "google-cloud-cli");
    !is_dispatcher && target.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
