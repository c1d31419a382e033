//! Why there is no snapshot, in words for whoever ran the command.

use berth_manager::ConnectError;
use berth_runtime::ApiError;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error("cannot reach the cluster at {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("the cluster at {server} does not accept your credentials")]
    Unauthorized { server: String },
    #[error("{message}")]
    Refused { message: String },
    #[error("Berth is not installed: the cluster at {server} has none of its CRDs")]
    NotInstalled { server: String },
    #[error(
        "you may not list Workloads in namespace {0}; choose another with -n, or ask for the role berth-user there"
    )]
    NamespaceForbidden(String),
    #[error("you may not list Workloads in all namespaces; choose one with -n")]
    ClusterForbidden,
    #[error("the cluster keeps no record of usage: Berth's accounting controller is not installed")]
    NoAccounting,
    #[error("you may not read the usage of {}", match .0 {
        Some(name) => format!("namespace {name}; choose another with -n, or ask for the role berth-user there"),
        None => "all namespaces; choose one with -n".to_owned(),
    })]
    UsageForbidden(Option<String>),
    #[error("there is no namespace {name}{suggestion}")]
    NoNamespace { name: String, suggestion: String },
}

impl ReadError {
    pub(crate) fn of(error: ApiError, server: String) -> Self {
        match error {
            ApiError::Refused { code: 401, .. } => Self::Unauthorized { server },
            ApiError::Refused { message, .. } => Self::Refused { message },
            ApiError::Unanswered { cause, .. } => Self::Unreachable { server, cause },
            ApiError::NotLeader => Self::Refused { message: error.to_string() },
        }
    }
}
