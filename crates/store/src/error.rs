use std::io;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{0:?} does not start with file:///, s3://, gs:// or abfs://")]
    UnknownScheme(String),
    #[error(transparent)]
    Prefix(#[from] PathError),
    #[error("write it as file:///FOLDER")]
    NoFolder,
    #[error("a file:// store has no options")]
    VolumeOptions,
    #[error("{0:?} is not an option of this kind of store")]
    UnknownOption(String),
    #[error(transparent)]
    Bucket(#[from] object_store::Error),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    #[error("{0:?} is not a plain path")]
    NotPlain(String),
    #[error(
        "{uri} is outside this namespace's part of the store, {root}, and any workflow.flyteadmin.storePrefixes that \
         are open to it"
    )]
    Outside { uri: String, root: String },
}

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("it is larger than the limit")]
    TooLarge,
    /// The tenant's doing, so trying again would not help.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the store is unavailable: {0}")]
    Unavailable(#[from] Outage),
    /// An administrator can grant what is missing, so workflows wait for this too.
    #[error("the store denies access; Berth needs {rights}: {cause}")]
    Denied { rights: &'static str, cause: Box<dyn std::error::Error + Send + Sync> },
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0} is not open to this namespace")]
    NotShared(String),
    #[error("{0} leads through a symbolic link or to something other than a file")]
    NotAFile(String),
    #[error(transparent)]
    Key(object_store::path::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum Outage {
    #[error("no answer in time")]
    Timeout,
    #[error("it does not show {0}, which was written")]
    LostBlob(String),
    #[error("{path}: {cause}")]
    Volume { path: String, cause: io::Error },
    #[error(transparent)]
    Bucket(object_store::Error),
    #[error(transparent)]
    Interrupted(tokio::task::JoinError),
}
