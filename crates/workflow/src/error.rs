//! What ends a reconcile early.

use berth_flyte::status::Dependency;
use berth_runtime::ApiError;
use berth_store::StorageError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReconcileError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("flyteadmin: {0}")]
    Admin(berth_flyteadmin::Error),
    #[error(transparent)]
    AdminUnavailable(berth_flyteadmin::Error),
    /// Another workflow is finding out whether it is back.
    #[error("it did not answer the last call")]
    AdminStillDown,
    #[error("one step needs more than 512 MiB for its inputs")]
    InputsTooLarge,
}

impl ReconcileError {
    /// What is down, if this is an outage. That is waited out, however long it lasts.
    pub(crate) fn outage(&self) -> Option<Dependency> {
        match self {
            Self::AdminUnavailable(_) | Self::AdminStillDown => Some(Dependency::Flyteadmin),
            Self::Storage(StorageError::Unavailable(_)) => Some(Dependency::Store),
            Self::Storage(StorageError::Denied { .. }) => Some(Dependency::StoreAccess),
            Self::Api(error) if !error.is_permanent() => Some(Dependency::ApiServer),
            Self::Storage(_) | Self::Api(_) | Self::Admin(_) | Self::InputsTooLarge => None,
        }
    }
}
