//! Debian packages, unpacked and never installed: containerd and runc would replace those of the user's Docker.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::Command,
    sync::OnceLock,
};

use anyhow::{Context, Result, ensure};

use crate::Run;

const PROGRAM_DIRS: [&str; 6] = ["usr/lib/cni", "usr/lib/chromium", "usr/bin", "bin", "usr/sbin", "sbin"];

/// An update takes longer than most downloads, so a process makes only one.
static UPDATE: OnceLock<Result<String>> = OnceLock::new();

pub(super) fn fetch(packages: &[&str], programs: &[&str], apt_dir: &Path, into: &Path) -> Result<()> {
    let apt = Apt::new(apt_dir)?;
    // One unreachable source fails the update, yet the others may have all that is needed.
    let update = UPDATE.get_or_init(|| apt.command("apt-get").arg("update").run().map(|output| output.stderr));
    let packages: Vec<_> = packages.iter().copied().filter(|package| apt.knows(package)).collect();
    ensure!(!packages.is_empty(), "apt has no such package; its update said: {update:?}");
    let plan =
        apt.command("apt-get").args(["install", "--simulate", "--no-install-recommends"]).args(&packages).run()?;

    let (debs, root, bin) = (into.join("debs"), into.join("root"), into.join("bin"));
    for dir in [&debs, &root, &bin] {
        fs::create_dir_all(dir)?;
    }
    let libraries = missing_libraries(&plan.stdout);
    apt.command("apt-get").arg("download").args(&packages).args(&libraries).current_dir(&debs).run()?;
    for deb in fs::read_dir(&debs)? {
        Command::new("dpkg-deb").arg("--extract").arg(deb?.path()).arg(&root).run()?;
    }
    fs::remove_dir_all(debs)?;

    for program in programs {
        // Installing would have made `iptables` an alternative for `iptables-nft`.
        let file = program.replace("iptables", "iptables-nft");
        let path = PROGRAM_DIRS.iter().map(|dir| format!("{dir}/{file}")).find(|path| root.join(path).is_file());
        let path = path.with_context(|| format!("there is no {file} in {packages:?}"))?;
        if libraries.is_empty() && file == *program {
            symlink(format!("../root/{path}"), bin.join(program))?;
        } else {
            fs::write(bin.join(program), launcher(&path))?;
            fs::set_permissions(bin.join(program), Permissions::from_mode(0o755))?;
        }
    }
    Ok(())
}

/// A script that runs `path` with the libraries and iptables extensions that were unpacked beside it.
fn launcher(path: &str) -> String {
    let libraries = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    format!(
        r#"#!/bin/sh
script=$(readlink -f "$0")
root=${{script%/bin/*}}/root
export LD_LIBRARY_PATH="$root/usr/{libraries}:$root/{libraries}:$root/usr/{libraries}/pulseaudio"
export XTABLES_LIBDIR="$root/usr/{libraries}/xtables"
exec "$root/{path}" "$@"
"#
    )
}

/// The shared libraries that a simulated install would add. Upgrades, which show `[old version]`, are left out.
fn missing_libraries(plan: &str) -> Vec<&str> {
    plan.lines()
        .filter_map(|line| line.strip_prefix("Inst ")?.split_once(' '))
        .filter(|(name, rest)| name.starts_with("lib") && rest.starts_with('(') && !rest.contains("[all]"))
        .map(|(name, _)| name)
        .collect()
}

/// The machine's sources with package lists of our own, which needs no root and changes nothing of the machine's.
struct Apt<'a> {
    dir: &'a Path,
}

impl<'a> Apt<'a> {
    fn new(dir: &'a Path) -> Result<Self> {
        for part in ["lists/partial", "archives/partial"] {
            fs::create_dir_all(dir.join(part))?;
        }
        let config = format!(
            r#"Dir::State::Lists "{dir}/lists";
Dir::Cache "{dir}";
Dir::Cache::pkgcache "pkgcache.bin";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"#,
            dir = dir.display()
        );
        fs::write(dir.join("apt.conf"), config)?;
        Ok(Self { dir })
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.arg("--config-file").arg(self.dir.join("apt.conf")).env("LC_ALL", "C");
        command
    }

    fn knows(&self, package: &str) -> bool {
        self.command("apt-cache").args(["show", package]).run().is_ok_and(|record| !record.stdout.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_libraries_that_the_machine_lacks_are_fetched() {
        let cases = [
            ("new library", "Inst libnftnl11 (1.2.4-2 Debian:12/stable [amd64])", vec!["libnftnl11"]),
            ("upgrade", "Inst libc6 [2.36-8] (2.36-9 Debian:12/stable [amd64])", vec![]),
            ("scripts for a web page", "Inst libjs-d3 (3.5.17-4 Debian:12/stable [all])", vec![]),
            ("program", "Inst runc (1.1.5 Debian:12/stable [amd64])", vec![]),
            ("second mention", "Conf libnftnl11 (1.2.4-2 Debian:12/stable [amd64])", vec![]),
        ];
        for (case, plan, want) in cases {
            assert_eq!(missing_libraries(plan), want, "{case}");
        }
    }
}
