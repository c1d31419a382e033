//! Removes from the store what is older than `workflow.retention` allows.

use std::collections::HashSet;

use berth_api::{Meta, kinds};
use berth_runtime::{ApiError, Outcome};
use berth_store::{
    Path, StorageError,
    history::{Entry, Files, History, RecordError},
};
use jiff::{SignedDuration, Timestamp};

use crate::{config::Cutoffs, controller::Workflows};

/// After a pass that something has cut short.
const RETRY: SignedDuration = SignedDuration::from_mins(30);

#[derive(Debug, thiserror::Error)]
pub(super) enum RetentionError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error(transparent)]
    Api(#[from] ApiError),
}

impl Workflows {
    pub(super) async fn apply_retention(&self) -> Outcome {
        let (retention, now) = (self.config.retention, Timestamp::now());
        let objects = self.context.api.list_metadata(&kinds::FLYTE_WORKFLOW).await?;
        let is_done = tokio::select! {
            is_done = self.expire_all(&objects, retention.cutoffs(now)) => is_done,
            () = self.context.tasks.stopping() => return Ok(None),
        };
        let pause = if is_done { retention.interval.0 } else { retention.interval.0.min(RETRY) };
        Ok(Timestamp::now().checked_add(pause).ok())
    }

    async fn expire_all(&self, objects: &[Meta], cutoffs: Cutoffs) -> bool {
        let namespaces = match self.storage.namespaces().await {
            Ok(namespaces) => namespaces,
            Err(error) => {
                self.note_retention_error("", &error.into());
                return false;
            }
        };
        let mut is_done = true;
        for namespace in namespaces {
            if let Err(error) = self.expire(&namespace, objects, cutoffs).await {
                self.note_retention_error(&namespace, &error);
                is_done = false;
            }
        }
        is_done
    }

    pub(super) fn note_retention_error(&self, namespace: &str, error: &RetentionError) {
        tracing::warn!(%error, namespace, "cannot apply the retention");
        self.metrics.retention_errors.inc(&[]);
    }

    async fn expire(&self, namespace: &str, objects: &[Meta], cutoffs: Cutoffs) -> Result<(), RetentionError> {
        let history = History { storage: &self.storage, namespace };
        let entries = history.entries().await?;
        // Others' folders may be beside those of namespaces, such as flyteadmin's.
        if entries.is_empty() {
            return Ok(());
        }
        let data = self.expire_data(history, &entries, cutoffs).await;

        let existing = objects.iter().filter(|meta| meta.namespace == namespace);
        let existing: HashSet<_> = existing.map(|meta| Files::of(meta).0).collect();
        let has_expired = |it: &&Entry| it.ended() < cutoffs.history && !existing.contains(&Files::of_entry(it).0);
        let expired: Vec<_> = entries.iter().filter(has_expired).collect();
        for entry in expired {
            history.remove(entry).await?;
            self.metrics.expired.inc(&[("what", "history")]);
        }
        // An object whose finalizer was taken off by hand may have left logs and no record.
        let recorded: HashSet<_> = entries.iter().map(|entry| Files::of_entry(entry).0).collect();
        for name in self.storage.folders(namespace, &Files::top()).await? {
            let folder = Files::top().join(name);
            if !recorded.contains(&folder) && !existing.contains(&folder) {
                self.remove_if_older(namespace, &folder, cutoffs.history).await?;
            }
        }
        data
    }

    /// Removes a folder in which nothing has been written since the cutoff. Returns whether it did.
    pub(super) async fn remove_if_older(
        &self,
        namespace: &str,
        folder: &Path,
        cutoff: Timestamp,
    ) -> Result<bool, StorageError> {
        let blobs = self.storage.list(namespace, folder).await?;
        let is_older = cutoff > Timestamp::MIN && blobs.iter().all(|blob| blob.modified < cutoff);
        if is_older {
            self.storage.remove_folder(namespace, folder).await?;
        }
        Ok(is_older)
    }
}
