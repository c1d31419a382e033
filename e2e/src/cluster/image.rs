//! Container images, assembled from local files because the node can reach no registry.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Cluster;
use crate::{Run, checksum::sha256, programs};

/// The image that every real node has. Its default command sleeps, so it is the pause image too.
pub const BUSYBOX: &str = "local/busybox:1";

pub(super) fn load_busybox(cluster: &Cluster) -> Result<()> {
    let busybox = programs::find("busybox")?;
    let image = Image::new(cluster)?;
    image.add_program(&busybox, "bin/busybox")?;
    for applet in Command::new(&busybox).arg("--list").run()?.stdout.lines().filter(|applet| *applet != "busybox") {
        symlink("busybox", image.root.join("bin").join(applet))?;
    }
    // The second name is the one that the samples use.
    image.import(cluster, &[BUSYBOX, "busybox:1"], &json!({"Env": ["PATH=/bin"], "Cmd": ["/bin/sleep", "2147483647"]}))
}

impl Cluster {
    /// Gives the node an image whose entry point is `binary`, as `/berth`, run by user 65532.
    pub fn load_image(&self, tag: &str, binary: &Path) -> Result<()> {
        load_binary(self, tag, binary).with_context(|| format!("loading the image {tag}"))
    }
}

fn load_binary(cluster: &Cluster, tag: &str, binary: &Path) -> Result<()> {
    let image = Image::new(cluster)?;
    let libraries = image.add_program(binary, "berth")?;
    // A client of a bucket does not start without any authority. The cluster's own stands in for the public ones.
    let authority = cluster.write_file("authority.crt", &cluster.credentials.authority)?;
    image.add_file(&authority, Path::new("etc/ssl/certs/ca-certificates.crt"))?;
    // The image has no ld.so.cache to say where they are.
    let folders: Vec<_> = libraries.iter().filter_map(|library| library.parent()?.to_str()).collect();
    let search_path = format!("LD_LIBRARY_PATH={}", folders.join(":"));
    image.import(cluster, &[tag], &json!({"Entrypoint": ["/berth"], "User": "65532:65532", "Env": [search_path]}))
}

/// An image of one layer, laid out as `docker save` does.
struct Image {
    dir: PathBuf,
    root: PathBuf,
}

impl Image {
    fn new(cluster: &Cluster) -> Result<Self> {
        let dir = cluster.scratch_path("image");
        let root = dir.join("root");
        fs::create_dir_all(root.join("tmp"))?;
        fs::set_permissions(root.join("tmp"), Permissions::from_mode(0o1777))?;
        Ok(Self { dir, root })
    }

    /// Adds a program with its loader and shared libraries, and returns the paths of those.
    fn add_program(&self, program: &Path, at: &str) -> Result<Vec<PathBuf>> {
        self.add_file(program, Path::new(at))?;
        // ldd fails on a static program, and then lists nothing.
        let listing = Command::new("ldd").arg(program).capture().context("starting ldd")?.stdout;
        let libraries = libraries(&String::from_utf8_lossy(&listing));
        for library in &libraries {
            self.add_file(library, library.strip_prefix("/")?)?;
        }
        Ok(libraries)
    }

    fn add_file(&self, file: &Path, at: &Path) -> Result<()> {
        let target = self.root.join(at);
        fs::create_dir_all(target.parent().unwrap_or(&self.root))?;
        fs::copy(file, target).with_context(|| format!("copying {}", file.display()))?;
        Ok(())
    }

    fn import(self, cluster: &Cluster, tags: &[&str], config: &Value) -> Result<()> {
        let tar = |args: &[&str]| Command::new("tar").args(args).current_dir(&self.dir).run();
        // Readable by any user, whatever the umask.
        tar(&["-cf", "layer.tar", "--mode=a+rX", "-C", "root", "."])?;
        let layer = format!("sha256:{}", sha256(&self.dir.join("layer.tar"))?);
        let config = json!({
            "architecture": programs::architecture(),
            "os": "linux",
            "config": config,
            "rootfs": {"type": "layers", "diff_ids": [layer]},
        });
        let manifest = json!([{"Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"]}]);
        fs::write(self.dir.join("config.json"), config.to_string())?;
        fs::write(self.dir.join("manifest.json"), manifest.to_string())?;
        tar(&["-cf", "image.tar", "config.json", "manifest.json", "layer.tar"])?;
        let mut ctr = cluster.node_command("ctr")?;
        ctr.args(["--namespace=k8s.io", "images", "import"]).arg(self.dir.join("image.tar")).run()?;
        Ok(fs::remove_dir_all(self.dir)?)
    }
}

/// The files that `ldd` lists.
fn libraries(listing: &str) -> Vec<PathBuf> {
    let paths = listing.lines().filter_map(|line| line.rsplit("=>").next()?.trim().rsplit_once(" (0x"));
    paths.map(|(path, _)| PathBuf::from(path)).filter(|path| path.is_absolute()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_are_the_files_that_ldd_lists() {
        let cases = [
            ("library", "\tlibc.so.6 => /lib/libc.so.6 (0x00007f)", Some("/lib/libc.so.6")),
            ("loader", "\t/lib64/ld-linux-x86-64.so.2 (0x00007f)", Some("/lib64/ld-linux-x86-64.so.2")),
            ("space in the path", "\tliba.so => /my libs/liba.so (0x00007f)", Some("/my libs/liba.so")),
            ("the kernel's", "\tlinux-vdso.so.1 (0x00007f)", None),
            ("static", "\tstatically linked", None),
        ];
        for (case, listing, want) in cases {
            assert_eq!(libraries(listing), Vec::from_iter(want.map(PathBuf::from)), "{case}");
        }
    }
}
