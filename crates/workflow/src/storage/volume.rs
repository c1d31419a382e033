//! A shared volume. Tasks can put links, pipes and devices in it, so each step of a path is opened by itself and
//! without following links, which `object_store`'s own file backend cannot do.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::OwnedFd,
    path::Path,
};

use rustix::{
    fs::{AtFlags, Mode, OFlags, fchmod, mkdirat, open, openat, renameat, unlinkat},
    io::Errno,
};

use super::StorageError;

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// The folder that holds the file, and the file's name.
fn parent(base: OwnedFd, path: &str, create: bool) -> io::Result<(OwnedFd, &str)> {
    let (folders, name) = path.rsplit_once('/').unwrap_or((".", path));
    let mut folder = base;
    for step in folders.split('/') {
        let enter = |folder: &OwnedFd| openat(folder, step, FOLDER | OFlags::NOFOLLOW, Mode::empty());
        folder = match enter(&folder) {
            Err(Errno::NOENT) if create => {
                // Tasks run as any user, and only their own namespace's part is mounted for them.
                let (anyone, made) = (Mode::from_raw_mode(0o777), mkdirat(&folder, step, Mode::from_raw_mode(0o777)));
                let inner = made.or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) });
                let inner = inner.and_then(|()| enter(&folder))?;
                if made.is_ok() {
                    fchmod(&inner, anyone)?;
                }
                inner
            }
            inner => inner?,
        };
    }
    Ok((folder, name))
}

/// A store that is not mounted must not look like an empty one.
fn enter_base(base: &Path) -> Result<OwnedFd, StorageError> {
    open(base, FOLDER, Mode::empty()).map_err(|cause| StorageError::Unavailable(format!("{}: {cause}", base.display())))
}

fn explain(path: &str, error: &io::Error) -> StorageError {
    match Errno::from_io_error(error) {
        Some(Errno::LOOP | Errno::NOTDIR | Errno::ISDIR | Errno::NXIO) => {
            StorageError::Refused(format!("{path} leads through a symbolic link or to something other than a file"))
        }
        _ => StorageError::Unavailable(format!("{path}: {error}")),
    }
}

pub(super) fn read(base: &Path, path: &str, limit: usize) -> Result<Option<Vec<u8>>, StorageError> {
    let base = enter_base(base)?;
    let attempt = || {
        let (folder, name) = parent(base, path, false)?;
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(openat(folder, name, flags, Mode::empty())?);
        if !file.metadata()?.is_file() {
            return Err(io::Error::from(Errno::NXIO));
        }
        let mut contents = Vec::new();
        file.take(limit as u64 + 1).read_to_end(&mut contents)?;
        Ok(contents)
    };
    match attempt() {
        Ok(contents) if contents.len() > limit => Err(StorageError::TooLarge),
        Ok(contents) => Ok(Some(contents)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(explain(path, &error)),
    }
}

/// The file appears whole, and takes the place of a link rather than writing through it.
pub(super) fn write(base: &Path, path: &str, contents: &[u8]) -> Result<(), StorageError> {
    let base = enter_base(base)?;
    let attempt = || {
        let (folder, name) = parent(base, path, true)?;
        let (draft, readable) = (format!(".{:016x}", fastrand::u64(..)), Mode::from_raw_mode(0o644));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(openat(&folder, &draft, flags, readable)?);
        let written = file.write_all(contents).and_then(|()| {
            fchmod(&file, readable)?;
            drop(file);
            Ok(renameat(&folder, &draft, &folder, name)?)
        });
        written.inspect_err(|_| {
            let _ = unlinkat(&folder, &draft, AtFlags::empty());
        })
    };
    attempt().map_err(|error| explain(path, &error))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn no_link_is_followed_and_no_pipe_is_waited_for() {
        let store = tempfile::tempdir().unwrap();
        let base = store.path();
        write(base, "b/secret", b"theirs").unwrap();
        write(base, "a/own", b"ours").unwrap();
        symlink("../b/secret", base.join("a/file")).unwrap();
        symlink("../b", base.join("a/folder")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, base.join("a/pipe"), Mode::RWXU).unwrap();

        for path in ["a/file", "a/folder/secret", "a/pipe", "a/own/below"] {
            assert!(matches!(read(base, path, 99), Err(StorageError::Refused(_))), "{path}");
        }
        assert!(matches!(write(base, "a/folder/secret", b"x"), Err(StorageError::Refused(_))));
        write(base, "a/file", b"x").unwrap();
        assert_eq!(fs::read(base.join("b/secret")).unwrap(), b"theirs");

        assert_eq!(read(base, "a/own", 4).unwrap().unwrap(), b"ours");
        assert!(matches!(read(base, "a/own", 3), Err(StorageError::TooLarge)));
        assert_eq!(read(base, "a/none/x", 9).unwrap(), None);
        assert!(matches!(read(&base.join("unmounted"), "a/own", 9), Err(StorageError::Unavailable(_))));
    }
}
