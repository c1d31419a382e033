//! Lists of small numbers in few bits, which keep a wide map's status small.

use serde::{Deserialize, Serialize};

/// Item `i` starts at bit `i * item`, with its most significant bit first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CompactArray {
    #[serde(rename = "BitSet", deserialize_with = "crate::go_json::null_as_default")]
    words: Vec<u32>,
    item: usize,
    count: usize,
}

impl CompactArray {
    /// As narrow as its largest value allows.
    pub fn new(values: &[u32]) -> Self {
        let item = values.iter().max().and_then(|largest| largest.checked_ilog2()).unwrap_or(0) as usize + 1;
        let mut words = vec![0; (values.len() * item).div_ceil(32)];
        for (index, value) in values.iter().enumerate().filter(|(_, value)| **value != 0) {
            for place in 0..item {
                let bit = index * item + place;
                words[bit / 32] |= (value >> (item - 1 - place) & 1) << (bit % 32);
            }
        }
        Self { words, item, count: values.len() }
    }

    /// No more than its bits can hold, whatever it claims.
    pub fn count(&self) -> usize {
        self.count.min(self.words.len() * 32 / self.item.max(1))
    }

    /// What is missing reads as 0.
    pub fn get(&self, index: usize) -> u32 {
        let item = self.item.min(32);
        let bit = |bit: usize| self.words.get(bit / 32).map_or(0, |word| word >> (bit % 32) & 1);
        (0..item).fold(0, |value, place| value << 1 | bit(index * item + place))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_come_back_from_flytes_bit_order() {
        assert_eq!(json!(CompactArray::new(&[1, 6])), json!({"BitSet": [0b011_100], "item": 3, "count": 2}));
        for largest in [0, 1, 12, 1000, u32::MAX] {
            let values: Vec<_> = (0..70).map(|index| largest / (index % 9 + 1)).collect();
            let packed = CompactArray::new(&values);
            assert_eq!((0..70).map(|index| packed.get(index)).collect::<Vec<_>>(), values);
            assert_eq!(packed.get(5000), 0);
        }
    }
}
