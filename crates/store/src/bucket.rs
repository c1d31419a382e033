//! A bucket of S3, Google Cloud Storage or Azure.

use std::{collections::BTreeMap, str::FromStr};

use object_store::{
    ObjectStore, ObjectStoreExt, RetryConfig, aws::AmazonS3Builder, azure::MicrosoftAzureBuilder,
    gcp::GoogleCloudStorageBuilder,
};

use crate::{
    error::{OpenError, Outage, Refusal, StorageError},
    http::Connector,
};

const S3_RIGHTS: &str = "s3:GetObject and s3:PutObject, and s3:ListBucket on the bucket, without which S3 answers 403 \
                         for a key that does not exist";
const OTHER_RIGHTS: &str = "the rights to read, write and list objects";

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
