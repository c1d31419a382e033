//! What a notification says.

use berth_api::{
    Meta,
    workflow::{NotificationSpec, WorkflowNotification},
};
use berth_flyte::{
    names::label,
    notification::{End, NotificationError, Notifications},
    schedule::SCHEDULE_LABEL,
    status::{Status, exception, shorten},
};
use serde_json::{Value, json};

/// Nothing unless someone has asked to hear of this end.
pub(super) fn of(workflow: &Meta, status: &Status) -> Result<Option<NotificationSpec>, NotificationError> {
    let Some((asked, end)) = workflow.annotation(Notifications::ANNOTATION).zip(End::of(status.phase)) else {
        return Ok(None);
    };
    let failure = status.error.as_ref().filter(|_| end == End::Failed);
    let has_timed_out =
        failure.is_some_and(|failure| ["Timeout", "TimeoutExpired"].iter().any(|code| failure.code.ends_with(code)));
    let recipients = Notifications::read(asked)?.recipients(&[end, if has_timed_out { End::TimedOut } else { end }]);
    Ok((!recipients.is_empty()).then(|| NotificationSpec {
        id: workflow.uid.clone(),
        execution: workflow.name.clone(),
        workflow: workflow.label(label::WORKFLOW_NAME).unwrap_or_default().to_owned(),
        schedule: workflow.label(SCHEDULE_LABEL).map(str::to_owned),
        phase: end.name().to_owned(),
        error: failure.map(|failure| shorten(exception(&failure.message), 2048)),
        started_at: status.started_at,
        stopped_at: status.stopped_at,
        recipients,
    }))
}

/// `text` is what chat services show. It leaves out the error, in which a tenant could write their markup.
pub(super) fn body(WorkflowNotification { metadata, spec, .. }: &WorkflowNotification) -> Value {
    let mut body = json!(spec);
    body["version"] = 1.into();
    body["namespace"] = json!(metadata.namespace);
    body["text"] = format!("Execution {} in {}: {}", spec.execution, metadata.namespace, spec.phase).into();
    body
}

#[cfg(test)]
mod tests {
    use berth_flyte::status::{Failure, Phase};

    use super::*;

    #[test]
    fn only_the_ends_that_were_asked_for_are_told() {
        let cases = [
            ("SUCCEEDED", Phase::Success, "", Some("SUCCEEDED")),
            ("SUCCEEDED", Phase::Failed, "Error", None),
            ("ABORTED", Phase::Aborted, "", Some("ABORTED")),
            ("FAILED", Phase::Failed, "Timeout", Some("FAILED")),
            ("TIMED_OUT", Phase::Failed, "Timeout", Some("FAILED")),
            ("TIMED_OUT", Phase::Failed, "RetriesExhausted|TimeoutExpired", Some("FAILED")),
            ("TIMED_OUT", Phase::Failed, "Error", None),
        ];
        for (asked, phase, code, want) in cases {
            let rules = json!({"version": 1, "rules": [{"phases": [asked], "channel": "email", "addresses": []}]});
            let annotations = [(Notifications::ANNOTATION.to_owned(), rules.to_string())].into();
            let status = Status { phase, error: Some(Failure::user(code, "why")), ..Status::default() };
            let told = of(&Meta { annotations, ..Meta::default() }, &status).unwrap();
            assert_eq!(told.map(|spec| spec.phase).as_deref(), want, "{asked} at {phase} {code}");
        }
    }
}
