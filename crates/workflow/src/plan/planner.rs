//! The state of one round's walk over the graph. Each kind of node adds its methods in a file of its own.

use std::collections::BTreeSet;

use berth_flyte::{execution::Settings, status::Reported};
use berth_store::Path;
use jiff::Timestamp;

use super::{observed::Observed, output::Plan, step::Stop};

pub(super) struct Planner<'a> {
    pub(super) observed: &'a Observed<'a>,
    pub(super) settings: &'a Settings,
    pub(super) data_dir: Path,
    pub(super) plan: Plan,
    /// These two are taken out of the status for the round.
    pub(super) reported: Reported,
    pub(super) evicted_pods: BTreeSet<String>,
    /// How much of the workflow's parallelism is taken.
    pub(super) slots: u32,
    /// How far `slots` may rise within the launch plans that the walk is in.
    pub(super) slot_limit: u32,
    /// Nodes and bytes, in this round.
    pub(super) started: usize,
    pub(super) written: usize,
}

impl Planner<'_> {
    /// Whether the time has come. If not, the workflow is woken then.
    pub(super) fn is_due(&mut self, time: Option<Timestamp>) -> bool {
        let Some(time) = time else { return false };
        if time > self.observed.now {
            self.wake_at(time);
        }
        time <= self.observed.now
    }

    pub(super) fn wake_at(&mut self, time: Timestamp) {
        self.plan.wake = Some(self.plan.wake.map_or(time, |earlier| earlier.min(time)));
    }

    pub(super) fn has_free_slot(&self) -> bool {
        let limit = self.settings.execution_config.max_parallelism;
        (limit == 0 || self.slots < limit) && self.slots < self.slot_limit
    }

    /// Once a round has this much to do, further starts wait for the next.
    pub(super) fn is_full(&self) -> bool {
        self.started >= 2000 || self.has_room().is_err()
    }

    /// What has filled the round has also moved it on, so another follows.
    pub(super) fn has_room(&self) -> Result<(), Stop> {
        if self.written > 32 << 20 { Err(Stop::NeedsData) } else { Ok(()) }
    }
}
