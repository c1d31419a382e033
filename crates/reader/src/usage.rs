//! The records of the `accounting` controller.

use berth_api::usage::{CLUSTER_USAGE_RECORD, NAMESPACE_LABEL, Records, Scan, USAGE_RECORD, UsageRecord};

use crate::{error::ReadError, reader::Reader};

impl Reader {
    /// Hands over the records of one namespace or of all, a part at a time. Returns what is wrong with those that it
    /// had to leave out.
    pub async fn usage(
        &self,
        namespace: Option<&str>,
        mut each: impl FnMut(&Records),
    ) -> Result<Vec<String>, ReadError> {
        let selector = namespace.map_or(String::new(), |name| format!("labelSelector={NAMESPACE_LABEL}%3D{name}"));
        let originals = format!("{}?{selector}", CLUSTER_USAGE_RECORD.collection_path(""));
        let copies = format!("{}?", USAGE_RECORD.collection_path(namespace.unwrap_or_default()));
        for url in [originals, copies] {
            let mut scan = Scan::default();
            match self.api.list_in_pages(&url, |record: UsageRecord| each(&scan.add(&record))).await {
                Ok(()) => {
                    each(&scan.unended());
                    return Ok(scan.errors.iter().map(ToString::to_string).collect());
                }
                Err(error) if error.code() == Some(403) => {}
                Err(error) if error.code() == Some(404) => return Err(ReadError::NoAccounting),
                Err(error) => return Err(self.explain(error)),
            }
        }
        Err(ReadError::UsageForbidden(namespace.map(str::to_owned)))
    }
}
