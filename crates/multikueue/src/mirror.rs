//! Writes the status of a copy to its original.

use std::collections::HashMap;

use berth_api::{Key, Meta};
use berth_runtime::{ApiError, Change, Context, Priority, Store, write_all};
use parking_lot::Mutex;
use serde_json::Value;

use crate::job::{EVENT_REASON, Job, JobObject};

/// By job and UID, the last status that was written. An operator that ignores `managedBy` writes over it, and the two would
/// take turns without end if it were written again.
#[derive(Default)]
pub(crate) struct Mirror(Mutex<HashMap<Key, HashMap<String, String>>>);

impl Mirror {
    pub(crate) async fn write(
        &self,
        context: &Context,
        originals: &Store<JobObject>,
        job: &Job<'_>,
        statuses: Vec<(&Meta, [Value; 2])>,
    ) -> Result<(), ApiError> {
        if job.objects.is_empty() {
            self.0.lock().remove(&job.key);
        }
        let write = async |(meta, [before, after]): (&Meta, [Value; 2])| {
            let status = after.to_string();
            let is_new = self.0.lock().get(&job.key).and_then(|written| written.get(&meta.uid)) != Some(&status);
            let Some(change) = Change::edit(meta, &before, &after).filter(|_| is_new) else { return Ok(()) };
            match context.writer.send(originals, change.to_status(), Priority::Routine).await {
                // The copy's next status may be taken, and the job must be able to end without this one.
                Err(error) if error.is_permanent() => {
                    context.recorder.record_refusal(originals.kind(), meta, EVENT_REASON, &error)
                }
                written => {
                    written?;
                    self.0.lock().entry(job.key.clone()).or_default().insert(meta.uid.clone(), status);
                }
            }
            Ok(())
        };
        write_all(statuses.into_iter().map(write)).await
    }
}
