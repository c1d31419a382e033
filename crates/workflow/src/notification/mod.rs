//! Tells the administrator's webhook of the ends that launch plans ask to be told of.
//!
//! An end is written to a WorkflowNotification before its workflow completes, and that is deleted once it has been
//! delivered. So none is lost with a manager, and no workflow waits for the receiver.

mod message;
mod receiver;

use std::{path::PathBuf, sync::Arc};

use berth_api::{FlyteWorkflow, Key, Meta, kinds, workflow::WorkflowNotification};
use berth_flyte::{names::label, notification::Notifications, status::Status};
use berth_runtime::{ApiError, Change, Context, Controller, Counters, Event, Outcome, Priority, RateLimit, Store};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::json;

use self::receiver::Receiver;

const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Config {
    /// A file, since such a URL is a credential.
    pub(crate) url_location: Option<PathBuf>,
}

pub(crate) struct Notifier {
    context: Context,
    is_configured: bool,
}

struct Sender {
    context: Context,
    receiver: Receiver,
    pending: Store<WorkflowNotification>,
    workflows: Store<FlyteWorkflow>,
    results: Counters,
}

fn key_for(workflow: &Meta) -> Key {
    Key::new(&workflow.namespace, &workflow.uid)
}

fn has_completed(workflow: &FlyteWorkflow) -> bool {
    workflow.metadata.label(label::TERMINATION_STATUS) == Some(label::TERMINATED)
}

impl Notifier {
    pub(crate) fn start(context: &Context, config: &Config, workflows: &Store<FlyteWorkflow>) -> Self {
        if let Some(file) = &config.url_location {
            let sender = Arc::new(Sender {
                context: context.clone(),
                receiver: Receiver::new(file.clone()),
                pending: context.watch(kinds::WORKFLOW_NOTIFICATION),
                workflows: workflows.clone(),
                results: context.metrics.counters("berth_workflow_notifications", "Tries to send a notification."),
            });
            let its_notification = |workflow: &FlyteWorkflow| {
                workflow.metadata.annotation(Notifications::ANNOTATION).map(|_| key_for(&workflow.metadata))
            };
            Controller::new(context, "notification", RateLimit::workers(4))
                .of(&sender.pending)
                .related_when(workflows, has_completed, its_notification)
                .run(sender, |sender, key| async move { sender.reconcile(&key).await });
        }
        Self { context: context.clone(), is_configured: config.url_location.is_some() }
    }

    /// Keeps the notification of this end, if the workflow asks for one.
    pub(crate) async fn record_end(&self, workflow: &Meta, status: &Status) -> Result<(), ApiError> {
        let cause = match message::of(workflow, status) {
            Ok(None) => return Ok(()),
            Err(cause) => cause.to_string(),
            Ok(Some(_)) if !self.is_configured => "the manager has no workflow.notifications.urlLocation".to_owned(),
            Ok(Some(spec)) => {
                let change = Change::create(key_for(workflow), json!({"spec": spec}));
                match self.context.writer.send_uncached(&kinds::WORKFLOW_NOTIFICATION, change, Priority::Routine).await
                {
                    // As in a namespace that is being deleted, which must not wait for this.
                    Err(error) if error.is_permanent() || error.code() == Some(404) => error.to_string(),
                    Err(error) if error.code() != Some(409) => return Err(error),
                    _ => return Ok(()),
                }
            }
        };
        let event = Event::warning("NotNotified", format!("No notification is sent: {cause}"));
        self.context.recorder.record(&kinds::FLYTE_WORKFLOW, workflow, &event);
        Ok(())
    }
}

impl Sender {
    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(notification) = self.pending.get(key).filter(|it| !it.metadata.is_deleting()) else { return Ok(None) };
        let WorkflowNotification { metadata: meta, spec, .. } = &*notification;
        // Until the workflow has completed, it could record its end again.
        let workflow = self.workflows.get(&Key::new(key.namespace(), &spec.execution));
        if workflow.is_some_and(|workflow| workflow.metadata.uid == spec.id && !has_completed(&workflow)) {
            return Ok(None);
        }
        let (sent, now) = (self.receiver.send(&message::body(&notification)).await, Timestamp::now());
        let age = now.duration_since(meta.created());
        match sent {
            Ok(()) => self.results.inc(&[("result", "sent")]),
            Err(cause) if age < KEPT_FOR => {
                self.results.inc(&[("result", "failed")]);
                tracing::warn!(%cause, "cannot send a notification; trying again");
                let delay = (age / 2).clamp(SignedDuration::from_secs(1), SignedDuration::from_mins(5));
                return Ok(now.checked_add(delay.unsigned_abs().max(self.receiver.pause())).ok());
            }
            Err(cause) => {
                self.results.inc(&[("result", "dropped")]);
                tracing::error!(%cause, execution = spec.execution, "a notification is given up");
            }
        }
        self.context.writer.send(&self.pending, Change::delete(meta), Priority::Routine).await?;
        Ok(None)
    }
}
