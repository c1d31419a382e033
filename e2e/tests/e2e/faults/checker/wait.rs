use std::collections::{HashMap, HashSet};

use crate::faults::facts::Workload;

/// What has been done for a Workload since it began to wait.
#[derive(Default)]
pub(super) struct Wait {
    /// Each Workload that Berth may have taken to be in the way, by UID, at its largest. An admission is assumed
    /// before it is written, so those that wait are among them.
    pub(super) neighbours: HashMap<String, Workload>,
    pub(super) has_lacked_room: bool,
    /// Whether another Workload could have had a claim too. Room is kept as an amount, so each may be given another's.
    pub(super) has_had_rival: bool,
    /// The victims that its claims have named, and that have yet to be evicted.
    pub(super) pending_victims: HashSet<String>,
    /// Whether it has had a claim, with every victim evicted and that enough.
    pub(super) has_been_given_room: bool,
    pub(super) freed: i64,
    /// The part of that in its own queue. One that reclaims may not borrow, so it can need victims there as well.
    pub(super) freed_at_home: i64,
    /// Who was admitted into the room made for it. If a rival's victims may make up for that, it is a breach only if
    /// the wait never ends.
    pub(super) overtaken_by: Option<String>,
}
