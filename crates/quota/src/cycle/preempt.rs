//! The life of a nomination. It is written to the preemptor before any victim is evicted. After a restart it is taken
//! up ahead of everything else, and finds the room that its victims are leaving.

use std::{collections::BTreeSet, sync::Arc};

use berth_api::Key;
use jiff::Timestamp;

use super::{
    nominations::{NOMINATION_LIFE, Nomination, expiry},
    scheduler::Scheduler,
    workloads::PendingState,
};
use crate::{
    assign::Assignment,
    ledger::{Binds, Phase, QuotaNodeId, Reservation, Usage, View},
    pending::Need,
    placement::NodeView,
    preempt::{Victim, opportunists_in_the_way},
};

impl Scheduler {
    pub(super) fn nominate(
        &mut self,
        key: &Key,
        queue: QuotaNodeId,
        (assignment, victims): (Assignment, Vec<Victim>),
        since: Timestamp,
    ) {
        let Some(owner) = self.nominee(key, queue, assignment.usage.clone(), since).map(Arc::new) else { return };
        self.set_state(key, PendingState::Nominated);
        let nodes = assignment.placement.clone();
        let binds = Binds::Everyone { gathered: Usage::default(), nodes: nodes.clone() };
        let reservation = Reservation { owner: owner.clone(), binds };
        self.ledger.reserve(&reservation, 1);
        self.nominations.insert(Nomination { reservation, assignment, victims: BTreeSet::new() });
        self.evict(key, victims);
        self.evict(key, opportunists_in_the_way(&self.ledger, queue, &owner.usage, &nodes));
    }

    fn evict(&mut self, preemptor: &Key, victims: Vec<Victim>) {
        if !victims.is_empty() {
            self.touch(preemptor);
        }
        for Victim { workload, reason, destination, .. } in victims {
            let key = &workload.key;
            if workload.phase == Phase::Nominated {
                let inherited = self.nominations.get(key).map(|it| it.victims.clone()).unwrap_or_default();
                self.set_state(key, PendingState::Queued);
                inherited.into_iter().for_each(|victim| self.nominations.add_victim(preemptor, victim, None));
            } else if self.progress.unsent.contains(key) && self.progress.irrevocable.insert(key.clone()) {
                // Its admission is taken back for nothing. Once is the limit, which makes sure that the cycle ends.
                self.progress.unsent.remove(key);
                self.set_state(key, PendingState::Queued);
            } else {
                self.ledger.update(key, |workload| workload.leaving = true);
                self.nominations.add_victim(preemptor, key.clone(), Some(reason));
                if !destination.is_empty() {
                    self.start_move(key, destination);
                }
                self.touch(key);
            }
        }
    }

    /// Cancels the reservation, and spares the victims that have not been evicted yet.
    pub(super) fn withdraw_nomination(&mut self, key: &Key) {
        let Some(nomination) = self.nominations.remove(key) else { return };
        self.ledger.reserve(&nomination.reservation, -1);
        for victim in &nomination.victims {
            self.end_move(victim);
            self.ledger.update(victim, |workload| (workload.leaving, workload.moving) = (false, false));
        }
    }

    /// Takes up recorded nominations, oldest first.
    pub(super) fn restore_nominations(&mut self) {
        let mut recorded = Vec::from_iter(std::mem::take(&mut self.nominations.to_restore));
        recorded.sort_unstable_by(|(a, (a_since, _)), (b, (b_since, _))| (a_since, a).cmp(&(b_since, b)));
        for (key, (since, admission)) in recorded {
            let Some(pending) = self.workloads.queued(&key) else { continue };
            // A clock may be a little ahead of ours, but a nomination from the future would never expire.
            if self.nominations.recorded_start(&key) == Some(since)
                && self.now().duration_since(since).abs() < NOMINATION_LIFE
                && let Some(planner) = self.planner(self.pending.class(pending.class), &pending.sort_key)
                && let Some(plan) = planner.resume(&admission)
                && !self.takes_over_too_soon(&plan.1)
            {
                self.nominate(&key, planner.queue.id, plan, since);
            }
        }
    }

    /// A nomination is taken over only once its evictions are seen, since they may land whatever becomes of it.
    pub(super) fn takes_over_too_soon(&self, victims: &[Victim]) -> bool {
        victims.iter().any(|victim| self.nominations.pending_victims(&victim.workload.key).next().is_some())
    }

    /// Ends the nominations that can no longer be met, and gives the others the quota that has come free.
    pub(super) fn advance_nominations(&mut self) {
        while let Some((_, key)) = self.nominations.by_age.first().filter(|it| expiry(it.0) <= self.now()).cloned() {
            self.set_state(&key, PendingState::Queued);
        }
        if !self.is_admission_blocked() {
            self.nominations.due.append(&mut self.nominations.blocked);
        }
        loop {
            if std::mem::take(&mut self.ledger.changes.is_overdrawn) {
                self.check_nominations();
            } else if let Some((_, key)) = self.nominations.due.pop_first() {
                self.advance_nomination(&key);
            } else if std::mem::take(&mut self.ledger.changes.has_released) {
                let mut with_room = self.nominations.with_room(&self.ledger);
                while let Some((_, key)) = with_room.pop_first().filter(|_| !self.ledger.changes.is_overdrawn) {
                    let queue = self.nominations.get(&key).map(|it| it.reservation.owner.queue.clone());
                    self.advance_nomination(&key);
                    with_room.extend(queue.and_then(|queue| self.nominations.with_room_in(&queue, &self.ledger)));
                }
            } else {
                return;
            }
        }
    }

