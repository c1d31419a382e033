//! Thousands of nodes have the same labels, and thousands of pods the same requests. Each is kept once.

use std::{hash::Hash, sync::Arc};

use foldhash::HashSet;

#[derive(Clone)]
pub(super) struct Interner<T> {
    values: HashSet<Arc<T>>,
    /// The size at which those that are no longer used are dropped.
    limit: usize,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: HashSet::default(), limit: 0 }
    }
}

impl<T: Eq + Hash> Interner<T> {
    pub(super) fn intern(&mut self, value: T) -> Arc<T> {
        if let Some(known) = self.values.get(&value) {
            return known.clone();
        }
        if self.values.len() >= self.limit {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.limit = 2 * self.values.len() + 64;
        }
        let value = Arc::new(value);
        self.values.insert(value.clone());
        value
    }
}
