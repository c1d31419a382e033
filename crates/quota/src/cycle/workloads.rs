//! The version of each Workload that the scheduler last saw, and how far those that wait have come.

use std::{collections::BTreeSet, sync::Arc};

use berth_api::{
    Key, Meta,
    kueue::{Admission, RunTime, Workload},
};
use foldhash::HashMap;
use jiff::Timestamp;

use crate::{
    assign::Assignment,
    demand::Demand,
    pending::{ClassId, SortKey},
    placement::PodShape,
    stay::Stay,
};

/// Every Workload that holds quota or waits for it.
#[derive(Clone, Default)]
pub(super) struct Workloads {
    pub(super) known: HashMap<Key, Known>,
    pub(super) arrivals: u64,
    /// Those that are out of their queue for now, as when on hold, and are to get their place back.
    pub(super) inactive: HashMap<Key, Seen>,
    pub(super) slices: Slices,
}

#[derive(Clone, Default)]
pub(super) struct Slices {
    /// Those that have not finished. These two are by the key that their pods carry.
    pub(super) of_job: HashMap<Key, Vec<Arc<Workload>>>,
    pub(super) current: HashMap<Key, Key>,
    /// That key, by slice.
    pub(super) jobs: HashMap<Key, Key>,
    /// By the replacement that counts for its growth.
    pub(super) bases: HashMap<Key, Arc<Workload>>,
}

/// What is kept of a Workload in any state.
#[derive(Clone)]
pub(crate) struct Seen {
    pub(crate) uid: Arc<str>,
    pub(super) version: u64,
    /// Its place among those of the same second, which it gets back after an eviction.
    pub(super) arrival: u64,
    /// While it waits, this has nothing of its queue's policy.
    pub(crate) run_time: RunTime,
    pub(crate) similarity: u64,
}

#[derive(Clone)]
pub(super) struct Known {
    pub(super) seen: Seen,
    /// The time of its departure timer.
    pub(super) leave_by: Option<Timestamp>,
    /// Nothing once it is seen to hold quota.
    pub(super) pending: Option<PendingWorkload>,
    /// Nothing until then.
    pub(super) admitted: Option<Box<Admitted>>,
}

/// What it takes to place a Workload's pods again, or to queue it again in a replay.
#[derive(Clone)]
pub(super) struct Admitted {
    /// Nothing if it would not come back after an eviction.
    pub(super) demand: Option<Arc<Demand>>,
    pub(super) shapes: Vec<Arc<PodShape>>,
    /// Its admission, if that pins any pods, or is about to.
    pub(super) pinned: Option<Admission>,
    /// The shape, flavors and count of each pod set whose nodes have been provisioned, until it is placed on them.
    pub(super) to_place: Vec<(Arc<PodShape>, Vec<String>, i64)>,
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

#[derive(Clone)]
pub(super) struct PendingWorkload {
    pub(super) class: ClassId,
    pub(super) sort_key: SortKey,
    pub(super) stay: Stay,
    pub(super) state: PendingState,
}

#[derive(Clone, PartialEq, Eq)]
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

    /// Nothing unless it is in its queue.
    pub(super) fn queued(&self, key: &Key) -> Option<&PendingWorkload> {
        self.pending(key).filter(|pending| pending.state == PendingState::Queued)
    }

    pub(super) fn hold(&mut self, key: Key, seen: Seen, leave_by: Option<Timestamp>, admitted: Admitted) {
        self.known.insert(key, Known { seen, leave_by, pending: None, admitted: Some(Box::new(admitted)) });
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
        self.known.get(&workload.key()).is_some_and(|known| known.seen.version == workload.version())
    }
}
