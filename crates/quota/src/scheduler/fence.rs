//! Admissions that an earlier leader sent, and that have yet to land.
//!
//! That leader had set their quota aside, so each is for a Workload that fits when this one takes over. And each is
//! for the version that is stored, so any write to the Workload makes it fail. Until those Workloads have been written,
//! this scheduler decides as usual and withholds its admissions. With nothing to admit, it asks for no write.

use std::collections::BTreeMap;

use berth_api::{Key, Meta, kueue::Workload};

use super::{Scheduler, Seat};
use crate::plan::could_fit;

/// Equal Workloads are admitted in order, and far fewer than this many writes are in flight at once. So those further
/// back need not hold up admissions, and are fenced in case one has just been overtaken.
const FRONT: usize = 64;

/// A Workload that cannot be written must not stop every queue.
const MAX_REFUSALS: u8 = 5;

/// How soon a Workload must be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    BeforeAnyAdmission,
    Background,
}

#[derive(Default)]
pub(super) struct Fence {
    /// The Workloads that may have an admission in flight. One goes when another version of it is seen.
    suspects: BTreeMap<Key, Suspect>,
    /// This scheduler's admissions, in order, for as long as they may not be sent.
    withheld: Option<Vec<Key>>,
}

struct Suspect {
    version: u64,
    urgency: Urgency,
    /// Whether a pass has asked for the write.
    is_due: bool,
    refusals: u8,
}

impl Fence {
    pub(super) fn withholds_admissions(&self) -> bool {
        self.withheld.is_some()
    }
}

impl Scheduler {
    /// For a scheduler that takes over from another. Call it before the first pass, once all that is stored is known.
    pub fn expect_late_admissions(&mut self) {
        for class in self.lines.values().flat_map(super::Line::census) {
            let local = self.locals.get(&class.demand.local_queue);
            let queue = local.and_then(|local| self.ledger.queues.get(&local.cluster_queue));
            if class.demand.obstacle.is_some() || !queue.is_some_and(|it| could_fit(&self.ledger, it, class.demand)) {
                continue;
            }
            // Within one second, the earlier leader's order may have been another.
            let front_ends = class.members.iter().nth(FRONT).map(|place| place.queued_at);
            for place in class.members {
                let Some(known) = self.workloads.get(&place.key) else { continue };
                let is_in_front = front_ends.is_none_or(|end| place.queued_at <= end);
                let urgency = if is_in_front { Urgency::BeforeAnyAdmission } else { Urgency::Background };
                let suspect = Suspect { version: known.version, urgency, is_due: false, refusals: 0 };
                self.fence.suspects.insert(place.key.clone(), suspect);
            }
        }
        self.fence.withheld = (!self.fence.suspects.is_empty()).then(Vec::new);
    }

    /// Nothing unless this version of the Workload must be replaced by another.
    pub fn needs_fence(&self, workload: &Meta) -> Option<Urgency> {
        let suspect = self.fence.suspects.get(&workload.key())?;
        (suspect.is_due && suspect.version == workload.version()).then_some(suspect.urgency)
    }

    /// The API server refused the write, and not because the Workload had changed.
    pub fn fence_refused(&mut self, key: &Key) {
        if let Some(suspect) = self.fence.suspects.get_mut(key) {
            suspect.refusals = suspect.refusals.saturating_add(1);
            if suspect.refusals >= MAX_REFUSALS {
                suspect.urgency = Urgency::Background;
            }
        }
    }

    pub(super) fn clear_suspect(&mut self, key: &Key, workload: Option<&Workload>) {
        let Some(suspect) = self.fence.suspects.get(key) else { return };
        if workload.is_some_and(|workload| workload.metadata.version() == suspect.version) {
            return;
        }
        self.fence.suspects.remove(key);
        // The late admission came first, so ours are decided again.
        if workload.is_some_and(Workload::holds_quota) {
            for key in self.fence.withheld.as_mut().map(std::mem::take).unwrap_or_default() {
                self.take_back(&key);
            }
        }
    }

    fn take_back(&mut self, key: &Key) {
        let Some(admission) = self.assumed_admission(key) else { return };
        if let Some(since) = self.waiter(key).and_then(super::Waiter::claimed_at) {
            self.recorded_claims.insert((since, key.clone()), admission);
        }
        self.requeue(key);
    }

    /// Ends a pass. Returns the Workloads that must now be written, the most urgent first.
    pub(super) fn advance_fence(&mut self) -> Vec<Key> {
        let Some(withheld) = &mut self.fence.withheld else { return Vec::new() };
        withheld.extend(self.touched.iter().filter(|key| self.unsent.contains(key)).cloned());
        if withheld.is_empty() {
            return Vec::new();
        }
        let open: Vec<_> = self.fence.suspects.keys().filter(|key| !self.is_admitted_alike(key)).cloned().collect();
        let (mut due, mut must_wait) = (Vec::new(), false);
        for key in open {
            let Some(suspect) = self.fence.suspects.get_mut(&key) else { continue };
            must_wait |= suspect.urgency == Urgency::BeforeAnyAdmission;
            if !std::mem::replace(&mut suspect.is_due, true) {
                due.push((suspect.urgency, key));
            }
        }
        if !must_wait {
            self.touched.extend(self.fence.withheld.take().unwrap_or_default());
        }
        due.sort();
        due.into_iter().map(|(_, key)| key).collect()
    }

    /// Whether we admit it too, in the only way that there is. It then does not matter whose write lands.
    fn is_admitted_alike(&self, key: &Key) -> bool {
        let Some((waiter, holder)) = self.waiter(key).zip(self.ledger.holder(key)) else { return false };
        let groups = self.ledger.queues.get(&holder.queue).map_or(&[][..], |queue| &queue.groups);
        matches!(waiter.seat, Seat::Assumed { .. })
            && groups.iter().all(|group| group.flavors.len() == 1)
            && waiter.demand.pod_sets.iter().all(|pod_set| pod_set.min_count.is_none())
    }
}
