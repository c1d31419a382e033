//! What flyteadmin's refusal of an event means.

use berth_flyte::{
    names::END_NODE,
    status::{Failure, Phase},
};
use berth_flyteadmin::{
    Code, Error,
    proto::admin::{EventFailureReason, event_failure_reason::Reason},
};

use crate::plan::{AdminEvent, EventKind};

pub(super) const INCOMPATIBLE_CLUSTER: &str = "IncompatibleCluster";

/// Where the workflow stands as the event is sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct WorkflowProgress {
    /// The last that flyteadmin accepted.
    pub(super) reported: Phase,
    /// It is failing or being deleted, so there is no more to be gained by stopping it.
    pub(super) is_ending: bool,
    /// It has been given up after too many errors, and must end even if flyteadmin is not told.
    pub(super) is_exhausted: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Handling {
    Harmless,
    StopWorkflow(Failure),
    FailNode,
    /// flyteadmin creates the object before its own record of it.
    TooEarly,
    /// The event must be sent again.
    Error,
}

fn reason(error: &Error) -> Option<Reason> {
    error.detail::<EventFailureReason>()?.reason
}

pub(super) fn handling(event: &AdminEvent, error: &Error, progress: WorkflowProgress) -> Handling {
    let stop = |code: &str, message: String| match progress.is_ending {
        true => Handling::Harmless,
        false => Handling::StopWorkflow(Failure::system(code, message)),
    };
    let is_of_workflow = matches!(event.kind, EventKind::Workflow(_));
    match (error.code(), reason(error)) {
        _ if error.is_outage() => Handling::Error,
        (Some(Code::AlreadyExists), _) => Handling::Harmless,
        _ if event.node == END_NODE => Handling::Harmless,
        (_, Some(Reason::AlreadyInTerminalState(state))) if is_of_workflow => {
            stop("AlreadyInTerminalState", format!("flyteadmin has the execution as {} already", state.current_phase))
        }
        // A new manager goes through the steps that its predecessor had reported and not stored.
        (_, Some(Reason::AlreadyInTerminalState(_))) => Handling::Harmless,
        (_, Some(Reason::IncompatibleCluster(_))) => {
            stop(INCOMPATIBLE_CLUSTER, format!("flyteadmin has given the execution to another cluster: {error}"))
        }
        _ if progress.is_exhausted => Handling::Harmless,
        (Some(Code::NotFound), _) if progress.reported == Phase::Ready => Handling::TooEarly,
        (Some(Code::NotFound), _) => {
            stop("ExecutionNotFound", format!("flyteadmin does not know the execution: {error}"))
        }
        // It is aborting the execution, and takes nothing but its end.
        (Some(Code::FailedPrecondition), _) if is_of_workflow && progress.is_ending => Handling::Harmless,
        _ if matches!(event.kind, EventKind::Node(_)) && error.is_invalid() => Handling::FailNode,
        _ => Handling::Error,
    }
}
