//! Follows objects that are too many to cache. A reader derives a digest from each, and only a hash of that is kept.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, Hash, RandomState},
};

use berth_api::Key;

use super::origin::Origin;

/// Takes the hash of an object's last digest, and returns that of the new one.
type Reader<K> = Box<dyn Fn(&Key, Option<&K>, u64) -> u64 + Send>;

const NO_DIGEST: u64 = 0;

pub(super) struct Digests<K> {
    seen: HashMap<Key, Seen>,
    pub(super) position: u64,
    read: Reader<K>,
}

#[derive(Clone, Copy, Default)]
struct Seen {
    version: u64,
    hash: u64,
}

impl<K: 'static> Digests<K> {
    pub(super) fn new<D: Hash + 'static>(
        digest: fn(&K) -> Option<D>,
        handler: impl Fn(&Key, Option<D>) + Send + 'static,
    ) -> Self {
        let hasher = RandomState::new();
        let read = move |key: &Key, object: Option<&K>, old| {
            let digest = object.and_then(digest);
            let new = digest.as_ref().map_or(NO_DIGEST, |digest| hasher.hash_one(digest));
            if new != old {
                handler(key, digest);
            }
            new
        };
        Self { seen: HashMap::new(), position: 0, read: Box::new(read) }
    }

    pub(super) fn ingest(&mut self, key: &Key, version: u64, object: Option<&K>, origin: Origin) {
        let old = self.seen.get(key).copied().unwrap_or_default();
        if !origin.supersedes(version, old.version, &mut self.position) {
            return;
        }
        let hash = (self.read)(key, object.filter(|_| origin != Origin::Deleted), old.hash);
        match origin {
            Origin::Deleted => self.seen.remove(key),
            _ => self.seen.insert(key.clone(), Seen { version, hash }),
        };
    }

    pub(super) fn end_list(&mut self, listed: &HashSet<Key>, version: u64) {
        for (key, old) in self.seen.extract_if(|key, seen| !listed.contains(key) && seen.version <= version) {
            (self.read)(&key, None, old.hash);
        }
        self.position = version;
    }
}
