use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::Deserialize;

use crate::{
    bucket::Bucket,
    error::{OpenError, Outage, Refusal, StorageError},
    listed::Listed,
    path::{Path, Root},
    volume, volume_tree,
};

/// A hung mount or server must not hold a worker for ever.
const DEADLINE: Duration = Duration::from_secs(120);

/// A part of flyteadmin's store, which the workflows of some namespaces may have the manager read.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StorePrefix {
    url: String,
    pub namespaces: Vec<String>,
}

impl StorePrefix {
    pub fn url(&self) -> &str {
        self.url.trim_end_matches('/')
    }

    fn is_open_to(&self, namespace: &str) -> bool {
        let fits =
            |name: &String| name.strip_suffix('*').map_or(name == namespace, |start| namespace.starts_with(start));
        self.namespaces.iter().any(fits)
    }
}

/// Whether a write to a volume outlasts a power cut. One to a bucket always does.
#[derive(Clone, Copy, Debug)]
pub enum Durability {
    Flushed,
    Unflushed,
}

pub struct Storage {
    url: String,
    backend: Backend,
    /// Others' stores, which are only read.
    shared: Vec<(StorePrefix, Backend)>,
}

enum Backend {
    Volume(PathBuf),
    Bucket(Bucket),
}

impl Storage {
    /// Makes no request.
    pub fn open(url: &str, options: &BTreeMap<String, String>) -> Result<Self, OpenError> {
        let (scheme, rest) = url.trim_end_matches('/').split_once("://").unwrap_or_default();
        let (host, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if !prefix.is_empty() {
            Path::parse(prefix)?;
        }
        let url = url.trim_end_matches('/').to_owned();
        let backend = match scheme {
            "file" if !host.is_empty() || prefix.is_empty() => return Err(OpenError::NoFolder),
            "file" if !options.is_empty() => return Err(OpenError::VolumeOptions),
            "file" => Backend::Volume(rest.into()),
            _ => Backend::Bucket(
                Bucket::open(scheme, host, prefix, options)?.ok_or_else(|| OpenError::UnknownScheme(url.clone()))?,
            ),
        };
        Ok(Self { url, backend, shared: Vec::new() })
    }

    pub fn share(&mut self, prefix: StorePrefix, store: Self) {
        self.shared.push((prefix, store.backend));
    }

    fn open_to(&self, namespace: &str) -> impl Iterator<Item = (&str, &Backend)> {
        let open = self.shared.iter().filter(move |(prefix, _)| prefix.is_open_to(namespace));
        open.map(|(prefix, backend)| (prefix.url(), backend))
    }

    pub fn root(&self, namespace: &str) -> Root {
        let shared = self.open_to(namespace).map(|(url, _)| url.to_owned()).collect();
        Root { own: format!("{}/{namespace}", self.url), shared }
    }

    /// The store that a path is in, and the path there.
    fn locate(&self, namespace: &str, path: &Path) -> Result<(&Backend, String), StorageError> {
        if !path.is_shared() {
            return Ok((&self.backend, format!("{namespace}/{}", path.as_str())));
        }
        let within = |(url, backend)| Some((backend, path.as_str().strip_prefix(url)?.strip_prefix('/')?.to_owned()));
        self.open_to(namespace).find_map(within).ok_or_else(|| Refusal::NotShared(path.as_str().to_owned()).into())
    }

    pub fn uri(&self, namespace: &str, path: &Path) -> String {
        self.root(namespace).uri(path)
    }

    /// Nothing if the store says that there is no such blob, which a store that is down may say of any.
    pub async fn read(&self, namespace: &str, path: &Path, limit: usize) -> Result<Option<Vec<u8>>, StorageError> {
        let (backend, path) = self.locate(namespace, path)?;
        match backend {
            Backend::Volume(base) => on_volume(base, move |base| volume::read(base, &path, limit)).await,
            Backend::Bucket(bucket) => within_deadline(bucket.read(&path, limit)).await,
        }
    }

    pub async fn write(&self, namespace: &str, path: &Path, contents: Vec<u8>) -> Result<(), StorageError> {
        self.write_as(namespace, path, contents, Durability::Flushed).await
    }

    pub async fn write_as(
        &self,
        namespace: &str,
        path: &Path,
        contents: Vec<u8>,
        durability: Durability,
    ) -> Result<(), StorageError> {
        let write = match durability {
            Durability::Flushed => volume::write,
            Durability::Unflushed => volume::write_unflushed,
        };
        let path = format!("{namespace}/{}", path.as_str());
        match &self.backend {
            Backend::Volume(base) => on_volume(base, move |base| write(base, &path, &contents)).await,
            Backend::Bucket(bucket) => within_deadline(bucket.write(&path, contents)).await,
        }
    }

    /// All that is below a folder, in no order.
    pub async fn list(&self, namespace: &str, folder: &Path) -> Result<Vec<Listed>, StorageError> {
        let (backend, path) = self.locate(namespace, folder)?;
        match backend {
            Backend::Volume(base) => on_volume(base, move |base| Ok(volume_tree::walk(base, &path)?.files)).await,
            Backend::Bucket(bucket) => within_deadline(bucket.list(&path)).await,
        }
    }

    /// The names of the folders directly in this one.
    pub async fn folders(&self, namespace: &str, folder: &Path) -> Result<Vec<String>, StorageError> {
        let path = format!("{namespace}/{}", folder.as_str());
        match &self.backend {
            Backend::Volume(base) => on_volume(base, move |base| Ok(volume_tree::level(base, &path)?.folders)).await,
            Backend::Bucket(bucket) => within_deadline(bucket.folders(&path)).await,
        }
    }

    /// Those that have a part of the store, whether or not they still exist.
    pub async fn namespaces(&self) -> Result<Vec<String>, StorageError> {
        let mut names = match &self.backend {
            Backend::Volume(base) => on_volume(base, |base| Ok(volume_tree::level(base, ".")?.folders)).await?,
            Backend::Bucket(bucket) => within_deadline(bucket.folders("")).await?,
        };
        names.retain(|name| berth_api::syntax::dns_label(name).is_ok());
        Ok(names)
    }

    pub async fn remove(&self, namespace: &str, path: &Path) -> Result<(), StorageError> {
        let path = format!("{namespace}/{}", path.as_str());
        match &self.backend {
            Backend::Volume(base) => on_volume(base, move |base| volume_tree::remove(base, &path)).await,
            Backend::Bucket(bucket) => within_deadline(bucket.remove(&path)).await,
        }
    }

    pub async fn remove_folder(&self, namespace: &str, folder: &Path) -> Result<(), StorageError> {
        let path = format!("{namespace}/{}", folder.as_str());
        match &self.backend {
            Backend::Volume(base) => on_volume(base, move |base| volume_tree::remove_folder(base, &path)).await,
            Backend::Bucket(bucket) => within_deadline(bucket.remove_folder(&path)).await,
        }
    }

    /// Fails unless the store has this blob, which was written earlier.
    pub async fn confirm(&self, namespace: &str, path: &Path) -> Result<(), StorageError> {
        match self.read(namespace, path, 64 << 10).await {
            Ok(Some(_)) | Err(StorageError::TooLarge) => Ok(()),
            Ok(None) => Err(Outage::LostBlob(self.uri(namespace, path)).into()),
            Err(error) => Err(error),
        }
    }

    /// A folder that the kubelet made for a mount would be root's, and closed to the manager and to other users' tasks.
    pub async fn make_folders(&self, namespace: &str, folders: &[Path]) -> Result<(), StorageError> {
        let Backend::Volume(base) = &self.backend else { return Ok(()) };
        let paths: Vec<_> = folders.iter().map(|path| format!("{namespace}/{}", path.as_str())).collect();
        on_volume(base, move |base| paths.iter().try_for_each(|path| volume::make_folder(base, path))).await
    }
}

async fn on_volume<T: Send + 'static>(
    base: &std::path::Path,
    access: impl FnOnce(&std::path::Path) -> Result<T, StorageError> + Send + 'static,
) -> Result<T, StorageError> {
    let base = base.to_owned();
    within_deadline(async { tokio::task::spawn_blocking(move || access(&base)).await.map_err(Outage::Interrupted)? })
        .await
}

async fn within_deadline<T>(access: impl Future<Output = Result<T, StorageError>>) -> Result<T, StorageError> {
    tokio::time::timeout(DEADLINE, access).await.map_err(|_| Outage::Timeout)?
}
