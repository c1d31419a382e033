//! Why a step cannot be taken.

use berth_api::Key;
use berth_runtime::ApiError;

use crate::crds::OLD_VERSION;

#[derive(Debug, thiserror::Error)]
pub enum UninstallError {
    #[error("a manager holds the Lease {0}; stop it first, or delete the Lease if none runs there")]
    ManagerRuns(Key),
    #[error(
        "{name} holds the Lease {lease}, and needs its finalizers; add --controllers='*,-{controller}', or delete the Lease if it does not run there"
    )]
    ConflictingControllerRuns { name: &'static str, controller: &'static str, lease: Key },
    #[error(
        "{} may hold objects stored as {OLD_VERSION}, which need conversion; run the manager once to rewrite them",
        .0.join(", ")
    )]
    Unmigrated(Vec<String>),
    #[error("cannot lift Berth's scheduling gate from the pods")]
    LiftGates(#[source] ApiError),
    #[error("cannot list the {plural}")]
    List { plural: String, source: ApiError },
    #[error("cannot read a CRD")]
    Decode(#[from] serde_json::Error),
    #[error(transparent)]
    Api(#[from] ApiError),
}
