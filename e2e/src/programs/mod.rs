//! Finds the programs that clusters are made of, and fetches the missing ones.
//!
//! The order is `KUBEBUILDER_ASSETS`, `PATH`, then the cache: `BERTH_CACHE_DIR`, or else `berth` in the user's cache
//! folder. A package in the cache is a folder with a `bin`, and appears there whole or not at all.

mod catalog;
mod conda;
mod debian;
mod host;
mod python;
mod release;

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

pub use self::host::architecture;
use self::{
    catalog::Package,
    host::{installed, is_usable},
};

/// The path of a program, which is fetched if the machine lacks it.
pub fn find(program: &str) -> Result<PathBuf> {
    let package = catalog::package_of(program)?;
    // A whole browser does as well, and Ubuntu has no package of the shell.
    let others: &[_] = if program == "chromium-headless-shell" { &["google-chrome", "chromium"] } else { &[] };
    if let Some(path) = [program].iter().chain(others).find_map(|name| installed(name)) {
        return Ok(path);
    }
    let folder = cached(package).with_context(|| format!("fetching {program}, which is not on PATH"))?;
    Ok(folder.join("bin").join(program))
}

/// Fetches every program that the machine lacks.
pub fn fetch_all() -> Result<()> {
    catalog::programs().try_for_each(|program| find(program).map(drop))?;
    oldest_control_plane().map(drop)
}

/// The programs of the oldest Kubernetes that Berth supports. They are always from the cache.
pub(crate) fn oldest_control_plane() -> Result<Vec<PathBuf>> {
    let package = &catalog::OLDEST_CONTROL_PLANE;
    let folder = cached(package).with_context(|| format!("fetching {}", package.name))?;
    Ok(package.programs.iter().map(|program| folder.join("bin").join(program)).collect())
}

/// The cached folder of a program's package, even if the machine has that program too.
pub fn folder(program: &str) -> Result<PathBuf> {
    cached(catalog::package_of(program)?).with_context(|| format!("fetching {program}"))
}

fn cache_dir() -> Result<PathBuf> {
    let setting = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let dir = setting("BERTH_CACHE_DIR")
        .or_else(|| Some(setting("XDG_CACHE_HOME")?.join("berth")))
        .or_else(|| Some(env::home_dir()?.join(".cache/berth")))
        .context("there is no home folder; set BERTH_CACHE_DIR")?;
    Ok(path::absolute(dir)?)
}

fn cached(package: &Package) -> Result<PathBuf> {
    let cache = cache_dir()?;
    let folder = cache.join(package.name);
    if folder.exists() {
        return Ok(folder);
    }
    fs::create_dir_all(&cache).with_context(|| format!("creating {}", cache.display()))?;
    let lock = File::create(cache.join("lock"))?;
    lock.lock().context("locking the cache")?;
    if folder.exists() {
        return Ok(folder);
    }

    // Past the test runner's capture, because it explains a long silence.
    let _ = writeln!(io::stderr(), "Fetching {} into {}", package.name, cache.display());
    // The lock makes one name enough, and so the next fetch clears away an interrupted one.
    let partial = cache.join("partial");
    let _ = fs::remove_dir_all(&partial);
    let fetched = fetch(package, &partial, &cache).and_then(|()| Ok(fs::rename(&partial, &folder)?));
    let _ = fs::remove_dir_all(&partial);
    fetched.map(|()| folder)
}

fn fetch(package: &Package, into: &Path, cache: &Path) -> Result<()> {
    let mirror = env::var("BERTH_MIRROR_URL").ok().filter(|url| !url.is_empty());
    if let (Some(release), Some(mirror)) = (&package.release, &mirror) {
        release::fetch(release, package.programs, Some(mirror), into)?;
    } else if !package.python.is_empty() {
        python::fetch(package.python, into)?;
    } else if let Some(spec) = package.conda
        && let Some(conda) = installed("micromamba").or_else(|| installed("conda"))
    {
        conda::fetch(&conda, spec, into)?;
    } else if !package.debian.is_empty() && installed("apt-get").is_some() {
        debian::fetch(package.debian, package.programs, &cache.join("apt"), into)?;
    } else if let Some(release) = &package.release {
        release::fetch(release, package.programs, None, into)?;
    } else {
        bail!("this machine has no package manager to fetch it with; install it and put it on PATH");
    }
    for program in package.programs {
        ensure!(is_usable(&into.join("bin").join(program)), "{} came without {program}", package.name);
    }
    Ok(())
}
