//! What a plan is made from.

use berth_api::{
    Meta, RawJson,
    appwrapper::{AppWrapper, Part},
};
use berth_runtime::LivePods;
use jiff::Timestamp;
use serde_json::Value;

use crate::tolerance::Tolerance;

#[derive(Clone)]
pub(crate) struct Observed {
    pub(crate) wrapper: AppWrapper,
    pub(crate) tolerance: Tolerance,
    /// Why its components must not be created.
    pub(crate) errors: Vec<String>,
    pub(crate) members: Vec<Member>,
}

/// A component, as it is written and as it is in the cluster.
#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) part: Part,
    pub(crate) name: String,
    pub(crate) found: Found,
    pub(crate) pods: Vec<Pod>,
    /// How it went, if this pass has tried to create it.
    pub(crate) creation: Option<Result<(), Refusal>>,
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Fatal(String),
    Passing(String),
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

    pub(super) fn is_standing(&self) -> bool {
        self.own().is_some_and(|metadata| !metadata.is_deleting())
    }

    /// A pod that is being deleted says nothing of the component's health, and may be an earlier attempt's.
    pub(super) fn standing_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(|pod| !pod.metadata.is_deleting())
    }

    pub(super) fn count(&self, states: &[PodState]) -> i64 {
        self.standing_pods().filter(|pod| states.contains(&pod.state)).map(|_| 1).sum()
    }

    pub(super) fn newest_pod(&self) -> Option<Timestamp> {
        self.standing_pods().map(|pod| pod.metadata.created()).max()
    }
}
