//! Who used what. This is a stored format. Its times are Unix seconds, and its amounts are cores, bytes or devices.

mod crds;
mod entry;
mod page;
mod total;

pub use crds::{CLUSTER_USAGE_RECORD, USAGE_RECORD, crds};
pub use entry::{Charge, Entry, Outcome, Run, Use};
pub use page::{JOURNAL, NAMESPACE_LABEL, Page, RecordError, RecordSpec, Records, Scan, Shard, UsageRecord};
pub use total::{Counts, DAY, Total, start_of_day};
