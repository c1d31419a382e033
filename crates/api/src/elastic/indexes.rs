use std::{borrow::Cow, fmt, ops::Range};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A set of worker indexes, written as a Job's `completedIndexes` is: `0-41,43,45-46`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Indexes(Vec<Range<u32>>);

impl Indexes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, index: u32) -> bool {
        self.0.get(self.0.partition_point(|run| run.end <= index)).is_some_and(|run| run.contains(&index))
    }

    pub fn insert(&mut self, index: u32) {
        self.add(index..index.saturating_add(1));
    }

    pub fn remove(&mut self, index: u32) {
        let i = self.0.partition_point(|run| run.end <= index);
        if let Some(run) = self.0.get(i).filter(|run| run.contains(&index)).cloned() {
            self.0.splice(i..=i, [run.start..index, index + 1..run.end].into_iter().filter(|rest| !rest.is_empty()));
        }
    }

    pub fn count_below(&self, end: u32) -> u32 {
        self.0.iter().map(|run| run.end.min(end).saturating_sub(run.start)).sum()
    }

    /// Those below `end` that are not in the set, in order.
    pub fn missing_below(&self, end: u32) -> impl Iterator<Item = u32> {
        let starts = std::iter::once(0).chain(self.0.iter().map(|run| run.end));
        let ends = self.0.iter().map(|run| run.start).chain([end]);
        starts.zip(ends).flat_map(move |(start, stop)| start..stop.min(end))
    }

    fn add(&mut self, new: Range<u32>) {
        let touched =
            self.0.partition_point(|run| run.end < new.start)..self.0.partition_point(|run| run.start <= new.end);
        let merged =
            self.0[touched.clone()].iter().fold(new, |all, run| all.start.min(run.start)..all.end.max(run.end));
        if !merged.is_empty() {
            self.0.splice(touched, [merged]);
        }
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(i, run)| {
            let (separator, first, last) = (if i == 0 { "" } else { "," }, run.start, run.end - 1);
            if first == last { write!(f, "{separator}{first}") } else { write!(f, "{separator}{first}-{last}") }
        })
    }
}

impl From<Indexes> for String {
    fn from(indexes: Indexes) -> Self {
        indexes.to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is neither an index nor a range such as 3-7")]
pub struct IndexesError(String);

impl TryFrom<String> for Indexes {
    type Error = IndexesError;

    fn try_from(text: String) -> Result<Self, IndexesError> {
        let mut indexes = Self::default();
        for part in text.split(',').filter(|part| !part.is_empty()) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (first.parse::<u32>(), last.parse::<u32>()) {
                (Ok(first), Ok(last)) if first <= last => indexes.add(first..last.saturating_add(1)),
                _ => return Err(IndexesError(part.to_owned())),
            }
        }
        Ok(indexes)
    }
}

impl JsonSchema for Indexes {
    fn schema_name() -> Cow<'static, str> {
        "Indexes".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": r"^(\d{1,9}(-\d{1,9})?(,|$))*$"})
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_acts_as_a_plain_set_and_survives_being_written() {
        let (mut indexes, mut plain) = (Indexes::default(), BTreeSet::new());
        for step in 0..500_u32 {
            let index = step * step % 23;
            if step % 3 == 0 {
                indexes.remove(index);
                plain.remove(&index);
            } else {
                indexes.insert(index);
                plain.insert(index);
            }
            assert!((0..25).all(|i| indexes.contains(i) == plain.contains(&i)));
            assert!(indexes.missing_below(17).eq((0..17).filter(|i| !plain.contains(i))));
            assert_eq!(indexes.count_below(17) as usize, plain.range(..17).count());
            assert_eq!(Indexes::try_from(indexes.to_string()).as_ref(), Ok(&indexes));
        }
    }

    #[test]
    fn text_is_merged_into_runs_or_refused() {
        let read = |text: &str| Indexes::try_from(text.to_owned()).map(String::from).ok();
        assert_eq!(["5,0-2,3,7-9,8", "", "4294967295"].map(read), ["0-3,5,7-9", "", ""].map(|text| Some(text.into())));
        assert_eq!(["3-1", "a", "-1", "1-"].map(read), [const { None }; 4]);
    }
}
