//! A project's own release downloads, held to its published checksums.
//!
//! With `BERTH_MIRROR_URL` set, `https://HOST/PATH` is read from `$BERTH_MIRROR_URL/HOST/PATH`.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::host::{architecture, installed};
use crate::{Run, checksum::sha256};

/// A `folder` is a URL without its scheme, and `{arch}` stands for the architecture.
pub(super) enum Release {
    /// Each program is a file, with its checksum in `NAME.sha256`.
    Binaries { folder: &'static str },
    /// The programs are in the top folder of a gzipped tar file.
    Archive { folder: &'static str, archive: &'static str, checksums: &'static str },
}

pub(super) fn fetch(release: &Release, programs: &[&str], mirror: Option<&str>, into: &Path) -> Result<()> {
    let expand = |text: &str| text.replace("{arch}", architecture());
    let url = |folder| match mirror {
        Some(mirror) => format!("{}/{}", mirror.trim_end_matches('/'), expand(folder)),
        None => format!("https://{}", expand(folder)),
    };
    let bin = into.join("bin");
    fs::create_dir_all(&bin)?;
    match *release {
        Release::Binaries { folder } => {
            for program in programs {
                let file = bin.join(program);
                download_verified(&url(folder), program, &format!("{program}.sha256"), &file)?;
                fs::set_permissions(file, Permissions::from_mode(0o755))?;
            }
        }
        Release::Archive { folder, archive, checksums } => {
            let file = into.join("archive");
            download_verified(&url(folder), &expand(archive), &expand(checksums), &file)?;
            let mut tar = Command::new("tar");
            tar.args(["--strip-components=1", "--no-same-owner", "-xzf"]).arg(&file).current_dir(bin).run()?;
            fs::remove_file(file)?;
        }
    }
    Ok(())
}

fn download_verified(folder: &str, name: &str, checksums: &str, to: &Path) -> Result<()> {
    download(&format!("{folder}/{checksums}"), to)?;
    let listing = fs::read_to_string(to)?;
    let want = checksum_of(name, &listing).with_context(|| format!("{folder}/{checksums} does not list {name}"))?;
    download(&format!("{folder}/{name}"), to)?;
    let got = sha256(to)?;
    ensure!(got == want, "{folder}/{name} has the checksum {got}, but {want} is published");
    Ok(())
}

fn download(url: &str, to: &Path) -> Result<()> {
    let (client, flags): (_, &[_]) = if installed("curl").is_some() {
        ("curl", &["--fail", "--silent", "--show-error", "--location", "--retry", "3", "--output"])
    } else {
        ("wget", &["--no-verbose", "--output-document"])
    };
    Command::new(client).args(flags).arg(to).arg(url).run().context("downloading with curl or wget")?;
    Ok(())
}

/// Reads `sha256sum`'s format, or a checksum on its own.
fn checksum_of<'a>(name: &str, listing: &'a str) -> Option<&'a str> {
    listing.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let checksum = words.next()?;
        words.next().is_none_or(|file| file.trim_start_matches('*') == name).then_some(checksum)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_is_the_one_listed_for_the_file() {
        let cases = [
            ("on its own", "abc", Some("abc")),
            ("among others", "abc  etcd.zip\ndef  etcd.tar.gz\n", Some("def")),
            ("binary mode", "abc *etcd.tar.gz\n", Some("abc")),
            ("only a longer name", "abc  etcd.tar.gz.sig\n", None),
            ("empty", "\n", None),
        ];
        for (case, listing, want) in cases {
            assert_eq!(checksum_of("etcd.tar.gz", listing), want, "{case}");
        }
    }
}
