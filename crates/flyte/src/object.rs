//! Reads the parts of a FlyteWorkflow. The API server checks none of them, so each can be malformed.

use berth_api::{DecodeError, FlyteWorkflow, RawJson};

use crate::{
    execution::{ExecutionId, Settings},
    graph::{Definition, GraphError},
    status::Status,
};

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("status.{0}")]
    Status(DecodeError),
    #[error("status.berth: version {0} is not known")]
    StatusVersion(u32),
    #[error(transparent)]
    Body(DecodeError),
    #[error(transparent)]
    Graph(#[from] GraphError),
}

pub trait WorkflowExt {
    fn status(&self) -> Result<Status, ReadError>;

    fn settings(&self) -> Result<Settings, ReadError>;

    /// It has no nodes if the closure is offloaded.
    fn definition(&self) -> Result<Definition, ReadError>;

    /// All that [`Self::definition`] reads.
    fn definition_source(&self) -> [RawJson; 3];

    fn execution_id(&self) -> ExecutionId;
}

impl WorkflowExt for FlyteWorkflow {
    fn status(&self) -> Result<Status, ReadError> {
        let status: Status = self.status.read().map_err(ReadError::Status)?;
        match status.berth.version {
            0 | 1 => Ok(status),
            version => Err(ReadError::StatusVersion(version)),
        }
    }

    fn settings(&self) -> Result<Settings, ReadError> {
        berth_api::decode(&self.body()).map_err(ReadError::Body)
    }

    fn definition(&self) -> Result<Definition, ReadError> {
        Ok(berth_api::decode::<Definition>(&self.body()).map_err(ReadError::Body)?.prepare()?)
    }

    fn definition_source(&self) -> [RawJson; 3] {
        ["spec", "tasks", "subWorkflows"].map(|name| self.rest.get(name).cloned().unwrap_or_default())
    }

    fn execution_id(&self) -> ExecutionId {
        self.rest.get("executionId").and_then(|id| id.read().ok()).unwrap_or_default()
    }
}
