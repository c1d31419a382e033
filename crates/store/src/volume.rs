//! A shared volume. Tasks can put links, pipes and devices in it, so each step of a path is opened by itself and
//! without following links, which `object_store`'s own file backend cannot do.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{AtFlags, Mode, OFlags, fchmod, fsync, mkdirat, open, openat, renameat, unlinkat},
    io::Errno,
};

use crate::error::{Outage, Refusal, StorageError};

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Puts a file or a folder's entries on the disk.
type Flush<'a> = &'a dyn Fn(BorrowedFd) -> io::Result<()>;

fn flush(file: BorrowedFd) -> io::Result<()> {
    match fsync(file) {
        // Some network file systems have no such call for a folder.
        Ok(()) | Err(Errno::INVAL | Errno::NOTSUP) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

pub(crate) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or((".", path))
}

/// With `create`, it makes the folders that are missing.
pub(crate) fn open_folder(base: OwnedFd, folders: &str, create: Option<Flush>) -> io::Result<OwnedFd> {
    let mut folder = base;
    for step in folders.split('/') {
        let enter = |folder: &OwnedFd| openat(folder, step, FOLDER | OFlags::NOFOLLOW, Mode::empty());
        folder = match enter(&folder) {
            Err(Errno::NOENT) if let Some(flush) = create => {
                // Tasks run as any user, and only their own namespace's part is mounted for them.
                let (anyone, made) = (Mode::from_raw_mode(0o777), mkdirat(&folder, step, Mode::from_raw_mode(0o777)));
                let inner = made.or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) });
                let inner = inner.and_then(|()| enter(&folder))?;
                if made.is_ok() {
                    fchmod(&inner, anyone)?;
                }
                flush(folder.as_fd())?;
                inner
            }
            inner => inner?,
        };
    }
    Ok(folder)
}

/// A store that is not mounted must not look like an empty one.
pub(crate) fn enter_base(base: &Path) -> Result<OwnedFd, Outage> {
    open(base, FOLDER, Mode::empty())
        .map_err(|cause| Outage::Volume { path: base.display().to_string(), cause: cause.into() })
}

pub(crate) fn explain(path: &str, cause: io::Error) -> StorageError {
    match Errno::from_io_error(&cause) {
        Some(Errno::LOOP | Errno::NOTDIR | Errno::ISDIR | Errno::NXIO) => Refusal::NotAFile(path.to_owned()).into(),
        _ => Outage::Volume { path: path.to_owned(), cause }.into(),
    }
}

pub(crate) fn read(base: &Path, path: &str, limit: usize) -> Result<Option<Vec<u8>>, StorageError> {
    let base = enter_base(base)?;
    let attempt = || {
        let (folders, name) = split(path);
        let folder = open_folder(base, folders, None)?;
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
        Err(error) => Err(explain(path, error)),
    }
}

pub(crate) fn make_folder(base: &Path, path: &str) -> Result<(), StorageError> {
    open_folder(enter_base(base)?, path, Some(&flush)).map(drop).map_err(|error| explain(path, error))
}

/// The file appears whole, outlasts a power cut, and takes the place of a link rather than writing through it.
pub(crate) fn write(base: &Path, path: &str, contents: &[u8]) -> Result<(), StorageError> {
    write_with(base, path, contents, &flush)
}

/// Its folders are still flushed, since other blobs may come to rely on them.
pub(crate) fn write_unflushed(base: &Path, path: &str, contents: &[u8]) -> Result<(), StorageError> {
    make_folder(base, split(path).0)?;
    write_with(base, path, contents, &|_| Ok(()))
}

fn write_with(base: &Path, path: &str, contents: &[u8], flush: Flush) -> Result<(), StorageError> {
    let base = enter_base(base)?;
    let attempt = || {
        let (folders, name) = split(path);
        let folder = open_folder(base, folders, Some(flush))?;
        let (draft, readable) = (format!(".{:016x}", fastrand::u64(..)), Mode::from_raw_mode(0o644));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(openat(&folder, &draft, flags, readable)?);
        let written = file.write_all(contents).and_then(|()| {
            fchmod(&file, readable)?;
            flush(file.as_fd())?;
            drop(file);
            renameat(&folder, &draft, &folder, name)?;
            flush(folder.as_fd())
        });
        written.inspect_err(|_| {
            let _ = unlinkat(&folder, &draft, AtFlags::empty());
        })
    };
    attempt().map_err(|error| explain(path, error))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn a_blob_is_on_the_disk_before_it_has_its_name_and_its_name_before_the_write_returns() {
        let (store, flushed) = (tempfile::tempdir().unwrap(), std::cell::RefCell::new(Vec::new()));
        let blob = store.path().join("a/blob");
        let record = |file: BorrowedFd| {
            flushed.borrow_mut().push((rustix::fs::fstat(file)?.st_ino, blob.exists()));
            Ok(())
        };
        write_with(store.path(), "a/blob", b"x", &record).unwrap();
        let inode = |path: &str| rustix::fs::stat(store.path().join(path)).unwrap().st_ino;
        assert_eq!(flushed.take(), [(inode("."), false), (inode("a/blob"), false), (inode("a"), true)]);

        let lost = write_with(store.path(), "a/other", b"x", &|_| Err(Errno::IO.into()));
        assert!(matches!(lost, Err(StorageError::Unavailable(_))));
        assert_eq!(fs::read_dir(store.path().join("a")).unwrap().count(), 1);
    }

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
