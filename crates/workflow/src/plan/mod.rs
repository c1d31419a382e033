//! One round: from what is observed and the status so far, to the next status and what to do.
//!
//! The walk never deletes anything. It notes the pods and Workloads that it has a use for, and [`sweep`] winds up the
//! rest, so there is one way for work to stop whatever the cause.

mod admission;
mod array;
mod blobs;
mod branch;
mod files;
mod gate;
mod graph;
mod launch;
mod node;
mod place;
mod report;
mod reuse;
pub(crate) mod sweep;
mod task;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod verdict;
mod workflow;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use berth_api::Meta;
use berth_flyte::{
    execution::Settings,
    graph::Definition,
    status::{Failure, Reported},
};
use jiff::Timestamp;
use serde_json::Value;

pub(crate) use self::{
    node::pause,
    place::Place,
    report::{Report, Topic, report},
    task::Task,
    workflow::{abandon, plan},
};
use crate::{
    Path,
    flyteadmin::{Launch, Question},
    observe::{Blob, Observed},
};

#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// What the walk could not go on without. Another round follows once it is known.
    pub(crate) needs: BTreeSet<Need>,
    /// The new status is true only once these are stored.
    pub(crate) blobs: HashMap<Path, Arc<Blob>>,
    /// Cache entries and the like, whose loss only costs time later.
    pub(crate) keepsakes: HashMap<Path, Arc<Blob>>,
    /// Nor is it true until flyteadmin has these.
    pub(crate) reports: Vec<Report>,
    pub(crate) creations: Vec<Creation>,
    pub(crate) launches: Vec<Launch>,
    /// A blob that the store must have, once the workflow has begun.
    pub(crate) known_blob: Option<Path>,
    pub(crate) wake: Option<Timestamp>,
    pub(crate) in_use: InUse,
}

impl Plan {
    pub(crate) fn starts_work(&self) -> bool {
        !self.creations.is_empty() || !self.launches.is_empty()
    }

    /// How much it starts so far.
    fn starts(&self) -> (usize, usize) {
        (self.creations.len(), self.launches.len())
    }

    /// Takes back the starts that were planned since then.
    fn cancel(&mut self, (creations, launches): (usize, usize)) {
        self.creations.truncate(creations);
        self.launches.truncate(launches);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    Blob(Path),
    PodTemplate(String),
    /// A cache key, and the node that would fill the entry.
    Reservation(String, String),
    Answer(Question),
}

#[derive(Debug)]
pub(crate) enum Creation {
    Workload {
        metadata: Meta,
        template: Value,
    },
    /// The marker is stored first. It tells a later manager that this pod may have run.
    Pod {
        name: String,
        body: Value,
        marker: Path,
        /// Those of the store that it mounts.
        folders: Vec<Path>,
        workload: Option<String>,
    },
}

/// Complete only after a round that needed nothing and changed nothing.
#[derive(Debug, Default)]
pub(crate) struct InUse {
    pub(crate) pods: HashSet<String>,
    pub(crate) workloads: HashSet<String>,
    /// Workloads that are in the way of a new one of the same name.
    pub(crate) outdated: HashSet<String>,
    pub(crate) reservations: HashSet<(String, String)>,
    pub(crate) definitions: HashMap<Path, Arc<Definition>>,
    /// Of those that flyteadmin takes to be under way: nodes by their unique ids, and child executions.
    nodes: HashSet<String>,
    children: HashSet<String>,
}

/// How far a node is. A graph is as far as the greatest of its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Ended,
    /// For quota or for its turn, which counts against no deadline.
    Waiting,
    Unknown,
    Running,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Stop {
    /// A need has been noted, or the round is full.
    Unread,
    Retry(Failure),
    Fail(Failure),
}

type Flow = Result<Progress, Stop>;

struct Round<'a> {
    seen: &'a Observed<'a>,
    settings: &'a Settings,
    data_dir: Path,
    plan: Plan,
    /// These two are the status's, on loan.
    reported: Reported,
    yielded: BTreeSet<String>,
    /// How much of the workflow's parallelism is taken.
    slots: u32,
    /// How far `slots` may rise within the launch plans that the walk is in.
    slot_limit: u32,
    /// Nodes and bytes, in this round.
    started: usize,
    written: usize,
}

impl Round<'_> {
    /// Whether the time has come. If not, the workflow is woken then.
    fn is_due(&mut self, time: Option<Timestamp>) -> bool {
        let Some(time) = time else { return false };
        if time > self.seen.now {
            self.wake_at(time);
        }
        time <= self.seen.now
    }

    fn wake_at(&mut self, time: Timestamp) {
        self.plan.wake = Some(self.plan.wake.map_or(time, |earlier| earlier.min(time)));
    }

    fn has_free_slot(&self) -> bool {
        let limit = self.settings.execution_config.max_parallelism;
        (limit == 0 || self.slots < limit) && self.slots < self.slot_limit
    }

    /// Once a round has this much to do, further starts wait for the next.
    fn is_full(&self) -> bool {
        self.started >= 2000 || self.has_room().is_err()
    }

    /// What has filled the round has also moved it on, so another follows.
    fn has_room(&self) -> Result<(), Stop> {
        if self.written > 32 << 20 { Err(Stop::Unread) } else { Ok(()) }
    }
}
