//! The files that `packaging/pack` writes. Any static program will do for these, and busybox is small.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use berth_e2e::{Run, programs};
use serde_json::{Value, json};

use super::{REPOSITORY, items};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(super) fn pack(dist: &Path, binaries: &[(&str, &Path)]) -> Command {
    let mut pack = Command::new(format!("{REPOSITORY}/packaging/pack"));
    pack.arg(dist).args(binaries.iter().map(|(platform, binary)| format!("{platform}={}", binary.display())));
    pack
}

fn pack_both_architectures(dist: PathBuf) -> Result<PathBuf> {
    let busybox = programs::folder("busybox")?.join("bin/busybox");
    let mut pack = pack(&dist, &[("linux-amd64", &busybox), ("linux-arm64", &busybox)]);
    pack.envs([("REGISTRY", "registry.example/ml"), ("DOWNLOAD_URL", "https://example.com/v1")]).run()?;
    Ok(dist)
}

fn inspect_image(dist: &Path, flags: &[&str]) -> Result<Value> {
    let image = format!("oci-archive:{}/berth-{VERSION}-image.tar", dist.display());
    let output = Command::new(programs::find("skopeo")?).arg("inspect").args(flags).arg(image).run()?;
    Ok(serde_json::from_str(&output.stdout)?)
}

#[test]
fn the_files_of_a_release_agree_with_each_other_and_are_the_same_each_time() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let dist = pack_both_architectures(folder.path().join("first"))?;
    let run = |program: &Path, args: &[&str]| Command::new(program).args(args).current_dir(&dist).run();
    let checked = run("sha256sum".as_ref(), &["--check", "SHA256SUMS"])?.stdout;
    assert_eq!(checked.lines().count(), fs::read_dir(&dist)?.count() - 1);

    let archive = format!("berth-{VERSION}-linux-arm64.tar.gz");
    assert_eq!(run("tar".as_ref(), &["-tf", &archive])?.stdout, "LICENSE\nNOTICE\nTHIRD-PARTY-LICENSES\nberth\n");
    let licenses = run("tar".as_ref(), &["-xOf", &archive, "THIRD-PARTY-LICENSES"])?.stdout;
    assert!(licenses.contains("GNU LESSER GENERAL PUBLIC LICENSE") && licenses.contains("Tokio Contributors"));

    let index = inspect_image(&dist, &["--raw"])?;
    let architectures: Vec<_> = items(&index["manifests"]).map(|image| &image["platform"]["architecture"]).collect();
    assert_eq!(architectures, ["amd64", "arm64"]);
    let config = inspect_image(&dist, &["--config", "--override-arch=arm64"])?;
    assert_eq!([&config["architecture"], &config["config"]["User"]], ["arm64", "65532:65532"]);

    let rendered = run(&programs::find("helm")?, &["template", &format!("berth-{VERSION}.tgz")])?.stdout;
    assert!(rendered.contains(&format!("image: \"registry.example/ml/berth:{VERSION}\"")));

    let sums = fs::read_to_string(dist.join("SHA256SUMS"))?;
    let krew: Value = serde_saphyr::from_str(&fs::read_to_string(dist.join("berth-krew.yaml"))?)?;
    let want = json!({
        "selector": {"matchLabels": {"os": "linux", "arch": "arm64"}},
        "uri": format!("https://example.com/v1/{archive}"),
        "sha256": sums.lines().find_map(|line| line.strip_suffix(&format!("  {archive}"))),
        "bin": "berth",
    });
    assert_eq!(krew["spec"]["platforms"][1], want);

    let again = pack_both_architectures(folder.path().join("second"))?;
    assert_eq!(fs::read_to_string(again.join("SHA256SUMS"))?, sums);
    Ok(())
}

#[test]
fn a_binary_that_needs_shared_libraries_is_refused() -> Result<()> {
    let dist = tempfile::tempdir()?;
    let error = pack(dist.path(), &[("linux-amd64", &std::env::current_exe()?)]).run().unwrap_err();
    assert!(error.to_string().contains("is not statically linked"), "{error}");
    Ok(())
}
