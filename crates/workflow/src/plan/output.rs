//! What a round has decided.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use berth_api::{Meta, kueue::PodSet};
use berth_flyte::{
    compile::Reference,
    graph::Definition,
    names::{END_NODE, START_NODE},
};
use berth_flyteadmin::proto::event::{NodeExecutionEvent, TaskExecutionEvent, WorkflowExecutionEvent};
use berth_store::Path;
use jiff::Timestamp;
use serde_json::Value;

use super::{
    observed::Blob,
    plugin::{Gang, Plugin},
    query::{Launch, Query},
};

#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// What the walk could not go on without. Another round follows once it is known.
    pub(crate) lookups: BTreeSet<Lookup>,
    /// The new status is true only once these are stored.
    pub(crate) blobs: HashMap<Path, Arc<Blob>>,
    /// Their loss only costs time later.
    pub(crate) cache_entries: HashMap<Path, Arc<Blob>>,
    /// What a retry reads. One that is lost or torn only has its task run again, so they are not flushed.
    pub(crate) records: HashMap<Path, Arc<Blob>>,
    /// The new status is true only once flyteadmin has these.
    pub(crate) events: Vec<AdminEvent>,
    pub(crate) creations: Vec<Creation>,
    pub(crate) launches: Vec<Launch>,
    /// A blob that the store must have, once the workflow has begun.
    pub(crate) probe_blob: Option<Path>,
    pub(crate) wake: Option<Timestamp>,
    pub(crate) in_use: InUse,
}

impl Plan {
    pub(crate) fn starts_work(&self) -> bool {
        !self.creations.is_empty() || !self.launches.is_empty()
    }

    /// How much it starts so far.
    pub(super) fn starts(&self) -> (usize, usize) {
        (self.creations.len(), self.launches.len())
    }

    /// Takes back the starts that were planned since then.
    pub(super) fn cancel(&mut self, (creations, launches): (usize, usize)) {
        self.creations.truncate(creations);
        self.launches.truncate(launches);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lookup {
    Blob(Path),
    /// The files in it.
    Folder(Path),
    PodTemplate(String),
    /// For a type of task.
    Plugin(String),
    Package(Reference),
    /// A cache key, and the node that would fill the entry.
    Reservation(String, String),
    Answer(Query),
}

#[derive(Debug)]
pub(crate) enum Creation {
    Workload {
        metadata: Meta,
        pod_sets: Vec<PodSet>,
    },
    /// The marker is stored first. It tells a later manager that this may have run.
    Run {
        name: String,
        body: Body,
        marker: Path,
        /// Those of the store that it mounts.
        folders: Vec<Path>,
        workload: Option<String>,
    },
}

#[derive(Debug)]
pub(crate) enum Body {
    Pod(Value),
    Job(NewJob),
}

#[derive(Debug)]
pub(crate) struct NewJob {
    pub(crate) plugin: &'static Plugin,
    pub(crate) metadata: Value,
    pub(crate) gang: Gang,
}

/// Complete only after a round that needed nothing and changed nothing.
#[derive(Debug, Default)]
pub(crate) struct InUse {
    pub(crate) pods: HashSet<String>,
    pub(crate) jobs: HashSet<String>,
    pub(crate) workloads: HashSet<String>,
    /// Workloads that are in the way of a new one of the same name.
    pub(crate) outdated: HashSet<String>,
    pub(crate) reservations: HashSet<(String, String)>,
    pub(crate) definitions: HashMap<Path, Arc<Definition>>,
    /// Of those that flyteadmin takes to be under way: nodes by their unique ids, and child executions.
    pub(super) nodes: HashSet<String>,
    pub(super) children: HashSet<String>,
}

#[derive(Debug)]
pub(crate) struct AdminEvent {
    /// The node's unique id, or the name of a child execution.
    pub(crate) node: String,
    pub(super) depth: usize,
    pub(crate) kind: EventKind,
}

#[derive(Debug)]
pub(crate) enum EventKind {
    Workflow(Box<WorkflowExecutionEvent>),
    Node(Box<NodeExecutionEvent>),
    Task(Box<TaskExecutionEvent>),
    /// The node was stopped, with whatever ran in it.
    Stopped,
    /// No node waits for the child execution any more.
    Orphaned,
}

impl AdminEvent {
    /// Neighbours with the same batch may be sent at once, unless they are of the same node.
    pub(crate) fn batch(&self) -> usize {
        match self.kind {
            EventKind::Workflow(_) => 0,
            EventKind::Stopped | EventKind::Orphaned => 1,
            _ if [START_NODE, END_NODE].contains(&self.node.as_str()) => 2,
            EventKind::Node(_) | EventKind::Task(_) => 3 + self.depth,
        }
    }
}
