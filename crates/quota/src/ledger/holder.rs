use std::sync::Arc;

use berth_api::{
    Key,
    kueue::{Workload, names::condition},
};
use jiff::Timestamp;

use super::{Slot, Slots, Usage, View};

/// A Workload that holds quota.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "any of them can hold with any other")]
pub(crate) struct Holder {
    pub(crate) key: Key,
    pub(crate) queue: Arc<str>,
    pub(crate) local_queue: Key,
    pub(crate) priority: i32,
    pub(crate) queued_at: Timestamp,
    pub(crate) reserved_at: Timestamp,
    pub(crate) usage: Usage,
    /// Assigned to it in no amount. Its job may yet add pods there.
    pub(crate) unused: Vec<Slot>,
    pub(crate) opportunist_of: Option<Key>,
    pub(crate) admitted: bool,
    /// Always true of an opportunist, which is no gang and holds up no one.
    pub(crate) pods_ready: bool,
    /// It has been evicted or deleted, and holds its quota only until its pods stop.
    pub(crate) leaving: bool,
    /// It has been leaving for so long that no one should count on it.
    pub(crate) overstaying: bool,
    pub(crate) times_preempted: i32,
    /// Its admission has been decided but not yet seen on the API server.
    pub(crate) assumed: bool,
}

impl Holder {
    /// Usage comes from the admission alone, so a later change of LimitRange or policy cannot unbalance the ledger.
    pub(crate) fn of(workload: &Workload, queued_at: Timestamp, slots: &mut Slots) -> Option<Self> {
        let admission = workload.reservation().filter(|_| !workload.is_finished())?;
        let (mut usage, mut unused) = (Usage::default(), Vec::new());
        for (flavor, resource, amount) in workload.charges() {
            match amount {
                0 => unused.push(slots.slot(flavor, resource)),
                _ => usage.add(slots.slot(flavor, resource), amount),
            }
        }
        let (conditions, opportunist_of) = (&workload.status.conditions, workload.opportunist_of());
        Some(Self {
            key: workload.metadata.key(),
            queue: admission.cluster_queue.as_str().into(),
            local_queue: workload.local_queue(),
            priority: workload.priority(),
            queued_at,
            reserved_at: conditions.get(condition::QUOTA_RESERVED)?.since(),
            usage,
            unused,
            admitted: workload.is_admitted(),
            pods_ready: conditions.is_true(condition::PODS_READY) || opportunist_of.is_some(),
            opportunist_of,
            leaving: workload.eviction().is_some() || workload.metadata.is_deleting(),
            overstaying: false,
            times_preempted: workload.times_preempted(),
            assumed: false,
        })
    }

    pub(super) fn counts_in(&self, view: View) -> bool {
        match view {
            _ if self.overstaying => true,
            View::Held => true,
            View::Settled => !self.leaving && self.opportunist_of.is_none(),
            View::Filled => !self.leaving,
        }
    }
}

/// The holders of one queue, added up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) reserving: i32,
    pub(crate) admitted: i32,
    pub(crate) reserved: Usage,
    /// By those that are admitted.
    pub(crate) used: Usage,
}

impl Tally {
    pub(super) fn count(&mut self, holder: &Holder, sign: i32) {
        self.reserving += sign;
        self.reserved.add_all(&holder.usage, sign.into());
        if holder.admitted {
            self.admitted += sign;
            self.used.add_all(&holder.usage, sign.into());
        }
    }
}
