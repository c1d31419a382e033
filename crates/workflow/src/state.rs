//! A workflow's state in memory.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::{FlyteWorkflow, RawJson};
use berth_flyte::{
    WorkflowExt,
    proto::{WorkflowExecutionIdentifier, node_execution},
    status::{Failure, Status},
};
use jiff::Timestamp;

use crate::{
    definitions::Definitions,
    plan::{AdminEvent, EventKind, Execution, Fetched, SpecError, abandon},
};

/// A round's status, and those of its events that flyteadmin has yet to take.
pub(crate) struct PendingEvents {
    pub(crate) status: Status,
    pub(crate) events: Vec<AdminEvent>,
}

/// What is remembered of a workflow between reconciles. Losing it costs time and nothing else.
pub(crate) struct WorkflowState {
    pub(crate) uid: String,
    body: BTreeMap<String, RawJson>,
    pub(crate) execution: Arc<Result<Execution, SpecError>>,
    /// The status of the object, as text and as read.
    text: RawJson,
    pub(crate) stored: Status,
    /// The status as far as the rounds have got, and since when it has been ahead.
    pub(crate) working: Status,
    pub(crate) dirty_since: Option<Timestamp>,
    /// The execution that flyteadmin knows it as, and the round that waits for flyteadmin to take its events.
    pub(crate) reported_as: Option<WorkflowExecutionIdentifier>,
    pub(crate) pending_events: Option<PendingEvents>,
    /// Reconciles in a row that have met an outage.
    pub(crate) outage_retries: u32,
    pub(crate) fetched: Fetched,
    /// The version that a failed write was meant to replace. The cache may be behind it.
    pub(crate) failed_write_version: Option<u64>,
    pub(crate) backoff_until: Option<Timestamp>,
    pub(crate) drops_definition: bool,
}

impl WorkflowState {
    pub(crate) fn of(object: &FlyteWorkflow, earlier: Option<Self>, definitions: &Definitions, now: Timestamp) -> Self {
        let execution = || Arc::new(Execution::of(object, || definitions.of(object)));
        let earlier = earlier.filter(|state| state.is_of(object));
        let is_new = earlier.is_none();
        let mut state = earlier.unwrap_or_else(|| Self {
            uid: object.metadata.uid.clone(),
            body: object.rest.clone(),
            execution: execution(),
            text: RawJson::default(),
            stored: Status::default(),
            working: Status::default(),
            dirty_since: None,
            reported_as: None,
            pending_events: None,
            outage_retries: 0,
            fetched: Fetched::default(),
            failed_write_version: None,
            backoff_until: None,
            drops_definition: false,
        });
        if !state.has_body_of(object) {
            (state.body, state.execution) = (object.rest.clone(), execution());
        }
        if is_new || !state.has_status_of(object) {
            let (stored, problem) = match object.status() {
                Ok(status) => (status, None),
                Err(cause) => (Status::default(), Some(cause)),
            };
            (state.text, state.stored) = (object.status.clone(), stored);
            (state.working, state.pending_events) = (state.stored.clone(), None);
            let Status { berth, node_status, phase, .. } = &state.stored;
            if let Some(cause) = problem {
                abandon(&mut state.working, Failure::user("BadStatus", cause), now);
            } else if berth.version == 0 && !node_status.is_empty() && !phase.is_terminal() {
                // The outputs of its finished nodes are not where ours would be.
                let cause = "another controller started it; recover it as a new execution";
                abandon(&mut state.working, Failure::system("StartedElsewhere", cause), now);
            }
        }
        state
    }

    /// Whether [`Self::of`] would find nothing new in the object.
    pub(crate) fn is_up_to_date(&self, object: &FlyteWorkflow) -> bool {
        self.is_of(object) && self.has_status_of(object) && self.has_body_of(object)
    }

    pub(crate) fn is_of(&self, object: &FlyteWorkflow) -> bool {
        self.uid == object.metadata.uid
    }

    fn has_body_of(&self, object: &FlyteWorkflow) -> bool {
        self.body == object.rest
    }

    fn has_status_of(&self, object: &FlyteWorkflow) -> bool {
        self.text.get() == object.status.get()
    }

    /// Gives up the round. The nodes that it has announced must still be brought to an end.
    pub(crate) fn discard_pending_events(&mut self) {
        let Some(PendingEvents { status, events }) = self.pending_events.take() else { return };
        let mut announced = status.berth.flyteadmin.nodes;
        for event in &events {
            if matches!(&event.kind, EventKind::Node(event) if event.phase() == node_execution::Phase::Queued) {
                announced.remove(&event.node);
            }
        }
        self.working.berth.flyteadmin.nodes.extend(announced);
    }

    /// A streak has ended with no error.
    pub(crate) fn note_progress(&mut self) {
        let status = &mut self.working;
        self.outage_retries = 0;
        if status.error.is_none() {
            (status.failed_attempts, status.message, status.berth.waiting_on) = (0, String::new(), None);
        }
    }

    pub(crate) fn note_written(&mut self, object: Option<&FlyteWorkflow>) {
        self.text = object.map(|object| object.status.clone()).unwrap_or_default();
        (self.stored, self.dirty_since, self.failed_write_version) = (self.working.clone(), None, None);
    }
}
