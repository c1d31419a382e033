use std::{any::Any, collections::HashSet};

use berth_api::Key;

/// A store of any kind, as its watch sees it.
pub(super) trait Sink: Any + Send + Sync {
    /// Takes in an object that the watch reports as new or changed.
    fn ingest_change(&self, json: &str);

    fn ingest_deletion(&self, json: &str);

    fn ingest_listed(&self, json: &str) -> Option<Key>;

    /// Starts on a list taken at `version`. Objects are replaced one by one, so there is never a second copy of all.
    fn begin_list(&self, version: u64);

    /// Reports the deletions that the watch missed. An object newer than the list was written by us since.
    fn end_list(&self, listed: &HashSet<Key>, version: u64);

    /// The version up to which the watch has told us everything.
    fn position(&self) -> u64;

    fn advance(&self, position: u64);

    fn len(&self) -> usize;
}
