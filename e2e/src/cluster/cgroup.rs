//! The cgroup that holds a node's pods, apart from the `/kubepods` of any other kubelet.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

const ROOT: &str = "/sys/fs/cgroup";

/// Makes the cgroup of the cluster in `dir`, and returns its name.
pub(super) fn create(dir: &Path) -> Result<String> {
    let name = name(dir)?;
    if is_unified() {
        // The kubelet insists on these. It names any that this fails to hand down.
        for controller in ["+cpu", "+cpuset", "+hugetlb", "+memory", "+pids"] {
            let _ = fs::write(Path::new(ROOT).join("cgroup.subtree_control"), controller);
        }
    }
    for hierarchy in hierarchies() {
        let cgroup = hierarchy.join(name);
        fs::create_dir_all(&cgroup).with_context(|| format!("creating {}", cgroup.display()))?;
    }
    Ok(format!("/{name}"))
}

/// Removes the cgroup of the cluster in `dir`, if it has one. This fails while processes remain in it.
pub(crate) fn remove(dir: &Path) -> Result<()> {
    let name = name(dir)?;
    for cgroup in hierarchies().iter().map(|hierarchy| hierarchy.join(name)).filter(|cgroup| cgroup.exists()) {
        remove_tree(&cgroup).with_context(|| format!("removing {}", cgroup.display()))?;
    }
    Ok(())
}

fn name(dir: &Path) -> Result<&str> {
    dir.file_name().and_then(|name| name.to_str()).context("the cluster's folder has no name")
}

fn is_unified() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

/// Version 2 has one hierarchy, and version 1 has one for each controller.
fn hierarchies() -> Vec<PathBuf> {
    if is_unified() {
        return vec![ROOT.into()];
    }
    let entries = fs::read_dir(ROOT).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.join("cgroup.procs").exists()).collect()
}

/// A cgroup's files cannot be deleted; they go with the folder.
fn remove_tree(cgroup: &Path) -> io::Result<()> {
    for entry in fs::read_dir(cgroup)? {
        let path = entry?.path();
        if path.is_dir() {
            remove_tree(&path)?;
        }
    }
    fs::remove_dir(cgroup)
}
