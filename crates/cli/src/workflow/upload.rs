//! Local files and folders that are given as inputs. Each goes to the store under the digest of its contents, so one
//! that has changed has another URI, and is a miss in the cache.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, ensure};
use berth_flyte::{
    files::Local,
    names::UPLOADS,
    proto::{Literal, LiteralMap},
};
use berth_store::{Progress, Transfer};
use futures::{StreamExt, TryStreamExt, stream};
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;

use super::{executions::Executions, progress, store::GIVE_STORE};
use crate::terminal::safe;

const AT_ONCE: usize = 8;
/// In the folder of a digest: the file or the folder's files, and a blob whose time tells retention of their last use.
const CONTENT: &str = "content";
const USED: &str = "used";

/// Takes `~/`, since a shell leaves it alone after a `=`, and a `file://` URI with or without its escapes.
pub(super) fn find_local(text: &str) -> Option<Local> {
    let spellings: Vec<PathBuf> = match (text.strip_prefix("file://"), text.strip_prefix("~/")) {
        (Some(path), _) => vec![path.into(), percent_decode_str(path).decode_utf8_lossy().as_ref().into()],
        (_, Some(path)) => vec![std::env::home_dir()?.join(path)],
        _ => vec![text.into()],
    };
    let path = spellings.into_iter().find(|path| path.exists())?;
    Some(Local { is_folder: path.is_dir(), path: std::path::absolute(path).ok()?.to_str()?.to_owned() })
}

struct File {
    source: PathBuf,
    /// Within [`CONTENT`].
    name: String,
    size: u64,
    modified: SystemTime,
}

struct Upload {
    path: String,
    folder: berth_store::Path,
    files: Vec<File>,
}

#[derive(Default)]
pub(super) struct Uploads(Vec<Upload>);

/// The name of a single file becomes part of a URI, in which these would mean something else.
fn plain_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.replace(|c: char| c.is_control() || "\\%?#*[]".contains(c), "_")
}

/// In the order of their names, and whether they are a folder's.
async fn files_at(transfer: &Transfer, path: &str) -> anyhow::Result<(Vec<File>, bool)> {
    let file = |source: PathBuf, name| {
        let about = fs::metadata(&source)?;
        ensure!(about.is_file(), "it is not a regular file; save it as one");
        anyhow::Ok(File { source, name, size: about.len(), modified: about.modified()? })
    };
    let Some(names) = transfer.list(path).await? else {
        return Ok((vec![file(path.into(), plain_name(path.as_ref()))?], false));
    };
    ensure!(!names.is_empty(), "it holds no file");
    let files = names.into_keys().map(|name| file(Path::new(path).join(&name), name));
    Ok((files.collect::<Result<_, _>>()?, true))
}

/// Of the files' names and contents.
async fn digest(files: &[File], progress: Progress<'_>) -> anyhow::Result<String> {
    let (mut hasher, mut chunk) = (Sha256::new(), vec![0; 1 << 20]);
    for File { source, name, size, .. } in files {
        hasher.update(format!("{name}\0{size}\0"));
        let mut file = tokio::fs::File::open(source).await.with_context(|| source.display().to_string())?;
        while let length @ 1.. = file.read(&mut chunk).await? {
            hasher.update(&chunk[..length]);
            progress(length as u64);
        }
    }
    Ok(<[u8; 32]>::from(hasher.finalize()).map(|byte| format!("{byte:02x}")).concat())
}

impl Uploads {
    /// Gives each local file among the inputs the URI that it will have. Nothing is sent yet.
    pub(super) async fn prepare(
        inputs: &mut LiteralMap,
        connect: impl AsyncFn() -> anyhow::Result<Executions>,
        has_store: bool,
    ) -> anyhow::Result<Self> {
        let given: BTreeSet<_> = inputs.literals.values().flat_map(Literal::uris).collect();
        let paths: Vec<_> = given.iter().filter_map(|uri| uri.strip_prefix("file://")).collect();
        let (mut uploads, mut uris) = (Self::default(), BTreeMap::new());
        let executions = if has_store && !paths.is_empty() { Some(connect().await?) } else { None };
        for path in paths.into_iter().filter(|path| Path::new(path).exists()) {
            let Some(Executions { store: Some(storage), namespace, .. }) = &executions else {
                let path = safe(path);
                eprintln!(
                    "{path} is not uploaded: the task's pod must have it, and the cache takes no notice of what it holds."
                );
                eprintln!("To upload it, {GIVE_STORE}.");
                continue;
            };
            let root = storage.root(namespace);
            // No task can change those.
            if root.path(path).is_ok_and(|within| within.as_str().starts_with("raw/")) {
                continue;
            }
            let failure = || format!("cannot upload {path}");
            let transfer = Transfer::new(&root.own, BTreeMap::new());
            let (files, is_folder) = files_at(&transfer, path).await.with_context(failure)?;
            let (title, size) = (format!("Reading {path}"), files.iter().map(|file| file.size).sum());
            let digest = progress::show(&title, size, async |count| digest(&files, count).await).await?;
            let folder = berth_store::Path::top(UPLOADS).join(digest);
            let content = folder.join(CONTENT);
            uris.insert(path, root.uri(&if is_folder { content } else { content.join(&files[0].name) }));
            uploads.0.push(Upload { path: path.to_owned(), folder, files });
        }
        let replace = |uri: &str| {
            let path = uri.strip_prefix("file://")?;
            Some(uris.get(path).map_or(path, |uri| uri.trim_start_matches("file://")).to_owned())
        };
        inputs.literals.values_mut().for_each(|literal| literal.replace_uris(replace));
        Ok(uploads)
    }

