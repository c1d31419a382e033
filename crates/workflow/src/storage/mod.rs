//! The blob store. Each namespace has a part of it, and every access names the namespace.

mod http;
mod path;
mod volume;

use std::{collections::BTreeMap, path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use object_store::{
    ObjectStore, ObjectStoreExt, RetryConfig, aws::AmazonS3Builder, azure::MicrosoftAzureBuilder,
    gcp::GoogleCloudStorageBuilder,
};

pub use self::path::Path;
pub(crate) use self::path::Root;
use crate::flyteadmin::StorePrefix;

/// A hung mount or server must not hold a worker for ever.
const DEADLINE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, thiserror::Error)]
pub enum StorageError {
    #[error("it is larger than the limit")]
    TooLarge,
    /// The tenant's doing, so trying again would not help.
    #[error("{0}")]
    Refused(String),
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// An administrator can grant what is missing, so workflows wait for this too.
    #[error("the store denies access; Berth needs {rights}: {cause}")]
    Denied { rights: &'static str, cause: String },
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

struct Bucket {
    store: Arc<dyn ObjectStore>,
    prefix: String,
    /// What the manager must be allowed there.
    rights: &'static str,
}

const S3_RIGHTS: &str = "s3:GetObject and s3:PutObject, and s3:ListBucket on the bucket, without which S3 answers 403 \
                         for a key that does not exist";
const OTHER_RIGHTS: &str = "the rights to read, write and list objects";

impl Bucket {
    async fn read(&self, path: &str, limit: usize) -> Result<Option<Vec<u8>>, StorageError> {
        match self.store.get(&self.key(path)?).await {
            Ok(found) if found.meta.size > limit as u64 => Err(StorageError::TooLarge),
            Ok(found) => Ok(Some(found.bytes().await.map_err(unavailable)?.into())),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.explain(error)),
        }
    }

    async fn write(&self, path: &str, contents: Vec<u8>) -> Result<(), StorageError> {
        self.store.put(&self.key(path)?, contents.into()).await.map(drop).map_err(|error| self.explain(error))
    }

    fn key(&self, path: &str) -> Result<object_store::path::Path, StorageError> {
        object_store::path::Path::parse(format!("{}/{path}", self.prefix))
            .map_err(|cause| StorageError::Refused(cause.to_string()))
    }

    fn explain(&self, error: object_store::Error) -> StorageError {
        match error {
            object_store::Error::PermissionDenied { source, .. } => {
                StorageError::Denied { rights: self.rights, cause: source.to_string() }
            }
            other => unavailable(other),
        }
    }
}

/// The cloud's usual variables apply, and `options` win over them.
macro_rules! bucket {
    ($builder:ty, $url:expr, $options:expr) => {{
        // The controller has its own, longer retries, which show on the workflow.
        let retry = RetryConfig { max_retries: 2, ..RetryConfig::default() };
        let mut builder = <$builder>::from_env().with_url($url).with_retry(retry).with_http_connector(http::Connector);
        for (key, value) in $options {
            let key = FromStr::from_str(key).map_err(|_| format!("{key:?} is not an option of this kind of store"))?;
            builder = builder.with_config(key, value);
        }
        Arc::new(builder.build().map_err(|cause| cause.to_string())?)
    }};
}

impl Storage {
    /// Makes no request.
    pub fn open(url: &str, options: &BTreeMap<String, String>) -> Result<Self, String> {
        let (scheme, rest) = url.trim_end_matches('/').split_once("://").unwrap_or_default();
        let (host, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if !prefix.is_empty() {
            Path::parse(prefix)?;
        }
        let (url, bucket) = (url.trim_end_matches('/').to_owned(), format!("{scheme}://{host}"));
        let store: Arc<dyn ObjectStore> = match scheme {
            "file" if !host.is_empty() || prefix.is_empty() => return Err("write it as file:///FOLDER".to_owned()),
            "file" if !options.is_empty() => return Err("a file:// store has no options".to_owned()),
            "file" => return Ok(Self { backend: Backend::Volume(rest.into()), url, shared: Vec::new() }),
            "s3" => bucket!(AmazonS3Builder, bucket, options),
            "gs" => bucket!(GoogleCloudStorageBuilder, bucket, options),
            "abfs" => bucket!(MicrosoftAzureBuilder, bucket, options),
            _ => return Err(format!("{url:?} does not start with file:///, s3://, gs:// or abfs://")),
        };
        let rights = if scheme == "s3" { S3_RIGHTS } else { OTHER_RIGHTS };
        Ok(Self {
            backend: Backend::Bucket(Bucket { store, prefix: prefix.to_owned(), rights }),
            url,
            shared: Vec::new(),
        })
    }

    pub(crate) fn share(&mut self, prefix: StorePrefix, store: Self) {
        self.shared.push((prefix, store.backend));
    }

    fn open_to(&self, namespace: &str) -> impl Iterator<Item = (&str, &Backend)> {
        let open = self.shared.iter().filter(move |(prefix, _)| prefix.is_open_to(namespace));
        open.map(|(prefix, backend)| (prefix.url(), backend))
    }

    pub(crate) fn root(&self, namespace: &str) -> Root {
        Root(format!("{}/{namespace}", self.url), self.open_to(namespace).map(|(url, _)| url.to_owned()).collect())
    }

    /// The store that a path is in, and the path there.
    fn locate(&self, namespace: &str, path: &Path) -> Result<(&Backend, String), StorageError> {
        if !path.is_shared() {
            return Ok((&self.backend, format!("{namespace}/{}", path.as_str())));
        }
        let within = |(url, backend)| Some((backend, path.as_str().strip_prefix(url)?.strip_prefix('/')?.to_owned()));
        let closed = || StorageError::Refused(format!("{} is not open to this namespace", path.as_str()));
        self.open_to(namespace).find_map(within).ok_or_else(closed)
    }

    pub fn uri(&self, namespace: &str, path: &Path) -> String {
        self.root(namespace).uri(path)
    }

    /// Nothing if the store says that there is no such blob, which a store that is down may say of any.
    pub(crate) async fn read(
        &self,
        namespace: &str,
        path: &Path,
        limit: usize,
    ) -> Result<Option<Vec<u8>>, StorageError> {
        let (backend, path) = self.locate(namespace, path)?;
        within_deadline(async {
            match backend {
                Backend::Volume(base) => {
                    let base = base.clone();
                    tokio::task::spawn_blocking(move || volume::read(&base, &path, limit)).await.map_err(unavailable)?
                }
                Backend::Bucket(bucket) => bucket.read(&path, limit).await,
            }
        })
        .await
    }

    pub async fn write(&self, namespace: &str, path: &Path, contents: Vec<u8>) -> Result<(), StorageError> {
        let path = format!("{namespace}/{}", path.as_str());
        within_deadline(async {
            match &self.backend {
                Backend::Volume(base) => {
                    let base = base.clone();
                    let write = move || volume::write(&base, &path, &contents);
                    tokio::task::spawn_blocking(write).await.map_err(unavailable)?
                }
                Backend::Bucket(bucket) => bucket.write(&path, contents).await,
            }
        })
        .await
    }

    /// Fails unless the store has this blob, which was written earlier.
    pub(crate) async fn confirm(&self, namespace: &str, path: &Path) -> Result<(), StorageError> {
        match self.read(namespace, path, 64 << 10).await {
            Ok(Some(_)) | Err(StorageError::TooLarge) => Ok(()),
            Ok(None) => Err(unavailable(format!("it does not show {}, which was written", self.uri(namespace, path)))),
            Err(error) => Err(error),
        }
    }

    /// A folder that the kubelet made for a mount would be root's, and closed to the manager and to other users' tasks.
    pub(crate) async fn make_folders(&self, namespace: &str, folders: &[Path]) -> Result<(), StorageError> {
        let Backend::Volume(base) = &self.backend else { return Ok(()) };
        let paths: Vec<_> = folders.iter().map(|path| format!("{namespace}/{}", path.as_str())).collect();
        let base = base.clone();
        let make = move || paths.iter().try_for_each(|path| volume::make_folder(&base, path));
        within_deadline(async { tokio::task::spawn_blocking(make).await.map_err(unavailable)? }).await
    }
}

#[expect(clippy::needless_pass_by_value, reason = "for map_err")]
fn unavailable(cause: impl ToString) -> StorageError {
    StorageError::Unavailable(cause.to_string())
}

async fn within_deadline<T>(access: impl Future<Output = Result<T, StorageError>>) -> Result<T, StorageError> {
    tokio::time::timeout(DEADLINE, access).await.map_err(|_| unavailable("no answer in time"))?
}
