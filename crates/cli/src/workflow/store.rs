//! The store, for the commands that can reach it, and the executions that are only there.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow};
use berth_api::FlyteWorkflow;
use berth_flyte::proto::LiteralMap;
use berth_store::{
    Path, Storage,
    history::{Files, History, MAX_BLOB_BYTES},
};
use prost::Message;

use super::executions::Executions;

pub(super) const GIVE_STORE: &str = "give --store or BERTH_STORE the manager's workflow.storage.url";

pub(super) fn open(url: &str) -> anyhow::Result<Storage> {
    Storage::open(url, &BTreeMap::new()).map_err(|cause| anyhow!("--store: {cause}"))
}

impl Executions {
    pub(super) fn history(&self) -> Option<History<'_>> {
        self.store.as_ref().map(|storage| History { storage, namespace: &self.namespace })
    }

    /// The execution of this name in the cluster, or else the last one in the history.
    pub(super) async fn find(&self, name: &str) -> anyhow::Result<FlyteWorkflow> {
        if let Some(object) = self.get_opt(name).await? {
            return Ok(object);
        }
        let Some(history) = self.history() else {
            return Err(anyhow!("{}\nTo look among deleted executions too, {GIVE_STORE}", self.missing(name).await));
        };
        let unreadable = || format!("{name} is not in the cluster, and its history cannot be read");
        match history.find(name).await.with_context(unreadable)? {
            Some(entry) => history.read(&entry).await.with_context(unreadable),
            None => Err(self.missing(name).await),
        }
    }

    /// The history's copy of the inputs or outputs, or else the original at `uri`.
    pub(super) async fn literals(
        &self,
        object: &FlyteWorkflow,
        name: &str,
        uri: &str,
    ) -> anyhow::Result<Option<LiteralMap>> {
        let Some(storage) = &self.store else { return Ok(None) };
        let original = storage.root(&self.namespace).path(uri).ok();
        for path in std::iter::once(Files::of(&object.metadata).0.join(name)).chain(original) {
            if let Some(found) = self.message(storage, &path).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    async fn message<T: Message + Default>(&self, storage: &Storage, path: &Path) -> anyhow::Result<Option<T>> {
        let at = || storage.uri(&self.namespace, path);
        let bytes = storage.read(&self.namespace, path, MAX_BLOB_BYTES).await.with_context(at)?;
        bytes.map(|bytes| T::decode(&*bytes).with_context(at)).transpose()
    }
}
