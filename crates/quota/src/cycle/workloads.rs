//! The version of each Workload that the scheduler last saw, and how far those that wait have come.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use berth_api::{Key, Meta, kueue::Admission};
use jiff::Timestamp;

use crate::{
    assign::Assignment,
    pending::{ClassId, SortKey},
    placement::PodShape,
};

/// Every Workload that holds quota or waits for it.
#[derive(Default)]
pub(super) struct Workloads {
    pub(super) known: HashMap<Key, Known>,
    pub(super) arrivals: u64,
}

pub(super) struct Known {
    pub(super) uid: Arc<str>,
    pub(super) version: u64,
    /// The time of its departure timer.
    pub(super) leave_by: Option<Timestamp>,
    /// Nothing once it is seen to hold quota.
    pub(super) pending: Option<PendingWorkload>,
    /// Nothing until then.
    pub(super) admitted: Option<Box<Admitted>>,
}

/// What it takes to place a Workload's pods again.
pub(super) struct Admitted {
    pub(super) shapes: Vec<Arc<PodShape>>,
    /// Its admission, if that pins any pods.
    pub(super) pinned: Option<Admission>,
    /// With those that it has left for that reason, so that it does not go back.
    pub(super) unhealthy_nodes: BTreeSet<String>,
    pub(super) owner: Owner,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    Job,
    Pod,
    PodGroup,
}

pub(super) struct PendingWorkload {
    pub(super) class: ClassId,
    pub(super) sort_key: SortKey,
    pub(super) state: PendingState,
}

#[derive(PartialEq, Eq)]
pub(super) enum PendingState {
    Queued,
    Nominated,
    /// `in_doubt` once a write of the admission has gone unanswered.
    Assumed {
        assignment: Box<Assignment>,
        in_doubt: bool,
    },
    /// A write for it was refused, with this message.
    Backoff(String),
}

impl Workloads {
    pub(super) fn pending(&self, key: &Key) -> Option<&PendingWorkload> {
        self.known.get(key)?.pending.as_ref()
    }

    pub(super) fn pending_mut(&mut self, key: &Key) -> Option<&mut PendingWorkload> {
        self.known.get_mut(key)?.pending.as_mut()
    }

    pub(super) fn admitted(&self, key: &Key) -> Option<&Admitted> {
        self.known.get(key)?.admitted.as_deref()
    }

    pub(super) fn state(&self, key: &Key) -> Option<&PendingState> {
        self.pending(key).map(|pending| &pending.state)
    }

    pub(super) fn is_current(&self, workload: &Meta) -> bool {
        self.known.get(&workload.key()).is_some_and(|known| known.version == workload.version())
    }
}
