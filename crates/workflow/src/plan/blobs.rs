//! The store as a round sees it: what has been read for it, and what it has written itself.

use std::{fmt::Display, sync::Arc};

use berth_flyte::{
    compile::CompileError,
    graph::Definition,
    proto::{Literal, LiteralMap},
};
use berth_store::{Path, StorageError};
use prost::Message;

use super::{observed::Blob, output::Lookup, planner::Planner, step::Stop};

impl Planner<'_> {
    /// Asks for all of the paths at once, so that they take one round and not one each.
    pub(super) fn prefetch<'p>(&mut self, paths: impl IntoIterator<Item = &'p Path>) -> Result<(), Stop> {
        let unread =
            paths.into_iter().filter(|path| self.blob(path).is_err_and(|stop| stop == Stop::NeedsData)).count();
        if unread == 0 { Ok(()) } else { Err(Stop::NeedsData) }
    }

    pub(super) fn blob(&mut self, path: &Path) -> Result<Option<Arc<Blob>>, Stop> {
        let planned = [&self.plan.blobs, &self.plan.cache_entries, &self.plan.records];
        if let Some(written) = planned.iter().find_map(|blobs| blobs.get(path)) {
            return Ok(Some(written.clone()));
        }
        match self.observed.fetched.blobs.get(path) {
            Some(Ok(blob)) => Ok(blob.clone()),
            Some(Err(StorageError::TooLarge)) => Err(self.too_large(&self.observed.root.uri(path))),
            Some(Err(error)) => Err(Stop::user("StorageRefused", error)),
            None => {
                self.plan.lookups.insert(Lookup::Blob(path.clone()));
                Err(Stop::NeedsData)
            }
        }
    }

    pub(super) fn too_large(&self, what: &str) -> Stop {
        let message = format!("{what} is larger than the limit of {} bytes", self.observed.config.max_output_bytes());
        Stop::user("OutputSizeExceeded", message)
    }

    fn damaged(&self, path: &Path, cause: impl Display) -> Stop {
        Stop::user("DamagedData", format!("{}: {cause}", self.observed.root.uri(path)))
    }

    pub(super) fn message<T: Message + Default>(&mut self, path: &Path) -> Result<Option<T>, Stop> {
        self.blob(path)?.map(|blob| T::decode(&*blob.bytes).map_err(|cause| self.damaged(path, cause))).transpose()
    }

    /// A node without outputs leaves no file, so one that is missing reads as empty.
    pub(super) fn literals(&mut self, path: &Path) -> Result<Arc<LiteralMap>, Stop> {
        let Some(blob) = self.blob(path)? else { return Ok(Arc::default()) };
        let decode = || LiteralMap::decode(&*blob.bytes).map(Arc::new);
        blob.literals.get_or_init(decode).clone().map_err(|cause| self.damaged(path, cause))
    }

    pub(super) fn locate(&self, uri: &str) -> Result<Path, Stop> {
        self.observed.root.path(uri).map_err(|cause| Stop::user("StorageRefused", cause))
    }

    /// What a tenant's URI holds.
    pub(super) fn fetch<T: Message + Default>(&mut self, uri: &str) -> Result<T, Stop> {
        let path = self.locate(uri)?;
        self.message(&path)?.ok_or_else(|| self.damaged(&path, "it does not exist"))
    }

    /// The inputs, with those that were offloaded read in.
    pub(super) fn inline(&mut self, inputs: Arc<LiteralMap>) -> Result<Arc<LiteralMap>, Stop> {
        if inputs.literals.values().all(|literal| literal.offloaded().is_none()) {
            return Ok(inputs);
        }
        let (mut inputs, mut room) = (Arc::unwrap_or_clone(inputs), self.observed.config.max_output_bytes());
        for literal in inputs.literals.values_mut() {
            if let Some(uri) = literal.offloaded() {
                *literal = self.fetch::<Literal>(uri)?;
                room = room
                    .checked_sub(literal.encoded_len())
                    .ok_or_else(|| self.too_large("the sum of the offloaded inputs"))?;
            }
        }
        Ok(inputs.into())
    }

    pub(super) fn put(&mut self, path: Path, message: &impl Message) -> Result<(), Stop> {
        if message.encoded_len() > self.observed.config.max_output_bytes() {
            return Err(self.too_large(&self.observed.root.uri(&path)));
        }
        self.has_room()?;
        self.written += message.encoded_len();
        self.plan.blobs.insert(path, Arc::new(message.encode_to_vec().into()));
        Ok(())
    }

    /// The definition that a blob compiles to. It is kept for as long as it is in use.
    pub(super) fn compiled<T: Message + Default>(
        &mut self,
        path: &Path,
        code: &str,
        compile: impl FnOnce(T) -> Result<Definition, CompileError>,
    ) -> Result<Arc<Definition>, Stop> {
        let fetched = self.observed.fetched.definitions.get(path).or(self.plan.in_use.definitions.get(path));
        let definition = if let Some(definition) = fetched {
            definition.clone()
        } else {
            let source = self.message(path)?.ok_or_else(|| self.damaged(path, "it does not exist"))?;
            let definition = match compile(source) {
                Err(CompileError::NotLookedUp(wanted)) => {
                    self.plan.lookups.insert(Lookup::Package(wanted));
                    return Err(Stop::NeedsData);
                }
                compiled => compiled.map_err(|cause| Stop::user(code, cause))?,
            };
            self.check_runnable(&definition)?;
            Arc::new(definition)
        };
        self.plan.in_use.definitions.insert(path.clone(), definition.clone());
        Ok(definition)
    }
}
