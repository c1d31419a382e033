use std::error::Error;

use berth_api::{
    Meta, event,
    kueue::{ReclaimablePods, Workload},
};
use berth_runtime::{Event, Priority};
use jiff::Timestamp;
use serde_json::Value;

/// What to do next about one Workload. Each write names the version that it was decided on.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// Nothing, until something changes or until this time.
    Wait(Option<Timestamp>),
    /// The Workload cannot be made, and this tells the user why.
    Blocked(Event),
    Create(Box<Workload>),
    /// A merge patch.
    Update(Box<Meta>, Value),
    /// The Workload with the status that it should have.
    SetStatus(Box<Workload>, Priority),
    Reclaim(Box<Meta>, Vec<ReclaimablePods>),
    RemoveFinalizer(Box<Meta>),
    /// With this reason. The finalizer holds its quota until the pods have stopped.
    Delete(Box<Meta>, String),
    /// Removes the finalizer and then deletes it, so that the deletion is never seen half done.
    Discard(Box<Meta>),
}

impl Step {
    pub fn blocked(cause: &impl Error) -> Self {
        Self::Blocked(Event::warning(event::COMPOSE_FAILED, cause.to_string()))
    }

    /// The Workload that it writes, if it writes.
    pub fn target(&self) -> Option<&Meta> {
        match self {
            Self::Wait(_) | Self::Blocked(_) => None,
            Self::Create(workload) | Self::SetStatus(workload, _) => Some(&workload.metadata),
            Self::Update(meta, _)
            | Self::Reclaim(meta, _)
            | Self::RemoveFinalizer(meta)
            | Self::Delete(meta, _)
            | Self::Discard(meta) => Some(meta),
        }
    }
}
