//! Copies the end of each pod's log to the store.

use std::{pin::pin, sync::Arc, time::Duration};

use berth_api::{
    Key, Meta, kinds,
    pod::{Pod, names::WORKFLOW},
};
use berth_runtime::{ApiError, Change};
use berth_store::{
    StorageError,
    history::{Files, History, Log},
};
use futures::{
    AsyncRead, AsyncReadExt, StreamExt,
    future::{join_all, try_join_all},
    stream,
};
use tokio::time::{Instant, timeout};

use crate::{controller::Workflows, unsaved::Progress};

const MAX_LINES: usize = 10_000;
const MAX_BYTES: usize = 1 << 20;
/// The pods that a workflow has at its end share this.
const MAX_TOTAL_BYTES: usize = 256 << 20;
const CUT: &[u8] = b"[earlier lines were not kept]\n";

const AT_ONCE: usize = 8;
/// After this a workflow with many pods makes way for others.
const TURN: Duration = Duration::from_secs(5);
/// A kubelet that is cut off does not answer. These are for one log, and for all of those whose pods wait to be stopped.
const ONE_LOG: Duration = Duration::from_secs(10);
const BEFORE_DELETION: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
enum LogError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Interrupted(#[from] std::io::Error),
    #[error("no answer in time")]
    Timeout,
}

/// The last `limit` bytes, after a line that says so if there were more. `log` has one line more than is kept.
async fn tail(log: impl AsyncRead, limit: usize) -> std::io::Result<Vec<u8>> {
    let (mut log, mut chunk, mut kept) = (pin!(log), vec![0; 16 << 10], Vec::new());
    while let length @ 1.. = log.read(&mut chunk).await? {
        kept.extend(&chunk[..length]);
        if kept.len() > 2 * limit {
            kept.drain(..kept.len() - limit - 1);
        }
    }
    let lines = kept.split_inclusive(|byte| *byte == b'\n').rev().take(MAX_LINES);
    let start = kept.len() - lines.map(<[u8]>::len).sum::<usize>().min(limit);
    Ok(if start == 0 { kept } else { [CUT, &kept[start..]].concat() })
}

impl Workflows {
    /// Empty if the pod has not started, or is gone.
    async fn read_log(&self, pod: &Pod, limit: usize) -> Result<Vec<u8>, LogError> {
        let has_started = pod.status.container_statuses.iter().any(|container| container.state.waiting.is_none());
        let Some(container) = Log::container(pod).filter(|_| has_started) else { return Ok(Vec::new()) };
        let path = kinds::POD.object_path(&pod.metadata.key());
        let url = format!("{path}/log?container={container}&tailLines={}", MAX_LINES + 1);
        let read = async {
            match self.context.api.stream(&url, "*/*").await {
                Err(error) if matches!(error.code(), Some(400 | 404)) => Ok(Vec::new()),
                log => Ok::<_, LogError>(tail(log?, limit).await?),
            }
        };
        timeout(ONE_LOG, read).await.map_err(|_| LogError::Timeout)?
    }

    /// Goes on for one turn. Returns whether it has got to the end. Logs that are there already are left alone.
    pub(super) async fn save_logs(&self, workflow: &Meta, progress: &mut Progress) -> Result<bool, StorageError> {
        let (namespace, files, began) = (workflow.namespace.as_str(), Files::of(workflow), Instant::now());
        let mut pods = self.pods_by_workflow.get(workflow.key());
        let Some(share) = MAX_TOTAL_BYTES.checked_div(pods.len()) else { return Ok(true) };
        if progress.done.is_empty() {
            let saved = History { storage: &self.storage, namespace }.logs(&files).await?;
            progress.done.extend(saved.into_iter().map(|log| log.pod));
        }
        pods.retain(|pod| !progress.done.contains(&pod.metadata.name));
        for batch in pods.chunks(AT_ONCE) {
            let mut reads = Vec::new();
            for pod in batch.iter().filter(|pod| !progress.silent_nodes.contains(&pod.node_name())) {
                let Some(log) = Log::of(&pod.metadata, workflow) else { continue };
                reads.push(async move { (pod, log, self.read_log(pod, share.min(MAX_BYTES)).await) });
            }
            let mut writes = Vec::new();
            for (pod, log, read) in join_all(reads).await {
                match read {
                    Ok(text) if text.is_empty() => {}
                    Ok(text) => {
                        let path = files.log(&log);
                        writes.push(async move { self.storage.write(namespace, &path, text).await });
                    }
                    Err(error) => {
                        tracing::debug!(%error, pod = log.pod, "cannot read a log for the history");
                        progress.has_gaps = true;
                        if matches!(error, LogError::Timeout) {
                            progress.silent_nodes.insert(pod.node_name());
                        }
                    }
                }
            }
            try_join_all(writes).await?;
            progress.done.extend(batch.iter().map(|pod| pod.metadata.name.clone()));
            if began.elapsed() > TURN {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(crate) async fn keep_logs_of_deleted(&self, changes: &[Change]) {
        let deleted = |change: &Change| {
            self.workloads.pods.get(change.key()).filter(|pod| *change == Change::delete(&pod.metadata))
        };
        self.keep_logs(changes.iter().filter_map(deleted).collect()).await;
    }

    /// For pods that are about to be deleted. Their logs wait in memory, so that no quota waits for the store.
    pub(crate) async fn keep_logs(&self, pods: Vec<Arc<Pod>>) {
        if pods.is_empty() {
            return;
        }
        let reads = stream::iter(pods).for_each_concurrent(2 * AT_ONCE, |pod| async move {
            let key = Key::new(&pod.metadata.namespace, pod.metadata.label(WORKFLOW).unwrap_or_default());
            let Some(workflow) = self.objects.get(&key) else { return };
            let Some(log) = Log::of(&pod.metadata, &workflow.metadata) else { return };
            let text = self.read_log(&pod, MAX_BYTES).await.unwrap_or_default();
            if !text.is_empty() && !self.unsaved.hold_log(key, Files::of(&workflow.metadata).log(&log), text) {
                tracing::warn!(pod = log.pod, "a log is lost, since too many wait for the store");
            }
        });
        if timeout(BEFORE_DELETION, reads).await.is_err() {
            tracing::warn!("pods are deleted whose logs did not come in time");
        }
    }

    pub(super) async fn save_held_logs(&self, workflow: &Key) -> Result<(), StorageError> {
        for (path, log) in self.unsaved.logs_of(workflow) {
            match self.storage.write(workflow.namespace(), &path, log.to_vec()).await {
                Ok(()) | Err(StorageError::Refused(_)) => self.unsaved.drop_log(workflow.clone(), path),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_log_keeps_its_end_and_says_when_that_is_not_all() {
        let cut = |rest: &str| format!("[earlier lines were not kept]\n{rest}");
        let most = "x\n".repeat(MAX_LINES);
        let cases = [
            (String::new(), 4, String::new()),
            ("a\nbc".into(), 4, "a\nbc".into()),
            ("a\nbcd".into(), 4, cut("\nbcd")),
            ("y".repeat(99_999) + "end", 4, cut("yend")),
            (most.clone(), MAX_BYTES, most.clone()),
            (format!("first\n{most}"), MAX_BYTES, cut(&most)),
        ];
        for (log, limit, want) in cases {
            assert_eq!(String::from_utf8(tail(log.as_bytes(), limit).await.unwrap()).unwrap(), want);
        }
    }
}
