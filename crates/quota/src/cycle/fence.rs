//! Makes an earlier leader's late admissions fail.
//!
//! That leader had set their quota aside, so each is for a Workload that fits when this one takes over. And each is
//! for the version that is stored, so any write to the Workload makes it fail. Until those Workloads have been written,
//! this scheduler decides as usual and withholds its admissions. With nothing to admit, it asks for no write.
//! A reassignment books nodes, so it counts as an admission here.

use berth_api::{Key, Meta, kueue::Workload};

use super::{
    late::{LateAdmission, Urgency},
    scheduler::Scheduler,
    workloads::PendingState,
};

/// Equal Workloads are admitted in order, and far fewer than this many writes are in flight at once. So those further
/// back need not hold up admissions, and are fenced in case one has just been overtaken.
const FRONT: usize = 64;

/// A Workload that cannot be written must not stop every queue.
const MAX_REFUSALS: u8 = 5;

impl Scheduler {
    /// For a scheduler that takes over from another. Call it before the first cycle, once all that is stored is known.
    pub fn expect_late_admissions(&mut self) {
        self.refresh();
        for class in self.pending.classes().filter(|class| class.demand.obstacle.is_none()) {
            let local = self.local_queues.get(&class.demand.local_queue);
            let queue = local.and_then(|local| self.ledger.queue(&local.cluster_queue));
            if !queue.is_some_and(|queue| self.plain_planner(queue, &class.demand).could_fit()) {
                continue;
            }
            // Within one second, the earlier leader's order may have been another.
            let front_ends = class.members.keys().nth(FRONT).map(|member| member.queued_at);
            for member in class.members.keys() {
                let Some(known) = self.workloads.known.get(&member.key) else { continue };
                let is_in_front = front_ends.is_none_or(|end| member.queued_at <= end);
                let urgency = if is_in_front { Urgency::BeforeAnyAdmission } else { Urgency::Background };
                let late = LateAdmission { version: known.seen.version, urgency, is_due: false, refusals: 0 };
                self.late.possible.insert(member.key.clone(), late);
            }
        }
        for key in
            self.reassignments.due.iter().filter(|key| self.repair_of(key).is_some()).cloned().collect::<Vec<_>>()
        {
            let Some(version) = self.workloads.known.get(&key).map(|known| known.seen.version) else { continue };
            let late = LateAdmission { version, urgency: Urgency::BeforeAnyAdmission, is_due: false, refusals: 0 };
            self.late.possible.insert(key, late);
        }
        self.late.withheld = (!self.late.possible.is_empty()).then(Vec::new);
    }

    /// Nothing unless this version of the Workload must be replaced by another.
    pub fn needs_fence(&self, workload: &Meta) -> Option<Urgency> {
        let late = self.late.possible.get(&workload.key())?;
        (late.is_due && late.version == workload.version()).then_some(late.urgency)
    }

    /// The API server refused the write, and not because the Workload had changed.
    pub fn fence_refused(&mut self, key: &Key) {
        if let Some(late) = self.late.possible.get_mut(key) {
            late.refusals = late.refusals.saturating_add(1);
            if late.refusals >= MAX_REFUSALS {
                late.urgency = Urgency::Background;
            }
        }
    }

    pub(super) fn observe_late_admission(&mut self, key: &Key, workload: Option<&Workload>) {
        let Some(late) = self.late.possible.get(key) else { return };
        if workload.is_some_and(|workload| workload.metadata.version() == late.version) {
            return;
        }
        self.late.possible.remove(key);
        // The late admission came first, so ours are decided again.
        if workload.is_some_and(Workload::holds_quota) {
            for key in self.late.withheld.as_mut().map(std::mem::take).unwrap_or_default() {
                self.reassignments.expire(&key);
                let Some(admission) = self.assumed_admission(&key) else { continue };
                if let Some(since) = self.nominations.recorded_start(&key) {
                    self.nominations.to_restore.insert(key.clone(), (since, admission));
                }
                self.set_state(&key, PendingState::Queued);
            }
        }
    }

    /// Ends a cycle. Asks for the writes that are now needed, the most urgent first, or lets the admissions go.
    pub(super) fn advance_fence(&mut self) {
        let Some(withheld) = &mut self.late.withheld else { return };
        let books = |key: &&Key| self.progress.unsent.contains(key) || self.reassignments.is_ready(key);
        withheld.extend(self.progress.cycle.touched.iter().filter(books).cloned());
        // While there is more to decide, more may turn out to need no write.
        if withheld.is_empty() || !self.heads.dirty.is_empty() {
            return;
        }
        let open = self.late.possible.iter().filter(|(key, late)| {
            (!late.is_due || late.urgency == Urgency::BeforeAnyAdmission) && !self.is_admitted_alike(key)
        });
        let mut due: Vec<_> =
            open.clone().filter(|(_, it)| !it.is_due).map(|(key, it)| (it.urgency, key.clone())).collect();
        if open.clone().all(|(_, late)| late.urgency == Urgency::Background) {
            self.progress.cycle.touched.extend(self.late.withheld.take().unwrap_or_default());
        }
        due.sort();
        for (_, key) in due {
            self.late.possible.entry(key.clone()).and_modify(|late| late.is_due = true);
            self.progress.cycle.to_fence.push(key);
        }
    }

    /// Whether we admit it too, in the only way that there is. It then does not matter whose write lands.
    fn is_admitted_alike(&self, key: &Key) -> bool {
        let Some((pending, assumed)) = self.workloads.pending(key).zip(self.ledger.workload(key)) else { return false };
        let groups = self.ledger.queue(&assumed.queue).map_or(&[][..], |queue| &queue.groups);
        groups.iter().all(|group| group.flavors.len() == 1)
            && self.ledger.nodes.held(key).iter().all(|set| set.assignment.is_none())
            && self.pending.class(pending.class).demand.pod_sets.iter().all(|pod_set| pod_set.min_count.is_none())
    }
}
