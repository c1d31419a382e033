//! What a plan is made from.

use berth_api::{
    Finding, Kind, Meta, RawJson,
    appwrapper::{AppWrapper, Part, Role},
    pod::names::MISPLACED,
};
use berth_runtime::ApiError;
use berth_workload::LivePods;
use jiff::Timestamp;
use serde_json::Value;

use crate::{render::RenderError, tolerance::Tolerance};

#[derive(Clone)]
pub(crate) struct Observed {
    pub(crate) wrapper: AppWrapper,
    pub(crate) tolerance: Tolerance,
    /// Why its components must not be created.
    pub(crate) errors: Vec<Finding>,
    pub(crate) members: Vec<Member>,
}

/// A component, as it is written and as it is in the cluster.
#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) part: Part,
    pub(crate) name: String,
    pub(crate) found: Found,
    pub(crate) pods: Vec<Pod>,
    /// How it went, if this reconcile has tried to create it.
    pub(crate) creation: Option<Result<(), CreateError>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Found {
    /// There is no object of that name, or it is not the wrapper's.
    Absent,
    /// It was the wrapper's, and has lost its owner reference.
    Orphan,
    /// It has pods, and was restored from a backup with the wrapper. They would run under a Workload that is gone.
    Restored(Box<Meta>),
    /// Its kind has stopped being wrappable, so only its pods can be seen.
    Hidden,
    Own {
        metadata: Box<Meta>,
        /// Its spec and status.
        object: Value,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum CreateError {
    #[error("it is not wrappable")]
    NotWrappable,
    #[error(transparent)]
    Render(#[from] RenderError),
    #[error("the cluster does not serve {} {} in namespaces", .0.api_version, .0.name)]
    NotServed(Kind),
    #[error("an object of that name exists, and is not this wrapper's")]
    NameTaken,
    #[error("an earlier object of that name is still being deleted")]
    StillDeleting,
    #[error("its copy from a backup is yet to be deleted")]
    Restored,
    #[error(transparent)]
    Api(#[from] ApiError),
}

impl CreateError {
    /// Whether another try would fail too.
    pub(super) fn is_fatal(&self) -> bool {
        match self {
            Self::NotWrappable | Self::Render(_) | Self::NotServed(_) | Self::NameTaken => true,
            Self::StillDeleting | Self::Restored => false,
            Self::Api(error) => matches!(error.code(), Some(400 | 413 | 422)),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Pod {
    pub(crate) metadata: Meta,
    pub(crate) spec: RawJson,
    pub(crate) state: PodState,
    pub(crate) life: LivePods,
    /// Those of its containers that have ended, or that last ended before a restart.
    pub(crate) exit_codes: Vec<i32>,
    /// The resource and node that it must move away from, in words.
    pub(crate) sickness: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PodState {
    Unscheduled,
    /// On a node, but starting, crashing or failing its probes.
    Unready,
    Ready,
    Succeeded,
    Failed,
}

impl Pod {
    /// Whether the queue asks for it to be made again.
    pub(super) fn is_misplaced(&self) -> bool {
        self.metadata.annotations.contains_key(MISPLACED)
    }
}

impl Observed {
    pub(super) fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.members.iter().flat_map(|member| &member.pods)
    }

    pub(super) fn live_pods(&self) -> LivePods {
        self.pods().map(|pod| pod.life).max().unwrap_or_default()
    }
}

impl Member {
    pub(crate) fn title(&self) -> String {
        format!("{} {}", self.part.kind, self.name)
    }

    /// The object, if it is the wrapper's to delete.
    pub(crate) fn deletable(&self) -> Option<&Meta> {
        match &self.found {
            Found::Own { metadata, .. } | Found::Restored(metadata) => Some(metadata),
            _ => None,
        }
    }

    pub(crate) fn own(&self) -> Option<&Meta> {
        match &self.found {
            Found::Own { metadata, .. } => Some(metadata),
            _ => None,
        }
    }

    pub(super) fn is_present(&self) -> bool {
        self.own().is_some_and(|metadata| !metadata.is_deleting())
    }

    /// A pod that is being deleted says nothing of the component's health, and may be an earlier attempt's.
    pub(super) fn current_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(|pod| !pod.metadata.is_deleting())
    }

    pub(super) fn count(&self, states: &[PodState]) -> i64 {
        self.current_pods().filter(|pod| states.contains(&pod.state)).map(|_| 1).sum()
    }

    pub(super) fn newest_pod(&self) -> Option<Timestamp> {
        self.current_pods().map(|pod| pod.metadata.created()).max()
    }
}

pub(super) fn total(roles: &[Role], of: fn(&Role) -> i32) -> i64 {
    roles.iter().map(|role| i64::from(of(role))).sum()
}
