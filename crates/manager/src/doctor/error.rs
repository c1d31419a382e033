//! What keeps the checks from running, or one of them from looking.

use berth_runtime::ApiError;

use crate::{config::ConfigError, controllers::SelectionError};

#[derive(Debug, thiserror::Error)]
pub enum DoctorError {
    #[error("cannot reach the cluster")]
    Unreachable(#[from] ApiError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Controllers(#[from] SelectionError),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("{object}: {cause}")]
    Undecodable { object: String, cause: Box<dyn std::error::Error + Send + Sync> },
}

pub(super) type Read<T> = Result<Vec<T>, ReadError>;
