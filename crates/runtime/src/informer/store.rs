//! One kind's cache. The watch feeds it, and so do the answers to our own writes: a reconcile always sees what the
//! reconcile before it wrote, however far the watch lags.

use std::{
    any::TypeId,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use berth_api::{Key, Kind, Object};
use parking_lot::RwLock;
use serde::Serialize;

use super::{Watched, entry::Entry};
use crate::metrics::Counters;

/// Called with the old and the new object. Each change is told once, but calls can overlap, so take one as a wake-up
/// and read the store, or keep only sums.
type Handler<K> = Arc<dyn Fn(Option<&K>, Option<&K>) + Send + Sync>;

type Rule<K, T> = Box<dyn Fn(&K) -> T + Send + Sync>;

pub struct Store<K: Watched>(Arc<Shared<K>>);

struct Shared<K: Watched> {
    kind: Kind,
    contents: RwLock<Contents<K>>,
    handlers: RwLock<Vec<Handler<K>>>,
    /// Shared from a change until it is announced, so that a new handler does not also meet it as already there.
    announcing: RwLock<()>,
    details: RwLock<Vec<Rule<K, K::Detail>>>,
    /// Without it, they are not logged either.
    undecodable: Option<Counters>,
}

struct Contents<K> {
    objects: HashMap<Key, Entry<K>>,
    indexes: Vec<Index<K>>,
    /// An object is packed if all of these agree, and there is one.
    packers: Vec<Packer<K>>,
    /// The version up to which the watch has told us everything.
    position: u64,
}

/// A name, and the type of the function, so that two controllers cannot pick the same by chance.
type IndexId = (&'static str, TypeId);

struct Index<K> {
    id: IndexId,
    values: Rule<K, Vec<Key>>,
    keys: HashMap<Box<str>, HashSet<Key>>,
}

struct Packer<K> {
    is_read_often: fn(&K) -> bool,
    encode: fn(&K) -> serde_json::Result<String>,
}

/// Where a version of an object came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Listed,
    Changed,
    Deleted,
    Written,
}

impl<K: Watched> Clone for Store<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Watched> Store<K> {
    pub(super) fn new(kind: Kind, undecodable: Option<Counters>) -> Self {
        let contents = Contents { objects: HashMap::new(), indexes: Vec::new(), packers: Vec::new(), position: 0 };
        Self(Arc::new(Shared {
            kind,
            contents: RwLock::new(contents),
            handlers: RwLock::default(),
            announcing: RwLock::default(),
            details: RwLock::default(),
            undecodable,
        }))
    }

    pub fn kind(&self) -> &Kind {
        &self.0.kind
    }

    /// Says how much of each object the caller reads. The cache keeps the most that any caller asks for. It counts
    /// only for objects that are yet to arrive: see [`crate::Informers::start_together`].
    pub fn keep(&self, detail: impl Fn(&K) -> K::Detail + Send + Sync + 'static) {
        self.0.details.write().push(Box::new(detail));
    }

    /// Keeps objects as JSON and decodes them for each reader, except those that some caller reads often.
    pub fn pack_unless(&self, is_read_often: fn(&K) -> bool)
    where
        K: Serialize,
    {
        self.0.contents.write().packers.push(Packer { is_read_often, encode: serde_json::to_string });
    }

    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        let entry = self.0.contents.read().objects.get(key).cloned();
        entry?.object()
    }

    /// A cluster-scoped object.
    pub fn named(&self, name: &str) -> Option<Arc<K>> {
        self.get(&Key::cluster(name))
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.each().collect()
    }

    /// Like [`Self::all`], but unpacks one object at a time.
    pub fn each(&self) -> impl Iterator<Item = Arc<K>> + use<K> {
        self.entries().into_iter().filter_map(Entry::object)
    }

    fn entries(&self) -> Vec<Entry<K>> {
        self.0.contents.read().objects.values().cloned().collect()
    }

    /// Returns the position of the index with this id, which is made if there is none.
    pub(super) fn add_index(&self, id: IndexId, values: Rule<K, Vec<Key>>) -> usize {
        let mut contents = self.0.contents.write();
        contents.indexes.iter().position(|index| index.id == id).unwrap_or_else(|| {
            let mut index = Index { id, values, keys: HashMap::new() };
            for (key, entry) in &contents.objects {
                if let Some(object) = entry.clone().object() {
                    index.insert(key, &object);
                }
            }
            contents.indexes.push(index);
            contents.indexes.len() - 1
        })
    }

    pub(super) fn indexed(&self, index: usize, value: &str) -> Vec<Arc<K>> {
        let contents = self.0.contents.read();
        let keys = contents.indexes[index].keys.get(value).into_iter().flatten();
        keys.filter_map(|key| contents.objects.get(key)?.clone().object()).collect()
    }

    pub(super) fn indexed_keys(&self, index: usize, value: &str) -> Vec<Key> {
        self.0.contents.read().indexes[index].keys.get(value).into_iter().flatten().cloned().collect()
    }

    pub(super) fn len(&self) -> usize {
        self.0.contents.read().objects.len()
    }

    /// Calls `handler` for every object that is here already, oldest first, and then on every change.
    pub fn on_change(&self, handler: impl Fn(Option<&K>, Option<&K>) + Send + Sync + 'static) {
        let (handler, _exclusive) = (Arc::new(handler), self.0.announcing.write());
        self.0.handlers.write().push(handler.clone());
        let mut present = self.entries();
        present.sort_unstable_by_key(|entry| (entry.created, entry.version));
        for object in present.into_iter().filter_map(Entry::object) {
            handler(None, Some(&object));
        }
    }

    /// Takes in one object's JSON, unless something newer is known. Returns its key and what it decoded to.
    pub(crate) fn ingest(&self, json: &str, origin: Origin) -> Option<(Key, Option<Arc<K>>)> {
        let _announcing = self.0.announcing.read_recursive();
        let (key, version, object) = self.decode(json, origin)?;
        let new = object.clone().filter(|_| origin != Origin::Deleted);

        let mut contents = self.0.contents.write();
        let known = contents.objects.get(&key).map_or(0, |known| known.version);
        let is_newer = match origin {
            // The watch may have reported the object's deletion since this write.
            Origin::Written => version > known.max(contents.position),
            Origin::Deleted => version >= known,
            Origin::Listed | Origin::Changed => version > known,
        };
        if matches!(origin, Origin::Changed | Origin::Deleted) {
            contents.position = version;
        }
        if is_newer {
            let old = contents.replace(&key, new.clone());
            drop(contents);
            self.announce(old.as_deref(), new.as_deref());
        }
        Some((key, object))
    }

    /// An object that cannot be decoded, or is not wanted, reads as absent, so that no old version of it lingers.
    fn decode(&self, json: &str, origin: Origin) -> Option<(Key, u64, Option<Arc<K>>)> {
        let cause = match berth_api::decode::<K>(json) {
            Ok(mut object) => {
                object.meta_mut().annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
                let (key, version) = (object.meta().key(), object.meta().version());
                let detail = self.0.details.read().iter().map(|detail| detail(&object)).max().unwrap_or_default();
                return Some((key, version, object.trim(detail).then(|| Arc::new(object))));
            }
            Err(cause) => cause,
        };
        let meta = berth_api::decode::<Object>(json).ok().map(|object| object.metadata);
        if let Some(undecodable) = self.0.undecodable.as_ref().filter(|_| origin != Origin::Deleted) {
            let object = meta.as_ref().map(|meta| meta.key().to_string());
            tracing::warn!(kind = %self.0.kind.name, object, %cause, "skipping an object that cannot be decoded");
            undecodable.inc(&[("kind", &self.0.kind.name)]);
        }
        meta.map(|meta| (meta.key(), meta.version(), None))
    }

    /// Starts on a list taken at `version`. Objects are replaced one by one, so there is never a second copy of all.
    pub(super) fn begin_list(&self, version: u64) {
        // Versions go backwards only when etcd was restored, and then none that we hold means anything.
        if version < self.position() {
            self.end_list(&HashSet::new(), u64::MAX);
            self.advance(0);
        }
    }

    /// Reports the deletions that the watch missed. An object newer than the list was written by us since.
    pub(super) fn end_list(&self, listed: &HashSet<Key>, version: u64) {
        let _announcing = self.0.announcing.read_recursive();
        let mut contents = self.0.contents.write();
        let is_gone = |(key, entry): &(&Key, &Entry<K>)| !listed.contains(*key) && entry.version <= version;
        let gone: Vec<_> = contents.objects.iter().filter(is_gone).map(|(key, _)| key.clone()).collect();
        let gone: Vec<_> = gone.iter().filter_map(|key| contents.replace(key, None)).collect();
        contents.position = version;
        drop(contents);
        for object in gone {
            self.announce(Some(&object), None);
        }
    }

    pub(super) fn position(&self) -> u64 {
        self.0.contents.read().position
    }

    pub(super) fn advance(&self, position: u64) {
        self.0.contents.write().position = position;
    }

    fn announce(&self, old: Option<&K>, new: Option<&K>) {
        if old.is_some() || new.is_some() {
            let handlers = self.0.handlers.read().clone();
            for handler in handlers {
                handler(old, new);
            }
        }
    }
}

