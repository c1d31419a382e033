//! Empties the nodes of a Reservation by its start.

use berth_api::{Key, after, forecast::ComingEviction};
use jiff::Timestamp;

use super::scheduler::{Scheduler, Timer};
use crate::placement::{Occupancy, Placed};

impl Scheduler {
    /// The Reservation that a Workload must leave its nodes for, and when. One whose limit ends in time is left alone.
    fn must_leave(&self, key: &Key, horizon: Timestamp) -> Option<(&str, Timestamp)> {
        let workload = self.ledger.workload(key).filter(|workload| !workload.leaving)?;
        let window = self.ledger.nodes.window_over(key, &workload.queue, self.now(), horizon)?;
        let start = window.spec.start.0;
        let ends_in_time = workload.gone_by().is_some_and(|gone| gone <= start);
        Some((&window.name, if ends_in_time { start } else { after(start, -workload.run_time.notice()) }))
    }

    /// The Reservation that it must be evicted for now.
    pub(super) fn window_due(&self, key: &Key) -> Option<&str> {
        self.must_leave(key, self.now()).filter(|(_, due)| *due <= self.now()).map(|(name, _)| name)
    }

    /// However far off it is.
    pub(crate) fn coming_eviction(&self, key: &Key) -> Option<ComingEviction> {
        self.must_leave(key, Timestamp::MAX).map(|(name, at)| ComingEviction { reservation: name.to_owned(), at })
    }

    /// For a preemptor, if it were admitted now.
    pub(super) fn would_overrun_window(&self, key: &Key, placement: &[Placed]) -> bool {
        let (Some(pending), Some((_, queue))) = (self.workloads.pending(key), self.queues_of(key)) else {
            return false;
        };
        let occupancy = Occupancy { queue, from: self.now(), until: pending.stay.needs_nodes_until(self.now()) };
        self.ledger.nodes.windows_against(occupancy).any(|window| window.has_any_of(placement))
    }

    pub(super) fn review_windows(&mut self, key: &Key) {
        match self.must_leave(key, self.now()) {
            Some((_, due)) if due > self.now() => drop(self.timers.insert((due, Timer::Window(key.clone())))),
            Some(_) => self.touch(key),
            None => {}
        }
    }
}
