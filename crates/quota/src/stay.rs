//! For how long from its admission a waiting Workload would take room.

use berth_api::{after, kueue::RunTime};
use jiff::{SignedDuration, Timestamp};

use crate::summary_map::Summary;

/// In seconds, rounded up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stay {
    /// Its limit and its grace period.
    at_most: u32,
    /// As Reservations count it, which is finite with no limit too.
    on_nodes: u32,
}

impl Stay {
    pub(crate) const ENDLESS: Self = Self { at_most: u32::MAX, on_nodes: u32::MAX };

    pub(crate) fn of(run_time: &RunTime, gives_way: bool) -> Self {
        let seconds = |time: SignedDuration| {
            let whole = time.as_secs().saturating_add((time.subsec_nanos() > 0).into());
            u32::try_from(whole.max(0)).unwrap_or(u32::MAX)
        };
        let at_most = run_time.limit.map_or(u32::MAX, |limit| seconds(limit.saturating_add(run_time.grace)));
        // At the very moment of its notice it would be evicted at once.
        let notice = if gives_way { seconds(run_time.notice()) + 1 } else { 0 };
        Self { at_most, on_nodes: seconds(run_time.occupancy(gives_way)).max(notice) }
    }

    pub(crate) fn is_limited(self) -> bool {
        self.at_most < u32::MAX
    }

    /// When it is sure to be gone, if it is admitted now.
    pub(crate) fn gone_by(self, now: Timestamp) -> Timestamp {
        if self.is_limited() { after(now, SignedDuration::from_secs(self.at_most.into())) } else { Timestamp::MAX }
    }

    /// Until when it is taken to need its nodes, if it is admitted now.
    pub(crate) fn needs_nodes_until(self, now: Timestamp) -> Timestamp {
        after(now, SignedDuration::from_secs(self.on_nodes.into()))
    }

    /// Whether it could use some room that `other` could not.
    pub(crate) fn is_shorter_than(self, other: Self) -> bool {
        self.at_most < other.at_most || self.on_nodes < other.on_nodes
    }

    /// Whether it is as short as `shortest` in either way.
    pub(crate) fn reaches(self, shortest: Self) -> bool {
        (self.is_limited() && self.at_most == shortest.at_most) || self.on_nodes == shortest.on_nodes
    }
}

/// The shortest.
impl Summary for Stay {
    fn merge(&mut self, other: &Self) {
        *self = Self { at_most: self.at_most.min(other.at_most), on_nodes: self.on_nodes.min(other.on_nodes) };
    }
}
