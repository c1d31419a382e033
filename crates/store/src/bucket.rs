//! A bucket of S3, Google Cloud Storage or Azure.

use std::{collections::BTreeMap, str::FromStr};

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use object_store::{
    ObjectStore, ObjectStoreExt, RetryConfig, aws::AmazonS3Builder, azure::MicrosoftAzureBuilder,
    gcp::GoogleCloudStorageBuilder,
};

use crate::{
    error::{OpenError, Outage, Refusal, StorageError},
    http::Connector,
    listed::{Listed, MAX_LISTED},
};

const S3_RIGHTS: &str = "s3:GetObject, s3:PutObject and s3:DeleteObject, and s3:ListBucket on the bucket, without \
                         which S3 answers 403 for a key that does not exist";
const OTHER_RIGHTS: &str = "the rights to read, write, delete and list objects";

pub(crate) struct Bucket {
    pub(crate) store: Box<dyn ObjectStore>,
    prefix: String,
    /// What the manager must be allowed there.
    rights: &'static str,
}

impl Bucket {
    /// The cloud's usual variables apply, and `options` win over them. Nothing if the scheme is no cloud's.
    pub(crate) fn open(
        scheme: &str,
        host: &str,
        prefix: &str,
        options: &BTreeMap<String, String>,
    ) -> Result<Option<Self>, OpenError> {
        macro_rules! build {
            ($builder:ty) => {{
                // The controller has its own, longer retries, which show on the workflow.
                let retry = RetryConfig { max_retries: 2, ..RetryConfig::default() };
                let mut builder = <$builder>::from_env().with_url(format!("{scheme}://{host}")).with_retry(retry);
                for (key, value) in options {
                    let key = FromStr::from_str(key).map_err(|_| OpenError::UnknownOption(key.clone()))?;
                    builder = builder.with_config(key, value);
                }
                Box::new(builder.with_http_connector(Connector).build()?)
            }};
        }
        let (store, rights): (Box<dyn ObjectStore>, _) = match scheme {
            "s3" => (build!(AmazonS3Builder), S3_RIGHTS),
            "gs" => (build!(GoogleCloudStorageBuilder), OTHER_RIGHTS),
            "abfs" => (build!(MicrosoftAzureBuilder), OTHER_RIGHTS),
            _ => return Ok(None),
        };
        Ok(Some(Self { store, prefix: prefix.to_owned(), rights }))
    }

    pub(crate) async fn read(&self, path: &str, limit: usize) -> Result<Option<Vec<u8>>, StorageError> {
        match self.store.get(&self.key(path)?).await {
            Ok(found) if found.meta.size > limit as u64 => Err(StorageError::TooLarge),
            Ok(found) => Ok(Some(found.bytes().await.map_err(Outage::Bucket)?.into())),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.explain(error)),
        }
    }

    pub(crate) async fn write(&self, path: &str, contents: Vec<u8>) -> Result<(), StorageError> {
        self.store.put(&self.key(path)?, contents.into()).await.map(drop).map_err(|error| self.explain(error))
    }

    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<Listed>, StorageError> {
        let (folder, mut blobs) = (self.key(folder)?, Vec::new());
        let mut listing = self.store.list(Some(&folder));
        while let Some(blob) = listing.try_next().await.map_err(|error| self.explain(error))? {
            if blobs.len() == MAX_LISTED {
                return Err(StorageError::TooLarge);
            }
            let name = blob.location.as_ref().strip_prefix(folder.as_ref()).and_then(|rest| rest.strip_prefix('/'));
            let modified = Timestamp::from_second(blob.last_modified.timestamp()).unwrap_or_default();
            blobs.extend(name.map(|name| Listed { name: name.to_owned(), size: blob.size, modified }));
        }
        Ok(blobs)
    }

    pub(crate) async fn folders(&self, folder: &str) -> Result<Vec<String>, StorageError> {
        let listing = self.store.list_with_delimiter(Some(&self.key(folder)?)).await;
        let folders = listing.map_err(|error| self.explain(error))?.common_prefixes;
        Ok(folders.iter().filter_map(|folder| folder.filename().map(str::to_owned)).collect())
    }

    pub(crate) async fn remove(&self, path: &str) -> Result<(), StorageError> {
        match self.store.delete(&self.key(path)?).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.explain(error)),
        }
    }

    pub(crate) async fn remove_folder(&self, folder: &str) -> Result<(), StorageError> {
        let blobs = self.store.list(Some(&self.key(folder)?)).map_ok(|blob| blob.location);
        let removed = self.store.delete_stream(blobs.boxed()).map_ok(drop);
        removed.try_collect().await.map_err(|error| self.explain(error))
    }

    fn key(&self, path: &str) -> Result<object_store::path::Path, Refusal> {
        object_store::path::Path::parse(format!("{}/{path}", self.prefix)).map_err(Refusal::Key)
    }

    fn explain(&self, error: object_store::Error) -> StorageError {
        match error {
            object_store::Error::PermissionDenied { source, .. } => {
                StorageError::Denied { rights: self.rights, cause: source }
            }
            other => Outage::Bucket(other).into(),
        }
    }
}
