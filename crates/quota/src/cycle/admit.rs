//! Moves a waiting Workload from one state to another, and keeps the parts of the scheduler in step.

use berth_api::Key;
use jiff::Timestamp;

use super::{
    scheduler::Scheduler,
    workloads::{PendingState, PendingWorkload},
};
use crate::{
    assign::Assignment,
    ledger::{Phase, QuotaNodeId, ReservedWorkload, Usage},
    placement::Basis,
};

impl Scheduler {
    pub(super) fn admit(&mut self, key: &Key, queue: QuotaNodeId, assignment: Assignment) {
        let Some(nominee) = self.nominee(key, queue, assignment.usage.clone(), self.now()) else { return };
        let (unused, placement) = (assignment.unused(), assignment.placement.clone());
        self.set_state(key, PendingState::Assumed { assignment: Box::new(assignment), in_doubt: false });
        self.local_queues.charge_entry(&nominee.local_queue, &nominee.usage, 1.0, &self.ledger.names);
        self.ledger.insert(ReservedWorkload { phase: Phase::Assumed, unused, ..nominee });
        self.ledger.nodes.book(key, Basis::Admission, placement);
        self.progress.unsent.insert(key.clone());
    }

    /// What a waiting Workload would be with this usage from this time on.
    pub(super) fn nominee(
        &self,
        key: &Key,
        queue: QuotaNodeId,
        usage: Usage,
        at: Timestamp,
    ) -> Option<ReservedWorkload> {
        let PendingWorkload { class, sort_key, .. } = self.workloads.pending(key)?;
        let demand = &self.pending.class(*class).demand;
        Some(ReservedWorkload {
            key: key.clone(),
            queue: self.ledger.queues[queue].name.clone(),
            local_queue: demand.local_queue.clone(),
            user: demand.user.clone(),
            priority: demand.priority,
            queued_at: sort_key.queued_at,
            arrival: sort_key.arrival,
            reserved_at: at,
            started_at: at,
            run_time: self.limited(demand, self.workloads.known.get(key)?.seen.run_time),
            usage,
            unused: Vec::new(),
            opportunist_of: demand.opportunist_of().cloned(),
            is_over_budget: demand.opportunistic_job.is_none() && demand.over_budget_in.is_some(),
            times_preempted: demand.times_preempted,
            phase: Phase::Nominated,
            pods_ready: demand.is_opportunistic(),
            leaving: false,
            overstaying: false,
            is_movable: demand.is_movable,
            moving: false,
        })
    }

    pub(super) fn set_state(&mut self, key: &Key, state: PendingState) {
        self.undo_state(key);
        let Some(pending) = self.workloads.pending_mut(key) else { return };
        match (&state, self.pending.class_mut(pending.class)) {
            (PendingState::Queued, _) => self.pending.enqueue(pending.class, pending.sort_key.clone(), pending.stay),
            (PendingState::Nominated, Some(class)) => class.nominated += 1,
            (PendingState::Backoff(_), Some(class)) => class.in_backoff += 1,
            _ => {}
        }
        pending.state = state;
        self.touch(key);
    }

    /// Undoes whatever a waiting Workload's state stands for. The caller gives it another, or forgets it.
    pub(super) fn undo_state(&mut self, key: &Key) {
        let Some(pending) = self.workloads.pending(key) else { return };
        match (&pending.state, self.pending.class_mut(pending.class)) {
            (PendingState::Queued, _) => self.pending.dequeue(pending.class, &pending.sort_key),
            (PendingState::Nominated, Some(class)) => {
                class.nominated -= 1;
                self.withdraw_nomination(key);
            }
            (PendingState::Backoff(_), Some(class)) => class.in_backoff -= 1,
            (PendingState::Assumed { assignment, .. }, Some(class)) => {
                self.local_queues.charge_entry(&class.demand.local_queue, &assignment.usage, -1.0, &self.ledger.names);
                self.release(key);
            }
            _ => {}
        }
    }

    pub(super) fn release(&mut self, key: &Key) {
        if let Some(released) = self.ledger.remove(key) {
            let root = self.ledger.queue_id(&released.queue).map(|queue| self.ledger.tree.root(queue));
            self.nominations.observe_release(key, root);
            self.cancel_reassignment(key);
            self.reassignments.due.remove(key);
            self.reassignments.returning.extend(released.moving.then(|| key.clone()));
        }
    }
}
