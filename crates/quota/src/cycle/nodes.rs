//! Acts on what has changed on the nodes, and keeps nodes for Workloads that have long had the quota and no room.

use berth_api::Key;
use jiff::{SignedDuration, Timestamp};

use super::{
    heads::{Keeping, Renewal},
    nominations::Nomination,
    scheduler::{Scheduler, Timer},
};
use crate::{ledger::QuotaNodeId, pending::Position};

/// How often kept nodes are chosen again, since others may have come closer to being free.
const RENEWAL: SignedDuration = SignedDuration::from_mins(2);

/// How many of a queue's Workloads that lack nodes are looked at for one that nodes can be kept for.
const MAX_WAITERS: usize = 4;

/// For how many Workloads at once, in the whole cluster. Each leaves room idle, and costs a search at every renewal.
const MAX_KEPT: usize = 16;

impl Scheduler {
    /// Brings the bookings up to date, and wakes what the changes could help.
    pub(super) fn observe_nodes(&mut self) {
        let changes = self.ledger.nodes.take_changes();
        let mut full = Vec::new();
        for key in changes.to_review {
            self.ledger.nodes.follow(&key, &mut full);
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
            self.heads.wake_blocked();
            self.pending.reasons.have_nodes_gained = true;
            self.reassignments.retry();
        }
        if changes.has_reshaped {
            self.pending.recheck_all();
            self.heads.to_renew.extend(self.heads.keeping.keys().map(|&queue| (Renewal::Last, queue)));
        }
    }

    /// Keeps nodes for the first of a queue's Workloads that has lacked them for long enough. Unless it `renews`, those
    /// that were chosen for the same Workload stay.
    pub(super) fn keep_nodes(&mut self, id: QuotaNodeId, renews: bool) {
        let (queue, now) = (&self.ledger.queues[id], self.now());
        let strict = self.heads.queues.get(&id).and_then(|head| head.strict.as_ref());
        let waiters = self.pending.queues.get(&id).into_iter().flat_map(|pending| &pending.lacking_nodes);
        let waiters = waiters.take(MAX_WAITERS).filter(|waiter| !queue.is_strict() || strict == Some(waiter));
        let after = self.policy.placement.keep_nodes_after.0;
        let due_at = |(first, _): &Position| first.queued_at.saturating_add(after).unwrap_or(Timestamp::MAX);
        let (due, early): (Vec<_>, Vec<_>) = waiters.cloned().partition(|waiter| due_at(waiter) <= now);
        let timer = |due| (due, Timer::KeepNodes(Key::cluster(&queue.name)));
        self.timers.extend(early.iter().map(due_at).min().map(timer));

        // A change behind the Workload that they are kept for does not matter.
        let is_settled = |Keeping { waiters, has_owner, .. }: &Keeping| {
            if *has_owner { due.starts_with(waiters) } else { due == *waiters }
        };
        if self.heads.keeping.get(&id).map_or(due.is_empty(), |known| !renews && is_settled(known)) {
            return;
        }
        let old = self.heads.keeping.remove(&id).and_then(|old| {
            self.timers.remove(&timer(old.until));
            self.ledger.kept.remove_entry(&old.waiters.last()?.0.key)
        });
        let last = self
            .ledger
            .kept
            .iter()
            .min_by_key(|(_, kept)| kept.seniority)
            .filter(|_| self.ledger.kept.len() >= MAX_KEPT);
        let nodes_for = |(i, (first, class)): (usize, &Position)| {
            last.is_none_or(|(_, last)| last.seniority < first.seniority()).then_some(())?;
            Some((i, first.key.clone(), self.planner(self.pending.class(*class), first)?.nodes_to_keep()?))
        };
        let (mut waiters, new) = (due.clone(), due.iter().enumerate().find_map(nodes_for));
        let ousted = last.filter(|_| new.is_some()).map(|(key, _)| key.clone());
        waiters.truncate(new.as_ref().map_or(due.len(), |(i, ..)| i + 1));
        let new = new.map(|(_, key, kept)| (key, kept));
        if old != new {
            self.heads.wake_blocked();
            self.pending.reasons.have_nodes_gained = true;
        }
        if !waiters.is_empty() {
            let until = now.saturating_add(RENEWAL).unwrap_or(now);
            self.timers.insert(timer(until));
            self.heads.keeping.insert(id, Keeping { waiters, has_owner: new.is_some(), until });
        }
        self.ledger.kept.retain(|key, _| Some(key) != ousted.as_ref());
        self.ledger.kept.extend(new);
    }
}
