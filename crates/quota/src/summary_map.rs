//! An ordered map that finds the entries that pass a test without visiting the rest.
//!
//! It is a treap in which each node also holds the merged value of its subtree. A test that fails for a merged value
//! must fail for each value that went into it, so a search skips that subtree.

use std::{
    cmp::Ordering,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

pub(crate) trait Summary: Clone {
    fn merge(&mut self, other: &Self);
}

#[derive(Clone)]
pub(crate) struct SummaryMap<K, V> {
    root: Link<K, V>,
    insertions: u64,
    len: usize,
}

type Link<K, V> = Option<Box<Node<K, V>>>;

#[derive(Clone)]
struct Node<K, V> {
    key: K,
    value: V,
    merged: V,
    /// A parent's is the higher. They are random, which keeps the tree shallow.
    weight: u64,
    left: Link<K, V>,
    right: Link<K, V>,
}

impl<K, V> Default for SummaryMap<K, V> {
    fn default() -> Self {
        Self { root: None, insertions: 0, len: 0 }
    }
}

impl<K: Ord, V: Summary> SummaryMap<K, V> {
    /// The key must be new.
    pub(crate) fn insert(&mut self, key: K, value: V) {
        (self.insertions, self.len) = (self.insertions + 1, self.len + 1);
        let weight = BuildHasherDefault::<DefaultHasher>::default().hash_one(self.insertions);
        insert(&mut self.root, Box::new(Node { key, merged: value.clone(), value, weight, left: None, right: None }));
    }

    pub(crate) fn remove(&mut self, key: &K) {
        self.len -= usize::from(remove(&mut self.root, key));
    }

    /// Does nothing unless the key is there.
    pub(crate) fn replace(&mut self, key: &K, value: V) {
        replace(&mut self.root, key, value);
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &K> {
        self.matching(None, |_| true).map(|(key, _)| key)
    }

    pub(crate) fn first_key(&self) -> Option<&K> {
        self.first().map(|(key, _)| key)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.root.is_none()
    }

    /// All the values, merged.
    pub(crate) fn summary(&self) -> Option<&V> {
        self.root.as_ref().map(|root| &root.merged)
    }

    pub(crate) fn first(&self) -> Option<(&K, &V)> {
        let leftmost = std::iter::successors(self.root.as_deref(), |node| node.left.as_deref()).last();
        leftmost.map(|node| (&node.key, &node.value))
    }

    /// The entries that pass the test, in order, from the first key above `after`.
    pub(crate) fn matching<'a>(
        &'a self,
        after: Option<&'a K>,
        passes: impl Fn(&V) -> bool,
    ) -> impl Iterator<Item = (&'a K, &'a V)> {
        let (mut unvisited, mut ancestors) = (self.root.as_deref(), Vec::new());
        std::iter::from_fn(move || {
            loop {
                while let Some(node) = unvisited.take().filter(|node| passes(&node.merged)) {
                    if after.is_some_and(|after| node.key <= *after) {
                        unvisited = node.right.as_deref();
                    } else {
                        ancestors.push(node);
                        unvisited = node.left.as_deref();
                    }
                }
                let node = ancestors.pop()?;
                unvisited = node.right.as_deref();
                let is_leaf = node.left.is_none() && node.right.is_none();
                if is_leaf || passes(&node.value) {
                    return Some((&node.key, &node.value));
                }
            }
        })
    }
}

impl<K, V: Summary> Node<K, V> {
    fn summarize(&mut self) {
        self.merged.clone_from(&self.value);
        for child in [&self.left, &self.right].into_iter().flatten() {
            self.merged.merge(&child.merged);
        }
    }
}

fn insert<K: Ord, V: Summary>(link: &mut Link<K, V>, mut new: Box<Node<K, V>>) {
    match link {
        Some(node) if node.weight > new.weight => {
            node.merged.merge(&new.value);
            insert(if new.key < node.key { &mut node.left } else { &mut node.right }, new);
        }
        _ => {
            (new.left, new.right) = split(link.take(), &new.key);
            new.summarize();
            *link = Some(new);
        }
    }
}

/// Says whether the key was there.
fn remove<K: Ord, V: Summary>(link: &mut Link<K, V>, key: &K) -> bool {
    let Some(node) = link else { return false };
    let was_there = match key.cmp(&node.key) {
        Ordering::Less => remove(&mut node.left, key),
        Ordering::Greater => remove(&mut node.right, key),
        Ordering::Equal => {
            *link = join(node.left.take(), node.right.take());
            return true;
        }
    };
    node.summarize();
    was_there
}

fn replace<K: Ord, V: Summary>(link: &mut Link<K, V>, key: &K, value: V) {
    let Some(node) = link else { return };
    match key.cmp(&node.key) {
        Ordering::Less => replace(&mut node.left, key, value),
        Ordering::Greater => replace(&mut node.right, key, value),
        Ordering::Equal => node.value = value,
    }
    node.summarize();
}

/// Into the keys below `key`, and the rest.
fn split<K: Ord, V: Summary>(link: Link<K, V>, key: &K) -> (Link<K, V>, Link<K, V>) {
    let Some(mut node) = link else { return (None, None) };
    let other;
    let is_below = node.key < *key;
    if is_below {
        (node.right, other) = split(node.right.take(), key);
    } else {
        (other, node.left) = split(node.left.take(), key);
    }
    node.summarize();
    if is_below { (Some(node), other) } else { (other, Some(node)) }
}

/// Every key of `low` is below every key of `high`.
fn join<K, V: Summary>(low: Link<K, V>, high: Link<K, V>) -> Link<K, V> {
    let mut top = match (low, high) {
        (Some(mut low), Some(high)) if low.weight > high.weight => {
            low.right = join(low.right.take(), Some(high));
            low
        }
        (low @ Some(_), Some(mut high)) => {
            high.left = join(low, high.left.take());
            high
        }
        (low, high) => return low.or(high),
    };
    top.summarize();
    Some(top)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    impl Summary for u8 {
        fn merge(&mut self, other: &Self) {
            *self = *other.min(self);
        }
    }

    proptest! {
        #[test]
        fn it_finds_what_a_scan_finds(edits: Vec<(u8, Option<u8>)>, after: Option<u8>, most: u8) {
            let (mut map, mut plain) = (SummaryMap::default(), BTreeMap::new());
            for (key, value) in edits.into_iter().map(|(key, value)| (key % 64, value)) {
                match (plain.remove(&key), value) {
                    (None, Some(value)) => map.insert(key, value),
                    (Some(_), Some(value)) => map.replace(&key, value),
                    (_, None) => map.remove(&key),
                }
                plain.extend(value.map(|value| (key, value)));
            }
            let after = after.map(|after| after % 64);
            let scanned = plain.iter().filter(|&(&key, &value)| Some(key) > after && value <= most);
            prop_assert!(map.matching(after.as_ref(), |&least| least <= most).eq(scanned));
            prop_assert_eq!((map.first(), map.summary()), (plain.first_key_value(), plain.values().min()));
        }
    }
}
