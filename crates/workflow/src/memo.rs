//! A workflow's state in memory.

use std::{collections::BTreeMap, sync::Arc};

use berth_api::RawJson;
use berth_flyte::{
    proto::WorkflowExecutionIdentifier,
    status::{Failure, Status},
};
use jiff::Timestamp;

use crate::{
    FlyteWorkflow,
    flyteadmin::Unreported,
    observe::{Execution, Known},
    plan::abandon,
};

/// How the message of a workflow that waits out an outage starts.
pub(crate) const WAITING: &str = "Waiting for ";

/// What is remembered of a workflow between passes. Losing it costs time and nothing else.
pub(crate) struct Memo {
    pub(crate) uid: String,
    body: BTreeMap<String, RawJson>,
    pub(crate) execution: Arc<Result<Execution, String>>,
    /// The status of the object, as text and as read.
    text: RawJson,
    pub(crate) stored: Status,
    /// The status as far as the rounds have got, and since when it has been ahead.
    pub(crate) working: Status,
    pub(crate) ahead_since: Option<Timestamp>,
    /// The execution that flyteadmin knows it as, and the round that waits for flyteadmin to take its events.
    pub(crate) reported_as: Option<WorkflowExecutionIdentifier>,
    pub(crate) unreported: Option<Unreported>,
    /// Passes in a row that have met an outage.
    pub(crate) holds: u32,
    pub(crate) known: Known,
    /// The version that a failed write was meant to replace. The cache may be behind it.
    pub(crate) doubted_version: Option<u64>,
    pub(crate) resting_until: Option<Timestamp>,
    pub(crate) is_shedding: bool,
}

impl Memo {
    pub(crate) fn of(object: &FlyteWorkflow, earlier: Option<Self>, now: Timestamp) -> Self {
        let earlier = earlier.filter(|memo| memo.uid == object.metadata.uid);
        let is_new = earlier.is_none();
        let mut memo = earlier.unwrap_or_else(|| Self {
            uid: object.metadata.uid.clone(),
            body: object.rest.clone(),
            execution: Execution::of(object).into(),
            text: RawJson::default(),
            stored: Status::default(),
            working: Status::default(),
            ahead_since: None,
            reported_as: None,
            unreported: None,
            holds: 0,
            known: Known::default(),
            doubted_version: None,
            resting_until: None,
            is_shedding: false,
        });
        if memo.body != object.rest {
            (memo.body, memo.execution) = (object.rest.clone(), Execution::of(object).into());
        }
        if is_new || memo.text.get() != object.status.get() {
            let status = object.status();
            (memo.text, memo.stored) = (object.status.clone(), status.clone().unwrap_or_default());
            (memo.working, memo.unreported) = (memo.stored.clone(), None);
            let Status { berth, node_status, phase, .. } = &memo.stored;
            if let Err(cause) = status {
                abandon(&mut memo.working, Failure::user("BadStatus", cause), now);
            } else if berth.version == 0 && !node_status.is_empty() && !phase.is_terminal() {
                // The outputs of its finished nodes are not where ours would be.
                let cause = "another controller started it; recover it as a new execution";
                abandon(&mut memo.working, Failure::system("StartedElsewhere", cause), now);
            }
        }
        memo
    }

    pub(crate) fn discard_unreported(&mut self) {
        self.unreported.take().into_iter().for_each(|round| round.discard(&mut self.working));
    }

    /// A streak has ended with no fault.
    pub(crate) fn note_progress(&mut self) {
        let status = &mut self.working;
        self.holds = 0;
        if (status.failed_attempts > 0 || status.message.starts_with(WAITING)) && status.error.is_none() {
            (status.failed_attempts, status.message) = (0, String::new());
        }
    }

    pub(crate) fn note_written(&mut self, object: Option<&FlyteWorkflow>) {
        self.text = object.map(|object| object.status.clone()).unwrap_or_default();
        (self.stored, self.ahead_since, self.doubted_version) = (self.working.clone(), None, None);
    }
}
