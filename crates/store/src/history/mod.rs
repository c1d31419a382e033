//! The executions of one namespace that have ended. The manager writes them, and the commands read them.
//!
//! ```text
//! history/v1/records/SHARD/ENTRY                  the object as it ended
//! history/v1/files/NAME_ID/inputs.pb              if they are not in the object
//! history/v1/files/NAME_ID/outputs.pb
//! history/v1/files/NAME_ID/logs/NODE/CREATED_POD
//! ```

mod entry;

use berth_api::{DecodeError, FlyteWorkflow, Meta, RawJson, pod::Pod};
use berth_flyte::names::{NODE_ANNOTATION, PRIMARY_CONTAINER, shard_key};
use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::json;

pub use self::entry::Entry;
use self::entry::shortened;
use crate::{
    error::{Outage, StorageError},
    path::Path,
    storage::Storage,
};

/// A bucket hands out one listing 1,000 names at a time, and answers many listings at once.
const SHARDS: u32 = 32;
/// The most that `maxOutputSize` can be, and more than an object or a log can.
pub const MAX_BLOB_BYTES: usize = 64 << 20;
/// Of a node's path within that of a log. S3 takes keys of 1,024 bytes.
const MAX_NODE_BYTES: usize = 512;

pub const INPUTS: &str = "inputs.pb";
pub const OUTPUTS: &str = "outputs.pb";

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("the record is damaged: {0}")]
    Damaged(#[from] DecodeError),
    #[error("the record has version {0}, which is not known")]
    Version(u32),
}

#[derive(Deserialize)]
struct Record {
    version: u32,
    object: RawJson,
}

fn cut(node: &str) -> &str {
    node[..node.floor_char_boundary(MAX_NODE_BYTES)].trim_end_matches('/')
}

/// The log of one pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Log {
    /// In seconds since 1970.
    pub created: i64,
    pub node: String,
    pub pod: String,
}

impl Log {
    /// Nothing if the pod is left from an earlier execution of this name.
    pub fn of(pod: &Meta, execution: &Meta) -> Option<Self> {
        let maker = pod.controller().filter(|owner| owner.kind == berth_api::kinds::FLYTE_WORKFLOW.name);
        // A distributed task's pods belong to its operator's object.
        let is_own = maker.map_or(pod.created() >= execution.created(), |owner| owner.uid == execution.uid);
        let node = cut(pod.annotation(NODE_ANNOTATION).unwrap_or_default()).to_owned();
        is_own.then(|| Self { created: pod.created().as_second(), node, pod: pod.name.clone() })
    }

    /// Whether it is of this node, or of one within that. Past the length at which paths are cut, it may be of any.
    pub fn is_within(&self, node: &str) -> bool {
        format!("{}/", self.node).starts_with(&format!("{}/", cut(node)))
    }

    /// The container whose log it is. An operator may have renamed the primary one.
    pub fn container(pod: &Pod) -> Option<&str> {
        let primary = pod.metadata.annotation(PRIMARY_CONTAINER);
        let mut names = pod.status.container_statuses.iter().map(|container| container.name.as_str());
        names.clone().find(|name| Some(*name) == primary).or(names.next()).or(primary)
    }

    fn parse(name: &str) -> Option<Self> {
        let (node, file) = name.rsplit_once('/')?;
        let (created, pod) = file.split_once('_')?;
        Some(Self { created: created.parse().ok()?, node: node.to_owned(), pod: pod.to_owned() })
    }
}

/// The folder of one execution's inputs, outputs and logs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Files(pub Path);

impl Files {
    pub fn top() -> Path {
        Path::top("history/v1/files")
    }

    pub fn of(execution: &Meta) -> Self {
        Self::named(shortened(&execution.name), Entry::id_of(execution))
    }

    pub fn of_entry(entry: &Entry) -> Self {
        Self::named(&entry.name, &entry.id)
    }

    fn named(name: &str, id: &str) -> Self {
        Self(Self::top().join(format_args!("{name}_{id}")))
    }

    pub fn log(&self, log: &Log) -> Path {
        let folder = cut(&log.node).split('/').fold(self.0.join("logs"), |folder, id| folder.join(id));
        folder.join(format_args!("{}_{}", log.created, log.pod))
    }
}

#[derive(Clone, Copy)]
pub struct History<'a> {
    pub storage: &'a Storage,
    pub namespace: &'a str,
}

fn shard_folder(shard: u32) -> Path {
    Path::top("history/v1/records").join(shard % SHARDS)
}

