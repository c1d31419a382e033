//! Quota and nodes that are kept for a Workload that still waits.

use std::{cmp::Reverse, sync::Arc};

use berth_api::Key;

use super::{
    reserved::{ReservedWorkload, Seniority},
    share::Standing,
    tree::QuotaNodeId,
    usage::Usage,
};
use crate::placement::Placed;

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

/// Room that is left to come free for a Workload that has long lacked it. It binds those of a lower seniority.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct KeptNodes {
    pub(crate) seniority: Seniority,
    /// The tree, if its quota would be borrowed.
    pub(crate) borrows_in: Option<QuotaNodeId>,
    pub(crate) placement: Vec<Placed>,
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
