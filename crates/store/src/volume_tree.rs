//! Lists and removes folders of a volume. Like every access to one, this follows no link.

use std::{io, os::fd::OwnedFd, path::Path};

use jiff::Timestamp;
use rustix::{
    fs::{AtFlags, Dir, FileType, statat, unlinkat},
    io::Errno,
};

use crate::{
    error::StorageError,
    listed::{Listed, MAX_LISTED},
    volume::{enter_base, explain, open_folder, split},
};

const MAX_PATH_BYTES: usize = 4096;

#[derive(Default)]
pub(crate) struct Tree {
    /// All that is not a folder.
    pub(crate) files: Vec<Listed>,
    /// Each comes before those within it.
    pub(crate) folders: Vec<String>,
}

fn enter(base: &Path, path: &str) -> Result<Option<OwnedFd>, StorageError> {
    match open_folder(enter_base(base)?, path, None) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some).map_err(|error| explain(path, error)),
    }
}

/// Adds what the folder holds, under names that begin with `prefix`.
fn read_folder(folder: &OwnedFd, prefix: &str, tree: &mut Tree) -> io::Result<()> {
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy();
        let stat = match statat(folder, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW) {
            _ if name == "." || name == ".." => continue,
            _ if tree.files.len() + tree.folders.len() > MAX_LISTED => break,
            Err(Errno::NOENT) => continue,
            stat => stat?,
        };
        let name = format!("{prefix}{name}");
        if FileType::from_raw_mode(stat.st_mode).is_dir() {
            tree.folders.push(name);
        } else {
            let modified = Timestamp::from_second(stat.st_mtime).unwrap_or_default();
            tree.files.push(Listed { name, size: stat.st_size.unsigned_abs(), modified });
        }
    }
    Ok(())
}

fn add(base: &Path, path: &str, prefix: &str, tree: &mut Tree) -> Result<(), StorageError> {
    if let Some(folder) = enter(base, path)? {
        read_folder(&folder, prefix, tree).map_err(|error| explain(path, error))?;
    }
    let is_too_large = tree.files.len() + tree.folders.len() > MAX_LISTED || path.len() > MAX_PATH_BYTES;
    if is_too_large { Err(StorageError::TooLarge) } else { Ok(()) }
}

/// What is directly in a folder.
pub(crate) fn level(base: &Path, path: &str) -> Result<Tree, StorageError> {
    let mut tree = Tree::default();
    add(base, path, "", &mut tree).map(|()| tree)
}

pub(crate) fn walk(base: &Path, path: &str) -> Result<Tree, StorageError> {
    let (mut tree, mut next) = (level(base, path)?, 0);
    while let Some(folder) = tree.folders.get(next).cloned() {
        add(base, &format!("{path}/{folder}"), &format!("{folder}/"), &mut tree)?;
        next += 1;
    }
    Ok(tree)
}

fn unlink(base: &Path, path: &str, flags: AtFlags) -> Result<(), StorageError> {
    let (folder, name) = split(path);
    match enter(base, folder)?.map(|folder| unlinkat(folder, name, flags)) {
        None | Some(Ok(()) | Err(Errno::NOENT)) => Ok(()),
        Some(Err(error)) => Err(explain(path, error.into())),
    }
}

pub(crate) fn remove(base: &Path, path: &str) -> Result<(), StorageError> {
    unlink(base, path, AtFlags::empty())
}

pub(crate) fn remove_folder(base: &Path, path: &str) -> Result<(), StorageError> {
    let Tree { files, folders } = walk(base, path)?;
    for file in files {
        remove(base, &format!("{path}/{}", file.name))?;
    }
    for folder in folders.iter().rev() {
        unlink(base, &format!("{path}/{folder}"), AtFlags::REMOVEDIR)?;
    }
    unlink(base, path, AtFlags::REMOVEDIR)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::volume::write;

    #[test]
    fn a_link_is_listed_and_removed_but_not_followed() {
        let store = tempfile::tempdir().unwrap();
        let base = store.path();
        for path in ["b/theirs", "a/run/x/y/own", "a/run/top"] {
            write(base, path, b"12").unwrap();
        }
        symlink("../../b", base.join("a/run/link")).unwrap();
        let mut names: Vec<_> = walk(base, "a/run").unwrap().files.into_iter().map(|file| file.name).collect();
        names.sort();
        assert_eq!(names, ["link", "top", "x/y/own"]);

        assert!(matches!(remove_folder(base, "a/run/link"), Err(StorageError::Refused(_))));
        remove_folder(base, "a/run").unwrap();
        assert!(base.join("b/theirs").exists() && !base.join("a/run").exists());
        remove_folder(base, "a/run").unwrap();
        assert!(matches!(walk(&base.join("unmounted"), "a").map(drop), Err(StorageError::Unavailable(_))));
    }
}
