//! Workloads that hold quota, and whose pods are to go to other nodes.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::{Key, kueue::Admission};
use foldhash::HashMap;
use jiff::Timestamp;

use crate::placement::Placed;

#[derive(Clone, Default)]
pub(super) struct Reassignments {
    /// Those whose assignment must be looked at afresh.
    pub(super) due: BTreeSet<Key>,
    /// Those whose claim may have come free.
    pub(super) to_advance: BTreeSet<Key>,
    pub(super) open: BTreeMap<Key, Reassignment>,
    /// For each Workload that is being moved, the admission that it should come back with.
    pub(super) moves: HashMap<Key, Admission>,
    /// Those of them that have released their quota.
    pub(super) returning: Vec<Key>,
}

#[derive(Clone)]
pub(super) enum Reassignment {
    /// Its new places are claimed, and others have yet to leave them.
    Claimed { admission: Admission, places: Vec<Placed>, victims: Vec<Key> },
    /// It is being written, so it stands until another version is seen.
    Ready(Admission),
    /// `evict_at` is nothing while it needs none of the places that it has lost.
    NoRoom { nodes: Vec<String>, evict_at: Option<Timestamp> },
}

impl Reassignments {
    pub(super) fn wake_claimant(&mut self, key: Key) {
        if matches!(self.open.get(&key), Some(Reassignment::Claimed { .. })) {
            self.to_advance.insert(key);
        }
    }

    pub(super) fn is_ready(&self, key: &Key) -> bool {
        matches!(self.open.get(key), Some(Reassignment::Ready(_)))
    }

    /// For when no write of it can land any more, so that it is decided again.
    pub(super) fn expire(&mut self, key: &Key) {
        if let Some(open @ Reassignment::Ready(_)) = self.open.get_mut(key) {
            *open = Reassignment::NoRoom { nodes: Vec::new(), evict_at: None };
            self.due.insert(key.clone());
        }
    }

    pub(super) fn replan_claims(&mut self) {
        self.wake(|open| matches!(open, Reassignment::Claimed { .. }));
    }

    pub(super) fn retry(&mut self) {
        self.wake(|open| matches!(open, Reassignment::NoRoom { .. }));
    }

    fn wake(&mut self, chosen: fn(&Reassignment) -> bool) {
        self.due.extend(self.open.iter().filter(|(_, open)| chosen(open)).map(|(key, _)| key.clone()));
    }
}