    /// Makes each reservation anew, oldest first, so that it is the latest that lose any room that has gone.
    fn check_nominations(&mut self) {
        let tickets = self.nominations.by_age.clone();
        for nomination in tickets.iter().filter_map(|(_, key)| self.nominations.get(key)) {
            self.ledger.reserve(&nomination.reservation, -1);
        }
        for (since, key) in tickets {
            let Some(nomination) = self.nominations.get(&key) else { continue };
            self.ledger.reserve(&nomination.reservation, 1);
            self.nominations.due.insert((since, key.clone()));
            let Some((nomination, pending)) = self.nominations.get(&key).zip(self.workloads.pending(&key)) else {
                continue;
            };
            let (owner, class) = (&nomination.reservation.owner, self.pending.class(pending.class));
            let (nodes, placement) = (&self.ledger.nodes, nomination.assignment.placement.clone());
            let queue = class.route.as_ref().map(|route| &self.ledger.queues[route.queue]).filter(|queue| {
                queue.name == owner.queue
                    && owner.usage.keys().all(|fr| queue.flavor_resources().any(|listed| listed == fr))
                    && self.ledger.trial(View::Projected).covers(queue.id, &owner.usage)
                    && nodes.allow(&placement)
                    && !self.would_overrun_window(&key, &placement)
                    && nodes.trial(NodeView::Projected).covers(&nodes.wanted(&placement))
            });
            if let Some(queue) = queue {
                self.evict(&key, opportunists_in_the_way(&self.ledger, queue.id, &owner.usage, &placement));
            } else {
                // As after a restart, it keeps the nomination if more victims would still make room.
                let admission = nomination.assignment.to_admission(&owner.queue, &class.demand, &self.ledger);
                self.set_state(&key, PendingState::Queued);
                self.nominations.to_restore.insert(key, (since, admission));
                self.restore_nominations();
            }
        }
    }

    /// Admits a preemptor if it fits. If not, sets aside for it what its remaining victims will not free.
    fn advance_nomination(&mut self, key: &Key) {
        let Some(nomination) = self.nominations.get(key) else { return };
        let Reservation { owner, binds: Binds::Everyone { gathered, nodes } } = &nomination.reservation else { return };
        let Some(queue) = self.ledger.queue_id(&owner.queue) else { return };
        // Its victims have taken so long that it would no longer end before a Reservation of its nodes starts.
        if self.would_overrun_window(key, nodes) {
            return self.set_state(key, PendingState::Queued);
        }
        let (owner, ticket) = (owner.clone(), nomination.ticket());
        let mut current = self.ledger.trial(View::Current);
        current.remove(queue, gathered);
        let fits = current.fits(queue, &owner.usage);
        let has_nodes = fits && self.ledger.nodes.trial(NodeView::Current).fits(nodes);
        if has_nodes && !self.is_admission_blocked() && self.can_spare_victims(nomination, queue) {
            let assignment = nomination.assignment.clone();
            // Others were evicted for it, so it can lose its place only by an eviction of its own.
            self.progress.irrevocable.extend(self.nominations.recorded_start(key).map(|_| key.clone()));
            return self.admit(key, queue, assignment);
        }

        let victims = nomination.victims.iter().filter_map(|victim| self.ledger.workload(victim));
        let to_be_freed: Usage =
            victims.filter(|victim| !victim.moving).flat_map(|victim| victim.usage.iter()).collect();
        let owed = owner.usage.iter().map(|(fr, amount)| (fr, (amount - to_be_freed.get(fr)).max(0)));
        let gathered: Usage = owed.clone().map(|(fr, owed)| (fr, owed.min(current.free(queue, fr).max(0)))).collect();
        let any_more = owed.filter(|&(fr, owed)| gathered.get(fr) < owed).map(|(fr, _)| Usage::from_iter([(fr, 1)]));
        let the_rest =
            (!fits).then(|| owner.usage.iter().map(|(fr, amount)| (fr, amount - gathered.get(fr))).collect());
        if has_nodes && self.is_admission_blocked() {
            self.nominations.blocked.insert(ticket.clone());
        }
        let need = Need::new(any_more.chain(the_rest), &self.ledger, queue);
        self.nominations.set_need(&owner.queue, ticket, need);
        if let Some(nomination) = self.nominations.get_mut(key) {
            self.ledger.gather(&mut nomination.reservation, gathered);
        }
    }

    /// Whether the other nominations could still be met if this one's pending evictions were called off.
    fn can_spare_victims(&self, Nomination { reservation, assignment, .. }: &Nomination, queue: QuotaNodeId) -> bool {
        let (ledger, victims) = (&self.ledger, self.nominations.pending_victims(&reservation.owner.key));
        let mut spared = victims.filter_map(|key| ledger.workload(key)).peekable();
        if spared.peek().is_none() {
            return true;
        }
        let (mut quota, mut nodes) =
            (ledger.trial(View::WithOpportunistic), ledger.nodes.trial(NodeView::WithOpportunistic));
        for victim in spared {
            nodes.add(ledger.nodes.held(&victim.key));
            if let Some(its_queue) = ledger.queue_id(&victim.queue).filter(|_| !victim.moving) {
                quota.add(its_queue, &victim.usage);
            }
        }
        quota.covers(queue, &assignment.usage) && nodes.covers(&ledger.nodes.wanted(&assignment.placement))
    }
}
