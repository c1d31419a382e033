//! The retention of the cache and of data: first all that is in use is marked, and then the rest goes if it is old.
//!
//! A failure to read anything that could hold a reference ends the pass before it has removed any data.

use std::collections::{BTreeSet, HashSet};

use berth_api::{FlyteWorkflow, RawJson, kinds};
use berth_flyte::{WorkflowExt, names::UPLOADS};
use berth_store::{
    Path, StorageError,
    history::{Entry, Files, History, OUTPUTS, RecordError},
};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::task::block_in_place;

use super::{
    references::{CODE, RAW, RUNS, References, execution_of},
    retention::RetentionError,
};
use crate::{config::Cutoffs, controller::Workflows, metadata::has_completed, plan::data_dir};

const AT_ONCE: usize = 8;

/// One pass over one namespace.
struct Marks<'a> {
    history: History<'a>,
    references: References,
    /// The UIDs of the executions that have been marked.
    seen: HashSet<String>,
}

impl Marks<'_> {
    fn execution(&mut self, object: &FlyteWorkflow) {
        let meta = &object.metadata;
        if meta.namespace != self.history.namespace || !self.seen.insert(meta.uid.clone()) {
            return;
        }
        self.references.search(object.body().as_bytes());
        self.references.keep_raw_data_of(Entry::id_of(meta));
        self.references.keep(data_dir(&object.execution_id(), &meta.name).as_str());
        if !has_completed(meta) {
            let earlier = object.settings().unwrap_or_default().execution_config.recovery_execution;
            self.references.keep(data_dir(&earlier, &earlier.name).as_str());
        }
    }

    async fn blobs(&mut self, paths: Vec<Path>) -> Result<(), StorageError> {
        let history = self.history;
        let reads = stream::iter(paths).map(|path| async move { history.read_listed(&path).await });
        let mut reads = reads.buffer_unordered(AT_ONCE);
        while let Some(read) = reads.next().await {
            match read {
                Ok(bytes) => block_in_place(|| self.references.search(&bytes)),
                // No workflow could read it either.
                Err(StorageError::TooLarge | StorageError::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The inputs, outputs, graphs and offloaded values in a folder.
    async fn folder(&mut self, folder: &Path) -> Result<(), StorageError> {
        let blobs = self.history.storage.list(self.history.namespace, folder).await?;
        let messages = blobs.iter().filter(|blob| blob.size > 0 && blob.name.rsplit('.').next() == Some("pb"));
        let paths = messages.filter_map(|blob| Path::parse(&format!("{}/{}", folder.as_str(), blob.name)).ok());
        let paths = paths.collect();
        self.blobs(paths).await
    }

    /// Follows the references of the executions' folders that have been marked.
    async fn settle(&mut self) -> Result<(), StorageError> {
        while let Some(folder) = self.references.next_unsearched() {
            if let Ok(folder) = Path::parse(&folder) {
                self.folder(&folder).await?;
            }
        }
        Ok(())
    }

    async fn record(&mut self, entry: &Entry) -> Result<(), RecordError> {
        match self.history.read(entry).await {
            Ok(object) => self.execution(&object),
            // Nothing can be done with that execution any more.
            Err(RecordError::Damaged(_)) => {}
            Err(error) => return Err(error),
        }
        // Its own folder may be that of a later execution by now.
        let (History { storage, namespace }, outputs) = (self.history, Files::of_entry(entry).0.join(OUTPUTS));
        let outputs = storage.read(namespace, &outputs, berth_store::history::MAX_BLOB_BYTES).await?;
        self.references.search(&outputs.unwrap_or_default());
        Ok(())
    }
}

impl Workflows {
    pub(super) async fn expire_data(
        &self,
        history: History<'_>,
        entries: &[Entry],
        cutoffs: Cutoffs,
    ) -> Result<(), RetentionError> {
        if cutoffs.data > Timestamp::MIN {
            let mut marks = self.mark(history, entries, cutoffs.data).await?;
            self.remove_unused(&mut marks, cutoffs.data).await?;
        }
        // Last, since a run may take an entry up to the moment that it goes. Its data goes in the next pass.
        if cutoffs.cache > Timestamp::MIN {
            for entry in self.storage.list(history.namespace, &cache()).await? {
                if entry.modified < cutoffs.cache {
                    self.storage.remove(history.namespace, &cache().join(entry.name)).await?;
                    self.metrics.expired.inc(&[("what", "cache")]);
                }
            }
        }
        Ok(())
    }

    /// Those that Berth has made. Whatever else a task has put in the namespace's part stays.
    async fn data_folders(&self, namespace: &str) -> Result<BTreeSet<String>, StorageError> {
        let mut parents = vec![Path::top(CODE), Path::top(RUNS), Path::top(UPLOADS)];
        let fixed = parents.len();
        for shard in self.storage.folders(namespace, &Path::top(RAW)).await? {
            parents.extend((shard.len() == 2).then(|| Path::top(RAW).join(shard)));
        }
        let mut folders = BTreeSet::new();
        for (index, parent) in parents.into_iter().enumerate() {
            let names = self.storage.folders(namespace, &parent).await?.into_iter();
            let own = names.filter(|name| index < fixed || execution_of(name).is_some());
            folders.extend(own.map(|name| format!("{}/{name}", parent.as_str())));
        }
        Ok(folders)
    }

    /// The order matters: a run that took a cache entry which has been replaced since is found after the cache.
    async fn mark<'a>(
        &self,
        history: History<'a>,
        entries: &[Entry],
        cutoff: Timestamp,
    ) -> Result<Marks<'a>, RetentionError> {
        let (namespace, api) = (history.namespace, &self.context.api);
        let references = References::new(namespace, self.data_folders(namespace).await?);
        let mut marks = Marks { history, references, seen: HashSet::new() };

        let cached = self.storage.list(namespace, &cache()).await?;
        let cached = cached.into_iter().map(|entry| cache().join(entry.name)).collect();
        marks.blobs(cached).await?;
        for kind in [kinds::WORKFLOW_PACKAGE, kinds::WORKFLOW_SCHEDULE] {
            let search = |object: RawJson| marks.references.search(object.get().as_bytes());
            api.list_in_pages(&format!("{}?", kind.collection_path(namespace)), search).await?;
        }
        let url = format!("{}?", kinds::FLYTE_WORKFLOW.collection_path(namespace));
        api.list_in_pages(&url, |object: FlyteWorkflow| marks.execution(&object)).await?;
        for entry in entries {
            if entry.ended() >= cutoff {
                marks.record(entry).await?;
            }
        }
        marks.settle().await?;
        Ok(marks)
    }

    /// Executions' folders sort before raw data, so a retry never finds outputs whose files have gone.
    async fn remove_unused(&self, marks: &mut Marks<'_>, cutoff: Timestamp) -> Result<(), StorageError> {
        let namespace = marks.history.namespace;
        for folder in marks.references.unused().clone() {
            // One that has started since may be the retry of an old one.
            for object in self.objects.all() {
                marks.execution(&object);
            }
            marks.settle().await?;
            let Some(path) = Path::parse(&folder).ok().filter(|_| marks.references.unused().contains(&folder)) else {
                continue;
            };
            match self.remove_if_older(namespace, &path, cutoff).await {
                Ok(true) => self.metrics.expired.inc(&[("what", "data")]),
                Ok(false) => {}
                // Such as a folder that a task has closed to the manager, which must not keep all others.
                Err(error) => self.note_retention_error(namespace, &error.into()),
            }
        }
        Ok(())
    }
}

fn cache() -> Path {
    Path::top("cache/v1")
}
