//! Where the pods of a pod set go: an ordered list of topology domains, each with a number of pods.

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_with::skip_serializing_none;

use super::names::label;
use crate::RawJson;

/// `domainCount` can stand for many domains in few bytes, so its expansion needs a bound.
const MAX_DOMAINS: usize = 200_000;
/// These three are those of Kueue's schema.
const MAX_DOMAINS_IN_SLICE: usize = 100_000;
const MAX_LEVELS: usize = 16;
const MAX_VALUE_BYTES: usize = 63;

/// As `v1beta1` writes it. The order of the domains decides the pods' ranks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopologyAssignment {
    /// The keys of node labels, widest first.
    pub levels: Vec<String>,
    pub domains: Vec<Domain>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Domain {
    /// One for each level.
    pub values: Vec<String>,
    pub count: i32,
}

#[derive(Deserialize)]
struct Encoded {
    levels: Vec<String>,
    slices: Vec<Slice>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Slice {
    domain_count: usize,
    values_per_level: Vec<Column<String, Affixed>>,
    pod_counts: Column<i32, Vec<i32>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Column<One, Each> {
    Universal(One),
    Individual(Each),
}

#[skip_serializing_none]
#[derive(Serialize, Deserialize)]
struct Affixed {
    prefix: Option<String>,
    suffix: Option<String>,
    roots: Vec<String>,
}

impl TopologyAssignment {
    /// From the form of `v1beta2`. Nothing if that is malformed.
    pub fn decode(stored: &RawJson) -> Option<Self> {
        let Encoded { levels, slices } = serde_json::from_str(stored.get()).ok()?;
        let total = slices.iter().try_fold(0, |total, slice| slice.domain_count.checked_add(total))?;
        let has_every_level = slices.iter().all(|slice| slice.values_per_level.len() == levels.len());
        if total > MAX_DOMAINS || !(1..=MAX_LEVELS).contains(&levels.len()) || !has_every_level {
            return None;
        }
        let domains = slices.iter().flat_map(|slice| (0..slice.domain_count).map(|i| slice.domain(i)));
        Some(Self { levels, domains: domains.collect::<Option<_>>()? })
    }

    /// In the form of `v1beta2`.
    pub fn encode(&self) -> RawJson {
        let slices: Vec<_> = self.domains.chunks(MAX_DOMAINS_IN_SLICE).map(Slice::of).collect();
        (&json!({"levels": self.levels, "slices": slices})).into()
    }

    /// Whether each domain is one node.
    pub fn is_by_host(&self) -> bool {
        self.levels.last().is_some_and(|level| level == label::HOSTNAME)
    }
}

impl Slice {
    /// `domains` is not empty.
    fn of(domains: &[Domain]) -> Self {
        let column = |(level, first): (usize, &String)| {
            let values = domains.iter().map(|domain| domain.values.get(level).map_or("", String::as_str));
            if values.clone().all(|value| value == first) {
                return Column::Universal(first.clone());
            }
            let shared = |value: &str| first.bytes().zip(value.bytes()).take_while(|(a, b)| a == b).count();
            let length = first.floor_char_boundary(values.clone().map(shared).min().unwrap_or(0));
            let roots = values.map(|value| value[length..].to_owned()).collect();
            Column::Individual(Affixed {
                prefix: (length > 0).then(|| first[..length].to_owned()),
                suffix: None,
                roots,
            })
        };
        let counts: Vec<_> = domains.iter().map(|domain| domain.count).collect();
        let is_even = counts.iter().all(|&count| count == counts[0]);
        Self {
            domain_count: domains.len(),
            values_per_level: domains[0].values.iter().enumerate().map(column).collect(),
            pod_counts: if is_even { Column::Universal(counts[0]) } else { Column::Individual(counts) },
        }
    }

    fn domain(&self, i: usize) -> Option<Domain> {
        let value = |column: &Column<String, Affixed>| {
            let parts = match column {
                Column::Universal(value) => [value, "", ""],
                Column::Individual(Affixed { prefix, suffix, roots }) => {
                    [prefix.as_deref().unwrap_or(""), roots.get(i)?, suffix.as_deref().unwrap_or("")]
                }
            };
            parts.iter().all(|part| part.len() <= MAX_VALUE_BYTES).then(|| parts.concat())
        };
        let count = match &self.pod_counts {
            Column::Universal(count) => *count,
            Column::Individual(counts) => *counts.get(i)?,
        };
        let values = self.values_per_level.iter().map(value).collect::<Option<_>>()?;
        (count > 0).then_some(Domain { values, count })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn decoded(slices: &Value) -> Option<String> {
        let assignment = TopologyAssignment::decode(&(&json!({"levels": ["zone", "rack"], "slices": slices})).into())?;
        assert_eq!(TopologyAssignment::decode(&assignment.encode()).as_ref(), Some(&assignment));
        let domains = assignment.domains.iter().map(|it| format!("{}={}", it.values.join("/"), it.count));
        Some(domains.collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn any_encoding_is_read_and_survives_ours() {
        let slice = |count: u64, racks: Value, pods: Value| json!({"domainCount": count, "valuesPerLevel": [{"universal": "z"}, racks], "podCounts": pods});
        let affixed = json!({"individual": {"prefix": "r-", "suffix": ".x", "roots": ["é", "è", ""]}});
        let (one, two_each) = (json!({"universal": "s"}), json!({"universal": 2}));
        let cases = [
            (json!([slice(3, affixed.clone(), two_each.clone())]), Some("z/r-é.x=2 z/r-è.x=2 z/r-.x=2")),
            (
                json!([
                    slice(2, affixed.clone(), json!({"individual": [1, 3]})),
                    slice(1, one.clone(), two_each.clone())
                ]),
                Some("z/r-é.x=1 z/r-è.x=3 z/s=2"),
            ),
            (json!([slice(4, affixed, two_each.clone())]), None),
            (json!([slice(1, one.clone(), json!({"universal": -1}))]), None),
            (json!([slice(u64::MAX, one, two_each)]), None),
        ];
        for (slices, want) in cases {
            assert_eq!(decoded(&slices).as_deref(), want, "{slices}");
        }
    }
}