    pub(super) async fn send(self, executions: &Executions) -> anyhow::Result<()> {
        for upload in self.0 {
            upload.send(executions).await.with_context(|| format!("cannot upload {}", upload.path))?;
        }
        Ok(())
    }
}

impl Upload {
    /// Leaves out the files that are there, so one that was interrupted goes on.
    async fn send(&self, Executions { store, namespace, .. }: &Executions) -> anyhow::Result<()> {
        let (storage, content) = (store.as_ref().context(GIVE_STORE)?, self.folder.join(CONTENT));
        storage.write(namespace, &self.folder.join(USED), Vec::new()).await?;
        let present = storage.list(namespace, &content).await?;
        let present: BTreeSet<_> = present.iter().map(|blob| (blob.name.as_str(), blob.size)).collect();
        let missing: Vec<_> = self.files.iter().filter(|file| !present.contains(&(&file.name, file.size))).collect();
        if missing.is_empty() {
            eprintln!("{} is in the store already", safe(&self.path));
            return Ok(());
        }
        // Open to every user, whatever this one's umask is.
        let parents = missing.iter().filter_map(|file| Some(file.name.rsplit_once('/')?.0));
        let inner = parents.filter_map(|name| berth_store::Path::parse(&format!("{}/{name}", content.as_str())).ok());
        let folders: BTreeSet<_> = inner.chain([content.clone()]).collect();
        storage.make_folders(namespace, &Vec::from_iter(folders)).await?;

        let target = storage.uri(namespace, &content);
        let transfer = Transfer::new(&target, BTreeMap::new());
        let send_one = async |file: &File, count: Progress<'_>| {
            let uri = format!("{target}/{}", file.name);
            transfer.upload(&file.source, &uri, count).await?;
            if let Some(path) = uri.strip_prefix("file://") {
                fs::set_permissions(path, Permissions::from_mode(0o644))?;
            }
            let about = fs::metadata(&file.source)?;
            if (about.len(), about.modified()?) != (file.size, file.modified) {
                storage.remove_folder(namespace, &content).await?;
                anyhow::bail!("{} changed while it was read", file.source.display());
            }
            Ok(())
        };
        let (title, size) = (format!("Uploading {}", self.path), missing.iter().map(|file| file.size).sum());
        progress::show(&title, size, async |count| {
            stream::iter(&missing).map(|file| send_one(file, count)).buffer_unordered(AT_ONCE).try_collect().await
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_digest_follows_names_and_contents_and_not_the_place() {
        let top = tempfile::tempdir().unwrap();
        let folders: [(&str, &[(&str, &str)]); 5] = [
            ("one", &[("a", "12"), ("in/b", "3")]),
            ("same #1", &[("in/b", "3"), ("a", "12")]),
            ("edited", &[("a", "12"), ("in/b", "4")]),
            ("renamed", &[("a", "12"), ("in/c", "3")]),
            ("shifted", &[("a", "1"), ("in/b", "23")]),
        ];
        let (transfer, mut digests) = (Transfer::new("", BTreeMap::new()), Vec::new());
        for (folder, files) in folders {
            fs::create_dir_all(top.path().join(folder).join("in")).unwrap();
            files.iter().for_each(|(name, text)| fs::write(top.path().join(folder).join(name), text).unwrap());
            let uri = format!("file://{}/{}", top.path().display(), folder.replace(" #", "%20%23"));
            let (files, _) = files_at(&transfer, &find_local(&uri).unwrap().path).await.unwrap();
            digests.push(digest(&files, &|_| {}).await.unwrap());
        }
        assert_eq!(digests[0], digests[1]);
        assert_eq!(BTreeSet::from_iter(digests).len(), 4);
        assert!(find_local("").is_none() && find_local("s3://bucket/key").is_none());
    }
}
