//! The user's own key, from which the secret in the page's address is derived.

use std::{
    env,
    fs::{self, OpenOptions},
    io::{ErrorKind, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use rustls::crypto::CryptoProvider;

const VERSION: &str = "1:";
const DIGITS: usize = 32;

/// The stored key, or if there can be none, one for this run alone.
pub(super) fn get() -> anyhow::Result<String> {
    let (mut bytes, provider) = ([0; DIGITS / 2], CryptoProvider::get_default().context("TLS is not set up")?);
    provider.secure_random.fill(&mut bytes).map_err(|_| anyhow!("cannot get random numbers"))?;
    let fresh = format!("{:0DIGITS$x}", u128::from_ne_bytes(bytes));
    let stored = path()
        .context("there is no home folder")
        .and_then(|path| read_or_store(&path, &fresh).with_context(|| format!("cannot use {}", path.display())));
    Ok(stored.unwrap_or_else(|error| {
        eprintln!("berth: warning: this address will not work after a restart: {error:#}");
        fresh
    }))
}

fn path() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(chosen.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("berth/ui-key"))
}

fn read_or_store(path: &Path, fresh: &str) -> anyhow::Result<String> {
    path.parent().map(fs::create_dir_all).transpose()?;
    match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
        Ok(mut file) => file.write_all(format!("{VERSION}{fresh}\n").as_bytes())?,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error.into()),
    }
    let of_others = fs::metadata(path)?.permissions().mode() & 0o077;
    ensure!(of_others == 0, "other users have access to it; delete it to get a new one");
    let text = fs::read_to_string(path)?;
    let key = text.trim_end().strip_prefix(VERSION).filter(|key| key.len() == DIGITS);
    key.map(str::to_owned).context("it holds no key; delete it to get a new one")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_key_is_kept_and_used_only_while_it_is_whole_and_private() {
        let folder = tempfile::tempdir().unwrap();
        let (path, [first, second]) = (folder.path().join("berth/ui-key"), ["a", "b"].map(|it| it.repeat(DIGITS)));
        assert_eq!(read_or_store(&path, &first).unwrap(), first);
        assert_eq!(read_or_store(&path, &second).unwrap(), first);

        fs::write(&path, VERSION).unwrap();
        assert!(read_or_store(&path, &second).unwrap_err().to_string().starts_with("it holds no key"));
        fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
        assert!(read_or_store(&path, &second).unwrap_err().to_string().starts_with("other users"));
    }
}
