//! A round's writes to the store, and the reads that it has asked for.

use std::sync::Arc;

use berth_api::{Key, Object, kinds, syntax, workflow::WorkflowPackage};
use berth_flyte::{compile::Reference, registry};
use berth_runtime::ApiError;
use berth_store::{Durability, Path, StorageError};
use futures::{StreamExt, stream};
use serde_json::Value;

use crate::{
    controller::Workflows,
    error::ReconcileError,
    plan::{Blob, Fetched, Lookup, Plan},
};

const AT_ONCE: usize = 16;
/// Reading stops for the round once it has brought in this many blobs or bytes.
const READS: (usize, usize) = (1024, 32 << 20);

type ReadResult = Result<Option<Arc<Blob>>, StorageError>;

impl Workflows {
    pub(crate) async fn store(
        &self,
        namespace: &str,
        plan: &mut Plan,
        fetched: &mut Fetched,
    ) -> Result<(), ReconcileError> {
        let kinds = [
            (&mut plan.blobs, Durability::Flushed, true),
            (&mut plan.cache_entries, Durability::Flushed, false),
            (&mut plan.records, Durability::Unflushed, false),
        ];
        for (blobs, durability, is_required) in kinds {
            let writes = stream::iter(std::mem::take(blobs)).map(|(path, blob)| async move {
                (self.storage.write_as(namespace, &path, blob.bytes.clone(), durability).await, path, blob)
            });
            let mut writes = writes.buffer_unordered(AT_ONCE);
            while let Some((written, path, blob)) = writes.next().await {
                match written {
                    Ok(()) => drop(fetched.blobs.insert(path, Ok(Some(blob)))),
                    Err(error) if is_required => return Err(error.into()),
                    Err(error) => tracing::warn!(%error, "cannot keep a task's outputs for reuse"),
                }
            }
        }
        Ok(())
    }

    pub(crate) async fn look_up(&self, key: &Key, plan: &Plan, fetched: &mut Fetched) -> Result<(), ReconcileError> {
        let (namespace, mut paths) = (key.namespace(), Vec::new());
        for lookup in &plan.lookups {
            match lookup {
                Lookup::Blob(path) => paths.push(path.clone()),
                Lookup::Answer(_) => {}
                Lookup::Folder(folder) => {
                    drop(fetched.folders.insert(folder.clone(), self.files_in(namespace, folder).await?))
                }
                Lookup::Plugin(r#type) => {
                    drop(fetched.plugins.insert(r#type.clone(), self.operators.find(r#type).await?))
                }
                Lookup::Package(wanted) => {
                    fetched.packages.insert(wanted.clone(), self.registered(namespace, wanted).await?);
                }
                Lookup::Reservation(cache_key, node) => {
                    let is_held = self.reservations.reserve(key, cache_key, node);
                    fetched.reservations.insert((cache_key.clone(), node.clone()), is_held);
                }
                Lookup::PodTemplate(name) => {
                    let found: Option<Value> = match syntax::dns_subdomain(name) {
                        Ok(()) => self.context.api.get(&kinds::POD_TEMPLATE, &Key::new(namespace, name)).await?,
                        Err(_) => None,
                    };
                    fetched.pod_templates.insert(name.clone(), found.map(|object| object["template"].clone()));
                }
            }
        }
        paths.truncate(READS.0);
        let (absent, found): (Vec<_>, Vec<_>) =
            self.read_blobs(namespace, paths).await?.into_iter().partition(|(_, read)| matches!(read, Ok(None)));
        fetched.blobs.extend(found);
        if !absent.is_empty() {
            // A store that is down may answer 404 to everything, and a task with no error.pb has succeeded. So a blob
            // is absent only if it still is between two times that the store shows one that must be there.
            self.confirm_store(namespace, plan.probe_blob.as_ref()).await?;
            let again = self.read_blobs(namespace, absent.into_iter().map(|(path, _)| path).collect()).await?;
            self.confirm_store(namespace, plan.probe_blob.as_ref()).await?;
            fetched.blobs.extend(again);
        }
        Ok(())
    }

    /// Oldest first.
    async fn files_in(&self, namespace: &str, folder: &Path) -> Result<Vec<Path>, StorageError> {
        let mut files = self.storage.list(namespace, folder).await?;
        files.sort_by_key(|file| file.modified);
        Ok(files.iter().filter(|file| !file.name.contains('/')).map(|file| folder.join(&file.name)).collect())
    }

    /// Each can be large, so only the newest is kept.
    async fn registered(&self, namespace: &str, wanted: &Reference) -> Result<Option<WorkflowPackage>, ApiError> {
        let selector = registry::selector(&wanted.name, wanted.version.as_deref()).replace('=', "%3D");
        let url = format!("{}?labelSelector={selector}", kinds::WORKFLOW_PACKAGE.collection_path(namespace));
        let mut holders = Vec::new();
        self.context.api.list_in_pages(&url, |holder: Object| holders.push(holder.metadata)).await?;
        let Some(newest) = registry::newest(holders) else { return Ok(None) };
        self.context.api.get(&kinds::WORKFLOW_PACKAGE, &newest.key()).await
    }

    async fn confirm_store(&self, namespace: &str, probe_blob: Option<&Path>) -> Result<(), StorageError> {
        let probe = Path::top(".probe");
        if probe_blob.is_none() {
            self.storage.write(namespace, &probe, b"berth".into()).await?;
        }
        self.storage.confirm(namespace, probe_blob.unwrap_or(&probe)).await
    }

    /// Leaves out the rest once it has read enough for a round.
    async fn read_blobs(&self, namespace: &str, paths: Vec<Path>) -> Result<Vec<(Path, ReadResult)>, StorageError> {
        let limit = self.config.max_output_bytes();
        let reads =
            stream::iter(paths).map(|path| async move { (self.storage.read(namespace, &path, limit).await, path) });
        let (mut reads, mut bytes, mut blobs) = (reads.buffer_unordered(AT_ONCE), 0, Vec::new());
        while bytes < READS.1
            && let Some((read, path)) = reads.next().await
        {
            if let Err(error @ (StorageError::Unavailable(_) | StorageError::Denied { .. })) = read {
                return Err(error);
            }
            bytes += read.iter().flatten().map(Vec::len).sum::<usize>();
            blobs.push((path, read.map(|found| found.map(|bytes| Arc::new(bytes.into())))));
        }
        Ok(blobs)
    }
}
