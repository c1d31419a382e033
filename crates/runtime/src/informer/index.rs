//! Ways to find objects without a scan.

use std::{any::Any, sync::Arc};

use berth_api::Key;

use super::{Store, Watched};

/// One index of a store, which leads from a value to the objects that have it.
pub struct Indexer<K: Watched> {
    store: Store<K>,
    position: usize,
}

impl<K: Watched> Clone for Indexer<K> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), ..*self }
    }
}

impl<K: Watched> Indexer<K> {
    pub fn get(&self, value: impl AsRef<str>) -> Vec<Arc<K>> {
        self.store.indexed(self.position, value.as_ref())
    }

    /// Unlike [`Self::get`], it unpacks nothing.
    pub fn keys(&self, value: impl AsRef<str>) -> Vec<Key> {
        self.store.indexed_keys(self.position, value.as_ref())
    }
}

impl<K: Watched> Store<K> {
    /// Indexes each object by its `values`. Calls with the same name and the same function share one index.
    pub fn index<I: IntoIterator<Item = Key>>(
        &self,
        name: &'static str,
        values: impl Fn(&K) -> I + Send + Sync + 'static,
    ) -> Indexer<K> {
        let position =
            self.add_index((name, values.type_id()), Box::new(move |object| values(object).into_iter().collect()));
        Indexer { store: self.clone(), position }
    }

    pub fn index_by_namespace(&self) -> Indexer<K> {
        self.index("namespace", |object| [Key::cluster(&object.meta().namespace)])
    }

    /// By the UID of the controlling owner.
    pub fn index_by_controller_uid(&self) -> Indexer<K> {
        self.index("controller-uid", |object| object.meta().controller().map(|owner| Key::cluster(&owner.uid)))
    }
}
