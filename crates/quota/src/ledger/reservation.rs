//! Quota and nodes that are kept for a Workload that still waits.

use std::{cmp::Reverse, sync::Arc};

use berth_api::Key;
use jiff::Timestamp;

use super::{
    reserved::{ReservedWorkload, Seniority},
    share::Standing,
    tree::QuotaNodeId,
    usage::Usage,
};
use crate::placement::{NodeId, Placed};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reservation {
    /// Its `usage` is the footprint, and its `reserved_at` the start.
    pub(crate) owner: Arc<ReservedWorkload>,
    pub(crate) binds: Binds,
}

/// Who must leave the quota alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Binds {
    /// As for a preemptor. `gathered` is the part of the quota that has come free so far.
    Everyone { gathered: Usage, nodes: Vec<Placed> },
    /// Borrowers that come later in this order, as for the head of a strict queue or one past its maximum wait.
    Later(Precedence),
}

/// The Workload that room is left to come free for, as backfill needs to know it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub(crate) queue: QuotaNodeId,
    pub(crate) seniority: Seniority,
    /// Since when the room is kept.
    pub(crate) since: Timestamp,
    pub(crate) borrows: bool,
    pub(crate) may_preempt: bool,
    /// It may evict those below these: of its own queue, and of others.
    pub(crate) ceilings: (Seniority, Seniority),
}

/// Room that is left to come free for a Workload that has long lacked it. It binds those of a lower seniority.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KeptNodes {
    pub(crate) owner: Owner,
    /// The quota that it would take, which is not kept.
    pub(crate) usage: Usage,
    pub(crate) placement: Vec<Placed>,
    /// The earliest that the owner could have them, unless someone ends before their stated time.
    pub(crate) start: Timestamp,
}

impl KeptNodes {
    pub(crate) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.placement.iter().flat_map(|set| &set.places).map(|(id, _)| *id)
    }
}

/// A total order, so that no two Workloads can each be waiting for what the other keeps.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Precedence {
    pub(crate) borrows: bool,
    pub(crate) is_overdue: Reverse<bool>,
    pub(crate) standing: Standing,
    pub(crate) seniority: Reverse<Seniority>,
    pub(crate) key: Key,
}
