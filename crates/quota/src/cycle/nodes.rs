//! Acts on what has changed on the nodes.

use super::{heads::Renewal, nominations::Nomination, scheduler::Scheduler};

impl Scheduler {
    /// Brings the bookings up to date, and wakes what the changes could help.
    pub(super) fn observe_nodes(&mut self) {
        let changes = self.ledger.nodes.take_changes();
        let mut full = Vec::new();
        for key in changes.to_review {
            if self.ledger.workload(&key).and_then(|it| self.ledger.queue(&it.queue)).is_some_and(|it| it.dispatches) {
                continue;
            }
            self.ledger.nodes.follow(&key, &mut full);
            self.review_windows(&key);
            if self.workloads.admitted(&key).is_some_and(|admitted| admitted.pinned.is_some()) {
                self.reassignments.due.insert(key);
            }
        }
        for key in changes.claimants {
            self.nominations.due.extend(self.nominations.get(&key).map(Nomination::ticket));
            self.reassignments.wake_claimant(key);
        }
        if changes.is_overdrawn {
            self.ledger.changes.is_overdrawn = true;
            self.reassignments.replan_claims();
        }
        if changes.has_gained {
            for key in self.ledger.nodes.unplaced.clone() {
                self.ledger.nodes.follow(&key, &mut full);
            }
            self.wake_for_nodes();
            self.reassignments.retry();
        }
        if !changes.nodes.is_empty() {
            self.plan_renewals();
            if self.ledger.update_kept_starts(&changes.nodes) {
                self.wake_for_nodes();
            }
        }
        if changes.has_reshaped {
            self.forget_shortages();
            self.pending.recheck_all();
            self.pending.changed.extend(self.pending.queues.keys());
            self.heads.keeping.values_mut().for_each(|keeping| keeping.best_start = None);
            self.heads.to_renew.extend(self.heads.keeping.keys().map(|&queue| (Renewal::Last, queue)));
        }
    }

    pub(super) fn wake_for_nodes(&mut self) {
        self.heads.wake_blocked();
        self.heads.may_end_backfill = true;
        self.pending.reasons.have_nodes_gained = true;
    }
}
