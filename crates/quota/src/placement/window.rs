//! A Reservation that an administrator has made: a window of time on some nodes.

use berth_api::{after, kueue::RunTime, policy::ReservationSpec};
use jiff::Timestamp;

use super::node::{NodeId, Placed};

#[derive(Clone)]
pub(crate) struct Window {
    pub(crate) name: String,
    pub(crate) spec: ReservationSpec,
    /// Sorted, and as of the last cycle.
    pub(super) nodes: Vec<NodeId>,
}

impl Window {
    pub(super) fn has(&self, id: NodeId) -> bool {
        self.nodes.binary_search(&id).is_ok()
    }

    pub(crate) fn has_any_of(&self, placement: &[Placed]) -> bool {
        placement.iter().flat_map(|set| &set.places).any(|(id, _)| self.has(*id))
    }

    /// From when on work may have to be evicted for it.
    pub(super) fn first_notice(&self) -> Timestamp {
        after(self.spec.start.0, -RunTime::LONGEST_NOTICE)
    }
}
