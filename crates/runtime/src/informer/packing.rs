//! Keeps an object's JSON small. Objects of one namespace are much alike, so each is compressed with an earlier one as
//! its dictionary.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use serde::de::DeserializeOwned;

/// Namespaces share these, so that one that has gone leaves nothing behind.
const SLOTS: usize = 64;
/// LZ4 looks no further back.
const MAX_DICTIONARY: usize = 64 << 10;
/// A dictionary is kept whole, so it serves this many objects before one that is unlike it takes its place.
const MIN_USES: usize = 8;

#[derive(Clone)]
pub(super) struct Packed {
    dictionary: Arc<[u8]>,
    /// Nothing for the object that is the dictionary.
    compressed: Option<Arc<[u8]>>,
}

impl Packed {
    pub(super) fn read<T: DeserializeOwned>(&self) -> Option<T> {
        let unpack = |compressed: &Arc<[u8]>| decompress_size_prepended_with_dict(compressed, &self.dictionary);
        let json = self.compressed.as_ref().map(unpack).transpose().ok()?;
        serde_json::from_str(str::from_utf8(json.as_deref().unwrap_or(&self.dictionary)).ok()?).ok()
    }
}

#[derive(Clone, Default)]
struct Slot {
    dictionary: Arc<[u8]>,
    uses: usize,
}

#[derive(Default)]
pub(super) struct Dictionaries {
    slots: Vec<Slot>,
    hasher: RandomState,
}

impl Dictionaries {
    pub(super) fn pack(&mut self, namespace: &str, json: &str) -> Packed {
        self.slots.resize_with(SLOTS, Slot::default);
        let slot = &mut self.slots[usize::from(self.hasher.hash_one(namespace).to_le_bytes()[0]) % SLOTS];
        let compressed = compress_prepend_size_with_dict(json.as_bytes(), &slot.dictionary);
        let is_unlike = compressed.len() > json.len() / 4;
        if is_unlike && json.len() <= MAX_DICTIONARY && (slot.dictionary.is_empty() || slot.uses >= MIN_USES) {
            *slot = Slot { dictionary: json.as_bytes().into(), uses: 0 };
            return Packed { dictionary: slot.dictionary.clone(), compressed: None };
        }
        slot.uses += 1;
        Packed { dictionary: slot.dictionary.clone(), compressed: Some(compressed.into()) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn objects_read_back_whole_and_those_that_are_alike_take_little_room() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = |length| (0..length).map(|_| random.alphanumeric()).collect::<String>();
        let templates = [1000, 1000, MAX_DICTIONARY].map(&mut text);
        // (the template of each object, the most that they may take of their JSON, in per cent)
        let cases = [([0; 100].to_vec(), 10), ([[0; 50], [1; 50]].concat(), 12), (vec![2, 0, 2, 1], 101)];
        for (chosen, most) in cases {
            let mut dictionaries = Dictionaries::default();
            let object = |&template: &usize| json!({"uid": text(36), "template": templates[template], "note": "é"});
            let objects: Vec<_> = chosen.iter().map(object).collect();
            let packed: Vec<_> = objects.iter().map(|it| dictionaries.pack("team", &it.to_string())).collect();
            assert!(packed.iter().filter_map(Packed::read::<Value>).eq(objects.iter().cloned()));

            let whole: usize = objects.iter().map(|object| object.to_string().len()).sum();
            let kept: usize = packed.iter().map(|it| it.compressed.as_ref().unwrap_or(&it.dictionary).len()).sum();
            assert!(100 * kept <= most * whole, "{kept} of {whole}");
        }
    }
}
