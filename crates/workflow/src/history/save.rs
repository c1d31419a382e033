//! Saves a completed workflow, and then lets it go.

use std::time::Duration;

use berth_api::{FlyteWorkflow, Key, Meta, Object, kinds};
use berth_flyte::{WorkflowExt, names::label};
use berth_runtime::{ApiError, Change, Event, Outcome, Priority};
use berth_store::{
    StorageError,
    history::{Entry, Files, History, INPUTS, OUTPUTS},
};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use crate::{
    controller::Workflows,
    metadata::{foreign_finalizers, has_completed},
    unsaved::Progress,
};

/// How long the history gives way to running workflows, and how often it looks whether it still must.
const LONGEST_DELAY: SignedDuration = SignedDuration::from_mins(1);
const DELAY: SignedDuration = SignedDuration::from_secs(3);
/// How long the deletion of a namespace waits for each workflow's history.
const LAST_TRY: Duration = Duration::from_secs(10);

fn has_just_ended(object: &FlyteWorkflow, now: Timestamp) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct End {
        stopped_at: Timestamp,
    }
    object.status.read::<End>().is_ok_and(|end| now.duration_since(end.stopped_at).abs() < LONGEST_DELAY)
}

impl Workflows {
    pub(super) async fn reconcile_history(&self, key: Key) -> Outcome {
        // Only so that the work queue tries again, later each time.
        let retry = |cause: StorageError| ApiError::Unanswered {
            request: format!("save the history of {key}"),
            cause: cause.to_string(),
        };
        let earlier = self.unsaved.progress.lock().remove(&key);
        let Some(object) = self.objects.get(&key).filter(|object| has_completed(&object.metadata)) else {
            return self.save_held_logs(&key).await.map(|()| None).map_err(retry);
        };
        let (meta, now) = (&object.metadata, Timestamp::now());
        if meta.label(label::HISTORY).is_some() {
            return Ok(None);
        }
        if earlier.is_none() && !meta.is_deleting() && self.unsaved.is_controller_busy() && has_just_ended(&object, now)
        {
            return Ok(now.checked_add(DELAY).ok());
        }
        let is_last_try = meta.is_deleting() && self.is_namespace_deleted(meta).await;
        let fresh = || Progress { uid: meta.uid.clone(), ..Progress::default() };
        let mut progress = earlier.filter(|progress| progress.uid == meta.uid).unwrap_or_else(fresh);
        let turn = self.save_history(&object, &mut progress);
        let saved = if is_last_try { timeout(LAST_TRY, turn).await.unwrap_or(Ok(None)) } else { turn.await };
        let outcome = match saved {
            Ok(Some(outcome)) => outcome,
            Ok(None) if is_last_try => label::PARTIAL,
            Ok(None) => {
                self.unsaved.progress.lock().insert(key, progress);
                return Ok(Some(now));
            }
            Err(error) if is_last_try => {
                tracing::warn!(%error, "the history of a workflow is lost with its namespace");
                label::NOT_SAVED
            }
            Err(error) => {
                if meta.is_deleting() {
                    self.warn_unsaved(meta, format!("Its deletion waits until its history is saved: {error}"));
                }
                return Err(retry(error));
            }
        };
        let metadata = json!({"labels": {label::HISTORY: outcome}, "finalizers": foreign_finalizers(meta)});
        let change = Change::merge(meta, json!({"metadata": metadata}));
        self.context.writer.send(&self.objects, change, Priority::Routine).await?;
        self.metrics.histories.inc(&[("result", outcome)]);
        Ok(None)
    }

    /// A namespace loses its pods before its other objects, and a workflow that waits out an outage holds on to those.
    pub(crate) async fn abort_with_namespace(&self, meta: &Meta) -> Result<(), ApiError> {
        let is_losing_pods = self.pods_by_workflow.get(meta.key()).iter().any(|pod| pod.metadata.is_deleting());
        if is_losing_pods && !meta.is_deleting() && self.is_namespace_deleted(meta).await {
            self.context.writer.send(&self.objects, Change::delete(meta), Priority::Routine).await?;
        }
        Ok(())
    }

    async fn is_namespace_deleted(&self, meta: &Meta) -> bool {
        let namespace = self.context.api.get::<Object>(&kinds::NAMESPACE, &Key::cluster(&meta.namespace)).await;
        namespace.is_ok_and(|found| found.is_none_or(|namespace| namespace.metadata.is_deleting()))
    }

    fn warn_unsaved(&self, meta: &Meta, note: String) {
        self.context.recorder.record(&kinds::FLYTE_WORKFLOW, meta, &Event::warning("HistoryNotSaved", note));
    }

    /// One turn. At the end, returns the value of the label that says so. It fails only if a later try could do better.
    pub(crate) async fn save_history(
        &self,
        object: &FlyteWorkflow,
        progress: &mut Progress,
    ) -> Result<Option<&'static str>, StorageError> {
        let turn = async {
            if !progress.has_record {
                self.write_record(object).await?;
                progress.has_record = true;
            }
            self.save_held_logs(&object.metadata.key()).await?;
            self.save_logs(&object.metadata, progress).await
        };
        let is_done = turn.await;
        match is_done {
            Ok(is_done) => Ok(is_done.then_some(if progress.has_gaps { label::PARTIAL } else { label::SAVED })),
            Err(error @ (StorageError::Refused(_) | StorageError::TooLarge)) => {
                self.warn_unsaved(&object.metadata, format!("Its history cannot be saved: {error}"));
                Ok(Some(label::NOT_SAVED))
            }
            Err(error) => Err(error),
        }
    }

    async fn write_record(&self, object: &FlyteWorkflow) -> Result<(), StorageError> {
        let (meta, status) = (&object.metadata, object.status().unwrap_or_default());
        let (namespace, files) = (meta.namespace.as_str(), Files::of(meta));
        // A later execution of this name overwrites the originals.
        let inputs: String = object.rest.get("offloadedInputs").and_then(|uri| uri.read().ok()).unwrap_or_default();
        for (uri, name) in [(inputs, INPUTS), (status.output_ref, OUTPUTS)] {
            let Ok(source) = self.storage.root(namespace).path(&uri) else { continue };
            match self.storage.read(namespace, &source, self.config.max_output_bytes()).await {
                Ok(Some(bytes)) if !bytes.is_empty() => {
                    self.storage.write(namespace, &files.0.join(name), bytes).await?
                }
                Ok(_) | Err(StorageError::TooLarge | StorageError::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let history = History { storage: &self.storage, namespace };
        history.write(&Entry::new(meta, status.phase, status.stopped_at), object).await
    }
}