fn record_path(entry: &Entry) -> Path {
    shard_folder(shard_key(&entry.name)).join(entry.blob_name())
}

impl History<'_> {
    /// In no order.
    pub async fn entries(&self) -> Result<Vec<Entry>, StorageError> {
        Ok(try_join_all((0..SHARDS).map(|shard| self.shard(shard))).await?.concat())
    }

    /// The last execution of this name.
    pub async fn find(&self, name: &str) -> Result<Option<Entry>, StorageError> {
        let name = shortened(name);
        let entries = self.shard(shard_key(name)).await?.into_iter();
        Ok(entries.filter(|entry| entry.name == name).max_by_key(|entry| (entry.created, entry.stopped)))
    }

    async fn shard(&self, shard: u32) -> Result<Vec<Entry>, StorageError> {
        let blobs = self.storage.list(self.namespace, &shard_folder(shard)).await?;
        Ok(blobs.iter().filter_map(|blob| Entry::parse(&blob.name)).collect())
    }

    pub async fn read(&self, entry: &Entry) -> Result<FlyteWorkflow, RecordError> {
        let bytes = self.read_listed(&record_path(entry)).await?;
        match berth_api::decode(&String::from_utf8_lossy(&bytes))? {
            Record { version: 1, object } => Ok(object.read()?),
            Record { version, .. } => Err(RecordError::Version(version)),
        }
    }

    /// A blob that a listing has shown, so that its absence is the store's fault.
    pub async fn read_listed(&self, path: &Path) -> Result<Vec<u8>, StorageError> {
        let found = self.storage.read(self.namespace, path, MAX_BLOB_BYTES).await?;
        found.ok_or_else(|| Outage::LostBlob(self.storage.uri(self.namespace, path)).into())
    }

    pub async fn write(&self, entry: &Entry, object: &FlyteWorkflow) -> Result<(), StorageError> {
        let mut parts = object.rest.clone();
        parts.insert("metadata".into(), (&json!(object.metadata)).into());
        parts.insert("status".into(), object.status.clone());
        let record = format!(r#"{{"version":1,"object":{}}}"#, serde_json::to_string(&parts).unwrap_or_default());
        self.storage.write(self.namespace, &record_path(entry), record.into()).await
    }

    pub async fn logs(&self, files: &Files) -> Result<Vec<Log>, StorageError> {
        let blobs = self.storage.list(self.namespace, &files.0.join("logs")).await?;
        Ok(blobs.iter().filter_map(|blob| Log::parse(&blob.name)).collect())
    }

    /// The record goes last, so that what is interrupted is found again.
    pub async fn remove(&self, entry: &Entry) -> Result<(), StorageError> {
        self.storage.remove_folder(self.namespace, &Files::of_entry(entry).0).await?;
        self.storage.remove(self.namespace, &record_path(entry)).await
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, fs};

    use berth_flyte::{WorkflowExt, status::Phase};

    use super::*;

    #[tokio::test]
    async fn a_history_of_version_1_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let stored: BTreeMap<String, String> =
            serde_json::from_str(include_str!("../../fixtures/history-v1.json")).unwrap();
        for (path, contents) in stored {
            let path = folder.path().join("team").join(path);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, contents)).unwrap();
        }
        let storage = Storage::open(&format!("file://{}", folder.path().display()), &BTreeMap::new()).unwrap();
        let history = History { storage: &storage, namespace: "team" };

        let entry = history.find("name").await.unwrap().unwrap();
        assert_eq!((entry.phase, &*entry.workflow), (Phase::Success, "training-wf"));
        let object = history.read(&entry).await.unwrap();
        let status = object.status().unwrap();
        assert_eq!(Entry::new(&object.metadata, status.phase, status.stopped_at), entry);
        let files = Files::of(&object.metadata);
        let logs = history.logs(&files).await.unwrap();
        assert_eq!(logs, [Log { created: 1_767_225_601, node: "n0/n1".into(), pod: "name-n0-0-n1-0".into() }]);
        assert_eq!(history.read_listed(&files.log(&logs[0])).await.unwrap(), b"epoch 1\n");

        history.remove(&entry).await.unwrap();
        assert!(history.logs(&files).await.unwrap().is_empty());
        let earlier = history.find("name").await.unwrap().unwrap();
        assert!(matches!(history.read(&earlier).await, Err(RecordError::Version(2))));
        history.write(&entry, &object).await.unwrap();
        assert_eq!(history.read(&entry).await.unwrap().status().unwrap(), status);
        assert_eq!(history.entries().await.unwrap().len(), 2);
    }
}