impl<K: Watched> Contents<K> {
    fn replace(&mut self, key: &Key, new: Option<Arc<K>>) -> Option<Arc<K>> {
        // Reusing the stored key lets the map and the indexes share one string.
        let (key, old) = self.objects.remove_entry(key).map_or((key.clone(), None), |(key, old)| (key, old.object()));
        if let Some(old) = &old {
            self.indexes.iter_mut().for_each(|index| index.remove(&key, old));
        }
        if let Some(new) = new {
            self.indexes.iter_mut().for_each(|index| index.insert(&key, &new));
            let is_read_often = self.packers.iter().any(|packer| (packer.is_read_often)(&new));
            let packed = self.packers.first().filter(|_| !is_read_often).and_then(|packer| (packer.encode)(&new).ok());
            self.objects.insert(key, Entry::new(new, packed));
        }
        old
    }
}

impl<K> Index<K> {
    fn insert(&mut self, key: &Key, object: &K) {
        for value in (self.values)(object) {
            self.keys.entry(value.as_str().into()).or_default().insert(key.clone());
        }
    }

    fn remove(&mut self, key: &Key, object: &K) {
        for value in (self.values)(object) {
            if self.keys.get_mut(value.as_str()).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.keys.remove(value.as_str());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_api::{kinds, kueue::LocalQueue};
    use parking_lot::Mutex;
    use serde_json::json;

    use super::*;
    use crate::Metrics;

    struct Fixture {
        store: Store<LocalQueue>,
        metrics: Metrics,
        changes: Arc<Mutex<Vec<String>>>,
    }

    impl Fixture {
        fn new() -> Self {
            let metrics = Metrics::default();
            let store = Store::new(kinds::LOCAL_QUEUE, Some(metrics.counters("undecodable", "")));
            let changes = Arc::<Mutex<Vec<String>>>::default();
            let log = changes.clone();
            store.on_change(move |old: Option<&LocalQueue>, new| {
                let version = |queue: Option<&LocalQueue>| queue.map_or(0, |queue| queue.metadata.version());
                log.lock().push(format!("{} {}>{}", new.or(old).unwrap().metadata.name, version(old), version(new)));
            });
            Self { store, metrics, changes }
        }

        fn tell(&self, origin: Origin, name: &str, version: u64, cluster_queue: impl serde::Serialize) {
            let meta = json!({"name": name, "resourceVersion": version.to_string()});
            self.store.ingest(&json!({"metadata": meta, "spec": {"clusterQueue": cluster_queue}}).to_string(), origin);
        }

        fn changes(&self) -> Vec<String> {
            std::mem::take(&mut self.changes.lock())
        }
    }

    #[test]
    fn our_own_write_is_seen_at_once_and_a_lagging_watch_does_not_undo_it() {
        let fixture = Fixture::new();
        fixture.tell(Origin::Changed, "a", 1, "x");
        let by_queue = fixture.store.index("queue", |queue| [Key::cluster(&queue.spec.cluster_queue)]);
        assert_eq!(by_queue.keys("x"), [Key::cluster("a")], "a late index covers what is there already");
        fixture.tell(Origin::Written, "a", 3, "y");
        fixture.tell(Origin::Changed, "a", 2, "x");
        fixture.tell(Origin::Changed, "a", 3, "y");
        assert_eq!(fixture.changes(), ["a 0>1", "a 1>3"]);
        assert_eq!(by_queue.keys("x"), []);
        assert_eq!(by_queue.keys("y"), [Key::cluster("a")]);
        let by_name = fixture.store.index("queue", |queue| [queue.metadata.key()]);
        assert_eq!(by_name.keys("a"), [Key::cluster("a")], "another function has its own index, whatever its name");
    }

    #[test]
    fn a_late_answer_does_not_bring_back_a_deleted_object() {
        let fixture = Fixture::new();
        fixture.tell(Origin::Changed, "a", 2, "x");
        fixture.tell(Origin::Deleted, "a", 3, "x");
        fixture.tell(Origin::Written, "a", 2, "x");
        assert_eq!(fixture.changes(), ["a 0>2", "a 2>0"]);
    }

    #[test]
    fn a_relist_reports_missed_deletions_even_after_a_list_that_failed_midway() {
        let fixture = Fixture::new();
        for (name, version) in [("kept", 1), ("gone", 2), ("half-listed", 3)] {
            fixture.tell(Origin::Changed, name, version, "x");
        }
        fixture.store.begin_list(5);
        fixture.tell(Origin::Listed, "half-listed", 3, "x");
        fixture.store.begin_list(9);
        fixture.tell(Origin::Written, "just-made", 10, "x");
        fixture.changes();
        fixture.tell(Origin::Listed, "kept", 1, "x");
        fixture.store.end_list(&HashSet::from([Key::cluster("kept")]), 9);
        let mut changes = fixture.changes();
        changes.sort();
        assert_eq!(changes, ["gone 2>0", "half-listed 3>0"]);
    }

    #[test]
    fn a_restored_etcd_replaces_what_we_knew() {
        let fixture = Fixture::new();
        fixture.tell(Origin::Changed, "a", 50, "x");
        fixture.store.begin_list(20);
        fixture.tell(Origin::Listed, "a", 10, "y");
        assert_eq!(fixture.changes(), ["a 0>50", "a 50>0", "a 0>10"]);
    }

    #[test]
    fn an_undecodable_object_is_counted_and_its_old_version_goes() {
        let fixture = Fixture::new();
        fixture.tell(Origin::Changed, "a", 1, "x");
        fixture.tell(Origin::Changed, "a", 2, ["not", "a", "name"]);
        fixture.tell(Origin::Changed, "b", 3, "x");
        assert_eq!(fixture.changes(), ["a 0>1", "a 1>0", "b 0>3"]);
        assert!(fixture.metrics.render().unwrap().contains("undecodable_total{kind=\"LocalQueue\"} 1"));
    }
}
