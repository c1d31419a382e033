//! One kind's cache. The watch feeds it, and so do the answers to our own writes: a reconcile always sees what the
//! reconcile before it wrote, however far the watch lags.

use std::{
    any::TypeId,
    collections::{HashMap, HashSet},
    hash::Hash,
    sync::{Arc, OnceLock},
};

use berth_api::{Key, Kind, Object};
use futures::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use serde::Serialize;

use super::{
    Watched, digests::Digests, echoes::Echoes, entry::Entry, origin::Origin, packing::Dictionaries, sink::Sink,
};
use crate::metrics::Counters;

/// Called with the old and the new object. Each change is told once, but calls can overlap, so take one as a wake-up
/// and read the store, or keep only sums.
type Handler<K> = Arc<dyn Fn(Option<&K>, Option<&K>) + Send + Sync>;

type Rule<K, T> = Box<dyn Fn(&K) -> T + Send + Sync>;

type Barrier = Box<dyn Fn(&Key, bool) -> Option<BoxFuture<'static, ()>> + Send + Sync>;

pub struct Store<K: Watched>(Arc<Shared<K>>);

struct Shared<K: Watched> {
    kind: Kind,
    contents: RwLock<Contents<K>>,
    handlers: RwLock<Vec<Handler<K>>>,
    /// Shared from a change until it is announced, so that a new handler does not also meet it as already there.
    announcing: RwLock<()>,
    details: RwLock<Vec<Rule<K, K::Detail>>>,
    digests: Mutex<Vec<Digests<K>>>,
    echoes: Mutex<Echoes>,
    barrier: OnceLock<Barrier>,
    /// Without it, they are not logged either.
    undecodable: Option<Counters>,
}

struct Contents<K> {
    objects: HashMap<Key, Entry<K>>,
    indexes: Vec<Index<K>>,
    /// An object is packed if all of these agree, and there is one.
    packers: Vec<Packer<K>>,
    dictionaries: Dictionaries,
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

impl<K: Watched> Clone for Store<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Watched> Store<K> {
    pub(super) fn new(kind: Kind, undecodable: Option<Counters>) -> Self {
        let (objects, indexes, packers, dictionaries) = Default::default();
        let contents = Contents { objects, indexes, packers, dictionaries, position: 0 };
        Self(Arc::new(Shared {
            kind,
            contents: RwLock::new(contents),
            handlers: RwLock::default(),
            announcing: RwLock::default(),
            details: RwLock::default(),
            digests: Mutex::default(),
            echoes: Mutex::default(),
            barrier: OnceLock::new(),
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

    /// Keeps objects as compressed JSON and decodes them for each reader, except those that some caller reads often.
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

    /// Calls `handler`, in order, whenever the `digest` of an object changes. It sees all objects whole, whether or
    /// not they are cached, but only those that are yet to arrive.
    pub fn on_digest<D: Hash + 'static>(
        &self,
        digest: fn(&K) -> Option<D>,
        handler: impl Fn(&Key, Option<D>) + Send + 'static,
    ) {
        self.0.digests.lock().push(Digests::new(digest, handler));
    }

    /// Makes this process's writes to the kind wait for what `barrier` returns. It is told the object, and whether the
    /// write could remove it. A store has one at most.
    pub fn before_write(&self, barrier: impl Fn(&Key, bool) -> Option<BoxFuture<'static, ()>> + Send + Sync + 'static) {
        let _ = self.0.barrier.set(Box::new(barrier));
    }

    pub(crate) fn barrier(&self, key: &Key, may_remove: bool) -> Option<BoxFuture<'static, ()>> {
        self.0.barrier.get()?(key, may_remove)
    }

    fn each_digest(&self, change: impl FnMut(&mut Digests<K>)) {
        self.0.digests.lock().iter_mut().for_each(change);
    }

    /// Takes in one object's JSON, unless something newer is known. Returns its key and what it decoded to.
    pub(crate) fn ingest(&self, json: &str, origin: Origin) -> Option<(Key, Option<Arc<K>>)> {
        let _announcing = self.0.announcing.read_recursive();
        let (key, version, object) = self.decode(json, origin)?;
        self.each_digest(|digests| digests.ingest(&key, version, object.as_ref(), origin));
        let object = object.and_then(|object| self.trim(object));
        let new = object.clone().filter(|_| origin != Origin::Deleted);

        let mut contents = self.0.contents.write();
        let known = contents.objects.get(&key).map_or(0, |known| known.version);
        if origin.supersedes(version, known, &mut contents.position) {
            let old = contents.replace(&key, new.clone());
            drop(contents);
            if origin == Origin::Written && new.is_some() {
                self.0.echoes.lock().expect(version, json);
            }
            self.announce(old.as_deref(), new.as_deref());
        }
        Some((key, object))
    }

    /// An object that is not wanted reads as absent, so that no old version of it lingers.
    fn trim(&self, mut object: K) -> Option<Arc<K>> {
        object.meta_mut().annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        let detail = self.0.details.read().iter().map(|detail| detail(&object)).max().unwrap_or_default();
        object.trim(detail).then(|| Arc::new(object))
    }

    /// So does one that cannot be decoded.
    fn decode(&self, json: &str, origin: Origin) -> Option<(Key, u64, Option<K>)> {
        let cause = match berth_api::decode::<K>(json) {
            Ok(object) => return Some((object.meta().key(), object.meta().version(), Some(object))),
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

    fn announce(&self, old: Option<&K>, new: Option<&K>) {
        if old.is_some() || new.is_some() {
            let handlers = self.0.handlers.read().clone();
            for handler in handlers {
                handler(old, new);
            }
        }
    }
}

impl<K: Watched> Sink for Store<K> {
    fn ingest_change(&self, json: &str) {
        let position = self.position();
        let echo = self.0.echoes.lock().recognize(json, position);
        match echo {
            Some(version) => self.advance(version),
            None => drop(self.ingest(json, Origin::Changed)),
        }
    }

    fn ingest_deletion(&self, json: &str) {
        self.ingest(json, Origin::Deleted);
    }

    fn ingest_listed(&self, json: &str) -> Option<Key> {
        self.ingest(json, Origin::Listed).map(|(key, _)| key)
    }

    fn begin_list(&self, version: u64) {
        // Versions go backwards only when etcd was restored, and then none that we hold means anything.
        if version < self.position() {
            self.end_list(&HashSet::new(), u64::MAX);
            self.advance(0);
        }
    }

    fn end_list(&self, listed: &HashSet<Key>, version: u64) {
        *self.0.echoes.lock() = Echoes::default();
        self.each_digest(|digests| digests.end_list(listed, version));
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

    fn position(&self) -> u64 {
        self.0.contents.read().position
    }

    fn advance(&self, position: u64) {
        self.each_digest(|digests| digests.position = position);
        self.0.contents.write().position = position;
    }

    fn len(&self) -> usize {
        self.0.contents.read().objects.len()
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
            let json = self.packers.first().filter(|_| !is_read_often).and_then(|packer| (packer.encode)(&new).ok());
            let packed = json.map(|json| self.dictionaries.pack(key.namespace(), &json));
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
