//! The watch repeats the answer to each of our own writes, byte for byte. Such an echo need not be decoded again.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
};

#[derive(Default)]
pub(super) struct Echoes {
    /// The length and the hash of each cached answer, by its version.
    awaited: BTreeMap<u64, (usize, u64)>,
    hasher: RandomState,
}

impl Echoes {
    pub(super) fn expect(&mut self, version: u64, answer: &str) {
        let json = answer.trim_end();
        self.awaited.insert(version, (json.len(), self.hasher.hash_one(json)));
    }

    /// The version of the object if it is an echo. A watch goes in order, so only the first after `position` can come.
    pub(super) fn recognize(&mut self, json: &str, position: u64) -> Option<u64> {
        while let Some(passed) = self.awaited.first_entry().filter(|first| *first.key() <= position) {
            passed.remove();
        }
        let (&version, &(length, hash)) = self.awaited.first_key_value()?;
        (length == json.len() && hash == self.hasher.hash_one(json)).then_some(version)
    }
}
