//! Files of any size, by URI. It reaches whatever its process may, so it is for tasks and commands, never the manager.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use object_store::{MultipartUpload, ObjectStoreExt, path::Path as Key};
use tokio::{
    fs::{self, File},
    io::{AsyncReadExt, AsyncWriteExt},
    sync::Mutex,
};

use crate::{bucket::Bucket, error::OpenError};

const PART_BYTES: u64 = 8 << 20;
/// Of one object on S3.
const MAX_PARTS: u64 = 10_000;
const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// Is told how many more bytes have been copied.
pub type Progress<'a> = &'a (dyn Fn(u64) + Sync);

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("{0} does not exist")]
    NotFound(String),
    #[error("{0} is neither an absolute path nor a URI of file, s3, gs or abfs")]
    UnknownScheme(String),
    #[error("{0} is neither a file nor a link to one")]
    NotAFile(PathBuf),
    #[error("{path}: {cause}")]
    Local { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    Key(#[from] object_store::path::Error),
    #[error(transparent)]
    Bucket(#[from] object_store::Error),
    #[error(transparent)]
    Http(#[from] reqwest::Error),
}

impl TransferError {
    /// Whether a server may only be down.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Bucket(error) => matches!(error, object_store::Error::Generic { .. }),
            Self::Http(error) => !error.is_builder() && error.status().is_none_or(|status| status.is_server_error()),
            _ => false,
        }
    }
}

fn at(path: &Path) -> impl Fn(io::Error) -> TransferError {
    move |cause| match cause.kind() {
        io::ErrorKind::NotFound => TransferError::NotFound(path.display().to_string()),
        _ => TransferError::Local { path: path.to_owned(), cause },
    }
}

type Chunks = BoxStream<'static, Result<Vec<u8>, TransferError>>;

enum Place {
    Local(PathBuf),
    Bucket(Arc<Bucket>, Key),
}

pub struct Transfer {
    scheme: String,
    options: BTreeMap<String, String>,
    buckets: Mutex<HashMap<String, Arc<Bucket>>>,
}

impl Transfer {
    /// The options apply to every bucket of the same kind as the one at `url`.
    pub fn new(url: &str, options: BTreeMap<String, String>) -> Self {
        Self { scheme: url.split(':').next().unwrap_or_default().to_owned(), options, buckets: Mutex::default() }
    }

    async fn locate(&self, uri: &str) -> Result<Place, TransferError> {
        let unknown = || TransferError::UnknownScheme(uri.to_owned());
        let (scheme, rest) =
            if uri.starts_with('/') { ("file", uri) } else { uri.split_once("://").ok_or_else(unknown)? };
        let (host, key) = rest.split_once('/').unwrap_or((rest, ""));
        if scheme == "file" && host.is_empty() {
            return Ok(Place::Local(rest.into()));
        }
        let (mut buckets, name) = (self.buckets.lock().await, format!("{scheme}://{host}"));
        if let Some(bucket) = buckets.get(&name) {
            return Ok(Place::Bucket(bucket.clone(), Key::parse(key)?));
        }
        // A large file may take any time, for as long as it moves.
        let mut options = BTreeMap::from([
            ("timeout".to_owned(), "7d".to_owned()),
            ("read_timeout".to_owned(), format!("{}s", READ_TIMEOUT.as_secs())),
        ]);
        options.extend(self.options.clone().into_iter().filter(|(key, _)| scheme == self.scheme && key != "timeout"));
        let bucket = Arc::new(Bucket::open(scheme, host, "", &options)?.ok_or_else(unknown)?);
        buckets.insert(name, bucket.clone());
        Ok(Place::Bucket(bucket, Key::parse(key)?))
    }

    async fn open(&self, uri: &str) -> Result<Chunks, TransferError> {
        if uri.starts_with("http://") || uri.starts_with("https://") {
            let client = reqwest::Client::builder().read_timeout(READ_TIMEOUT).build()?;
            let response = client.get(uri).send().await?.error_for_status()?;
            return Ok(response.bytes_stream().map_ok(Vec::from).err_into().boxed());
        }
        match self.locate(uri).await? {
            Place::Local(path) => read_file(path).await,
            Place::Bucket(bucket, key) => match bucket.store.get(&key).await {
                Err(object_store::Error::NotFound { .. }) => Err(TransferError::NotFound(uri.to_owned())),
                found => Ok(found?.into_stream().map_ok(Vec::from).err_into().boxed()),
            },
        }
    }

    pub async fn read(&self, uri: &str) -> Result<Vec<u8>, TransferError> {
        self.open(uri).await?.try_concat().await
    }

    pub async fn write(&self, uri: &str, contents: Vec<u8>) -> Result<(), TransferError> {
        match self.locate(uri).await? {
            Place::Local(path) => write_file(&path, stream::iter([Ok(contents)]).boxed(), &|_| {}).await,
            Place::Bucket(bucket, key) => Ok(bucket.store.put(&key, contents.into()).await.map(drop)?),
        }
    }

    /// The file appears whole, in folders that are made as needed. The URI may also be one of HTTP.
    pub async fn download(&self, uri: &str, to: &Path, progress: Progress<'_>) -> Result<(), TransferError> {
        write_file(to, self.open(uri).await?, progress).await
    }

    pub async fn upload(&self, from: &Path, uri: &str, progress: Progress<'_>) -> Result<(), TransferError> {
        let (bucket, key) = match self.locate(uri).await? {
            Place::Local(to) => return write_file(&to, read_file(from.to_owned()).await?, progress).await,
            Place::Bucket(bucket, key) => (bucket, key),
        };
        let size = fs::metadata(from).await.map_err(at(from))?.len();
        if size <= PART_BYTES {
            bucket.store.put(&key, fs::read(from).await.map_err(at(from))?.into()).await?;
            progress(size);
            return Ok(());
        }
        let mut upload = bucket.store.put_multipart(&key).await?;
        let sent = send_parts(from, PART_BYTES.max(size.div_ceil(MAX_PARTS)), &mut *upload, progress).await;
        if sent.is_err() {
            // The parts would otherwise be kept, unseen.
            let _ = upload.abort().await;
        }
        sent
    }

    pub async fn size(&self, uri: &str) -> Result<u64, TransferError> {
        match self.locate(uri).await? {
            Place::Local(path) => Ok(fs::metadata(&path).await.map_err(at(&path))?.len()),
            Place::Bucket(bucket, key) => Ok(bucket.store.head(&key).await?.size),
        }
    }

    /// Makes a folder that may stay empty. A bucket has none.
    pub async fn make_folder(&self, uri: &str) -> Result<(), TransferError> {
        let Place::Local(path) = self.locate(uri).await? else { return Ok(()) };
        fs::create_dir_all(&path).await.map_err(at(&path))
    }

    /// The paths of the files within a folder, at any depth, with their sizes. Nothing if the URI is a file's.
    pub async fn list(&self, uri: &str) -> Result<Option<BTreeMap<String, u64>>, TransferError> {
        let (bucket, prefix) = match self.locate(uri).await? {
            Place::Local(path) => return list_folder(&path).await,
            Place::Bucket(bucket, prefix) => (bucket, prefix),
        };
        let within = |object: object_store::ObjectMeta| {
            let path: Key = object.location.prefix_match(&prefix)?.collect();
            (!path.as_ref().is_empty()).then(|| (path.to_string(), object.size))
        };
        let objects: Vec<_> = bucket.store.list(Some(&prefix)).try_collect().await?;
        let mut files: BTreeMap<_, _> = objects.into_iter().filter_map(within).collect();
        // Some programs mark each folder with an empty object.
        let parents = files.keys().flat_map(|path| path.match_indices('/').map(|(end, _)| path[..end].to_owned()));
        let parents: HashSet<_> = parents.collect();
        files.retain(|path, _| !parents.contains(path));
        if !files.is_empty() || prefix.as_ref().is_empty() {
            return Ok(Some(files));
        }
        match bucket.store.head(&prefix).await {
            Err(object_store::Error::NotFound { .. }) => Ok(Some(files)),
            found => Ok(found.map(|_| None)?),
        }
    }
}

async fn read_part(file: &mut File, bytes: u64) -> io::Result<Vec<u8>> {
    let mut part = Vec::with_capacity(bytes.try_into().unwrap_or_default());
    file.take(bytes).read_to_end(&mut part).await?;
    Ok(part)
}

async fn send_parts(
    from: &Path,
    part_bytes: u64,
    upload: &mut dyn MultipartUpload,
    progress: Progress<'_>,
) -> Result<(), TransferError> {
    let mut file = File::open(from).await.map_err(at(from))?;
    while let part = read_part(&mut file, part_bytes).await.map_err(at(from))?
        && let length @ 1.. = part.len()
    {
        upload.put_part(part.into()).await?;
        progress(length as u64);
    }
    Ok(upload.complete().await.map(drop)?)
}

async fn read_file(path: PathBuf) -> Result<Chunks, TransferError> {
    // To open a pipe would wait for a writer.
    if !fs::metadata(&path).await.map_err(at(&path))?.is_file() {
        return Err(TransferError::NotAFile(path));
    }
    let file = File::open(&path).await.map_err(at(&path))?;
    let next = |(mut file, path): (File, PathBuf)| async move {
        let part = read_part(&mut file, 1 << 20).await.map_err(at(&path))?;
        Ok((!part.is_empty()).then_some((part, (file, path))))
    };
    Ok(stream::try_unfold((file, path), next).boxed())
}

async fn write_file(path: &Path, mut chunks: Chunks, progress: Progress<'_>) -> Result<(), TransferError> {
    let draft = path.with_file_name(format!(".{:016x}", fastrand::u64(..)));
    let written = async {
        fs::create_dir_all(path.parent().unwrap_or(path)).await.map_err(at(path))?;
        let mut file = File::create_new(&draft).await.map_err(at(path))?;
        while let Some(chunk) = chunks.try_next().await? {
            file.write_all(&chunk).await.map_err(at(path))?;
            progress(chunk.len() as u64);
        }
        file.flush().await.map_err(at(path))?;
        file.sync_all().await.map_err(at(path))?;
        fs::rename(&draft, path).await.map_err(at(path))
    };
    let written = written.await;
    if written.is_err() {
        let _ = fs::remove_file(&draft).await;
    }
    written
}

/// A link to a file counts as that file. One to a folder could lead in a circle.
async fn list_folder(top: &Path) -> Result<Option<BTreeMap<String, u64>>, TransferError> {
    if !fs::metadata(top).await.map_err(at(top))?.is_dir() {
        return Ok(None);
    }
    let (mut files, mut open) = (BTreeMap::new(), vec![top.to_owned()]);
    while let Some(folder) = open.pop() {
        let mut entries = fs::read_dir(&folder).await.map_err(at(&folder))?;
        while let Some(entry) = entries.next_entry().await.map_err(at(&folder))? {
            let path = entry.path();
            if entry.file_type().await.map_err(at(&path))?.is_dir() {
                open.push(path);
                continue;
            }
            let file = fs::metadata(&path).await.ok().filter(std::fs::Metadata::is_file);
            let file = file.ok_or_else(|| TransferError::NotAFile(path.clone()))?;
            let name = path.strip_prefix(top).ok().and_then(Path::to_str);
            let name = name.ok_or_else(|| at(&path)(io::ErrorKind::InvalidFilename.into()))?;
            files.insert(name.to_owned(), file.len());
        }
    }
    Ok(Some(files))
}

#[cfg(test)]
mod tests {
    use std::{
        os::unix::fs::symlink,
        sync::atomic::{AtomicU64, Ordering::Relaxed},
    };

    use super::*;

    #[tokio::test]
    async fn files_on_a_volume_are_copied_whole_and_listed_at_any_depth() {
        let (folder, transfer) = (tempfile::tempdir().unwrap(), Transfer::new("file:///", BTreeMap::new()));
        let uri = |path: &str| format!("file://{}/{path}", folder.path().display());
        let (large, copied) = (vec![7; 3 << 20 | 1], AtomicU64::new(0));
        transfer.write(&uri("a/large"), large.clone()).await.unwrap();
        let count = |bytes| {
            copied.fetch_add(bytes, Relaxed);
        };
        transfer.upload(&folder.path().join("a/large"), &uri("a/b/copy"), &count).await.unwrap();
        assert!(transfer.read(&uri("a/b/copy")).await.unwrap() == large);

        symlink("large", folder.path().join("a/link")).unwrap();
        let want = ["b/copy", "large", "link"].map(|name| (name.to_owned(), copied.load(Relaxed)));
        assert_eq!(transfer.list(&uri("a")).await.unwrap(), Some(want.into()));
        assert_eq!(transfer.list(&uri("a/large")).await.unwrap(), None);

        symlink("..", folder.path().join("a/b/up")).unwrap();
        assert!(matches!(transfer.list(&uri("a")).await, Err(TransferError::NotAFile(_))));
        assert!(matches!(transfer.read(&uri("none")).await, Err(TransferError::NotFound(_))));
        for other in ["a/large", "ftp://host/a", "file://host/a"] {
            assert!(matches!(transfer.read(other).await, Err(TransferError::UnknownScheme(_))), "{other}");
        }
    }
}
