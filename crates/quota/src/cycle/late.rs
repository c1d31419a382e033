//! Admissions that an earlier leader sent, and that have yet to land.

use std::collections::BTreeMap;

use berth_api::Key;

/// How soon a Workload must be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    BeforeAnyAdmission,
    Background,
}

#[derive(Clone, Default)]
pub(super) struct LateAdmissions {
    /// The Workloads that may have an admission in flight. One goes when another version of it is seen.
    pub(super) possible: BTreeMap<Key, LateAdmission>,
    /// This scheduler's admissions, in order, for as long as they may not be sent.
    pub(super) withheld: Option<Vec<Key>>,
}

#[derive(Clone)]
pub(super) struct LateAdmission {
    pub(super) version: u64,
    pub(super) urgency: Urgency,
    /// Whether a cycle has asked for the write.
    pub(super) is_due: bool,
    pub(super) refusals: u8,
}

impl LateAdmissions {
    pub(super) fn withholds_admissions(&self) -> bool {
        self.withheld.is_some()
    }
}
