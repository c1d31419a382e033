//! A namespace's record is a series of pages, one API object each. Only the last gets new entries, and it has all that
//! have not ended. A namespace with too many of those has several such series, its shards.

use std::{
    collections::BTreeMap,
    io::{BufReader, BufWriter, Read},
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{entry::Entry, total::Total};
use crate::{Object, schema::DateTime};

/// On each page: whose it is.
pub const NAMESPACE_LABEL: &str = "berth.dev/namespace";
/// The ClusterUsageRecord with entries that may not have reached their pages. It has no namespace.
pub const JOURNAL: &str = "journal";

const FORMAT_VERSION: i32 = 1;
/// Far more than fits in an object, unless that was made to exhaust its reader.
const MAX_JSON: u64 = 64 << 20;

pub type UsageRecord = Object<RecordSpec>;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RecordSpec {
    pub format_version: i32,
    pub namespace: String,
    /// Above 0 only in a namespace that has had thousands of Workloads admitted at once.
    pub shard: i32,
    /// Its place among the shard's records.
    pub number: i32,
    /// It has all that the manager had seen by then.
    #[schemars(with = "DateTime")]
    pub as_of: Timestamp,
    /// New entries go to the next record.
    pub full: bool,
    /// When its first entry ended, in Unix seconds.
    pub oldest_entry: Option<i64>,
    /// The first day of its totals, in Unix seconds.
    pub oldest_total: Option<i64>,
    /// Its entries and totals: JSON, compressed with gzip, in base64.
    #[schemars(with = "String")]
    pub data: ByteString,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Records {
    pub entries: Vec<Entry>,
    /// Of the entries that are no longer kept.
    pub totals: Vec<Total>,
    /// Those ended before this time.
    pub summed_until: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shard {
    pub namespace: String,
    pub index: i32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Page {
    pub shard: Shard,
    pub number: i32,
    pub as_of: Timestamp,
    pub is_full: bool,
    pub records: Records,
}

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("the usage record {name} has formatVersion {version}, and this Berth reads {FORMAT_VERSION}")]
    Version { name: String, version: i32 },
    #[error("the usage record {name} is damaged: {cause}")]
    Damaged { name: String, cause: String },
}

impl RecordSpec {
    pub fn shard(&self) -> Shard {
        Shard { namespace: self.namespace.clone(), index: self.shard }
    }
}

impl Entry {
    pub fn shard(&self) -> Shard {
        Shard { namespace: self.namespace.clone(), index: self.shard.unwrap_or(0) }
    }
}

impl Page {
    pub fn name(&self) -> String {
        let Self { shard: Shard { namespace, index }, number, .. } = self;
        match index {
            _ if namespace.is_empty() => JOURNAL.to_owned(),
            0 => format!("{namespace}.{number:06}"),
            _ => format!("{namespace}.shard-{index}.{number:06}"),
        }
    }

    pub fn decode(UsageRecord { metadata, spec, .. }: &UsageRecord) -> Result<Self, RecordError> {
        if spec.format_version != FORMAT_VERSION {
            return Err(RecordError::Version { name: metadata.name.clone(), version: spec.format_version });
        }
        let damaged = |cause: String| RecordError::Damaged { name: metadata.name.clone(), cause };
        let json = BufReader::new(GzDecoder::new(&spec.data.0[..]).take(MAX_JSON));
        let records = serde_json::from_reader(json).map_err(|it| damaged(it.to_string()))?;
        Ok(Self { shard: spec.shard(), number: spec.number, as_of: spec.as_of, is_full: spec.full, records })
    }

    /// The object to store.
    pub fn encode(&self) -> Value {
        let mut data = Vec::new();
        // Nothing can fail in writing to memory. The encoder finishes as it is dropped.
        let _ = serde_json::to_writer(BufWriter::new(GzEncoder::new(&mut data, Compression::default())), &self.records);
        let spec = RecordSpec {
            format_version: FORMAT_VERSION,
            namespace: self.shard.namespace.clone(),
            shard: self.shard.index,
            number: self.number,
            as_of: self.as_of,
            full: self.is_full,
            oldest_entry: self.records.entries.iter().filter_map(|entry| entry.ended).min(),
            oldest_total: self.records.totals.iter().map(|total| total.day).min(),
            data: ByteString(data),
        };
        json!({"metadata": {"name": self.name(), "labels": {NAMESPACE_LABEL: spec.namespace}}, "spec": spec})
    }
}

/// Reads pages in the order of their names, so that each Workload counts once. One that has not ended is on every page
/// that was written while it ran, and only the last of those is current.
#[derive(Default)]
pub struct Scan {
    unended: BTreeMap<Shard, Vec<Entry>>,
    /// The pages that were left out.
    pub errors: Vec<RecordError>,
}

impl Scan {
    /// A page's totals, and its entries that have ended. Nothing for the journal.
    pub fn add(&mut self, record: &UsageRecord) -> Records {
        if record.metadata.name == JOURNAL {
            return Records::default();
        }
        match Page::decode(record) {
            Ok(Page { shard, mut records, .. }) => {
                self.unended.insert(shard, records.entries.extract_if(.., |it| it.ended.is_none()).collect());
                records
            }
            Err(error) => {
                self.errors.push(error);
                Records::default()
            }
        }
    }

    /// The other entries, once every page has been added.
    pub fn unended(&mut self) -> Records {
        Records { entries: std::mem::take(&mut self.unended).into_values().flatten().collect(), ..Records::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(page: &Page) -> UsageRecord {
        serde_json::from_value(page.encode()).unwrap()
    }

    #[test]
    fn version_1_is_read_and_written_with_every_field() {
        let record = crate::decode(include_str!("../../fixtures/usage-record-v1.json")).unwrap();
        let page = Page::decode(&record).unwrap();
        let mut json = String::new();
        GzDecoder::new(&record.spec.data.0[..]).read_to_string(&mut json).unwrap();
        assert_eq!(json!(page.records), serde_json::from_str::<Value>(&json).unwrap());
        assert_eq!(RecordSpec { data: record.spec.data.clone(), ..stored(&page).spec }, record.spec);
        assert_eq!(Page::decode(&stored(&page)).unwrap(), page);
    }

    #[test]
    fn a_scan_gives_each_workload_once_and_names_what_it_cannot_read() {
        let page = |namespace: &str, number, entries: &[(&str, Option<i64>)]| {
            let entry = |&(uid, ended): &(&str, _)| Entry { uid: uid.into(), ended, ..Entry::default() };
            let records = Records { entries: entries.iter().map(entry).collect(), ..Records::default() };
            let (namespace, index) = (namespace.trim_end_matches('+').to_owned(), namespace.ends_with('+').into());
            stored(&Page { shard: Shard { namespace, index }, number, records, ..Page::default() })
        };
        let (mut newer, mut cut) = (page("b", 0, &[("new", Some(1))]), page("c", 0, &[("cut", Some(1))]));
        newer.spec.format_version = 2;
        cut.spec.data.0.truncate(20);
        let pages = [
            page("a", 0, &[("first", Some(1)), ("second", None), ("third", None)]),
            page("a", 1, &[("second", Some(2)), ("third", None)]),
            page("a+", 0, &[("fourth", None)]),
            newer,
            cut,
            page("", 0, &[("second", Some(2))]),
        ];
        let mut scan = Scan::default();
        let mut entries: Vec<_> = pages.iter().flat_map(|page| scan.add(page).entries).collect();
        entries.extend(scan.unended().entries);
        assert_eq!(entries.iter().map(|entry| &entry.uid).collect::<Vec<_>>(), ["first", "second", "third", "fourth"]);
        let [newer, cut] = [0, 1].map(|index| scan.errors[index].to_string());
        assert_eq!(newer, "the usage record b.000000 has formatVersion 2, and this Berth reads 1");
        assert!(cut.starts_with("the usage record c.000000 is damaged: "), "{cut}");
    }
}
